//! Screening, landing and returning.

use crate::harness::{Effect::*, *};

/// Screens changes and moves main past their base, so that they need the train.
fn screened(team: &mut Team, edits: Vec<Edit>) -> Vec<ChangeId> {
    team.submit("w1", edit("first"));
    let changes: Vec<ChangeId> = edits.into_iter().map(|edit| team.submit("w1", edit)).collect();
    team.lead();
    team.running().into_iter().for_each(|attempt| team.finish(attempt, None));
    team.lead();
    changes
}

#[test]
fn a_quiet_queue_lands_a_change_with_one_check_and_publishes_it() {
    let mut team = Team::of(1);
    team.act("w1", open_issue("No lexer"));
    let claims = vec![team.write("w1", claim("lexer", &[]))];
    let work = Submission { claims, closes: vec![IssueId(2)], ..team.prepare("w1", &[Git::ROOT], edit("a")) };
    let change = team.offer("w1", work.clone());
    assert_eq!(team.offer("w1", work), change, "one commit is one change");
    team.settle();
    assert_eq!((team.log(change).checks, told!(team, "w1", Notice::Landed { checked: true, .. })), (1, 1));
    let summary = &team.history.board.get(NoteId(2)).unwrap().note;
    assert!(summary.kind == NoteKind::PatchSummary && summary.detail.contains("check: passed"));
    assert!(team.member("w1").claims.is_empty() && !team.run().issues.contains_key(&IssueId(2)));
}

#[test]
fn placeholder_evidence_is_refused() {
    let mut team = Team::of(1);
    let work = Submission { evidence: "TODO".into(), ..team.prepare("w1", &[Git::ROOT], edit("a")) };
    assert!(team.refused("w1", Act::Submit(work)).message.contains("placeholder"));
}

#[test]
fn promise_3_a_broken_change_is_returned_and_the_rest_land() {
    for runners in [1, 2, 8] {
        let mut team = Team::create(spec(1), 1, runners).staffed();
        let effect = |number: usize| if number == 5 { Breaks("lex") } else { Harmless };
        let changes: Vec<_> = (0..12).map(|n| team.submit("w1", edit(&n.to_string()).that(effect(n)))).collect();
        team.settle();
        std::assert_matches!(team.returned(changes[5]), Some(Reason::Check { log, .. }) if log == "log");
        assert_eq!(team.run().queue.landed, 11);
    }
}

