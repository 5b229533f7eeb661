//! Merges with git's result.
//!
//! The common cases are settled in memory, but only where git's answer is certain ([`trees`], [`lines`]). Everything
//! else, every conflict included, goes to `git merge-tree` ([`fallback`]). gix's own merge is not used: it has its
//! own rename detection and line diff, and gives no sign of when they depart from git's.

mod attributes;
mod commit;
mod fallback;
mod hunks;
mod lines;
mod overlay;
mod trees;

use std::collections::BTreeMap;
use std::path::Path;

pub use commit::CommitInfo;
use fallback::{Scratch, Sides};
use gix::ObjectId;
use gix::bstr::ByteSlice;
pub(crate) use overlay::Overlay;

use crate::object::{Kind, Objects, expect_kind};
use crate::tree::{self, Mode};
use crate::{Error, Result, Store};

/// The outcome of a merge or a revert.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Merged {
    /// There is a new commit, in the merger's memory until [`Merger::persist`].
    Clean {
        /// Its first parent is `onto`.
        commit: ObjectId,
        /// Its tree.
        tree: ObjectId,
        /// The sorted paths that differ from `onto`.
        paths: Vec<String>,
    },
    /// Git would stop here too.
    Conflict {
        /// The sorted paths in conflict.
        paths: Vec<String>,
        /// For each file that `hunks` shows, two lines of `onto` that enclose its conflicts.
        lines: BTreeMap<String, (u32, u32)>,
        /// Git's messages and the contested lines, between markers labelled `main` and `change`. Bounded in length.
        hunks: String,
    },
    /// `onto` already contains the change or, for a revert, already lacks its effect.
    AlreadyIn,
    /// The two have no common ancestor.
    Unrelated,
}

type UnionPaths = dyn Fn(&str) -> bool + Send + Sync;

/// Makes commits in memory, where it can build on them and check them out before any is stored.
pub struct Merger {
    objects: Overlay,
    union: Box<UnionPaths>,
    scratch: Option<Scratch>,
    merges_by_git: u64,
}

/// A merged tree, or what git made of a conflict.
enum Outcome {
    Clean(ObjectId),
    Conflict(fallback::Report),
}

impl Store {
    /// A merger. Where both sides changed the same lines of a path for which `union` is true, or which has
    /// `merge=union` in the `.gitattributes` of `onto`, it keeps the lines of both. No other attribute counts.
    pub fn merger(&self, union: impl Fn(&str) -> bool + Send + Sync + 'static) -> Merger {
        Merger { objects: Overlay::new(self.clone()), union: Box::new(union), scratch: None, merges_by_git: 0 }
    }
}

impl Merger {
    /// Merges `change` into `onto`. A clean merge always makes a merge commit, even where git would fast-forward.
    pub fn merge(&mut self, onto: ObjectId, change: ObjectId, info: &CommitInfo) -> Result<Merged> {
        match self.sides(onto, change)? {
            Ok(sides) => {
                let outcome = self.merge_sides(&sides)?;
                self.conclude(outcome, &sides, &[onto, change], info)
            }
            Err(merged) => Ok(merged),
        }
    }

    /// Makes a commit on `onto` that undoes what `landing` changed against its first parent.
    pub fn revert(&mut self, onto: ObjectId, landing: ObjectId, info: &CommitInfo) -> Result<Merged> {
        let landed = self.objects.commit(landing)?;
        let before = landed.parents.first().map_or(Ok(tree::EMPTY), |&parent| self.tree_of(parent))?;
        let sides = Sides::Trees { base: landed.tree, ours: self.tree_of(onto)?, theirs: before };
        match self.merge_sides(&sides)? {
            Outcome::Clean(tree) if tree == sides.ours() => Ok(Merged::AlreadyIn),
            outcome => self.conclude(outcome, &sides, &[onto], info),
        }
    }

    /// The tree of the merge, with `onto`'s version of each path in conflict: the start for regenerating those files.
    pub fn tree_keeping_onto(&mut self, onto: ObjectId, change: ObjectId) -> Result<ObjectId> {
        let sides = match self.sides(onto, change)? {
            Ok(sides) => sides,
            Err(Merged::AlreadyIn) => return self.tree_of(onto),
            Err(_) => return Err(Error::Invalid(format!("{onto} and {change} have no common history"))),
        };
        let report = match self.merge_sides(&sides)? {
            Outcome::Clean(tree) => return Ok(tree),
            Outcome::Conflict(report) => report,
        };
        self.scratch.as_ref().expect("git found the conflict").adopt(&mut self.objects, report.tree)?;
        let mut tree = report.tree;
        for path in report.moved_aside.iter().chain(&report.paths) {
            let ours = tree::lookup(&self.objects, sides.ours(), path)?;
            tree = self.objects.edit(tree, path, ours)?;
        }
        Ok(tree)
    }

