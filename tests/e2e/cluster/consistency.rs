//! Callers on different nodes see one run.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde_json::json;
use starling_api::{Answer, Client};
use starling_lab::rig::{Guest, Ran, Signal, eventually, signal};
use tokio::task::JoinSet;

use super::{dir_of, kill, scene, up};
use crate::nodes::*;

#[tokio::test]
async fn any_node_shows_what_was_written_or_landed_through_another() -> Result<()> {
    let (rig, cluster, ann) = scene().await?;
    let anns: Vec<Guest> = cluster.nodes.iter().map(|node| through(&rig, &ann, node)).collect::<Result<_>>()?;
    for round in 0..30 {
        note(&anns[round % 3], &format!("round {round}")).await?;
        assert!(has_note(&anns[(round + 1 + round / 3) % 3], &format!("round {round}")).await?);
    }
    for (round, writer) in anns.iter().enumerate() {
        writer.clone.git(&["remote", "set-url", "origin", &writer.invitation.git_url]).await?;
        let change = writer.submit("Add a file", &[(&format!("{round}.txt"), "text")]).await?;
        assert_eq!(writer.fate(change).await?["state"], "landed");
        let main = fetch_main(&anns[(round + 1) % 3]).await?;
        ann.clone.git(&["cat-file", "-e", &format!("{main}:{round}.txt")]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn promise_6_messages_cross_nodes_in_order() -> Result<()> {
    let (rig, cluster, ann) = scene().await?;
    let (bob, mut seen) = (rig.caller("bob").await?, HashSet::new());
    for round in 0..9 {
        let (from, to) = (&cluster.nodes[round % 3], &cluster.nodes[round / 3]);
        let texts = [format!("first of {round}"), format!("second of {round}")];
        for text in &texts {
            through(&rig, &ann, from)?.call("send", json!({ "to": "bob", "text": text })).await?;
        }
        let (bob, mut messages) = (through(&rig, &bob, to)?, Vec::new());
        let both = async || {
            let inbox = bob.client.tool("board_read", &json!({})).await?.inbox;
            messages.extend(inbox.into_iter().filter(|item| item.kind == "message" && seen.insert(item.id.clone())));
            Ok((messages.len() >= 2).then_some(()))
        };
        eventually("both arrive", both).await?;
        assert_eq!(messages.len(), 2, "{messages:?}");
        assert!(messages.iter().zip(&texts).all(|(item, text)| item.text.contains(text)), "{messages:?}");
    }
    Ok(())
}

#[tokio::test]
async fn promise_6_a_retry_gets_its_lost_messages_while_the_node_with_the_inbox_is_silent() -> Result<()> {
    let (rig, cluster, ann) = scene().await?;
    let bob = rig.caller("bob").await?;
    let (home, other) = cluster.nodes.iter().partition::<Vec<_>, _>(|node| node.url == bob.invitation.url);
    let (bob, home_pid) = (through(&rig, &bob, other[0])?, home[0].pid.context("it is not running")?);
    let messages = async |key: u32| {
        let request = bob.client.request(reqwest::Method::POST, "tools/board_read").header("idempotency-key", key);
        let answer = request.json(&json!({})).send().await?.json::<Answer>().await.ok();
        anyhow::Ok(answer.map(|answer| answer.inbox.into_iter().find(|item| item.kind == "message")))
    };
    ann.call("send", json!({ "to": "bob", "text": "hello" })).await?;
    let mut key = 0;
    let lost = eventually("it arrives", async || {
        key += 1;
        Ok(messages(key).await?.flatten())
    });
    let lost = lost.await?;

    signal(home_pid, Signal::STOP)?;
    let retried = eventually("the retry is answered", async || messages(key).await).await?;
    signal(home_pid, Signal::CONT)?;
    let again = match retried {
        Some(again) => again,
        None => eventually("a later result has it", async || Ok(messages(rand::random()).await?.flatten())).await?,
    };
    assert_eq!((again.id, again.repeat), (lost.id, true));
    Ok(())
}

/// A node that is killed forgets the last entries that it had applied. An older copy of its ledger makes sure of that.
#[tokio::test]
async fn promise_6_a_node_that_restarts_behind_the_others_marks_a_repeat() -> Result<()> {
    let (rig, cluster, ann) = scene().await?;
    let bob = rig.caller("bob").await?;
    let at = cluster.nodes.iter().position(|node| node.url == bob.invitation.url).context("bob is on no node")?;
    let home = &cluster.nodes[at];
    let in_home = async |script: &str| {
        let mut command = tokio::process::Command::new("sh");
        command.args(["-ec", script]).current_dir(dir_of(&rig, &home.name));
        Ran::of(command).await?.output()
    };
    let next_message = async || {
        let inbox = bob.client.tool("board_read", &json!({})).await?.inbox;
        Ok(inbox.into_iter().find(|item| item.kind == "message"))
    };
    note(&bob, "I am here").await?;
    kill(&rig, home).await?;
    in_home("cp -r ledger older").await?;
    let cluster = up(&rig, 3).await?;
    ann.call("send", json!({ "to": "bob", "text": "hello" })).await?;
    let first = eventually("it arrives", next_message).await?;

    kill(&rig, &cluster.nodes[at]).await?;
    in_home("rm -r ledger; mv older ledger").await?;
    up(&rig, 3).await?;
    let again = eventually("it arrives again", next_message).await?;
    assert_eq!((again.id, again.repeat), (first.id, true));
    Ok(())
}

#[tokio::test]
async fn of_a_thousand_racers_on_three_nodes_one_gets_the_claim() -> Result<()> {
    let (rig, cluster, _) = scene().await?;
    let (run, config) = (rig.status().await?.run, starling_node::NodeConfig::load(&dir_of(&rig, "n1"))?);
    let owners = cluster.nodes.iter().map(|node| Client::new(&node.url, &config.owner_token(), None));
    let owners: Vec<Client> = owners.collect::<Result<_, _>>()?;
    let mut racers = Vec::new();
    for batch in 0..20 {
        let mut invited = JoinSet::new();
        for (number, owner) in (batch * 50..(batch + 1) * 50).zip(owners.iter().cloned().cycle()) {
            let run = run.clone();
            invited.spawn(async move {
                anyhow::Ok(owner.with_token(&owner.invite(&run, &format!("racer{number}")).await?.token))
            });
        }
        racers.extend(invited.join_all().await.into_iter().collect::<Result<Vec<_>>>()?);
    }
    let race = racers.into_iter().map(|racer| async move { racer.tool("claim", &json!({ "scope": "prize" })).await });
    let answers: Vec<_> = race.collect::<JoinSet<_>>().join_all().await.into_iter().collect::<Result<_, _>>()?;
    assert_eq!(answers.iter().filter(|answer| answer.result["granted"] == true).count(), 1);
    let losers = answers.iter().filter(|answer| answer.result["granted"] == false);
    let holders: Vec<_> = losers.map(|answer| answer.result["holder"].as_str()).collect();
    assert!(holders.len() == 999 && holders.iter().all(|holder| holder.is_some() && *holder == holders[0]));
    Ok(())
}
