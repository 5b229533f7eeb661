//! The nodes that work for a run: their beats and their loss.

use serde::{Deserialize, Serialize};

use super::{Kind, Phase, Spent, Trouble};
use crate::*;

/// Boots of one node whose late beats are still recognised.
const BOOTS_REMEMBERED: usize = 8;

/// The last beat of one boot. It outlives the [`Host`], so that a late or repeated beat counts once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Heard {
    boot: u64,
    number: u64,
    /// Another boot has been heard since.
    superseded: bool,
}

/// A node as one run knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    boot: u64,
    pub beat: u64,
    pub beat_at: Millis,
    /// What it can take on, or why it can take nothing.
    pub offer: Result<Offer, String>,
    /// Whether agents or checks are running there.
    pub busy: bool,
    pub(super) grant: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// Workers that fit.
    pub slots: u32,
    /// Checks that can run at once.
    pub runners: u32,
}

/// Sent about once a second, and again unchanged until it is acknowledged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Beat {
    pub node: NodeId,
    /// Differs each time the node starts.
    pub boot: u64,
    /// Counts the beats of a boot from 1.
    pub number: u64,
    pub offer: Result<Offer, String>,
    pub busy: bool,
    /// It has stopped its agents for good, so its members may move at once.
    pub leaving: bool,
    /// Whether its workers are calling the model.
    pub wants_tokens: bool,
    /// Spent since the beat before.
    pub usage: Vec<Spent>,
    pub trouble: Vec<(String, Trouble)>,
    /// Members whose claims are to be renewed.
    pub active: Vec<Name>,
    /// The last letter that each member is known to have received.
    pub read: Vec<(Name, u64)>,
    pub edited: Vec<(Name, Vec<String>)>,
    pub doing: Vec<(Name, Doing)>,
    pub restarted: Vec<Name>,
}

/// What a worker at work is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doing {
    Starting,
    Working,
    /// Waiting for a provider's slot, or for the end of its back-off.
    Throttled,
    /// Between turns.
    Idle,
    Restarting,
    /// Its provider refuses the key, or a usage limit is reached.
    Blocked,
}

impl Run {
    /// Takes in a beat and answers with the node's grant.
    pub(super) fn beat(&mut self, beat: Beat) -> Amount {
        let boots = self.heard.entry(beat.node).or_default();
        if let Some(heard) = boots.iter_mut().find(|heard| heard.boot == beat.boot) {
            if heard.number >= beat.number {
                let host = self.hosts.get(&beat.node).filter(|host| host.boot == beat.boot);
                return host.map(|host| host.grant).unwrap_or_default();
            }
            // An ended boot can have one beat still on its way. Boots have no order, so a second shows that it lives.
            if std::mem::take(&mut heard.superseded) {
                heard.number = beat.number;
                self.take_usage(beat.usage);
                return Amount::default();
            }
        }
        boots.retain(|heard| heard.boot != beat.boot);
        boots.iter_mut().for_each(|heard| heard.superseded = true);
        boots.insert(0, Heard { boot: beat.boot, number: beat.number, superseded: false });
        boots.truncate(BOOTS_REMEMBERED);
        if self.hosts.get(&beat.node).is_some_and(|host| host.boot != beat.boot) {
            self.rebooted(beat.node);
        }
        let used = self.take_usage(beat.usage);
        self.hosts.remove(&beat.node);
        let may_spend = beat.wants_tokens && !beat.leaving && self.phase == Phase::Running;
        let grant = if may_spend { self.grant(used) } else { Amount::default() };
        let Beat { node, boot, number, offer, busy, .. } = beat;
        self.hosts.insert(node, Host { boot, beat: number, beat_at: self.clock, offer, busy, grant });

        for name in beat.active {
            if let Some(member) = self.members.get_mut(&name) {
                member.active_at = self.clock;
            }
        }
        for (name, read) in beat.read {
            // A node that has lost the inbox may have missed a retry.
            if let Some(member) = self.members.get_mut(&name).filter(|member| member.node == Some(node)) {
                member.read = member.read.max(read.min(member.letters));
            }
        }
        for (name, paths) in beat.edited {
            if self.members.get(&name).is_some_and(|member| member.node == Some(node)) {
                self.set_edited(&name, paths);
            }
        }
        for (name, doing) in beat.doing {
            if let Some(member) = self.members.get_mut(&name) {
                member.doing = doing;
            }
        }
        for name in beat.restarted {
            if let Some(member) = self.members.get_mut(&name) {
                member.restarts += 1;
                self.record(Event::Restarted(name));
            }
        }
        for (provider, trouble) in beat.trouble {
            self.take_trouble(provider, trouble);
        }
        if beat.leaving {
            self.lose(node, number);
        }
        self.begin_if_ready();
        grant
    }

    /// The node's workers stay with their clones, under new incarnations.
    fn rebooted(&mut self, node: NodeId) {
        self.write_off(node);
        for name in self.residents(node) {
            let member = self.member_mut(&name);
            member.incarnation += u32::from(member.kind == Kind::Worker);
            let standing = member.standing;
            self.set_standing(&name, standing);
        }
    }

    pub(super) fn lose(&mut self, node: NodeId, beat: u64) {
        if self.hosts.get(&node).map_or(0, |host| host.beat) != beat {
            return;
        }
        self.write_off(node);
        for name in self.residents(node) {
            self.vacate(&name, self.members[&name].standing);
        }
    }

    fn write_off(&mut self, node: NodeId) {
        let grant = self.hosts.remove(&node).map(|host| host.grant).unwrap_or_default();
        // Where there is no cap to protect, a write-off would only falsify the report.
        let capped = |grant: u64, cap: u64| if cap == u64::MAX { 0 } else { grant };
        let cap = self.spec.budget.amount;
        self.spend.written_off = self.spend.written_off.plus(Amount {
            tokens: capped(grant.tokens, cap.tokens),
            micro_dollars: capped(grant.micro_dollars, cap.micro_dollars),
        });
        self.drop_attempts(|attempt| attempt.node == node && attempt.ran.is_none());
    }

    fn residents(&self, node: NodeId) -> Vec<Name> {
        self.members.iter().filter(|(_, member)| member.node == Some(node)).map(|(name, _)| name.clone()).collect()
    }
}
