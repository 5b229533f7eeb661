//! What the dashboard reads, beyond the status and the tools. Its JSON changes with the dashboard.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::{Value, json};
use starling_core::{
    history::{ChangeLog, Query},
    queue::{Hold, Stage},
    run::Kind,
    *,
};

use super::{
    report::{seconds, timeline},
    status::alert,
};
use crate::{Node, Pass, Result, replica::View, words::Words};

/// How long a local node stays for a dashboard: time for a person to click, and for a hidden tab's slowed timers.
const DASHBOARD_PATIENCE: Duration = Duration::from_secs(120);
const ITEMS_SHOWN_MAX: usize = 50;
const PAGE_MAX: usize = 1_000;
/// The latest letters to the owner in which questions and alerts are looked for.
const LETTERS_READ_MAX: usize = 2_000;

/// Which changes or messages to list.
#[derive(Deserialize)]
pub struct Listing {
    /// A member, or for messages a channel.
    who: Option<String>,
    state: Option<String>,
    query: Option<String>,
    limit: usize,
}

impl Node {
    /// With `awaited`, somebody is about to open the dashboard.
    pub fn access(&self, run: &str, awaited: bool) -> Result<starling_api::Access> {
        self.view(run, |_| ())?;
        if awaited {
            self.stay(DASHBOARD_PATIENCE);
        }
        let dashboard_token = self.tokens.member(&Pass::owner(run));
        Ok(starling_api::Access { dashboard_token, metrics_token: self.tokens.metrics() })
    }

    /// Keeps a local node from stopping for this long.
    pub(crate) fn stay(&self, span: Duration) {
        let mut until = self.wanted_until.lock();
        *until = (*until).max(Instant::now() + span);
    }

    /// Progress over time, the nodes, and what needs the owner.
    pub fn overview(&self, run: &str) -> Result<Value> {
        let (site, peers, leader) = (self.site(&run.into())?, self.connected_peers(), self.ledger.leader());
        self.stay(DASHBOARD_PATIENCE);
        self.view(run, |view| {
            let View { state, run, history, .. } = view;
            let node = |(id, node): (&NodeId, &starling_core::Node)| {
                let checks = run.queue.attempts.values().filter(|attempt| attempt.node == *id && attempt.ran.is_none());
                let is_up = *id == self.id() || peers.contains(id);
                json!({ "name": node.name, "leader": leader == Some(*id), "up": is_up, "checks": checks.count() })
            };
            let mut stages = BTreeMap::<&str, usize>::new();
            run.queue.changes.values().for_each(|change| *stages.entry(stage_name(&change.stage)).or_default() += 1);
            let held = run.queue.changes.iter().filter(|(_, change)| change.stage == Stage::Held(Hold::Owner));
            let approvals =
                held.take(ITEMS_SHOWN_MAX).map(|(id, _)| change_row(run, &history.changes.all()[id.index()]));
            let (questions, alerts) = letters(view, &site.words);
            json!({
                "timeline": timeline(history),
                "period_seconds": seconds(history.tally.period()),
                "returns": history.tally.returns,
                "stages": stages,
                "red": run.queue.is_red(),
                "nodes": state.nodes.iter().map(node).collect::<Vec<_>>(),
                "approvals": approvals.collect::<Vec<_>>(),
                "questions": questions,
                "alerts": alerts,
                "contested": contested(run),
            })
        })
    }

    /// Changes, newest first.
    pub fn list_changes(&self, run: &str, listing: &Listing) -> Result<Value> {
        let query = listing.query.as_deref().map(Query::parse).transpose()?;
        self.view(run, |View { run, history, .. }| {
            let wanted = |log: &&ChangeLog| {
                listing.who.as_deref().is_none_or(|who| *who == *log.author)
                    && listing.state.as_deref().is_none_or(|state| state == crate::tools::state_of(log))
                    && query.as_ref().is_none_or(|query| query.matches(&text::fold(&log.work.summary)))
            };
            let found: Vec<_> = history.changes.all().iter().rev().filter(wanted).collect();
            let rows = found.iter().take(listing.limit.min(PAGE_MAX)).map(|log| change_row(run, log));
            json!({ "total": found.len(), "changes": rows.collect::<Vec<_>>() })
        })
    }

