//! Clusters brought up from an inventory, through real sshd, on hosts that are network namespaces.
//!
//! Needs root, openssh-server and iproute2. The ignored tests are the full pass, which `.ci/suite` adds.
//! With `--nocapture` they print the figures of `docs/cluster.md`.

mod network;
#[path = "../support/nodes.rs"]
mod nodes;
mod upkeep;

use std::{collections::BTreeSet, time::Instant};

use anyhow::{Context, Result};
use network::{Network, isolated};
use nodes::*;
use serde_json::json;
use starling_api::{ClusterStatus, Status};
use starling_lab::rig::eventually;

const STARLING: &str = env!("CARGO_BIN_EXE_starling-under-test");
const ON_CLUSTER: [&str; 2] = ["--cluster", "hosts"];

#[test]
fn promise_1_a_run_outlives_the_host_of_its_leader() -> Result<()> {
    isolated(async {
        let network = Network::of(3, &[TWO_HALVES]).await?;
        let (rig, cluster) = (&network.rig, network.up(1..=3, "").await?);
        rig.start(&team(4), &[&ON_CLUSTER[..], &["--check", "sleep 1", "--workers", "0"]].concat()).await?;
        rig.status_when("all nodes are fit", |status| status.nodes.iter().filter(|n| n.slots > 0).count() == 3).await?;
        rig.starling(&["scale", "4"]).await?;
        let (ann, bob) = (rig.guest("ann").await?, rig.caller("bob").await?);
        let status = rig.status_when("the first halves land", |status| status.changes.landed == 4).await?;
        let doomed = leader(&cluster)?;
        assert!(status.workers.iter().any(|worker| !worker.guest && worker.node == doomed.name), "{status:?}");

        let (at_leader, mut changes) = (through(rig, &ann, doomed)?, Vec::new());
        for round in 0..3 {
            note(&at_leader, &format!("note {round}")).await?;
            at_leader.call("send", json!({ "to": "bob", "text": format!("message {round}") })).await?;
            changes.push(at_leader.submit("Add a file", &[(&format!("ann-{round}.txt"), "text")]).await?);
        }
        let ann = through(rig, &ann, cluster.nodes.iter().find(|node| !node.leader).context("no follower")?)?;
        let lost_at = Instant::now();
        network.power_off(&doomed.name).await?;
        note(&ann, "note 3").await?;
        eprintln!("a write was acknowledged {:.1?} after the leader's host was lost", lost_at.elapsed());
        let has_moved = |status: &Status| {
            status.workers.iter().all(|worker| worker.guest || worker.node != doomed.name && worker.state == "working")
        };
        rig.status_when("its workers work elsewhere", has_moved).await?;
        eprintln!("its workers worked again after {:.1?}", lost_at.elapsed());

        let bob = through(rig, &bob, cluster.nodes.iter().find(|node| !node.leader).context("no follower")?)?;
        let mut heard = String::new();
        let has_all = async || {
            heard += &bob.client.inbox_text().await?;
            Ok((0..3).all(|round| heard.contains(&format!("message {round}"))).then_some(()))
        };
        eventually("bob has every message", has_all).await?;
        let main = finish_halves(rig, &ann, 4).await?.main;

        network.boot(&doomed.name).await?;
        for node in network.up(1..=3, "").await?.nodes {
            let ann = through(rig, &ann, &node)?;
            assert_eq!(fetch_main(&ann).await?, main);
            for round in 0..4 {
                assert!(has_note(&ann, &format!("note {round}")).await?);
            }
            for change in &changes {
                assert_eq!(ann.fate(*change).await?["state"], "landed");
            }
        }
        rig.starling(&["cluster", "down"]).await?;
        assert!(rig.json::<ClusterStatus>(&["cluster", "status"]).await?.nodes.iter().all(|node| node.pid.is_none()));
        Ok(())
    })
}

#[test]
#[ignore = "the full pass"]
fn a_drill_kills_pauses_and_restarts_nodes_through_ssh() -> Result<()> {
    isolated(async {
        let network = Network::of(3, &[TWO_HALVES]).await?;
        network.up(1..=3, "").await?;
        let drill = ["cluster", "drill", "--yes", "--faults", "3", "--seed", "1"];
        let verdict: serde_json::Value = network.rig.json(&drill).await?;
        assert_eq!(verdict["timeline"].as_array().map(Vec::len), Some(3));
        assert!(network.rig.json::<ClusterStatus>(&["cluster", "status"]).await?.nodes.iter().all(|node| node.healthy));
        Ok(())
    })
}

#[test]
#[ignore = "the full pass"]
fn sixteen_nodes_form_and_run_a_team() -> Result<()> {
    isolated(async {
        let network = Network::of(16, &[TWO_HALVES]).await?;
        let (rig, since) = (&network.rig, Instant::now());
        // Sixteen copies of a debug build through ssh would take longer than all the rest.
        std::fs::write(rig.dir().join("prepare.sh"), format!("ln -sf '{STARLING}' starling"))?;
        let cluster = network.up(1..=16, "prepare = 'prepare.sh'").await?;
        eprintln!("16 nodes formed in {:.1?}", since.elapsed());
        assert_eq!(cluster.nodes.iter().filter(|node| node.voter).count(), 5);
        let since = Instant::now();
        rig.start(&team(16), &ON_CLUSTER).await?;
        let status = rig.status_when("the first halves land", |status| status.changes.landed == 16).await?;
        assert_eq!(status.workers.iter().map(|worker| &worker.node).collect::<BTreeSet<_>>().len(), 16);
        let ann = rig.guest("ann").await?;
        let main = finish_halves(rig, &ann, 16).await?.main;
        eprintln!("16 workers landed 32 changes in {:.1?}", since.elapsed());
        for node in &cluster.nodes {
            assert_eq!(fetch_main(&through(rig, &ann, node)?).await?, main);
        }
        Ok(())
    })
}
