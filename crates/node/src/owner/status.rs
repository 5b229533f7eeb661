//! A run at a glance.

use starling_api as api;
use starling_core::{
    queue::{Hold, Stage},
    run::{Kind, Member, Pause, Phase, Standing},
    *,
};

use crate::{Node, Result, replica::View, words::Words};

const NO_QUORUM: &str =
    "The cluster has no quorum, so no work goes on and this may be out of date. `starling cluster status` shows why.";
const ALERTS_SHOWN_MAX: usize = 10;
/// Points in the history of passing tests that the status holds.
const TEST_POINTS_MAX: usize = 200;

/// The snake-case name under which a variant is serialized.
pub(super) fn name_of(variant: &impl serde::Serialize) -> String {
    match serde_json::to_value(variant).unwrap_or_default() {
        serde_json::Value::Object(tagged) => tagged.into_iter().map(|(name, _)| name).collect(),
        name => name.as_str().unwrap_or_default().to_owned(),
    }
}

/// One word for what a member is doing.
pub(crate) fn member_state(run: &Run, member: &Member) -> String {
    match (member.standing, member.kind) {
        (Standing::Working, _) if !matches!(run.phase, Phase::Running) => "stopped".into(),
        (Standing::Working, Kind::Worker) if member.node.is_none() => "moving".into(),
        (Standing::Working, Kind::Worker) => name_of(&member.doing),
        (standing, _) => name_of(&standing),
    }
}

fn dollars(micro_dollars: u64) -> f64 {
    micro_dollars as f64 / 1e6
}

fn usage(used: &Usage) -> api::Usage {
    let Usage { input, cached, cache_write, output, reasoning, micro_dollars } = *used;
    api::Usage { tokens: used.total(), input, cached, cache_write, output, reasoning, dollars: dollars(micro_dollars) }
}

/// A phase as its state, its reason and the text behind that.
pub(super) fn describe(phase: &Phase) -> (api::RunState, Option<String>, Option<String>) {
    let (state, pause) = match phase {
        Phase::Starting => (api::RunState::Starting, None),
        Phase::Running => (api::RunState::Running, None),
        Phase::Draining(pause) => (api::RunState::Draining, pause.as_ref()),
        Phase::Paused(pause) => (api::RunState::Paused, Some(pause)),
        Phase::Finished(ending) => return (api::RunState::Finished, Some(name_of(ending)), None),
    };
    let detail = match pause {
        Some(Pause::RedStart { log: text } | Pause::Trouble { text }) => Some(text.clone()),
        _ => None,
    };
    (state, pause.map(name_of), detail)
}

/// A letter to the owner, as the owner reads it.
pub(super) fn alert(words: &Words, notice: &Notice) -> String {
    match notice {
        Notice::Message(message) | Notice::Mention(message) => {
            format!("{} writes ({}): {}", message.from, message.id, message.text)
        }
        _ => words.notice(notice).1,
    }
}

impl Node {
    pub async fn status(&self, id: &str) -> Result<api::Status> {
        let has_quorum = self.catch_up_if_possible().await;
        let unsure =
            || Code::Unavailable.because(format!("This node knows no run {id}, but may be behind."), NO_QUORUM);
        let site = self.site(&id.into()).map_err(|missing| if has_quorum { missing } else { unsure() })?;
        let mut status = self.view(id, |view| status(id, view, &site.words))?;
        if !has_quorum {
            status.alerts.insert(0, NO_QUORUM.into());
        }
        Ok(status)
    }
}

fn status(id: &str, View { state, run, history, .. }: View, words: &Words) -> api::Status {
    let (run_state, reason, detail) = describe(&run.phase);
    let node_name = |node: &NodeId| state.nodes.get(node).map(|node| node.name.clone()).unwrap_or_default();
    let mut members: Vec<_> = run.members.iter().filter(|(_, member)| member.kind != Kind::Owner).collect();
    members.sort_by_key(|(name, member)| (member.kind == Kind::Guest, name.len()));
    let workers = members.into_iter().map(|(name, member)| api::WorkerStatus {
        name: name.to_string(),
        node: member.node.as_ref().map(node_name).unwrap_or_default(),
        state: member_state(run, member),
        guest: member.kind == Kind::Guest,
        claims: member.claims.iter().map(|claim| run.claims[*claim].scope.clone()).collect(),
        restarts: member.restarts,
        usage: usage(&member.usage),
    });
    let hosts = run.hosts.iter().map(|(node, host)| {
        let (slots, runners) = host.offer.as_ref().map_or((0, 0), |offer| (offer.slots, offer.runners));
        api::HostStatus { name: node_name(node), slots, runners, unfit: host.offer.clone().err() }
    });
    let (queue, cap) = (&run.queue, run.spec.budget);
    let still_matters = |notice: &&Notice| match notice {
        Notice::ApprovalWanted { change, .. } => queue
            .changes
            .get(change)
            .is_some_and(|change| matches!(change.stage, Stage::Held(Hold::Owner | Hold::Peer))),
        Notice::Landed { .. } => false,
        _ => true,
    };
    let (passing, failing) = queue.ratchet.counts();
    let points = history.tests.iter().rev().step_by(history.tests.len() / TEST_POINTS_MAX + 1).rev();
    api::Status {
        run: id.to_owned(),
        goal: run.spec.goal.clone(),
        state: run_state,
        reason,
        detail,
        busy: run.hosts.values().any(|host| host.busy),
        start: run.start.to_string(),
        main: run.main.to_string(),
        checked: run.spec.gate != Gate::Unchecked,
        workers: workers.collect(),
        changes: api::ChangeCounts {
            queued: queue.changes.len(),
            landed: queue.landed,
            returned: queue.returned,
            withdrawn: queue.withdrawn,
        },
        notes: history.board.len(),
        tests: (run.spec.gate == Gate::Ratchet).then(|| api::TestCounts {
            passing,
            failing,
            flaky: queue.ratchet.flaky().map(str::to_owned).collect(),
            history: points.map(|(at, passing, failing)| (*at as f64 / 1e3, *passing, *failing)).collect(),
        }),
        spend: api::Spend {
            usage: usage(&run.spend.usage),
            written_off_tokens: if cap.amount.tokens == u64::MAX { 0 } else { run.spend.written_off.tokens },
            seconds: run.clock as f64 / 1e3,
            seconds_cap: cap.time as f64 / 1e3,
            tokens_cap: Some(cap.amount.tokens).filter(|cap| *cap != u64::MAX),
            dollars_cap: Some(cap.amount.micro_dollars).filter(|cap| *cap != u64::MAX).map(dollars),
            models: run.spend.by_model.iter().map(|(model, used)| (model.clone(), usage(used))).collect(),
        },
        nodes: hosts.collect(),
        alerts: history
            .letters("owner")
            .iter()
            .rev()
            .filter(still_matters)
            .take(ALERTS_SHOWN_MAX)
            .map(|notice| alert(words, notice))
            .collect(),
    }
}
