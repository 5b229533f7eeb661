//! `starling compare` on the scripted model.

use anyhow::Result;
use serde_json::Value;
use starling_lab::rig::{Ran, Rig, Signal, eventually, signal};

use crate::STARLING;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/nl");

/// An owner with a task whose solution has two parts, each of which passes one of four tests.
fn with_small_task(settings: &str, tests: &str) -> Result<Rig> {
    let rig = Rig::empty(STARLING)?;
    rig.repo.write(&[
        ("task/starling.toml", &format!("goal = 'Write a and b.'\n{settings}")),
        // Results are scored and exported whole all the same.
        ("task/start/.gitattributes", "a export-ignore"),
        ("task/scripted/a", "a"),
        ("task/scripted/b", "b"),
        ("task/hidden/tests.txt", &format!("test -e a\r\n\r\n# A comment\r\ntest -e b\r\n{tests}")),
    ])?;
    Ok(rig)
}

fn final_scores(report: &Value) -> Vec<f64> {
    let last = |run: &Value| run["scores"].as_array()?.last()?[1].as_f64();
    report["runs"].as_array().into_iter().flatten().filter_map(last).collect()
}

#[tokio::test]
async fn flat_and_lead_are_compared_on_the_example_and_exported() -> Result<()> {
    let rig = Rig::empty(STARLING)?;
    let compare = ["compare", EXAMPLE, "--scripted", "--workers", "4", "--shape", "flat,lead", "--checkpoints", "1ms"];
    let ran = rig.attempt(&compare).await?;
    assert!(ran.stderr.starts_with("2 of 2 runs to go") && ran.stderr.contains("At most: 20M tokens"), "{ran:?}");
    let table = ran.output()?;
    // The scripted solution knows no long options and none after a file: 3 of the 30 tests.
    assert_eq!(table.matches(" 90.0% ").count(), 2, "{table}");
    let file = |name: &str| std::fs::read_to_string(rig.repo.path.join("comparison").join(name));
    for text in [table, file("time.svg")?, file("cost.svg")?] {
        assert!(text.contains("show the tooling, and nothing about models"), "{text}");
    }
    assert!(file("scores.csv")?.contains("\"lead\",4,1,true,0.0,0.00\n"));
    assert!(file("runs.csv")?.contains(",\"complete\",90.00,"));

    let grade = "mkdir w && tar -xzf comparison/lead-4-1/export/nl/submission.tar.gz -C w && cd w \
                 && chmod +x compile.sh && ./compile.sh && echo x | ./executable -w1 -s:";
    assert_eq!(Ran::of(rig.repo.command("sh", &["-c", grade])).await?.output()?, "1:x");
    Ok(())
}

#[tokio::test]
async fn an_interrupted_comparison_goes_on_with_the_same_runs_and_only_on_the_same_terms() -> Result<()> {
    let rig = with_small_task("", "false\ntest -r \"$HIDDEN/tests.txt\" && ! cat \"$HIDDEN/../scripted/a\"")?;
    let compare = ["compare", "task", "--scripted", "--workers", "1", "--repeats", "2"];
    let mut first = rig.command(&compare).stderr(std::process::Stdio::null()).spawn()?;
    let has_spent = async || Ok(rig.status().await.ok().filter(|status| status.spend.usage.tokens > 0));
    let run = eventually("a run has spent something", has_spent).await?.run;
    signal(first.id().unwrap() as i32, Signal::INT)?;
    assert!(!first.wait().await?.success());
    rig.status_when("its run has stopped", |status| status.state.is_stopped()).await?;

    let report: Value = rig.json(&compare).await?;
    assert_eq!(final_scores(&report), [75.0, 75.0]);
    assert!(report["runs"].as_array().unwrap().iter().any(|outcome| outcome["run"] == run));
    assert_eq!(rig.json::<Value>(&compare).await?, report);
    assert_eq!(std::fs::read_dir(rig.state().join("runs"))?.count(), 2);
    let complaint = rig.attempt(&[&compare[..], &["--budget", "1M"]].concat()).await?.complaint()?;
    assert!(complaint.contains("was run with other settings"), "{complaint}");
    Ok(())
}

#[tokio::test]
async fn a_comparison_that_was_killed_before_its_run_existed_begins_that_run_again() -> Result<()> {
    let rig = with_small_task("", "")?;
    let compare = ["compare", "task", "--scripted", "--workers", "1"];
    rig.starling(&compare).await?;
    eventually("its node exits", async || Ok(rig.nodes().is_empty().then_some(()))).await?;
    let undo = "rm -r comparison/*/result.json \"$0\"/runs/*/ledger \"$0\"/runs/*/runs";
    Ran::of(rig.repo.command("sh", &["-c", undo, &rig.state().to_string_lossy()])).await?.output()?;
    assert_eq!(final_scores(&rig.json(&compare).await?), [100.0]);
    assert_eq!(std::fs::read_dir(rig.state().join("runs"))?.count(), 1);
    Ok(())
}

#[tokio::test]
async fn the_cost_is_stated_and_nothing_starts_until_it_is_accepted() -> Result<()> {
    let settings =
        "team = { agent = 'builtin', model = 'm' }\nprices.m = { input = 1, output = 4 }\nbudget.tokens = '2M'";
    let rig = with_small_task(settings, "")?;
    let refused = async |more: &[&str]| rig.attempt(&[&["compare", "task"], more].concat()).await?.complaint();
    let complaint = refused(&["--workers", "1,8,32", "--shape", "flat,lead"]).await?;
    assert!(complaint.contains("At most: 12M tokens, $48.00, 12h") && complaint.contains("--yes"), "{complaint}");
    let complaint = refused(&["--workers", "1,8", "--shape", "flat,debate", "--yes"]).await?;
    assert!(complaint.contains("For debate: These roles need a team of at least 4"), "{complaint}");
    assert!(!rig.state().join("runs").exists() && !rig.repo.path.join("comparison").exists());
    Ok(())
}

#[tokio::test]
async fn promise_9_an_exported_git_dir_does_not_lead_a_scratch_commit_into_the_owners_repository() -> Result<()> {
    let mut rig = with_small_task("team = { agent = 'builtin', model = 'm' }", "")?;
    rig.repo.git(&["init", "-q"]).await?;
    rig.repo.commit("The task", &[]).await?;
    rig.env.insert("GIT_DIR".into(), rig.repo.path.join(".git").display().to_string());
    assert!(rig.attempt(&["compare", "task"]).await?.complaint()?.contains("--yes"));
    assert_eq!(rig.repo.git(&["log", "--format=%s"]).await?, "The task");
    Ok(())
}

#[tokio::test]
async fn a_result_that_only_calls_the_reference_scores_nothing() -> Result<()> {
    let rig = with_small_task("workspace.reference = '/usr/bin/nl'\nsandbox.network = 'offline'", "")?;
    let wrapper = "printf '#!/bin/sh\\nexec /usr/bin/nl \"$@\"\\n' >executable; chmod +x executable";
    let tests = "echo a | ./executable\ntest -x executable";
    rig.repo.write(&[("task/scripted/compile.sh", wrapper), ("task/hidden/tests.txt", tests)])?;
    // The second test shows that it was built.
    assert_eq!(final_scores(&rig.json(&["compare", "task", "--scripted", "--workers", "3"]).await?), [50.0]);
    Ok(())
}
