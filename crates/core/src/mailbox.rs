//! One member's place in its letters.
//!
//! A letter is *sent* when it goes into a result, and *received* once the member is heard from again. Whatever was
//! sent but not received goes out again after a crash, a move or a retried request, marked as a repeat.
//!
//! An attempt that its caller gave up can arrive after its retry, and then its result goes nowhere. The two cannot be
//! told apart, so only the first arrival of a request counts letters as sent.

use std::{collections::VecDeque, ops::RangeInclusive};

use crate::{RequestId, run::Member};

/// How many requests later a stray attempt is still recognised.
const CARRIERS_REMEMBERED: usize = 64;
/// Letters in one result. The rest follow in the next, still in order.
const LETTERS_PER_RESULT_MAX: u64 = 64;

#[derive(Debug)]
pub struct Mailbox {
    received: u64,
    sent: u64,
    /// Letters up to here may have been seen.
    ever_sent: u64,
    /// The latest requests that were offered letters, oldest first.
    carriers: VecDeque<RequestId>,
    /// The request whose letters may yet be confirmed as sent, and the last of them.
    offered: Option<(RequestId, u64)>,
}

impl Mailbox {
    /// Opens a member's letters on a node. Those it has may have been seen, unless no inbox was ever open for it.
    pub fn open(member: &Member, was_open_here: bool) -> Self {
        Self::new(member.read, if member.is_new() && !was_open_here { 0 } else { member.letters })
    }

    /// Opens at the ledger's cursor. `maybe_seen` is the last letter that an earlier actor might have sent.
    pub fn new(read: u64, maybe_seen: u64) -> Self {
        Self { received: read, sent: read, ever_sent: maybe_seen.max(read), carriers: VecDeque::new(), offered: None }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn is_repeat(&self, seq: u64) -> bool {
        seq <= self.ever_sent
    }

    /// Notes a request from the member. A new one means that the reply before it arrived.
    pub fn heard(&mut self, request: Option<RequestId>) {
        if !self.is_retry(request) {
            self.received = self.sent;
        }
        self.offered = None;
    }

    fn is_retry(&self, request: Option<RequestId>) -> bool {
        request.is_some_and(|request| self.carriers.contains(&request))
    }

    /// Takes back what may not have arrived.
    pub fn rewind(&mut self) {
        (self.sent, self.offered) = (self.received, None);
    }

    /// The letters for the result of this request, given the number of the newest. A retry gets its own again.
    pub fn due(&self, request: Option<RequestId>, newest: u64) -> RangeInclusive<u64> {
        let after = if self.is_retry(request) { self.received } else { self.sent };
        after + 1..=newest.min(after + LETTERS_PER_RESULT_MAX)
    }

    /// Notes that the letters up to this one are on their way into a result. They stay due until that is confirmed.
    pub fn offer(&mut self, request: RequestId, through: u64) {
        self.ever_sent = self.ever_sent.max(through);
        if self.is_retry(Some(request)) {
            // The reply before it was lost, so its letters count as sent again only if this one gets out.
            (self.offered, self.sent) = (Some((request, self.sent.min(through))), self.received);
        } else {
            self.offered = Some((request, through));
            self.carriers.push_back(request);
            self.carriers.drain(..self.carriers.len().saturating_sub(CARRIERS_REMEMBERED));
        }
    }

    /// Notes that what was offered has reached the node that answers the request.
    pub fn confirm(&mut self, request: RequestId) {
        if let Some((_, through)) = self.offered.take_if(|(offered, _)| *offered == request) {
            self.sent = self.sent.max(through);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The letters in a result, with the repeats negated.
    fn collect(mailbox: &mut Mailbox, key: u8, newest: u64, is_confirmed: bool) -> Vec<i64> {
        let request = RequestId([key; 16]);
        mailbox.heard(Some(request));
        let due = mailbox.due(Some(request), newest);
        let letters = due.clone().map(|seq| if mailbox.is_repeat(seq) { -(seq as i64) } else { seq as i64 }).collect();
        mailbox.offer(request, *due.end());
        if is_confirmed {
            mailbox.confirm(request);
        }
        letters
    }

    #[test]
    fn a_lost_reply_is_repeated_and_marked() {
        let mut mailbox = Mailbox::new(0, 0);
        assert_eq!(collect(&mut mailbox, 1, 2, true), [1, 2]);
        assert_eq!(collect(&mut mailbox, 1, 2, true), [-1, -2]);
        assert!(collect(&mut mailbox, 2, 2, true).is_empty());
        assert_eq!(mailbox.received(), 2);
    }

    #[test]
    fn promise_6_an_attempt_that_arrives_after_its_retry_takes_no_letter() {
        for stray in [1, 2] {
            let mut mailbox = Mailbox::new(0, 0);
            collect(&mut mailbox, 1, 0, true);
            collect(&mut mailbox, 2, 0, true);
            assert_eq!(collect(&mut mailbox, stray, 1, true), [1]);
            assert_eq!(collect(&mut mailbox, 3, 1, true), [-1]);
        }
    }

    #[test]
    fn promise_6_letters_that_are_lost_between_nodes_come_again() {
        let mut mailbox = Mailbox::new(0, 0);
        assert_eq!(collect(&mut mailbox, 1, 1, false), [1]);
        assert_eq!(collect(&mut mailbox, 2, 2, true), [-1, 2]);
        assert_eq!(collect(&mut mailbox, 2, 2, false), [-1, -2]);
        assert_eq!(collect(&mut mailbox, 3, 2, true), [-1, -2], "also if a retry loses them");
    }
}
