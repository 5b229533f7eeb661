//! Directed events: what one member must be told. The words are templates in `prompts/`, named after the variants.

use serde::{Deserialize, Serialize};

use crate::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Message(Message),
    Mention(Message),
    Landed {
        change: ChangeId,
        checked: bool,
    },
    Returned {
        change: ChangeId,
        reason: Reason,
    },
    /// A change came back, and its author is gone.
    Orphan {
        change: ChangeId,
        author: Name,
        reason: Reason,
    },
    /// A landing broke the full suite and was undone by the commit `revert`.
    Reverted {
        change: ChangeId,
        revert: String,
        log: String,
    },
    /// A peer claimed work close to the recipient's.
    Overlap {
        with: Name,
        claim: NoteId,
        scope: String,
    },
    /// A peer is editing the same files.
    Editing {
        with: Name,
        paths: Vec<String>,
    },
    HandedOver {
        from: Name,
        claim: NoteId,
        scope: String,
    },
    ClaimExpired {
        claim: NoteId,
        scope: String,
    },
    Refuted {
        note: NoteId,
        author: Name,
        by: Name,
        with: NoteId,
        text: String,
    },
    ReviewWanted {
        change: ChangeId,
        author: Name,
        summary: String,
    },
    Reviewed {
        change: ChangeId,
        by: Name,
        verdict: Verdict,
        comment: String,
    },
    NewIssue {
        issue: IssueId,
        author: Name,
        title: String,
    },
    IssueComment {
        issue: IssueId,
        by: Name,
        comment: String,
    },
    Deadline {
        left: Millis,
    },
    /// Nine tenths are spent, of the worker's own budget or of the run's.
    BudgetLow {
        own: bool,
    },
    Unpublished {
        minutes: u64,
    },
    /// Everyone is done, but the check fails on main.
    StillRed {
        failing: u32,
    },
    /// Everyone is done, but a role cannot start until this file lands.
    Awaited {
        role: String,
        file: String,
    },

    // For the owner.
    ApprovalWanted {
        change: ChangeId,
        author: Name,
        paths: Vec<String>,
        tests: Vec<String>,
    },
    KeepsReturning {
        change: ChangeId,
        author: Name,
        times: u32,
    },
    Flaky {
        change: ChangeId,
        tests: Vec<String>,
    },
    FullSuiteRed {
        log: String,
    },
    Trouble {
        text: String,
    },
}

/// Why a change came back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Conflict(Clash),
    /// `broken` lists tests that pass on main, when there is a report.
    Check {
        log: String,
        broken: Vec<String>,
    },
    /// The check comes to no result with this change, though it does on main.
    Unfinished {
        why: String,
        log: String,
    },
    /// It was built on a change that did not land.
    Dependency {
        on: ChangeId,
    },
    Refused {
        comment: String,
    },
    RunEnded {},
}

/// A merge that git cannot finish.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clash {
    pub paths: Vec<String>,
    /// Two lines of main that enclose each file's conflicts. A file without them conflicts as a whole.
    pub lines: std::collections::BTreeMap<String, (u32, u32)>,
    pub hunks: String,
    /// The landings that last touched those paths.
    pub others: Vec<OtherSide>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtherSide {
    pub change: ChangeId,
    pub author: Name,
    pub summary: String,
}

impl Notice {
    /// Whether it is worth a model call to a worker that has said it is done. Mere status never is.
    pub fn wakes(&self) -> bool {
        matches!(
            self,
            Self::Message(_)
                | Self::Mention(_)
                | Self::Returned { .. }
                | Self::Orphan { .. }
                | Self::Reverted { .. }
                | Self::HandedOver { .. }
                | Self::ReviewWanted { .. }
                | Self::Reviewed { verdict: Verdict::Object, .. }
                | Self::NewIssue { .. }
                | Self::StillRed { .. }
                | Self::Awaited { .. }
        )
    }

    /// Whose words it carries.
    pub fn sender(&self) -> Name {
        match self {
            Self::Message(message) | Self::Mention(message) => message.from.clone(),
            Self::Reviewed { by, .. } | Self::IssueComment { by, .. } | Self::Refuted { by, .. } => by.clone(),
            _ => Name::starling(),
        }
    }
}
