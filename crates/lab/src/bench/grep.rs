//! `board_grep` over HTTP, beside SQLite's `LIKE` on the same rows.

use std::{collections::HashSet, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use serde_json::json;

use super::{
    Bench, Report,
    measure::{each, millis, percentile},
    stage::{GUESTS_ONLY, Stage, number},
    workload::{path, phrase, random, word},
};
use crate::rig::Ran;

const WRITES_AT_ONCE: usize = 256;
/// Enough that none meets a member's rate limit.
const WRITERS: usize = 32;
const REPEATS: usize = 5;

/// A common word, a rare one, part of a word, a path, a phrase, a miss, and two combinations.
fn queries() -> [String; 8] {
    let [common, usual, rare, other] = [3, 40, 5_000, 300].map(word);
    let (both, either) = (format!("{common}&{usual}"), format!("{common}&{other}|{rare}"));
    [format!("{common} {usual}"), other[1..5].into(), common, rare, path(1_234), "absent".into(), both, either]
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let stage = Stage::bare(bench).await?;
    stage.start(GUESTS_ONLY).await?;
    let (guests, sqlite) = (stage.callers(WRITERS).await?, report.find("sqlite3"));
    let guest = &guests[0];
    let (random, mut written) = (&mut random(3), HashSet::new());
    for size in bench.size([148_000, 1_480_000], [100, 400]) {
        let made = std::iter::repeat_with(|| format!("{}: {}", path(random.random_range(0..3_000)), phrase(random, 9)));
        // The board would collapse a repeat.
        let missing = size - written.len();
        let notes: Vec<String> = made.filter(|note| written.insert(note.clone())).take(missing).collect();
        let write = async |n: usize| {
            guests[n % WRITERS].call("board_write", json!({ "type": "FAIL", "text": notes[n] })).await.map(drop)
        };
        each(notes.len(), WRITES_AT_ONCE, write).await?;

        let (mut totals, mut ours) = (Vec::new(), 0.0);
        for query in queries() {
            let search = async |_| {
                let since = Instant::now();
                Ok((number(&guest.call("board_grep", json!({ "query": query })).await?, "total")?, millis(since)))
            };
            let (found, times): (Vec<usize>, Vec<f64>) = each(REPEATS, 1, search).await?.into_iter().unzip();
            let holds = |note: &&String| query.split('|').any(|all| all.split('&').all(|term| note.contains(term)));
            let scanned = written.iter().filter(holds).count();
            ensure!(found == [scanned; REPEATS], "{query} found {found:?} notes, and a plain scan {scanned}");
            totals.push(scanned);
            ours += percentile(&times, 50);
        }
        let theirs = match &sqlite {
            Some(program) => Some(like(program, &stage, &notes, &totals).await?),
            None => None,
        };
        let rate = |millis: f64| totals.len() as f64 / millis * 1e3;
        let figure = report.figure(format!("{size} notes"), rate(ours), "searches a second");
        figure.beside("SQLite LIKE", theirs.map(rate)).ratio_at_least(10.0);
    }
    report.note("Eight kinds of query, one at a time. Every total agrees with a plain scan. SQLite only counts.");
    Ok(())
}

/// Adds the notes to SQLite's table, and returns the milliseconds that it takes for all the queries.
async fn like(program: &Path, stage: &Stage, notes: &[String], totals: &[usize]) -> Result<f64> {
    std::fs::write(stage.path("notes.txt"), notes.join("\n") + "\n")?;
    let scratch = stage.rig.repo.beside(stage.rig.dir().into());
    let sqlite =
        async |script: &[&str]| Ran::of(scratch.command(program, &[&["notes.db"], script].concat())).await?.output();
    sqlite(&["create table if not exists notes (text)", ".import notes.txt notes"]).await?;
    let mut script = String::from("pragma cache_size = -1000000;\nselect 1 from notes where text = '';\n.timer on\n");
    for query in queries() {
        let terms = query.replace('&', "%' and text like '%").replace('|', "%' or text like '%");
        script += &format!("select count(*) from notes where text like '%{terms}%';\n");
    }
    std::fs::write(stage.path("queries.sql"), script)?;
    let printed = sqlite(&[".read queries.sql"]).await?;
    let counts: Vec<usize> = printed.lines().filter_map(|line| line.parse().ok()).collect();
    ensure!(counts == totals, "SQLite found {counts:?}, and the board {totals:?}");
    let times = printed.lines().filter_map(|line| line.strip_prefix("Run Time: real ")?.split(' ').next());
    times.map(|seconds| Ok(seconds.parse::<f64>().context("SQLite's timer")? * 1e3)).sum()
}
