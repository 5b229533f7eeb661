//! Writing a history with the paper's proportions as fast as a node takes it.

use anyhow::{Result, ensure};
use rand::RngExt;
use serde_json::json;
use starling_api::Client;

use crate::{
    bench::{
        measure::each,
        stage::{Stage, drained, push_changes, submit_pushed},
        workload::*,
    },
    rig::Guest,
};

/// Enough that none meets a member's rate limits.
const WRITERS_PER_HISTORY: f64 = 32.0;
const CALLS_AT_ONCE: usize = 256;
/// Members that direct messages go to. They never read, and the owner, who has no rate limit, sends.
const RECIPIENTS: usize = 8;
/// Also the number of changes that are queued at once, since each rewrites a file of its own.
const FILES: usize = 256;

/// Writes this share of the paper's notes, messages and changes, and says how many that were.
pub async fn history(stage: &Stage, owner: &Client, author: &Guest, share: f64) -> Result<String> {
    let part = |total: usize| (total as f64 * share).ceil() as usize;
    let (claims, changes) = (part(PAPER_CLAIMS), part(PAPER_CHANGES));
    let (findings, messages) = (part(PAPER_NOTES) - claims - changes, part(PAPER_MESSAGES));
    let members = stage.callers(RECIPIENTS + (WRITERS_PER_HISTORY * share).ceil() as usize).await?;
    let (recipients, writers) = members.split_at(RECIPIENTS);
    let words = |seed: usize, count: usize| {
        let random = &mut random(seed as u64);
        (path(random.random_range(0..3_000)), phrase(random, count))
    };

    let claim = async |number: usize| {
        let (writer, (_, scope)) = (&writers[number % writers.len()], words(number, 8));
        // Claims that overlap count as messages, which have a low rate limit.
        let claimed = writer.call("claim", json!({ "scope": scope, "paths": [path(number % 3_000)] })).await?;
        writer.call("release", json!({ "label": claimed["label"] })).await.map(drop)
    };
    // A member may hold only so many claims.
    each(claims, CALLS_AT_ONCE.min(16 * writers.len()), claim).await?;
    let write = async |number: usize| {
        let (path, text) = words(claims + number, 9);
        let note = json!({ "type": "FAIL", "text": format!("{path}: {text}") });
        writers[number % writers.len()].call("board_write", note).await.map(drop)
    };
    each(findings, CALLS_AT_ONCE, write).await?;
    let send = async |number: usize| {
        let (to, text) = (&recipients[number % RECIPIENTS].invitation.name, words(number, 20).1);
        match number % 1_000 < PAPER_POSTS_PER_THOUSAND {
            true => {
                writers[number / 7 % writers.len()].client.tool("send", &json!({ "to": "#team", "text": text })).await
            }
            false => owner.tool("send", &json!({ "to": to, "text": text })).await,
        }?;
        Ok(())
    };
    each(messages, CALLS_AT_ONCE, send).await?;

    let random = &mut random(4);
    for first in (0..changes).step_by(FILES) {
        let round = (0..FILES.min(changes - first)).map(|file| vec![(path(file), lines(random, 30))]);
        let round: Vec<_> = round.collect();
        push_changes(author, &round).await?;
        each(round.len(), CALLS_AT_ONCE, async |change| submit_pushed(author, change).await).await?;
        ensure!(drained(author).await? == first + round.len(), "a change did not land");
        author.clone.git(&["pull", "-q", "--ff-only"]).await?;
    }
    Ok(format!("{} notes, {messages} messages, {changes} landed changes", part(PAPER_NOTES)))
}
