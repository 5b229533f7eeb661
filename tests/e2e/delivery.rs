//! Taking delivery: pushes, pull requests, squashes, bundles, acceptance, upstream commits and snapshots.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use starling_lab::rig::{Guest, PATIENCE, Rig, Signal, eventually, signal};

use crate::{
    GUESTS_ONLY, STARLING,
    support::{appears, meeting_place},
};

/// Stands in for GitHub's `gh`: keeps what it was given.
const GH: &str =
    "#!/bin/sh\nprintf '%s\\n' \"$@\" > ../gh-arguments\ncat > ../gh-body\necho https://forge.invalid/pull/7\n";

async fn land(guest: &Guest, summary: &str, files: &[(&str, &str)]) -> Result<()> {
    let fate = guest.fate(guest.submit(summary, files).await?).await?;
    assert_eq!(fate["state"], "landed", "{fate}");
    Ok(())
}

/// An owner with an empty bare remote called origin.
async fn with_remote(files: &[(&str, &str)]) -> Result<Rig> {
    let rig = Rig::with(STARLING, files).await?;
    rig.repo.git(&["init", "-q", "--bare", "../origin.git"]).await?;
    rig.repo.git(&["remote", "add", "origin", "../origin.git"]).await?;
    Ok(rig)
}

#[tokio::test]
async fn a_pull_request_names_the_goal_the_landings_and_what_became_of_the_tests() -> Result<()> {
    let mut rig = with_remote(&[("tests/test_old.py", "assert True"), ("pytest.ini", "")]).await?;
    rig.repo.beside(rig.dir().join("bin")).write(&[("gh", GH)])?;
    rig.env.insert("PATH".into(), format!("{}/bin:{}", rig.dir().display(), std::env::var("PATH")?));
    let run = rig.start(GUESTS_ONLY, &[]).await?.run;
    let ann = rig.guest("ann").await?;
    ann.clone.git(&["rm", "-q", "tests/test_old.py"]).await?;
    land(&ann, "Speed up, fixes #1 @all", &[("pytest.ini", "[pytest]")]).await?;

    assert!(rig.attempt(&["finish", "--push", "orign"]).await?.complaint()?.contains("no remote orign"));
    assert!(!rig.status().await?.state.is_stopped());
    rig.starling(&["finish"]).await?;
    assert_eq!(rig.repo.git(&["ls-remote", "origin"]).await?, "", "nothing is pushed unasked");

    let handed: Value = rig.json(&["finish", "--pr", "develop"]).await?;
    assert_eq!(handed["pr"], "https://forge.invalid/pull/7");
    let main = rig.status().await?.main;
    assert_eq!(rig.repo.git(&["ls-remote", "origin"]).await?, format!("{main}\trefs/heads/starling/{run}"));
    let read = |name: &str| std::fs::read_to_string(rig.dir().join(name));
    let (arguments, body) = (read("gh-arguments")?, read("gh-body")?);
    assert!(
        arguments.contains(&format!("--head=starling/{run}\n--title=Reach the goal.\n--base=develop")),
        "{arguments}"
    );
    for part in [
        "## Goal\n\n    Reach the goal.",
        "## Deleted tests\n\n    tests/test_old.py",
        "## Changed test configuration\n\n    pytest.ini",
        "## Landings\n\n    1 ann: Speed up, fixes #1 @all",
        "Spent: 0 of 50M tokens",
    ] {
        assert!(body.contains(part), "{part} is not in {body}");
    }
    Ok(())
}

