//! Ways in which teams of agents are known to go wrong. `docs/failures.md` lists them all.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;
use starling_lab::{
    model::Step,
    rig::{Ran, Rig, eventually},
};
use tokio::task::JoinSet;

use crate::{GUESTS_ONLY, STARLING, support::*};

const COMMAND_AGENT: &str = "agents.sh.command = ['./turn']\n";

#[tokio::test]
async fn promise_4_a_change_from_a_stale_clone_undoes_nothing_that_landed_since() -> Result<()> {
    let rig = guests_run("").await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    let lands = async |peer: &Peer, files: &[(&str, &str)]| {
        assert_eq!(peer.fate(peer.submit("Work", files).await?).await?["state"], "landed");
        anyhow::Ok(())
    };
    lands(&ann, &[("mistake", "")]).await?;
    bob.clone.git(&["pull", "-q"]).await?;
    bob.clone.git(&["rm", "-q", "mistake"]).await?;
    lands(&bob, &[("README", "ONE\ntwo\nthree\n")]).await?;
    // Too old a base would bring the mistake back, and too new a one would also undo bob's line.
    lands(&ann, &[("README", "one\ntwo\nTHREE\n")]).await?;
    assert_eq!(ann.on_main("README").await?, "ONE\ntwo\nTHREE");
    assert_eq!(ann.clone.git(&["ls-tree", "--name-only", "origin/main"]).await?, "README");

    let landings = ann.clone.git(&["log", "--first-parent", "--merges", "--format=%T %P", "origin/main"]).await?;
    assert_eq!(landings.lines().count(), 3);
    for landing in landings.lines().map(|line| line.split(' ').collect::<Vec<_>>()) {
        assert_eq!(ann.clone.git(&["merge-tree", "--write-tree", landing[1], landing[2]]).await?, landing[0]);
    }
    Ok(())
}

#[tokio::test]
async fn workers_that_start_together_share_no_git_lock() -> Result<()> {
    let turn = "#!/bin/sh\nset -eC\n: >\"$(git rev-parse --git-common-dir)/config.lock\"\n\
                starling tool claim --scope \"$STARLING_WORKER\"\nexec sleep 600\n";
    let rig = Rig::with(STARLING, &[("turn", turn)]).await?;
    rig.start(COMMAND_AGENT, &["--workers", "8"]).await?;
    let status = rig
        .status_when("each holds its lock or has failed", |status| {
            status.workers.iter().all(|worker| !worker.claims.is_empty() || worker.restarts > 0)
        })
        .await?;
    assert_eq!(status.workers.iter().map(|worker| worker.restarts).collect::<Vec<_>>(), [0; 8]);
    Ok(())
}

#[tokio::test]
async fn restarts_keep_no_claim_for_an_agent_that_never_works_again() -> Result<()> {
    // Both crash once and then sleep. w2 claims after its crash, and w1 later still, but before its own.
    let turn = r#"#!/bin/sh
case $STARLING_WORKER-$(ls crashed) in
    w1-) until starling tool context | grep -q parser; do sleep 0.2; done; starling tool claim --scope lexer ;;
    w2-crashed) starling tool claim --scope parser ;;
esac
test -e crashed && exec sleep 600
touch crashed
kill -9 $$
"#;
    let rig = Rig::with(STARLING, &[("turn", turn)]).await?;
    rig.start(&format!("{COMMAND_AGENT}team.claim_lease = '4s'"), &["--workers", "2"]).await?;
    let status =
        rig.status_when("w1's claim lapses", |status| status.notes == 2 && status.workers[0].claims.is_empty()).await?;
    assert_eq!(status.workers[1].claims, ["parser"]);
    Ok(())
}

