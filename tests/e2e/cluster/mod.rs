//! Several nodes on this machine: real processes, linked by mutual TLS on loopback.

mod consistency;
mod membership;
mod placement;
mod quorum;

use std::path::PathBuf;

use anyhow::{Context, Result};
use starling_api::{ClusterStatus, NodeStatus};
use starling_lab::rig::{Guest, Rig, Signal, eventually, signal};

use crate::{GUESTS_ONLY, STARLING};

const ON_CLUSTER: [&str; 2] = ["--cluster", "local"];

async fn up(rig: &Rig, nodes: usize) -> Result<ClusterStatus> {
    let cluster = rig.cluster_up(&["--local", &nodes.to_string()]).await?;
    assert_eq!(cluster.nodes.len(), nodes, "{cluster:?}");
    Ok(cluster)
}

/// Three nodes, a run of guests, and the guest ann.
async fn scene() -> Result<(Rig, ClusterStatus, Guest)> {
    let rig = Rig::with(STARLING, &[("README", "")]).await?;
    let cluster = up(&rig, 3).await?;
    rig.start(GUESTS_ONLY, &ON_CLUSTER).await?;
    let ann = rig.guest("ann").await?;
    Ok((rig, cluster, ann))
}

fn dir_of(rig: &Rig, node: &str) -> PathBuf {
    rig.state().join("clusters/local").join(node)
}

async fn kill(rig: &Rig, node: &NodeStatus) -> Result<()> {
    let pid = node.pid.context("it is not running")?;
    signal(pid, Signal::KILL)?;
    eventually("it is gone", async || Ok(rig.nodes().iter().all(|(_, running)| *running != pid).then_some(()))).await
}
