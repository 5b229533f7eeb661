//! Checks that misbehave, their checkouts, test reports and the full suite.

use anyhow::Result;
use serde_json::json;
use starling_lab::rig::{Rig, Signal, eventually, signal};

use crate::{GUESTS_ONLY, STARLING, support::*};

/// Runs each script in `t/` as a test, and reports as pytest does. Exit code 5 skips.
const PYTEST: &str = r#"#!/bin/sh
status=0
{
echo '<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" time="0.02">'
for test in t/*; do
    printf '<testcase classname="tests.test_calc" name="%s" time="0.001">' "${test#t/}"
    sh "$test" >&2
    case $? in
        0) ;;
        5) echo '<skipped type="pytest.skip" message="later">tests/test_calc.py:4: later</skipped>' ;;
        *) status=1; echo '<failure message="assert 1 == 2">&gt;   assert 1 == 2</failure>' ;;
    esac
    echo '</testcase>'
done
echo '</testsuite></testsuites>'
} >junit.xml
exit $status
"#;
const RATCHET: &str = "check.command = './pytest'\ncheck.report = 'junit.xml'\n";

async fn start_over(peer: &Peer) -> Result<()> {
    peer.clone.git(&["fetch", "-q"]).await?;
    peer.clone.git(&["reset", "--hard", "origin/main"]).await.map(drop)
}

#[tokio::test]
async fn a_check_that_floods_or_is_killed_returns_only_its_change() -> Result<()> {
    let rig = Rig::with(STARLING, &[("check.sh", "true")]).await?;
    rig.start(GUESTS_ONLY, &["--check", ". ./check.sh"]).await?;
    let [ann, bob, eve] = coders(&rig, ["ann", "bob", "eve"]).await?;
    ann.offers("Flood", &[("check.sh", "echo error: first; yes noise | head -c 8000000; echo the end; false")]).await?;
    bob.offers("Die", &[("check.sh", "echo growing; kill -9 $$")]).await?;
    eve.offers("Fine", &[("e", "")]).await?;
    let flooded = ann.hears("Change 1 was returned.").await?;
    has(&flooded, &["> error: first\n", "the end\n"]);
    assert!(flooded.len() < 8_000, "{} bytes", flooded.len());
    has(&bob.hears("Change 2 was returned.").await?, &["but not with this change: it was killed", "> growing"]);
    eve.hears("Change 3 landed.").await.map(drop)
}

#[tokio::test]
async fn a_check_that_hangs_returns_its_change() -> Result<()> {
    let rig = guests_run("check.command = 'test ! -e hang || exec sleep 600'\ncheck.timeout = '4s'").await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    ann.offers("Hang", &[("hang", "")]).await?;
    ann.hears("but not with this change: it was still running after 4s.\nRun").await.map(drop)
}

#[tokio::test]
async fn a_flaky_check_blames_no_change_and_is_reported() -> Result<()> {
    let rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    let fails_once = format!("test ! -e a || ! mkdir {}/failed", meet.display());
    rig.start(&format!("{GUESTS_ONLY}{grant}"), &["--check", &fails_once]).await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    ann.offers("Add a", &[("a", "")]).await?;
    ann.hears("Change 1 landed.").await?;
    has(&rig.starling(&["status"]).await?, &["The check is flaky: it both failed and passed on the same tree"]);
    Ok(())
}

#[tokio::test]
async fn promise_3_each_check_sees_the_exact_tree_and_only_ignored_caches() -> Result<()> {
    let check = "#!/bin/sh\nset -ex\ntest ! -e litter\ntest \"$(cat README)\" = clean\n\
                 test ! -e wants-cache || test -e cache/warm\n\
                 mkdir -p cache; touch cache/warm litter; echo soiled >README\n";
    let rig = Rig::with(STARLING, &[("README", "clean"), (".gitignore", "cache/\n"), ("check", check)]).await?;
    rig.start(&format!("{GUESTS_ONLY}check.runners = 1"), &["--check", "./check"]).await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    let change = ann.submit("Use the cache", &[("wants-cache", "")]).await?;
    let fate = ann.fate(change).await?;
    assert_eq!((&fate["state"], &fate["checks"]), (&json!("landed"), &json!(1)), "{fate}");
    assert_eq!(ann.on_main("README").await?, "clean");
    Ok(())
}

#[tokio::test]
async fn promise_3_a_cancelled_check_that_is_slow_to_end_cannot_touch_the_next() -> Result<()> {
    let rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    let helper = meet.join("helper");
    let litters = format!("echo $PPID >{}; for _ in $(seq 1000); do : >litter; sleep 0.02; done", helper.display());
    let check = format!("if test -e noisy; then {litters}; fi; sleep 0.3; test ! -e litter");
    rig.start(&format!("{GUESTS_ONLY}check.runners = 1\n{grant}"), &["--check", &check]).await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    let noisy = ann.submit("Make noise", &[("noisy", "")]).await?;
    let written = async || Ok(std::fs::read_to_string(&helper).ok().and_then(|pid| pid.trim().parse().ok()));
    let helper = eventually("the check runs", written).await?;
    // It is the helper that ends a check, and on a busy host it may have to wait for its turn.
    signal(helper, Signal::STOP)?;
    let fate = async {
        ann.call("change", json!({ "action": "withdraw", "id": noisy })).await?;
        bob.fate(bob.submit("Add b", &[("b", "")]).await?).await
    };
    let fate = fate.await;
    signal(helper, Signal::CONT)?;
    let fate = fate?;
    assert_eq!((&fate["state"], &fate["checks"]), (&json!("landed"), &json!(1)), "{fate}");
    Ok(())
}

#[tokio::test]
async fn the_ratchet_climbs_from_a_red_start() -> Result<()> {
    let tests = [("t/test_old", "true"), ("t/test_add", "test -e add"), ("t/test_sub", "test -e sub")];
    let rig = Rig::with(STARLING, &[&tests[..], &[("pytest", PYTEST)]].concat()).await?;
    rig.start(&format!("{GUESTS_ONLY}{RATCHET}"), &[]).await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    has(&ann.reads("context", json!({})).await?, &["where the check fails (2 tests)"]);
    ann.reads("claim", json!({ "scope": "tests.test_calc::test_add" })).await?;
    let listed = "1 tests pass on main and 2 fail. Claim one with its line as the scope:\n\
                  tests.test_calc::test_sub\ntests.test_calc::test_add (claimed by ann)";
    has(&bob.reads("context", json!({ "show": "tests" })).await?, &[listed]);
    ann.offers("Add", &[("add", "")]).await?;
    ann.hears("Change 1 landed.").await?;

    let lost =
        "The check failed twice with it merged onto main.\nTests that it breaks, skips or removes: tests.test_calc::";
    bob.offers("Trade one for another", &[("sub", ""), ("t/test_old", "false")]).await?;
    bob.hears(&format!("Change 2 was returned. {lost}test_old\n")).await?;
    start_over(&bob).await?;
    bob.offers("Skip it", &[("t/test_sub", "exit 5")]).await?;
    bob.hears(&format!("Change 3 was returned. {lost}test_sub\n")).await?;
    start_over(&bob).await?;
    bob.offers("Commit a report", &[("pytest", "#!/bin/sh"), ("junit.xml", "<testsuite/>")]).await?;
    bob.hears("> No report at junit.xml").await?;

    start_over(&bob).await?;
    bob.clone.git(&["rm", "-q", "t/test_sub"]).await?;
    let removal = json!({ "summary": "Drop it", "removes_tests": ["tests.test_calc::test_sub"] });
    has(&bob.offers_with(removal, &[]).await?, &["It waits for the owner's approval."]);
    has(&rig.starling(&["status"]).await?, &["It removes the tests tests.test_calc::test_sub."]);
    rig.starling(&["tool", "review", "--change", "5", "--verdict", "approve"]).await?;
    bob.hears("Change 5 landed.").await?;
    let history = rig.status().await?.tests.map(|tests| tests.history).unwrap_or_default();
    assert_eq!(history.iter().map(|(_, pass, fail)| (*pass, *fail)).collect::<Vec<_>>(), [(1, 2), (2, 1), (2, 0)]);
    Ok(())
}

#[tokio::test]
async fn a_flaky_test_is_set_aside() -> Result<()> {
    let rig = Rig::with(STARLING, &[("pytest", PYTEST)]).await?;
    let (meet, grant) = meeting_place(&rig)?;
    rig.repo.commit("Test", &[("t/test_luck", &format!("test ! -e a || ! mkdir {}/failed", meet.display()))]).await?;
    rig.start(&format!("{GUESTS_ONLY}{RATCHET}{grant}"), &[]).await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    ann.offers("Add a", &[("a", "")]).await?;
    ann.hears("Change 1 landed.").await?;
    has(&rig.starling(&["status"]).await?, &["Set aside: tests.test_calc::test_luck.", "1 set aside as flaky"]);
    Ok(())
}

#[tokio::test]
async fn what_breaks_the_full_suite_is_reverted_and_can_be_brought_back() -> Result<()> {
    let rig = guests_run("check.command = 'true'\ncheck.full = '! grep -r SLOW --include=*.txt .'").await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    ann.offers("Add a", &[("a.txt", "SLOW"), ("kept.txt", "good work")]).await?;
    let innocent = bob.submit("Add b", &[("b.txt", "fine")]).await?;
    let advice = ann.hears("Change 1 broke the full suite and was reverted.\n> ./a.txt:SLOW\n").await?;
    assert_eq!(bob.fate(innocent).await?["state"], "landed");
    assert!(bob.on_main("kept.txt").await.is_err());

    assert!(ann.follows(&advice, "git pull").await?);
    ann.offers("Add a again", &[("a.txt", "quick")]).await?;
    ann.hears("Change 4 landed.").await?;
    assert_eq!([bob.on_main("kept.txt").await?, bob.on_main("b.txt").await?], ["good work", "fine"]);
    Ok(())
}

#[tokio::test]
async fn a_full_suite_that_was_never_green_blames_nobody() -> Result<()> {
    let rig = guests_run("check.full = 'echo no database; false'").await?;
    let status = rig.status_when("the owner is told", |status| !status.alerts.is_empty()).await?;
    has(&status.alerts[0], &["no one landing is to blame.\n> no database"]);
    Ok(())
}
