//! Describes a conflict to the author who has to resolve it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use gix::ObjectId;
use gix::bstr::ByteSlice;

use super::Merged;
use super::fallback::Report;
use crate::limits::CONFLICT_TEXT_BYTES_MAX;
use crate::object::{Kind, Objects};
use crate::query::cut;
use crate::{Result, tree};

const OPENS: &[u8] = b"<<<<<<<";
const CLOSES: &[u8] = b">>>>>>>";
const CONTEXT_LINES: usize = 2;
/// Keeps a long list of messages from crowding out the hunks.
const MESSAGES_BYTES_MAX: usize = CONFLICT_TEXT_BYTES_MAX / 4;

/// Git's messages, then each marked region with its path, line number and a little context.
pub fn describe(objects: &impl Objects, report: &Report, ours: ObjectId) -> Result<Merged> {
    let (mut text, mut spans) = (cut(report.messages.join("\n") + "\n", MESSAGES_BYTES_MAX), BTreeMap::new());
    for path in &report.paths {
        if text.len() > CONFLICT_TEXT_BYTES_MAX {
            break;
        }
        let Some(data) = file(objects, report.tree, path)? else { continue };
        let lines: Vec<_> = data.lines().collect();
        if let Some(ours) = file(objects, ours, path)? {
            spans.extend(span(&lines, &ours).map(|span| (path.to_str_lossy().into_owned(), span)));
        }
        let mut opened = None;
        for (number, line) in lines.iter().enumerate() {
            if line.starts_with(OPENS) {
                opened.get_or_insert(number);
            } else if let Some(start) = opened.take_if(|_| line.starts_with(CLOSES)) {
                let heading = format!("\n{}:{}", path.as_bstr(), start + 1);
                let shown = &lines[start.saturating_sub(CONTEXT_LINES)..lines.len().min(number + 1 + CONTEXT_LINES)];
                for line in [heading.as_bytes()].iter().chain(shown) {
                    if text.len() <= CONFLICT_TEXT_BYTES_MAX {
                        text += &line.to_str_lossy();
                        text.push('\n');
                    }
                }
            }
        }
    }
    let paths = report.paths.iter().map(|path| path.to_str_lossy().into_owned()).collect();
    Ok(Merged::Conflict { paths, lines: spans, hunks: cut(text, CONFLICT_TEXT_BYTES_MAX) })
}

fn file(objects: &impl Objects, tree: ObjectId, path: &[u8]) -> Result<Option<Arc<Vec<u8>>>> {
    let found = tree::lookup(objects, tree, path)?.filter(|(mode, _)| mode.is_file());
    found.map(|(_, id)| objects.data(id, Kind::Blob)).transpose()
}

/// The lines of `ours` that enclose all marked regions. The marked text's own numbers would count the change's clean
/// edits too, so this goes by the nearest lines on either side that `ours` has only once.
fn span(marked: &[&[u8]], ours: &[u8]) -> Option<(u32, u32)> {
    let mut numbers = HashMap::new();
    for (number, line) in (1..).zip(ours.lines()) {
        numbers.entry(line).and_modify(|once| *once = None).or_insert(Some(number));
    }
    let number = |line: &&[u8]| numbers.get(*line).copied().flatten();
    let before = &marked[..marked.iter().position(|line| line.starts_with(OPENS))?];
    let after = &marked[marked.iter().rposition(|line| line.starts_with(CLOSES))?..];
    let (first, last) =
        (before.iter().rev().find_map(number).unwrap_or(0), after.iter().find_map(number).unwrap_or(u32::MAX));
    (first <= last).then_some((first, last))
}
