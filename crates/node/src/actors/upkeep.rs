//! A node's housekeeping: dialling its peers, catching up on objects, consolidating packs and freeing disk.

use std::{collections::HashSet, sync::Arc, time::Duration};

use starling_core::{RunId, run::Phase};

use super::changed_or;
use crate::{Node, blocking, files::File, remove_tree};

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// How long the objects of a run that never reached the ledger are kept, in case it is still being sent.
const ORPHAN_AGE: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) async fn run(node: Arc<Node>) -> anyhow::Result<()> {
    tokio::select! {
        () = follow_address_book(&node) => Ok(()),
        ended = tend_runs(&node) => ended,
        ended = super::scrub::run(&node) => ended,
    }
}

async fn follow_address_book(node: &Node) {
    let (Some(link), Some(cluster)) = (&node.link, &node.config.cluster) else { return std::future::pending().await };
    let (mut changed, mut dialled) = (node.replica.team_changed.subscribe(), cluster.seeds.clone());
    loop {
        let book = node.replica.world.read().state.nodes.clone();
        // A book that lacks this node is one that it has not caught up with.
        let mut peers = if book.contains_key(&node.id()) { Default::default() } else { cluster.seeds.clone() };
        // After hosts have moved, the book cannot be corrected until they find each other by their seeds. A peer that
        // has moved since these seeds were written has newer ones, and dials this node.
        peers.extend(book.into_iter().map(|(id, peer)| (id, cluster.seeds.get(&id).cloned().unwrap_or(peer.link))));
        if peers != dialled {
            link.set_peers(peers.clone());
            dialled = peers;
        }
        changed_or(&mut changed, ROUND_INTERVAL).await;
    }
}

async fn tend_runs(node: &Arc<Node>) -> anyhow::Result<()> {
    let mut known = HashSet::<RunId>::new();
    let mut settled = HashSet::<RunId>::new();
    loop {
        let runs: Vec<(RunId, Phase)> =
            node.replica.world.read().state.runs.iter().map(|(id, run)| (id.clone(), run.phase.clone())).collect();
        for (run, phase) in runs.iter().filter(|(run, _)| !settled.contains(run)).cloned().collect::<Vec<_>>() {
            match tend(node, &run, phase.is_over()).await {
                Ok(true) => drop(settled.insert(run)),
                Ok(false) => {}
                Err(error) => tracing::warn!(%run, "upkeep: {error:#}"),
            }
        }
        let present: HashSet<RunId> = runs.into_iter().map(|(run, _)| run).collect();
        for entry in std::fs::read_dir(node.dir.join("runs")).into_iter().flatten().flatten() {
            let run = RunId::from(&*entry.file_name().to_string_lossy());
            let is_old = || {
                entry
                    .metadata()
                    .and_then(|meta| meta.modified())
                    .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > ORPHAN_AGE))
            };
            // Only a replica that is up to date can say that a run does not exist.
            let is_gone = async || node.catch_up().await.is_ok() && node.view(&run, drop_view).is_err();
            if !present.contains(&run) && (known.contains(&run) || is_old()) && is_gone().await {
                node.clear_away(&run).await?;
            }
        }
        known = present;
        starling_faults::panic_at("panic-upkeep");
        tokio::time::sleep(ROUND_INTERVAL).await;
    }
}

fn drop_view(_: crate::replica::View) {}

/// Returns whether the run needs no more care.
async fn tend(node: &Node, run: &RunId, is_over: bool) -> anyhow::Result<bool> {
    let store = if node.is_local() { node.objects(run)?.store.clone() } else { node.obtain_all(run).await? };
    if store.needs_consolidation() {
        blocking(move || store.consolidate()).await?;
    }
    if !is_over || node.sites.lock().get(run).is_some_and(|site| site.is_busy()) {
        return Ok(false);
    }
    // Clones stay until the run is removed: they may hold work that was never submitted.
    for secret in [File::Keys, File::Webhook] {
        let _ = tokio::fs::remove_file(node.file_path(run, &secret)).await;
    }
    for spent in ["runners", "caches"] {
        let dir = node.run_dir(run).join(spent);
        let _ = blocking(move || remove_tree(&dir)).await;
    }
    Ok(true)
}

impl Node {
    /// Forgets a run that is no longer in the ledger, and frees its disk.
    pub(crate) async fn clear_away(&self, run: &RunId) -> std::io::Result<()> {
        self.sites.lock().remove(run);
        self.objects.lock().remove(run);
        let dir = self.run_dir(run);
        blocking(move || remove_tree(&dir)).await
    }
}