#[tokio::test]
async fn promise_5_waking_scaling_and_resuming_never_start_a_second_copy() -> Result<()> {
    let rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    let turn = format!(
        "#!/bin/sh\ncd {}\nexec 9>lock\nif flock -n 9; then echo alone; else echo copy; fi >>starts\nexec sleep 600\n",
        meet.display()
    );
    rig.repo.commit("Agent", &[("turn", &turn)]).await?;
    rig.start(&format!("{COMMAND_AGENT}{grant}"), &["--workers", "1"]).await?;
    let starts = async |count: usize| {
        let read = || std::fs::read_to_string(meet.join("starts")).unwrap_or_default();
        eventually("w1 starts", async || Ok(Some(read()).filter(|starts| starts.lines().count() >= count))).await
    };
    starts(1).await?;
    let [ann] = callers(&rig, ["ann"]).await?;
    for _ in 0..20 {
        ann.call("send", json!({ "to": "w1", "text": "Wake up." })).await?;
    }
    for command in [["scale", "1"], ["scale", "0"], ["scale", "1"]] {
        rig.starling(&command).await?;
    }
    starts(2).await?;
    rig.starling(&["pause"]).await?;
    rig.starling(&["resume", "--detach"]).await?;
    assert_eq!(starts(3).await?, "alone\n".repeat(3));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn promise_7_calls_made_behind_a_parked_workers_back_stop_at_its_cap() -> Result<()> {
    const CAP: u64 = 50_000;
    const ONE_CALL_MAX: u64 = 6_000;
    let mut rig = owner().await?;
    let (model, settings, [mut w1]) = minds(&mut rig).await?;
    let url = rig.start(&format!("{settings}budget.worker.tokens = '50k'"), &[]).await?.url;
    // A guest at work keeps the run going.
    callers(&rig, ["ann"]).await?;
    let token = w1.runs("echo $STARLING_TOKEN").await?;
    w1.answers(tool("done", json!({}))).await?;
    rig.status_when("w1 is parked", |status| status.workers[0].state == "done").await?;

    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let body = json!({ "model": "scripted", "messages": [{ "role": "user", "content": "word ".repeat(3_000) }] });
    let refusal = loop {
        let call = http.post(format!("{url}/model/v1/chat/completions")).bearer_auth(token.trim()).json(&body);
        let answer = call.send().await?;
        let (status, text) = (answer.status(), answer.text().await?);
        assert!(model.usage().total() < CAP + ONE_CALL_MAX, "{:?}", model.usage());
        if !status.is_success() {
            break text;
        }
    };
    has(&refusal, &["Your own budget is spent."]);
    let spent = model.usage().total();
    assert!(spent >= CAP, "{spent}");
    rig.status_when("all of it is shown", |status| status.workers[0].usage.tokens == spent).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_that_throttling_ends_is_resumed_and_not_taken_for_finished() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&settings, &[]).await?;
    w1.runs("echo remembered").await?;
    let busy = Step::Fail { status: 429, retry_after: Some(Duration::from_millis(1)), message: "Busy.".into() };
    let next_turn = eventually("the retries run out", async || {
        Ok(Some(w1.takes(busy.clone()).await?).filter(|told| told.trim() != "remembered"))
    });
    has(&next_turn.await?, &["Your last turn was interrupted"]);
    assert!(w1.asked().await?.contains("remembered"));
    Ok(())
}

#[tokio::test]
async fn a_team_that_does_not_fit_is_told_so_at_the_start() -> Result<()> {
    let rig = owner().await?;
    // So many agent programs would need terabytes of memory.
    rig.repo.commit("Settings", &[("starling.toml", "team.workers = 8192\nagents.big.acp = ['sleep', '600']")]).await?;
    let mut shell = rig.repo.command("sh", &["-c", "ulimit -n 800 && exec \"$0\" run Go. --detach", STARLING]);
    shell.envs(&rig.env);
    let ran = Ran::of(shell).await?;
    has(&ran.stderr, &["The limit on open files is enough for about 50 workers.", "of 8192 workers fit"]);
    has(&rig.starling(&["status"]).await?, &["of 8192 workers fit"]);
    Ok(())
}

#[tokio::test]
async fn checks_reuse_their_checkouts_however_many_changes_land() -> Result<()> {
    let rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    let check = format!("pwd >>{}/places", meet.display());
    rig.start(&format!("{GUESTS_ONLY}{grant}check.runners = 1"), &["--check", &check]).await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    for number in 0..6 {
        let change = ann.submit("Count", &[("count", &number.to_string())]).await?;
        assert_eq!(ann.fate(change).await?["state"], "landed");
    }
    let places = std::fs::read_to_string(meet.join("places"))?;
    // A check may start while the last one's checkout is still being tidied.
    assert!(places.lines().count() > 6 && places.lines().collect::<BTreeSet<_>>().len() <= 2, "{places}");
    Ok(())
}

#[tokio::test]
async fn of_sixteen_who_go_for_one_failing_test_one_gets_it() -> Result<()> {
    // Its name is longer than a scope may be.
    let name = format!("parser::{}keeps_commas", "nested::".repeat(20));
    let check =
        format!("#!/bin/sh\necho '<testsuite><testcase name=\"{name}\"><failure/></testcase></testsuite>' >out\n");
    let rig = Rig::with(STARLING, &[("check", &check)]).await?;
    rig.start(&format!("{GUESTS_ONLY}check.command = './check'\ncheck.report = 'out'"), &[]).await?;
    let [ann] = callers(&rig, ["ann"]).await?;
    let listed = ann.reads("context", json!({ "show": "tests" })).await?;
    let line = listed.lines().find(|line| line.ends_with("keeps_commas")).with_context(|| listed.clone())?;

    let mut racers = Vec::new();
    for number in 0..16 {
        racers.push((rig.caller(&format!("g{number}")).await?, json!({ "scope": line })));
    }
    let race = racers.into_iter().map(|(racer, scope)| async move { racer.call("claim", scope).await });
    let answers = race.collect::<JoinSet<_>>().join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    assert_eq!(answers.iter().filter(|answer| answer["granted"] == true).count(), 1);
    let holder = answers[0]["holder"].as_str().context("no holder")?;
    has(&ann.reads("context", json!({ "show": "tests" })).await?, &[&format!("{line} (claimed by {holder})")]);
    Ok(())
}
