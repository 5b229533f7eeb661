//! Who is in a run: joining, placing, parking and leaving.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{limits::*, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Owner,
    Worker,
    Guest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Not started yet.
    Waiting,
    Working,
    /// Parked until something is directed at it.
    Done,
    /// Stopped at its own budget.
    Spent,
    /// Scaled away, or revoked.
    Retired,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub kind: Kind,
    pub standing: Standing,
    /// The position of its role in the spec.
    pub role: Option<usize>,
    /// Where its actor lives.
    pub node: Option<NodeId>,
    pub incarnation: u32,
    /// How often its inbox has left a node under the same token. A worker gets a new incarnation instead.
    pub moves: u32,
    pub started_at: Millis,
    pub active_at: Millis,
    /// How many notes, claims, reviews and changes it has made.
    pub deeds: u64,
    /// How many of its changes have landed.
    pub(crate) landed: u32,
    pub usage: Usage,
    pub doing: super::Doing,
    pub restarts: u32,
    /// Whether it has been told that its own budget runs low.
    pub(crate) warned: bool,
    pub claims: BTreeSet<NoteId>,
    /// Its changes in the queue.
    pub changes: BTreeSet<ChangeId>,
    /// Files that it has edited and not submitted.
    pub edited: Vec<String>,
    pub channels: BTreeSet<String>,
    /// The sequence number of its last letter.
    pub letters: u64,
    /// The last letter that it is known to have received.
    pub read: u64,
    pub(super) last_waking_letter: u64,
    /// When its message allowance will be whole again.
    pub(super) allowance_whole_at: Millis,
    /// The same for all that it writes.
    pub(super) writes_whole_at: Millis,
    /// Messages sent since its last piece of work, by recipient.
    pub(super) chatter: BTreeMap<String, u32>,
    pub(super) branches: usize,
}

impl Member {
    /// Whether it has never been heard from, and has had no other place than its present one.
    pub fn is_new(&self) -> bool {
        self.active_at == self.started_at && self.read == 0 && self.incarnation == 1 && self.moves == 0
    }
}

impl Run {
    /// The caller's membership, unless it has been superseded.
    pub fn authenticate(&self, caller: &Caller) -> Result<&Member, Refusal> {
        self.members.get(&caller.name).filter(|member| member.incarnation == caller.incarnation).ok_or_else(|| {
            let message = format!("This token of {} has been superseded.", caller.name);
            Code::Unauthorized.because(message, "Stop working under it. A guest can ask the owner for a new one.")
        })
    }

    /// The member that `name` means, or an error that suggests the nearest name.
    pub fn find(&self, name: &str) -> Result<(&Name, &Member), Refusal> {
        self.members.get_key_value(name).ok_or_else(|| {
            let names = self.members.keys().map(|name| &**name).chain([super::TEAM_CHANNEL]);
            let hint = match text::nearest(name, names) {
                Some(near) => format!("Did you mean {near}?"),
                None => "`context` with show=team lists the names.".into(),
            };
            Code::NotFound.because(format!("Nobody here is called {:?}.", text::clip(name, 60)), hint)
        })
    }

    /// Like [`Self::find`], for someone who is to act on what they are given.
    pub(super) fn find_present(&self, name: &str) -> Result<Name, Refusal> {
        match self.find(name)? {
            (name, member) if member.standing == Standing::Retired => {
                Err(Code::Conflict.because(format!("{name} has left the team."), "Choose someone else, or #team."))
            }
            (name, _) => Ok(name.clone()),
        }
    }

    pub(crate) fn member_mut(&mut self, name: &Name) -> &mut Member {
        self.members.get_mut(name).expect("members are never removed")
    }

