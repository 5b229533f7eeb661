//! Making packs: which objects the other side lacks, and copying them out as they are stored.

use std::io::{BufWriter, Write};

use gix::ObjectId;
use gix_pack::data::entry::Header;

use crate::graph::{Graph, Number};
use crate::object::{IdMap, IdSet, Kind, Objects, tag_target};
use crate::pack::write::PackWriter;
use crate::tree::{self, Entry};
use crate::{Result, Store};

/// Deltas from many small packs can line up into one long chain, which is slow to read. It is broken at this length.
const DELTA_CHAIN_MAX: usize = 256;
/// A bound for the stack. It is above the limit on pushes, because trusted history must always replicate.
const EXPORT_DEPTH_MAX: usize = 1_024;

/// Which kinds of delta the receiver understands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Encoding {
    /// Deltas against objects that it has and the pack does not.
    pub thin: bool,
    /// Deltas that name their base by its offset.
    pub offsets: bool,
}

/// A commit to send, with the trees of those of its parents that the receiver has or is sent.
pub(crate) struct Step {
    commit: ObjectId,
    tree: ObjectId,
    parent_trees: Vec<ObjectId>,
}

/// Orders `commits` with parents first. `available` tells whether the receiver will have a given parent.
pub(crate) fn steps(graph: &Graph, mut commits: Vec<Number>, available: impl Fn(Number) -> bool) -> Vec<Step> {
    commits.sort_unstable();
    let step = |number| {
        let node = &graph[number];
        let parents = node.parents.iter().filter(|&&parent| available(parent));
        Step { commit: node.id, tree: node.tree, parent_trees: parents.map(|&parent| graph[parent].tree).collect() }
    };
    commits.into_iter().map(step).collect()
}

/// The objects of a pack to be.
#[derive(Default)]
pub(crate) struct Selection {
    send: Vec<ObjectId>,
    /// What is in `send`, and what the receiver was seen to have.
    covered: IdSet,
}

impl Store {
    /// Writes a thin pack that takes a store with `haves` to one with `wants`, which are commits or tags.
    /// Haves that this store lacks are ignored.
    pub fn export(&self, wants: &[ObjectId], haves: &[ObjectId], out: impl Write) -> Result<()> {
        let mut selection = Selection::default();
        let wants = selection.add_tags(self, wants)?;
        let steps = {
            let mut graph = self.0.graph.lock();
            let (wants, haves) = (self.load_all(&mut graph, &wants)?, self.load_known(&mut graph, haves)?);
            steps(&graph, graph.difference(&wants, &haves), |_| true)
        };
        selection.add_commits(self, &steps)?;
        selection.write(self, Encoding { thin: true, offsets: true }, BufWriter::new(out))
    }

    /// All that `wants` refer to, given their history. Clones come in crowds, so the latest answer is remembered.
    pub(crate) fn select_clone(&self, wants: &[ObjectId], steps: &[Step]) -> Result<Selection> {
        let mut latest = self.0.last_clone.lock();
        if latest.0 != wants {
            let mut selection = Selection::default();
            selection.add_tags(self, wants)?;
            selection.add_commits(self, steps)?;
            *latest = (wants.to_vec(), selection.send);
        }
        Ok(Selection { send: latest.1.clone(), covered: IdSet::default() })
    }

    pub(crate) fn load_all(&self, graph: &mut Graph, commits: &[ObjectId]) -> Result<Vec<Number>> {
        commits.iter().map(|&id| graph.load(self, id)).collect()
    }

    /// Loads those of `ids` that are stored commits.
    pub(crate) fn load_known(&self, graph: &mut Graph, ids: &[ObjectId]) -> Result<Vec<Number>> {
        ids.iter().filter(|&&id| self.is_commit(id)).map(|&id| graph.load(self, id)).collect()
    }

    pub(crate) fn is_commit(&self, id: ObjectId) -> bool {
        self.has(id) && matches!(self.kind(id), Ok(Kind::Commit))
    }

    /// Follows annotated tags to what they name, showing each tag to `visit`.
    pub(crate) fn peel(&self, mut id: ObjectId, mut visit: impl FnMut(ObjectId)) -> Result<ObjectId> {
        while self.kind(id)? == Kind::Tag {
            visit(id);
            id = tag_target(&self.object(id)?.data)?;
        }
        Ok(id)
    }
}

