//! `starling run`: check what can be checked, send everything to a node, and follow the run.

pub mod config;
pub mod doctor;
mod history;
pub mod preflight;

use std::{
    io::{IsTerminal, Write},
    path::Path,
    process::ExitCode,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::Context;
use serde_json::json;
use starling_api::{Client, Control, Error, NewRun, RunState, Secrets, Status};
use starling_node::{
    NodeConfig,
    settings::{Count, Settings},
    words::Words,
};
use tokio::signal::unix::{SignalKind, signal};

use self::history::Packing;
use crate::{
    cli::{Common, RunArgs},
    follow::Follower,
    git::Repository,
    home::{Home, Record, Target},
    link, refuse,
    show::{self, say, say_json},
    steer,
};

/// How long every node that has answered may be unfit before the start is given up, so that slower ones can answer.
const UNFIT_PATIENCE: Duration = Duration::from_secs(3);

/// A run that has passed every check that needs no node.
pub struct Plan {
    repository: Repository,
    is_repository: bool,
    commit: Option<String>,
    config: config::Config,
    secrets: Secrets,
}

impl Plan {
    fn pack(&self, scratch: &Path) -> anyhow::Result<Option<Packing>> {
        self.commit.as_ref().map(|commit| Packing::start(&self.repository, commit, scratch)).transpose()
    }
}

pub async fn run(args: RunArgs, common: &Common) -> anyhow::Result<ExitCode> {
    let plan = plan(&args, common)?;
    let follower = launch(plan, common, args.detach).await?;
    attend(follower, args.detach, common.json).await
}

pub fn plan(args: &RunArgs, common: &Common) -> anyhow::Result<Plan> {
    plan_with(args, common, |_| {})
}

/// Like [`plan`], for a command that makes runs of its own and so changes the owner's settings.
pub fn plan_with(args: &RunArgs, common: &Common, adjust: impl FnOnce(&mut Settings)) -> anyhow::Result<Plan> {
    let (repository, is_repository) = preflight::repository()?;
    let config = config::load(args, &repository.root, adjust)?;
    let settings = &config.settings;
    if settings.goal.as_deref().is_none_or(str::is_empty) {
        return Err(refuse(
            "There is no goal.",
            "Run `starling run \"what to do\"`, or set `goal` or `goal_file` in starling.toml.",
        ));
    }
    settings.spec()?;
    Words::new(&config.prompts)?;
    let mut warnings = if common.cluster.is_none() { preflight::this_machine(settings)? } else { Vec::new() };
    let keys = preflight::keys(settings, common.cluster.is_some())?;
    warnings.extend(preflight::subscription_notes(settings));
    let commit = match preflight::start_commit(&repository, args.from.as_deref(), args.snapshot)? {
        Some(commit) if args.snapshot => Some(crate::upstream::snapshot(&repository, &commit, &[])?),
        commit => commit,
    };
    preflight::own_programs(&repository, commit.as_deref(), settings)?;
    let files = preflight::copied_files(&repository, &settings.workspace.copy)?;
    if settings.check.command.is_none() {
        warnings.push("There is no check, so whatever merges cleanly lands unchecked. Set one with --check.".into());
    }
    warnings.iter().for_each(|warning| eprintln!("Note: {warning}"));
    if let Some(warning) =
        is_repository.then(|| preflight::uncommitted(&repository, &config.sources, &files)).transpose()?.flatten()
    {
        eprintln!("Warning: {}", show::plain(&warning));
        anyhow::ensure!(confirm("Start without it?")? != Some(false), "Nothing was started.");
    }
    Ok(Plan { repository, is_repository, commit, config, secrets: Secrets { keys, files: Some(files) } })
}

/// Returns once the workers may start. A run that cannot start is removed again.
pub async fn launch(plan: Plan, common: &Common, detach: bool) -> anyhow::Result<Follower> {
    let home = Home::find()?;
    if !plan.is_repository {
        plan.repository.ask(&["init", "--quiet"])?;
    }
    let now = SystemTime::now();
    let date = humantime::format_rfc3339(now).to_string();
    let id = format!("{}{}-{:04x}", &date[5..7], &date[8..10], rand::random::<u16>());
    let (repository, started_ms) = (plan.repository.root.clone(), now.duration_since(UNIX_EPOCH)?.as_millis());
    let record = Record { id: id.clone(), repository, cluster: common.cluster.clone(), started_ms };
    anyhow::ensure!(!home.run_dir(&id).exists(), "run {id} exists; try again");
    let mut interrupt = signal(SignalKind::interrupt())?;
    home.remember(&record)?;
    if record.cluster.is_none() {
        NodeConfig::local(&home.0).save(&home.run_dir(&id))?;
    }
    let opening = opening(&id, &plan);
    let mut opened = None;
    let created = async {
        let packing = plan.pack(&home.run_dir(&id))?;
        create(opened.insert(home.open(record).await?), plan, packing).await
    };
    let created = tokio::select! {
        created = created => created,
        _ = interrupt.recv() => Err(anyhow::anyhow!("Nothing was started.")),
    };
    if let Err(error) = created {
        match opened {
            Some(target) if target.cluster.is_some() => abandon(&target).await,
            _ => crate::background::stop(&home.run_dir(&id)).await?,
        }
        let _ = starling_node::remove_tree(&home.run_dir(&id));
        return Err(error);
    }
    let target = opened.context("no node was reached")?;
    if common.json {
        eprintln!("{opening}")
    } else {
        say(format!("{opening}\nDashboard: {}", link::dashboard(&target).await?))?
    }
    let mut follower = Follower::from_start(target, common.json, !detach, interrupt);
    if let Err(error) = started(&mut follower).await {
        abandon(&follower.target).await;
        return Err(error);
    }
    Ok(follower)
}

/// Stops and removes a run that did not start. It may exist even though creating it seemed to fail.
pub async fn abandon(target: &Target) {
    let _ = target.client.control(&target.id, &Control::Pause).await;
    match steer::discard(target).await {
        Err(error) if !error.downcast_ref().is_some_and(Error::is_not_found) => {
            eprintln!("Warning: Run {} may be left: {}", target.id, show::plain(&format!("{error:#}")));
        }
        _ => {}
    }
}

/// What is about to happen, and its caps.
fn opening(id: &str, Plan { config, commit, .. }: &Plan) -> String {
    let Settings { budget, check, .. } = &config.settings;
    let mut agents: Vec<&str> = config.settings.assignments().iter().map(|assignment| assignment.agent).collect();
    agents.dedup();
    let found = if config.agent_was_found { ", found installed; --agent chooses" } else { "" };
    let team = if agents.is_empty() {
        "guests only".into()
    } else {
        format!("{} ({}{found})", show::workers(config.settings.workers()), agents.join(", "))
    };
    let from = commit.as_ref().map_or("an empty repository".into(), |commit| format!("{commit:.10}"));
    let caps = [
        Some(show::span(budget.time.as_secs_f64())),
        budget.tokens.map(|cap: Count| format!("{cap} tokens")),
        budget.dollars.map(|cap| format!("${cap:.2}")),
    ];
    let check = check.command.as_ref().map(|command| format!(" Check: {command}")).unwrap_or_default();
    format!(
        "Run {id}: {team}, from {from}.\nCaps: {}.{check}",
        caps.into_iter().flatten().collect::<Vec<_>>().join(", ")
    )
}

async fn create(
    Target { id, client, .. }: &Target,
    Plan { repository, commit, config, secrets, .. }: Plan,
    packing: Option<Packing>,
) -> anyhow::Result<()> {
    if let Some(packing) = packing {
        packing.send(client, id).await?;
    }
    client.post::<()>(&format!("runs/{id}/secrets"), &secrets).await?;
    send_webhook(client, id).await?;
    let (settings, repository) = (serde_json::to_value(&config.settings)?, repository.root.to_string_lossy().into());
    Ok(client.post(&format!("runs/{id}"), &NewRun { settings, commit, prompts: config.prompts, repository }).await?)
}

/// The URL is a secret, so it comes from the environment and is no setting.
pub async fn send_webhook(client: &Client, run: &str) -> anyhow::Result<()> {
    match std::env::var("STARLING_WEBHOOK") {
        Ok(url) if !url.is_empty() => Ok(client.post(&format!("runs/{run}/webhook"), &url).await?),
        _ => Ok(()),
    }
}

/// Waits until the workers may start. Otherwise leaves the run paused, and says why.
pub async fn started(follower: &mut Follower) -> anyhow::Result<()> {
    let since = Instant::now();
    let unfit = |status: &Status| -> Vec<String> {
        let reasons = status.nodes.iter().filter_map(|node| Some((&node.name, node.unfit.as_ref()?)));
        reasons
            .filter(|(_, why)| *why != starling_node::PREPARING)
            .map(|(name, why)| format!("Node {name} gets no work: {why}."))
            .collect()
    };
    let patience = if follower.target.cluster.is_some() { UNFIT_PATIENCE } else { Duration::ZERO };
    let is_hopeless = |status: &Status| {
        !status.nodes.is_empty() && unfit(status).len() == status.nodes.len() && since.elapsed() > patience
    };
    let status = follower.until(|status| status.state != RunState::Starting || is_hopeless(status)).await?;
    let (Target { id, client, .. }, detail) =
        (&follower.target, status.detail.as_deref().unwrap_or_default().trim_end());
    let is_untouched = status.spend.usage.tokens == 0 && status.workers.iter().all(|worker| worker.node.is_empty());
    match (status.state, status.reason.as_deref()) {
        (RunState::Starting, _) => {
            client.control(id, &Control::Pause).await?;
            Err(refuse(unfit(&status).join("\n"), "Install what is missing there, and start again. Nothing was spent."))
        }
        (RunState::Paused, Some("red_start")) => {
            eprintln!("{}\n", show::plain(detail));
            let failure = "The set-up or the check fails in a fresh sandboxed clone, before any work.";
            let ask = move || confirm(&format!("{failure} Start all the same?"));
            let answer = tokio::select! {
                answer = tokio::task::spawn_blocking(ask) => answer??,
                _ = tokio::signal::ctrl_c() => Some(false),
            };
            if answer != Some(true) {
                let hint = "If it needs set-up or ignored files, add `setup` or `copy` under [workspace]. If mending it is the goal, pass --red-start. Nothing was spent.";
                return Err(refuse(failure, hint));
            }
            Ok(client.control(id, &Control::Resume { run: Default::default(), worker: Default::default() }).await?)
        }
        (RunState::Paused, Some("trouble")) if is_untouched => {
            Err(refuse(detail, "Mend that, and start again. Nothing was spent."))
        }
        _ => {
            let warnings = unfit(&status).into_iter().chain(show::shortage(&status));
            warnings.for_each(|line| eprintln!("Warning: {}", show::plain(&line)));
            Ok(())
        }
    }
}

/// Follows a started run to its end, or says how to find it again.
pub async fn attend(mut follower: Follower, detach: bool, json: bool) -> anyhow::Result<ExitCode> {
    let Target { id, client, .. } = &follower.target;
    match (detach, json) {
        (false, _) => return follower.see_out().await,
        (true, true) => {
            let dashboard = link::dashboard(&follower.target).await?;
            say_json(&json!({ "run": id, "url": client.url(), "git_url": client.git_url(id), "dashboard": dashboard }))?
        }
        (true, false) => say(format!(
            "Run {id} goes on in the background. `starling status` shows it, and fetches starling/{id} once it stops."
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks the owner, if there is one at a terminal.
pub fn confirm(question: &str) -> anyhow::Result<Option<bool>> {
    if !(std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
        return Ok(None);
    }
    eprint!("{question} [y/N] ");
    std::io::stderr().flush()?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(Some(answer.trim().to_lowercase().starts_with('y')))
}
