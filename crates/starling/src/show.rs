//! What the owner reads.

use std::{
    fmt::Write as _,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use serde::Serialize;
use starling_api::{Line, RunState, Spend, Status};
use starling_core::text;
use starling_node::settings::Count;

/// Above this many workers, `status` lists only those that need a look.
const WORKERS_LISTED_MAX: usize = 32;
const GOAL_CHARS_SHOWN: usize = 100;

/// Text from workers and checks, without what a terminal would act on.
pub fn plain(text: &str) -> String {
    let is_active = |c: char| {
        c.is_control() && c != '\n' && c != '\t' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace("\r\n", "\n").replace(is_active, "\u{fffd}")
}

/// Prints a line. Unlike `println!`, a closed pipe is an error and no panic.
pub fn say(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", plain(text.as_ref()))
}

pub fn say_json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout().lock(), "{}", serde_json::to_string(value)?)?)
}

/// A path as one word of a command for the owner to copy.
pub fn word(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

pub fn span(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs(seconds as u64)).to_string()
}

/// The time of day in UTC, the kind, and the text with its further lines indented.
pub fn line(Line { at_ms, kind, text }: &Line) -> String {
    let seconds = at_ms / 1_000;
    let indented = text.trim_end().replace('\n', &format!("\n{:19}", ""));
    format!("{:02}:{:02}:{:02} {kind:9} {indented}", seconds / 3_600 % 24, seconds / 60 % 60, seconds % 60)
}

pub fn spend(spend: &Spend) -> String {
    let of = |cap: Option<String>| cap.map(|cap| format!(" of {cap}")).unwrap_or_default();
    let tokens =
        format!("{}{} tokens", Count(spend.usage.tokens), of(spend.tokens_cap.map(|cap| Count(cap).to_string())));
    let dollars = match (spend.usage.dollars, spend.dollars_cap) {
        (0.0, None) => String::new(),
        (dollars, cap) => format!(", ${dollars:.2}{}", of(cap.map(|cap| format!("${cap:.2}")))),
    };
    format!("{tokens}{dollars}, {} of {}", span(spend.seconds), span(spend.seconds_cap))
}

pub fn changes(status: &Status) -> String {
    let (counts, unchecked) = (&status.changes, if status.checked { "" } else { " unchecked" });
    format!("{} landed{unchecked}, {} queued, {} returned", counts.landed, counts.queued, counts.returned)
}

/// How many workers are in each state.
pub fn team(status: &Status) -> String {
    let mut counts = std::collections::BTreeMap::<&str, usize>::new();
    status.workers.iter().for_each(|worker| *counts.entry(&worker.state).or_default() += 1);
    let parts: Vec<String> = counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
    if parts.is_empty() { "nobody yet".into() } else { parts.join(", ") }
}

/// Says so if some workers must wait because the nodes are full.
pub fn shortage(status: &Status) -> Option<String> {
    let resting = ["done", "spent", "retired"];
    let wanted = status.workers.iter().filter(|worker| !worker.guest && !resting.contains(&&*worker.state)).count();
    let room: usize = status.nodes.iter().map(|node| node.slots as usize).sum();
    (status.state == RunState::Running && (1..wanted).contains(&room)).then(|| {
        format!(
            "Only {room} of {wanted} workers fit on the nodes that are ready; the rest wait. See `starling doctor`."
        )
    })
}

/// The state in a sentence, with the next step if there is one.
pub fn state(status: &Status) -> String {
    let sentence = match (status.state, status.reason.as_deref().unwrap_or_default()) {
        (RunState::Starting, _) => "starting",
        (RunState::Running, _) => "running",
        (RunState::Draining, _) => "letting the queue drain",
        (RunState::Finished, "complete") => "complete",
        (RunState::Finished, "incomplete") => {
            "incomplete: everyone is done, but the check fails on main or a role never started"
        }
        (RunState::Finished, _) => "finished",
        (RunState::Paused, "interrupted") => "interrupted, with nothing lost. Go on with `starling resume`",
        (RunState::Paused, "time") => "paused: its time is up. Go on with `starling resume --time 1h`",
        (RunState::Paused, "budget") => "paused: its budget is spent. Go on with `starling resume --budget AMOUNT`",
        (RunState::Paused, "worker_budget") => {
            "paused: the workers' own budgets are spent. Go on with `starling resume --each --budget AMOUNT` or `--time`"
        }
        (RunState::Paused, "stalled") => {
            "paused: it was spending and nothing landed. See `starling logs w1`, then `starling resume`"
        }
        (RunState::Paused, "red_start") => "paused: the check fails on main. `starling resume` starts all the same",
        (RunState::Paused, _) => "paused. Go on with `starling resume`",
    };
    format!("Run {} is {sentence}.", status.run)
}

/// The few lines with which a run ends.
pub fn summary(status: &Status) -> String {
    let mut out = state(status);
    if let Some(detail) = &status.detail {
        let _ = write!(out, "\n{}", detail.trim_end());
    }
    let _ = write!(out, "\n  changes  {}\n  spent    {}", changes(status), spend(&status.spend));
    if status.spend.written_off_tokens > 0 {
        let _ = write!(out, "; {} more may have been spent by lost nodes", Count(status.spend.written_off_tokens));
    }
    if let Some(tests) = &status.tests {
        let _ = write!(
            out,
            "\n  tests    {} pass, {} fail, {} set aside as flaky",
            tests.passing,
            tests.failing,
            tests.flaky.len()
        );
    }
    out
}

pub fn workers(count: u32) -> String {
    format!("{count} worker{}", if count == 1 { "" } else { "s" })
}

pub fn status(status: &Status) -> String {
    let mut out = summary(status);
    let goal = text::clip(&text::one_line(&status.goal), GOAL_CHARS_SHOWN);
    let _ = write!(out, "\n  goal     {goal}\n  main     {:.10}\n  team     {}", status.main, team(status));
    if let Some(shortage) = shortage(status) {
        let _ = write!(out, "\n  room     {shortage}");
    }
    for node in &status.nodes {
        if let Some(why) = &node.unfit {
            let _ = write!(out, "\n  node     {} gets no work: {why}", node.name);
        }
    }
    let is_usual = |state: &str| ["working", "done", "waiting", "idle", "stopped", "retired"].contains(&state);
    let listed =
        status.workers.iter().filter(|worker| status.workers.len() <= WORKERS_LISTED_MAX || !is_usual(&worker.state));
    for (index, worker) in listed.take(WORKERS_LISTED_MAX).enumerate() {
        let claims = text::clip(&worker.claims.join("; "), 60);
        let row = format!(
            "  {:8} {:8} {:10} {:>7}  {claims}",
            worker.name,
            worker.node,
            worker.state,
            Count(worker.usage.tokens)
        );
        let _ = write!(out, "{}\n{}", if index == 0 { "\n" } else { "" }, row.trim_end());
    }
    for (index, alert) in status.alerts.iter().enumerate() {
        let _ = write!(out, "{}\n  - {}", if index == 0 { "\n\nFor you:" } else { "" }, alert.replace('\n', "\n    "));
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_path_back_as_it_is() {
        let path = "/home/ann o'neil/$HOME;x/ca.pem";
        let script = format!("file={}; printf %s \"$file\"", word(Path::new(path)));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, path.as_bytes());
    }
}
