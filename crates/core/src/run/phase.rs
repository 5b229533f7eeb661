//! A run's life: starting, pausing, draining and ending.

use serde::{Deserialize, Serialize};

use super::{Kind, Standing};
use crate::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Nodes get ready and main is checked. No worker has started, so nothing is spent.
    Starting,
    Running,
    /// Workers have stopped and the queue finishes what it has; then the run pauses, or ends if no reason is given.
    Draining(Option<Pause>),
    Paused(Pause),
    Finished(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Owner,
    /// The run's only node stopped without warning.
    Interrupted,
    Time,
    /// Tokens or dollars.
    Budget,
    /// Every worker that is not done has used its own budget.
    WorkerBudget,
    /// Tokens were spent for a long time with nothing landing.
    Stalled,
    /// The check fails on main before any work. Resuming confirms that this is known.
    RedStart {
        log: String,
    },
    /// Something that only the owner can mend: a key, a set-up command, a check that hangs.
    Trouble {
        text: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// Everyone is done, but the check fails on main, or a role still waits for its file.
    Incomplete,
    /// The owner ended it.
    Stopped,
}

/// What is said at most once between resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reminder {
    Early,
    Late,
    Budget,
    Red,
}

impl Phase {
    /// Whether the clock runs.
    pub fn is_live(&self) -> bool {
        matches!(self, Self::Starting | Self::Running | Self::Draining(_))
    }

    /// Whether the run has ended for good.
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Finished(_))
    }

    pub fn require_live(&self) -> Result<(), Refusal> {
        match self {
            Self::Paused(_) => Err(Code::NotRunning.because("The run is paused.", "The owner can `starling resume`.")),
            Self::Finished(_) => Err(Code::NotRunning.because("The run has ended.", "Start one with `starling run`.")),
            _ => Ok(()),
        }
    }
}

impl Run {
    /// Carries out a control, and records it unless the run had ended before.
    pub(super) fn steer(&mut self, control: Control) -> Result<Reply, Refusal> {
        let had_ended = self.phase.is_over();
        let reply = self.control(control.clone())?;
        if !had_ended {
            self.record(Event::Steered(control));
        }
        Ok(reply)
    }

    fn control(&mut self, control: Control) -> Result<Reply, Refusal> {
        match (control, &self.phase) {
            (Control::Finish | Control::Pause(_), Phase::Finished(_)) | (Control::Pause(_), Phase::Paused(_)) => {}
            // A token can still read a run that has ended.
            (Control::Revoke { name }, _) => self.revoke(&name)?,
            (_, Phase::Finished(_)) => self.phase.require_live()?,
            (Control::Pause(pause), _) => self.enter(Phase::Paused(pause)),
            (Control::Resume { run, worker }, _) => self.resume(run, worker)?,
            (Control::Finish, Phase::Draining(None)) => self.enter(Phase::Finished(Ending::Stopped)),
            (Control::Finish, _) if self.queue.changes.is_empty() => self.enter(Phase::Finished(Ending::Stopped)),
            (Control::Finish, _) => self.enter(Phase::Draining(None)),
            (Control::Scale(workers), _) => self.scale(workers)?,
            (Control::Invite { name, home }, _) => return self.invite(name, home),
        }
        Ok(Reply::Ok)
    }

    pub(crate) fn enter(&mut self, phase: Phase) {
        self.phase = phase.clone();
        if !phase.is_live() {
            self.drop_attempts(|_| true);
        }
        if let Phase::Finished(_) = phase {
            self.return_all();
        }
        self.record(Event::Phase(phase));
    }

