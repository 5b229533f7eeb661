//! The memory of an idle node, and of each built-in worker that waits in the middle of a turn.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{
    Bench, Report,
    idle::IdleTeam,
    measure::{MEGABYTE, cpu, memory},
    stage::{Stage, scripted_team},
};

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (workers, rest) = (bench.size(1_024, 4), Duration::from_millis(bench.size(4_000, 100)));
    let team = IdleTeam::start().await?;
    let stage = Stage::bare(bench).await?;
    stage.start(&scripted_team(0, "builtin", &team.model)).await?;
    let node = *stage.pids().first().context("no node is running")?;
    tokio::time::sleep(rest).await;
    let alone = memory(node) / MEGABYTE;

    stage.rig.starling(&["scale", &workers.to_string()]).await?;
    team.gathered(workers).await?;
    let before = cpu(node)?.own;
    tokio::time::sleep(rest).await;
    let (staffed, used) = (memory(node) / MEGABYTE, cpu(node)?.own - before);
    report.figure("an idle node", alone, "MB").at_most(50.0);
    report.figure("an idle worker", (staffed - alone) / workers as f64, "MB").at_most(1.0);
    report.figure(format!("{workers} idle workers"), 100.0 * used / rest.as_secs_f64(), "% of a core");
    report.note(
        "Resident memory, children included. Each worker has a clone and a claim. No agent program is run as a peer.",
    );
    Ok(())
}