impl Selection {
    fn add(&mut self, id: ObjectId) -> bool {
        let is_new = self.covered.insert(id);
        if is_new {
            self.send.push(id);
        }
        is_new
    }

    /// Selects the tags among `wants`, and returns the commits wanted.
    pub fn add_tags(&mut self, store: &Store, wants: &[ObjectId]) -> Result<Vec<ObjectId>> {
        wants.iter().map(|&want| store.peel(want, |tag| _ = self.add(tag))).collect()
    }

    /// Selects each commit and what it has that none of its parents has. Since parents come first, whatever a parent
    /// has is covered by then, and the cost follows the size of the changes and not that of the tree.
    pub fn add_commits(&mut self, store: &Store, steps: &[Step]) -> Result<()> {
        for step in steps {
            self.add(step.commit);
            self.covered.extend(&step.parent_trees);
            self.add_tree(store, step.tree, &step.parent_trees, 0)?;
        }
        Ok(())
    }

    fn add_tree(&mut self, store: &Store, id: ObjectId, earlier: &[ObjectId], depth: usize) -> Result<()> {
        if !self.add(id) {
            return Ok(());
        }
        if depth > EXPORT_DEPTH_MAX {
            return Err(tree::too_deep());
        }
        let data = tree::read(store, id)?;
        let entries = tree::parse(&data)?;
        // For each entry, the earlier versions of it; `None` once a parent turns out to have this very one.
        let mut versions = vec![Some(Vec::new()); entries.len()];
        for &earlier in earlier {
            let earlier = tree::read(store, earlier)?;
            let mut position = 0;
            for [new, old] in tree::align([&entries, &tree::parse(&earlier)?]) {
                if new == old {
                    versions[position] = None;
                } else if let Some(old) = old.filter(|old| old.mode.kind().is_some()) {
                    self.covered.insert(old.id);
                    if let Some(versions) = new.and_then(|_| versions[position].as_mut()) {
                        versions.push(old.id);
                    }
                }
                position += usize::from(new.is_some());
            }
        }
        for (&Entry { id, mode, .. }, versions) in entries.iter().zip(versions) {
            match (mode.kind(), versions) {
                (Some(Kind::Tree), Some(versions)) => self.add_tree(store, id, &versions, depth + 1)?,
                (Some(_), Some(_)) => _ = self.add(id),
                _ => {}
            }
        }
        Ok(())
    }

    /// Writes the pack. Stored deltas are reused where the receiver gets or has their base; none is computed.
    pub fn write(self, store: &Store, encoding: Encoding, out: impl Write) -> Result<()> {
        enum Progress {
            Pending,
            AwaitingBase,
            Written { offset: u64, chain: usize },
        }
        let mut progress: IdMap<_> = self.send.iter().map(|&id| (id, Progress::Pending)).collect();
        let mut writer = PackWriter::new(out, self.send.len())?;
        // Latest first, as git orders its packs.
        let mut stack = self.send;
        while let Some(id) = stack.pop() {
            if matches!(progress[&id], Progress::Written { .. }) {
                continue;
            }
            let (pack, at) = store.locate(id)?;
            let (stored, offset) = (pack.stored(at)?, writer.offset());
            let reuse = match stored.delta_base.map(|base_id| (base_id, progress.get(&base_id))) {
                None => Some((stored.header, 0)),
                Some((base_id, Some(Progress::Pending))) => {
                    progress.insert(id, Progress::AwaitingBase);
                    stack.extend([id, base_id]);
                    continue;
                }
                Some((base_id, Some(&Progress::Written { offset: base, chain }))) if chain < DELTA_CHAIN_MAX => {
                    let by_offset = Header::OfsDelta { base_distance: offset - base };
                    Some((if encoding.offsets { by_offset } else { Header::RefDelta { base_id } }, chain + 1))
                }
                Some((base_id, None)) if encoding.thin && self.covered.contains(&base_id) => {
                    Some((Header::RefDelta { base_id }, 1))
                }
                // This includes two packs that each store one object as a delta against the other.
                Some(_) => None,
            };
            match reuse {
                Some((header, _)) => writer.deflated(id, header, stored.inflated_bytes, stored.deflated)?,
                None => writer.object(id, &pack.read(at, &store.0.cache)?)?,
            }
            progress.insert(id, Progress::Written { offset, chain: reuse.map_or(0, |(_, chain)| chain) });
        }
        writer.finish().map(drop)
    }
}
