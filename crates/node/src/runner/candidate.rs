//! Merging changes onto main in memory. Runners and the lander share this, so they arrive at the same tree.

use std::collections::BTreeSet;

use starling_core::{
    ChangeId, Clash, Gate, Name, Oid, OtherSide, Run,
    queue::{Landed, Purpose},
    text,
};
use starling_repo::{CommitInfo, Merged, Merger};

use crate::{
    Node, Result, blocking,
    objects::{git_id, oid},
    site::Site,
};

const SUBJECT_CHARS_MAX: usize = 100;
/// Paths in conflict that the ledger is told of.
pub(super) const CONFLICT_PATHS_MAX: usize = 100;

/// What it takes to merge one queued change.
pub(crate) struct Cargo {
    pub change: ChangeId,
    pub head: Oid,
    pub needs: BTreeSet<ChangeId>,
    pub info: CommitInfo,
}

impl Cargo {
    pub fn of(run: &Run, changes: &[ChangeId]) -> Vec<Self> {
        let cargo = |id: &ChangeId| {
            let change = &run.queue.changes[id];
            let (summary, subject) = (&change.work.summary, text::clip(&change.work.summary, SUBJECT_CHARS_MAX));
            let rest = if subject == *summary { String::new() } else { format!("{summary}\n\n") };
            let evidence = text::one_line(&change.work.evidence);
            let evidence = if evidence.is_empty() { evidence } else { format!("Evidence: {evidence}\n") };
            let check = if run.spec.gate == Gate::Unchecked { "unchecked" } else { "passed" };
            let message = format!("{subject}\n\n{rest}{evidence}Starling-Change: {id}\nStarling-Check: {check}\n");
            let info =
                CommitInfo { author_name: change.author.to_string(), message, time_secs: crate::now_ms() / 1000 };
            Self { change: *id, head: change.head, needs: change.needs.clone(), info }
        };
        changes.iter().map(cargo).collect()
    }
}

impl Node {
    /// A merger with the run's rules, once this node has these commits.
    pub(crate) async fn merger(&self, site: &Site, commits: Vec<Oid>) -> Result<Merger> {
        let union = self.view(&site.id, |view| view.run.spec.union.clone())?;
        Ok(self.obtain(&site.id, &commits).await?.merger(move |path| union.matches(path)))
    }

    /// The latest landings on these paths that the change was written without.
    pub(crate) async fn other_sides(&self, site: &Site, change: ChangeId, paths: &[String]) -> Result<Vec<OtherSide>> {
        let (own, sides) = self.view(&site.id, |view| {
            let changes = &view.history.changes;
            let commit = |id: ChangeId| changes.get(id).map(|log| git_id(log.work.commit));
            let sides = changes.other_sides(paths).into_iter().map(|side| Ok((commit(side.change)?, side)));
            Result::<_>::Ok((commit(change)?, sides.collect::<Result<Vec<_>>>()?))
        })??;
        let store = self.objects(&site.id)?.store.clone();
        let unseen = move || {
            let unseen = sides.into_iter().filter(|(theirs, _)| !store.is_ancestor(*theirs, own).unwrap_or(false));
            unseen.map(|(_, side)| side).collect()
        };
        Ok(blocking(unseen).await)
    }
}

/// The commit that a job checks; or the change that conflicts, and whether it does so with the base alone.
pub(super) fn build(
    merger: &mut Merger,
    purpose: Purpose,
    mut base: Oid,
    cargo: &[Cargo],
    undone: &[Oid],
) -> anyhow::Result<Result<Oid, (ChangeId, bool, Clash)>> {
    for landing in undone {
        let info = CommitInfo { author_name: Name::starling().to_string(), message: "Undo\n".into(), time_secs: 0 };
        match merger.revert(git_id(base), git_id(*landing), &info)? {
            Merged::Clean { commit: without, .. } => base = oid(without),
            Merged::AlreadyIn => {}
            _ => anyhow::bail!("the reverted landing {landing} cannot be taken out of an earlier main"),
        }
    }
    let Chain { tip, landed, conflicts } = chain(merger, base, cargo)?;
    // In a backlog most prefixes hold a conflict. If each stopped its attempt, none would ever be checked.
    let goes_on = purpose == Purpose::Land && !landed.is_empty();
    let Some((change, clash)) = conflicts.into_iter().next().filter(|_| !goes_on) else { return Ok(Ok(tip)) };
    Ok(Err(match cargo.iter().skip(1).find(|cargo| cargo.change == change) {
        Some(behind_others) => {
            let alone = merge_next(merger, base, behind_others)?.err();
            (change, alone.is_some(), alone.unwrap_or(clash))
        }
        None => (change, true, clash),
    }))
}

/// What came of merging changes one after another.
pub(crate) struct Chain {
    pub tip: Oid,
    pub landed: Vec<Landed>,
    pub conflicts: Vec<(ChangeId, Clash)>,
}

/// Merges all that will merge. A change that conflicts is left out, and so is any that builds on it.
pub(crate) fn chain(merger: &mut Merger, base: Oid, cargo: &[Cargo]) -> anyhow::Result<Chain> {
    let (mut chain, mut left_out) = (Chain { tip: base, landed: Vec::new(), conflicts: Vec::new() }, BTreeSet::new());
    for cargo in cargo {
        if !cargo.needs.is_disjoint(&left_out) {
            left_out.insert(cargo.change);
            continue;
        }
        match merge_next(merger, chain.tip, cargo)? {
            Ok((commit, paths)) => {
                chain.tip = commit;
                chain.landed.push(Landed { change: cargo.change, commit, paths });
            }
            Err(clash) => {
                left_out.insert(cargo.change);
                chain.conflicts.push((cargo.change, clash));
            }
        }
    }
    Ok(chain)
}

/// The commit after merging a change, and the paths that it changed; or the conflict.
pub(super) fn merge_next(
    merger: &mut Merger,
    onto: Oid,
    cargo: &Cargo,
) -> anyhow::Result<Result<(Oid, Vec<String>), Clash>> {
    Ok(match merger.merge(git_id(onto), git_id(cargo.head), &cargo.info)? {
        Merged::Clean { paths, .. } if starling_faults::planted("bug-lossy-merge") => {
            let (tree, parents) = (merger.tree_of(git_id(onto))?, [git_id(onto), git_id(cargo.head)]);
            Ok((oid(merger.commit_with_files(tree, &[], &parents, &cargo.info)?), paths))
        }
        Merged::Clean { commit, paths, .. } => Ok((oid(commit), paths)),
        Merged::AlreadyIn => Ok((onto, Vec::new())),
        Merged::Conflict { mut paths, mut lines, hunks } => {
            paths.truncate(CONFLICT_PATHS_MAX);
            lines.retain(|path, _| paths.contains(path));
            Err(Clash { paths, lines, hunks, others: Vec::new() })
        }
        Merged::Unrelated => Err(Clash { hunks: "It shares no history with main.".into(), ..Clash::default() }),
    })
}
