//! Identifiers, each with its own type.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// A span of time, or a point on a run's clock, in milliseconds.
pub type Millis = u64;

/// A node's identity in the cluster. A wiped node returns under a new one.
pub type NodeId = u64;

macro_rules! number_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            /// Counts up and returns the new id. The first is 1.
            pub(crate) fn advance(&mut self) -> Self {
                self.0 += 1;
                *self
            }

            /// The position in a list that holds every id in order.
            pub fn index(self) -> usize {
                (self.0 as usize).wrapping_sub(1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }
    };
}

number_id!(
    /// A note's label, written `n12`. A claim goes by the label of its `CLAIM` note.
    NoteId,
    "n"
);
number_id!(
    /// A direct message or channel post, written `m12`.
    MessageId,
    "m"
);
number_id!(
    /// A submitted commit.
    ChangeId,
    ""
);
number_id!(
    /// An issue. The goal is issue 1.
    IssueId,
    ""
);
number_id!(
    /// One piece of work given to a check runner.
    AttemptId,
    ""
);

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Arc<str>);

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id!(
    /// A run's id, as in the branch `starling/<run>`.
    RunId
);
text_id!(
    /// The name of a worker, a guest, the owner or Starling itself.
    Name
);

impl Name {
    /// The person who started the run.
    pub fn owner() -> Self {
        "owner".into()
    }

    /// The author of what the runtime itself says.
    pub fn starling() -> Self {
        "starling".into()
    }

    /// The name of the worker with this number, counted from 1.
    pub fn worker(number: u32) -> Self {
        format!("w{number}").as_str().into()
    }
}

/// What makes a retried command take effect once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId(pub [u8; 16]);

/// A git commit or tree.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Oid(pub [u8; 20]);

/// Bytes in the ledger, hexadecimal in JSON.
impl Serialize for Oid {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
    }
}

impl<'de> Deserialize<'de> for Oid {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            Deserialize::deserialize(deserializer).map(Self)
        }
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Oid {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}
