//! Moving main. This is the only place where it moves.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Purpose, Ran, Stage};
use crate::{limits::LANDING_CHANGES_MAX, run::Phase, *};

/// Changes that may be merged onto main now, in this order.
#[derive(Clone, Debug, PartialEq)]
pub struct Ready {
    pub from: Oid,
    pub changes: Vec<ChangeId>,
    /// The attempt that accepted them, less any that do not merge. Absent in a run with no check.
    pub attempt: Option<AttemptId>,
}

/// The merges that were made of a [`Ready`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    pub from: Oid,
    pub attempt: Option<AttemptId>,
    pub landed: Vec<Landed>,
    /// The tree of the last merge.
    pub tree: Oid,
    /// Changes that did not merge, against the new main.
    pub conflicts: Vec<(ChangeId, Clash)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landed {
    pub change: ChangeId,
    /// Main just after it.
    pub commit: Oid,
    /// What the merge really changed, which a rename on main can make differ from what was submitted.
    pub paths: Vec<String>,
}

/// The longest green prefix of the train, or with no check everything that can be merged.
pub fn next_landing(run: &Run) -> Option<Ready> {
    let queue = &run.queue;
    if !matches!(run.phase, Phase::Running | Phase::Draining(_)) {
        return None;
    }
    if run.spec.gate == Gate::Unchecked {
        let mut before = BTreeSet::new();
        let fresh = queue.changes.iter().filter(|(_, change)| change.stage == Stage::Fresh).map(|(id, _)| *id);
        let ready = fresh.filter(|id| queue.can_follow(*id, &before) && before.insert(*id));
        let changes: Vec<ChangeId> = ready.take(LANDING_CHANGES_MAX).collect();
        return (!changes.is_empty()).then_some(Ready { from: run.main, changes, attempt: None });
    }
    let green = queue.attempts.iter().filter(|(id, _)| run.accepted_by(**id).is_some());
    let (id, attempt) = green.max_by_key(|(_, attempt)| attempt.job.changes.len())?;
    Some(Ready { from: run.main, changes: attempt.job.changes.clone(), attempt: Some(*id) })
}

impl Run {
    fn accepted_by(&self, id: AttemptId) -> Option<(&[ChangeId], &Ran)> {
        let attempt = self.queue.attempts.get(&id)?;
        let ran = attempt.ran.as_ref().filter(|ran| self.objection(&attempt.job, ran).is_none())?;
        Some((&attempt.job.changes, ran))
    }

    pub(crate) fn land(&mut self, mut landing: Landing) -> Result<(), Refusal> {
        let stale = || Code::Conflict.because("The queue has moved on.", "Plan the landing again.");
        if landing.from != self.main || !self.phase.is_live() {
            return Err(stale());
        }
        let checked = match (self.spec.gate, landing.attempt) {
            (Gate::Unchecked, _) => {
                self.keep_what_fits(&mut landing);
                if landing.landed.is_empty() && landing.conflicts.is_empty() {
                    return Err(stale());
                }
                None
            }
            (_, attempt) => {
                let (prefix, ran) = attempt.and_then(|id| self.accepted_by(id)).ok_or_else(stale)?;
                let (prefix, ran) = (prefix.to_vec(), ran.clone());
                if !self.was_checked(&landing, &prefix, &ran) {
                    self.drop_attempts(|attempt| attempt.job.purpose == Purpose::Land);
                    self.failed(&self.job(Purpose::Land, prefix), None);
                    return Ok(());
                }
                Some((prefix, ran))
            }
        };
        let unapproved = |landed: &&Landed| self.hold_on(&self.queue.changes[&landed.change], &landed.paths).is_some();
        if let Some(Landed { change, paths, .. }) = landing.landed.iter().find(unapproved) {
            let known = &mut self.queue.change_mut(*change).work.paths;
            known.extend_from_slice(paths);
            known.sort();
            known.dedup();
            self.reconsider(*change);
            return Ok(());
        }

        let count = landing.landed.len();
        for landed in landing.landed {
            self.land_one(landed, checked.is_some());
        }
        if let Some((prefix, ran)) = checked {
            self.queue.seen.clashing.observe(count, false);
            self.main_is(&ran);
            self.advance_train(&prefix);
        } else {
            // With no check, nothing will try a failed set-up again.
            self.queue.main_passes = Some(true);
        }
        for (change, clash) in landing.conflicts {
            self.conflict(change, clash, Purpose::Land);
        }
        self.pass_turns();
        Ok(())
    }

