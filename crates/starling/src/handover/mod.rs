//! `starling finish` with wishes: judging the result, and handing it over in other forms than the local branch.
//!
//! All of it runs on the owner's machine, with the owner's credentials, and only when asked for.

mod accept;
mod pull_request;

use std::process::ExitCode;

use serde_json::{Map, Value};
use starling_api::{Control, Report};

use crate::{
    cli::{Common, FinishArgs},
    deliver::{deliver, fetch, repository_of},
    follow::Follower,
    git::Repository,
    home::{Home, Target},
    refuse,
    show::{self, say, say_json},
    signals::{heed_signals, interruptible},
    steer, upstream,
};

const DEFAULT_REMOTE: &str = "origin";

/// What has been handed over so far, by kind. Text is printed as it goes, since a later step may fail.
struct Receipt {
    json: bool,
    items: Map<String, Value>,
}

impl Receipt {
    fn add(&mut self, kind: &str, what: &str) -> anyhow::Result<()> {
        self.items.insert(kind.into(), what.into());
        if self.json { Ok(()) } else { Ok(say(format!("  {kind:8} {what}"))?) }
    }
}

pub async fn finish(mut args: FinishArgs, common: &Common) -> anyhow::Result<ExitCode> {
    if args == FinishArgs::default() {
        return steer::stop(Control::Finish, common).await.map(|()| ExitCode::SUCCESS);
    }
    if args.pr.is_some() {
        args.push.get_or_insert(DEFAULT_REMOTE.into());
    }
    let target = Home::find()?.own_target(common).await?;
    let repository = repository_of(&target, &target.client.status(&target.id).await?)?;
    check_wishes(&args, &repository)?;

    let mut follower = Follower::new(target, common.json, true).await?;
    follower.target.client.control(&follower.target.id, &Control::Finish).await?;
    let status = follower.stopped().await?;
    if !common.json {
        say(format!("\n{}", show::summary(&status)))?;
    }
    let Target { id, client, .. } = &follower.target;
    let (report, mut receipt) =
        (client.get(&format!("runs/{id}/report")).await?, Receipt { json: common.json, items: Map::new() });
    let outcome = interruptible(hand_over(&args, &follower.target, &repository, &report, &mut receipt)).await;
    if common.json {
        let mut json = serde_json::to_value(&status)?;
        receipt.items.into_iter().for_each(|(kind, what)| json[kind] = what);
        say_json(&json)?;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Ending a run cannot be undone, so a slip in the flags is caught first.
fn check_wishes(args: &FinishArgs, repository: &Repository) -> anyhow::Result<()> {
    let unchanged = "The run is as it was.";
    if let Some(remote) = &args.push
        && repository.ask(&["remote", "get-url", "--", remote]).is_err()
    {
        return Err(refuse(format!("There is no remote {remote}."), format!("`git remote` lists them. {unchanged}")));
    }
    if args.pr.is_some() && which::which("gh").is_err() {
        return Err(refuse(
            "A pull request needs `gh`, which is not on your PATH.",
            format!("Install it. {unchanged}"),
        ));
    }
    let bundle = args.bundle.as_deref().map(std::path::absolute).transpose()?;
    let dirs = [args.hidden.as_deref(), bundle.as_deref().and_then(std::path::Path::parent)];
    match dirs.into_iter().flatten().find(|dir| !dir.is_dir()) {
        Some(dir) => Err(refuse(format!("{} is no directory.", dir.display()), format!("Check the path. {unchanged}"))),
        None => Ok(()),
    }
}

async fn hand_over(
    args: &FinishArgs,
    target: &Target,
    repository: &Repository,
    report: &Report,
    receipt: &mut Receipt,
) -> anyhow::Result<()> {
    let (status, id) = (&report.status, &target.id);
    let mut branch = deliver(target, status)?;
    receipt.add("branch", &branch)?;
    if args.unlanded {
        let place = format!("refs/starling/{id}/changes");
        fetch(target, repository, &format!("+refs/changes/*:{place}/*"))?;
        receipt.add("unlanded", &format!("{place}/"))?;
    }
    if let Some(command) = &args.accept {
        let failure = accept::judge(command, args.hidden.as_deref(), repository, report).await?;
        receipt.add("accept", if failure.is_none() { "passed" } else { "failed" })?;
        if let Some(log) = failure {
            let hint = format!("Nothing was pushed. To go on from here: `starling run --from {branch}`.");
            return Err(refuse(format!("The acceptance command failed:\n{log}"), hint));
        }
    }
    let leaves = args.push.is_some() || args.bundle.is_some();
    if !(leaves || args.squash) {
        return Ok(());
    }
    if report.landings.is_empty() {
        return Err(refuse("Nothing landed, so there is nothing to hand over.", "--unlanded fetches the rest."));
    }
    let bases = upstream::originals(repository, &upstream::bases(target, repository, status)?)?;
    // A snapshot's history is joined to nobody else's.
    if args.squash || upstream::original(repository, &status.start)? != status.start {
        branch = squash(repository, report, &bases)?;
        receipt.add("squashed", &branch)?;
    }
    let full_name = format!("refs/heads/{branch}");
    if let Some(file) = &args.bundle {
        if repository.ask(&["rev-parse", "--is-shallow-repository"])? == "true" {
            return Err(refuse(
                "A bundle of a shallow clone could not be cloned.",
                "Run `git fetch --unshallow` first.",
            ));
        }
        let file = std::path::absolute(file)?.to_string_lossy().into_owned();
        repository.ask(&["bundle", "create", "--quiet", &file, &full_name])?;
        receipt.add("bundle", &file)?;
    }
    if let Some(remote) = &args.push {
        heed_signals().await;
        repository.ask(&["push", "--quiet", "--no-follow-tags", "--", remote, &format!("{full_name}:{full_name}")])?;
        receipt.add("pushed", &format!("{remote}/{branch}"))?;
    }
    if let Some(base) = &args.pr {
        heed_signals().await;
        let body = pull_request::body(repository, report, &bases[0], args.accept.is_some())?;
        receipt.add("pr", &pull_request::open(repository, report, &branch, base.as_deref(), &body)?)?;
    }
    Ok(())
}

/// Makes a branch with the whole result as one commit of the owner's, on top of the owner's own history.
fn squash(repository: &Repository, report: &Report, bases: &[String]) -> anyhow::Result<String> {
    let Report { status, landings, .. } = report;
    let branch = format!("starling/{}-squashed", status.run);
    let tree = repository.ask(&["rev-parse", &format!("{}^{{tree}}", status.main)])?;
    if repository.ask(&["rev-parse", "--verify", &format!("refs/heads/{branch}^{{tree}}")]).is_ok_and(|at| at == tree) {
        return Ok(branch);
    }
    let lines: String = landings.iter().map(|landing| format!("- {}\n", landing.summary)).collect();
    let message = format!("{}\n\n{lines}\nStarling-Run: {}\n", pull_request::title(report), status.run);
    let mut command = repository.command(&["commit-tree", &tree]);
    command.args(bases.iter().flat_map(|base| ["-p", base])).stdin(crate::git::input(&show::plain(&message))?);
    repository.ask(&["branch", "--no-track", &branch, &crate::git::output_of(command)?])?;
    Ok(branch)
}
