//! The team's tools through the official MCP SDK's client.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use starling_lab::rig::{Ran, Rig};

use crate::{STARLING, path};

#[tokio::test]
async fn the_official_client_lists_and_calls_every_tool() -> Result<()> {
    let rig = Rig::with(STARLING, &[("README", "")]).await?;
    rig.start("team.workers = 0\nqueue.review = ['*.txt']", &[]).await?;
    let (ann, bob) = (rig.guest("ann").await?, rig.guest("bob").await?);
    let held = bob.submit("Add b", &[("b.txt", "b")]).await?;
    ann.clone.commit("Add a", &[("a.md", "a")]).await?;
    ann.clone.git(&["push", "-q", "origin", "HEAD:refs/heads/ann/work"]).await?;
    let calls = [
        ("context", json!({}), "Reach the goal."),
        ("board_write", json!({ "type": "FACT", "text": "It is round.", "detail": "Quite round." }), "n1"),
        ("board_read", json!({}), "It is round."),
        ("board_grep", json!({ "query": "round&it" }), "1 of 1"),
        ("board_unfold", json!({ "labels": ["n1"] }), "Quite round."),
        ("claim", json!({ "scope": "a", "paths": ["a.md"] }), "Granted as n2"),
        ("release", json!({ "label": "n2" }), "Released"),
        ("send", json!({ "to": "bob", "text": "Hello." }), "Sent to bob"),
        ("messages", json!({ "with": "bob" }), "Hello."),
        ("issue", json!({ "action": "open", "title": "Square it" }), "Square it"),
        ("change", json!({ "id": held }), "Add b"),
        ("review", json!({ "change": held, "verdict": "approve" }), "Recorded"),
        ("submit", json!({ "summary": "Add a", "branch": "ann/work" }), "Change 2"),
        ("wait", json!({ "seconds": 30 }), "landed"),
        ("done", json!({}), "parked"),
    ];

    let path = path()?;
    let modules = std::env::split_paths(&path).find(|dir| dir.ends_with("node_modules/.bin"));
    let mut client = rig.repo.command("sh", &["-c", "exec node -e \"$0\"", include_str!("mcp-client.js")]);
    client.env("PATH", &path).env("NODE_PATH", modules.context("no node_modules/.bin is listed")?.join(".."));
    client
        .env("URL", &ann.invitation.mcp_url)
        .env("TOKEN", &ann.invitation.token)
        .env("CALLS", json!(calls).to_string());
    let answer: Value = serde_json::from_str(&Ran::of(client).await?.output()?)?;

    let listed: BTreeSet<String> = serde_json::from_value(answer["tools"].clone())?;
    assert_eq!(listed, calls.iter().map(|(name, ..)| name.to_string()).collect());
    for (index, (name, _, expected)) in calls.iter().enumerate() {
        let result = &answer["results"][index];
        let text = result["content"][0]["text"].as_str().unwrap_or_default();
        let came_early = *name == "wait" && answer["results"][index - 1].to_string().contains(expected);
        assert!(result["isError"] != true && (text.contains(expected) || came_early), "{name}: {result}");
    }
    Ok(())
}
