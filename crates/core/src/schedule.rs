//! The planner for everything but the queue: who starts when and where, what expires, and when the run stops.

use std::collections::BTreeMap;

use crate::{
    limits::*,
    run::{Kind, Member, Pause, Phase, Reminder, Standing},
    *,
};

const STAGGER_FIRST_HOUR: Millis = 30 * SECOND;
const STAGGER_LATER: Millis = 3 * SECOND;
/// How long the first workers wait for every node's offer, so that they do not all start on the quickest.
const OFFERS_WAIT: Millis = 3 * SECOND;

/// The steps that are due. `nodes` is the cluster's address book.
pub fn plan(run: &Run, nodes: &BTreeMap<NodeId, Node>) -> Vec<Step> {
    if !run.phase.is_live() {
        return Vec::new();
    }
    let mut steps = lost_nodes(run, nodes);
    if steps.is_empty() && (run.clock >= OFFERS_WAIT || nodes.keys().all(|node| run.hosts.contains_key(node))) {
        place(run, &mut steps);
    }
    let holders = run.members.iter().filter(|(name, m)| !m.claims.is_empty() && !run.lapsed_claims(name).is_empty());
    steps.extend(holders.map(|(name, _)| Step::ExpireClaims { holder: name.clone() }));
    let at_work = run.members.iter().filter(|(_, member)| member.standing == Standing::Working);
    let short = at_work.filter(|(_, member)| run.has_used(member, if member.warned { 10 } else { 9 }));
    steps.extend(short.map(|(name, _)| Step::Ration { name: name.clone() }));
    let expired = run.queue.turns.iter().filter(|(_, turns)| turns.iter().any(|turn| turn.until <= run.clock));
    steps.extend(expired.map(|(path, _)| Step::EndTurn { path: path.clone() }));
    steps.extend(match run.phase {
        Phase::Draining(_) => run.queue.is_drained().then_some(Step::Stop),
        _ => ending(run).or_else(|| reminder(run).map(Step::Remind)),
    });
    steps
}

fn lost_nodes(run: &Run, nodes: &BTreeMap<NodeId, Node>) -> Vec<Step> {
    let is_lost = |node: &NodeId| {
        !nodes.contains_key(node) || run.clock - run.hosts.get(node).map_or(0, |host| host.beat_at) > NODE_LOST_AFTER
    };
    let homes = run.members.values().filter_map(|member| member.node);
    let used: std::collections::BTreeSet<NodeId> = run.hosts.keys().copied().chain(homes).collect();
    let lose = |node: NodeId| Step::Lose { node, beat: run.hosts.get(&node).map_or(0, |host| host.beat) };
    used.into_iter().filter(is_lost).map(lose).collect()
}

/// Gives a node to members that have lost theirs, then to the workers whose start is due.
fn place(run: &Run, steps: &mut Vec<Step>) {
    let homeless = || run.members.iter().filter(|(_, member)| member.node.is_none());
    if let Some(node) = run.hosts.keys().next() {
        let outsiders = homeless().filter(|(_, member)| member.kind != Kind::Worker);
        steps.extend(outsiders.map(|(name, _)| Step::Place { name: name.clone(), node: *node }));
    }
    if run.phase != Phase::Running {
        return;
    }
    let mut load: BTreeMap<NodeId, (u64, u64)> = BTreeMap::new();
    load.extend(run.hosts.iter().filter_map(|(id, host)| Some((*id, (0, host.offer.as_ref().ok()?.slots.into())))));
    // A parked worker's agent is stopped, so it takes no slot.
    for node in workers(run).filter(|member| member.standing == Standing::Working).filter_map(|member| member.node) {
        load.entry(node).and_modify(|(used, _)| *used += 1);
    }
    let moved = homeless()
        .filter(|(_, m)| m.kind == Kind::Worker && !matches!(m.standing, Standing::Waiting | Standing::Retired));
    let held_back = run.roles_held_back();
    let may_start = |m: &Member| m.standing == Standing::Waiting && m.role.is_none_or(|at| !held_back.contains(&at));
    let waiting = (1..=run.spec.workers).map(Name::worker).filter(|name| may_start(&run.members[name]));
    for name in moved.map(|(name, _)| name.clone()).chain(waiting.take(due_to_start(run))) {
        let open = load.iter_mut().filter(|(_, (used, slots))| used < slots);
        let Some((node, (used, _))) = open.min_by_key(|(_, (used, slots))| (*used << 32) / *slots) else { return };
        *used += 1;
        steps.push(Step::Place { name, node: *node });
    }
}

fn workers(run: &Run) -> impl Iterator<Item = &Member> + Clone {
    run.members.values().filter(|member| member.kind == Kind::Worker)
}

/// How many more workers may start now.
fn due_to_start(run: &Run) -> usize {
    let started = workers(run).filter(|member| !matches!(member.standing, Standing::Waiting | Standing::Retired));
    let count = started.clone().count();
    if count == run.spec.workers as usize {
        return 0;
    }
    let last_start = started.clone().map(|member| member.started_at).max().unwrap_or(0);
    if run.spec.plan_first && count <= 1 {
        let planning = started.clone().all(|planner| planner.standing == Standing::Working);
        if run.queue.landed == 0 && planning && (count == 0 || run.clock - last_start < PLANNING_TIMEOUT) {
            return 1 - count;
        }
    }
    match run.spec.start {
        Start::Stagger => {
            let interval = if run.clock < HOUR { STAGGER_FIRST_HOUR } else { STAGGER_LATER };
            usize::from(count == 0 || run.clock - last_start >= interval)
        }
        Start::Waves => {
            let mut last_wave = started.filter(|member| member.started_at == last_start);
            let settled = last_wave.all(|member| member.deeds > 0 || member.standing != Standing::Working);
            if settled || run.clock - last_start >= WAVE_TIMEOUT { count.max(FIRST_WAVE_WORKERS) } else { 0 }
        }
    }
}

fn ending(run: &Run) -> Option<Step> {
    if run.phase == Phase::Running && run.is_all_done() {
        Some(Step::Conclude)
    } else {
        exhausted(run).map(Step::Drain)
    }
}

/// Why the run may not go on spending.
pub(crate) fn exhausted(run: &Run) -> Option<Pause> {
    let (progress_at, spent_then) = run.progress;
    if run.clock >= run.spec.budget.time {
        Some(Pause::Time)
    } else if run.spend.total().reaches(run.spec.budget.amount) {
        Some(Pause::Budget)
    } else if run.clock.saturating_sub(progress_at) >= run.spec.stall && run.spend.tokens() > spent_then {
        Some(Pause::Stalled)
    } else {
        None
    }
}

pub(crate) fn reminder(run: &Run) -> Option<Reminder> {
    let time = run.spec.budget.time;
    let left = time.saturating_sub(run.clock);
    let late = left <= (5 * MINUTE).min(time / 10);
    let due = [
        (Reminder::Late, late),
        (Reminder::Early, !late && left <= (45 * MINUTE).min(time / 3)),
        (Reminder::Budget, run.spend.total().reaches(run.spec.budget.tenths(9).amount)),
    ];
    due.into_iter().find(|(reminder, is_due)| *is_due && !run.reminded.contains(reminder)).map(|(reminder, _)| reminder)
}
