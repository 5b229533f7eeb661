//! Everything on disk.

mod archive;
mod database;
mod files;
mod log;
mod log_disk;
mod stream;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
pub(crate) use archive::{Archive, Image};
pub(crate) use files::holds_ledger;
pub(crate) use log::{Log, LogStore};

use crate::NodeId;

/// Opens or creates a ledger's directory. The log's lock keeps a second process out of all of it.
pub(crate) fn open(dir: &Path, id: NodeId) -> anyhow::Result<(LogStore, Arc<Archive>)> {
    files::check_format(dir, id)?;
    let cannot_open = || format!("cannot open the ledger in {}", dir.display());
    // sled panics on some kinds of damage.
    let log = std::panic::catch_unwind(|| LogStore::open(&dir.join("log"))).unwrap_or_else(|_| Err(damaged("the log")));
    let log = log.with_context(cannot_open)?;
    let archive = Archive::open(dir).with_context(cannot_open)?;
    Ok((log, Arc::new(archive)))
}

/// Runs disk work off the async runtime.
pub(crate) async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<io::Error> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

fn closed() -> io::Error {
    io::Error::other("the ledger's storage is closed")
}

fn damaged(what: impl std::fmt::Display) -> io::Error {
    let next = "restore the directory from a backup, or replace this node from its peers";
    io::Error::new(io::ErrorKind::InvalidData, format!("{what} is missing or damaged: {next}"))
}
