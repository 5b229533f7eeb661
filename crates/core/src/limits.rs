//! Every limit in the rules, with its unit.

use crate::Millis;

pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;

// Sizes of what members write. Characters, not bytes.
pub const NOTE_CHARS_MAX: usize = 100;
pub const SUMMARY_CHARS_MAX: usize = 300;
pub const DETAIL_CHARS_MAX: usize = 32_000;
pub const MESSAGE_CHARS_MAX: usize = 4_000;
pub const EVIDENCE_CHARS_MAX: usize = 4_000;
pub const GOAL_CHARS_MAX: usize = 100_000;
pub const TITLE_CHARS_MAX: usize = 200;
pub const NAME_CHARS_MAX: usize = 40;
pub const PATH_CHARS_MAX: usize = 1_024;
pub const QUERY_CHARS_MAX: usize = 500;
pub const QUERY_DEPTH_MAX: usize = 16;

// Counts.
pub const WORKERS_MAX: u32 = 16_384;
pub const CLAIMS_PER_MEMBER_MAX: usize = 32;
pub const PATHS_PER_CLAIM_MAX: usize = 64;
pub const CHANNELS_PER_MEMBER_MAX: usize = 32;
pub const BRANCHES_PER_MEMBER_MAX: usize = 4_096;
pub const QUEUED_PER_MEMBER_MAX: usize = 4_096;
pub const LIST_ITEMS_MAX: usize = 1_000;
pub const LABELS_MAX: usize = 16;
pub const MENTIONS_MAX: usize = 10;
/// A retry is recognised as long as fewer requests than this have come since.
pub const REQUESTS_REMEMBERED: usize = 200_000;

// Flooding.
/// Characters that a member may write at once, and then in each millisecond. Every node holds them.
pub const WRITE_BURST_CHARS: u64 = 32_000_000;
pub const WRITE_CHARS_PER_MILLI: u64 = 32;
/// What even the shortest write counts for. That makes 100,000 at once, and then 100 a second.
pub const WRITE_CHARS_MIN: u64 = 320;
pub const MESSAGE_BURST: u64 = 256;
pub const MESSAGE_INTERVAL: Millis = SECOND;
/// Messages from a worker to one recipient with no note, claim, edit or change in between.
pub const MESSAGES_WITHOUT_WORK_MAX: u32 = 20;

// Time.
/// The most that one command moves a run's clock, so that a lost quorum or a clock jump ages no lease.
pub const CLOCK_STEP_MAX: Millis = 3 * SECOND;
pub const BEAT_INTERVAL: Millis = SECOND;
/// A node that has had no beat acknowledged for this long stops its agents.
pub const NODE_LEASE: Millis = 10 * SECOND;
/// A node silent for this long loses its workers. Longer than its lease, so they never run in two places.
pub const NODE_LOST_AFTER: Millis = 15 * SECOND;
pub const FIRST_WAVE_WORKERS: usize = 4;
pub const WAVE_TIMEOUT: Millis = 20 * SECOND;
pub const PLANNING_TIMEOUT: Millis = 15 * MINUTE;
/// How long an author has the contested lines to itself after a conflict.
pub const CONFLICT_TURN: Millis = 3 * MINUTE;
/// How long a change waits for a peer's approval before the owner is asked too.
pub const REVIEW_WAIT: Millis = 10 * MINUTE;

// The queue.
/// Returns of the same work after which the owner is told.
pub const RETURNS_BEFORE_ALERT: u32 = 4;
pub const REGENERATIONS_MAX: u32 = 32;
pub const LANDING_CHANGES_MAX: usize = 512;