    /// Makes a commit of `tree` with `files` written over it. A file that was executable stays so.
    pub fn commit_with_files(
        &mut self,
        mut tree: ObjectId,
        files: &[(String, Vec<u8>)],
        parents: &[ObjectId],
        info: &CommitInfo,
    ) -> Result<ObjectId> {
        if tree == tree::EMPTY {
            self.objects.put(Kind::Tree, Vec::new())?;
        }
        expect_kind(tree, self.objects.object(tree)?.kind, Kind::Tree)?;
        parents.iter().try_for_each(|&parent| self.objects.commit(parent).map(drop))?;
        for (path, content) in files {
            path.split('/').try_for_each(|name| tree::check_name(name.as_bytes(), Mode::File))?;
            let old = tree::lookup(&self.objects, tree, path.as_bytes())?;
            let mode = old.map(|(mode, _)| mode).filter(|mode| mode.is_file()).unwrap_or(Mode::File);
            let blob = self.objects.put(Kind::Blob, content.clone())?;
            tree = self.objects.edit(tree, path.as_bytes(), Some((mode, blob)))?;
        }
        self.objects.put(Kind::Commit, info.encode(tree, parents))
    }

    /// Makes a commit with no parent and no files.
    pub fn empty_root(&mut self, info: &CommitInfo) -> Result<ObjectId> {
        self.commit_with_files(tree::EMPTY, &[], &[], info)
    }

    /// The tree of a commit, stored or in memory.
    pub fn tree_of(&self, commit: ObjectId) -> Result<ObjectId> {
        Ok(self.objects.commit(commit)?.tree)
    }

    /// Makes `dir` hold exactly the files of `commit`, and a fresh `.git` whose `HEAD` and index match them.
    ///
    /// Files that are already right keep their modification time, and untracked paths that the commit's own
    /// `.gitignore` files ignore stay, so build caches remain valid. Nothing in `dir` is trusted, and no symlink in it
    /// is followed. `state_file` must be out of reach of whatever runs there; without it, all files are written anew.
    /// The `.git` borrows from [`Store::objects_dir`]. Files hold their blobs' bytes: no filter or line-ending
    /// conversion applies, and submodules are empty directories.
    pub fn checkout(&self, commit: ObjectId, dir: &Path, state_file: &Path) -> Result<()> {
        crate::checkout::checkout(&self.objects, commit, dir, state_file)
    }

    /// Stores every object made so far as one synced pack, and frees their memory. The merger stays usable.
    pub fn persist(&mut self) -> Result<()> {
        self.objects.persist()?;
        self.scratch = None;
        Ok(())
    }

    /// How many merges so far had to go to the `git` program, which is far slower.
    pub fn merges_by_git(&self) -> u64 {
        self.merges_by_git
    }

    /// What there is to merge, or why there is nothing.
    fn sides(&self, onto: ObjectId, change: ObjectId) -> Result<Result<Sides, Merged>> {
        let mut graph = self.objects.store.0.graph.lock();
        let (ours, theirs) = (graph.load(&self.objects, onto)?, graph.load(&self.objects, change)?);
        Ok(match graph.fork(ours, theirs).bases[..] {
            [] => Err(Merged::Unrelated),
            [base] if base == theirs => Err(Merged::AlreadyIn),
            [base] => Ok(Sides::Trees { base: graph[base].tree, ours: graph[ours].tree, theirs: graph[theirs].tree }),
            _ => Ok(Sides::Crossed { onto, change, ours: graph[ours].tree }),
        })
    }

    fn merge_sides(&mut self, sides: &Sides) -> Result<Outcome> {
        let is_union = |objects: &Overlay, path: &[u8]| {
            Ok((self.union)(&path.to_str_lossy()) || attributes::is_union(objects, sides.ours(), path)?)
        };
        if let Sides::Trees { base, ours, theirs } = *sides
            && let Some(tree) = trees::merge(&mut self.objects, [base, ours, theirs], &is_union)?
        {
            return Ok(Outcome::Clean(tree));
        }
        self.merges_by_git += 1;
        let scratch = match &mut self.scratch {
            Some(scratch) => scratch,
            none => none.insert(Scratch::new(&self.objects.store)?),
        };
        let mut report = scratch.merge(&self.objects, sides, &[])?;
        // The union rule matters only where there is a conflict, and only git knows those paths after renames.
        let mut union_paths = Vec::new();
        for path in &report.paths {
            if is_union(&self.objects, path)? {
                union_paths.push(path.as_slice());
            }
        }
        if !union_paths.is_empty() {
            report = scratch.merge(&self.objects, sides, &union_paths)?;
        }
        if !report.clean {
            return Ok(Outcome::Conflict(report));
        }
        scratch.adopt(&mut self.objects, report.tree)?;
        Ok(Outcome::Clean(report.tree))
    }

    fn conclude(&mut self, outcome: Outcome, sides: &Sides, parents: &[ObjectId], info: &CommitInfo) -> Result<Merged> {
        Ok(match outcome {
            Outcome::Clean(tree) => {
                if tree == tree::EMPTY {
                    self.objects.put(Kind::Tree, Vec::new())?;
                }
                let paths = tree::changed_paths(&self.objects, sides.ours(), tree)?;
                Merged::Clean { commit: self.objects.put(Kind::Commit, info.encode(tree, parents))?, tree, paths }
            }
            Outcome::Conflict(report) => {
                let objects = self.scratch.as_ref().expect("git found the conflict").over(&self.objects);
                hunks::describe(&objects, &report, sides.ours())?
            }
        })
    }
}
