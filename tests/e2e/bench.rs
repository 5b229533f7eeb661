//! `starling bench`, at a size that says nothing of speed. Each row verifies its own work.

use anyhow::Result;
use serde_json::Value;
use starling_lab::rig::Rig;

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
