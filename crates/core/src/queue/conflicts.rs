//! Conflicts: one author at a time for each contested file, so that nobody resolves twice in vain.

use serde::{Deserialize, Serialize};

use super::{Change, Job, Purpose, Queue, Stage};
use crate::{limits::*, *};

/// Conflicts in one file at which the board is told.
const HOT_FILE_CONFLICTS: [u32; 3] = [3, 10, 30];
/// Returns after which an author's turn also holds back changes that would merge cleanly.
const RETURNS_BEFORE_RIGHT_OF_WAY: u32 = 2;
/// Check times that a turn is extended by when its holder's change is in the queue.
const TURN_CHECKS: u64 = 8;

/// Conflicts that one turn lasts for, so that an author who never resolves holds nobody up for good.
const TURN_RENEWALS_MAX: u32 = 3;

/// An author's right to be the next to change a contested file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub holder: Name,
    pub until: Millis,
    right_of_way: bool,
    renewals: u32,
}

impl Queue {
    /// The turn of someone other than `author` on one of these files.
    pub fn turn_against(&self, author: &Name, paths: &[String]) -> Option<&Turn> {
        paths.iter().filter_map(|path| self.turns.get(path)).find(|turn| turn.holder != *author)
    }

    /// Whether its author has the turn on one of its files.
    pub(super) fn holds_turn(&self, change: &Change) -> bool {
        let is_own = |path: &String| self.turns.get(path).is_some_and(|turn| turn.holder == change.author);
        !self.turns.is_empty() && change.work.paths.iter().any(is_own)
    }

    pub(super) fn must_give_way(&self, change: &Change) -> bool {
        let against = |path: &String| self.turns.get(path).is_some_and(|t| t.right_of_way && t.holder != change.author);
        !self.turns.is_empty() && change.work.paths.iter().any(against)
    }
}

impl Run {
    /// Deals with a change that conflicts with main.
    pub(super) fn conflict(&mut self, id: ChangeId, clash: Clash, found_by: Purpose) {
        if !self.queue.changes.contains_key(&id) {
            return;
        }
        self.recall(id);
        let regenerable = !clash.paths.is_empty() && clash.paths.iter().all(|path| self.spec.regenerate.matches(path));
        let change = self.queue.change_mut(id);
        change.strike = None;
        if regenerable && found_by != Purpose::Regenerate && change.regenerations < REGENERATIONS_MAX {
            change.regenerations += 1;
            change.stage = Stage::Regenerate;
            return;
        }
        let (author, returns) = (change.author.clone(), change.work.returns + 1);
        if self.queue.turn_against(&author, &clash.paths).is_some() {
            // Giving up its own turns keeps two authors from waiting for each other.
            let paths = self.queue.changes[&id].work.paths.clone();
            self.end_turns_of(&author, Some(&paths));
            self.queue.change_mut(id).stage = Stage::Contested(clash.paths);
            self.queue.contested.insert(id);
            return self.pass_turns();
        }
        let held = clash.paths.iter().filter_map(|path| self.queue.turns.get(path));
        let renewals = held.map(|turn| turn.renewals + 1).max().unwrap_or(0);
        // The owner's conflicts are the team's to resolve.
        if self.members.contains_key(&author) && author != Name::owner() && renewals <= TURN_RENEWALS_MAX {
            self.give_turn(&author, &clash.paths, returns >= RETURNS_BEFORE_RIGHT_OF_WAY, renewals);
        } else {
            self.end_turns_of(&author, Some(&clash.paths));
        }
        for path in &clash.paths {
            self.count_conflict(path);
        }
        self.end_change(id, Fate::Returned(Reason::Conflict(clash)));
    }

    /// Deals with a change that conflicts only with unlanded ones. If they land, it meets them again in main.
    pub(super) fn wait_behind(&mut self, id: ChangeId, job: &Job, paths: &[String]) {
        self.recall(id);
        let ahead: Vec<ChangeId> = job.changes.iter().copied().take_while(|other| *other != id).collect();
        let touches = |other: &ChangeId| self.queue.changes[other].work.paths.iter().any(|path| paths.contains(path));
        let rivals: Vec<ChangeId> = ahead.iter().copied().filter(touches).collect();
        let change = self.queue.change_mut(id);
        (change.stage, change.group_max) = (Stage::Fresh, 1);
        change.after = if rivals.is_empty() { ahead } else { rivals }.into_iter().collect();
    }

    fn count_conflict(&mut self, path: &str) {
        let count = self.queue.conflicts.entry(path.to_owned()).or_default();
        *count += 1;
        if HOT_FILE_CONFLICTS.contains(count) {
            let text = format!("{count} conflicts so far in {}: split it up", text::clip(&text::one_line(path), 60));
            self.publish(NoteKind::Fact, &Name::starling(), text, String::new(), vec![path.to_owned()], None);
        }
    }

    fn give_turn(&mut self, holder: &Name, paths: &[String], right_of_way: bool, renewals: u32) {
        let turn = Turn { holder: holder.clone(), until: self.clock + CONFLICT_TURN, right_of_way, renewals };
        self.queue.turns.extend(paths.iter().map(|path| (path.clone(), turn.clone())));
    }

    /// Leaves a holder's resubmission the time to get through the queue.
    pub(super) fn extend_turns_of(&mut self, holder: &Name) {
        let until = self.clock + (self.queue.seen.check_time * TURN_CHECKS).max(CONFLICT_TURN);
        let resubmitted = |path: &String| {
            let latest = self.queue.changes.values().next_back();
            latest.is_some_and(|change| change.work.returns > 0 && change.work.paths.contains(path))
        };
        for (_, turn) in self.queue.turns.iter_mut().filter(|(path, t)| t.holder == *holder && resubmitted(path)) {
            turn.until = until;
        }
    }

    /// Ends a holder's turns on these files, or on all.
    pub(crate) fn end_turns_of(&mut self, holder: &Name, paths: Option<&[String]>) {
        self.queue
            .turns
            .retain(|path, turn| turn.holder != *holder || paths.is_some_and(|paths| !paths.contains(path)));
        if paths.is_none() {
            self.pass_turns();
        }
    }

    pub(crate) fn expire_turn(&mut self, path: &str) {
        if self.queue.turns.get(path).is_some_and(|turn| turn.until <= self.clock) {
            self.queue.turns.remove(path);
            self.pass_turns();
        }
    }

    /// Gives free files to the changes that have waited longest. They are merged again, so their hunks are fresh.
    pub(super) fn pass_turns(&mut self) {
        for id in self.queue.contested.clone() {
            let change = &self.queue.changes[&id];
            if let Stage::Contested(paths) = &change.stage
                && self.queue.turn_against(&change.author, paths).is_none()
            {
                let (author, paths) = (change.author.clone(), paths.clone());
                self.give_turn(&author, &paths, false, 0);
                self.queue.contested.remove(&id);
                let change = self.queue.change_mut(id);
                (change.stage, change.group_max) = (Stage::Fresh, 1);
            }
        }
    }
}