    pub(super) fn admit(&mut self, name: Name, kind: Kind, node: Option<NodeId>) {
        let standing = if kind == Kind::Worker { Standing::Waiting } else { Standing::Working };
        let member = Member {
            kind,
            standing,
            role: None,
            node,
            incarnation: 1,
            moves: 0,
            started_at: self.clock,
            active_at: self.clock,
            deeds: 0,
            landed: 0,
            usage: Usage::default(),
            doing: super::Doing::Starting,
            restarts: 0,
            warned: false,
            claims: BTreeSet::new(),
            changes: BTreeSet::new(),
            edited: Vec::new(),
            channels: BTreeSet::from([super::TEAM_CHANNEL.to_owned()]),
            letters: 0,
            read: 0,
            last_waking_letter: 0,
            allowance_whole_at: 0,
            writes_whole_at: 0,
            chatter: BTreeMap::new(),
            branches: 0,
        };
        self.members.insert(name.clone(), member);
        self.set_standing(&name, standing);
    }

    /// Sets a member's standing and records it, along with its place.
    pub(super) fn set_standing(&mut self, name: &Name, standing: Standing) {
        let member = self.member_mut(name);
        member.standing = standing;
        let (kind, node) = (member.kind, member.node);
        if kind == Kind::Worker && standing == Standing::Done {
            self.parked.insert(name.clone());
        } else {
            self.parked.remove(name);
        }
        self.record(Event::Member { name: name.clone(), kind, standing, node });
    }

    pub(super) fn invite(&mut self, name: Name, home: NodeId) -> Result<Reply, Refusal> {
        text::check_name("guest", &name)?;
        let folded = text::fold(&name);
        let is_worker_name = folded.strip_prefix('w').is_some_and(|number| number.parse::<u32>().is_ok());
        if is_worker_name || ["owner", "starling", "main", "team"].contains(&folded.as_str()) {
            return Err(Code::Invalid.because(format!("The name {name} is reserved."), "Choose another name."));
        }
        match self.members.get_mut(&name) {
            Some(guest) if guest.standing == Standing::Retired => {
                (guest.node, guest.active_at) = (Some(home), self.clock);
                guest.incarnation += 1;
                self.set_standing(&name, Standing::Working);
            }
            Some(guest) => guest.incarnation += 1,
            None => self.admit(name.clone(), Kind::Guest, Some(home)),
        }
        Ok(Reply::Incarnation(self.members[&name].incarnation))
    }

    pub(super) fn revoke(&mut self, name: &Name) -> Result<(), Refusal> {
        if self.find(name)?.1.kind != Kind::Guest {
            return Err(Code::Invalid.because(format!("{name} is no guest."), "`starling scale` sends workers away."));
        }
        self.member_mut(name).incarnation += 1;
        self.vacate(name, Standing::Retired);
        self.step_back(name);
        Ok(())
    }

    /// Makes w1 to w`workers` the team. The others keep their history, and their queued changes still land.
    pub(super) fn scale(&mut self, workers: u32) -> Result<(), Refusal> {
        text::check_count("workers", workers as usize, WORKERS_MAX as usize, "Use a smaller team.")?;
        check_team_size(&self.spec.roles, workers)?;
        for number in 1..=workers.max(self.spec.workers) {
            let name = Name::worker(number);
            match self.members.get(&name).map(|member| member.standing) {
                None => {
                    self.admit(name.clone(), Kind::Worker, None);
                    self.enrol(&name, number);
                }
                Some(Standing::Retired) if number <= workers => {
                    self.set_standing(&name, Standing::Waiting);
                    self.enrol(&name, number);
                }
                Some(_) if number > workers => {
                    self.vacate(&name, Standing::Retired);
                    self.step_back(&name);
                }
                Some(_) => {}
            }
        }
        self.spec.workers = workers;
        Ok(())
    }

    /// Takes a member off its node. A worker's token stops working; a guest's lives outside and stays good.
    pub(super) fn vacate(&mut self, name: &Name, standing: Standing) {
        let clock = self.clock;
        let member = self.member_mut(name);
        member.node = None;
        if member.kind == Kind::Worker {
            member.incarnation += 1;
        } else {
            // Its last calls may be known only to the node that it leaves.
            (member.moves, member.active_at) = (member.moves + 1, clock);
        }
        self.set_standing(name, standing);
    }

