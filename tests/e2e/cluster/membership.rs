//! Removing nodes, replacing those whose disks are gone, and repairing a cluster that lost its majority.

use anyhow::{Context, Result};
use starling_lab::rig::{Ran, eventually};

use super::{ON_CLUSTER, dir_of, kill, scene, up};
use crate::{GUESTS_ONLY, nodes::*, support::owner};

#[tokio::test]
async fn nodes_with_a_lost_or_damaged_disk_are_replaced_until_no_first_one_is_left() -> Result<()> {
    let (rig, first, ann) = scene().await?;
    note(&ann, "early").await?;
    // Too large for one chunk between nodes, even when compressed.
    let noise: String = (0..50_000_u64).map(|n| format!("{:x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    let change = ann.submit("Add a", &[("a.txt", &noise)]).await?;
    assert_eq!(ann.fate(change).await?["state"], "landed");

    // While it runs, so that it must notice by itself.
    std::fs::rename(dir_of(&rig, "n1"), rig.dir().join("gone"))?;
    let n1 = through(&rig, &ann, &first.nodes[0])?;
    eventually("it stops", async || Ok(n1.client.health().await.is_err().then_some(()))).await?;
    kill(&rig, &up(&rig, 3).await?.nodes[1]).await?;
    std::fs::remove_dir_all(dir_of(&rig, "n2").join("ledger"))?;
    let restart = rig.attempt(&["node", "--dir", &dir_of(&rig, "n2").to_string_lossy()]).await?;
    assert!(restart.complaint()?.contains("the ledger is missing"));
    let second = up(&rig, 3).await?;
    kill(&rig, &second.nodes[0]).await?;
    std::fs::write(dir_of(&rig, "n1").join("ledger/log/db"), "not a log")?;
    assert_ne!(up(&rig, 3).await?.nodes[0].id, second.nodes[0].id, "it has forgotten its vote");
    rig.starling(&["cluster", "down"]).await?;
    std::fs::write(dir_of(&rig, "n3").join("ledger/snapshot"), "not a snapshot")?;

    for (node, old) in up(&rig, 3).await?.nodes.iter().zip(&first.nodes) {
        assert!(node.id != old.id && node.url == old.url && node.voter, "{node:?}");
        let ann = through(&rig, &ann, node)?;
        assert!(has_note(&ann, "early").await?);
        ann.clone.git(&["cat-file", "-e", &format!("{}:a.txt", fetch_main(&ann).await?)]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn repair_goes_on_from_a_surviving_follower() -> Result<()> {
    repair_goes_on_from_the_one_survivor(false).await
}

#[tokio::test]
async fn repair_goes_on_from_a_surviving_leader_that_has_not_noticed_yet() -> Result<()> {
    repair_goes_on_from_the_one_survivor(true).await
}

async fn repair_goes_on_from_the_one_survivor(is_leader: bool) -> Result<()> {
    let (rig, cluster, ann) = scene().await?;
    let ann = through(&rig, &ann, &cluster.nodes[2])?;
    note(&ann, "kept").await?;
    rig.starling(&["cluster", "down"]).await?;
    assert!(rig.attempt(&["cluster", "repair", "n3"]).await?.complaint()?.contains("needs no repair"));
    let cluster = up(&rig, 3).await?;
    let survivor = cluster.nodes.iter().find(|node| node.leader == is_leader).context("no such node")?;
    let lost: Vec<_> = cluster.nodes.iter().filter(|node| node.name != survivor.name).collect();
    let main = fetch_main(&through(&rig, &ann, survivor)?).await?;
    for node in &lost {
        kill(&rig, node).await?;
        std::fs::remove_dir_all(dir_of(&rig, &node.name))?;
    }
    if !is_leader {
        assert!(rig.attempt(&["cluster", "up"]).await?.complaint()?.contains("starling cluster repair"));
        assert!(rig.attempt(&["cluster", "repair", &lost[0].name]).await?.complaint()?.contains("has no ledger"));
    }
    rig.starling(&["cluster", "repair", &survivor.name]).await?;
    let grown = up(&rig, 3).await?;
    let ann = through(&rig, &ann, grown.nodes.iter().find(|node| node.id != survivor.id).context("no new node")?)?;
    note(&ann, "new").await?;
    assert!(has_note(&ann, "kept").await?);
    assert_eq!(fetch_main(&ann).await?, main);
    Ok(())
}

#[tokio::test]
async fn a_removed_node_keeps_no_webhook() -> Result<()> {
    let (mut rig, hook) = (owner().await?, std::net::TcpListener::bind("127.0.0.1:0")?);
    rig.env.insert("STARLING_WEBHOOK".into(), format!("http://{}/hush-hush", hook.local_addr()?));
    up(&rig, 3).await?;
    rig.start(GUESTS_ONLY, &ON_CLUSTER).await?;
    let holders = async || {
        let mut search = rig.repo.command("grep", &["-rl", "--include=webhook", "hush-hush"]);
        search.args([dir_of(&rig, "n2"), dir_of(&rig, "n3")]);
        anyhow::Ok(Ran::of(search).await?.stdout)
    };
    assert_ne!(holders().await?, "", "a majority has it");
    up(&rig, 1).await?;
    assert_eq!(holders().await?, "");
    Ok(())
}
