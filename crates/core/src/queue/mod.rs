//! The merge queue: screen each change by itself, then land checked prefixes of a train.
//!
//! The state here says what is known. [`plan`] decides what to check next, and [`next_landing`] what to land.

mod approval;
mod attempts;
mod baseline;
mod conflicts;
mod full;
mod land;
mod plan;
mod ratchet;
mod results;
mod submit;

use std::collections::{BTreeMap, BTreeSet};

pub use approval::Hold;
pub use attempts::{Attempt, Finding, Job, Purpose, Ran};
pub use conflicts::{Spot, Turn};
pub use full::{Culprit, Full};
pub use land::{Landed, Landing, Ready, next_landing};
pub use plan::plan;
pub use ratchet::{Ratchet, TestId, Tests};
use serde::{Deserialize, Serialize};
pub use submit::Submission;

use crate::*;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queue {
    /// The changes that have not ended.
    pub changes: BTreeMap<ChangeId, Change>,
    pub attempts: BTreeMap<AttemptId, Attempt>,
    /// Screened changes in landing order. Every landing attempt checks a prefix of it, on top of main.
    pub train: Vec<ChangeId>,
    /// Who may resolve conflicts in each contested file: one author for each part of it.
    pub turns: BTreeMap<String, Vec<Turn>>,
    /// The changes that wait for a turn, and since when.
    contested: BTreeMap<ChangeId, Millis>,
    /// How often each file has conflicted.
    pub conflicts: BTreeMap<String, u32>,
    pub ratchet: Ratchet,
    pub full: Full,
    /// Whether the check passes on main, once known.
    pub main_passes: Option<bool>,
    /// Why main failed, until the owner has accepted that.
    main_log: String,
    pub landed: u32,
    pub returned: u32,
    pub withdrawn: u32,
    pub seen: Observed,
    last_change: ChangeId,
    last_attempt: AttemptId,
}

/// What the queue has measured, to size its groups and windows by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observed {
    /// Changes that fail their screening.
    pub broken: Rate,
    /// Screened changes that fail together.
    pub clashing: Rate,
    pub check_time: Millis,
    pub peak_memory_bytes: u64,
    /// When the last landing attempt began.
    train_left_at: Millis,
    /// Checks of main in a row that came to no result.
    main_unfinished: u32,
}

/// A failure rate in which old trials fade.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rate {
    failures: u64,
    trials: u64,
}

impl Rate {
    /// Counts are scaled, so that halving them loses little.
    const UNIT: u64 = 64;
    const TRIALS_REMEMBERED: u64 = 512;

    fn guess(one_in: u64) -> Self {
        Self { failures: Self::UNIT, trials: one_in * Self::UNIT }
    }

    fn observe(&mut self, trials: usize, failed: bool) {
        self.trials += trials as u64 * Self::UNIT;
        self.failures += u64::from(failed) * Self::UNIT;
        if self.trials > Self::TRIALS_REMEMBERED * Self::UNIT {
            (self.failures, self.trials) = (self.failures / 2, self.trials / 2);
        }
    }

    /// The number of trials for each failure.
    pub fn one_in(self) -> usize {
        (self.trials / self.failures.max(1)).max(1) as usize
    }
}

