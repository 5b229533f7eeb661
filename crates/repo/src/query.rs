//! Questions about stored commits.

use std::io::Read;

use gix::ObjectId;

use crate::graph::{Graph, Number};
use crate::limits::COMMITS_LISTED_MAX;
use crate::object::{Kind, Objects};
use crate::tree::{self, Mode};
use crate::{CommitInfo, Error, Merged, Result, Store, git};

impl Store {
    /// The tree of a commit.
    pub fn tree_of(&self, commit: ObjectId) -> Result<ObjectId> {
        Ok(self.commit(commit)?.tree)
    }

    /// The parents of a commit, in order.
    pub fn parents_of(&self, commit: ObjectId) -> Result<Vec<ObjectId>> {
        Ok(self.commit(commit)?.parents)
    }

    /// Whether `ancestor` is `commit` or comes before it.
    pub fn is_ancestor(&self, ancestor: ObjectId, commit: ObjectId) -> Result<bool> {
        self.ask(ancestor, commit, Graph::is_ancestor)
    }

    /// A best common ancestor, or `None` if the histories are unrelated.
    pub fn merge_base(&self, main: ObjectId, commit: ObjectId) -> Result<Option<ObjectId>> {
        self.ask(main, commit, |graph, main, commit| graph.fork(main, commit).bases.first().map(|&base| graph[base].id))
    }

    /// `commit` and those of its ancestors that `main` lacks, children before parents. More than
    /// [`COMMITS_LISTED_MAX`] is an error, since a partial list would mislead.
    pub fn commits_not_in(&self, main: ObjectId, commit: ObjectId) -> Result<Vec<ObjectId>> {
        let own: Vec<_> = self.ask(main, commit, |graph, main, commit| {
            graph.fork(main, commit).own.iter().map(|&own| graph[own].id).collect()
        })?;
        if own.len() > COMMITS_LISTED_MAX {
            let reason = format!("{commit} is more than {COMMITS_LISTED_MAX} commits ahead of main; squash them");
            return Err(Error::TooLarge(reason));
        }
        Ok(own)
    }

    /// The sorted paths that `commit` has changed since it left `main`, with both sides of a rename. Where there is no
    /// merge base, every path counts. Where there are several, each lacks some of main's own work, so a merge must
    /// tell; if it conflicts, a difference from any of them counts.
    pub fn changed_paths(&self, main: ObjectId, commit: ObjectId) -> Result<Vec<String>> {
        let (mut bases, tree): (Vec<_>, _) = self.ask(main, commit, |graph, main, commit| {
            (graph.fork(main, commit).bases.iter().map(|&base| graph[base].tree).collect(), graph[commit].tree)
        })?;
        let unsigned = CommitInfo { author_name: "starling".into(), message: "Trial".into(), time_secs: 0 };
        if bases.len() > 1
            && let Merged::Clean { paths, .. } = self.merger(|_| false).merge(main, commit, &unsigned)?
        {
            return Ok(paths);
        }
        if bases.is_empty() {
            bases.push(tree::EMPTY);
        }
        let mut paths = Vec::new();
        for base in bases {
            paths.extend(tree::changed_paths(self, base, tree)?);
        }
        paths.sort_unstable();
        paths.dedup();
        Ok(paths)
    }

    /// The content of the file, or the target of the symlink, at `path` in `commit`.
    pub fn read_file(&self, commit: ObjectId, path: &str) -> Result<Option<Vec<u8>>> {
        match tree::lookup(self, self.tree_of(commit)?, path.as_bytes())? {
            None | Some((Mode::Dir | Mode::Submodule, _)) => Ok(None),
            Some((_, id)) => Ok(Some(self.data(id, Kind::Blob)?.to_vec())),
        }
    }

    /// The patch from `base` to `commit`. Past `max_bytes` it is cut, and a last line says so.
    pub fn diff(&self, base: ObjectId, commit: ObjectId, max_bytes: usize) -> Result<String> {
        let (old, new) = (self.tree_of(base)?.to_string(), self.tree_of(commit)?.to_string());
        let mut child = git::spawn(&mut git::command(&self.0.dir, &["diff-tree", "-p", "-M", &old, &new]))?;
        let mut patch = Vec::new();
        // Closing the pipe early ends git.
        let stdout = child.stdout.take().expect("stdout is piped");
        let read = stdout.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut patch);
        let output = child.wait_with_output()?;
        if read? <= max_bytes && !output.status.success() {
            return Err(git::failure("diff-tree", &output));
        }
        Ok(cut(String::from_utf8_lossy_owned(patch), max_bytes))
    }

    fn ask<T>(&self, a: ObjectId, b: ObjectId, question: impl FnOnce(&Graph, Number, Number) -> T) -> Result<T> {
        let mut graph = self.0.graph.lock();
        let (a, b) = (graph.load(self, a)?, graph.load(self, b)?);
        Ok(question(&graph, a, b))
    }
}

/// Shortens `text` to `max_bytes`, the notice included if it fits.
pub fn cut(mut text: String, max_bytes: usize) -> String {
    const NOTICE: &str = "\n[the rest is cut]\n";
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes.saturating_sub(NOTICE.len())));
        text.push_str(NOTICE);
    }
    text
}
