//! `starling bench`, at a size that says nothing of speed. Each row verifies its own work.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::Value;
use starling_lab::rig::{Rig, eventually};

use crate::STARLING;

#[tokio::test]
async fn every_tool_command_and_page_is_timed_on_two_runs() -> Result<()> {
    let printed: Value = Rig::empty(STARLING)?.json(&["bench", "--quick", "calls"]).await?;
    let figures = printed["rows"][0]["figures"].as_array().cloned().unwrap_or_default();
    for tool in starling_api::tools::NAMES {
        let timed = figures.iter().find(|figure| figure["what"] == format!("{tool}, MCP"));
        assert!(timed.is_some_and(|figure| figure["ratio"].is_number()), "{tool} in {printed}");
    }
    Ok(())
}

#[tokio::test]
async fn the_cheap_rows_do_their_work_and_report_it_beside_their_peers() -> Result<()> {
    let rows = ["contend", "attention", "drain", "fetch", "grep", "start", "gateway", "footprint"];
    let printed: Value = Rig::empty(STARLING)?.json(&[&["bench", "--quick"], &rows[..]].concat()).await?;
    assert!(printed["caveat"].as_str().is_some_and(|caveat| caveat.contains("simulated")));
    for (index, row) in rows.into_iter().enumerate() {
        let (report, figure) = (&printed["rows"][index], &printed["rows"][index]["figures"][0]);
        assert!(report["row"] == row && figure["value"].is_number() && figure["met"].is_null(), "{report}");
        let lacks_peer = row == "footprint" || report["not_found"][0].is_string();
        assert_eq!(figure["ratio"].is_null(), lacks_peer, "{report}");
    }
    assert_eq!(printed["rows"][0]["figures"][0]["value"], 2.0, "each author but the first resolves once");
    assert!(printed["rows"][1]["figures"][1]["value"].as_f64() > Some(90.0), "concerning notes are sent");
    Ok(())
}

#[tokio::test]
async fn a_benchmark_that_is_told_to_stop_leaves_no_node() -> Result<()> {
    let rig = Rig::empty(STARLING)?;
    let scratch = rig.dir().join("scratch");
    std::fs::create_dir(&scratch)?;
    let mut bench = rig.repo.command(STARLING, &["bench", "gate"]);
    let bench = bench.envs(&rig.env).env("TMPDIR", &scratch).stderr(Stdio::piped()).spawn()?;
    let first_node = async || {
        let files =
            std::fs::read_dir(&scratch)?.flatten().map(|rig| rig.path().join("state/clusters/local/n1/node.pid"));
        Ok(files.filter_map(|file| std::fs::read_to_string(file).ok()?.parse::<u32>().ok()).next())
    };
    let node = eventually("a node starts", first_node).await?;
    rig.repo.command("sh", &["-c", &format!("kill {}", bench.id().context("it has ended")?)]).status().await?;
    assert!(String::from_utf8_lossy(&bench.wait_with_output().await?.stderr).contains("Interrupted."));
    let is_gone = || std::fs::read(format!("/proc/{node}/cmdline")).unwrap_or_default().is_empty();
    eventually("the node is gone", async || Ok(is_gone().then_some(()))).await
}
