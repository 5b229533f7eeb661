//! Makes the commits that move main, on the leader: merges of what the queue has cleared, and reverts.

use std::{sync::Arc, time::Duration};

use starling_core::{
    queue::{Culprit, Landing, Ready, next_landing},
    *,
};
use starling_repo::{CommitInfo, Merged};

use super::changed_or;
use crate::{
    Node, blocking,
    objects::{git_id, oid},
    runner::candidate::{Cargo, Chain, chain},
    site::Site,
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(site: Arc<Site>, node: Arc<Node>) -> anyhow::Result<()> {
    let mut changed = node.replica.queue_changed.subscribe();
    loop {
        starling_faults::panic_at("panic-lander");
        let (ready, culprit) = node.view(&site.id, |view| {
            let ready = next_landing(view.run).map(|ready| (Cargo::of(view.run, &ready.changes), ready));
            (ready, view.run.queue.full.culprit().map(|culprit| (culprit, view.run.main)))
        })?;
        if let Some((culprit, main)) = culprit {
            revert(&site, &node, culprit, main).await?;
        }
        match ready {
            Some((cargo, ready)) => land(&site, &node, cargo, ready).await?,
            None => changed_or(&mut changed, LOOK_INTERVAL).await,
        }
    }
}

async fn land(
    site: &Site,
    node: &Arc<Node>,
    cargo: Vec<Cargo>,
    Ready { from, attempt, .. }: Ready,
) -> anyhow::Result<()> {
    let mut merger = node.merger(site, cargo.iter().map(|cargo| cargo.head).chain([from]).collect()).await?;
    let merge_all = move || -> anyhow::Result<Landing> {
        let Chain { tip, landed, conflicts } = chain(&mut merger, from, &cargo)?;
        merger.persist()?;
        Ok(Landing { from, attempt, landed, tree: oid(merger.tree_of(git_id(tip))?), conflicts })
    };
    let mut landing = blocking(merge_all).await?;
    starling_faults::crash_at("crash-land-merged");
    node.spread(&site.id, landing.landed.last().map(|landed| landed.commit).into_iter().collect()).await?;
    for (change, clash) in &mut landing.conflicts {
        // The other side may be landing in this very command.
        let now = landing.landed.iter().rev().find(|landed| landed.paths.iter().any(|path| clash.paths.contains(path)));
        clash.others = node.view(&site.id, |view| {
            let log = now.and_then(|landed| view.history.changes.get(landed.change).ok());
            Vec::from_iter(log.map(|log| log.as_other_side()))
        })?;
        clash.others.extend(node.other_sides(site, *change, &clash.paths).await?);
    }
    starling_faults::crash_at("crash-land-spread");
    match node.propose(&site.id, RunOp::Land(landing)).await {
        // A change was withdrawn or held meanwhile, so the next look plans anew.
        Err(refusal) if refusal.code != Code::Conflict => Err(refusal.into()),
        _ => Ok(()),
    }
}

async fn revert(site: &Site, node: &Arc<Node>, Culprit { change, commit }: Culprit, main: Oid) -> anyhow::Result<()> {
    let mut merger = node.merger(site, vec![main]).await?;
    let message = format!("Revert change {change}\n\nIt broke the full suite. This undoes commit {commit}.\n");
    let info = CommitInfo { author_name: Name::starling().to_string(), message, time_secs: crate::now_ms() / 1000 };
    let made = blocking(move || match merger.revert(git_id(main), git_id(commit), &info)? {
        Merged::Clean { commit, paths, .. } => merger.persist().map(|()| Some((oid(commit), paths))),
        _ => Ok(None),
    });
    let (commit, paths) = made.await?.unzip();
    node.spread(&site.id, commit.into_iter().collect()).await?;
    node.propose(&site.id, RunOp::Revert { culprit: change, commit, paths: paths.unwrap_or_default() }).await?;
    Ok(())
}
