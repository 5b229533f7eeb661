//! One run: its phase and clock, and the rules for everything but the queue.

mod board;
mod claims;
mod edits;
mod flood;
mod hosts;
mod issues;
mod mail;
mod phase;
mod refs;
mod roles;
mod spend;
mod team;

use std::collections::BTreeMap;

pub use claims::{Claim, Claims, Overlap};
pub use hosts::{Beat, Doing, Host, Offer};
pub use issues::OpenIssue;
pub use mail::TEAM_CHANNEL;
pub use phase::{Ending, Pause, Phase, Reminder};
pub use refs::{Branch, MAIN_REF};
use serde::{Deserialize, Serialize};
pub use spend::{Spend, Spent, Trouble};
pub use team::{Kind, Member, Standing};

use crate::{limits::*, queue::Queue, *};

/// One goal and one team.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub spec: Spec,
    pub phase: Phase,
    /// Time spent working. Leases and the time budget run on it.
    pub clock: Millis,
    /// When the run was created, since the Unix epoch.
    pub created: Millis,
    wall: Millis,
    pub members: BTreeMap<Name, Member>,
    /// Workers that have said they are done.
    parked: std::collections::BTreeSet<Name>,
    /// The positions of the roles whose cue has come.
    cued: std::collections::BTreeSet<usize>,
    /// The roles whose missing file someone has been reminded of.
    chased: std::collections::BTreeSet<String>,
    pub hosts: BTreeMap<NodeId, Host>,
    heard: BTreeMap<NodeId, Vec<hosts::Heard>>,
    pub spend: Spend,
    pub claims: Claims,
    editors: edits::Editors,
    pub issues: BTreeMap<IssueId, OpenIssue>,
    /// Main when the run began.
    pub start: Oid,
    pub main: Oid,
    /// By full ref name.
    pub branches: BTreeMap<String, Branch>,
    pub queue: Queue,
    pub(crate) reminded: Vec<Reminder>,
    /// The clock and the tokens spent at the last landing or resume.
    pub(crate) progress: (Millis, u64),
    last_note: NoteId,
    last_message: MessageId,
    last_issue: IssueId,
    #[serde(skip)]
    records: Vec<Record>,
}

impl Run {
    pub(crate) fn new(spec: Spec, main: Oid, home: NodeId, wall: Millis) -> Result<Self, Refusal> {
        text::check_text("goal", &spec.goal, GOAL_CHARS_MAX, "Commit the long parts as files and point to them.")?;
        let mut run = Self {
            queue: Queue::new(&spec, main),
            spec,
            phase: Phase::Starting,
            clock: 0,
            created: wall,
            wall,
            members: BTreeMap::new(),
            parked: Default::default(),
            cued: Default::default(),
            chased: Default::default(),
            hosts: BTreeMap::new(),
            heard: BTreeMap::new(),
            spend: Spend::default(),
            claims: Claims::default(),
            editors: Default::default(),
            issues: BTreeMap::new(),
            start: main,
            main,
            branches: BTreeMap::new(),
            reminded: Vec::new(),
            progress: (0, 0),
            last_note: NoteId::default(),
            last_message: MessageId::default(),
            last_issue: IssueId::default(),
            records: Vec::new(),
        };
        run.admit(Name::owner(), Kind::Owner, Some(home));
        run.scale(run.spec.workers)?;
        let title = text::clip(&text::one_line(&run.spec.goal), TITLE_CHARS_MAX);
        run.record_issue(&Name::owner(), title, run.spec.goal.clone(), vec!["goal".into()]);
        run.enter(Phase::Starting);
        Ok(run)
    }

    pub(crate) fn apply(&mut self, op: RunOp, wall: Millis) -> Result<Reply, Refusal> {
        if self.phase.is_live() {
            self.clock += wall.saturating_sub(self.wall).min(CLOCK_STEP_MAX);
        }
        self.wall = wall;
        match op {
            RunOp::Act { by, act } => return self.act(&by, act),
            RunOp::Control(control) => return self.steer(control),
            RunOp::Beat(beat) => return Ok(Reply::Grant(self.beat(beat))),
            RunOp::Steps(steps) => steps.into_iter().for_each(|step| self.step(step)),
            RunOp::Checked { attempt, finding } => self.checked(attempt, finding),
            RunOp::Land(landing) => self.land(landing)?,
            RunOp::Revert { culprit, commit, paths } => self.revert(culprit, commit, paths),
            RunOp::Tell { to, notice } => {
                self.tell(&to, notice);
            }
            RunOp::Adopt { name, node } => self.adopt(&name, node),
        }
        Ok(Reply::Ok)
    }

    fn act(&mut self, by: &Caller, act: Act) -> Result<Reply, Refusal> {
        if self.authenticate(by)?.kind != Kind::Owner || self.phase.is_over() {
            self.phase.require_live()?;
        }
        let name = &by.name;
        self.permit(name, &act)?;
        let whole_at = self.afford(name, &act)?;
        let reply = self.carry_out(name, act)?;
        self.member_mut(name).writes_whole_at = whole_at;
        Ok(reply)
    }

    fn carry_out(&mut self, name: &Name, act: Act) -> Result<Reply, Refusal> {
        let is_work = matches!(act, Act::Note { .. } | Act::Claim { .. } | Act::Submit(_) | Act::Review { .. });
        let reply = match act {
            Act::Note { kind, text, detail, refutes } => self.write_note(name, kind, &text, detail, refutes),
            Act::Claim { scope, paths, issue } => self.claim(name, &scope, paths, issue),
            Act::Release { claim, to } => self.release(name, claim, to),
            Act::Send { to, text, reply_to } => self.send(name, &to, text, reply_to),
            Act::Subscribe { channel, join } => self.subscribe(name, &channel, join),
            Act::OpenIssue { title, body, labels } => self.open_issue(name, &title, body, labels),
            Act::UpdateIssue { issue, comment, labels, close } => {
                self.update_issue(name, issue, comment, labels, close)
            }
            Act::Push(updates) => self.push(name, updates),
            Act::Submit(submission) => self.submit(name, submission),
            Act::Withdraw { change } => self.withdraw(name, change),
            Act::Review { change, verdict, comment } => self.review(name, change, verdict, comment),
            Act::Done { reason, read } => return self.done(name, reason, read),
        }?;
        self.acted(name, is_work && !matches!(reply, Reply::Claim { granted: false, .. }));
        Ok(reply)
    }

    fn step(&mut self, step: Step) {
        if !self.phase.is_live() {
            return;
        }
        match step {
            Step::Place { name, node } => self.place(&name, node),
            Step::Lose { node, beat } => self.lose(node, beat),
            Step::ExpireClaims { holder } => self.expire_claims(&holder),
            Step::Ration { name } => self.ration(&name),
            Step::EndTurn { path } => self.expire_turn(&path),
            Step::Remind(reminder) if schedule::reminder(self) == Some(reminder) => self.remind(reminder),
            Step::Remind(_) => {}
            Step::Conclude => self.conclude(),
            // The owner may have added to the budget since this was planned.
            Step::Drain(Pause::Time | Pause::Budget | Pause::Stalled) => {
                if let Some(pause) = schedule::exhausted(self) {
                    self.drain(pause);
                }
            }
            Step::Drain(pause) => self.drain(pause),
            Step::Stop => self.stop_if_drained(),
            Step::Check { node, job } => self.start_attempt(node, job),
            Step::AskOwner { change } => self.ask_owner_if_overdue(change),
        }
    }

    pub(crate) fn record(&mut self, event: Event) {
        self.records.push(Record { at: self.clock, wall: self.wall, event });
    }

    pub(crate) fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }
}
