//! What to check next, and where.

use std::collections::{BTreeMap, BTreeSet};

use super::{Change, Job, Purpose, Queue, Stage};
use crate::{limits::LANDING_CHANGES_MAX, run::Phase, *};

const GROUP_MAX: usize = 16;
/// Screening goes in groups once one runner in this many could not take what waits one by one.
const BACKLOG_SHARE: usize = 8;
/// One runner in this many checks prefixes of the train. With fewer, each clash sends more changes back to
/// screening; with more, screening falls behind. `tests/core/gate.rs` measures the effect of these values.
const TRAIN_SHARE: usize = 4;
/// The train's greatest length, in usual distances between clashes. A longer prefix is unlikely to land.
const TRAIN_CLASHES: usize = 4;
/// Segments in the usual distance between clashes, at most.
const SEGMENTS_PER_CLASH: usize = 32;

/// The checks to start now, and the reviews to pass to the owner.
pub fn plan(run: &Run) -> Vec<Step> {
    if !run.phase.is_live() {
        return Vec::new();
    }
    let mut runners = Runners::of(run);
    let queue = &run.queue;
    let is_running = |purpose: Purpose| queue.attempts.values().any(|attempt| attempt.job.purpose == purpose);
    let at = |wanted: fn(&Stage) -> bool| queue.changes.iter().filter(move |(_, change)| wanted(&change.stage));

    let has_suspects = at(|stage| matches!(stage, Stage::Suspect { .. })).next().is_some();
    if (queue.main_passes.is_none() || has_suspects) && !is_running(Purpose::Main) {
        runners.start(run.job(Purpose::Main, Vec::new()));
    }
    if run.phase == Phase::Starting {
        return runners.steps;
    }
    if let Some(job) = queue.full.next_job().filter(|_| !is_running(Purpose::Full)) {
        runners.start_beside(job);
    }
    // One at a time: each landing of a regenerated file makes the others stale again.
    if let Some((id, _)) = at(|stage| *stage == Stage::Regenerate).find(|(_, change)| queue.stands_alone(change))
        && !at(is_on_its_way).any(|(_, change)| change.regenerations > 0 && queue.stands_alone(change))
    {
        runners.start(run.job(Purpose::Regenerate, vec![*id]));
    }
    if run.spec.gate != Gate::Unchecked {
        extend_train(run, &mut runners);
        screen(run, &mut runners);
    }
    let unanswered = queue.changes.iter().filter(|(_, change)| change.is_review_overdue(run.clock));
    runners.steps.extend(unanswered.map(|(id, _)| Step::AskOwner { change: *id }));
    runners.steps
}

fn is_on_its_way(stage: &Stage) -> bool {
    matches!(stage, Stage::Fresh | Stage::Screening | Stage::Screened | Stage::InTrain)
}

/// Appends screened changes to the train, and checks it at several lengths so that a clash costs only its segment.
fn extend_train(run: &Run, runners: &mut Runners) {
    let queue = &run.queue;
    let clash_in = queue.seen.clashing.one_in();
    let prefixes = (runners.total / TRAIN_SHARE).max(1);
    let running = queue.attempts.values().filter(|attempt| attempt.job.purpose == Purpose::Land).count();
    let room = (TRAIN_CLASHES * clash_in).clamp(8, LANDING_CHANGES_MAX).saturating_sub(queue.train.len());
    let waiting = boarding(queue, room);
    let is_due = running == 0 || run.clock - queue.seen.train_left_at >= queue.seen.check_time / prefixes as u64;
    let most = if prefixes > 1 { prefixes + prefixes / 2 } else { 1 };
    if waiting.is_empty() || !is_due || running >= most {
        return;
    }
    let shortest = (clash_in / SEGMENTS_PER_CLASH).clamp(1, 8);
    let segments = (waiting.len() / shortest).min(prefixes.saturating_sub(running)).clamp(1, runners.free().max(1));
    let mut train = queue.train.clone();
    let mut rest = &waiting[..];
    for left in (1..=segments).rev() {
        let length = segment_length(queue, &rest[..rest.len().div_ceil(left)]);
        if length > 0 {
            train.extend_from_slice(&rest[..length]);
            rest = &rest[length..];
            runners.start(run.job(Purpose::Land, train.clone()));
        }
    }
}

