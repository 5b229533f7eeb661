//! `starling bench`: the real program under simulated workers, each row beside a peer measured in the same run.
//!
//! A row fails if the work that it timed cannot be shown to have happened. Missing a target is no failure.

mod attention;
mod calls;
mod contend;
mod drain;
mod fetch;
mod footprint;
mod gate;
mod gateway;
mod grep;
mod idle;
mod land;
mod measure;
mod message;
mod paper;
mod peers;
mod report;
mod stage;
mod start;
mod workload;
mod write;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
pub use measure::hardware;
pub use report::{Figure, Report};

/// Goes with every set of figures.
pub const CAVEAT: &str = "Workers are simulated: this shows what the machinery can carry, not how well a model codes.";

/// One benchmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Row {
    /// Stock git clients commit, push and submit; beside Gitea and a bare repository
    Land,
    /// Pushed changes land; beside git's plumbing
    Drain,
    /// A checked queue at the paper's peak, on three nodes; beside a model of one check per prefix
    Gate,
    /// Many changes to the same line; beside all retrying at once
    Contend,
    /// Notes written on three nodes; beside etcd
    Write,
    /// A direct message between nodes; beside one etcd put
    Message,
    /// Searching the board; beside SQLite
    Grep,
    /// What a worker is sent of the paper's notes; beside sending all
    Attention,
    /// Server CPU for clones and fetches; beside git http-backend
    Fetch,
    /// Memory of an idle node and an idle worker
    Footprint,
    /// From `run` to the first model request; beside git clone
    Start,
    /// Time to first byte through the gateway; beside the same server, direct
    Gateway,
    /// The paper's whole load in compressed time; runs only when named
    Paper,
    /// Every tool, command and page, and a restart, on a large run beside a small one; runs only when named
    Calls,
}

/// What to measure, and at what size.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Tiny sizes that only show that each row works; no target is judged
    #[arg(long)]
    pub quick: bool,
    /// For attention and start: a git repository to use instead of a generated one
    #[arg(long, value_name = "DIR")]
    pub repo: Option<PathBuf>,
    /// For paper and calls: the size of the team
    #[arg(long, value_name = "N", default_value_t = 1_024, value_parser = clap::value_parser!(u32).range(2..=16_384))]
    pub workers: u32,
    /// For paper: how long one of its hours takes; a check takes a sixtieth of that
    #[arg(long, value_name = "TIME", default_value = "8m", value_parser = humantime::parse_duration)]
    pub hour: Duration,
    /// For paper and calls: the percentage of the paper's load; paper plays it at the same rates
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000))]
    pub scale: u32,
    /// For paper: leave out the union rule for the file that a fifth of all changes append to
    #[arg(long)]
    pub no_union: bool,
}

/// The program under test, and how to measure it.
pub struct Bench {
    pub program: PathBuf,
    pub options: Options,
}

impl Bench {
    /// Runs one row, with scratch nodes that are gone when it returns or is dropped.
    pub async fn run(&self, row: Row) -> Result<Report> {
        let mut report = Report::new(row, measure::load_average());
        let out = &mut report;
        match row {
            Row::Land => land::run(self, out).await,
            Row::Drain => drain::run(self, out).await,
            Row::Gate => gate::run(self, out).await,
            Row::Contend => contend::run(self, out).await,
            Row::Write => write::run(self, out).await,
            Row::Message => message::run(self, out).await,
            Row::Grep => grep::run(self, out).await,
            Row::Attention => attention::run(self, out).await,
            Row::Fetch => fetch::run(self, out).await,
            Row::Footprint => footprint::run(self, out).await,
            Row::Start => start::run(self, out).await,
            Row::Gateway => gateway::run(self, out).await,
            Row::Paper => paper::run(self, out).await,
            Row::Calls => calls::run(self, out).await,
        }
        .with_context(|| format!("the {} benchmark failed", report.name()))?;
        if self.options.quick {
            report.figures.iter_mut().for_each(|figure| (figure.target, figure.met) = (None, None));
        }
        Ok(report)
    }

    fn size<T>(&self, full: T, quick: T) -> T {
        if self.options.quick { quick } else { full }
    }
}
