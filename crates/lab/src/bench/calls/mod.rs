//! Every tool, command and dashboard page, and a restart: on a small run, and on one with a long history.

mod fill;
mod probe;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::probe::{HELD_FILE, Probe, Timing};
use super::{
    Bench, Report,
    idle::IdleTeam,
    measure::{MEGABYTE, memory},
    stage::{Stage, number, scripted_team},
};
use crate::rig::{Signal, eventually, signal};

/// The run that the large one is held against: its workers, and its share of the paper's history.
const SMALL: (usize, f64) = (16, 0.01);

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let large = (bench.options.workers as usize, f64::from(bench.options.scale) / 100.0);
    let [small, large] = bench.size([SMALL, large], [(2, 0.0002), (3, 0.0004)]);
    let (before, after) = (measure(bench, small, report).await?, measure(bench, large, report).await?);
    for (small, Timing { what, value, unit }) in before.into_iter().zip(after) {
        report.figure(what, value, unit).beside("small run", small.value);
    }
    report.note("One node. Each time is a median, one call at a time, while the workers wait for news.");
    Ok(())
}

async fn measure(bench: &Bench, (workers, share): (usize, f64), report: &mut Report) -> Result<Vec<Timing>> {
    let team = IdleTeam::start().await?;
    let stage = Stage::bare(bench).await?;
    let settings = scripted_team(workers, "builtin", &team.model) + &format!("queue.protected = ['{HELD_FILE}']\n");
    let started = stage.start(&settings).await?;
    team.gathered(workers).await?;

    let (guest, owner) = (stage.rig.guest("prober").await?, stage.rig.dashboard().await?);
    report.note(format!("{workers} workers: {}.", fill::history(&stage, &owner, &guest, share).await?));
    let probe = Probe { stage: &stage, run: &started.run, guest: &guest, owner: &owner, repeats: bench.size(7, 1) };
    let mut timings = probe.all().await?;

    let node = *stage.pids().first().context("no node is running")?;
    timings.push(Timing { what: "memory of the node".into(), value: memory(node) / MEGABYTE, unit: "MB" });
    let notes = number(&guest.call("board_read", json!({})).await?, "total")?;
    signal(node, Signal::KILL)?;
    eventually("the node has gone", async || Ok(stage.pids().is_empty().then_some(()))).await?;
    let began = Instant::now();
    let answer: serde_json::Value = stage.rig.json(&["tool", "board_read"]).await?;
    timings.push(Timing { what: "restart after kill -9".into(), value: began.elapsed().as_secs_f64(), unit: "s" });
    ensure!(number(&answer["result"], "total")? == notes, "the board had {notes} notes, and now: {answer}");
    Ok(timings)
}
