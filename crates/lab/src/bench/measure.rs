//! Clocks, percentiles, and what `/proc` says of processes.

use std::{
    fs::read_to_string,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::future::try_join_all;

/// `USER_HZ`, the unit of CPU times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
pub const MEGABYTE: f64 = 1e6;

/// The machine, in a line.
pub fn hardware() -> String {
    let cpus = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let gigabytes = bytes_in("/proc/meminfo", "MemTotal:") / 1e9;
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    format!("{cores} cores of {}, {gigabytes:.0} GB, Linux {kernel}", model.unwrap_or(std::env::consts::ARCH))
}

pub fn load_average() -> f64 {
    read_to_string("/proc/loadavg").ok().and_then(|text| text.split(' ').next()?.parse().ok()).unwrap_or_default()
}

fn bytes_in(file: &str, field: &str) -> f64 {
    let text = read_to_string(file).unwrap_or_default();
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
    kibibytes.unwrap_or(0.0) * 1024.0
}

/// The resident bytes of a process and all its descendants. A page that several share is divided among them.
pub fn memory(pid: i32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = threads.filter_map(|thread| read_to_string(thread.path().join("children")).ok()).collect();
    // Until a spawned child has become its own program, it shows all of its parent's memory as its own.
    let command = |pid: i32| std::fs::read(format!("/proc/{pid}/cmdline")).ok();
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    let below: f64 = children.filter(|child| command(*child) != command(pid)).map(memory).sum();
    bytes_in(&format!("/proc/{pid}/smaps_rollup"), "Pss:") + below
}

/// CPU seconds.
pub struct Cpu {
    pub own: f64,
    /// Of the children that it has waited for.
    pub reaped: f64,
}

pub fn cpu(pid: i32) -> Result<Cpu> {
    let stat = read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(')').context("no command in stat")?.1.split_whitespace();
    let ticks: Vec<f64> = fields.skip(11).take(4).map(str::parse).collect::<Result<_, _>>()?;
    let seconds = |pair: &[f64]| pair.iter().sum::<f64>() / TICKS_PER_SECOND;
    Ok(Cpu { own: seconds(&ticks[..2]), reaped: seconds(&ticks[2..]) })
}

/// Not a number if there are no samples.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

pub fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole as f64
}

pub fn millis(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// What a closed loop of clients got done.
pub struct Timed {
    /// Each operation's milliseconds.
    pub latencies: Vec<f64>,
    pub began: Instant,
    pub seconds: f64,
}

impl Timed {
    pub fn count(&self) -> usize {
        self.latencies.len()
    }

    pub fn rate(&self) -> f64 {
        self.count() as f64 / self.seconds
    }
}

/// Has each client do `operation(client, turn)` again and again until the span is over, and at least once.
/// An operation that gives up answers false, and is not counted.
pub async fn repeat(
    clients: usize,
    span: Duration,
    operation: impl AsyncFn(usize, usize) -> Result<bool>,
) -> Result<Timed> {
    let began = Instant::now();
    let client = async |client: usize| {
        let mut latencies = Vec::new();
        for turn in (0..).take_while(|turn| *turn == 0 || began.elapsed() < span) {
            let since = Instant::now();
            if operation(client, turn).await? {
                latencies.push(millis(since));
            }
        }
        anyhow::Ok(latencies)
    };
    let latencies = try_join_all((0..clients).map(client)).await?.concat();
    Ok(Timed { latencies, began, seconds: began.elapsed().as_secs_f64() })
}

/// Does `operation` for each number below `count`, so many at a time, and returns the results in order.
pub async fn each<T>(count: usize, at_once: usize, operation: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    use futures::{StreamExt, TryStreamExt};
    futures::stream::iter(0..count).map(|number| operation(number)).buffered(at_once).try_collect().await
}
