//! The commands that look at a run or steer it.

use std::{process::ExitCode, time::Duration};

use reqwest::Method;
use starling_api::{Client, Control, More, RunState, Secrets, Tail};
use starling_node::settings::Settings;

use crate::{
    background,
    cli::{Common, Money, ResumeArgs},
    deliver::deliver,
    follow::Follower,
    home::{Home, Target},
    link, refuse, run,
    show::{self, say, say_json},
    upstream::Upstream,
};

const FOLLOW_POLL: Duration = Duration::from_millis(300);

async fn target(common: &Common) -> anyhow::Result<Target> {
    Home::find()?.target(common).await
}

/// For a run that has stopped, also fetches its branch: a detached run has nobody else to do that.
pub async fn status(common: &Common) -> anyhow::Result<()> {
    let target = target(common).await?;
    let status = target.client.status(&target.id).await?;
    if status.state.is_stopped()
        && target.record.is_some()
        && let Err(error) = deliver(&target, &status)
    {
        eprintln!("The branch starling/{} is not up to date: {}", target.id, show::plain(&format!("{error:#}")));
    }
    let access = link::access(&target).await?;
    let dashboard = link::address(&target, &access);
    if !common.json {
        return Ok(say(format!("{}\n\nDashboard: {dashboard}", show::status(&status)))?);
    }
    let mut json = serde_json::to_value(&status)?;
    (json["dashboard"], json["metrics_token"]) = (dashboard.into(), access.metrics_token.into());
    say_json(&json)
}

pub async fn stop(control: Control, common: &Common) -> anyhow::Result<()> {
    let mut follower = Follower::new(Home::find()?.own_target(common).await?, common.json, true).await?;
    follower.target.client.control(&follower.target.id, &control).await?;
    follower.see_out().await.map(drop)
}

pub async fn resume(args: ResumeArgs, common: &Common) -> anyhow::Result<ExitCode> {
    let target = Home::find()?.own_target(common).await?;
    let Target { id, client, .. } = &target;
    let status = client.status(id).await?;
    if status.state == RunState::Finished {
        return Err(refuse(
            format!("Run {id} has ended."),
            format!("Start another from its result: `starling run --from starling/{id}`."),
        ));
    }
    let upstream = args.upstream.map(|branch| Upstream::prepare(&target, &status, &branch)).transpose()?;
    send_secrets(&target, &client.get(&format!("runs/{id}/settings")).await?).await?;

    let mut more = More { seconds: args.time.unwrap_or_default().as_secs_f64(), ..More::default() };
    match args.budget {
        Some(Money::Tokens(tokens)) => more.tokens = tokens.0,
        Some(Money::Dollars(dollars)) => more.dollars = dollars,
        None => {}
    }
    let (run, worker) = if args.each { (More::default(), more) } else { (more, More::default()) };
    let mut follower = Follower::new(target, common.json, !args.detach).await?;
    follower.target.client.control(&follower.target.id, &Control::Resume { run, worker }).await?;
    run::started(&mut follower).await?;
    if let Some(upstream) = upstream {
        eprintln!("{}", upstream.submit(&follower.target).await?);
    }
    run::attend(follower, args.detach, common.json).await
}

/// Before a resume: a local node keeps keys only while it runs, and the owner may have new ones.
pub async fn send_secrets(Target { id, client, cluster, .. }: &Target, settings: &Settings) -> anyhow::Result<()> {
    run::send_webhook(client, id).await?;
    let keys = run::preflight::keys(settings, cluster.is_some())?;
    Ok(client.post(&format!("runs/{id}/secrets"), &Secrets { keys, files: None }).await?)
}

pub async fn scale(workers: u32, common: &Common) -> anyhow::Result<()> {
    let Target { id, client, .. } = Home::find()?.own_target(common).await?;
    client.control(&id, &Control::Scale(workers)).await?;
    if common.json {
        say_json(&client.status(&id).await?)
    } else {
        Ok(say(format!("Run {id} now has {}.", show::workers(workers)))?)
    }
}

pub async fn remove(common: &Common) -> anyhow::Result<()> {
    let target = Home::find()?.own_target(common).await?;
    let status = target.client.status(&target.id).await?;
    if !status.state.is_stopped() {
        return Err(refuse(
            format!("Run {} is going on.", target.id),
            "`starling finish` or `starling pause` it first.",
        ));
    }
    if status.main != status.start && target.record.as_ref().is_some_and(|record| record.repository.is_dir()) {
        deliver(&target, &status)
            .map_err(|error| refuse(format!("Its result is not in your repository: {error:#}"), "Mend that first."))?;
    }
    discard(&target).await?;
    if common.json {
        say_json(&serde_json::json!({ "removed": target.id }))
    } else {
        Ok(say(format!("Removed run {}.", target.id))?)
    }
}

/// Deletes a stopped run, and this machine's record of it.
pub async fn discard(target: &Target) -> anyhow::Result<()> {
    let dir = Home::find()?.run_dir(&target.id);
    match target.cluster {
        Some(_) => drop(Client::send(target.client.request(Method::DELETE, &format!("runs/{}", target.id))).await?),
        None => background::stop(&dir).await?,
    }
    if target.record.is_some() {
        starling_node::remove_tree(&dir)?;
    }
    Ok(())
}

pub async fn logs(worker: &str, follow: bool, common: &Common) -> anyhow::Result<()> {
    starling_core::text::check_name("worker", worker)?;
    let Target { id, client, .. } = target(common).await?;
    let mut from = 0;
    loop {
        let goes_on = follow && !client.status(&id).await?.state.is_stopped();
        let tail: Tail = client.get(&format!("runs/{id}/logs/{worker}?from={from}")).await?;
        for line in &tail.lines {
            if common.json { say_json(line)? } else { say(show::line(line))? }
        }
        match std::mem::replace(&mut from, tail.next) == tail.next {
            true if goes_on => tokio::time::sleep(FOLLOW_POLL).await,
            true => return Ok(()),
            false => {}
        }
    }
}

pub async fn revoke(name: String, common: &Common) -> anyhow::Result<()> {
    let Target { id, client, .. } = target(common).await?;
    client.control(&id, &Control::Revoke(name.clone())).await?;
    if common.json {
        say_json(&serde_json::json!({ "revoked": name }))
    } else {
        Ok(say(format!("{name}'s token no longer works."))?)
    }
}

pub async fn invite(name: &str, common: &Common) -> anyhow::Result<()> {
    let Target { id, client, authority, .. } = target(common).await?;
    let guest = client.invite(&id, name).await?;
    if common.json {
        let mut json = serde_json::to_value(&guest)?;
        json["ca_file"] = serde_json::to_value(&authority)?;
        return say_json(&json);
    }
    let with_token = guest.git_url.replacen("://", "://guest:$STARLING_TOKEN@", 1);
    let trust = authority
        .map(|file| format!("\n  export STARLING_CA={0} GIT_SSL_CAINFO={0}", show::word(&file)))
        .unwrap_or_default();
    Ok(say(format!(
        "{name} is a guest of run {id}.\n\n  export STARLING_URL={} STARLING_TOKEN={}{trust}\n  git clone \"{with_token}\"\n  starling tool context\n\nFor MCP, use {} with the token as the bearer.",
        guest.url, guest.token, guest.mcp_url
    ))?)
}
