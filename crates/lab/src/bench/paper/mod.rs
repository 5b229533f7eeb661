//! The paper's largest run in compressed time: three nodes, supervised and sandboxed workers on the built-in loop,
//! a scripted model behind the gateway, and real commits, conflicts and checks.

mod agenda;
mod script;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::json;

use self::{
    agenda::{CHANGES_BY_HOUR, FILE_LINES, FILES, JOURNAL, deal},
    script::{Play, rest},
};
use super::{
    Bench, Options, Report,
    gate::DEADLINE_CHECKS,
    measure::{cpu, memory, percent, percentile},
    stage::{Fate, Stage, drained, number, scripted_team, verify_landings},
    workload::Commits,
};
use crate::{
    model::{Conversation, ScriptedModel},
    rig::{Guest, PATIENCE},
};

const RUNNERS_PER_NODE: usize = 21;
/// A small context keeps requests small, and has workers compact often.
const CONTEXT_TOKENS: usize = 12_000;
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// The percentages of pull requests that the paper merged: in all, and in its last hour.
const PAPER_MERGED: f64 = 25.2;
const PAPER_MERGED_LAST_HOUR: f64 = 4.7;

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let Options { workers, hour, scale, no_union, .. } = bench.options;
    let (workers, share) = bench.size((workers as usize, f64::from(scale) / 100.0), (6, 0.001));
    let (check, hour) = bench.size((hour / 60, hour.mul_f64(share)), (Duration::from_secs(1), Duration::from_secs(1)));
    let (agendas, works) = deal(workers, share, hour);
    let play = Arc::new(Mutex::new(Some(Play::new(agendas, works))));
    let script = play.clone();
    let next =
        move |conversation: &Conversation| script.lock().as_mut().map_or_else(rest, |play| play.next(conversation));
    let model = ScriptedModel::start(next).await?;

    let mut commits = Commits::repository(FILES, FILE_LINES, 0);
    commits.add("main", None, "Start the journal", &[(JOURNAL.into(), "start\n".into())]);
    let stage = Stage::with(bench, commits).await?.on_three_nodes().await?;
    let union: &[&str] = if no_union { &[] } else { &[JOURNAL] };
    let settings = format!(
        "providers.scripted.context = {CONTEXT_TOKENS}\nqueue.union = {union:?}\ncheck.runners = {RUNNERS_PER_NODE}\n\
         check.command = 'sleep {} & grep -rl BROKEN src; found=$?; wait; [ $found = 1 ]'",
        check.as_secs_f64()
    );
    let launched = Instant::now();
    stage.start(&(scripted_team(workers, "builtin", &model) + &settings)).await?;
    let judge = stage.rig.guest("judge").await?;
    let peak = see_out(&stage, &play).await?;
    let play = play.lock().take().context("the play is over")?;
    let began = play.began.unwrap_or(launched);
    let (took, landed) = (began.elapsed().as_secs_f64(), drained(&judge).await?);

    judge_hours(&play, &judge, check, report).await?;
    report.figure("peak memory of the nodes and their children", peak / 1e9, "GB").at_most(4.0);
    report.figure("starting every worker", (began - launched).as_secs_f64(), "s");
    report.figure("playing the load", took, "s").beside("planned", hour.as_secs_f64() * 6.0);
    report.figure("p95 lateness of a task", percentile(&play.tally.delays, 95), "s");
    report.figure("refused or cut off, and made again", play.tally.retries as f64, "calls");
    let used = stage.pids().into_iter().map(cpu).collect::<Result<Vec<_>>>()?;
    report.figure("CPU of the nodes", used.iter().map(|cpu| cpu.own).sum(), "s");
    report.figure("CPU of git, shells and checks", used.iter().map(|cpu| cpu.reaped).sum(), "s");
    let (tally, calls) = (&play.tally, model.requests());
    let (notes, messages) = (tally.notes.values().sum::<usize>() + landed, tally.sent.len() + tally.posts);
    report.note(format!(
        "{workers} workers, {calls} model calls, {notes} notes, {messages} messages, {} changes (10% broken), {} conflicts, {check:.1?} checks.",
        play.works.len(),
        tally.conflicts
    ));
    verify(&play, &judge, landed).await.with_context(|| format!("after these figures:\n{report}\n"))?;
    report.note("Nothing acknowledged is missing, every direct message arrived, and main passes the check.");
    stage.rig.starling(&["pause"]).await.map(drop)
}

