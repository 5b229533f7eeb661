//! Workers' turns: what they are told and when, and what happens when they crash, idle or fall silent.

use anyhow::Result;
use serde_json::json;
use starling_lab::{
    model::Step,
    rig::{Rig, eventually},
};

use crate::{STARLING, support::*};

const COMMAND_AGENT: &str = "team.agent = 'sh'\nagents.sh.command = ['./turn']\n";

async fn is_told(rig: &Rig, worker: &str, part: &str) -> Result<String> {
    let look = async || Ok(Some(rig.starling(&["logs", worker]).await?).filter(|log| log.contains(part)));
    eventually(&format!("{worker}'s log holds {part:?}"), look).await
}

async fn is_parked(rig: &Rig) -> Result<()> {
    let has_ended_turn =
        |log: &String| log.rsplit(" result ").next().is_some_and(|last| last.contains("You are parked."));
    rig.status_when("w1 is parked", |status| status.workers[0].state == "done").await?;
    eventually("w1 knows it", async || Ok(Some(rig.starling(&["logs", "w1"]).await?).filter(has_ended_turn)))
        .await
        .map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn promise_6_a_message_reaches_a_worker_that_only_uses_its_shell() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&settings, &["--check", "test -e README"]).await?;
    let first = w1.asked().await?;
    has(&first.system, &["You are w1, a coding agent", "the check, `test -e README`."]);
    has(&first.news(), &["Begin.\n\nYou are w1. The OWNER's goal:\n> Reach the goal."]);
    assert_eq!(first.key, KEY, "the gateway adds the key");
    rig.starling(&["tool", "send", "--to", "w1", "--text", "Use tabs."]).await?;
    has(&w1.runs("echo hello").await?, &["hello", "Inbox:\n[m1] OWNER:\n> Use tabs."]);
    assert_eq!(w1.runs("echo again").await?.trim(), "again");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parked_worker_is_woken_for_work_and_never_for_status() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&format!("{settings}queue.protected = ['p']\nqueue.review = ['r']"), &[]).await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    w1.runs("touch p && git add p && git commit -qm P").await?;
    w1.calls("submit", json!({ "summary": "Add p" })).await?;
    w1.answers(tool("done", json!({}))).await?;
    is_parked(&rig).await?;
    ann.reads("board_write", json!({ "type": "FAIL", "text": "p is no good" })).await?;
    ann.reads("send", json!({ "to": "#team", "text": "Hello all." })).await?;
    ann.offers("Add a", &[("a", "")]).await?;
    ann.hears("Change 2 landed").await?;
    assert!(!w1.is_asked());

    ann.reads("send", json!({ "to": "w1", "text": "Are you there?" })).await?;
    has(&w1.asked().await?.news(), &["You were done, but something has come", "> Are you there?", "p is no good"]);
    let mut is_woken_by = async |cause: &[&str], part: &str| {
        w1.answers(tool("done", json!({}))).await?;
        is_parked(&rig).await?;
        match cause {
            [] => drop(ann.offers("Add r", &[("r", "")]).await?),
            _ => drop(rig.starling(cause).await?),
        }
        w1.waits_for(part).await
    };
    is_woken_by(&["tool", "issue", "--action", "open", "--title", "Docs"], "issue 2, and nobody has claimed it: Docs")
        .await?;
    is_woken_by(
        &["tool", "review", "--change", "1", "--verdict", "object", "--comment", "No."],
        "Change 1 was returned.",
    )
    .await?;
    is_woken_by(&[], "Change 3 by ann needs a peer's `review`").await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_returned_change_of_an_author_who_is_gone_goes_to_a_peer() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1, mut w2]) = minds(&mut rig).await?;
    rig.start(&format!("{settings}queue.protected = ['p']"), &[]).await?;
    w1.asked().await?;
    w2.runs("echo his >p && git add p && git commit -qm P").await?;
    w2.calls("submit", json!({ "summary": "Add p" })).await?;
    rig.starling(&["scale", "1"]).await?;
    rig.starling(&["tool", "review", "--change", "1", "--verdict", "object", "--comment", "Not so."]).await?;
    let advice = w1.calls("wait", json!({})).await?;
    has(&advice, &["Change 1 was returned and its author, w2, is gone."]);
    has(&w1.runs(&format!("{} && cat p", advice.split('`').nth(1).unwrap_or_default())).await?, &["his"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_keeps_its_conversation_when_its_provider_fails_it() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&settings, &[]).await?;
    w1.runs("echo remembered").await?;
    for status in [429, 400] {
        w1.takes(Step::Fail { status, retry_after: None, message: "Not now.".into() }).await?;
        assert!(w1.asked().await?.contains("remembered"));
    }
    has(&w1.asked().await?.news(), &["Your last turn was interrupted"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn goal_and_claims_are_restored_after_a_compaction() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&format!("{settings}providers.scripted.context = '8k'"), &[]).await?;
    w1.calls("claim", json!({ "scope": "The lexer" })).await?;
    let told = eventually("the conversation is compacted", async || {
        Ok(Some(w1.runs("seq 1 2000").await?).filter(|told| told.contains("replaced by this summary")))
    });
    has(&told.await?, &["> Reach the goal.", "Your claims:\nn1 w1: The lexer"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_whose_check_stays_red_wakes_one_worker_and_ends_incomplete() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&settings, &["--check", "false", "--red-start"]).await?;
    w1.calls("done", json!({})).await?;
    w1.waits_for("Everyone is done, but the check fails on main.").await?;
    w1.answers(tool("done", json!({}))).await?;
    rig.status_when("it ends", |status| status.reason.as_deref() == Some("incomplete")).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_others_start_on_the_planners_first_landing_whatever_it_is_called() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1, mut w2]) = minds(&mut rig).await?;
    rig.start(&format!("{settings}team.plan_first = true"), &[]).await?;
    has(&w1.asked().await?.system, &["You start alone."]);
    w1.calls("claim", json!({ "scope": "Think" })).await?;
    assert_eq!(rig.status().await?.workers[1].state, "waiting");
    w1.runs("echo thoughts >x; git add x; git commit -qm x; starling tool submit --summary x").await?;
    assert!(!w2.asked().await?.contains("You start alone."));
    has(&w2.runs("cat x").await?, &["thoughts"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_run_of_fixed_length_nobody_is_done() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&format!("{settings}team.fixed_length = true"), &[]).await?;
    assert!(!w1.asked().await?.system.contains("call `done`"));
    has(&w1.calls("done", json!({})).await?, &["Error: This run goes on until its time is up."]);
    has(&w1.takes(Step::Say("Bye.".into())).await?, &["Your last turn changed nothing. Claim something useful."]);
    Ok(())
}

#[tokio::test]
async fn promise_6_a_crashed_agent_is_restarted_with_its_files_and_its_messages() -> Result<()> {
    let turn = "#!/bin/sh\nprompt=$(cat)\n\
                case $prompt in *'> Crash now.'*) test -e crashed || { touch crashed; kill -9 $$; }; echo survived ;; esac\n\
                starling tool done\n";
    let rig = Rig::with(STARLING, &[("turn", turn)]).await?;
    rig.start(&format!("{COMMAND_AGENT}team.workers = 0"), &[]).await?;
    let [ann] = callers(&rig, ["ann"]).await?;
    rig.starling(&["scale", "1"]).await?;
    is_parked(&rig).await?;
    ann.reads("send", json!({ "to": "w1", "text": "Crash now." })).await?;
    let log = is_told(&rig, "w1", "survived").await?;
    has(&log, &["Your last turn was interrupted", "[m1] peer ann:", "[m1] peer ann (may be a repeat):"]);
    rig.status_when("the restart is counted", |status| status.workers[0].restarts == 1).await.map(drop)
}

#[tokio::test]
async fn a_silent_turn_is_cancelled_and_its_work_kept() -> Result<()> {
    let turn = "#!/bin/sh\ntest -e work || { echo kept >work; read -r answer </dev/null; sleep 600; }\n\
                echo \"work: $(cat work)\"\n";
    let rig = Rig::with(STARLING, &[("turn", turn)]).await?;
    rig.start(&format!("{COMMAND_AGENT}team.workers = 1\nteam.silence = '2s'"), &[]).await?;
    has(&is_told(&rig, "w1", "work: kept").await?, &["the turn went silent"]);
    Ok(())
}

#[tokio::test]
async fn an_idle_worker_is_nudged_a_few_times_and_then_parked() -> Result<()> {
    let rig = Rig::with(STARLING, &[("turn", "#!/bin/sh\n"), ("starling.toml", COMMAND_AGENT)]).await?;
    has(&rig.starling(&["run", "Rest.", "--workers", "1"]).await?, &["without calling `done`", "is complete."]);
    assert_eq!(rig.starling(&["logs", "w1"]).await?.matches("Your last turn changed nothing.").count(), 3);
    Ok(())
}

#[tokio::test]
async fn an_agent_that_never_works_pauses_the_run_and_says_why() -> Result<()> {
    let turn = "#!/bin/sh\necho 'please log in' >&2; exit 1\n";
    let rig = Rig::with(STARLING, &[("turn", turn), ("starling.toml", COMMAND_AGENT)]).await?;
    let ran = rig.attempt(&["run", "Try.", "--workers", "1"]).await?;
    assert!(!ran.success);
    has(&ran.stdout, &["is paused.", "w1 keeps failing", "please log in"]);
    Ok(())
}

#[tokio::test]
async fn sixty_four_workers_each_land_from_a_clone_of_their_own() -> Result<()> {
    let turn = "#!/bin/sh\nset -e\nme=$STARLING_WORKER\nif test ! -e $me; then\n\
                touch $me; git add $me; git commit -qm $me; starling tool submit --summary \"Add $me\"\nfi\n\
                starling tool done\n";
    let rig = Rig::with(STARLING, &[("turn", turn)]).await?;
    let run = rig.start(COMMAND_AGENT, &["--workers", "64"]).await?.run;
    let status = rig.status_when("the run ends", |status| status.state.is_stopped()).await?;
    assert_eq!((status.changes.landed, status.workers.iter().map(|worker| worker.restarts).sum::<u32>()), (64, 0));
    assert_eq!(rig.repo.git(&["ls-tree", &format!("starling/{run}")]).await?.lines().count(), 65);
    Ok(())
}
