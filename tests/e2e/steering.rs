//! Which run a command acts on, and the owner's requests that are refused before they do harm.

use anyhow::Result;
use starling_api::RunState;
use starling_lab::rig::Ran;

use crate::{GUESTS_ONLY, support::*};

#[tokio::test]
async fn another_repositorys_run_is_shown_but_changed_only_by_name() -> Result<()> {
    let rig = owner().await?;
    let run = rig.start(GUESTS_ONLY, &[]).await?.run;
    rig.repo.git(&["init", "-q", "../other"]).await?;
    let elsewhere = async |arguments: &[&str]| {
        let mut command = rig.command(arguments);
        command.current_dir(rig.dir().join("other"));
        Ran::of(command).await
    };
    for command in [&["finish"][..], &["pause"], &["resume"], &["scale", "0"], &["rm"]] {
        has(&elsewhere(command).await?.complaint()?, &["This repository has no run.", &format!("--run {run}")]);
    }
    has(&elsewhere(&["status"]).await?.output()?, &[&run, "running"]);
    elsewhere(&["pause", "--run", &run]).await?.output()?;
    assert_eq!(rig.status().await?.state, RunState::Paused);
    Ok(())
}

#[tokio::test]
async fn promise_7_more_budget_is_refused_where_there_is_no_cap_to_add_to() -> Result<()> {
    let rig = guests_run("").await?;
    rig.starling(&["pause"]).await?;
    let resume = async |more: &[&str]| rig.attempt(&[&["resume", "--detach"], more].concat()).await;
    has(&resume(&["--budget", "1usd"]).await?.complaint()?, &["The run has no cap on dollars"]);
    has(&resume(&["--each", "--budget", "5k"]).await?.complaint()?, &["A worker has no cap on tokens"]);
    assert_eq!(rig.status().await?.state, RunState::Paused);
    resume(&["--budget", "5k"]).await?.output().map(drop)
}

#[tokio::test]
async fn a_result_that_cannot_be_fetched_comes_with_gits_reason() -> Result<()> {
    let rig = owner().await?;
    let branch = format!("starling/{}", rig.start(GUESTS_ONLY, &[]).await?.run);
    let [ann] = coders(&rig, ["ann"]).await?;
    ann.offers("Add a", &[("a", "")]).await?;
    ann.hears("Change 1 landed").await?;
    rig.repo.commit("Mine", &[("mine", "")]).await?;
    rig.repo.git(&["branch", &branch]).await?;
    has(&rig.attempt(&["finish"]).await?.complaint()?, &["non-fast-forward"]);
    Ok(())
}
