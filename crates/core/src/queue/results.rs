//! What a runner's finding means. No change is returned for one failure: it must fail twice, by itself, on one tree.

use serde::{Deserialize, Serialize};

use super::{Attempt, Finding, Job, Purpose, Ran, Stage, TestId};
use crate::*;

const BROKEN_TESTS_SHOWN_MAX: usize = 30;

/// A change's first failure by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Strike {
    pub base: Oid,
    pub height: u32,
    /// Absent if the check came to no result.
    ran: Option<Ran>,
}

impl Run {
    /// The tests that stand against a result: `None` if it is accepted.
    pub(super) fn objection(&self, job: &Job, ran: &Ran) -> Option<Vec<TestId>> {
        let (Gate::Ratchet, Some(tests)) = (self.spec.gate, &ran.tests) else {
            return (!ran.passed || self.spec.gate == Gate::Ratchet).then(Vec::new);
        };
        let changes = job.changes.iter().map(|id| &self.queue.changes[id]);
        let removed: Vec<&String> = changes.clone().flat_map(|change| &change.work.removes_tests).collect();
        let height = changes.filter_map(|change| change.undoes).map(|from| from - 1).fold(job.height, u32::min);
        Some(self.queue.ratchet.broken(tests, height, &removed)).filter(|broken| !broken.is_empty())
    }

    pub(crate) fn checked(&mut self, id: AttemptId, mut finding: Finding) {
        let Some(Attempt { node, job, ran: None }) = self.queue.attempts.get(&id).cloned() else { return };
        if let Finding::Ran(ran) = &mut finding {
            if let Some(tests) = &mut ran.tests {
                self.queue.ratchet.learn(tests);
            }
            if job.purpose != Purpose::Full {
                let seen = &mut self.queue.seen;
                seen.check_time = if seen.check_time == 0 { ran.took } else { (seen.check_time * 3 + ran.took) / 4 };
                seen.peak_memory_bytes = ran.peak_memory_bytes.max(seen.peak_memory_bytes / 16 * 15);
            }
        }
        if let Finding::Ran(_) | Finding::Unfinished { .. } = &finding {
            let (passed, took) = match &finding {
                Finding::Ran(ran) if job.changes.is_empty() => (ran.passed, ran.took),
                Finding::Ran(ran) => (self.objection(&job, ran).is_none(), ran.took),
                _ => (false, 0),
            };
            let (purpose, changes) = (job.purpose, job.changes.clone());
            self.record(Event::Checked { attempt: id, node, purpose, changes, passed, took });
        }
        if let (Purpose::Land, Finding::Ran(_) | Finding::Unfinished { .. }) = (job.purpose, &finding) {
            // A landing attempt without a result fails like any other; screening then finds out why.
            let ran = if let Finding::Ran(ran) = finding { ran } else { Ran::default() };
            self.queue.attempts.insert(id, Attempt { node, job, ran: Some(ran) });
            return self.judge_train();
        }
        self.queue.attempts.remove(&id);
        self.put_back(&job);
        self.trim_train();
        let is_alone = job.purpose != Purpose::Land && job.changes.len() == 1;
        match (job.purpose, finding) {
            (Purpose::Main, finding) => self.main_checked(id, finding),
            (Purpose::Full, finding) => self.full_checked(&job, finding),
            (_, Finding::Conflict { change, .. }) if !job.changes.contains(&change) => {}
            (_, Finding::Conflict { change, with_main, clash }) if with_main || is_alone => {
                self.conflict(change, clash, job.purpose);
            }
            (_, Finding::Conflict { change, clash, .. }) => self.wait_behind(change, &job, &clash.paths),
            (Purpose::Regenerate, Finding::Regenerated(head)) => self.queue.change_mut(job.changes[0]).head = head,
            // Only a check can screen a change.
            (Purpose::Regenerate, _) | (_, Finding::Regenerated(_)) => {}
            (_, Finding::Ran(ran)) => self.screened(id, node, job.clone(), ran),
            (_, Finding::Unfinished { why, log }) => self.unfinished(&job, why, log),
        }
        if job.purpose == Purpose::Land {
            self.judge_train();
        }
    }

