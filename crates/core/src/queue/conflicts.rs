//! Conflicts: one author at a time for each contested place, so that nobody resolves twice in vain.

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

/// Conflicts this many lines apart count as one place, since lines move while an author resolves.
const NEARBY_LINES: u32 = 10;

/// Where a change conflicts in one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spot {
    pub path: String,
    lines: (u32, u32),
}

/// An author's right to be the next to change some lines of a contested file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub holder: Name,
    pub until: Millis,
    lines: (u32, u32),
    /// Whether it also holds back changes to the file that would merge cleanly.
    right_of_way: bool,
    renewals: u32,
}

impl Clash {
    fn spots(&self) -> Vec<Spot> {
        let lines = |path: &String| self.lines.get(path).copied().unwrap_or((0, u32::MAX));
        self.paths.iter().map(|path| Spot { path: path.clone(), lines: lines(path) }).collect()
    }
}

fn are_near(one: (u32, u32), other: (u32, u32)) -> bool {
    one.0.max(other.0) <= one.1.min(other.1).saturating_add(NEARBY_LINES)
}

impl Queue {
    /// The turns on a file, oldest first.
    pub fn turns_on(&self, path: &str) -> impl Iterator<Item = &Turn> {
        self.turns.get(path).into_iter().flatten()
    }

    fn turns_on_any(&self, paths: &[String]) -> impl Iterator<Item = &Turn> {
        paths.iter().take_while(|_| !self.turns.is_empty()).flat_map(|path| self.turns_on(path))
    }

    /// The turn of someone other than `author` on one of these places.
    pub fn turn_against(&self, author: &Name, spots: &[Spot]) -> Option<&Turn> {
        let against = |spot: &Spot, turn: &Turn| turn.holder != *author && are_near(turn.lines, spot.lines);
        spots.iter().find_map(|spot| self.turns_on(&spot.path).find(|turn| against(spot, turn)))
    }

    /// Whether a change must wait to resolve these places: for a holder, or for an older change that has waited a whole
    /// turn. Otherwise narrow conflicts could keep a wide one waiting for good.
    fn must_wait(&self, id: ChangeId, spots: &[Spot], now: Millis) -> bool {
        let author = &self.changes[&id].author;
        let is_held = |spot: &Spot| self.turns_on(&spot.path).any(|turn| turn.holder == *author);
        let wants = |wanted: &Spot| {
            spots.iter().any(|spot| spot.path == wanted.path && are_near(spot.lines, wanted.lines) && !is_held(spot))
        };
        let mut overdue = self.contested.range(..id).filter(|(_, since)| now - **since >= CONFLICT_TURN);
        self.turn_against(author, spots).is_some()
            || overdue
                .any(|(older, _)| matches!(&self.changes[older].stage, Stage::Contested(its) if its.iter().any(wants)))
    }

    /// Whether its author has a turn on one of its files.
    pub(super) fn holds_turn(&self, change: &Change) -> bool {
        self.turns_on_any(&change.work.paths).any(|turn| turn.holder == change.author)
    }

    /// Whether others have the right of way on its files. Two who both have it would wait for each other.
    pub(super) fn must_give_way(&self, change: &Change) -> bool {
        let mut ahead = self.turns_on_any(&change.work.paths).filter(|turn| turn.right_of_way).peekable();
        ahead.peek().is_some() && ahead.all(|turn| turn.holder != change.author)
    }

    fn drop_turns(&mut self, is_over: impl Fn(&String, &Turn) -> bool) {
        self.turns.retain(|path, turns| {
            turns.retain(|turn| !is_over(path, turn));
            !turns.is_empty()
        });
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
        let is_stacked = !self.queue.stands_alone(&self.queue.changes[&id]);
        let change = self.queue.change_mut(id);
        change.strike = None;
        if regenerable && found_by != Purpose::Regenerate && change.regenerations < REGENERATIONS_MAX {
            change.regenerations += 1;
            change.stage = Stage::Regenerate;
            return;
        }
        if is_stacked {
            (change.stage, change.group_max) = (Stage::Fresh, 1);
            return;
        }
        let (author, returns) = (change.author.clone(), change.work.returns + 1);
        let spots = clash.spots();
        if self.queue.must_wait(id, &spots, self.clock) {
            // Giving up its own turns keeps two authors from waiting for each other.
            let paths = self.queue.changes[&id].work.paths.clone();
            self.end_turns_of(&author, Some(&paths));
            self.queue.change_mut(id).stage = Stage::Contested(spots);
            self.queue.contested.insert(id, self.clock);
            return self.pass_turns();
        }
        let held = self.queue.turns_on_any(&clash.paths).filter(|turn| turn.holder == author);
        let renewals = held.map(|turn| turn.renewals + 1).max().unwrap_or(0);
        // The owner's conflicts are the team's to resolve.
        if self.members.contains_key(&author) && author != Name::owner() && renewals <= TURN_RENEWALS_MAX {
            self.give_turn(&author, spots, returns >= RETURNS_BEFORE_RIGHT_OF_WAY, renewals);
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

    fn give_turn(&mut self, holder: &Name, spots: Vec<Spot>, right_of_way: bool, renewals: u32) {
        let until = self.clock + CONFLICT_TURN;
        for Spot { path, lines } in spots {
            let turns = self.queue.turns.entry(path).or_default();
            turns.retain(|turn| turn.holder != *holder);
            turns.push(Turn { holder: holder.clone(), until, lines, right_of_way, renewals });
        }
    }

    /// Leaves a holder's resubmission the time to get through the queue.
    pub(super) fn extend_turns_of(&mut self, holder: &Name) {
        let until = self.clock + (self.queue.seen.check_time * TURN_CHECKS).max(CONFLICT_TURN);
        let resubmitted = |path: &String| {
            let latest = self.queue.changes.values().next_back();
            latest.is_some_and(|change| change.work.returns > 0 && change.work.paths.contains(path))
        };
        for (path, turns) in &mut self.queue.turns {
            for turn in turns.iter_mut().filter(|turn| turn.holder == *holder && resubmitted(path)) {
                turn.until = until;
            }
        }
    }

    /// Ends a holder's turns on these files, or on all.
    pub(crate) fn end_turns_of(&mut self, holder: &Name, paths: Option<&[String]>) {
        self.queue.drop_turns(|path, turn| turn.holder == *holder && paths.is_none_or(|paths| paths.contains(path)));
        if paths.is_none() {
            self.pass_turns();
        }
    }

    pub(crate) fn expire_turn(&mut self, path: &str) {
        let now = self.clock;
        self.queue.drop_turns(|on, turn| on == path && turn.until <= now);
        self.pass_turns();
    }

    /// Gives free places to the changes that have waited longest. They are merged again, so their hunks are fresh.
    pub(super) fn pass_turns(&mut self) {
        for id in self.queue.contested.clone().into_keys() {
            let change = &self.queue.changes[&id];
            if let Stage::Contested(spots) = &change.stage
                && !self.queue.must_wait(id, spots, self.clock)
            {
                let (author, spots) = (change.author.clone(), spots.clone());
                self.give_turn(&author, spots, false, 0);
                self.queue.contested.remove(&id);
                let change = self.queue.change_mut(id);
                (change.stage, change.group_max) = (Stage::Fresh, 1);
            }
        }
    }
}
