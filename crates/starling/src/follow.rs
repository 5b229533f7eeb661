//! Following a run until it stops: live on a terminal, as plain lines in a pipe.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use starling_api::{Control, Error, RunState, Status, Tail};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{deliver::deliver, home::Target, show};

/// Polls start quickly, for what is about to happen, and slow down to this.
const POLL_MAX: Duration = Duration::from_millis(250);
const POLL_FIRST: Duration = Duration::from_millis(5);
/// How long to wait for a stopped run's agents to be gone. A dead node never says that they are.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a cluster may have no node that answers.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Follower {
    pub target: Target,
    json: bool,
    /// Where the next stretch of the feed begins; absent to print none.
    feed: Option<u64>,
    interrupt: Signal,
}

impl Follower {
    /// From here on Ctrl-C pauses the run.
    pub async fn new(target: Target, json: bool, prints_feed: bool) -> anyhow::Result<Self> {
        let mut feed = None;
        if prints_feed && !json {
            feed = Some(target.client.get::<Tail>(&format!("runs/{}/feed", target.id)).await?.next);
        }
        Ok(Self { target, json, feed, interrupt: signal(SignalKind::interrupt())? })
    }

    /// For a new run: its feed is printed from the first line, and a Ctrl-C that `interrupt` has heard pauses it.
    pub fn from_start(target: Target, json: bool, prints_feed: bool, interrupt: Signal) -> Self {
        Self { target, json, feed: (prints_feed && !json).then_some(0), interrupt }
    }

    pub async fn until(&mut self, reached: impl Fn(&Status) -> bool) -> anyhow::Result<Status> {
        let target = if self.json { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stdout() };
        let bar = ProgressBar::with_draw_target(None, target)
            .with_style(ProgressStyle::with_template("{spinner} {wide_msg}")?);
        let (mut pause, mut answered) = (POLL_FIRST, Instant::now());
        let status = loop {
            match self.look(&bar).await {
                Ok(status) if reached(&status) => break status,
                Ok(_) => answered = Instant::now(),
                Err(error)
                    if matches!(error.downcast_ref(), Some(Error::Unreachable(_)))
                        && answered.elapsed() < RECONNECT_TIMEOUT =>
                {
                    let _ = self.target.reconnect().await;
                }
                Err(error) => return Err(error),
            }
            tokio::select! {
                () = tokio::time::sleep(pause) => pause = (pause * 3 / 2).min(POLL_MAX),
                _ = self.interrupt.recv() => self.target.client.control(&self.target.id, &Control::Pause).await?,
            }
        };
        bar.finish_and_clear();
        Ok(status)
    }

    async fn look(&mut self, bar: &ProgressBar) -> anyhow::Result<Status> {
        let Target { id, client, .. } = &self.target;
        let status = client.status(id).await?;
        while let Some(from) = self.feed {
            let tail: Tail = client.get(&format!("runs/{id}/feed?from={from}")).await?;
            bar.suspend(|| {
                tail.lines.iter().filter(|line| line.kind != "phase").try_for_each(|line| show::say(show::line(line)))
            })?;
            if self.feed.replace(tail.next) == Some(tail.next) {
                break;
            }
        }
        bar.set_message(match status.state {
            RunState::Starting => "getting ready, and running the check on main".into(),
            RunState::Running => {
                format!("{} | {} | {}", show::team(&status), show::changes(&status), show::spend(&status.spend))
            }
            _ => format!("stopping | {}", show::changes(&status)),
        });
        bar.tick();
        Ok(status)
    }

    /// Waits until the run has stopped and its agents are gone.
    pub async fn stopped(&mut self) -> anyhow::Result<Status> {
        self.until(|status| status.state.is_stopped()).await?;
        let since = Instant::now();
        self.until(|status| !status.busy || since.elapsed() > SETTLE_TIMEOUT).await
    }

    /// Follows the run to its stop, fetches its branch and prints the summary.
    pub async fn see_out(&mut self) -> anyhow::Result<ExitCode> {
        let status = self.stopped().await?;
        let delivered = deliver(&self.target, &status);
        if self.json {
            let mut json = serde_json::to_value(&status)?;
            json["branch"] = delivered.as_deref().ok().into();
            show::say_json(&json)?;
        } else {
            show::say(format!("\n{}", show::summary(&status)))?;
            if let Ok(branch) = &delivered {
                show::say(format!("  branch   {branch}    (git log --first-parent {branch})"))?;
            }
        }
        let hint = format!(
            "If starling/{} is checked out or has commits of yours, rename it; `starling status` then fetches it.",
            status.run
        );
        delivered.map_err(|error| crate::refuse(format!("The result could not be fetched: {error:#}"), hint))?;
        let went_wrong = matches!(
            status.reason.as_deref(),
            Some("incomplete" | "trouble" | "stalled" | "red_start" | "interrupted")
        );
        Ok(if went_wrong { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