    /// Moves the inbox of a guest or the owner. It opens afresh there, so what is not known to have arrived repeats.
    pub(super) fn adopt(&mut self, name: &Name, node: NodeId) {
        let is_elsewhere = |m: &&Member| m.kind != Kind::Worker && m.node.is_some_and(|home| home != node);
        if let Some(standing) = self.members.get(name).filter(is_elsewhere).map(|member| member.standing) {
            self.vacate(name, standing);
            self.member_mut(name).node = Some(node);
            self.set_standing(name, standing);
        }
    }

    pub(super) fn place(&mut self, name: &Name, node: NodeId) {
        let clock = self.clock;
        let Some(member) = self.members.get(name) else { return };
        if member.node.is_some() || member.standing == Standing::Retired || !self.hosts.contains_key(&node) {
            return;
        }
        if member.standing == Standing::Waiting && !self.take_cue(name) {
            return;
        }
        let member = self.member_mut(name);
        member.node = Some(node);
        if member.standing == Standing::Waiting {
            (member.standing, member.started_at, member.active_at) = (Standing::Working, clock, clock);
        }
        let standing = member.standing;
        self.set_standing(name, standing);
    }

    pub(super) fn acted(&mut self, name: &Name, is_work: bool) {
        let clock = self.clock;
        let member = self.member_mut(name);
        member.active_at = clock;
        if is_work {
            member.deeds += 1;
            member.chatter.clear();
            if member.standing == Standing::Done {
                self.set_standing(name, Standing::Working);
            }
        }
    }

    /// Whether `done` is refused to this member: a run of fixed length lets only roles that are on call rest.
    pub fn must_go_on(&self, name: &Name) -> bool {
        let is_on_call = self.role_of(name).is_some_and(|role| role.starts == Cue::WhenAsked);
        self.spec.fixed_length && self.members[name].kind == Kind::Worker && !is_on_call
    }

    pub(super) fn done(&mut self, name: &Name, reason: String, read: u64) -> Result<Reply, Refusal> {
        text::check_length("reason", &reason, MESSAGE_CHARS_MAX, "Say it in a sentence or two.")?;
        let member = &self.members[name];
        if member.kind == Kind::Owner {
            return Err(Code::Invalid.because("The owner is no worker.", "To end the run, use `starling finish`."));
        }
        if self.must_go_on(name) {
            return Err(Code::Conflict.because(
                "This run goes on until its time is up.",
                "Compare the result with the goal again, and improve what falls short.",
            ));
        }
        if member.standing == Standing::Spent {
            // As done, it would be woken by the next message and spend again.
            return Ok(Reply::Parked(true));
        }
        if member.last_waking_letter > read {
            return Ok(Reply::Parked(false));
        }
        self.record(Event::Done { name: name.clone(), reason });
        self.set_standing(name, Standing::Done);
        self.step_back(name);
        Ok(Reply::Parked(true))
    }

    /// Frees what a member holds but no longer works on.
    pub(super) fn step_back(&mut self, name: &Name) {
        for claim in self.idle_claims(name) {
            self.end_claim(claim);
        }
        self.set_edited(name, Vec::new());
        if self.members[name].changes.is_empty() {
            self.end_turns_of(name, None);
        }
    }

    /// Gives one parked worker who has `tool` something to do. Returns whether there was one.
    pub(crate) fn wake_one(&mut self, tool: &str, notice: Notice) -> bool {
        self.parked
            .iter()
            .find(|name| self.has_tool(name, tool))
            .cloned()
            .is_some_and(|name| self.tell(&name, notice).is_some())
    }

    /// Someone other than `not` who could take a job that needs `tool`: a parked worker if any, else one at work, chosen by `turn`.
    pub(crate) fn volunteer(&self, not: &Name, tool: &str, turn: u32) -> Option<Name> {
        let is_able = |name: &Name| name != not && self.has_tool(name, tool);
        let at_work = || {
            let peers = self.members.iter().filter(|(name, member)| is_able(name) && member.kind != Kind::Owner);
            let peers: Vec<_> = peers.filter(|(_, member)| member.standing == Standing::Working).collect();
            peers.get(turn as usize % peers.len().max(1)).map(|(name, _)| *name)
        };
        self.parked.iter().find(|name| is_able(name)).or_else(at_work).cloned()
    }
}
