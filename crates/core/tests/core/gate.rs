//! The real policy under load, on a simulated clock. It shows what the queue can carry, not how well anyone codes.
//!
//! A broken change fails any check. A clashing one passes by itself and fails beside one recent change, so one of
//! the two must come back: that counts against the share landed, and is no wrong return.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::harness::*;

const CHECK_TIME: Millis = 10 * SECOND;
const TICK: Millis = 200;
const DEADLINE_CHECKS: u64 = 20;
const BROKEN: f64 = 0.10;
const CLASHING: f64 = 0.01;
const FLAKY: f64 = 0.02;

#[derive(Debug)]
struct Outcome {
    /// Shares of the good changes.
    landed: f64,
    wrongly_returned: f64,
    /// In check times.
    p95_wait: f64,
}

struct Model {
    team: Team,
    random: SmallRng,
    broken: Vec<bool>,
    /// Each clashing change and the earlier one that it cannot stand.
    clashes: Vec<(ChangeId, ChangeId)>,
    /// The height at which each change landed.
    heights: BTreeMap<ChangeId, u32>,
    due: BTreeMap<AttemptId, Millis>,
}

impl Model {
    fn submit(&mut self) {
        let commit = oid(self.broken.len() as u64 + 1);
        let id = self.team.offer("w1", Submission { commit, summary: "Work".into(), ..Submission::default() });
        self.broken.push(self.random.random_bool(BROKEN));
        // It passes on its own base, so its rival is one that had not landed yet.
        let queued = self.team.run().queue.changes.keys();
        let rivals: Vec<ChangeId> =
            queued.filter(|other| **other != id && !self.broken[other.index()]).copied().collect();
        if self.random.random_bool(CLASHING) && !rivals.is_empty() {
            self.clashes.push((id, rivals[self.random.random_range(0..rivals.len())]));
        }
    }

    /// Stands for the tree with this many changes, ending in this one.
    fn tree(size: usize, last: ChangeId) -> Oid {
        oid((size as u64) << 32 | u64::from(last.0))
    }

    fn finish_checks(&mut self) {
        for attempt in self.team.running() {
            let Some(Attempt { job, .. }) = self.team.run().queue.attempts.get(&attempt) else { continue };
            if self.due[&attempt] > self.team.wall {
                continue;
            }
            let has =
                |id: &ChangeId| job.changes.contains(id) || self.heights.get(id).is_some_and(|h| *h <= job.height);
            let passed = !job.changes.iter().any(|id| self.broken[id.index()])
                && !self.clashes.iter().any(|(one, other)| has(one) && has(other))
                && !self.random.random_bool(FLAKY);
            let tree = Self::tree(job.height as usize + job.changes.len(), *job.changes.last().unwrap());
            let finding = Finding::Ran(Ran { tree, passed, took: CHECK_TIME, ..Ran::default() });
            self.team.op(RunOp::Checked { attempt, finding });
        }
    }

    fn lead(&mut self) {
        while let Some(Ready { from, changes, attempt }) = next_landing(self.team.run()) {
            let height = self.team.run().queue.landed;
            let tree = Self::tree(height as usize + changes.len(), *changes.last().unwrap());
            self.heights.extend(changes.iter().copied().zip(height + 1..));
            let merge = |change: ChangeId| Landed { change, commit: oid(change.0.into()), paths: Vec::new() };
            let landed = changes.into_iter().map(merge).collect();
            self.team.op(RunOp::Land(Landing { from, attempt, landed, tree, conflicts: Vec::new() }));
        }
        self.team.op(RunOp::Steps(self.team.planned()));
        let running = self.team.running();
        assert!(running.len() <= self.team.runners as usize);
        for attempt in running {
            let took = self.random.random_range(CHECK_TIME * 9 / 10..=CHECK_TIME * 11 / 10);
            // Rounded to the nearest tick rather than up.
            self.due.entry(attempt).or_insert(self.team.wall + took - TICK / 2);
        }
    }

    fn outcome(&self) -> Outcome {
        let good: Vec<_> = self.team.history.changes.all().iter().filter(|log| !self.broken[log.id.index()]).collect();
        let landed = good.iter().filter(|log| log.has_landed());
        let mut waits: Vec<Millis> = landed.map(|log| log.end.as_ref().unwrap().0 - log.submitted_at).collect();
        waits.sort();
        let clashes = |id: ChangeId| self.clashes.iter().any(|(one, other)| *one == id || *other == id);
        let returned = good.iter().filter(|log| self.team.returned(log.id).is_some() && !clashes(log.id)).count();
        Outcome {
            landed: waits.partition_point(|wait| *wait <= DEADLINE_CHECKS * CHECK_TIME) as f64 / good.len() as f64,
            wrongly_returned: returned as f64 / good.len() as f64,
            p95_wait: waits[waits.len() * 95 / 100] as f64 / CHECK_TIME as f64,
        }
    }
}

/// Submits `rate` changes per check time at random moments, for `checks` check times, and lets the queue drain.
fn load(seed: u64, runners: u32, rate: f64, checks: u64) -> Outcome {
    let mut model = Model {
        team: Team::create(spec(1), 1, runners).staffed(),
        random: SmallRng::seed_from_u64(seed),
        broken: Vec::new(),
        clashes: Vec::new(),
        heights: BTreeMap::new(),
        due: BTreeMap::new(),
    };
    let mut next_arrival = 0.0;
    while model.team.wall < checks * CHECK_TIME || !model.team.run().queue.changes.is_empty() {
        assert!(model.team.wall < 20 * checks * CHECK_TIME, "the queue does not drain");
        model.team.wall += TICK;
        model.team.beat_all();
        while next_arrival < model.team.wall.min(checks * CHECK_TIME) as f64 {
            model.submit();
            next_arrival -= (1.0 - model.random.random::<f64>()).ln() * CHECK_TIME as f64 / rate;
        }
        model.finish_checks();
        model.lead();
    }
    let outcome = model.outcome();
    println!("seed {seed}, {runners} runners, {rate} changes per check time: {outcome:.3?}");
    outcome
}

#[test]
fn sixty_four_runners_keep_up_with_fifty_changes_per_check_time() {
    // Each clash costs the train a check time, so the p95 of a short run is that of its worst burst of clashes.
    for seed in 0..2 {
        let outcome = load(seed, 64, 50.0, 240);
        assert!(outcome.landed >= 0.97 && outcome.p95_wait <= 6.0 && outcome.wrongly_returned < 0.003, "{outcome:?}");
    }
}

#[test]
fn few_runners_keep_up_with_a_load_in_proportion() {
    for (runners, rate, p95_wait) in [(1, 0.4, 6.0), (2, 1.0, 10.0), (8, 5.0, 6.0)] {
        let outcome = load(0, runners, rate, 200);
        assert!(
            outcome.landed >= 0.95 && outcome.p95_wait <= p95_wait && outcome.wrongly_returned < 0.01,
            "{outcome:?}"
        );
    }
}

#[test]
fn an_overloaded_queue_is_slow_but_blames_nobody() {
    let outcome = load(0, 8, 25.0, 20);
    assert!(outcome.p95_wait > 6.0 && outcome.wrongly_returned < 0.005, "{outcome:?}");
}
