//! What a worker does between turns, so that it neither stops early nor spins.

use crate::{Millis, limits::*};

/// Waits before each nudge of a worker whose turns produce nothing. After the last it counts as done.
const NUDGES: [Millis; 6] = [0, SECOND, 4 * SECOND, 15 * SECOND, MINUTE, 5 * MINUTE];
/// A worker that holds no claim has nothing to wait for, and gets only this many of them.
const NUDGES_UNCLAIMED: usize = 4;
const RESTART_FIRST: Millis = SECOND / 2;
const RESTART_MAX: Millis = MINUTE;
/// Failures in a row after which the owner is told.
const FAILURES_BEFORE_ALERT: u32 = 5;
/// A worker that has published nothing for this long is reminded.
pub const UNPUBLISHED_MAX: Millis = 20 * MINUTE;

/// One worker's recent turns.
#[derive(Debug, Default)]
pub struct Pace {
    fruitless: usize,
    failures: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Start the next turn after this long, or as soon as a letter comes.
    Turn(Millis),
    /// It has stopped working without saying so.
    Park,
}

/// What keeps a worker from being taken for done.
#[derive(Clone, Copy, Debug)]
pub enum Stake {
    Nothing,
    Claim,
    /// A change in the queue, whose fate will wake it.
    Change,
    FixedLength,
}

impl Stake {
    pub fn of(run: &crate::Run, name: &crate::Name) -> Self {
        let member = &run.members[name];
        match () {
            () if !member.changes.is_empty() => Self::Change,
            () if run.must_go_on(name) => Self::FixedLength,
            () if !member.claims.is_empty() => Self::Claim,
            () => Self::Nothing,
        }
    }
}

impl Pace {
    /// After a turn that ended normally. `fruitful` if it wrote to the board, submitted or edited a file.
    pub fn turn_ended(&mut self, fruitful: bool, stake: Stake) -> Next {
        self.failures = 0;
        self.fruitless = if fruitful { 0 } else { self.fruitless + 1 };
        let longest = NUDGES[NUDGES.len() - 1];
        match (stake, NUDGES.get(self.fruitless)) {
            (Stake::Change, _) if !fruitful => Next::Turn(longest),
            (Stake::Nothing, _) if self.fruitless >= NUDGES_UNCLAIMED => Next::Park,
            (_, Some(wait)) => Next::Turn(*wait),
            (Stake::FixedLength, None) => Next::Turn(longest),
            (_, None) => Next::Park,
        }
    }

    /// Whether the next turn is a nudge.
    pub fn is_idling(&self) -> bool {
        self.fruitless > 0
    }

    /// After a crash or a failed turn, which never counts as done. Returns the wait, and whether to tell the owner.
    pub fn failed(&mut self) -> (Millis, bool) {
        self.failures += 1;
        ((RESTART_FIRST << (self.failures - 1).min(16)).min(RESTART_MAX), self.failures == FAILURES_BEFORE_ALERT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_workers_are_nudged_ever_more_rarely_then_parked() {
        let mut pace = Pace::default();
        assert_eq!(pace.turn_ended(true, Stake::Nothing), Next::Turn(0));
        let waits: Vec<Next> = (0..4).map(|_| pace.turn_ended(false, Stake::Nothing)).collect();
        assert_eq!(waits, [Next::Turn(1_000), Next::Turn(4_000), Next::Turn(15_000), Next::Park]);
        assert_eq!(pace.turn_ended(false, Stake::Change), Next::Turn(300_000));
    }

    #[test]
    fn restarts_back_off_and_alert_once() {
        let mut pace = Pace::default();
        let tries: Vec<_> = (0..100).map(|_| pace.failed()).collect();
        assert_eq!((tries[0].0, tries[1].0, tries[99].0), (500, 1_000, 60_000));
        assert_eq!(tries.iter().filter(|(_, alert)| *alert).count(), 1);
    }
}
