//! Turns on contested files, and regeneration.

use crate::harness::*;

fn rivals(team: &mut Team, count: u32, path: &str) -> Vec<ChangeId> {
    (1..=count).map(|number| team.submit(&Name::worker(number), edit(path))).collect()
}

#[test]
fn twenty_changes_to_the_same_lines_take_at_most_thirty_resolutions() {
    for (gate, runners) in [(Gate::Exit, 1), (Gate::Exit, 8), (Gate::Exit, 64), (Gate::Unchecked, 1)] {
        let mut team = Team::create(Spec { gate, ..spec(20) }, 1, runners).staffed();
        let mut changes = rivals(&mut team, 20, "hot");
        for _ in 0..30 {
            team.settle();
            for change in &mut changes {
                if team.returned(*change).is_some() {
                    *change = team.resolve(*change);
                }
            }
        }
        assert!(changes.iter().all(|change| team.landed(*change)), "one starves");
        assert!(team.run().queue.returned <= 30);
        assert!((0..team.history.board.len() as u32).any(|number| {
            team.history.board.get(NoteId(number + 1)).unwrap().note.text.contains("conflicts so far in hot")
        }));
    }
}

#[test]
fn conflicts_in_a_backlog_cost_the_other_changes_no_check_time() {
    let mut team = Team::create(spec(2), 1, 64).staffed();
    let (mut good, mut bad) = (Vec::new(), Vec::new());
    for number in 0..40 {
        good.extend((0..4).map(|part| team.submit("w1", edit(&format!("{number}/{part}")))));
        bad.push(team.submit("w2", edit(&format!("{number}/0"))));
    }
    for _ in 0..8 {
        team.lead();
        team.running().into_iter().for_each(|attempt| team.finish(attempt, None));
    }
    assert_eq!(good.iter().filter(|change| !team.landed(**change)).count(), 0);
    assert!(bad.iter().all(|change| matches!(team.returned(*change), Some(Reason::Conflict(_)))));
}

#[test]
fn a_resolved_conflict_is_screened_before_older_changes() {
    let mut team = Team::create(spec(2), 1, 1).staffed();
    let returned = rivals(&mut team, 2, "hot")[1];
    team.settle();
    team.submit("w1", edit("cold"));
    let resolved = team.resolve(returned);
    std::assert_matches!(&team.planned()[..], [Step::Check { job, .. }] if job.changes[0] == resolved);
}

#[test]
fn authors_wait_for_each_other_only_where_their_conflicts_are_close() {
    let mut team = Team::of(5);
    for line in [100, 105, 300] {
        team.land("w1", edit("hot").at(line));
    }
    let edits = [("w2", edit("hot").at(100)), ("w3", edit("hot").at(105)), ("w4", edit("hot").at(300))];
    let [first, close, far] = edits.map(|(author, edit)| team.submit_on(author, &[Git::ROOT], edit));
    let whole = team.submit_on("w5", &[Git::ROOT], edit("hot"));
    team.settle();
    assert_eq!([first, close, far, whole].map(|change| team.returned(change).is_some()), [true, false, true, false]);
    team.resolve(first);
    team.settle();
    assert_eq!([close, whole].map(|change| team.returned(change).is_some()), [true, false]);
}

#[test]
fn narrow_conflicts_do_not_keep_a_wide_one_waiting_for_good() {
    let mut team = Team::of(8);
    team.land("w1", edit("hot"));
    team.submit_on("w2", &[Git::ROOT], edit("hot").at(100));
    let wide = team.submit_on("w3", &[Git::ROOT], edit("hot"));
    for number in 4..=8 {
        team.settle();
        team.submit_on(&Name::worker(number), &[Git::ROOT], edit("hot").at(number * 100));
        team.settle();
        team.pass(CONFLICT_TURN / 2);
    }
    team.settle();
    assert!(team.returned(wide).is_some());
}

#[test]
fn two_authors_with_the_right_of_way_do_not_wait_for_each_other() {
    let mut team = Team::of(3);
    let places = [("w2", edit("hot").at(100)), ("w3", edit("hot").at(300))];
    let mut commits = [Git::ROOT; 2];
    for rivals in [true, true, false] {
        let seen = team.run().main;
        for (_, edit) in places.iter().filter(|_| rivals) {
            team.land("w1", edit.clone());
        }
        let changes = [0, 1].map(|n| team.submit_on(places[n].0, &[commits[n], seen], places[n].1.clone()));
        commits = changes.map(|change| team.log(change).work.commit);
        team.settle();
        assert!(changes.iter().all(|change| team.fate(*change).is_some() && team.landed(*change) != rivals));
    }
}

#[test]
fn a_turn_passes_on_when_its_holder_is_silent() {
    let mut team = Team::create(spec(3), 1, 64).staffed();
    let changes = rivals(&mut team, 3, "hot");
    team.settle();
    std::assert_matches!(team.returned(changes[1]), Some(Reason::Conflict(clash)) if clash.paths == ["hot"]);
    assert_eq!(team.history.changes.other_sides(&strings(&["hot"]))[0].change, changes[0]);
    assert_eq!(team.fate(changes[2]), None);
    team.pass(CONFLICT_TURN);
    team.settle();
    assert!(team.returned(changes[2]).is_some());
}

#[test]
fn an_author_who_never_resolves_loses_the_turn() {
    let mut team = Team::create(spec(3), 1, 64).staffed();
    let [_, mut stubborn, patient] = rivals(&mut team, 3, "hot")[..] else { panic!() };
    for _ in 0..6 {
        team.settle();
        stubborn = team.stack("w2", stubborn, edit("hot"));
    }
    assert!(team.returned(patient).is_some());
}

#[test]
fn an_author_returned_twice_goes_before_newcomers() {
    let mut team = Team::of(2);
    let mut unlucky = rivals(&mut team, 2, "hot")[1];
    team.settle();
    team.submit("w1", edit("hot"));
    team.lead();
    unlucky = team.resolve(unlucky);
    team.settle();
    let newcomer = team.submit("w1", edit("hot"));
    team.settle();
    unlucky = team.resolve(unlucky);
    team.settle();
    assert!(team.landed(unlucky) && team.returned(newcomer).is_some());
}

#[test]
fn a_lock_file_is_regenerated_once_for_each_change_and_then_checked() {
    let mut team = Team::with(Spec { regenerate: paths(&["*.lock"]), ..spec(6) });
    rivals(&mut team, 5, "Cargo.lock");
    let broken = team.submit("w6", edit("Cargo.lock").that(Effect::Breaks("lex")));
    let mut regenerations = 0;
    while team.lead() || !team.running().is_empty() {
        let jobs = team.run().queue.attempts.values().map(|attempt| &attempt.job);
        regenerations += jobs.filter(|job| job.purpose == Purpose::Regenerate && job.changes != [broken]).count();
        team.running().into_iter().for_each(|attempt| team.finish(attempt, None));
    }
    assert_eq!((team.run().queue.landed, regenerations), (5, 4));
    std::assert_matches!(team.returned(broken), Some(Reason::Check { .. }));
}

#[test]
fn promise_4_with_no_check_a_change_that_resolves_its_queued_base_blocks_nobody() {
    let mut team = Team::with(Spec { gate: Gate::Unchecked, ..spec(2) });
    team.land("w1", edit("hot"));
    let base = team.submit_on("w2", &[Git::ROOT], edit("hot"));
    let resolved = team.resolve(base);
    team.land("w1", edit("a"));
    assert_eq!(team.returned(resolved), Some(&Reason::Dependency { on: base }));
}
