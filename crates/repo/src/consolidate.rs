//! Keeps the number of packs logarithmic in the store's size. Stock git opens every pack's index to find an object.

use std::fs;
use std::sync::Arc;

use gix::bstr::ByteSlice;

use crate::object::parse_id;
use crate::pack::Pack;
use crate::store::Packs;
use crate::{Error, Result, Store, git};

/// How many packs make consolidation worth its cost.
const PACKS_TOLERATED: usize = 48;
/// A pack stays as it is if it is this many times the size of all smaller ones together.
const GROWTH_FACTOR: u64 = 2;

impl Store {
    /// Whether enough packs have piled up for [`consolidate`](Self::consolidate) to be worth calling.
    pub fn needs_consolidation(&self) -> bool {
        self.0.packs.read().all.len() > PACKS_TOLERATED
    }

    /// Joins the smaller packs into one. No object is dropped, reachable or not, and readers and imports go on
    /// meanwhile. If another consolidation is under way, this waits for it.
    pub fn consolidate(&self) -> Result<()> {
        let _alone = self.0.consolidating.lock();
        let mut packs = self.0.packs.read().all.clone();
        packs.sort_by_key(|pack| pack.bytes());
        let (joined, kept) = packs.split_at(count_to_join(&packs));
        if joined.len() < 2 {
            return Ok(());
        }
        let temp = self.temp_dir()?;
        let line = |mark, pack: &Pack| format!("{mark}{}\n", pack.path().file_name().unwrap_or_default().display());
        let list: String =
            joined.iter().map(|pack| line("", pack)).chain(kept.iter().map(|pack| line("^", pack))).collect();
        // One thread, because this is background work beside agents and checks.
        let args = ["pack-objects", "--stdin-packs", "--delta-base-offset", "--threads=1", "--window-memory=64m", "-q"];
        // Reused deltas put a file's latest version, which every worker reads, at the far end of its chain.
        let mut command = git::command(&self.0.dir, &args);
        let output = git::run(command.arg("--depth=10").arg(temp.path().join("new")), list.as_bytes())?;
        if !output.status.success() {
            return Err(git::failure("pack-objects", &output));
        }
        let name = parse_id(output.stdout.trim())?;
        let path = temp.path().join(format!("new-{name}.pack"));
        let new = Pack::open(&path)?;
        let survives = |id| new.offset_of(id).is_some() || kept.iter().any(|pack| pack.offset_of(id).is_some());
        if let Some((id, _)) = joined.iter().flat_map(|pack| pack.objects()).find(|&(id, _)| !survives(id)) {
            return Err(Error::Git(format!("git pack-objects left out {id}; the old packs stay")));
        }
        let path = self.move_in(name, &path, &path.with_extension("idx"))?;
        // Packs are named by content, so the new one may be one of the old.
        self.remove_packs(joined.iter().filter(|pack| pack.path() != path).collect())
    }

    fn remove_packs(&self, old: Vec<&Arc<Pack>>) -> Result<()> {
        let _moving = self.0.moving.write();
        let serials: std::collections::HashSet<_> = old.iter().map(|pack| pack.serial).collect();
        let mut remaining = Packs::default();
        for pack in self.0.packs.read().all.iter().filter(|pack| !serials.contains(&pack.serial)) {
            remaining.add(pack.clone());
        }
        *self.0.packs.write() = remaining;
        // Git looks at the directory again when a pack that it knew has gone.
        for pack in old {
            fs::remove_file(pack.path().with_extension("idx"))?;
            fs::remove_file(pack.path())?;
        }
        Ok(())
    }
}

/// How many of the packs, smallest first, must be joined for the sizes to grow geometrically.
fn count_to_join(packs: &[Arc<Pack>]) -> usize {
    let (mut count, mut smaller_bytes) = (0, 0);
    for (position, pack) in packs.iter().enumerate() {
        if pack.bytes() < GROWTH_FACTOR * smaller_bytes {
            count = position + 1;
        }
        smaller_bytes += pack.bytes();
    }
    count
}