/// Screened changes that can join the train, oldest first.
fn boarding(queue: &Queue, room: usize) -> Vec<ChangeId> {
    let mut before: BTreeSet<ChangeId> = queue.train.iter().copied().collect();
    let mut chosen = Vec::new();
    for (id, change) in queue.changes.iter().filter(|(_, change)| change.stage == Stage::Screened) {
        if chosen.len() < room && queue.can_follow(*id, &before) && change.after.is_disjoint(&before) {
            before.insert(*id);
            chosen.push(*id);
        }
    }
    chosen
}

/// Cuts a segment short of holding a whole failed group again, so that two changes that clash are parted.
fn segment_length(queue: &Queue, ids: &[ChangeId]) -> usize {
    let mut by_limit = BTreeMap::<usize, usize>::new();
    let fits = |id: &&ChangeId| {
        let limit = queue.changes[*id].parted;
        let count = by_limit.entry(limit).or_default();
        *count += 1;
        *count <= limit
    };
    ids.iter().take_while(fits).count()
}

/// Screens waiting changes, oldest first but for resolved conflicts: one by one, or in groups when runners are short.
fn screen(run: &Run, runners: &mut Runners) {
    let queue = &run.queue;
    let is_moving = |id: &ChangeId| queue.changes.contains_key(id) && queue.is_moving(*id);
    let is_ready = |change: &Change| !change.after.iter().any(is_moving) && !queue.awaits_its_base(change);
    let mut waiting: Vec<_> = queue.changes.iter().filter(|(_, c)| c.stage == Stage::Fresh && is_ready(c)).collect();
    // Others wait for a turn's holder, and main would move on under its change again.
    waiting.sort_by_cached_key(|(_, change)| !queue.holds_turn(change));
    // Group testing needs fewest checks at about one over the root of the failure rate.
    let best = queue.seen.broken.one_in().isqrt().clamp(1, GROUP_MAX);
    let size = (waiting.len() * BACKLOG_SHARE).div_ceil(runners.total.max(1)).clamp(1, best);
    let mut taken = BTreeSet::new();
    for (index, (first, change)) in waiting.iter().enumerate() {
        if runners.free() == 0 {
            return;
        }
        if !taken.insert(**first) {
            continue;
        }
        let mut job = run.job(Purpose::Screen, vec![**first]);
        if let Some(strike) = &change.strike {
            (job.base, job.height) = (strike.base, strike.height);
        }
        for (id, other) in &waiting[index + 1..] {
            if job.changes.len() >= size.min(change.group_max) {
                break;
            }
            if other.group_max == change.group_max && taken.insert(**id) {
                job.changes.push(**id);
            }
        }
        runners.start(job);
    }
}

/// The cluster's free runners, and the steps that take them.
struct Runners {
    total: usize,
    idle: BTreeMap<NodeId, usize>,
    steps: Vec<Step>,
}

impl Runners {
    fn of(run: &Run) -> Self {
        let offers =
            run.hosts.iter().filter_map(|(node, host)| Some((*node, host.offer.as_ref().ok()?.runners as usize)));
        let mut idle: BTreeMap<NodeId, usize> = offers.filter(|(_, runners)| *runners > 0).collect();
        let total = idle.values().sum();
        for attempt in run.queue.attempts.values().filter(|a| a.ran.is_none() && a.job.purpose != Purpose::Full) {
            idle.entry(attempt.node).and_modify(|count| *count = count.saturating_sub(1));
        }
        Self { total, idle, steps: Vec::new() }
    }

    fn free(&self) -> usize {
        self.idle.values().sum()
    }

    fn start(&mut self, job: Job) {
        if let Some((node, idle @ 1..)) = self.idle.iter_mut().max_by_key(|(_, idle)| **idle) {
            *idle -= 1;
            self.steps.push(Step::Check { node: *node, job });
        }
    }

    /// Starts the slow suite without taking a runner, since it would stop a queue that has only one.
    fn start_beside(&mut self, job: Job) {
        if let Some((node, _)) = self.idle.iter().max_by_key(|(_, idle)| **idle) {
            self.steps.push(Step::Check { node: *node, job });
        }
    }
}