#[test]
fn promise_3_changes_that_pass_alone_and_fail_together_do_not_both_land() {
    let mut team = Team::of(1);
    let changes = screened(&mut team, vec![edit("a").that(Clashes(1)), edit("b"), edit("c").that(Clashes(1))]);
    team.settle();
    assert_eq!(changes.iter().map(|change| team.landed(*change)).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn promise_3_only_the_tree_that_was_checked_lands() {
    let mut team = Team::of(1);
    team.submit("w1", edit("a"));
    team.lead();
    team.finish(team.running()[0], None);
    let landing = team.git.landing(&team.state.runs["r"]).unwrap();
    team.refuse(RunOp::Land(Landing { attempt: None, ..landing.clone() }));
    team.op(RunOp::Land(Landing { tree: oid(99), ..landing.clone() }));
    team.refuse(RunOp::Land(landing));
    assert_eq!(team.run().main, Git::ROOT);
}

#[test]
fn promise_3_with_no_check_clean_merges_land_labelled_unchecked() {
    let mut team = Team::with(Spec { gate: Gate::Unchecked, ..spec(1) });
    let change = team.land("w1", edit("a").that(Breaks("lex")));
    std::assert_matches!(team.fate(change), Some(Fate::Landed { checked: false, .. }));
}

#[test]
fn promise_4_a_failed_prefix_does_not_wait_for_one_that_was_cancelled() {
    let mut team = Team::create(spec(1), 1, 64).staffed();
    let changes = screened(&mut team, (0..14).map(|number| edit(&number.to_string())).collect());
    let [shorter, _, ..] = team.running()[..] else { panic!("{:?}", team.running()) };
    team.finish(shorter, Some("lex"));
    let rest: Vec<_> = changes.iter().skip(team.run().queue.attempts[&shorter].job.changes.len()).collect();
    rest.into_iter().for_each(|change| _ = team.act("w1", Act::Withdraw { change: *change }));
    team.settle();
    assert!(team.landed(changes[0]) && team.run().queue.changes.is_empty());
}

#[test]
fn promise_4_finishing_returns_what_cannot_land() {
    let mut team = Team::with(Spec { protected: paths(&["ci"]), ..spec(1) });
    let [held, free] = ["ci", "a"].map(|path| team.submit("w1", edit(path)));
    team.control(Control::Finish);
    team.settle();
    assert_eq!((team.returned(held), team.landed(free)), (Some(&Reason::RunEnded {}), true));
}

#[test]
fn a_withdrawal_cancels_the_check_and_its_late_result_is_dropped() {
    let mut team = Team::of(2);
    let change = team.submit("w1", edit("a"));
    team.lead();
    let late = team.finding(team.running()[0], None).unwrap();
    assert_eq!(team.refused("w2", Act::Withdraw { change }).code, Code::Forbidden);
    team.act("w1", Act::Withdraw { change });
    assert!(team.running().is_empty());
    team.op(late);
    team.settle();
    assert_eq!(team.run().main, Git::ROOT);
}

#[test]
fn a_stacked_change_lands_after_its_base_and_is_returned_with_it() {
    let mut team = Team::create(spec(2), 1, 64).staffed();
    let base = team.submit("w1", edit("a"));
    let top = team.stack("w2", base, edit("b"));
    team.lead();
    team.finish(team.running()[1], None);
    team.lead();
    assert_eq!(team.fate(top), None);
    team.settle();
    assert!(team.landed(base) && team.landed(top));

    let base = team.submit("w1", edit("c").that(Breaks("lex")));
    let top = team.stack("w2", base, edit("d"));
    team.settle();
    assert_eq!(team.returned(top), Some(&Reason::Dependency { on: base }));
}

#[test]
fn promise_4_a_stacked_change_is_not_blamed_for_a_base_whose_check_is_slower() {
    for fault in [edit("a").that(Breaks("lex")), edit("a").that(Hangs), edit("taken")] {
        let mut team = Team::create(spec(2), 1, 64).staffed();
        team.land("w1", edit("taken"));
        let base = team.submit_on("w1", &[Git::ROOT], fault);
        let top = team.stack("w2", base, edit("b"));
        while team.lead() {
            team.running().into_iter().skip(1).for_each(|attempt| team.finish(attempt, None));
        }
        assert_eq!((team.fate(base), team.fate(top)), (None, None));
        team.settle();
        assert_eq!(team.returned(top), Some(&Reason::Dependency { on: base }));
    }
}

#[test]
fn a_stacked_change_is_returned_for_its_own_fault_once_its_base_has_landed() {
    let mut team = Team::create(spec(2), 1, 64).staffed();
    team.land("w1", edit("taken"));
    let base = team.submit_on("w1", &[Git::ROOT], edit("a"));
    let [broken, clashing] = [edit("b").that(Breaks("lex")), edit("taken")].map(|edit| team.stack("w2", base, edit));
    team.settle();
    assert!(team.landed(base) && matches!(team.returned(broken), Some(Reason::Check { .. })));
    std::assert_matches!(team.returned(clashing), Some(Reason::Conflict(_)));
}

#[test]
fn a_resubmission_takes_over_and_the_owner_hears_of_repeated_returns() {
    let mut team = Team::of(1);
    let claims = vec![team.write("w1", claim("lexer", &[]))];
    let work = Submission { claims: claims.clone(), ..team.prepare("w1", &[Git::ROOT], edit("a").that(Breaks("lex"))) };
    let mut change = team.offer("w1", work);
    for _ in 0..RETURNS_BEFORE_ALERT {
        assert_eq!(team.member("owner").letters, 0);
        team.settle();
        let earlier = std::mem::replace(&mut change, team.stack("w1", ChangeId(team.run().queue.returned), edit("a")));
        assert_eq!((team.log(earlier).replaced_by, &team.log(change).work.claims), (Some(change), &claims));
    }
    assert_eq!(told!(team, "owner", Notice::KeepsReturning { times: 4, .. }), 1);
}

#[test]
fn a_returned_change_whose_author_is_gone_wakes_a_peer() {
    let mut team = Team::of(2);
    team.submit("w2", edit("a").that(Breaks("lex")));
    team.done("w1");
    team.control(Control::Scale(1));
    team.settle();
    assert_eq!((told!(team, "w1", Notice::Orphan { .. }), team.member("w1").standing), (1, Standing::Working));
}

#[test]
fn a_flaky_failure_is_reported_and_blames_no_change() {
    let mut team = Team::of(1);
    let change = team.submit("w1", edit("a"));
    team.lead();
    team.finish(team.running()[0], Some("lex"));
    team.settle();
    assert_eq!((team.landed(change), told!(team, "owner", Notice::Flaky { .. })), (true, 1));
}

#[test]
fn a_hang_blames_a_change_only_if_main_does_not_hang() {
    let mut team = Team::of(1);
    let hanging = team.submit("w1", edit("a").that(Hangs));
    team.settle();
    std::assert_matches!(team.returned(hanging), Some(Reason::Unfinished { .. }));

    let innocent = team.submit("w1", edit("b"));
    while team.lead() {
        let finding = Finding::Unfinished { why: "timed out".into(), log: String::new() };
        team.op(RunOp::Checked { attempt: team.running()[0], finding });
    }
    std::assert_matches!(team.run().phase, Phase::Paused(Pause::Trouble { .. }));
    team.control(resume());
    team.settle();
    assert!(team.landed(innocent));
}
