//! The tools that look at changes and judge them.

use std::io::Read;

use serde_json::{Value, json};
use starling_api::tools::{self, ChangeAction};
use starling_core::{
    history::ChangeLog,
    queue::{Hold, Stage},
    *,
};

use super::{Turn, required};
use crate::{
    Result, blocking,
    files::File,
    internal,
    objects::{git_id, repo_failure},
    replica::View,
    transfer::Source,
    words::Words,
};

const DIFF_BYTES_MAX: usize = 40_000;
/// The end of a check's log that `change` shows.
const LOG_BYTES_SHOWN: usize = 20_000;
const LISTED_MAX: usize = 50;
const PATHS_SHOWN_MAX: usize = 100;

pub(crate) fn state_of(change: &ChangeLog) -> &'static str {
    match &change.end {
        None => "queued",
        Some((_, Fate::Landed { .. })) => "landed",
        Some((_, Fate::Returned(_))) => "returned",
        Some((_, Fate::Withdrawn { .. })) => "withdrawn",
    }
}

pub(super) fn change_line(change: &ChangeLog) -> Value {
    json!({ "change": change.id, "author": change.author, "summary": change.work.summary, "state": state_of(change) })
}

pub(super) fn change_json(View { run, .. }: View, words: &Words, change: &ChangeLog) -> Value {
    let queued = run.queue.changes.get(&change.id);
    let reason = match (&change.end, queued.map(|queued| &queued.stage)) {
        (Some((_, Fate::Returned(reason))), _) => {
            Some(words.say("notices/reason", json!({ "reason": reason, "change": change.id })))
        }
        (_, Some(Stage::Held(hold))) => Some(words.say("results/held", json!({ "owner": *hold == Hold::Owner }))),
        (_, Some(Stage::Contested(spots))) => {
            let holder = run.queue.turn_against(&change.author, spots).map(|turn| &turn.holder);
            let paths: Vec<&String> = spots.iter().map(|spot| &spot.path).collect();
            Some(words.say("results/contested", json!({ "paths": paths, "holder": holder })))
        }
        _ => None,
    };
    let landing = change.end.as_ref().and_then(|(_, fate)| match fate {
        Fate::Landed { commit, checked, .. } => Some((commit, checked)),
        _ => None,
    });
    let review = |(by, verdict, comment): &(Name, Verdict, String)| json!({ "from": by, "verdict": verdict, "comment": comment });
    let details = json!({
        "reason": reason,
        "commit": change.work.commit,
        "evidence": change.work.evidence,
        "paths": change.work.paths.iter().take(PATHS_SHOWN_MAX).collect::<Vec<_>>(),
        "needs": queued.map(|queued| &queued.needs),
        "landed_as": landing.map(|(commit, _)| commit),
        "checked": landing.map(|(_, checked)| checked),
        "checks": change.checks,
        "replaced_by": change.replaced_by,
        "reviews": change.reviews.iter().map(review).collect::<Vec<_>>(),
        "submitted_at_ms": change.submitted_at,
        "ended_at_ms": change.end.as_ref().map(|(at, _)| at),
    });
    let mut all = change_line(change);
    if let (Some(all), Value::Object(details)) = (all.as_object_mut(), details) {
        all.extend(details);
    }
    all
}

impl Turn<'_> {
    pub(super) async fn change(&self, call: tools::Change) -> Result<Value> {
        let id = || required(call.id, "id").map(|id| ChangeId(id.0));
        match call.action.unwrap_or(if call.id.is_some() { ChangeAction::Show } else { ChangeAction::List }) {
            ChangeAction::Show => self.show_change(id()?).await,
            ChangeAction::Diff => self.diff(id()?).await,
            ChangeAction::Log => self.check_log(id()?).await,
            ChangeAction::Withdraw => {
                self.act(Act::Withdraw { change: id()? }).await?;
                self.show_change(id()?).await
            }
            ChangeAction::List => {
                self.read(|view| {
                    let all = view.history.changes.all();
                    Ok(json!({ "total": all.len(), "changes": all.iter().rev().take(LISTED_MAX).map(change_line).collect::<Vec<_>>() }))
                })
                .await
            }
        }
    }

    async fn show_change(&self, id: ChangeId) -> Result<Value> {
        let site = self.node.site(&self.pass.run)?;
        self.read(|view| Ok(change_json(view, &site.words, view.history.changes.get(id)?))).await
    }

    /// What landed; or, for any other change, its whole difference from main as it was when the change ended.
    async fn diff(&self, id: ChangeId) -> Result<Value> {
        let (main, commit, has_landed) = self
            .read(|view| {
                Ok(match view.history.changes.get(id)? {
                    ChangeLog { end: Some((_, Fate::Landed { commit, .. })), .. } => (view.run.main, *commit, true),
                    // Main may hold its commits by now, through the change that mended it.
                    ChangeLog { end: Some((at, _)), work, .. } => {
                        (view.history.changes.main_at(*at).unwrap_or(view.run.start), work.commit, false)
                    }
                    change => (view.run.main, change.work.commit, false),
                })
            })
            .await?;
        let store = self.node.obtain(&self.pass.run, &[main, commit]).await?;
        let diff = blocking(move || {
            let (main, commit) = (git_id(main), git_id(commit));
            let base =
                if has_landed { store.parents_of(commit)?.first().copied() } else { store.merge_base(main, commit)? };
            store.diff(base.unwrap_or(main), commit, DIFF_BYTES_MAX)
        });
        Ok(json!({ "change": id, "diff": diff.await.map_err(repo_failure)? }))
    }

    async fn check_log(&self, id: ChangeId) -> Result<Value> {
        let last = self.read(|view| Ok(view.history.changes.get(id)?.last_check)).await?;
        let unchecked =
            || Code::NotFound.because(format!("No check of change {id} has ended."), "`change` shows where it is.");
        let ((node, attempt), run) = (last.ok_or_else(unchecked)?, &self.pass.run);
        let file = File::Log(attempt);
        let bytes = if node == self.node.id() {
            self.node.read_file(run, &file).await?
        } else {
            let mut bytes = Vec::new();
            self.node.download(node, run, Source::File(file)).await?.read_to_end(&mut bytes).map_err(internal)?;
            bytes.split_off(crate::files::STAMP_BYTES.min(bytes.len()))
        };
        Ok(
            json!({ "change": id, "log": String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LOG_BYTES_SHOWN)..]) }),
        )
    }

    pub(super) async fn review(&self, call: tools::Review) -> Result<Value> {
        let verdict = match call.verdict {
            tools::Verdict::Approve => Verdict::Approve,
            tools::Verdict::Object => Verdict::Object,
            tools::Verdict::Withdraw => Verdict::Withdraw,
        };
        let change = ChangeId(call.change.0);
        self.act(Act::Review { change, verdict, comment: call.comment.unwrap_or_default() }).await?;
        self.show_change(change).await
    }
}
