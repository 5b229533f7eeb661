//! Starting, capping, pausing, killing, resuming and ending a run.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::json;
use starling_api::{Control, RunState};
use starling_lab::{
    model::{Conversation, ScriptedModel, Step},
    rig::{PATIENCE, Ran, Rig, Signal, eventually, signal},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Child,
};

use crate::{GUESTS_ONLY, STARLING, support::*};

/// Starts a process that leaves its parent, its group and its session, and ignores SIGTERM.
const DAEMON: &str = "(trap '' TERM; setsid sleep 600 </dev/null >/dev/null 2>&1 &)";

/// How many processes work in the rig's state directory, as its nodes, agents and checks do.
fn processes(rig: &Rig) -> Result<usize> {
    let places = std::fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.path().join("cwd").read_link().ok());
    Ok(places.filter(|place| place.starts_with(rig.state())).count())
}

async fn nothing_is_left(rig: &Rig) -> Result<()> {
    eventually("no process is left", async || Ok((processes(rig)? == 0).then_some(()))).await
}

/// `starling run` in the foreground, with one worker that starts a daemon and sleeps. Returns once that is so.
async fn followed_run() -> Result<(Rig, Child)> {
    let rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    let turn = format!("#!/bin/sh\n{DAEMON}\necho unsaved >draft\ntouch {}/started\nsleep 600\n", meet.display());
    let settings = format!("{grant}team.workers = 1\nagents.sh.command = ['./turn']");
    rig.repo.commit("Settings", &[("turn", &turn), ("starling.toml", &settings)]).await?;
    let following = rig.command(&["run", "Sleep."]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    appears(&meet.join("started")).await?;
    assert!(processes(&rig)? >= 4, "the node, the turn, its sleep and the daemon");
    Ok((rig, following))
}

fn interrupt(child: &Child, with: Signal) -> Result<()> {
    signal(child.id().context("it has ended")? as i32, with)
}

#[tokio::test]
async fn promise_9_ctrl_c_pauses_and_leaves_no_process() -> Result<()> {
    let (rig, mut following) = followed_run().await?;
    let mut printed = String::new();
    let mut stdout = BufReader::new(following.stdout.take().context("it is piped")?);
    // Before this line, Ctrl-C would take back the start.
    while !printed.contains("Dashboard: ") {
        anyhow::ensure!(stdout.read_line(&mut printed).await? > 0, "{printed}");
    }
    interrupt(&following, Signal::INT)?;
    tokio::time::timeout(PATIENCE, stdout.read_to_string(&mut printed)).await??;
    assert!(following.wait().await?.success());
    has(&printed, &["Caps: 2h, 50M tokens.", "is paused. Go on with `starling resume`.", "branch   starling/"]);
    assert!(!printed.contains('\u{1b}'), "a pipe gets plain lines");
    nothing_is_left(&rig).await
}

#[tokio::test]
async fn promise_9_a_closed_terminal_stops_nothing_and_a_killed_node_leaves_no_process() -> Result<()> {
    let (rig, mut following) = followed_run().await?;
    interrupt(&following, Signal::HUP)?;
    following.wait().await?;
    let nodes = rig.nodes();
    signal(nodes[0].1, Signal::HUP)?;
    assert_eq!((rig.status().await?.state, rig.nodes()), (RunState::Running, nodes));
    has(&rig.attempt(&["rm"]).await?.complaint()?, &["is going on"]);
    kill_node(&rig)?;
    nothing_is_left(&rig).await
}

#[tokio::test]
async fn promise_9_the_owners_tree_and_branches_are_never_changed() -> Result<()> {
    let rig = owner().await?;
    rig.repo.git(&["checkout", "-b", "feature"]).await?;
    rig.repo.commit("Feature", &[("feature", "")]).await?;
    rig.repo.git(&["checkout", "main"]).await?;
    rig.repo.write(&[("README", "edited"), ("staged", ""), ("loose", "")])?;
    rig.repo.git(&["add", "staged"]).await?;
    let all_but_the_result = "find . -type f ! -path './.git/objects/*' ! -path '*/starling/*' | sort | xargs cksum";
    let state = async || anyhow::Ok(rig.repo.command("sh", &["-c", all_but_the_result]).output().await?.stdout);
    let before = state().await?;

    let ran =
        rig.attempt(&["run", "Go.", "--workers", "0", "--from", "feature", "--detach", "--check", DAEMON]).await?;
    has(&ran.stderr, &["will not see your uncommitted work in README, staged, loose."]);
    let [ann] = coders(&rig, ["ann"]).await?;
    ann.offers("Rewrite", &[("README", "theirs")]).await?;
    rig.starling(&["finish"]).await?;
    let branch = format!("starling/{}", rig.status().await?.run);
    has(&rig.attempt(&["resume"]).await?.complaint()?, &["has ended", &format!("--from {branch}")]);
    nothing_is_left(&rig).await?;
    rig.starling(&["rm"]).await?;
    assert_eq!(std::fs::read_dir(rig.state().join("runs"))?.count(), 0);
    assert_eq!(String::from_utf8(state().await?)?, String::from_utf8(before)?);
    assert_eq!(rig.repo.git(&["diff", "--name-only", "main", &branch]).await?, "README\nfeature");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn promise_1_after_kill_9_resume_goes_on_with_nothing_lost() -> Result<()> {
    let mut rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    let check = format!("while test -e {}/hold; do sleep 0.1; done", meet.display());
    rig.start(&format!("{settings}{grant}"), &["--check", &check]).await?;
    std::fs::write(meet.join("hold"), "")?;
    let [ann] = coders(&rig, ["ann"]).await?;
    w1.calls("claim", json!({ "scope": "The lexer" })).await?;
    w1.runs("echo uncommitted >draft; echo remembered").await?;
    ann.reads("board_write", json!({ "type": "FACT", "text": "written before" })).await?;
    ann.reads("send", json!({ "to": "w1", "text": "sent before" })).await?;
    ann.offers("Add a", &[("a", "")]).await?;
    kill_node(&rig)?;
    w1.forgets();
    std::fs::remove_file(meet.join("hold"))?;

    has(&rig.starling(&["status"]).await?, &["is interrupted, with nothing lost"]);
    rig.starling(&["resume", "--detach"]).await?;
    let resumed = w1.asked().await?;
    assert!(resumed.contains("remembered"));
    has(&resumed.news(), &["was interrupted", "Your claims:\nn1 w1: The lexer", "written before", "> sent before"]);
    has(&w1.runs("git fetch -q && cat draft").await?, &["uncommitted"]);
    ann.hears("Change 1 landed.").await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn finish_drains_the_queue_of_a_killed_run_without_the_key() -> Result<()> {
    let mut rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    let check = format!("while test -e {}/hold; do sleep 0.1; done", meet.display());
    rig.start(&format!("{settings}{grant}"), &["--check", &check]).await?;
    std::fs::write(meet.join("hold"), "")?;
    w1.runs("touch a; git add a; git commit -qm A; starling tool submit --summary A").await?;
    kill_node(&rig)?;
    std::fs::remove_file(meet.join("hold"))?;
    rig.env.remove("SCRIPTED_KEY");
    has(&rig.attempt(&["resume"]).await?.complaint()?, &["SCRIPTED_KEY is not set"]);
    has(&rig.starling(&["finish"]).await?, &["is finished.", "1 landed, 0 queued"]);
    Ok(())
}

#[tokio::test]
async fn the_dashboard_cannot_resume_a_run_whose_log_in_went_with_its_node() -> Result<()> {
    let mut rig = owner().await?;
    rig.env.insert("MY_LOGIN".into(), "dummy-login-token".into());
    let agent = "agents.mine = { command = ['sleep', '600'], subscription.token_env = 'MY_LOGIN' }";
    let run = rig.start(&format!("team.workers = 1\n{agent}"), &[]).await?.run;
    let _held = rig.hold_node(&run)?;
    kill_node(&rig)?;
    rig.env.remove("MY_LOGIN");
    let resume = Control::Resume { run: Default::default(), worker: Default::default() };
    let refusal = dashboard(&rig).await?.0.control(&run, &resume).await.unwrap_err();
    has(&refusal.to_string(), &["`starling resume` in a terminal"]);
    Ok(())
}

#[tokio::test]
async fn promise_7_spending_stops_at_the_cap_and_goes_on_with_more() -> Result<()> {
    let mut rig = owner().await?;
    let model = ScriptedModel::start(|_: &Conversation| tool("context", json!({}))).await?;
    let settings = on_model(&mut rig, &model, 1);
    rig.start(&settings, &["--budget", "60k"]).await?;
    let stopped = rig.status_when("it stops", |status| status.state.is_stopped() && !status.busy).await?;
    let (spent, one_call_max) = (model.usage().total(), 10_000);
    assert_eq!((stopped.reason.as_deref(), stopped.spend.usage.tokens), (Some("budget"), spent));
    assert!((60_000..60_000 + one_call_max).contains(&spent), "{spent}");
    has(&rig.attempt(&["resume"]).await?.complaint()?, &["budget is spent", "--budget"]);
    has(&rig.starling(&["resume", "--budget", "40k"]).await?, &["its budget is spent", "of 100k tokens"]);
    assert!((100_000..100_000 + one_call_max).contains(&model.usage().total()), "{:?}", model.usage());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_is_warned_at_nine_tenths_of_the_runs_budget_and_of_its_own() -> Result<()> {
    for (cap, warning) in [("tokens", "90% of the run's budget is spent."), ("worker.tokens", "90% of your budget")] {
        let mut rig = owner().await?;
        let (model, settings, [mut w1]) = minds(&mut rig).await?;
        rig.start(&format!("{settings}budget.{cap} = '200k'"), &[]).await?;
        while model.usage().total() < 180_000 {
            assert!(!w1.asked().await?.contains(warning));
            w1.calls("board_read", json!({})).await?;
        }
        w1.calls("wait", json!({})).await?;
        assert!(w1.asked().await?.contains(warning));
    }
    Ok(())
}

#[tokio::test]
async fn promise_7_a_worker_stops_at_its_own_cap_and_goes_on_with_more() -> Result<()> {
    let mut rig = owner().await?;
    let model = ScriptedModel::start(|_: &Conversation| tool("context", json!({}))).await?;
    let settings = on_model(&mut rig, &model, 2);
    rig.repo.write(&[("starling.toml", &format!("{settings}budget.worker.tokens = '20k'"))])?;
    for (command, cap) in [(&["run", "Spend."][..], 20_000), (&["resume", "--each", "--budget", "20k"], 40_000)] {
        has(&rig.starling(command).await?, &["the workers' own budgets are spent"]);
        for worker in rig.status().await?.workers {
            assert!((cap..cap + 10_000).contains(&worker.usage.tokens), "{worker:?}");
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_finished_run_frees_its_checkouts_and_keeps_unsubmitted_work() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&settings, &["--check", "mkdir -p ~/cache/module && chmod -R a-w ~/cache"]).await?;
    let clone = std::path::PathBuf::from(w1.runs("echo unsaved >draft; pwd").await?.trim());
    let checkouts = clone.ancestors().nth(3).context("it is in the run's directory")?.join("runners");
    assert!(checkouts.exists());
    rig.starling(&["finish"]).await?;
    // Asking keeps the node up.
    rig.status_when("the checkouts are gone", |_| !checkouts.exists()).await?;
    assert_eq!(std::fs::read_to_string(clone.join("draft"))?, "unsaved\n");
    Ok(())
}

#[tokio::test]
async fn a_node_raises_its_limit_on_open_files() -> Result<()> {
    let rig = owner().await?;
    let mut shell =
        rig.repo.command("sh", &["-c", "ulimit -Sn 200 && exec \"$0\" run Go. --workers 0 --detach", STARLING]);
    shell.envs(&rig.env);
    Ran::of(shell).await?.output()?;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", rig.nodes()[0].1))?;
    let open_files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).context("no such limit")?;
    let soft_and_hard: Vec<&str> = open_files.split_whitespace().collect();
    assert_eq!(soft_and_hard[0], soft_and_hard[1]);
    Ok(())
}

#[tokio::test]
async fn the_team_is_reminded_of_the_deadline_and_the_run_can_be_given_more_time() -> Result<()> {
    let rig = guests_run("budget.time = '2s'").await?;
    let _held = rig.hold_node(&rig.status_when("time is up", |status| status.state == RunState::Paused).await?.run)?;
    has(&rig.attempt(&["tool", "submit", "--summary", "Late"]).await?.complaint()?, &["The run is paused."]);
    has(&rig.attempt(&["resume"]).await?.complaint()?, &["time is up", "--time"]);
    let ann = rig.caller("ann").await?;
    has(&rig.starling(&["resume", "--time", "9s"]).await?, &["its time is up", "of 11s"]);
    has(&ann.client.inbox_text().await?, &["The run stops in", "seconds. Only what is submitted by then can land"]);
    Ok(())
}

#[tokio::test]
async fn a_run_that_spends_and_lands_nothing_pauses_and_says_why() -> Result<()> {
    let mut rig = owner().await?;
    let model = ScriptedModel::start(|_: &Conversation| tool("wait", json!({ "seconds": 1 }))).await?;
    let settings = on_model(&mut rig, &model, 1);
    rig.start(&format!("{settings}budget.stall = '2s'"), &[]).await?;
    rig.status_when("it stops", |status| status.state.is_stopped()).await?;
    has(&rig.starling(&["status"]).await?, &["it was spending and nothing landed"]);
    Ok(())
}

#[tokio::test]
async fn in_an_empty_directory_the_first_change_that_passes_lands() -> Result<()> {
    let mut rig = Rig::empty(STARLING)?;
    let work = "echo true >test.sh && git add -A && git commit -qm Test && starling tool submit --summary 'Add a test'";
    let model = ScriptedModel::start(move |conversation: &Conversation| match conversation.last_result() {
        None => Step::Shell(work.into()),
        Some(_) => tool("done", json!({ "reason": "It is there." })),
    })
    .await?;
    let settings = on_model(&mut rig, &model, 1);
    rig.repo.write(&[("starling.toml", &settings)])?;
    let printed = rig.starling(&["run", "Begin.", "--check", "sh test.sh"]).await?;
    has(&printed, &["from an empty repository", "landed    change 1 by w1: Add a test", "is complete."]);
    assert_eq!(rig.repo.git(&["show", &format!("starling/{}:test.sh", rig.status().await?.run)]).await?, "true");
    Ok(())
}

#[tokio::test]
async fn a_red_start_must_be_confirmed_and_then_only_a_mend_lands() -> Result<()> {
    let rig = owner().await?;
    let refused = rig.start(GUESTS_ONLY, &["--check", "cat mended"]).await.unwrap_err();
    has(&format!("{refused:#}"), &["mended: No such file", "fails in a fresh sandboxed clone", "--red-start"]);
    has(&rig.attempt(&["status"]).await?.complaint()?, &["There is no run"]);
    rig.start(GUESTS_ONLY, &["--check", "cat mended", "--red-start"]).await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    ann.offers("Something else", &[("a", "")]).await?;
    ann.hears("Change 1 was returned.").await?;
    ann.offers("Mend", &[("mended", "")]).await?;
    ann.hears("Change 2 landed.").await.map(drop)
}
