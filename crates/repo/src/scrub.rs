//! Finding damage on disk before a reader does.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::object::{HASH, ID_BYTES};
use crate::store::UNSYNCED_INDEX_BYTES_MAX;

/// A pack or index of the store in `dir` that does not match its checksum. It reads them all, also while the store is
/// in use.
pub fn find_damage(dir: &Path) -> io::Result<Option<PathBuf>> {
    for entry in fs::read_dir(dir.join("objects/pack"))? {
        let path = entry?.path();
        let file = match File::open(&path) {
            // It has been consolidated meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        let bytes = file.metadata()?.len();
        let is_durable = match path.extension().and_then(|extension| extension.to_str()) {
            // Opening the store mends a small one.
            Some("idx") => bytes > UNSYNCED_INDEX_BYTES_MAX,
            extension => extension == Some("pack"),
        };
        if is_durable && !is_whole(file, bytes)? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// Whether a pack or an index of this size ends in the checksum of the rest.
pub(crate) fn is_whole(mut file: File, bytes: u64) -> io::Result<bool> {
    let Some(body) = bytes.checked_sub(ID_BYTES as u64) else { return Ok(false) };
    let (mut hashed, mut stated) = (gix::hash::io::Write::new(io::sink(), HASH), [0; ID_BYTES]);
    io::copy(&mut file.by_ref().take(body), &mut hashed)?;
    file.read_exact(&mut stated)?;
    Ok(hashed.hash.try_finalize().is_ok_and(|sum| sum.as_slice() == stated))
}
