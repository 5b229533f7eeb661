//! Who holds what, and for how long.

use crate::harness::*;

#[test]
fn a_thousand_racers_for_one_issue_yield_one_holder() {
    let mut team = Team::of(1_000);
    for number in 1..=1_000 {
        let act = Act::Claim { scope: format!("attempt {number}"), paths: Vec::new(), issue: Some(IssueId(1)) };
        let Reply::Claim { granted, holder, .. } = team.act(&Name::worker(number), act) else { panic!() };
        assert_eq!((granted, &*holder), (number == 1, "w1"));
    }
    assert_eq!(team.member("w2").deeds, 0, "losing a claim is no work");
}

#[test]
fn a_scope_has_one_holder_whatever_its_case_and_spaces() {
    let mut team = Team::of(2);
    let label = team.write("w1", claim("Type checker", &[]));
    let lost = Reply::Claim { granted: false, label, holder: "w1".into(), overlaps: Vec::new() };
    assert_eq!(team.act("w2", claim(" typeCHECKER ", &[])), lost);
    assert_eq!(team.refused("w2", Act::Release { claim: label, to: None }).code, Code::Forbidden);
    team.act("w1", Act::Release { claim: label, to: None });
    team.write("w2", claim("type checker", &[]));
}

#[test]
fn overlap_is_granted_and_both_sides_are_told() {
    let mut team = Team::of(2);
    team.write("w1", claim("unicode string escapes", &["src/lex/"]));
    let near =
        [claim("numbers", &["src/lex/number.rs"]), claim("escapes in a string", &[]), claim("docs", &["src/lexer"])];
    let overlaps = near.map(|act| match team.act("w2", act) {
        Reply::Claim { granted: true, overlaps, .. } => overlaps.len(),
        other => panic!("{other:?}"),
    });
    assert_eq!((overlaps, told!(team, "w1", Notice::Overlap { .. })), ([1, 1, 0], 2));
}

#[test]
fn workers_that_edit_one_file_are_warned_once() {
    let mut team = Team::of(2);
    for name in ["w1", "w2", "w2"] {
        team.beat(1, |beat| beat.edited = vec![(name.into(), strings(&["a.rs"]))]);
    }
    assert_eq!(["w1", "w2"].map(|name| told!(team, name, Notice::Editing { .. })), [1, 1]);
}

#[test]
fn a_hand_over_wakes_the_new_holder_and_keeps_to_its_limit() {
    let mut team = Team::of(2);
    let [first, second] = ["lexer", "parser"].map(|scope| team.write("w1", claim(scope, &[])));
    team.done("w2");
    team.act("w1", Act::Release { claim: first, to: Some("w2".into()) });
    assert_eq!((&*team.run().claims[first].holder, team.member("w2").standing), ("w2", Standing::Working));
    for number in 1..CLAIMS_PER_MEMBER_MAX {
        team.write("w2", claim(&format!("task{number}"), &[]));
    }
    assert_eq!(team.refused("w1", Act::Release { claim: second, to: Some("w2".into()) }).code, Code::TooMany);
}

#[test]
fn a_claim_expires_with_silence_unless_its_change_is_queued() {
    let mut team = Team::of(3);
    let labels = ["w1", "w2", "w3"].map(|name| team.write(name, claim(name, &[])));
    let work = Submission { claims: vec![labels[2]], ..team.prepare("w3", &[Git::ROOT], edit("a")) };
    team.offer("w3", work);
    team.pass(6 * MINUTE);
    team.beat(1, |beat| beat.active = vec!["w2".into()]);
    team.pass(6 * MINUTE);
    assert_eq!(labels.map(|label| team.run().claims.get(label).is_some()), [false, true, true]);
    assert_eq!(told!(team, "w1", Notice::ClaimExpired { .. }), 1);
}

#[test]
fn a_silent_holders_claim_lasts_one_lease_and_is_then_free() {
    let mut team = Team::of(2);
    team.write("w1", claim("lexer", &[]));
    team.pass(team.run().spec.claim_lease);
    std::assert_matches!(team.act("w2", claim("lexer", &[])), Reply::Claim { granted: false, .. });
    team.pass(SECOND);
    team.write("w2", claim("lexer", &[]));
}

#[test]
fn a_claim_does_not_age_in_a_pause_or_a_lost_quorum() {
    let mut team = Team::of(1);
    let label = team.write("w1", claim("lexer", &[]));
    team.control(Control::Pause(Pause::Owner));
    team.pass(20 * MINUTE);
    team.control(resume());
    team.wall += HOUR;
    team.pass(MINUTE);
    assert!(team.run().claims.get(label).is_some());
}
