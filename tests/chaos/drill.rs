//! `starling cluster drill`, on nodes of this machine.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::Value;
use starling_api::ClusterStatus;
use starling_lab::rig::{Rig, Signal, eventually, signal};

use crate::{STARLING, processes};

async fn cluster() -> Result<Rig> {
    let rig = Rig::empty(STARLING)?;
    rig.starling(&["cluster", "up", "--local", "3"]).await?;
    Ok(rig)
}

async fn assert_as_before(rig: &Rig) -> Result<()> {
    let cluster: ClusterStatus = rig.json(&["cluster", "status"]).await?;
    assert!(cluster.nodes.iter().all(|node| node.healthy), "{cluster:?}");
    assert!(rig.attempt(&["status", "--cluster", "local"]).await?.complaint()?.contains("has no run"));
    Ok(())
}

#[tokio::test]
async fn a_drill_needs_consent_and_gives_a_verdict() -> Result<()> {
    let rig = cluster().await?;
    assert!(rig.attempt(&["cluster", "drill"]).await?.complaint()?.contains("--yes"));
    let verdict: Value = rig.json(&["cluster", "drill", "--yes", "--faults", "3", "--seed", "1"]).await?;
    assert_eq!(verdict["timeline"].as_array().map(Vec::len), Some(3));
    assert!(verdict["rulings"][0]["checked"].as_u64() > Some(0));
    assert_as_before(&rig).await
}

#[tokio::test]
async fn an_interrupted_drill_heals() -> Result<()> {
    let rig = cluster().await?;
    let drill = rig.command(&["cluster", "drill", "--yes", "--faults", "100"]).stderr(Stdio::piped()).spawn()?;
    let is_stopped = |pid: i32| processes::status(pid, "State").is_some_and(|state| state.contains("stopped"));
    eventually("a node is paused", async || Ok(rig.nodes().into_iter().find(|(_, pid)| is_stopped(*pid)))).await?;
    signal(drill.id().context("it has ended")? as i32, Signal::INT)?;
    let ended = drill.wait_with_output().await?;
    assert!(!ended.status.success() && String::from_utf8_lossy(&ended.stderr).contains("Interrupted."), "{ended:?}");
    assert_as_before(&rig).await
}