/// Waits until the whole load has been played, and returns the most memory that was seen in use.
async fn see_out(stage: &Stage, play: &Mutex<Option<Play>>) -> Result<f64> {
    let (nodes, mut peak, mut progress) = (stage.pids(), 0.0_f64, ((0, 0), Instant::now()));
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        peak = peak.max(nodes.iter().copied().map(memory).sum());
        let play = play.lock();
        let play = play.as_ref().context("the play is over")?;
        let (started, open, surprises) = (play.tally.started, play.open(), &play.tally.surprises);
        ensure!(surprises.is_empty(), "a worker was told: {}", surprises[0]);
        if open == 0 {
            return Ok(peak);
        } else if (started, open) != progress.0 {
            progress = ((started, open), Instant::now());
        }
        ensure!(
            progress.1.elapsed() < 2 * PATIENCE,
            "it is stuck with {started} workers started and {open} things open"
        );
    }
}

async fn verify(play: &Play, judge: &Guest, landed: usize) -> Result<()> {
    for (kind, written) in &play.tally.notes {
        let stored = number(&judge.call("board_read", json!({ "types": kind })).await?, "total")?;
        // The queue itself writes a fact about a file that keeps conflicting.
        let own = number(&judge.call("board_grep", json!({ "types": kind, "author": "starling" })).await?, "total")?;
        ensure!(
            (*written..=written + play.tally.retries).contains(&(stored - own)),
            "{written} {kind} notes were acknowledged, and the board has {}",
            stored - own
        );
    }
    let root = judge.clone.git(&["rev-list", "-1", "--grep=^Start the journal", "HEAD"]).await?;
    verify_landings(judge, &root, landed).await?;
    ensure!(!judge.clone.try_git(&["grep", "-q", "BROKEN", "origin/main"]).await?.success, "a broken change landed");
    Ok(())
}

/// Reports the share of each hour's good changes that landed in time.
async fn judge_hours(play: &Play, judge: &Guest, check: Duration, report: &mut Report) -> Result<()> {
    let (mut waits, mut unopposed, mut conflicted) = (CHANGES_BY_HOUR.map(|_| Vec::new()), Vec::new(), Vec::new());
    for (number, work) in play.works.iter().enumerate().filter(|(_, work)| !work.broken) {
        let changes = &play.tally.changes[&number];
        let (first, last) = (Fate::of(changes[0], judge).await?, Fate::of(changes[changes.len() - 1], judge).await?);
        let wait = last.landed_at_ms().map(|at| (at - first.submitted_at_ms) as f64 / check.as_millis() as f64);
        let wait = wait.unwrap_or(f64::INFINITY);
        waits[work.hour].push(wait);
        if changes.len() == 1 { &mut unopposed } else { &mut conflicted }.push(wait);
    }
    let in_time = |waits: &[f64]| percent(waits.iter().filter(|wait| **wait <= DEADLINE_CHECKS).count(), waits.len());
    for (hour, of_hour) in (1..).zip(&waits) {
        let figure =
            report.figure(format!("hour {hour}: of {} good changes", of_hour.len()), in_time(of_hour), "% landed");
        if hour == waits.len() {
            figure.beside("the paper, of all", PAPER_MERGED_LAST_HOUR);
        }
        figure.at_least(95.0);
    }
    let all = waits.concat();
    report.figure("all hours", in_time(&all), "% landed").beside("the paper, of all", PAPER_MERGED);
    report.figure("however late", percent(all.iter().filter(|wait| wait.is_finite()).count(), all.len()), "% landed");
    report.figure("p95 wait", percentile(&all, 95), "check times");
    for (which, waits) in [("with no conflict", unopposed), ("after a conflict", conflicted)] {
        if !waits.is_empty() {
            report.figure(format!("{which}: of {}", waits.len()), in_time(&waits), "% landed");
            report.figure(format!("{which}: median wait"), percentile(&waits, 50), "check times");
        }
    }
    Ok(())
}
