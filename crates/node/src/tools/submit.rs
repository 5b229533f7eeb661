//! `submit`: from a worker's `HEAD` or a guest's branch to a change in the queue.

use serde_json::Value;
use starling_api::tools;
use starling_core::{queue::Submission, *};
use starling_repo::Trust;

use super::{Turn, unexpected};
use crate::{
    Result, blocking,
    objects::{git_id, oid, repo_failure},
    worker::Unsaved,
};

/// Paths that one change may touch. They travel in the ledger.
const PATHS_MAX: usize = 20_000;

impl Turn<'_> {
    pub(super) async fn submit(&self, call: tools::Submit) -> Result<Value> {
        let mut work = Submission {
            summary: call.summary,
            evidence: call.evidence.unwrap_or_default(),
            claims: call.claim.map(|label| NoteId(label.0)).into_iter().collect(),
            closes: call.closes.iter().flat_map(|ids| ids.iter()).map(|id| IssueId(id.0)).collect(),
            removes_tests: call.removes_tests.unwrap_or_default().0,
            ..Submission::default()
        };
        work.check_words()?;
        self.node.catch_up().await?;
        self.view(|view| view.run.phase.require_live())?;
        work.commit = match &call.branch {
            Some(branch) => self.tip_of(branch)?,
            None => self.take_head().await?,
        };

        let (main, commit) = (self.view(|view| Ok(view.run.main))?, work.commit);
        let store = self.node.obtain(&self.pass.run, &[main, commit]).await?;
        let (commits, paths) = blocking(move || {
            let (main, commit) = (git_id(main), git_id(commit));
            if store.merge_base(main, commit).map_err(repo_failure)?.is_none() {
                return Err(
                    Code::Invalid.because("Your commit shares no history with main.", "Build on `origin/main`.")
                );
            }
            let commits: Vec<Oid> =
                store.commits_not_in(main, commit).map_err(repo_failure)?.into_iter().map(oid).collect();
            Ok((commits, store.changed_paths(main, commit).map_err(repo_failure)?))
        })
        .await?;
        text::check_count("changed paths", paths.len(), PATHS_MAX, "Split the change, or ignore generated files.")?;
        work.paths = paths;

        let known = self.view(|view| {
            let changes = &view.history.changes;
            changes.trace(&mut work, &commits);
            changes.trace_rewritten(&mut work, self.me(), view.history.letters(self.me()));
            work.closes.iter().try_for_each(|issue| view.history.talk.issue(*issue).map(drop))?;
            Ok(changes
                .of_commit(commit)
                .filter(|change| change.has_landed() && change.author == *self.me())
                .map(|change| change.id))
        })?;
        let change = match known {
            // A retry, after the change has landed.
            Some(change) => change,
            None if work.paths.is_empty() => {
                return Err(
                    Code::Conflict.because("There is nothing to land: main has all of it.", "Commit your work first.")
                );
            }
            None => {
                if call.branch.is_none() {
                    self.node.spread(&self.pass.run, vec![commit]).await?;
                }
                match self.act(Act::Submit(work)).await? {
                    Reply::Change(change) => change,
                    other => return Err(unexpected(other)),
                }
            }
        };
        let site = self.node.site(&self.pass.run)?;
        if call.branch.is_none() {
            // A checkpoint reports only when the files change, so peers would still be warned of what is submitted.
            site.meter.books.lock().edited.insert(self.me().clone(), Vec::new());
            if let Some(desk) = site.desks.lock().get(self.me()) {
                desk.signs.lock().unsaved = Some(Unsaved::Submitted(commit));
            }
        }
        self.view(|view| Ok(super::changes::change_json(view, &site.words, view.history.changes.get(change)?)))
    }

    fn tip_of(&self, branch: &str) -> Result<Oid> {
        let name = format!("refs/heads/{}", branch.trim().trim_start_matches("refs/heads/"));
        self.view(|view| match view.run.branches.get(&name) {
            Some(tip) if tip.owner == *self.me() => Ok(tip.commit),
            Some(tip) => {
                Err(Code::Forbidden
                    .because(format!("That branch belongs to {}.", tip.owner), "Submit one of your own."))
            }
            None => Err(Code::NotFound.because(
                format!("There is no branch {:?} to submit.", text::clip(branch, 100)),
                format!("Push it first: `git push origin HEAD:refs/heads/{}/work`.", self.me()),
            )),
        })
    }

    /// Brings a worker's `HEAD` into the store, with the checks that a push gets.
    async fn take_head(&self) -> Result<Oid> {
        let workspace = self.node.site(&self.pass.run)?.workspace(self.me());
        let workspace = workspace.ok_or_else(|| {
            let hint = format!(
                "Push your commits (`git push origin HEAD:refs/heads/{0}/work`), then submit with branch={0}/work.",
                self.me()
            );
            Code::Invalid.because("`branch` is missing.", hint)
        })?;
        let ((head, pack), store) = (workspace.head().await?, self.node.objects(&self.pass.run)?.store.clone());
        blocking(move || store.import(&pack[..], &[git_id(head)], Trust::Untrusted)).await.map_err(repo_failure)?;
        Ok(head)
    }
}
