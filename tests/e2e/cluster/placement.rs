//! Which node a worker lives on, as nodes die, come and go.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;
use starling_api::{Status, WorkerStatus};
use starling_lab::rig::{Rig, eventually};

use super::{ON_CLUSTER, dir_of, kill, up};
use crate::{STARLING, nodes::*};

fn nodes_at_work(status: &Status) -> BTreeSet<&str> {
    let working = status.workers.iter().filter(|worker| !worker.guest && worker.state == "working");
    working.map(|worker| worker.node.as_str()).collect()
}

/// Leaves a file uncommitted, a claim and its token. Later turns stay busy; the first on another node tells all.
const MOVER: &str = r#"#!/bin/sh
prompt=$(cat)
if [ ! -f draft.txt ]; then
    echo "half a thought" >draft.txt
    touch "$HOME/was-here"
    starling tool claim --scope "the parser"
    exit
fi
if [ -f "$HOME/was-here" ]; then
    echo "$STARLING_TOKEN" >"$HOME/token"
else
    starling tool board_write --type FACT --text "moved with $(cat draft.txt)" --detail "$prompt"
fi
sleep 600
"#;

#[tokio::test]
async fn promise_5_a_moved_worker_keeps_its_work_and_its_old_token_is_refused() -> Result<()> {
    let rig = Rig::with(STARLING, &[("turn.sh", MOVER)]).await?;
    let cluster = up(&rig, 3).await?;
    let run = rig.start(&team(1), &ON_CLUSTER).await?.run;
    let home =
        rig.status_when("w1 is placed", |status| !status.workers[0].node.is_empty()).await?.workers.remove(0).node;
    let file = dir_of(&rig, &home).join(format!("runs/{run}/workers/w1/home/token"));
    let read =
        async || Ok(std::fs::read_to_string(&file).ok().and_then(|line| Some(line.strip_suffix('\n')?.to_owned())));
    let token = eventually("its second turn begins", read).await?;
    let (old, others): (Vec<_>, Vec<_>) = cluster.nodes.iter().partition(|node| node.name == home);
    let ann = through(&rig, &rig.caller("ann").await?, others[0])?;
    ann.client.with_token(&token).tool("board_write", &json!({ "type": "FACT", "text": "its token works" })).await?;
    ann.call("send", json!({ "to": "w1", "text": "mind the commas" })).await?;
    kill(&rig, old[0]).await?;

    eventually("it works again", async || Ok(has_note(&ann, "moved with half a thought").await?.then_some(()))).await?;
    let label = ann.call("board_grep", json!({ "query": "moved" })).await?["notes"][0]["label"].clone();
    let prompt = ann.call("board_unfold", json!({ "labels": [label] })).await?.to_string();
    assert!(["interrupted", "the parser", "mind the commas"].iter().all(|words| prompt.contains(words)), "{prompt}");
    let worker = &rig.status().await?.workers[0];
    assert!(worker.node != home && worker.claims == ["the parser"], "{worker:?}");
    let late = json!({ "type": "FACT", "text": "from the old one" });
    let answer = ann.client.with_token(&token).tool("board_write", &late).await;
    std::assert_matches!(&answer, Err(starling_api::Error::Refused(why)) if why.code == "unauthorized");
    Ok(())
}

#[tokio::test]
async fn a_node_that_lacks_the_agent_is_named_and_gets_no_work() -> Result<()> {
    let mut rig = Rig::with(STARLING, &[("bin/own-agent", "#!/bin/sh\nsleep 600\n")]).await?;
    let bin = rig.dir().join("bin");
    std::fs::rename(rig.repo.path.join("bin"), &bin)?;
    rig.repo.commit("Move the agent out", &[]).await?;
    let path = format!("{}:{}", bin.display(), std::env::var("PATH")?);
    rig.env.insert("PATH".into(), path);
    up(&rig, 2).await?;
    rig.env.remove("PATH");
    up(&rig, 3).await?;
    let settings = format!("team.workers = 4\nagents.own.command = ['own-agent']\nsandbox.read = [{bin:?}]");
    rig.start(&settings, &ON_CLUSTER).await?;
    let is_settled = |status: &Status| status.nodes.len() == 3 && status.workers.iter().all(|w| w.state == "working");
    let status = rig.status_when("all four work", is_settled).await?;
    assert!(nodes_at_work(&status).is_subset(&["n1", "n2"].into()), "{status:?}");
    let names_it = |line: &str| line.contains("n3") && line.contains("needs the program own-agent");
    eventually("n3 is named", async || Ok(rig.starling(&["status"]).await?.lines().any(names_it).then_some(()))).await
}

#[tokio::test]
async fn a_team_scales_and_goes_on_while_the_cluster_stops_grows_and_shrinks() -> Result<()> {
    let rig = Rig::with(STARLING, &[TWO_HALVES]).await?;
    up(&rig, 1).await?;
    rig.start(&team(1), &ON_CLUSTER).await?;
    rig.status_when("w1 lands", |status| status.changes.landed == 1).await?;
    let grown = up(&rig, 4).await?;
    assert_eq!(grown.nodes.iter().filter(|node| node.voter).count(), 3);
    rig.status_when("all nodes are fit", |status| status.nodes.iter().filter(|n| n.slots > 0).count() == 4).await?;
    rig.starling(&["scale", "4"]).await?;
    rig.status_when("each node has one", |status| status.changes.landed == 4 && nodes_at_work(status).len() == 4)
        .await?;

    rig.starling(&["cluster", "down"]).await?;
    assert_eq!(rig.nodes(), []);
    up(&rig, 2).await?;
    assert_eq!(rig.nodes().len(), 2);
    let is_back = |worker: &WorkerStatus| worker.state == "working" && ["n1", "n2"].contains(&&*worker.node);
    rig.status_when("all work again, on the nodes that are left", |status| status.workers.iter().all(is_back)).await?;
    finish_halves(&rig, &rig.caller("ann").await?, 4).await.map(drop)
}
