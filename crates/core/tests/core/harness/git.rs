//! A toy git and its checks. A commit is the set of edits in its history, and a merge is a union.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use starling_core::{queue::*, *};

/// What an edit does to the checks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Harmless,
    /// Makes this test fail.
    Breaks(&'static str),
    Mends(&'static str),
    Deletes(&'static str),
    Hangs,
    /// Passes alone, and fails beside another edit with the same number.
    Clashes(u32),
    BreaksFullSuite,
    Reverts(Oid),
}

#[derive(Clone, Debug)]
pub struct Edit {
    pub path: String,
    /// Absent for an edit of the whole file.
    pub line: Option<u32>,
    pub effect: Effect,
}

pub fn edit(path: &str) -> Edit {
    Edit { path: path.into(), line: None, effect: Effect::Harmless }
}

impl Edit {
    pub fn at(self, line: u32) -> Self {
        Self { line: Some(line), ..self }
    }

    pub fn that(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }
}

/// Edits go by the commit that made them.
pub type Tree = BTreeSet<Oid>;

struct Chain {
    tip: Oid,
    landed: Vec<Landed>,
    conflicts: Vec<(ChangeId, Clash)>,
}

pub struct Git {
    commits: Vec<(Tree, Option<Edit>)>,
    /// The submitted commit that each landing merged.
    brought: BTreeMap<Oid, Oid>,
    /// Tests that fail until something mends them.
    pub failing: Vec<&'static str>,
}

pub fn oid(number: u64) -> Oid {
    let mut bytes = [0; 20];
    bytes[..8].copy_from_slice(&number.to_be_bytes());
    Oid(bytes)
}

pub fn tree_id(tree: &Tree) -> Oid {
    let mut hasher = DefaultHasher::new();
    tree.hash(&mut hasher);
    oid(hasher.finish())
}

impl Git {
    pub const ROOT: Oid = Oid([0; 20]);

    pub fn new() -> Self {
        Self { commits: vec![(Tree::new(), None)], brought: BTreeMap::new(), failing: Vec::new() }
    }

    fn entry(&self, commit: Oid) -> &(Tree, Option<Edit>) {
        &self.commits[u64::from_be_bytes(commit.0[..8].try_into().unwrap()) as usize]
    }

    pub fn tree(&self, commit: Oid) -> &Tree {
        &self.entry(commit).0
    }

    pub fn edit(&self, commit: Oid) -> &Edit {
        self.entry(commit).1.as_ref().unwrap()
    }

    /// A commit on these parents, with any conflict between them resolved.
    pub fn commit(&mut self, parents: &[Oid], edit: Option<Edit>) -> Oid {
        let id = oid(self.commits.len() as u64);
        let mut tree: Tree = parents.iter().flat_map(|parent| self.tree(*parent)).copied().collect();
        tree.extend(edit.is_some().then_some(id));
        self.commits.push((tree, edit));
        id
    }

    /// The paths of the edits that `tree` has and `base` lacks.
    pub fn paths(&self, tree: &Tree, base: &Tree) -> Vec<String> {
        let paths: BTreeSet<&String> = tree.difference(base).map(|commit| &self.edit(*commit).path).collect();
        paths.into_iter().cloned().collect()
    }

    /// Any two edits of one line conflict, unless one side has seen both.
    fn clash(&self, ours: &Tree, theirs: &Tree) -> Option<Clash> {
        let meets = |edit: &&Edit| {
            let mut others = ours.difference(theirs).map(|commit| self.edit(*commit));
            others.any(|other| other.path == edit.path && edit.line.zip(other.line).is_none_or(|(a, b)| a == b))
        };
        let edits: Vec<&Edit> = theirs.difference(ours).map(|commit| self.edit(*commit)).filter(meets).collect();
        let paths: BTreeSet<String> = edits.iter().map(|edit| edit.path.clone()).collect();
        let lines = edits.iter().filter_map(|edit| Some((edit.path.clone(), (edit.line?, edit.line?)))).collect();
        (!paths.is_empty()).then(|| Clash { paths: paths.into_iter().collect(), lines, ..Clash::default() })
    }

    fn effects(&self, tree: &Tree) -> Vec<Effect> {
        let is_undone = |commit: &&Oid| tree.iter().any(|other| self.edit(*other).effect == Effect::Reverts(**commit));
        let is_live = |commit: &&Oid| self.edit(**commit).effect != Effect::BreaksFullSuite || !is_undone(commit);
        tree.iter().filter(is_live).map(|commit| self.edit(*commit).effect).collect()
    }

    /// Each test that the tree has, and whether it passes.
    pub fn report(&self, tree: &Tree) -> Vec<(String, bool)> {
        let effects = self.effects(tree);
        let twice = |effect: &Effect| effects.iter().filter(|other| *other == effect).count() > 1;
        let clashes = effects.iter().any(|effect| matches!(effect, Effect::Clashes(_)) && twice(effect));
        let passes = |test: &'static str| {
            let is_unmended = self.failing.contains(&test) && !effects.contains(&Effect::Mends(test));
            !(is_unmended || effects.contains(&Effect::Breaks(test)) || (test == "link" && clashes))
        };
        let present = ["lex", "parse", "link"].into_iter().filter(|test| !effects.contains(&Effect::Deletes(test)));
        present.map(|test| (test.to_owned(), passes(test))).collect()
    }

    /// What a runner finds. `flake` names a test that fails by chance.
    pub fn run(&mut self, run: &Run, job: &Job, flake: Option<&str>) -> Finding {
        if job.purpose == Purpose::Regenerate {
            return Finding::Regenerated(self.commit(&[job.base, run.queue.changes[&job.changes[0]].head], None));
        }
        let Chain { tip, landed, conflicts } = self.chain(run, job.base, &job.changes);
        if let Some((change, clash)) = conflicts.into_iter().next()
            && (job.purpose != Purpose::Land || landed.is_empty())
        {
            let with_main = self.clash(self.tree(job.base), self.tree(run.queue.changes[&change].head));
            return Finding::Conflict { change, with_main: with_main.is_some(), clash: with_main.unwrap_or(clash) };
        }
        let mut tree = self.tree(tip).clone();
        if job.purpose == Purpose::Full {
            for landing in run.queue.full.undone_at(job.height) {
                tree.remove(&self.brought[&landing]);
            }
            let passed = flake.is_none() && !self.effects(&tree).contains(&Effect::BreaksFullSuite);
            return Finding::Ran(Ran { tree: tree_id(&tree), passed, ..Ran::default() });
        }
        if self.effects(&tree).contains(&Effect::Hangs) {
            return Finding::Unfinished { why: "timed out".into(), log: String::new() };
        }
        let mut report = self.report(&tree);
        report.iter_mut().for_each(|(test, passes)| *passes &= flake != Some(test));
        let passed = report.iter().all(|(_, passes)| *passes);
        let tests = (run.spec.gate == Gate::Ratchet).then(|| run.queue.ratchet.pack(report));
        Finding::Ran(Ran { tree: tree_id(&tree), passed, tests, log: "log".into(), took: 1_000, peak_memory_bytes: 0 })
    }

    fn chain(&mut self, run: &Run, from: Oid, changes: &[ChangeId]) -> Chain {
        let (mut tip, mut landed, mut conflicts) = (from, Vec::<Landed>::new(), Vec::new());
        for &change in changes {
            let Change { head, work, needs, .. } = &run.queue.changes[&change];
            if needs.iter().any(|need| changes.contains(need) && landed.iter().all(|it| it.change != *need)) {
                continue;
            }
            if let Some(clash) = self.clash(self.tree(tip), self.tree(*head)) {
                conflicts.push((change, clash));
                continue;
            }
            let paths = self.paths(self.tree(*head), self.tree(tip));
            tip = self.commit(&[tip, *head], None);
            self.brought.insert(tip, work.commit);
            landed.push(Landed { change, commit: tip, paths });
        }
        Chain { tip, landed, conflicts }
    }

    /// Makes the merges of the next landing.
    pub fn landing(&mut self, run: &Run) -> Option<Landing> {
        let Ready { from, changes, attempt } = next_landing(run)?;
        let Chain { tip, landed, conflicts } = self.chain(run, from, &changes);
        Some(Landing { from, attempt, landed, tree: tree_id(self.tree(tip)), conflicts })
    }

    /// Makes the commit that undoes the full suite's culprit, if there is one.
    pub fn revert(&mut self, run: &Run) -> Option<RunOp> {
        let Culprit { change, commit } = run.queue.full.culprit()?;
        let undo = edit(&format!("undo-{change}")).that(Effect::Reverts(self.brought[&commit]));
        let paths = vec![self.edit(self.brought[&commit]).path.clone()];
        Some(RunOp::Revert { culprit: change, commit: Some(self.commit(&[run.main], Some(undo))), paths })
    }
}
