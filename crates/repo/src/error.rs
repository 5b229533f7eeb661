//! What can go wrong, sorted by what the caller should do about it.

use std::fmt::Display;

use gix::ObjectId;

/// The result of everything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. None leaves the store changed in part.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An object, parent or delta base is not in the store. The same call can succeed once it has been imported.
    #[error("missing from the repository: {0}")]
    Missing(String),
    /// The input is malformed or unsafe.
    #[error("{0}")]
    Invalid(String),
    /// What the store has cannot be read. No caller is to blame.
    #[error("{0}")]
    Damaged(String),
    /// The input is past one of the [limits](crate::limits).
    #[error("{0}")]
    TooLarge(String),
    /// The `git` program could not be started, or failed.
    #[error("{0}")]
    Git(String),
    /// The disk or the caller's stream failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    pub(crate) fn missing(id: ObjectId) -> Self {
        Self::Missing(format!("object {id}"))
    }

    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self::Invalid(reason.to_string())
    }

    /// For a failure to read one of the store's own packs.
    pub(crate) fn in_store(self) -> Self {
        if let Self::Invalid(reason) = self { Self::Damaged(reason) } else { self }
    }

    pub(crate) fn damaged(reason: impl Display) -> Self {
        Self::Invalid(format!("the pack is damaged: {reason}"))
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}
