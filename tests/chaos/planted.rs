//! The judge's own test: a bug against each promise is planted in a node, and must be caught.

use anyhow::{Result, ensure};
use starling_lab::{
    chaos::{Team, Trial},
    rig::Rig,
};

use crate::{STARLING, TEAM, processes};

/// How long the team works. Unmetered calls show only once they pass the allowance for requests in flight.
const STEPS: u32 = 20;

async fn is_caught(bug: &str, promise: usize, words: &str) -> Result<()> {
    let rig = Rig::empty(STARLING)?;
    let dir = rig.state().join("clusters/local/n1");
    rig.repo.beside(dir.join("faults")).write(&[(bug, "")])?;
    let doors = crate::doors(&rig.json(&["cluster", "up", "--local", "1"]).await?, &dir, None)?;
    let team = Team { pace: TEAM.pace / 2, guest_pace: TEAM.guest_pace / 4, scripts: 1, ..TEAM };
    let mut trial = Trial::start(&rig, "local", doors, team, 1).await?;
    trial.warm_up().await?;
    tokio::time::sleep(team.pace * STEPS).await;
    let verdict = trial.conclude(|| Some(processes::strays(&[&dir]))).await;
    ensure!(verdict.rulings[promise - 1].violations.iter().any(|said| said.contains(words)), "{verdict}");
    Ok(())
}

macro_rules! planted {
    ($($test:ident: $bug:literal breaks $promise:literal, $words:literal;)*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $test() -> Result<()> {
            is_caught($bug, $promise, $words).await
        }
    )*};
}

planted! {
    promise_1_a_push_that_is_acknowledged_but_not_kept: "bug-lost-push" breaks 1, "lacks Push";
    promise_2_an_ignored_idempotency_key: "bug-no-key" breaks 2, "took effect twice";
    promise_3_a_failed_check_taken_for_a_pass: "bug-all-pass" breaks 3, "no check accepted";
    promise_4_a_merge_that_drops_the_change: "bug-lossy-merge" breaks 4, "otherwise";
    promise_5_a_superseded_token_that_still_works: "bug-no-fence" breaks 5, "write of the superseded";
    promise_6_a_message_that_is_passed_over: "bug-lost-message" breaks 6, "never reached";
    promise_7_calls_that_are_not_metered: "bug-no-meter" breaks 7, "under a cap";
    promise_8_a_worker_outside_its_sandbox: "bug-no-sandbox" breaks 8, "could open";
    promise_9_a_process_that_is_left: "bug-stray-process" breaks 9, "sleep 600";
}
