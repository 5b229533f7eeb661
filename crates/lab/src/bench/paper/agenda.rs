//! The paper's load, dealt out to workers. Only its totals were published, so contents and timing are made up.

use std::{collections::VecDeque, time::Duration};

use rand::{RngExt, rngs::SmallRng};

use crate::bench::workload::*;

/// A ramp with the paper's total, 11,111, and its busiest hour.
pub const CHANGES_BY_HOUR: [usize; 6] = [300, 1_100, 2_000, 2_300, 2_405, 3_006];
const POSTS: usize = PAPER_MESSAGES * PAPER_POSTS_PER_THOUSAND / 1_000;
/// Landings write the paper's 2,800 summaries, and more.
const OBSERVATIONS: usize = PAPER_NOTES - PAPER_CLAIMS - PAPER_FAILS - PAPER_FACTS - 2_800;
pub const FILES: usize = 300;
pub const FILE_LINES: usize = 200;
/// Only ever appended to, and merged by the union rule.
pub const JOURNAL: &str = "journal.txt";

#[derive(Clone, Copy)]
pub enum Task {
    Claim,
    Note(&'static str),
    Message,
    Post,
    /// The work of this number.
    Change(usize),
}

/// One piece of work, which may take several submissions.
pub struct Work {
    pub hour: usize,
    pub broken: bool,
    pub paths: Vec<String>,
    line: usize,
    journals: bool,
}

/// Each worker's tasks, with their times.
pub type Agenda = VecDeque<(Duration, Task)>;

/// Deals out this share of the load, over six hours of this length.
pub fn deal(workers: usize, share: f64, hour_length: Duration) -> (Vec<Agenda>, Vec<Work>) {
    let (random, mut tasks, mut works) = (&mut random(7), Vec::new(), Vec::new());
    let chatter = [
        (Task::Claim, PAPER_CLAIMS - PAPER_CHANGES),
        (Task::Note("FAIL"), PAPER_FAILS),
        (Task::Note("FACT"), PAPER_FACTS),
        (Task::Note("OBSERVED"), OBSERVATIONS),
        (Task::Message, PAPER_MESSAGES - POSTS),
        (Task::Post, POSTS),
    ];
    for (hour, changes) in CHANGES_BY_HOUR.into_iter().enumerate() {
        let part = |total: usize| (share * (total * changes) as f64 / PAPER_CHANGES as f64).ceil() as usize;
        let first = works.len();
        works.extend((0..part(PAPER_CHANGES)).map(|_| Work::new(hour, random)));
        let due = chatter.iter().flat_map(|(task, total)| std::iter::repeat_n(*task, part(*total)));
        let due = due.chain((first..works.len()).map(Task::Change));
        tasks.extend(due.map(|task| (hour_length.mul_f64(hour as f64 + random.random::<f64>()), task)));
    }
    tasks.sort_by_key(|(at, _)| *at);
    let mut agendas = vec![Agenda::new(); workers];
    tasks.into_iter().for_each(|task| agendas[random.random_range(0..workers)].push_back(task));
    (agendas, works)
}

impl Work {
    fn new(hour: usize, random: &mut SmallRng) -> Self {
        let (paths, line) =
            (touched(random, FILES).into_iter().map(path).collect(), random.random_range(1..=FILE_LINES));
        Self { hour, paths, line, broken: random.random_bool(0.1), journals: random.random_bool(0.2) }
    }

    /// Makes the edit on the latest main, and commits it. Doing that again is how a conflict is resolved.
    pub fn command(&self, number: usize) -> String {
        let text = format!("{} {number}", if self.broken { "BROKEN" } else { "work" });
        let journal = if self.journals { format!("echo {number} >>{JOURNAL} && ") } else { String::new() };
        let edit = format!("sed -i '{}c {text}' {}", self.line, self.paths.join(" "));
        format!("git fetch -q && git reset -q --hard origin/main && {edit} && {journal}git commit -qam 'Work {number}'")
    }
}