#[tokio::test]
async fn the_result_comes_squashed_in_a_bundle_with_the_unlanded_work_beside_it() -> Result<()> {
    let rig = Rig::with(STARLING, &[("README", "")]).await?;
    let run = rig.start(GUESTS_ONLY, &["--check", "test ! -e broken"]).await?.run;
    let ann = rig.guest("ann").await?;
    land(&ann, "Add a", &[("a", "")]).await?;
    land(&ann, "Add b", &[("b", "")]).await?;
    let returned = ann.submit("Break it", &[("broken", "nearly")]).await?;
    assert_eq!(ann.fate(returned).await?["state"], "returned");
    for _twice in 0..2 {
        rig.starling(&["finish", "--squash", "--bundle", "../result.bundle", "--unlanded"]).await?;
    }

    let branch = format!("starling/{run}-squashed");
    rig.repo.git(&["clone", "-q", "-b", &branch, "../result.bundle", "../unbundled"]).await?;
    let unbundled = rig.repo.beside(rig.dir().join("unbundled"));
    assert_eq!(unbundled.git(&["log", "--format=%s"]).await?, "Reach the goal.\nStart");
    assert_eq!(unbundled.git(&["ls-files"]).await?, "README\na\nb");
    assert_eq!(rig.repo.git(&["show", &format!("refs/starling/{run}/changes/{returned}:broken")]).await?, "nearly");
    assert_eq!(rig.repo.git(&["status", "--porcelain", "--branch"]).await?, "## main");
    Ok(())
}

#[tokio::test]
async fn hidden_files_judge_the_result_and_a_failure_pushes_nothing() -> Result<()> {
    let rig = with_remote(&[("README", "")]).await?;
    let (hidden, outside) = (rig.dir().join("hidden"), rig.dir().join("outside"));
    std::fs::create_dir(&outside)?;
    rig.repo.beside(hidden).write(&[(
        "judge/run",
        "#!/bin/sh\necho \"the answer is $(cat answer)\"\ntest -e ready && grep -q \"$1\" answer",
    )])?;
    rig.start(&format!("{GUESTS_ONLY}workspace.setup = 'touch ready'"), &[]).await?;
    let ann = rig.guest("ann").await?;
    std::os::unix::fs::symlink(&outside, ann.clone.path.join("judge"))?;
    land(&ann, "Answer", &[("answer", "41")]).await?;

    let finish =
        async |command: &str| rig.attempt(&["finish", "--push", "--hidden", "../hidden", "--accept", command]).await;
    let complaint = finish("judge/run 42").await?.complaint()?;
    assert!(complaint.contains("the answer is 41"), "{complaint}");
    assert_eq!(rig.repo.git(&["ls-remote", "origin"]).await?, "");

    // It outlasts the time for which an idle node stays.
    let confined = format!("sleep 4 && judge/run 41 && ! cat {}/README", rig.repo.path.display());
    assert!(finish(&confined).await?.output()?.contains("accept   passed"));
    assert_ne!(rig.repo.git(&["ls-remote", "origin"]).await?, "");
    assert_eq!(std::fs::read_dir(outside)?.count(), 0, "no hidden file follows the team's symlink");
    Ok(())
}

#[tokio::test]
async fn ctrl_c_during_acceptance_ends_it_and_hands_nothing_over() -> Result<()> {
    let rig = Rig::with(STARLING, &[("README", "")]).await?;
    let (meet, grant) = meeting_place(&rig)?;
    rig.start(&format!("{GUESTS_ONLY}{grant}"), &[]).await?;
    land(&rig.guest("ann").await?, "Answer", &[("answer", "42")]).await?;
    let accept = format!("touch {}/judging; sleep 600", meet.display());
    let mut finish = rig.command(&["finish", "--squash", "--accept", &accept]);
    let mut finish = finish.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    appears(&meet.join("judging")).await?;
    signal(finish.id().context("it has ended")? as i32, Signal::INT)?;
    assert!(!tokio::time::timeout(PATIENCE, finish.wait()).await??.success());
    assert_eq!(rig.repo.git(&["branch", "--list", "*-squashed"]).await?, "");
    Ok(())
}

#[tokio::test]
async fn what_is_hidden_from_the_team_is_hidden_from_its_code_during_acceptance() -> Result<()> {
    let rig = Rig::with(STARLING, &[("README", "")]).await?;
    let data = rig.dir().join("data");
    rig.repo.beside(data.clone()).write(&[("open", ""), ("closed", "")])?;
    let sandbox = format!("sandbox = {{ read = [{data:?}], hide = [{:?}] }}", data.join("closed"));
    rig.start(&format!("{GUESTS_ONLY}{sandbox}"), &[]).await?;
    let command = format!("cat {0}/open && ! cat {0}/closed", data.display());
    assert!(rig.starling(&["finish", "--accept", &command]).await?.contains("accept   passed"));
    Ok(())
}

