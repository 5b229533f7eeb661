//! Taking packs in. Nothing of a pack can be seen until all of it has been checked and synced.

mod check;
mod fsck;
mod unpack;

use std::fs::File;
use std::io::{self, BufWriter, Read};

pub use check::Vetted;
use gix::ObjectId;
use gix::bstr::ByteSlice;

use crate::limits::PUSH_PACK_BYTES_MAX;
use crate::object::{HASH, IdMap, parse_id};
use crate::pack::Pack;
use crate::scrub::is_whole;
use crate::{Error, Result, Store, git};

/// A pack up to this size is handled in memory.
const SMALL_PACK_BYTES_MAX: u64 = 1 << 20;

/// Where a pack comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// A peer's pack. It need only be intact and connected: old repositories hold odd objects.
    Trusted,
    /// A push. It must also pass the checks of `git fsck --strict`, stay within the [limits](crate::limits), hold no
    /// tag objects and have commits as its tips.
    Untrusted,
}

impl Store {
    /// Reads `pack` to its end and adds its objects. On success `tips` and all that they refer to are on disk.
    ///
    /// The pack may be thin, or empty. If it builds on something that the store lacks, the error is [`Error::Missing`].
    pub fn import(&self, mut pack: impl Read, tips: &[ObjectId], trust: Trust) -> Result<()> {
        let mut head = Vec::new();
        pack.by_ref().take(SMALL_PACK_BYTES_MAX + 1).read_to_end(&mut head)?;
        if head.len() as u64 <= SMALL_PACK_BYTES_MAX {
            return self.import_bytes(&head, tips, trust);
        }
        let pack = head.as_slice().chain(pack);
        if trust == Trust::Trusted {
            return self.import_with_git(pack, tips);
        }
        let mut spool = self.temp_file()?;
        let size = io::copy(&mut pack.take(PUSH_PACK_BYTES_MAX + 1), &mut spool)?;
        if size > PUSH_PACK_BYTES_MAX {
            return Err(too_large("the push", PUSH_PACK_BYTES_MAX));
        }
        let mapped = gix_pack::data::File::at(spool.path(), HASH).map_err(Error::damaged)?;
        self.import_bytes(mapped.entry_slice(0..size).expect("the file has this size"), tips, trust)
    }

    /// Takes in a pack that holds all that `tip` refers to, with the index that git wrote for it. `input` is the index
    /// and then the pack. Both are checked against their checksums, and are otherwise taken on trust.
    pub fn adopt(&self, mut input: impl Read, index_bytes: u64, tip: ObjectId) -> Result<()> {
        let temp = self.temp_dir()?;
        let (pack, index) = (temp.path().join("incoming.pack"), temp.path().join("incoming.idx"));
        for (path, bytes_max) in [(&index, index_bytes), (&pack, u64::MAX)] {
            let bytes = io::copy(&mut input.by_ref().take(bytes_max), &mut File::create(path)?)?;
            if !is_whole(File::open(path)?, bytes)? {
                return Err(Error::invalid("the pack was damaged on its way"));
            }
        }
        let incoming = Pack::open(&pack)?;
        let name = incoming.name().ok_or_else(|| Error::invalid("the index is that of another pack"))?;
        incoming.offset_of(tip).ok_or_else(|| Error::missing(tip))?;
        self.move_in(name, &pack, &index).map(drop)
    }

    fn import_bytes(&self, pack: &[u8], tips: &[ObjectId], trust: Trust) -> Result<()> {
        let mut checker = check::Checker::new(self, trust);
        if pack.is_empty() {
            return checker.finish(tips, |_| Ok(IdMap::default())).map(drop);
        }
        let unpacked = unpack::unpack(self, pack, trust, |id, object| checker.visit(id, object))?;
        // Which blobs need a closer look is known only after all trees, and is rare, so they are unpacked again.
        let reread = |ids: &[ObjectId]| {
            let mut blobs = IdMap::default();
            unpack::unpack(self, pack, trust, |id, object| {
                if ids.contains(&id) {
                    blobs.insert(id, fsck::bounded(object.clone())?);
                }
                Ok(())
            })?;
            Ok(blobs)
        };
        if checker.finish(tips, reread)? == 0 {
            return Ok(());
        }
        self.add_pack(|file| unpacked.write_complete(self, BufWriter::new(file)))
    }

    /// Git indexes on several threads and in bounded memory.
    fn import_with_git(&self, pack: impl Read, tips: &[ObjectId]) -> Result<()> {
        let temp = self.temp_dir()?;
        let path = temp.path().join("incoming.pack");
        // The last option, which `git clone` uses, checks every link without judging the objects' form. With it,
        // status 1 means only that some links lead to objects that the store already had.
        let args = ["index-pack", "--stdin", "--fix-thin", "--check-self-contained-and-connected"];
        let output = git::run(git::command(&self.0.dir, &args).arg(&path), pack)?;
        if !matches!(output.status.code(), Some(0 | 1)) {
            let complaint = git::complaint(&output);
            let lacks = ["did not receive expected object", "unresolved delta"].iter().any(|s| complaint.contains(s));
            return Err(if lacks { Error::Missing(complaint) } else { git::failure("index-pack", &output) });
        }
        let name = parse_id(output.stdout.fields().nth(1).unwrap_or_default())?;
        let incoming = Pack::open(&path)?;
        if let Some(&tip) = tips.iter().find(|&&tip| incoming.offset_of(tip).is_none() && !self.has(tip)) {
            return Err(Error::missing(tip));
        }
        self.move_in(name, &path, &path.with_extension("idx")).map(drop)
    }
}

fn too_large(what: &str, limit_bytes: u64) -> Error {
    let limit = limit_bytes >> 20;
    Error::TooLarge(format!("{what} is larger than {limit} MiB; take large and generated files out of the commits"))
}
