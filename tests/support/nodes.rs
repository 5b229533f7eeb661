//! What the suites with several nodes share: callers on a chosen node, and a small scripted team.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use starling_api::{ClusterStatus, Invitation, NodeStatus, RunState, Status};
use starling_lab::rig::{Guest, Rig};

/// Each worker lands one file, waits for the note `halfway`, lands another and is done. A turn may be repeated.
pub const TWO_HALVES: (&str, &str) = (
    "turn.sh",
    r#"#!/bin/sh
land() {
    echo "$1" >"$STARLING_WORKER-$1.txt"
    git add -A
    if git commit -qm "Add the $1 half"; then starling tool submit --summary "The $1 half of $STARLING_WORKER"; fi
}
land first
until starling tool board_read --types FACT | grep -q halfway; do sleep 1; done
land second
starling tool done
"#,
);

/// Settings for a team whose agent is `turn.sh`.
pub fn team(workers: usize) -> String {
    format!("team.workers = {workers}\nteam.agent = 'script'\nagents.script.command = ['./turn.sh']\n")
}

pub fn leader(cluster: &ClusterStatus) -> Result<&NodeStatus> {
    cluster.nodes.iter().find(|node| node.leader).context("there is no leader")
}

/// The same guest, with its tools and its git remote on this node.
pub fn through(rig: &Rig, guest: &Guest, node: &NodeStatus) -> Result<Guest> {
    let old = &guest.invitation;
    let git_url = old.git_url.replace(&old.url, &node.url);
    let invitation = Invitation { url: node.url.clone(), git_url, ..old.clone() };
    let authority = node.url.starts_with("https").then(|| rig.state().join("clusters/hosts/ca.pem"));
    Guest::new(invitation, authority, guest.clone.clone())
}

/// Main as stock git fetches it from the guest's node.
pub async fn fetch_main(guest: &Guest) -> Result<String> {
    guest.clone.git(&["fetch", "-q", &guest.invitation.git_url, "main"]).await?;
    guest.clone.git(&["rev-parse", "FETCH_HEAD"]).await
}

pub async fn note(guest: &Guest, text: &str) -> Result<Value> {
    guest.call("board_write", json!({ "type": "FACT", "text": text })).await
}

pub async fn has_note(guest: &Guest, text: &str) -> Result<bool> {
    let found = guest.call("board_grep", json!({ "query": text })).await?;
    Ok(found["notes"].as_array().is_some_and(|notes| notes.iter().any(|note| note["text"] == text)))
}

/// Lets a team of [`TWO_HALVES`] finish, and checks that the owner gets both files of every worker.
pub async fn finish_halves(rig: &Rig, guest: &Guest, workers: usize) -> Result<Status> {
    note(guest, "halfway").await?;
    let is_through = |status: &Status| {
        status.changes.queued == 0 && status.workers.iter().all(|worker| worker.guest || worker.state == "done")
    };
    rig.status_when("every worker is done", is_through).await?;
    rig.starling(&["finish"]).await?;
    let status = rig.status_when("the run ends", |status| status.state == RunState::Finished).await?;
    let files = rig.repo.git(&["ls-tree", "--name-only", &format!("starling/{}", status.run)]).await?;
    for (worker, half) in (1..=workers).flat_map(|worker| [(worker, "first"), (worker, "second")]) {
        assert!(files.lines().any(|file| file == format!("w{worker}-{half}.txt")), "w{worker} {half}: {files}");
    }
    Ok(status)
}