#[tokio::test]
async fn upstream_commits_land_through_the_queue_and_a_conflict_becomes_an_issue() -> Result<()> {
    let rig = Rig::with(STARLING, &[("shared", "start\n")]).await?;
    let run = rig.start(&format!("{GUESTS_ONLY}queue.protected = ['news']"), &["--check", "true"]).await?.run;
    let ann = rig.guest("ann").await?;
    let bring_in = ["resume", "--detach", "--upstream", "main"];
    assert!(rig.attempt(&bring_in).await?.complaint()?.contains("has all of main"));
    land(&ann, "Edit shared", &[("shared", "ann\n")]).await?;
    rig.repo.commit("Add news", &[("news", "")]).await?;
    rig.starling(&bring_in).await?;
    assert_eq!(ann.fate(2).await?["state"], "landed");

    rig.repo.commit("Edit shared upstream", &[("shared", "upstream\n")]).await?;
    rig.starling(&bring_in).await?;
    assert_eq!(ann.fate(3).await?["state"], "returned");
    let issue = ann.call("issue", json!({ "action": "show", "id": 2 })).await?;
    assert!(issue["text"].as_str().is_some_and(|text| text.contains("refs/changes/3") && text.contains("in shared")));
    ann.clone.git(&["pull", "-q", "--no-edit", "origin", "main"]).await?;
    ann.clone.git(&["pull", "-q", "--no-edit", "-X", "theirs", "origin", "refs/changes/3"]).await?;
    land(&ann, "Merge upstream", &[("shared", "both\n")]).await?;
    let shown = ann.call("change", json!({ "id": 3, "action": "diff" })).await?;
    assert!(shown["diff"].as_str().is_some_and(|diff| diff.contains("+upstream")), "{shown}");

    rig.starling(&["finish", "--squash"]).await?;
    assert_eq!(rig.repo.git(&["diff", "--name-only", "main", &format!("starling/{run}-squashed")]).await?, "shared");
    assert_eq!(rig.repo.git(&["rev-list", "--count", &format!("main..starling/{run}-squashed")]).await?, "1");
    rig.repo.git(&["merge-base", "--is-ancestor", "main", &format!("starling/{run}-squashed")]).await.map(drop)
}

#[tokio::test]
async fn a_snapshot_shows_the_team_no_history_and_comes_back_on_top_of_it() -> Result<()> {
    let rig = with_remote(&[("secret", "the solution")]).await?;
    let secret = rig.repo.git(&["rev-parse", "HEAD:secret"]).await?;
    rig.repo.git(&["rm", "-q", "secret"]).await?;
    rig.repo.commit("Hide the solution", &[("README", "")]).await?;
    let run = rig.start(GUESTS_ONLY, &["--snapshot"]).await?.run;
    let ann = rig.guest("ann").await?;
    assert_eq!(ann.clone.git(&["log", "--format=%s"]).await?, "Snapshot");
    land(&ann, "Add a", &[("a", "")]).await?;

    rig.repo.commit("Add news", &[("news", "")]).await?;
    rig.starling(&["resume", "--detach", "--upstream", "main"]).await?;
    eventually("upstream lands", async || Ok((rig.status().await?.changes.landed == 2).then_some(()))).await?;
    ann.clone.git(&["fetch", "-q", "origin", "+refs/*:refs/all/*"]).await?;
    assert!(!ann.clone.try_git(&["cat-file", "-e", &secret]).await?.success);

    rig.starling(&["finish", "--push"]).await?;
    let pushed = format!("origin/starling/{run}-squashed");
    assert_eq!(
        rig.repo.git(&["log", "--format=%s", &pushed]).await?,
        "Reach the goal.\nAdd news\nHide the solution\nStart"
    );
    assert_eq!(rig.repo.git(&["diff", "--name-only", "main", &pushed]).await?, "a");
    Ok(())
}
