//! Money: what has been spent, what each node may spend, and how the providers are doing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Kind, Member, Pause, Phase, Standing};
use crate::{limits::SECOND, *};

/// The share of the budget that a node is granted at least, and can lose by dying.
const GRANT_SHARE: u64 = 200;
/// Agents choose the model's name, so the list of names must not grow without end.
const MODELS_LISTED_MAX: usize = 64;
/// How long a node keeps a provider's slot when there are fewer slots than nodes.
const SLOT_ROTATION: Millis = 10 * SECOND;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spend {
    pub usage: Usage,
    pub by_model: BTreeMap<String, Usage>,
    /// Grants held by nodes when they were lost. They count as spent, since nobody can say that they were not.
    pub written_off: Amount,
    /// Providers that cannot be called now.
    pub trouble: BTreeMap<String, Trouble>,
}

/// One worker's use of one model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spent {
    pub worker: Name,
    pub model: String,
    pub usage: Usage,
}

/// What keeps calls from a provider. In a beat the time is a span; in the state, a point on the run's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trouble {
    /// Calls wait in the gateway.
    Throttled(Millis),
    /// A usage limit: its workers are parked, with their claims.
    Limited(Millis),
    BadKey,
}

impl Spend {
    /// What counts against the budget.
    pub fn total(&self) -> Amount {
        self.usage.amount().plus(self.written_off)
    }

    pub fn tokens(&self) -> u64 {
        self.total().tokens
    }
}

impl Run {
    /// Records usage and returns its sum.
    pub(super) fn take_usage(&mut self, spent: Vec<Spent>) -> Amount {
        let mut sum = Usage::default();
        for Spent { worker, model, usage } in &spent {
            sum.add(usage);
            let listed = self.spend.by_model.len() < MODELS_LISTED_MAX || self.spend.by_model.contains_key(model);
            self.spend.by_model.entry(if listed { model.clone() } else { "other".into() }).or_default().add(usage);
            if let Some(member) = self.members.get_mut(worker) {
                member.usage.add(usage);
            }
        }
        self.spend.usage.add(&sum);
        if !spent.is_empty() {
            self.record(Event::Spent(spent));
        }
        if self.spend.total().reaches(self.spec.budget.amount) {
            self.drain(Pause::Budget);
        }
        sum.amount()
    }

    /// What a node that has just used this much may spend next, out of what no other node has been promised.
    pub(super) fn grant(&self, used: Amount) -> Amount {
        let promised = self.hosts.values().fold(self.spend.total(), |sum, host| sum.plus(host.grant));
        let share = |cap: u64, used: u64, promised: u64| {
            (cap / GRANT_SHARE).max(used.saturating_mul(2)).max(1).min(cap.saturating_sub(promised))
        };
        let cap = self.spec.budget.amount;
        Amount {
            tokens: share(cap.tokens, used.tokens, promised.tokens),
            micro_dollars: share(cap.micro_dollars, used.micro_dollars, promised.micro_dollars),
        }
    }

    /// Whether a worker has used this many tenths of its own budget.
    pub fn has_used(&self, member: &Member, tenths: u64) -> bool {
        let own = self.spec.worker_budget.tenths(tenths);
        member.kind == Kind::Worker
            && (member.usage.amount().reaches(own.amount) || self.clock - member.started_at >= own.time)
    }

    /// Warns a worker at nine tenths of its own budget, and stops it at the whole.
    pub(super) fn ration(&mut self, name: &Name) {
        let Some(member) = self.members.get(name).filter(|member| member.standing == Standing::Working) else { return };
        if self.has_used(member, 10) {
            self.set_standing(name, Standing::Spent);
            self.step_back(name);
        } else if self.has_used(member, 9) && !std::mem::replace(&mut self.member_mut(name).warned, true) {
            self.tell(name, Notice::BudgetLow { own: true });
        }
    }

    /// Puts back to work those whom a larger budget lets go on.
    pub(super) fn refill(&mut self) {
        let relieved = self.members.iter().filter(|(_, member)| member.warned && !self.has_used(member, 9));
        for name in relieved.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.member_mut(&name).warned = false;
        }
        let stopped = self.members.iter().filter(|(_, m)| m.standing == Standing::Spent && !self.has_used(m, 10));
        for name in stopped.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.member_mut(&name).warned = false;
            self.set_standing(&name, Standing::Working);
        }
        self.spend.trouble.clear();
    }

    /// What keeps calls from this provider now.
    pub fn trouble(&self, provider: &str) -> Option<Trouble> {
        let is_over =
            |trouble: &Trouble| matches!(trouble, Trouble::Throttled(t) | Trouble::Limited(t) if *t <= self.clock);
        self.spend.trouble.get(provider).copied().filter(|trouble| !is_over(trouble))
    }

    /// Shares one node's experience of a provider with all, and tells the owner once.
    pub(super) fn take_trouble(&mut self, provider: String, met: Trouble) {
        let known = self.trouble(&provider);
        let met = match met {
            Trouble::Throttled(span) => Trouble::Throttled(self.clock.saturating_add(span)),
            Trouble::Limited(span) => Trouble::Limited(self.clock.saturating_add(span)),
            Trouble::BadKey => met,
        };
        if Some(met) <= known || self.phase != Phase::Running {
            return;
        }
        self.spend.trouble.insert(provider.clone(), met);
        match (met, known) {
            (Trouble::BadKey, _) => {
                let text = format!("The provider {provider} refuses its key. Set a good one, then `starling resume`.");
                self.tell(&Name::owner(), Notice::Trouble { text: text.clone() });
                if self.is_locked_out() {
                    self.drain(Pause::Trouble { text });
                }
            }
            (Trouble::Limited(until), known) => {
                // Waiting for a reset is no stall.
                self.progress.0 = self.progress.0.max(until);
                if !matches!(known, Some(Trouble::Limited(_))) {
                    let minutes = (until - self.clock).div_ceil(limits::MINUTE);
                    let text =
                        format!("The usage limit of {provider} is reached. Its workers try again in {minutes} min.");
                    self.tell(&Name::owner(), Notice::Trouble { text });
                }
            }
            (Trouble::Throttled(_), _) => {}
        }
    }

    /// Whether every worker's provider refuses its key.
    fn is_locked_out(&self) -> bool {
        let mut team = self.members.values().filter(|m| m.kind == Kind::Worker && m.standing != Standing::Retired);
        team.all(|worker| {
            let provider = self.spec.providers.get(worker.role.unwrap_or(self.spec.roles.len()));
            provider.is_some_and(|provider| self.trouble(provider) == Some(Trouble::BadKey))
        })
    }

    /// A node's part of a cluster-wide limit on calls in flight, in proportion to the workers at work there.
    pub fn slots_of(&self, node: NodeId, limit: usize, uses_provider: impl Fn(&Name) -> bool) -> usize {
        let at_work = self.members.iter().filter(|(_, m)| m.kind == Kind::Worker && m.standing == Standing::Working);
        let mut counts = BTreeMap::<NodeId, usize>::new();
        for home in at_work.filter(|(name, _)| uses_provider(name)).filter_map(|(_, member)| member.node) {
            *counts.entry(home).or_default() += 1;
        }
        let Some(place) = counts.keys().position(|home| *home == node) else { return 0 };
        let Some(spare) = limit.checked_sub(counts.len()) else {
            return usize::from((place + (self.clock / SLOT_ROTATION) as usize) % counts.len() < limit);
        };
        let through = |end: usize| spare * counts.values().take(end).sum::<usize>() / counts.values().sum::<usize>();
        1 + through(place + 1) - through(place)
    }
}
