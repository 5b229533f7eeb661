//! Reading one pack through its index.

mod cache;
pub mod delta;
pub mod write;

use std::cell::RefCell;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

pub use cache::Cache;
use gix::ObjectId;
use gix::zlib::{Inflate, Status};
use gix_pack::Bundle;
use gix_pack::data::Entry;
use gix_pack::data::entry::Header;

use crate::object::{HASH, Kind, Object};
use crate::{Error, Result};

/// A pack that holds the bases of all its deltas. It is mapped into memory, so it uses no descriptor and stays
/// readable after consolidation has removed its files.
pub struct Pack {
    /// Unique within the process; later packs have greater ones.
    pub serial: u64,
    bundle: Bundle,
    /// Each entry's offset and position in the index, by offset. Only copying entries out needs it.
    by_offset: OnceLock<Vec<(u64, u32)>>,
}

/// An entry as it is stored, to be copied to another pack without unpacking it.
pub struct Stored<'a> {
    pub header: Header,
    pub delta_base: Option<ObjectId>,
    pub inflated_bytes: u64,
    pub deflated: &'a [u8],
}

impl Pack {
    /// Opens the `.pack` file at `path` and the `.idx` file beside it.
    pub fn open(path: &Path) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let bundle = Bundle::at(path, HASH).map_err(|error| Error::damaged(format!("{}: {error}", path.display())))?;
        Ok(Self { serial: SERIAL.fetch_add(1, Ordering::Relaxed), bundle, by_offset: OnceLock::new() })
    }

    pub fn path(&self) -> &Path {
        self.bundle.pack.path()
    }

    /// The pack's checksum, if its index gives the same.
    pub fn name(&self) -> Option<ObjectId> {
        Some(self.bundle.pack.checksum()).filter(|name| *name == self.bundle.index.pack_checksum())
    }

    pub fn bytes(&self) -> u64 {
        self.bundle.pack.data_len() as u64
    }

    pub fn object_count(&self) -> u32 {
        self.bundle.index.num_objects()
    }

    /// Every object's id and offset.
    pub fn objects(&self) -> impl Iterator<Item = (ObjectId, u64)> {
        (0..self.object_count()).map(|at| (self.bundle.index.oid_at_index(at).into(), self.offset_at(at)))
    }

    pub fn offset_of(&self, id: ObjectId) -> Option<u64> {
        self.bundle.index.lookup(id).map(|position| self.offset_at(position))
    }

    /// Where the index is damaged this lies past the pack's end, so that reading there reports the damage.
    fn offset_at(&self, position: u32) -> u64 {
        self.bundle.index.pack_offset_at_index(position).unwrap_or(self.bytes())
    }

    pub fn kind(&self, mut offset: u64) -> Result<Kind> {
        for _ in 0..self.object_count() {
            let entry = self.entry(offset)?;
            match entry.header.as_kind() {
                Some(kind) => return Ok(kind),
                None => offset = self.base_offset(&entry)?,
            }
        }
        Err(Error::damaged("deltas form a cycle"))
    }

    /// Unpacks an object. Each step of its delta chain is cached, so history reads fast in either direction.
    pub fn read(&self, mut offset: u64, cache: &Cache) -> Result<Object> {
        let mut deltas = Vec::new();
        let mut object = loop {
            if let Some(object) = cache.get((self.serial, offset)) {
                break object;
            }
            let entry = self.entry(offset)?;
            if let Some(kind) = entry.header.as_kind() {
                let object = Object::new(kind, self.inflate(&entry)?);
                cache.put((self.serial, offset), &object);
                break object;
            }
            if deltas.len() > self.object_count() as usize {
                return Err(Error::damaged("deltas form a cycle"));
            }
            offset = self.base_offset(&entry)?;
            deltas.push(entry);
        };
        for entry in deltas.iter().rev() {
            object = Object::new(object.kind, delta::apply(&object.data, &self.inflate(entry)?)?);
            cache.put((self.serial, entry.pack_offset()), &object);
        }
        Ok(object)
    }

    pub fn stored(&self, offset: u64) -> Result<Stored<'_>> {
        let index = &self.bundle.index;
        let by_offset = self.by_offset.get_or_init(|| {
            let mut all: Vec<_> = (0..index.num_objects()).map(|at| (self.offset_at(at), at)).collect();
            all.sort_unstable();
            all
        });
        let rank = |offset| by_offset.binary_search_by_key(&offset, |pair| pair.0).map_err(Error::damaged);
        let entry = self.entry(offset)?;
        let end = by_offset.get(rank(offset)? + 1).map_or(self.bundle.pack.pack_end() as u64, |next| next.0);
        let delta_base = match entry.header {
            Header::RefDelta { base_id } => Some(base_id),
            Header::OfsDelta { .. } => Some(index.oid_at_index(by_offset[rank(self.base_offset(&entry)?)?].1).into()),
            _ => None,
        };
        let deflated = self.slice(entry.data_offset, end)?;
        Ok(Stored { header: entry.header, delta_base, inflated_bytes: entry.decompressed_size, deflated })
    }

    fn entry(&self, offset: u64) -> Result<Entry> {
        self.bundle.pack.entry(offset).map_err(Error::damaged)
    }

    fn slice(&self, start: u64, end: u64) -> Result<&[u8]> {
        self.bundle.pack.entry_slice(start..end).ok_or_else(|| Error::damaged("an entry lies outside it"))
    }

    fn inflate(&self, entry: &Entry) -> Result<Vec<u8>> {
        Ok(inflate(self.slice(entry.data_offset, self.bytes())?, entry.decompressed_size)?.0)
    }

    fn base_offset(&self, entry: &Entry) -> Result<u64> {
        let offset = match entry.header {
            Header::OfsDelta { base_distance } => entry.checked_base_pack_offset(base_distance),
            Header::RefDelta { base_id } => self.offset_of(base_id),
            _ => None,
        };
        offset.ok_or_else(|| Error::damaged("a delta has no base"))
    }
}

/// Inflates the zlib stream that starts `input` to exactly `size` bytes, and tells how much input it took.
pub fn inflate(input: &[u8], size: u64) -> Result<(Vec<u8>, usize)> {
    /// The format's own bound, which keeps a false size from claiming memory.
    const DEFLATE_RATIO_MAX: u64 = 1032;
    thread_local!(static STATE: RefCell<Inflate> = RefCell::default());
    if size / DEFLATE_RATIO_MAX > input.len() as u64 {
        return Err(Error::damaged("an entry is cut short"));
    }
    let mut data = vec![0; size as usize];
    let outcome = STATE.with_borrow_mut(|state| {
        state.reset();
        state.once(input, &mut data)
    });
    match outcome.map_err(Error::damaged)? {
        (Status::StreamEnd, taken, written) if written == data.len() => Ok((data, taken)),
        _ => Err(Error::damaged("an entry does not have its stated size")),
    }
}
