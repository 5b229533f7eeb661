//! Notes, search and issues.

use starling_core::history::{Filter, Query};

use crate::harness::*;

fn grep(team: &Team, query: &str, filter: Filter) -> (usize, Vec<NoteId>) {
    let query = Query::parse(query).unwrap();
    let page = team.history.board.search(&Filter { query: Some(&query), limit: 10, ..filter });
    (page.total, page.items.iter().map(|posted| posted.note.id).collect())
}

fn refutation(note: NoteId, author: &str) -> Act {
    let refutes = Some((note, author.into()));
    Act::Note { kind: NoteKind::Fact, text: "measured: it is fast".into(), detail: String::new(), refutes }
}

#[test]
fn limits_count_characters_and_cut_nothing() {
    let mut team = Team::of(1);
    team.write("w1", fact(&"한".repeat(100)));
    let refusal = team.refused("w1", fact(&"한".repeat(101)));
    assert!(refusal.message.contains("101") && refusal.hint.contains("detail"), "{refusal}");
    assert_eq!(team.refused("w1", fact(" \n")).code, Code::Invalid);
}

#[test]
fn claims_and_summaries_are_left_to_their_tools() {
    let mut team = Team::of(1);
    assert!(team.refused("w1", note(NoteKind::Claim, "mine")).hint.contains("`claim`"));
    assert!(team.refused("w1", note(NoteKind::PatchSummary, "done")).hint.contains("`submit`"));
}

#[test]
fn repeats_collapse_with_a_count() {
    let mut team = Team::of(2);
    let first = team.write("w1", fact("The lexer is slow"));
    let again = team.write("w2", fact("the  LEXER is slow"));
    assert_eq!(grep(&team, "lexer", Filter::default()), (1, vec![first]));
    assert_eq!(team.history.board.get(again).unwrap().count, 2);
}

#[test]
fn a_refutation_tells_both_authors_and_marks_the_note() {
    let mut team = Team::of(2);
    let wrong = team.write("w1", fact("the lexer is slow"));
    let repeat = team.write("w1", fact("the lexer is slow"));
    let right = team.write("w2", refutation(repeat, "w1"));
    assert_eq!(team.history.board.get(wrong).unwrap().refuted_by, Some(right));
    assert_eq!(["w1", "w2"].map(|name| told!(team, name, Notice::Refuted { .. })), [1, 1]);
    assert_eq!(team.refused("w2", refutation(NoteId(99), "w1")).code, Code::NotFound);
}

#[test]
fn grep_pages_through_all_history() {
    let mut team = Team::of(1);
    let mut written: Vec<NoteId> = (0..135).map(|n| team.write("w1", fact(&format!("parser case {n}")))).collect();
    let mut found: Vec<NoteId> = Vec::new();
    while let (total, page) =
        grep(&team, "PARSER&(case|x)", Filter { before: found.last().copied(), ..Filter::default() })
        && !page.is_empty()
    {
        assert_eq!(total, 135);
        found.extend(page);
    }
    written.reverse();
    assert_eq!(found, written);
}

#[test]
fn grep_searches_details_authors_and_types() {
    let mut team = Team::of(2);
    let detail = "overflow in the arena".into();
    let fail = team.write("w1", Act::Note { kind: NoteKind::Fail, text: "no luck".into(), detail, refutes: None });
    let found = team.write("w2", fact("the arena is small"));
    assert_eq!(grep(&team, "arena", Filter::default()).1, [found, fail]);
    assert_eq!(grep(&team, "arena", Filter { author: Some("w2"), ..Filter::default() }).1, [found]);
    assert_eq!(grep(&team, "arena", Filter { kinds: &[NoteKind::Fail], ..Filter::default() }).1, [fail]);
}

#[test]
fn issues_are_opened_discussed_labelled_and_closed() {
    let mut team = Team::of(3);
    assert_eq!(team.history.talk.issue(IssueId(1)).unwrap().title, "Write a compiler");
    let issue = IssueId(2);
    assert_eq!(team.act("w1", open_issue("Crash on empty input")), Reply::Issue(issue));
    let label = team.write("w2", Act::Claim { scope: String::new(), paths: Vec::new(), issue: Some(issue) });
    assert_eq!(team.run().claims.on_issue(issue), Some(label));

    let update =
        |close| Act::UpdateIssue { issue, comment: "a segfault".into(), labels: Some(strings(&["Bug"])), close };
    team.act("w3", update(true));
    assert_eq!(["w1", "w2", "w3"].map(|name| told!(team, name, Notice::IssueComment { .. })), [1, 1, 0]);
    let found = team.history.talk.search_issues(Some(&Query::parse("segfault").unwrap()), &strings(&["bug"]), 10);
    assert_eq!(found.items.iter().map(|found| (found.id, found.open)).collect::<Vec<_>>(), [(issue, false)]);
    assert!(team.member("w2").claims.is_empty());
    assert_eq!(team.refused("w3", update(false)).code, Code::NotFound);
}

#[test]
fn a_new_issue_wakes_one_parked_worker() {
    let mut team = Team::of(3);
    team.done("w1");
    team.done("w2");
    team.act("w3", open_issue("Crash on empty input"));
    assert_eq!(team.count(Standing::Done), 1);
}
