//! How fast a member may add to the history, which every node keeps.

use super::Kind;
use crate::{limits::*, *};

impl Run {
    /// When the member's allowance would be whole again after this act.
    pub(super) fn afford(&self, name: &Name, act: &Act) -> Result<Millis, Refusal> {
        let member = &self.members[name];
        if member.kind == Kind::Owner {
            return Ok(member.writes_whole_at);
        }
        let whole_at = member.writes_whole_at.max(self.clock) + bulk(act).max(WRITE_CHARS_MIN) / WRITE_CHARS_PER_MILLI;
        if whole_at > self.clock + WRITE_BURST_CHARS / WRITE_CHARS_PER_MILLI {
            let writes = WRITE_BURST_CHARS / WRITE_CHARS_MIN;
            return Err(Code::TooMany.because(
                format!(
                    "You have written more than {writes} times, or {WRITE_BURST_CHARS} characters, in a short time."
                ),
                "Stop whatever writes in a loop, and wait a few seconds. Commit long text as a file.",
            ));
        }
        Ok(whole_at)
    }
}

/// The characters in an act's long parts. Those of messages, issues and reviews have a tighter limit of their own.
fn bulk(act: &Act) -> u64 {
    let chars = |text: &String| text.chars().count() as u64;
    match act {
        Act::Note { detail: text, .. } | Act::Done { reason: text, .. } => chars(text),
        Act::Claim { paths, .. } => paths.iter().map(chars).sum(),
        Act::Push(updates) => updates.iter().map(|update| chars(&update.name)).sum(),
        Act::Submit(work) => work.paths.iter().chain(&work.removes_tests).chain([&work.evidence]).map(chars).sum(),
        _ => 0,
    }
}
