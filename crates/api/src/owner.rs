//! The JSON of the owner's requests, under `/api/v1/runs`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Starts a run whose objects and secrets have been sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewRun {
    /// `starling.toml` after flags and with its defaults resolved, as JSON.
    pub settings: serde_json::Value,
    /// The commit to start from; none for an empty repository.
    pub commit: Option<String>,
    /// Replaced prompt files, by their path under `prompts/`.
    pub prompts: BTreeMap<String, String>,
    /// The owner's repository, which sandboxes must not see.
    pub repository: String,
}

/// What nodes need but the ledger must never hold. Not `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    /// By provider.
    pub keys: BTreeMap<String, String>,
    /// The files of `[workspace] copy`. Left out on a resume, which keeps those already sent.
    pub files: Option<Vec<CopiedFile>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CopiedFile {
    pub path: String,
    pub executable: bool,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Pause,
    /// With what to add to the run's budget, and to each worker's.
    Resume {
        run: More,
        worker: More,
    },
    Finish,
    Scale(u32),
    /// Ends the token of the guest with this name.
    Revoke(String),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct More {
    pub seconds: f64,
    pub tokens: u64,
    pub dollars: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub name: String,
    pub token: String,
    pub url: String,
    pub git_url: String,
    pub mcp_url: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Starting,
    Running,
    Draining,
    Paused,
    Finished,
}

impl RunState {
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Paused | Self::Finished)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub run: String,
    pub goal: String,
    pub state: RunState,
    /// Why it is paused (`owner`, `interrupted`, `time`, `budget`, `worker_budget`, `stalled`, `red_start`,
    /// `trouble`), or how it ended (`complete`, `incomplete`, `stopped`).
    pub reason: Option<String>,
    /// The log or the message behind the reason.
    pub detail: Option<String>,
    /// Whether agents or checks are still running anywhere.
    pub busy: bool,
    pub start: String,
    pub main: String,
    /// Whether landings are checked.
    pub checked: bool,
    /// Workers, then guests.
    pub workers: Vec<WorkerStatus>,
    pub changes: ChangeCounts,
    pub notes: usize,
    pub tests: Option<TestCounts>,
    pub spend: Spend,
    pub nodes: Vec<HostStatus>,
    /// What waits for the owner, and the latest things said to the owner.
    pub alerts: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub name: String,
    /// Empty until it has one.
    pub node: String,
    pub state: String,
    pub guest: bool,
    pub claims: Vec<String>,
    pub restarts: u32,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ChangeCounts {
    pub queued: usize,
    pub landed: u32,
    pub returned: u32,
    pub withdrawn: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestCounts {
    pub passing: u32,
    pub failing: u32,
    pub flaky: Vec<String>,
    /// Seconds into the run, and how many passed and failed from then on.
    pub history: Vec<(f64, u32, u32)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spend {
    /// All that was metered.
    #[serde(flatten)]
    pub usage: Usage,
    /// What lost nodes may have spent. It counts against the caps too.
    pub written_off_tokens: u64,
    pub seconds: f64,
    pub seconds_cap: f64,
    pub tokens_cap: Option<u64>,
    pub dollars_cap: Option<f64>,
    pub models: BTreeMap<String, Usage>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// The sum of the five kinds.
    pub tokens: u64,
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
    /// For the models whose price is known.
    pub dollars: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostStatus {
    pub name: String,
    pub slots: u32,
    pub runners: u32,
    /// Why it gets no work.
    pub unfit: Option<String>,
}

/// Asks for the last stretch of a transcript, in place of a position.
pub const TRANSCRIPT_END: u64 = u64::MAX;

/// A stretch of something that grows: a run's progress, or a worker's transcript.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tail {
    pub lines: Vec<Line>,
    /// Where the next stretch begins. Equal to what was asked for when there is no more yet.
    pub next: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    /// Since the Unix epoch.
    pub at_ms: u64,
    pub kind: String,
    pub text: String,
}

/// What `GET /api/v1/health` says, without a token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub id: u64,
    pub version: String,
    pub format: u32,
}

/// One thing that `doctor` found on a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// `git`, `sandbox`, `limits`, `agent`, `key`, `check`, `capacity` or `node`.
    pub topic: String,
    pub grade: Grade,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Ok,
    /// A run can start, but the owner should know.
    Note,
    Fail,
}