/// A change on its way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub author: Name,
    pub work: Submission,
    /// The commit to merge: the submitted one, or a merge of it in which files were regenerated.
    pub head: Oid,
    pub stage: Stage,
    /// Queued changes among its ancestors.
    pub needs: BTreeSet<ChangeId>,
    /// Queued changes that it conflicts with, and whose end it waits for.
    after: BTreeSet<ChangeId>,
    pub reviews: BTreeMap<Name, Verdict>,
    /// When the owner is to be asked for the approval that no peer has given.
    owner_due: Option<Millis>,
    /// The largest group that it may be screened in. Halved with each failure of a group.
    group_max: usize,
    /// How many changes of its failed segment may share a segment again. Halved with each such failure.
    parted: usize,
    /// A failure by itself, to be repeated on the same tree before it is believed.
    strike: Option<results::Strike>,
    regenerations: u32,
    /// For a revert: main's height from which tests may disappear.
    undoes: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Held(Hold),
    /// To be screened; with no check, to be merged.
    Fresh,
    /// With a runner.
    Screening,
    Screened,
    InTrain,
    /// It conflicts in lines that another author is resolving.
    Contested(Vec<Spot>),
    /// It conflicts only in files that a command can write again.
    Regenerate,
    /// The check twice came to no result with it. A check of main will tell whether it is to blame.
    Suspect {
        why: String,
        log: String,
        since: AttemptId,
    },
}

impl Queue {
    pub(crate) fn new(spec: &Spec, main: Oid) -> Self {
        Self {
            changes: BTreeMap::new(),
            attempts: BTreeMap::new(),
            train: Vec::new(),
            turns: BTreeMap::new(),
            contested: BTreeMap::new(),
            conflicts: BTreeMap::new(),
            ratchet: Ratchet::default(),
            full: Full::new(spec, main),
            main_passes: match spec.gate {
                Gate::Unchecked => (!spec.setup || spec.empty_start).then_some(true),
                _ => spec.empty_start.then_some(false),
            },
            main_log: String::new(),
            landed: 0,
            returned: 0,
            withdrawn: 0,
            seen: Observed {
                broken: Rate::guess(20),
                clashing: Rate::guess(100),
                check_time: 0,
                peak_memory_bytes: 0,
                train_left_at: 0,
                main_unfinished: 0,
            },
            last_change: ChangeId::default(),
            last_attempt: AttemptId::default(),
        }
    }

    /// Whether the check, or the full suite, fails on main.
    pub fn is_red(&self) -> bool {
        self.main_passes == Some(false) || self.full.is_red()
    }

    /// Whether nothing more can happen without a person or a worker.
    pub fn is_drained(&self) -> bool {
        let mut stuck = BTreeSet::new();
        let all_stuck = self.changes.iter().all(|(id, change)| {
            let waits = matches!(change.stage, Stage::Held(_) | Stage::Contested(_));
            (waits || change.needs.iter().any(|need| stuck.contains(need))) && stuck.insert(*id)
        });
        all_stuck && (self.full.is_settled() || self.full.awaits_revert())
    }

    fn change_mut(&mut self, id: ChangeId) -> &mut Change {
        self.changes.get_mut(&id).expect("attempts and the train name only queued changes")
    }

    /// Whether a change can be merged right after main and the changes in `before`.
    fn can_follow(&self, id: ChangeId, before: &BTreeSet<ChangeId>) -> bool {
        let change = &self.changes[&id];
        let is_queued = |other: &&ChangeId| self.changes.contains_key(other);
        self.has_needs_in(id, before)
            && !change.after.iter().filter(is_queued).any(|other| self.is_moving(*other))
            && !self.must_give_way(change)
    }

    /// Whether each change that it builds on has left the queue, or is among these.
    fn has_needs_in(&self, id: ChangeId, before: &BTreeSet<ChangeId>) -> bool {
        self.changes[&id].needs.iter().all(|need| before.contains(need) || !self.changes.contains_key(need))
    }

    /// Whether every change that it builds on has left the queue.
    fn stands_alone(&self, change: &Change) -> bool {
        !change.needs.iter().any(|need| self.changes.contains_key(need))
    }

    /// Whether it has met trouble that may lie in a queued change under it. That one is judged first, or else two
    /// authors would mend one fault.
    fn awaits_its_base(&self, change: &Change) -> bool {
        change.group_max == 1 && !self.stands_alone(change)
    }

    fn is_moving(&self, id: ChangeId) -> bool {
        matches!(self.changes[&id].stage, Stage::Screening | Stage::InTrain)
    }
}