    fn screened(&mut self, attempt: AttemptId, node: NodeId, job: Job, ran: Ran) {
        let earlier = self.queue.changes[&job.changes[0]].strike.as_ref().and_then(|strike| strike.ran.clone());
        let earlier = earlier.filter(|earlier| earlier.tree == ran.tree);
        let flaky = match (earlier.as_ref().and_then(|earlier| earlier.tests.as_ref()), &ran.tests) {
            (Some(first), Some(second)) => self.queue.ratchet.set_aside(first, second),
            _ => Vec::new(),
        };
        let objection = self.objection(&job, &ran);
        if !flaky.is_empty() || (earlier.is_some() && objection.is_none()) {
            self.tell(&Name::owner(), Notice::Flaky { change: job.changes[0], tests: flaky });
        }
        if job.changes.iter().all(|id| self.queue.changes[id].group_max == usize::MAX) {
            self.queue.seen.broken.observe(job.changes.len(), objection.is_some());
        }
        match objection {
            None => self.passed_screening(attempt, node, job, ran),
            Some(broken) if earlier.is_some() => {
                let names =
                    broken.iter().take(BROKEN_TESTS_SHOWN_MAX).map(|test| self.queue.ratchet.name(*test).into());
                let reason = Reason::Check { broken: names.collect(), log: ran.log };
                self.end_change(job.changes[0], Fate::Returned(reason));
            }
            Some(_) => self.failed(&job, Some(ran)),
        }
    }

    fn passed_screening(&mut self, attempt: AttemptId, node: NodeId, job: Job, ran: Ran) {
        for id in &job.changes {
            let change = self.queue.change_mut(*id);
            (change.stage, change.strike) = (Stage::Screened, None);
        }
        // The tree just checked is the landing candidate, so a quiet queue costs one check a change.
        if job.base == self.main && self.queue.train.is_empty() && self.can_extend_train(&job.changes) {
            for id in &job.changes {
                self.queue.change_mut(*id).stage = Stage::InTrain;
            }
            self.queue.train = job.changes.clone();
            let job = Job { purpose: Purpose::Land, ..job };
            self.queue.attempts.insert(attempt, Attempt { node, job, ran: Some(ran) });
        }
    }

    /// Sends a failed group back to be screened in halves, or gives a lone change its strike.
    pub(super) fn failed(&mut self, job: &Job, ran: Option<Ran>) {
        for id in &job.changes {
            let change = self.queue.change_mut(*id);
            change.stage = Stage::Fresh;
            change.group_max = change.group_max.min(job.changes.len() / 2).max(1);
            if job.purpose == Purpose::Land {
                change.parted = (change.parted.min(job.changes.len()) / 2).max(1);
            }
        }
        if let [id] = job.changes[..] {
            self.queue.change_mut(id).strike = Some(Strike { base: job.base, height: job.height, ran });
        }
    }

    fn unfinished(&mut self, job: &Job, why: String, log: String) {
        let since = self.queue.last_attempt;
        let change = self.queue.change_mut(job.changes[0]);
        if change.strike.is_some() {
            change.stage = Stage::Suspect { why, log, since };
        } else {
            self.failed(job, None);
        }
    }

    /// Condemns the train's first segment once it has failed and the next longer prefix has not cleared it.
    pub(super) fn judge_train(&mut self) {
        let mut prefixes: Vec<_> = self.queue.attempts.values().filter(|a| a.job.purpose == Purpose::Land).collect();
        prefixes.sort_by_key(|attempt| attempt.job.changes.len());
        let failed = |attempt: &&Attempt| attempt.ran.as_ref().map(|ran| self.objection(&attempt.job, ran).is_some());
        let none_green = prefixes.iter().all(|attempt| failed(attempt) != Some(false));
        if let Some(first) = prefixes.first()
            && none_green
            && prefixes.iter().take(2).all(|attempt| failed(attempt) == Some(true))
        {
            let (job, ran) = (first.job.clone(), first.ran.clone().filter(|ran| ran.tree != Oid::default()));
            self.queue.seen.clashing.observe(job.changes.len(), true);
            self.drop_attempts(|attempt| attempt.job.purpose == Purpose::Land);
            self.failed(&job, ran);
        }
    }
}
