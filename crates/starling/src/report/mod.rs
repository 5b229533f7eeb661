//! `starling report`: the same tables as text or as one page; or the JSON behind them; or every stored event.

mod page;
mod tables;

use std::io::Write;

use starling_api::{EVENTS_PER_STRETCH, Events, Report};

use crate::{
    cli::{Common, ReportArgs},
    home::{Home, Target},
    refuse,
    show::{self, say, say_json},
};

/// Rows of one table in the text. The page and the JSON have them all.
const ROWS_PRINTED_MAX: usize = 30;

pub async fn report(args: ReportArgs, common: &Common) -> anyhow::Result<()> {
    if args.html && common.json {
        return Err(refuse("--html and --json are two forms of the report.", "Choose one."));
    }
    let Target { id, client, .. } = Home::find()?.target(common).await?;
    let report: Report = client.get(&format!("runs/{id}/report")).await?;
    if args.jsonl {
        let mut from = 0;
        loop {
            let Events { records, next } = client.get(&format!("runs/{id}/events?from={from}")).await?;
            let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
            std::io::stdout().write_all(lines.as_bytes())?;
            if records.len() < EVENTS_PER_STRETCH {
                return Ok(());
            }
            from = next;
        }
    }
    match (common.json, args.html) {
        (true, _) => say_json(&report),
        (_, true) => Ok(say(page::render(&report)?)?),
        _ => Ok(say(text(&report))?),
    }
}

fn text(report: &Report) -> String {
    let mut out = show::summary(&report.status);
    for table in tables::of(report).iter().filter(|table| !table.rows.is_empty()) {
        let head: Vec<String> = table.head.iter().map(|name| (*name).to_owned()).collect();
        let rows: Vec<_> = [&head].into_iter().chain(table.rows.iter().take(ROWS_PRINTED_MAX)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        out += &format!("\n\n{}", table.title);
        for row in &rows {
            let cells = row.iter().enumerate().map(|(column, cell)| format!("  {cell:0$}", width(column)));
            out += &format!("\n{}", cells.collect::<String>().trim_end());
        }
        if table.rows.len() > ROWS_PRINTED_MAX {
            out += &format!("\n  and {} more: see --html or --json", table.rows.len() - ROWS_PRINTED_MAX);
        }
    }
    out
}
