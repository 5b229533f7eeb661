//! Made-up repositories, commits and notes. The same seed gives the same ones.

use std::{fmt::Write, process::Stdio, time::UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::io::AsyncWriteExt;

use crate::rig::Checkout;

/// The paper's largest run.
pub const PAPER_WORKERS: usize = 1_024;
pub const PAPER_NOTES: usize = 148_079;
pub const PAPER_CLAIMS: usize = 74_700;
pub const PAPER_FAILS: usize = 56_472;
pub const PAPER_FACTS: usize = 5_551;
pub const PAPER_MESSAGES: usize = 144_290;
pub const PAPER_POSTS_PER_THOUSAND: usize = 23;
pub const PAPER_CHANGES: usize = 11_111;

const FILES_PER_DIRECTORY: usize = 30;
const VOCABULARY_WORDS: usize = 20_000;

pub fn random(seed: u64) -> SmallRng {
    SmallRng::seed_from_u64(seed)
}

pub fn path(file: usize) -> String {
    format!("src/m{:02}/f{file:04}.txt", file / FILES_PER_DIRECTORY)
}

pub fn lines(random: &mut SmallRng, count: usize) -> String {
    (0..count).map(|_| format!("{:016x}\n", random.random::<u64>())).collect()
}

/// A number below `count`, the small ones far more often: the chance falls as one over the number plus `flatness`.
fn skewed(random: &mut SmallRng, count: usize, flatness: f64) -> usize {
    ((flatness * (count as f64 / flatness + 1.0).powf(random.random()) - flatness) as usize).min(count - 1)
}

/// The files of one commit, shaped as in agent-written history: 2 at the median, 6 at the 90th percentile, and
/// among 300 files the hottest in about 4% of commits.
pub fn touched(random: &mut SmallRng, files: usize) -> Vec<usize> {
    let count = [1, 1, 1, 1, 2, 2, 3, 3, 4, 6][random.random_range(0..10)];
    let mut touched: Vec<usize> = (0..count).map(|_| skewed(random, files, 25.0)).collect();
    touched.sort();
    touched.dedup();
    touched
}

/// The word of this rank in a made-up language.
pub fn word(rank: usize) -> String {
    let syllable = |n: usize| [b"bdfghklmnprstvwz"[n % 16] as char, b"aeiou"[n / 16 % 5] as char];
    [rank, rank / 80 + rank * 7, rank / 6_400 + rank * 13].into_iter().flat_map(syllable).collect()
}

/// Words whose frequencies fall off as in a real language.
pub fn phrase(random: &mut SmallRng, words: usize) -> String {
    (0..words).map(|_| word(skewed(random, VOCABULARY_WORDS, 2.0))).collect::<Vec<_>>().join(" ")
}

/// Commits for `git fast-import`, which makes thousands in the time that `git commit` takes for a few.
#[derive(Default)]
pub struct Commits(String);

impl Commits {
    /// Adds a commit to a branch: on top of `from`, or else of the branch's last.
    pub fn add(&mut self, branch: &str, from: Option<&str>, subject: &str, files: &[(String, String)]) {
        // Git's walks go by date, so a commit that seems older than its parent makes a push slow.
        let time = from.map_or(1_700_000_000, |_| UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        let who = format!("Bench <bench@starling.invalid> {time} +0000");
        let _ = writeln!(self.0, "commit refs/heads/{branch}\ncommitter {who}\ndata {}\n{subject}", subject.len());
        self.0.extend(from.map(|from| format!("from {from}\n")));
        for (path, text) in files {
            let _ = writeln!(self.0, "M 100644 inline {path}\ndata {}\n{text}", text.len());
        }
    }

    /// A main of so many files of so many lines, with `history` commits after its first.
    pub fn repository(files: usize, length: usize, history: usize) -> Self {
        let (mut commits, random) = (Self::default(), &mut random(1));
        let mut texts: Vec<_> = (0..files).map(|file| (path(file), lines(random, length))).collect();
        commits.add("main", None, "Start", &texts);
        for _ in 0..history {
            let mut edited = Vec::new();
            for file in touched(random, files) {
                texts[file].1 += &lines(random, 1);
                edited.push(texts[file].clone());
            }
            commits.add("main", None, &phrase(random, 6), &edited);
        }
        commits
    }

    pub async fn import(self, into: &Checkout) -> Result<()> {
        let mut git = into.command("git", &["fast-import", "--quiet"]).stdin(Stdio::piped()).spawn()?;
        git.stdin.take().context("no pipe")?.write_all(self.0.as_bytes()).await?;
        ensure!(git.wait().await?.success(), "git fast-import failed");
        Ok(())
    }
}
