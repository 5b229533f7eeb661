//! Writing notes.

use crate::{limits::*, *};

/// How many of its author's claimed paths a note is filed under.
const INHERITED_PATHS_MAX: usize = 8;

impl Run {
    pub(super) fn write_note(
        &mut self,
        author: &Name,
        kind: NoteKind,
        text: &str,
        detail: String,
        refutes: Option<(NoteId, Name)>,
    ) -> Result<Reply, Refusal> {
        let other_tool = match kind {
            NoteKind::Claim => Some("Use the `claim` tool, which writes the note for you."),
            NoteKind::PatchSummary => Some("Use the `submit` tool; the note is written when your change lands."),
            _ => None,
        };
        if let Some(hint) = other_tool {
            return Err(Code::Invalid.because(format!("`board_write` does not write {} notes.", kind.name()), hint));
        }
        let text = text::one_line(text);
        text::check_text("note", &text, NOTE_CHARS_MAX, "Keep the finding in `text` and move the rest to `detail`.")?;
        text::check_length("detail", &detail, DETAIL_CHARS_MAX, "Keep the telling part, or commit it as a file.")?;
        if let Some((id, _)) = refutes.as_ref().filter(|(id, _)| id.index() >= self.last_note.0 as usize) {
            return Err(Code::NotFound.because(format!("There is no note {id}."), "`board_grep` finds labels."));
        }
        if let Some((note, _)) = refutes.as_ref().filter(|(_, refuted)| refuted != author) {
            self.spend_message_allowance(author, &format!("note {note}"))?;
        }

        let claimed = self.members[author].claims.iter().rev().flat_map(|id| &self.claims[*id].paths);
        let paths = claimed.take(INHERITED_PATHS_MAX).cloned().collect();
        let id = self.publish(kind, author, text.clone(), detail, paths, refutes.as_ref().map(|(note, _)| *note));
        if let Some((note, refuted)) = refutes {
            let notice = Notice::Refuted { note, author: refuted.clone(), by: author.clone(), with: id, text };
            if refuted != *author {
                self.tell(&refuted, notice.clone());
            }
            self.tell(author, notice);
        }
        Ok(Reply::Note(id))
    }

    pub(crate) fn publish(
        &mut self,
        kind: NoteKind,
        author: &Name,
        text: String,
        detail: String,
        paths: Vec<String>,
        refutes: Option<NoteId>,
    ) -> NoteId {
        let id = self.last_note.advance();
        self.record(Event::Note(Note { id, kind, author: author.clone(), text, detail, paths, refutes }));
        id
    }
}
