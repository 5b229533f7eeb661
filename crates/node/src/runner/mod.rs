//! The checks that the ledger has given to this node.

pub(crate) mod candidate;
pub(crate) mod check;
pub(crate) mod excerpt;
mod junit;

use std::{collections::HashMap, sync::Arc, time::Duration};

use starling_core::{
    AttemptId, RunOp,
    queue::{Finding, Purpose},
};
use tokio::{sync::RwLock, task::JoinSet};
use tokio_util::sync::CancellationToken;

use self::check::Bench;
use crate::{Node, actors::changed_or, site::Site};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Starts each attempt that names this node, and cancels one that no longer does.
pub(crate) async fn run(site: Arc<Site>, node: Arc<Node>) -> anyhow::Result<()> {
    let mut changed = node.replica.queue_changed.subscribe();
    let mut started = HashMap::<AttemptId, CancellationToken>::new();
    let mut tasks = JoinSet::<()>::new();
    let floor = Arc::new(RwLock::new(()));
    loop {
        starling_faults::panic_at("panic-runners");
        let mine = node.view(&site.id, |view| {
            let attempts = view
                .run
                .queue
                .attempts
                .iter()
                .filter(|(_, attempt)| attempt.node == node.id() && attempt.ran.is_none());
            view.run
                .phase
                .is_live()
                .then(|| attempts.map(|(id, attempt)| (*id, attempt.job.purpose)).collect::<HashMap<_, _>>())
        });
        let Some(mine) = mine.ok().flatten().filter(|_| !node.stopping.is_cancelled()) else { return Ok(()) };
        for (_, cancel) in started.extract_if(|id, _| !mine.contains_key(id)) {
            cancel.cancel();
        }
        for (id, purpose) in mine.into_iter().filter(|(id, _)| !started.contains_key(id)).collect::<Vec<_>>() {
            let cancel = started.entry(id).or_default().clone();
            let bench = Bench::new(node.clone(), site.clone(), purpose == Purpose::Full, floor.clone());
            let busy = site.occupy();
            tasks.spawn(async move {
                let _busy = busy;
                cancel.run_until_cancelled(attempt(&bench, id)).await;
            });
        }
        tokio::select! {
            () = changed_or(&mut changed, LOOK_INTERVAL) => {}
            () = node.stopping.cancelled() => {}
            Some(ended) = tasks.join_next() => ended?,
        }
    }
}

#[tracing::instrument(skip(bench), fields(run = %bench.site.id))]
async fn attempt(bench: &Bench, attempt: AttemptId) {
    let finding = bench.examine(attempt).await.unwrap_or_else(|error| {
        tracing::warn!("the check could not be run: {error:#}");
        Finding::Unfinished {
            why: format!("node {} could not run it: {error:#}", bench.node.config.name),
            log: String::new(),
        }
    });
    let mut op = RunOp::Checked { attempt, finding };
    while let Err(refusal) = bench.node.propose(&bench.site.id, op.clone()).await {
        if refusal.code == starling_core::Code::Invalid {
            op = RunOp::Checked { attempt, finding: Finding::Unfinished { why: refusal.message, log: String::new() } };
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
