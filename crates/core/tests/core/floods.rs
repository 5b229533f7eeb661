//! One member that writes without end is cut off, and holds up nobody else.

use starling_core::history::Query;

use crate::harness::*;

/// Repeats w1's acts until one is refused, and returns how many were not. w2 and, a little later, w1 can then go on.
#[track_caller]
fn flood(team: &mut Team, mut next: impl FnMut(&Team) -> Act) -> u64 {
    let is_taken = |_: &u64| {
        let op = team.by("w1", next(team));
        team.apply(command(op)).reply.is_ok()
    };
    let taken = (0..200_000).take_while(is_taken).count() as u64;
    let act = next(team);
    assert_eq!(team.refused("w1", act).code, Code::TooMany);
    team.act("w2", fact("still here"));
    team.act("w2", send("w1", "stop that"));
    team.pass(3 * SECOND);
    let act = next(team);
    team.act("w1", act);
    taken
}

#[test]
fn a_flood_of_short_notes_is_slowed_to_a_hundred_a_second() {
    let mut team = Team::of(2);
    assert_eq!(flood(&mut team, |_| fact("again")), 100_000);
    assert_eq!(flood(&mut team, |_| fact("again")), 3 * 100 - 1);
}

#[test]
fn a_flood_of_long_text_is_cut_off_wherever_it_is_put() {
    let detail = "x".repeat(DETAIL_CHARS_MAX);
    let note = Act::Note { kind: NoteKind::Fact, text: "a".into(), detail, refutes: None };
    let claim = Act::Claim { scope: "a".into(), paths: vec!["x".repeat(1_000); 64], issue: None };
    let done = Act::Done { reason: "x".repeat(MESSAGE_CHARS_MAX), read: u64::MAX };
    for (act, most) in [(note, 1_000), (claim, 500), (done, 8_000)] {
        assert_eq!(flood(&mut Team::of(2), |_| act.clone()), most);
    }
}

#[test]
fn a_flood_of_silent_edits_to_an_issue_is_cut_off() {
    let relabel =
        Act::UpdateIssue { issue: IssueId(1), comment: String::new(), labels: Some(Vec::new()), close: false };
    assert_eq!(flood(&mut Team::of(2), |_| relabel.clone()), 100_000);
}

#[test]
fn issues_reviews_and_refutations_count_as_messages() {
    let mut opened = 0..;
    assert_eq!(flood(&mut Team::of(2), |_| open_issue(&format!("Bug {:?}", opened.next()))), MESSAGE_BURST);

    let mut team = Team::of(2);
    let change = team.submit("w2", edit("a"));
    assert_eq!(flood(&mut team, |_| review(change, Verdict::Object)), MESSAGE_BURST);

    let mut team = Team::of(2);
    let refutes = Some((team.write("w2", fact("it is slow")), "w2".into()));
    let refutation = Act::Note { kind: NoteKind::Fact, text: "it is not".into(), detail: String::new(), refutes };
    assert_eq!(flood(&mut team, |_| refutation.clone()), MESSAGE_BURST);
}

#[test]
fn claiming_a_peers_file_again_and_again_cannot_fill_its_inbox() {
    let mut team = Team::of(2);
    team.write("w2", claim("lexer", &["src/lex.rs"]));
    flood(&mut team, |team| match team.member("w1").claims.first() {
        Some(label) => Act::Release { claim: *label, to: None },
        None => claim("tidy up", &["src"]),
    });
    assert_eq!(told!(team, "w2", Notice::Overlap { .. }) as u64, MESSAGE_BURST + 1);
}

#[test]
fn a_query_may_be_as_long_and_as_deep_as_stated_and_no_more() {
    let nested = |depth: usize| format!("{}a{}", "(".repeat(depth), ")".repeat(depth));
    for (most, beyond, why) in [("語".repeat(500), "語".repeat(501), "501"), (nested(16), nested(17), "16 nested")] {
        Query::parse(&most).unwrap();
        let refusal = Query::parse(&beyond).unwrap_err();
        assert!(refusal.message.contains(why), "{refusal}");
    }
}
