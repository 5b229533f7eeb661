//! What holds when nodes die: with a majority left, and without.

use anyhow::{Context, Result};
use serde_json::json;
use starling_api::{ClusterStatus, RunState};

use super::{kill, scene, up};
use crate::nodes::*;

#[tokio::test]
async fn promise_1_what_was_acknowledged_survives_the_leader_and_a_restart_of_all() -> Result<()> {
    let (rig, cluster, ann) = scene().await?;
    let (first, bob) = (leader(&cluster)?, rig.caller("bob").await?);
    let at_leader = through(&rig, &ann, first)?;
    note(&at_leader, "before").await?;
    at_leader.call("claim", json!({ "scope": "parser" })).await?;
    at_leader.call("send", json!({ "to": "bob", "text": "hello" })).await?;
    let change = at_leader.submit("Add a", &[("a.txt", "a")]).await?;
    kill(&rig, first).await?;

    let ann = through(&rig, &ann, cluster.nodes.iter().find(|node| !node.leader).context("no follower")?)?;
    note(&ann, "after").await?;
    assert_eq!(ann.fate(change).await?["state"], "landed");
    let degraded: ClusterStatus = rig.json(&["cluster", "status"]).await?;
    assert_ne!(leader(&degraded)?.name, first.name);
    for node in degraded.nodes.iter().filter(|node| node.name != first.name) {
        kill(&rig, node).await?;
    }
    assert!(rig.attempt(&["status"]).await?.complaint()?.contains("No node of cluster local answers"));

    for (node, old) in up(&rig, 3).await?.nodes.iter().zip(&cluster.nodes) {
        assert_eq!((node.id, &node.url), (old.id, &old.url));
        let (ann, bob) = (through(&rig, &ann, node)?, through(&rig, &bob, node)?);
        assert!(has_note(&ann, "before").await? && has_note(&ann, "after").await?);
        assert_eq!(bob.call("claim", json!({ "scope": "parser" })).await?["holder"], "ann");
        assert!(bob.call("messages", json!({ "with": "ann" })).await?.to_string().contains("hello"));
        ann.clone.git(&["cat-file", "-e", &format!("{}:a.txt", fetch_main(&ann).await?)]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn promise_2_without_a_quorum_writes_and_the_health_check_fail() -> Result<()> {
    let (rig, cluster, ann) = scene().await?;
    let ann = through(&rig, &ann, leader(&cluster)?)?;
    for node in cluster.nodes.iter().filter(|node| !node.leader) {
        kill(&rig, node).await?;
    }
    let write = async || {
        let request = ann.client.request(reqwest::Method::POST, "tools/board_write").header("idempotency-key", "k");
        request.json(&json!({ "type": "FACT", "text": "retried" })).send().await
    };
    let refused = write().await?;
    assert_eq!(refused.status(), 503);
    assert!(refused.text().await?.contains("no quorum"));
    assert!(ann.client.health().await.is_err());
    assert!(rig.starling(&["cluster", "status"]).await?.contains("no quorum"));
    let status = rig.status().await?;
    assert_eq!(status.state, RunState::Running, "the owner can still look");
    assert!(status.alerts[0].contains("no quorum"), "{status:?}");

    up(&rig, 3).await?;
    assert_eq!(write().await?.status(), 200);
    assert_eq!(ann.call("board_grep", json!({ "query": "retried" })).await?["total"], 1);
    Ok(())
}