    /// Everybody's messages, newest first.
    pub fn list_messages(&self, run: &str, listing: &Listing) -> Result<Value> {
        let query = listing.query.as_deref().map(Query::parse).transpose()?;
        self.view(run, |View { history, .. }| {
            let found = history.talk.overhear(listing.who.as_deref(), query.as_ref(), listing.limit.min(PAGE_MAX));
            let channels: Vec<_> = history.talk.channels.keys().take(ITEMS_SHOWN_MAX).collect();
            json!({ "total": found.total, "messages": found.items, "channels": channels })
        })
    }
}

fn stage_name(stage: &Stage) -> &'static str {
    match stage {
        Stage::Held(_) => "held",
        Stage::Fresh => "waiting",
        Stage::Screening | Stage::Regenerate | Stage::Suspect { .. } => "checking",
        Stage::Screened | Stage::InTrain => "landing",
        Stage::Contested(_) => "contested",
    }
}

fn change_row(run: &Run, log: &ChangeLog) -> Value {
    let detail = match &log.end {
        Some((_, Fate::Returned(reason))) => Some(reason.name()),
        _ => run.queue.changes.get(&log.id).map(|change| stage_name(&change.stage)),
    };
    json!({
        "change": log.id,
        "author": log.author,
        "summary": log.work.summary,
        "state": crate::tools::state_of(log),
        "detail": detail,
        "files": log.work.paths.len(),
        "seconds": seconds(log.submitted_at),
        "wait_seconds": seconds(log.end.as_ref().map_or(run.clock, |(at, _)| *at) - log.submitted_at),
    })
}

/// The messages whose senders the owner has not written to since, and the latest alerts.
fn letters<'a>(View { run, history, .. }: View<'a>, words: &Words) -> (Vec<&'a Message>, Vec<String>) {
    let (mut questions, mut alerts, mut answered) = (Vec::new(), Vec::new(), HashSet::new());
    for notice in history.letters("owner").iter().rev().take(LETTERS_READ_MAX) {
        match notice {
            Notice::Message(message) | Notice::Mention(message) => {
                if answered.contains(&message.from)
                    || history.talk.has_written(&Name::owner(), &message.from, message.id)
                {
                    answered.insert(&message.from);
                } else if run.members[&message.from].kind != Kind::Owner && questions.len() < ITEMS_SHOWN_MAX {
                    questions.push(message);
                }
            }
            Notice::Landed { .. } => {}
            Notice::ApprovalWanted { change, .. }
                if run.queue.changes.get(change).is_none_or(|change| change.stage != Stage::Held(Hold::Peer)) => {}
            _ if alerts.len() < ITEMS_SHOWN_MAX => alerts.push(alert(words, notice)),
            _ => {}
        }
    }
    (questions, alerts)
}

/// The files that have conflicted most, with who has had a turn on each for longest and how many changes wait for that.
fn contested(run: &Run) -> Vec<Value> {
    let mut files: Vec<_> = run.queue.conflicts.iter().collect();
    files.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let row = |(path, conflicts): (&String, &u32)| {
        let waits = |change: &&queue::Change| match &change.stage {
            Stage::Contested(spots) => spots.iter().any(|spot| spot.path == *path),
            _ => false,
        };
        let (holder, waiting) = (
            run.queue.turns_on(path).next().map(|turn| &turn.holder),
            run.queue.changes.values().filter(waits).count(),
        );
        json!({ "path": path, "conflicts": conflicts, "holder": holder, "waiting": waiting })
    };
    files.into_iter().take(ITEMS_SHOWN_MAX).map(row).collect()
}
