//! What the owner asked for, as far as the rules care.

use std::sync::OnceLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use crate::{Code, Millis, Refusal};

/// A run's goal and rules.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub goal: String,
    pub workers: u32,
    pub roles: Vec<crate::Role>,
    pub start: Start,
    /// One worker goes first, and the rest start on the first landing.
    pub plan_first: bool,
    /// Nobody may stop before the time is up.
    pub fixed_length: bool,
    /// How long a silent member keeps its claims.
    pub claim_lease: Millis,
    /// Ambient characters that a worker may be sent in an hour.
    pub allowance: u64,
    pub budget: Budget,
    pub worker_budget: Budget,
    /// The provider of each role's workers, and last of those with no role. Empty where there is none.
    pub providers: Vec<String>,
    /// How long the run may spend without a landing.
    pub stall: Millis,
    pub gate: Gate,
    /// Whether a slower suite runs behind main.
    pub full: bool,
    /// Whether clones need a set-up, which is tried on main before any work even if there is no check.
    pub setup: bool,
    /// The owner knows that the check fails on main.
    pub red_start: bool,
    /// Main holds no file yet, so there is nothing to check.
    pub empty_start: bool,
    pub protected: PathSet,
    pub review: PathSet,
    /// Paths whose conflicts keep both sides.
    pub union: PathSet,
    /// Paths whose conflicts a command settles.
    pub regenerate: PathSet,
    /// Everything else that nodes need (commands, agent, prompts). The rules never read it.
    pub settings: String,
}

/// How workers are brought in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// Each wave doubles the team, once the last has found work.
    Waves,
    /// One every 30 s for the first hour, then one every 3 s.
    Stagger,
}

/// What a change must pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gate {
    Unchecked,
    /// The check exits with 0.
    Exit,
    /// Every test that passes on main still passes.
    Ratchet,
}

/// Caps on a run or a worker. `u64::MAX` stands for no cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub time: Millis,
    pub amount: Amount,
}

/// Spending, in both units that it can be capped in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub micro_dollars: u64,
}

impl Budget {
    pub const UNLIMITED: Self = Self { time: u64::MAX, amount: Amount { tokens: u64::MAX, micro_dollars: u64::MAX } };

    pub fn plus(self, more: Self) -> Self {
        Self { time: self.time.saturating_add(more.time), amount: self.amount.plus(more.amount) }
    }

    /// Adding to a cap that does not exist would look like a limit, and be none.
    pub fn require_caps_for(self, more: Self, whose: &str) -> Result<(), Refusal> {
        let units = [
            ("time", self.time, more.time),
            ("tokens", self.amount.tokens, more.amount.tokens),
            ("dollars", self.amount.micro_dollars, more.amount.micro_dollars),
        ];
        match units.into_iter().find(|(_, cap, more)| *cap == u64::MAX && *more > 0) {
            Some((unit, ..)) => Err(Code::Invalid.because(
                format!("{whose} has no cap on {unit} to add to."),
                "Add to a cap that the run was started with.",
            )),
            None => Ok(()),
        }
    }

    pub fn tenths(self, tenths: u64) -> Self {
        let part = |cap: u64| cap - cap / 10 * (10 - tenths);
        let amount = Amount { tokens: part(self.amount.tokens), micro_dollars: part(self.amount.micro_dollars) };
        Self { time: part(self.time), amount }
    }
}

impl Amount {
    pub fn plus(self, more: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(more.tokens),
            micro_dollars: self.micro_dollars.saturating_add(more.micro_dollars),
        }
    }

    /// Whether it uses up a cap in either unit.
    pub fn reaches(self, cap: Self) -> bool {
        self.tokens >= cap.tokens || self.micro_dollars >= cap.micro_dollars
    }
}

/// Path patterns, read as in `.gitignore`: a bare name matches at any depth, and a directory matches its contents.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PathSet {
    patterns: Vec<String>,
    #[serde(skip)]
    compiled: OnceLock<GlobSet>,
}

impl PathSet {
    /// Refuses a pattern that is no glob.
    pub fn new(patterns: Vec<String>) -> Result<Self, Refusal> {
        let set = compile(&patterns)
            .map_err(|error| Code::Invalid.because(format!("{error}."), "Write paths as in .gitignore."))?;
        Ok(Self { patterns, compiled: set.into() })
    }

    pub fn matches(&self, path: &str) -> bool {
        self.compiled.get_or_init(|| compile(&self.patterns).expect("checked when the set was made")).is_match(path)
    }

    pub fn matches_any(&self, paths: &[String]) -> bool {
        paths.iter().any(|path| self.matches(path))
    }
}

fn compile(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = pattern.trim_end_matches('/');
        let depth = if pattern.contains('/') { "" } else { "**/" };
        let pattern = pattern.trim_start_matches("./").trim_start_matches('/');
        for glob in [format!("{depth}{pattern}"), format!("{depth}{pattern}/**")] {
            set.add(GlobBuilder::new(&glob).literal_separator(true).build()?);
        }
    }
    set.build()
}
