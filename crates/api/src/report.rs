//! What `GET /api/v1/runs/RUN/report` answers. Times are seconds on the run's clock, which stops during a pause.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Status;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub status: Status,
    pub hours: Vec<Hour>,
    /// The whole run in at most 256 periods of equal length.
    pub timeline: Vec<Period>,
    /// In the order of landing.
    pub landings: Vec<Landing>,
    /// How many changes were returned for each reason.
    pub returns: BTreeMap<String, u32>,
    pub notes_by_type: BTreeMap<String, u32>,
    pub direct_messages: u32,
    pub channel_posts: u32,
    pub reviews: Vec<Reviews>,
    /// By worker, for those whose agent was restarted.
    pub restarts: BTreeMap<String, u32>,
    pub interventions: Vec<Intervention>,
    pub made_with: MadeWith,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Period {
    /// When it begins.
    pub seconds: f64,
    pub submitted: u32,
    pub landed: u32,
    pub returned: u32,
    /// The mean time from submission to landing.
    pub wait_seconds: Option<f64>,
    pub tokens: u64,
    pub dollars: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hour {
    #[serde(flatten)]
    pub period: Period,
    /// Workers and guests who wrote, submitted, reviewed or spent anything.
    pub active: usize,
    /// Landed over submitted.
    pub ratio: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    pub seconds: f64,
    pub change: u32,
    pub author: String,
    pub summary: String,
    /// Main just after it.
    pub commit: String,
    pub wait_seconds: f64,
    /// The tests that its author said it removes or renames.
    pub removes_tests: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reviews {
    pub reviewer: String,
    pub author: String,
    pub count: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intervention {
    pub seconds: f64,
    pub what: String,
}

/// What produced a run. The models are in its spend.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MadeWith {
    /// The release of Starling that started it, which also fixes the built-in prompts.
    pub version: String,
    /// The prompt files that were replaced, with their text.
    pub prompts: BTreeMap<String, String>,
    pub settings: serde_json::Value,
}

/// A shorter stretch is the last so far.
pub const EVENTS_PER_STRETCH: usize = 2_000;

/// A stretch of a run's stored events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Events {
    pub records: Vec<serde_json::Value>,
    /// Where the next stretch begins.
    pub next: usize,
}

/// Tokens that can do less than the owner's. Not `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    /// Watches and steers one run.
    pub dashboard_token: String,
    /// Reads `/metrics`.
    pub metrics_token: String,
}
