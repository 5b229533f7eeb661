//! Founding a cluster and changing who is in it. Every step can be repeated.

use std::collections::BTreeSet;

use futures::FutureExt;
use starling_api::{ClusterView, NodeAddress};
use starling_core::{Code, NodeId, Op, Refusal, RunId, run::Kind};
use starling_link::{Link, PeerState};

use crate::{
    Node, Result,
    files::File,
    peers::{Request, SLOW},
};

/// With less, a push or the next piece of the log may not fit.
const DISK_FREE_BYTES_MIN: u64 = 16 << 20;

fn not_now(error: anyhow::Error) -> Refusal {
    Code::Unavailable.because(format!("{error:#}."), "See `starling cluster status`, and try again.")
}

impl Node {
    /// Fails unless a write through this node could succeed now.
    pub async fn check_health(&self) -> Result<()> {
        let unhealthy = |why: String| Code::Unavailable.because(why, "Use another node.");
        if !self.is_local() && !self.ledger.members().contains(self.id()) {
            return Err(unhealthy("The node is in no cluster.".into()));
        }
        // Reads need no disk, so the barrier alone would pass.
        if crate::machine::free_disk_bytes(&self.dir) < DISK_FREE_BYTES_MIN && !self.is_local() {
            return Err(unhealthy("The node's disk is full.".into()));
        }
        self.ledger.barrier().boxed().await.map_err(|error| unhealthy(format!("{error}.")))
    }

    /// Answers with or without a quorum.
    pub async fn cluster_view(&self) -> ClusterView {
        let quorum = self.check_health().await.is_ok();
        let (health, members) = (self.health(), self.ledger.members());
        let book = self.replica.world.read().state.nodes.clone();
        let broken = self.link.iter().flat_map(Link::peers).filter(|(_, state)| *state != PeerState::Connected);
        ClusterView {
            id: health.id,
            pid: std::process::id(),
            version: health.version,
            format: health.format,
            quorum,
            leader: self.ledger.leader(),
            term: self.ledger.term(),
            applied: self.ledger.applied(),
            voters: members.voters.into_iter().collect(),
            learners: members.learners.into_iter().collect(),
            book: book.into_iter().map(|(id, n)| NodeAddress { id, name: n.name, link: n.link, url: n.url }).collect(),
            broken_links: broken.map(|(id, state)| (id, state.to_string())).collect(),
        }
    }

    /// Makes this node the only voter of a new cluster, unless it has one.
    pub async fn found(&self) -> Result<()> {
        self.ledger.initialize().await.map_err(not_now)
    }

    /// Adds a running node as a learner, and once it has caught up lets it work. For a member, updates its addresses.
    pub async fn admit(&self, NodeAddress { id, name, link, url }: NodeAddress) -> Result<()> {
        if !self.ledger.members().contains(id) {
            self.ledger.add_learner(id).await.map_err(not_now)?;
        }
        self.write(Op::Register { id, node: starling_core::Node { name, link, url } }, None).await.map(drop)
    }

    /// Makes exactly these members the voters, once they hold everything that the old ones vouched for.
    pub async fn appoint(&self, voters: BTreeSet<NodeId>) -> Result<()> {
        self.have_all_hold(&voters).await?;
        self.ledger.set_voters(voters.clone()).await.map_err(not_now)?;
        // What was pushed in between was acknowledged by the old voters.
        self.have_all_hold(&voters).await
    }

    /// Takes a node out of the cluster. Workers that it still has move at once, so stop it first.
    pub async fn dismiss(&self, id: NodeId) -> Result<()> {
        if id == self.id() {
            return Err(Code::Invalid.because("A node cannot remove itself.", "Ask another node."));
        }
        self.ledger.remove(id).await.map_err(not_now)?;
        self.write(Op::Forget { id }, None).await.map(drop)
    }

    async fn have_all_hold(&self, nodes: &BTreeSet<NodeId>) -> Result<()> {
        let mut holding = Vec::new();
        for &id in nodes {
            let here = id == self.id();
            holding.push(if here { self.hold_all().boxed() } else { self.ask(id, &Request::HoldAll, SLOW).boxed() });
        }
        futures::future::try_join_all(holding).await.map(drop)
    }

    /// Fetches every run's objects, and the newest version of its files.
    pub(crate) async fn hold_all(&self) -> Result<()> {
        self.catch_up().await?;
        let runs: Vec<RunId> = self.replica.world.read().state.runs.keys().cloned().collect();
        for run in runs {
            match self.hold(&run).await {
                Err(refusal) if self.view(&run, |_| ()).is_ok() => {
                    let message = format!("Node {} cannot fetch run {run}: {}", self.config.name, refusal.message);
                    return Err(Code::Unavailable.because(message, "Try again, or `starling rm` that run."));
                }
                // It is held, or was removed meanwhile.
                _ => {}
            }
        }
        Ok(())
    }

    async fn hold(&self, run: &RunId) -> Result<()> {
        self.obtain_all(run).await?;
        let files = self.view(run, |view| {
            let workers = view.run.members.iter().filter(|(_, member)| member.kind == Kind::Worker);
            let files = workers.map(|(name, _)| File::Checkpoint(name.clone())).chain([
                File::Keys,
                File::Copies,
                File::Webhook,
            ]);
            if view.run.phase.is_over() { Vec::new() } else { files.collect() }
        })?;
        for file in files {
            self.refresh_file(run, &file).await?;
        }
        Ok(())
    }
}