    /// Whether the merges are of this prefix of the train, and came out as they did on the runner.
    fn was_checked(&self, landing: &Landing, prefix: &[ChangeId], ran: &Ran) -> bool {
        let landed = self.job(Purpose::Land, landing.landed.iter().map(|landed| landed.change).collect());
        let (mut rest, mut before) = (prefix.iter(), BTreeSet::new());
        let follows =
            |id: &ChangeId| rest.any(|next| next == id) && self.queue.has_needs_in(*id, &before) && before.insert(*id);
        ran.tree == landing.tree
            && landed.changes.iter().all(follows)
            && landing.conflicts.iter().all(|(id, _)| prefix.contains(id))
            // A change that was left out excuses no missing test.
            && self.objection(&landed, ran).is_none()
    }

    /// Cuts an unchecked landing short at a change that has left the queue, or whose dependency did not merge.
    fn keep_what_fits(&self, landing: &mut Landing) {
        let is_fresh = |id: ChangeId| self.queue.changes.get(&id).is_some_and(|change| change.stage == Stage::Fresh);
        let mut before = BTreeSet::new();
        let mut fits = |id: ChangeId| is_fresh(id) && self.queue.can_follow(id, &before) && before.insert(id);
        if let Some(cut) = landing.landed.iter().position(|landed| !fits(landed.change)) {
            // Merges go in the order of ids, so later conflicts may be with what does not land after all.
            let misfit = landing.landed[cut].change;
            landing.conflicts.retain(|(id, _)| *id < misfit);
            landing.landed.truncate(cut);
        }
        landing.conflicts.retain(|(id, _)| is_fresh(*id));
    }

    /// Takes a prefix off the train. Longer ones stay good: the new main followed by the rest is the same tree.
    fn advance_train(&mut self, prefix: &[ChangeId]) {
        self.queue.train.drain(..prefix.len());
        let (base, height) = (self.main, self.queue.landed);
        self.queue.attempts.retain(|_, attempt| {
            let job = &mut attempt.job;
            if job.purpose != Purpose::Land {
                return true;
            }
            job.changes.drain(..prefix.len().min(job.changes.len()));
            (job.base, job.height) = (base, height);
            !job.changes.is_empty()
        });
        let left_out: BTreeSet<ChangeId> =
            prefix.iter().copied().filter(|id| self.queue.changes.contains_key(id)).collect();
        left_out.iter().for_each(|id| self.queue.change_mut(*id).stage = Stage::Screened);
        let stranded = self.queue.train.iter().copied().find(|id| !self.queue.changes[id].needs.is_disjoint(&left_out));
        self.drop_attempts(|attempt| stranded.is_some_and(|id| attempt.job.changes.contains(&id)));
    }

    fn land_one(&mut self, Landed { change: id, commit, paths }: Landed, checked: bool) {
        let change = self.remove(id, Fate::Landed { commit, checked, paths: paths.clone() });
        let (author, work) = (change.author, change.work);
        self.queue.landed += 1;
        self.note_landing(&author, &paths);
        if std::mem::replace(&mut self.main, commit) != commit && self.spec.full {
            self.queue.full.follow(self.queue.landed, commit, id, &author);
        }
        self.revert_ended(id, true);
        self.progress = (self.clock, self.spend.tokens());

        let outcome = if checked { "passed" } else { "unchecked" };
        let detail = format!("change {id}, commit {commit}\ncheck: {outcome}\nevidence: {}", work.evidence);
        self.publish(NoteKind::PatchSummary, &author, work.summary, detail, paths, None);
        for claim in work.claims {
            self.end_claim(claim);
        }
        for issue in work.closes {
            self.close_issue(&author, issue, format!("Closed by change {id}."));
        }
        self.end_turns_of(&author, Some(&work.paths));
        self.tell(&author, Notice::Landed { change: id, checked });
    }
}