    fn resume(&mut self, more: Budget, more_each: Budget) -> Result<(), Refusal> {
        self.spec.budget.require_caps_for(more, "The run")?;
        self.spec.worker_budget.require_caps_for(more_each, "A worker")?;
        let budget = self.spec.budget.plus(more);
        if self.clock >= budget.time {
            return Err(Code::Conflict.because("The run's time is up.", "Give it more: `starling resume --time 1h`."));
        }
        if self.spend.total().reaches(budget.amount) {
            let more = if self.spend.tokens() >= budget.amount.tokens { "10M" } else { "'$10'" };
            let hint = format!("Give it more: `starling resume --budget {more}`.");
            return Err(Code::Conflict.because("The run's budget is spent.", hint));
        }
        if budget != self.spec.budget {
            self.reminded.clear();
        }
        self.spec.budget = budget;
        self.spec.worker_budget = self.spec.worker_budget.plus(more_each);
        self.refill();
        self.progress = (self.clock, self.spend.tokens());
        if let Phase::Paused(pause) | Phase::Draining(Some(pause)) = &self.phase {
            self.spec.red_start |= matches!(pause, Pause::RedStart { .. });
            self.enter(Phase::Starting);
            self.begin_if_ready();
        }
        Ok(())
    }

    /// Lets the workers in once a node can take them and main's state is known and accepted.
    pub(crate) fn begin_if_ready(&mut self) {
        if self.phase == Phase::Starting && self.hosts.values().any(|host| host.offer.is_ok()) && self.main_accepted() {
            self.enter(Phase::Running);
        }
    }

    pub(super) fn drain(&mut self, pause: Pause) {
        if matches!(self.phase, Phase::Starting | Phase::Running) {
            let ends = pause == Pause::Time && self.spec.fixed_length;
            self.enter(Phase::Draining((!ends).then_some(pause)));
        }
    }

    pub(super) fn stop_if_drained(&mut self) {
        if let Phase::Draining(pause) = &self.phase
            && self.queue.is_drained()
        {
            let on_time = self.spec.fixed_length && self.clock >= self.spec.budget.time;
            let ending = if on_time { self.ending() } else { Ending::Stopped };
            self.enter(pause.clone().map_or(Phase::Finished(ending), Phase::Paused));
        }
    }

    /// Whether nobody has anything left to do. A guest counts until it is done or has been silent for a lease.
    pub fn is_all_done(&self) -> bool {
        let (mut anyone_done, held_back) = (false, self.roles_held_back());
        let nobody_busy = self.members.values().all(|member| {
            anyone_done |= matches!(member.standing, Standing::Done | Standing::Spent);
            match (member.kind, member.standing) {
                (Kind::Owner, _) | (_, Standing::Done | Standing::Spent | Standing::Retired) => true,
                (Kind::Guest, _) => self.clock - member.active_at > self.spec.claim_lease,
                (Kind::Worker, Standing::Waiting) => member.role.is_some_and(|role| held_back.contains(&role)),
                (Kind::Worker, _) => false,
            }
        });
        nobody_busy && anyone_done && self.queue.changes.is_empty() && self.queue.full.is_settled()
    }

    pub(super) fn conclude(&mut self) {
        if self.phase != Phase::Running || !self.is_all_done() {
            return;
        }
        if self.members.values().any(|member| member.standing == Standing::Spent) {
            return self.enter(Phase::Paused(Pause::WorkerBudget));
        }
        if self.chase_awaited() {
            return;
        }
        if self.queue.is_red() && !self.reminded.contains(&Reminder::Red) {
            self.reminded.push(Reminder::Red);
            if self.wake_one("submit", Notice::StillRed { failing: self.queue.ratchet.counts().1 }) {
                return;
            }
        }
        self.enter(Phase::Finished(self.ending()));
    }

    fn ending(&self) -> Ending {
        if self.queue.is_red() || self.awaited().is_some() { Ending::Incomplete } else { Ending::Complete }
    }

    pub(super) fn remind(&mut self, reminder: Reminder) {
        if self.reminded.contains(&reminder) {
            return;
        }
        self.reminded.push(reminder);
        let notice = match reminder {
            Reminder::Budget => Notice::BudgetLow { own: false },
            _ => Notice::Deadline { left: self.spec.budget.time.saturating_sub(self.clock) },
        };
        let working = self.members.iter().filter(|(_, m)| m.kind != Kind::Owner && m.standing == Standing::Working);
        for name in working.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.tell(&name, notice.clone());
        }
    }
}
