//! `starling bench`.

use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use starling_lab::bench::{Bench, CAVEAT, Options, Row, hardware};

use crate::{
    show::{say, say_json},
    signals::interruptible,
};

pub async fn bench(mut rows: Vec<Row>, options: Options, json: bool) -> anyhow::Result<()> {
    if rows.is_empty() {
        rows.extend(Row::value_variants().iter().filter(|row| !matches!(row, Row::Paper | Row::Calls)));
    }
    // Each simulated worker holds a connection, and the usual soft limit is 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let (bench, mut reports) = (Bench { program: std::env::current_exe()?, options }, Vec::new());
    if cfg!(debug_assertions) {
        eprintln!("Note: This is a debug build, so its figures mean little.");
    }
    if !json {
        say(format!("{}\n{CAVEAT}", hardware()))?;
    }
    for row in rows {
        // Dropping a row ends its nodes, which Ctrl-C does not reach.
        let report = interruptible(Box::pin(bench.run(row))).await?;
        if !json {
            say(format!("\n{report}"))?;
        }
        reports.push(report);
    }
    if json {
        say_json(&json!({ "hardware": hardware(), "caveat": CAVEAT, "rows": reports }))?;
    }
    Ok(())
}
