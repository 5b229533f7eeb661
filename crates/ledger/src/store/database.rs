//! sled 0.34, made durable and small.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::files;

/// sled writes a page of about 128 KiB or more to a blob file, which it never syncs. A page holds some 16 values,
/// so values of this size stay in the main file.
pub(super) const VALUE_BYTES_MAX: usize = 4096;
/// The default is 1 GiB. What is read often is held elsewhere.
const CACHE_BYTES: u64 = 1 << 20;
/// sled's threads hold the lock for a moment after a database is dropped, as does a process that is exiting.
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(5);

pub(super) struct Database {
    pub db: sled::Db,
    file: File,
}

impl Database {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let is_new = !dir.exists();
        if is_new {
            files::create_dir(dir)?;
        }
        let started = Instant::now();
        let db = loop {
            match sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open() {
                Ok(db) => break db,
                // sled reports a held lock only in words.
                Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock") => {
                    if started.elapsed() > LOCK_WAIT {
                        let message = "another node is using this directory: stop it first";
                        return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
                    }
                    std::thread::sleep(LOCK_POLL);
                }
                Err(error) => return Err(error.into()),
            }
        };
        if is_new {
            File::open(dir.join("conf"))?.sync_all()?;
            files::sync_dir(dir)?;
        }
        Ok(Self { db, file: File::open(dir.join("db"))? })
    }

    /// sled's `flush` uses `sync_file_range`, which empties neither the disk's cache nor the file's metadata.
    pub fn sync(&self) -> io::Result<()> {
        self.db.flush()?;
        self.file.sync_data()
    }
}
