//! Changes that need the owner's or a peer's approval. They are judged on their whole difference from main.

use serde::{Deserialize, Serialize};

use super::{Change, Stage};
use crate::{limits::*, run::Kind, *};

/// Whose word a change waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    Owner,
    Peer,
}

impl Change {
    pub(super) fn is_review_overdue(&self, now: Millis) -> bool {
        self.owner_due.is_some_and(|due| due <= now)
    }
}

impl Run {
    /// What the change would wait for if it touched `paths`.
    pub fn hold_on(&self, change: &Change, paths: &[String]) -> Option<Hold> {
        if &*change.author == "owner" || change.reviews.get("owner") == Some(&Verdict::Approve) {
            return None;
        }
        if self.spec.protected.matches_any(paths)
            || !self.queue.ratchet.originals(&change.work.removes_tests).is_empty()
        {
            return Some(Hold::Owner);
        }
        let said = |verdict: Verdict| change.reviews.values().any(|given| *given == verdict);
        let approved = said(Verdict::Approve) && !said(Verdict::Object);
        (self.spec.review.matches_any(paths) && change.undoes.is_none() && !approved).then_some(Hold::Peer)
    }

    /// Holds or frees a change as its paths and reviews now require, and asks whoever must answer.
    pub(super) fn reconsider(&mut self, id: ChangeId) {
        let change = &self.queue.changes[&id];
        let held = if let Stage::Held(hold) = change.stage { Some(hold) } else { None };
        let hold = self.hold_on(change, &change.work.paths);
        if hold == held {
            return;
        }
        let (author, summary, first_time) =
            (change.author.clone(), change.work.summary.clone(), change.reviews.is_empty());
        let owner_due = (hold == Some(Hold::Peer)).then_some(self.clock + REVIEW_WAIT);
        self.recall(id);
        self.queue.contested.remove(&id);
        let change = self.queue.change_mut(id);
        (change.stage, change.owner_due) = (hold.map_or(Stage::Fresh, Stage::Held), owner_due);
        match hold {
            Some(Hold::Owner) => self.ask_owner(id),
            Some(Hold::Peer) if first_time => match self.volunteer(&author, "review", id.0) {
                Some(peer) => _ = self.tell(&peer, Notice::ReviewWanted { change: id, author, summary }),
                None => self.ask_owner(id),
            },
            Some(Hold::Peer) | None => {}
        }
    }

    pub(crate) fn ask_owner_if_overdue(&mut self, id: ChangeId) {
        if self.queue.changes.get(&id).is_some_and(|change| change.is_review_overdue(self.clock)) {
            self.ask_owner(id);
        }
    }

    fn ask_owner(&mut self, id: ChangeId) {
        self.queue.change_mut(id).owner_due = None;
        let Change { author, work, .. } = &self.queue.changes[&id];
        let guarded = |path: &&String| self.spec.protected.matches(path) || self.spec.review.matches(path);
        let paths = work.paths.iter().filter(guarded).take(LIST_ITEMS_MAX).cloned().collect();
        let tests = self.queue.ratchet.originals(&work.removes_tests);
        self.tell(&Name::owner(), Notice::ApprovalWanted { change: id, author: author.clone(), paths, tests });
    }

    pub(crate) fn review(
        &mut self,
        by: &Name,
        id: ChangeId,
        verdict: Verdict,
        comment: String,
    ) -> Result<Reply, Refusal> {
        let check = if verdict == Verdict::Object { text::check_text } else { text::check_length };
        check("comment", &comment, MESSAGE_CHARS_MAX, "Name the one or two things that must change.")?;
        let author = self.queued(id)?.author.clone();
        let is_owner = self.members[by].kind == Kind::Owner;
        if author == *by && !is_owner {
            return Err(Code::Forbidden.because("You cannot review your own change.", "Ask a peer with `send`."));
        }
        self.spend_message_allowance(by, &format!("change {id}"))?;
        self.record(Event::Reviewed { change: id, by: by.clone(), verdict, comment: comment.clone() });
        if is_owner && verdict == Verdict::Object {
            self.end_change(id, Fate::Returned(Reason::Refused { comment }));
            return Ok(Reply::Change(id));
        }
        let reviews = &mut self.queue.change_mut(id).reviews;
        if verdict == Verdict::Object {
            // Approvals given before an objection did not weigh it.
            reviews.retain(|name, given| *given == Verdict::Object || &**name == "owner");
        }
        reviews.insert(by.clone(), verdict);
        self.tell(&author, Notice::Reviewed { change: id, by: by.clone(), verdict, comment });
        self.reconsider(id);
        Ok(Reply::Change(id))
    }
}
