//! Work given to runners: starting it, and cancelling what can no longer matter.
//!
//! A runner makes the merges itself and names the tree that it checked, so no candidate travels between nodes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Change, Stage, Tests};
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Main by itself.
    Main,
    Screen,
    /// A prefix of the train. Changes that do not merge are left out, and their conflicts count when it lands.
    Land,
    /// Merge one change and run the commands that settle its conflicts.
    Regenerate,
    /// The slower suite, on a commit that main has been.
    Full,
}

/// What a runner is to do: merge `changes` onto `base`, one after another, and check the result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub purpose: Purpose,
    pub base: Oid,
    /// How many changes had landed when `base` was main.
    pub height: u32,
    pub changes: Vec<ChangeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub node: NodeId,
    pub job: Job,
    /// The result of a landing attempt, kept until it lands or is condemned.
    pub ran: Option<Ran>,
}

/// A check that came to a result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ran {
    pub tree: Oid,
    /// Whether it exited with 0.
    pub passed: bool,
    /// Absent if no report was asked for, or none was written.
    pub tests: Option<Tests>,
    /// The telling part of a failure's log.
    pub log: String,
    pub took: Millis,
    pub peak_memory_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    Ran(Ran),
    /// It hung, was killed, or the node could not run it. That alone blames no change.
    Unfinished {
        why: String,
        log: String,
    },
    /// `with_main` if the change also conflicts with the base alone.
    Conflict {
        change: ChangeId,
        with_main: bool,
        clash: Clash,
    },
    Regenerated(Oid),
}

impl Run {
    /// The job of checking `changes` on today's main.
    pub(super) fn job(&self, purpose: Purpose, changes: Vec<ChangeId>) -> Job {
        Job { purpose, base: self.main, height: self.queue.landed, changes }
    }

    pub(crate) fn start_attempt(&mut self, node: NodeId, job: Job) {
        if !self.hosts.contains_key(&node) || !self.still_fits(&job) {
            return;
        }
        let stage = if job.purpose == Purpose::Land { Stage::InTrain } else { Stage::Screening };
        for id in &job.changes {
            self.queue.change_mut(*id).stage = stage.clone();
        }
        if job.purpose == Purpose::Land {
            self.queue.seen.train_left_at = self.clock;
            if job.changes.len() > self.queue.train.len() {
                self.queue.train = job.changes.clone();
            }
        }
        let id = self.queue.last_attempt.advance();
        self.queue.attempts.insert(id, Attempt { node, job, ran: None });
    }

    fn still_fits(&self, job: &Job) -> bool {
        let queue = &self.queue;
        let all_at = |ids: &[ChangeId], stage: Stage| {
            ids.iter().all(|id| queue.changes.get(id).is_some_and(|change| change.stage == stage))
        };
        let is_running = |same: &dyn Fn(&Job) -> bool| queue.attempts.values().any(|attempt| same(&attempt.job));
        match job.purpose {
            Purpose::Main => !is_running(&|other| other.purpose == job.purpose),
            Purpose::Full => !is_running(&|other| other.purpose == job.purpose) && queue.full.wants(job),
            Purpose::Screen => {
                let suits = |change: &Change| {
                    job.changes.len() <= change.group_max
                        && change.strike.as_ref().is_none_or(|strike| strike.base == job.base)
                        && !queue.awaits_its_base(change)
                };
                all_at(&job.changes, Stage::Fresh) && job.changes.iter().all(|id| suits(&queue.changes[id]))
            }
            Purpose::Regenerate => all_at(&job.changes, Stage::Regenerate),
            Purpose::Land => {
                let (known, new) = job.changes.split_at(job.changes.len().min(queue.train.len()));
                job.base == self.main
                    && queue.train.starts_with(known)
                    && all_at(new, Stage::Screened)
                    && self.can_extend_train(new)
                    && !is_running(&|other| other == job)
            }
        }
    }

    pub(super) fn can_extend_train(&self, with: &[ChangeId]) -> bool {
        let mut before: BTreeSet<ChangeId> = self.queue.train.iter().copied().collect();
        with.iter().all(|id| self.queue.can_follow(*id, &before) && before.insert(*id))
    }

    /// Cancels attempts, and puts their changes back where they were.
    pub(crate) fn drop_attempts(&mut self, doomed: impl Fn(&Attempt) -> bool) {
        let dropped: Vec<_> = self.queue.attempts.extract_if(.., |_, attempt| doomed(attempt)).collect();
        for (_, attempt) in dropped {
            self.put_back(&attempt.job);
        }
        self.trim_train();
        // A failed prefix may have been waiting for one of them to clear it.
        self.judge_train();
    }

    pub(super) fn put_back(&mut self, job: &Job) {
        if job.purpose != Purpose::Land {
            for id in &job.changes {
                self.queue.change_mut(*id).stage = Stage::Fresh;
            }
        }
    }

    /// Lets go of the end of the train that no attempt covers.
    pub(super) fn trim_train(&mut self) {
        let landing = self.queue.attempts.values().filter(|attempt| attempt.job.purpose == Purpose::Land);
        let covered = landing.map(|attempt| attempt.job.changes.len()).max().unwrap_or(0);
        for id in self.queue.train.split_off(covered) {
            self.queue.change_mut(id).stage = Stage::Screened;
        }
    }

    /// Cancels every attempt that includes the change.
    pub(super) fn recall(&mut self, id: ChangeId) {
        if self.queue.is_moving(id) {
            self.drop_attempts(|attempt| attempt.job.changes.contains(&id));
        }
    }
}
