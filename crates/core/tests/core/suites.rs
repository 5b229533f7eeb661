//! The ratchet, and the slower suite behind main.

use crate::harness::{Effect::*, *};

/// A run that starts with `lex` and `parse` failing.
fn ratchet() -> Team {
    let mut team = Team::create(Spec { gate: Gate::Ratchet, ..spec(1) }, 1, 8);
    team.git.failing = vec!["lex", "parse"];
    team.staffed()
}

fn broken_by(team: &mut Team, edit: Edit) -> Vec<String> {
    let change = team.submit("w1", edit);
    team.settle();
    let Some(Reason::Check { broken, .. }) = team.returned(change) else { panic!("{:?}", team.fate(change)) };
    broken.clone()
}

/// Lands eight changes before the full suite has seen any.
fn outrun_full_suite(spec: Spec, culprits: &[usize]) -> (Team, Vec<ChangeId>) {
    let mut team = Team::with(Spec { full: true, gate: Gate::Unchecked, ..spec });
    let effect = |number: usize| if culprits.contains(&number) { BreaksFullSuite } else { Harmless };
    let changes = (0..8).map(|n| team.submit("owner", edit(&format!("file{n}")).that(effect(n)))).collect();
    (team, changes)
}

#[test]
fn the_ratchet_climbs_from_a_red_start_and_never_slips() {
    let mut team = ratchet();
    team.land("w1", edit("a").that(Mends("lex")));
    assert_eq!(team.run().queue.ratchet.failing().collect::<Vec<_>>(), ["parse"]);
    assert_eq!(broken_by(&mut team, edit("b").that(Breaks("lex"))), ["lex"]);
    assert_eq!(broken_by(&mut team, edit("c").that(Deletes("link"))), ["link"]);
    assert_eq!(broken_by(&mut team, edit("d").that(Deletes("parse"))), ["parse"]);
    team.land("w1", edit("e").that(Mends("parse")));
    assert_eq!(team.history.tests.iter().map(|(_, passing, _)| *passing).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(!team.run().queue.is_red());
}

#[test]
fn a_missing_report_fails_a_change_and_stops_a_start() {
    let without_report = |team: &mut Team| {
        while team.lead() && !team.running().is_empty() {
            let finding = Finding::Ran(Ran { tree: oid(1), passed: true, ..Ran::default() });
            team.op(RunOp::Checked { attempt: team.running()[0], finding });
        }
    };
    let mut team = ratchet();
    let change = team.submit("w1", edit("a"));
    without_report(&mut team);
    assert!(team.returned(change).is_some());

    let mut team = Team::create(Spec { gate: Gate::Ratchet, ..spec(1) }, 1, 8);
    team.beat_all();
    without_report(&mut team);
    std::assert_matches!(team.run().phase, Phase::Paused(Pause::RedStart { .. }));
}

#[test]
fn removing_an_original_test_needs_the_owner() {
    let mut team = ratchet();
    let work = team.prepare("w1", &[Git::ROOT], edit("a").that(Deletes("link")));
    let change = team.offer("w1", Submission { removes_tests: strings(&["li*"]), ..work });
    team.settle();
    assert_eq!(told!(team, "owner", Notice::ApprovalWanted { tests, .. } if *tests == ["link"]), 1);
    team.act("owner", review(change, Verdict::Approve));
    team.settle();
    assert!(team.landed(change));
}

#[test]
fn a_test_that_passes_and_fails_on_one_tree_is_set_aside() {
    let mut team = ratchet();
    let change = team.submit("w1", edit("a"));
    team.lead();
    team.finish(team.running()[0], Some("link"));
    team.settle();
    assert!(team.landed(change));
    assert_eq!(team.run().queue.ratchet.flaky().collect::<Vec<_>>(), ["link"]);
    assert_eq!(told!(team, "owner", Notice::Flaky { tests, .. } if *tests == ["link"]), 1);
}

#[test]
fn the_landings_that_broke_the_full_suite_are_found_and_reverted() {
    for culprits in [&[0][..], &[7], &[2, 5], &[3, 4]] {
        let (mut team, changes) = outrun_full_suite(spec(1), culprits);
        team.settle();
        let is_reverted =
            |n: &usize| told!(team, "owner", Notice::Reverted { change, .. } if *change == changes[*n]) > 0;
        assert_eq!((0..8).filter(is_reverted).collect::<Vec<_>>(), culprits);
        assert_eq!(team.run().queue.landed as usize, 8 + culprits.len());
        assert!(team.run().queue.full.is_settled() && !team.run().queue.is_red());
    }
}

#[test]
fn a_revert_is_checked_like_any_change_and_its_author_is_woken() {
    let mut team = Team::with(Spec { full: true, ..spec(2) });
    team.submit("w1", edit("a").that(BreaksFullSuite));
    team.done("w1");
    team.settle();
    std::assert_matches!(team.fate(ChangeId(2)), Some(Fate::Landed { checked: true, .. }));
    assert_eq!((told!(team, "w1", Notice::Reverted { .. }), team.member("w1").standing), (1, Standing::Working));
}

#[test]
fn a_suite_that_fails_everywhere_reverts_nothing() {
    let (mut team, _) = outrun_full_suite(spec(1), &[]);
    for _ in 0..40 {
        team.lead();
        team.running().into_iter().for_each(|attempt| team.finish(attempt, Some("the network is down")));
    }
    assert_eq!((team.run().queue.landed, told!(team, "owner", Notice::FullSuiteRed { .. })), (8, 1));
    assert!(team.run().queue.full.is_settled());
}

#[test]
fn a_revert_that_waits_for_the_owner_does_not_keep_the_run_from_ending() {
    let (mut team, changes) = outrun_full_suite(Spec { protected: paths(&["file3"]), ..spec(1) }, &[3]);
    team.act("owner", review(changes[3], Verdict::Approve));
    team.settle();
    assert_eq!(team.stage(ChangeId(9)), &Stage::Held(Hold::Owner));
    team.control(Control::Finish);
    team.settle();
    assert_eq!(team.run().phase, Phase::Finished(Ending::Stopped));
}

#[test]
fn one_killed_run_of_the_full_suite_is_only_repeated() {
    let mut team = Team::with(Spec { full: true, gate: Gate::Unchecked, ..spec(1) });
    team.submit("w1", edit("a"));
    team.lead();
    let finding = Finding::Unfinished { why: "out of memory".into(), log: String::new() };
    team.op(RunOp::Checked { attempt: team.running()[0], finding });
    team.settle();
    assert_eq!((team.run().queue.is_red(), team.run().queue.landed, team.member("owner").letters), (false, 1, 0));
}
