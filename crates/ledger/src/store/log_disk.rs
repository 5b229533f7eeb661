//! The Raft log's layout in sled.
//!
//! An entry is cut into values keyed by index and part. The head is written after the entries and says which of
//! them count. sled recovers a prefix of what was written, so a crash never shows half an entry.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use openraft::LogIdOptionExt;
use serde::{Deserialize, Serialize};

use super::database::{Database, VALUE_BYTES_MAX};
use crate::codec;
use crate::types::{Entry, LogId, Vote};

/// Purged values are deleted this many at a time, so that an append never waits long behind them.
const SWEEP_VALUES: usize = 32;
const WRITES_KEY: &str = "writes";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub committed: Option<LogId>,
    pub last: Option<LogId>,
}

pub(super) struct LogDisk {
    database: Database,
    /// A tree of its own, or each change of the head would rewrite a page of entries.
    head: sled::Tree,
    swept_to: Vec<u8>,
    /// How many writes the log has had. The database holds the count, and so does `witness`.
    writes: u64,
    /// A file beside the log, written after each sync. sled opens a damaged database as the prefix that it can read,
    /// and a node that forgot its vote or its entries could elect a leader that lacks acknowledged writes.
    witness: File,
}

fn key(index: u64, part: usize) -> [u8; 12] {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&index.to_be_bytes());
    key[8..].copy_from_slice(&(part as u32).to_be_bytes());
    key
}

impl LogDisk {
    pub fn open(dir: &Path) -> io::Result<(Self, Head)> {
        let database = Database::open(dir)?;
        let tree = database.db.open_tree("head")?;
        let head = tree.get([])?.map_or(Ok(Head::default()), |bytes| codec::decode(&bytes))?;
        let writes = tree.get(WRITES_KEY)?.map_or(Ok(0), |bytes| codec::decode(&bytes))?;
        let witness =
            File::options().read(true).write(true).create(true).truncate(false).open(dir.with_extension("writes"))?;
        // It is not synced, so after a power cut it may be behind, or empty.
        let mut witnessed = [0; 8];
        witness.read_at(&mut witnessed, 0)?;
        if writes < u64::from_le_bytes(witnessed) {
            return Err(super::damaged("the log"));
        }
        Ok((Self { database, head: tree, swept_to: Vec::new(), writes, witness }, head))
    }

    /// Returns once all is synced.
    pub fn write(&mut self, entries: &[Entry], head: &Head) -> io::Result<()> {
        for entry in entries {
            let encoded = codec::encode(entry);
            let framed = [&(encoded.len() as u32).to_le_bytes()[..], &encoded].concat();
            for (part, value) in framed.chunks(VALUE_BYTES_MAX).enumerate() {
                self.database.db.insert(key(entry.log_id.index, part), value)?;
            }
        }
        self.head.insert([], codec::encode(head))?;
        self.writes += 1;
        self.head.insert(WRITES_KEY, codec::encode(&self.writes))?;
        self.database.sync()?;
        self.witness.write_all_at(&self.writes.to_le_bytes(), 0)
    }

    pub fn read(&self, index: u64) -> io::Result<Option<Entry>> {
        let Some(first) = self.database.db.get(key(index, 0))? else { return Ok(None) };
        let damaged = || super::damaged(format_args!("log entry {index}"));
        let (length, start) = first.split_first_chunk().ok_or_else(damaged)?;
        let (mut encoded, mut part) = (start.to_vec(), 0);
        while encoded.len() < u32::from_le_bytes(*length) as usize {
            part += 1;
            encoded.extend_from_slice(&self.database.db.get(key(index, part))?.ok_or_else(damaged)?);
        }
        Ok(Some(codec::decode(&encoded)?))
    }

    /// Deletes some of what `head`, which must be on disk, has purged. Returns whether there may be more.
    pub fn sweep(&mut self, head: &Head) -> io::Result<bool> {
        let end = key(head.purged.next_index(), 0).to_vec();
        if self.swept_to >= end {
            return Ok(false);
        }
        let mut keys = self.database.db.range(self.swept_to.clone()..end.clone()).keys();
        for _ in 0..SWEEP_VALUES {
            let Some(key) = keys.next().transpose()? else {
                self.swept_to = end;
                return Ok(false);
            };
            self.database.db.remove(&key)?;
            self.swept_to = key.to_vec();
        }
        Ok(true)
    }
}
