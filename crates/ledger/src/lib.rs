//! A replicated, durable command log: openraft on sled.
//!
//! The ledger orders opaque commands and feeds them to a [`Machine`] on every node. It never knows what they mean,
//! nor how bytes reach another node: that is the [`Transport`]'s business.
//!
//! A ledger's directory holds:
//!
//! | Path | Content |
//! |---|---|
//! | `format` | [`FORMAT_VERSION`] and the node's id |
//! | `log/` | the Raft log and vote, in sled |
//! | `log.writes` | the least number of writes that `log/` must hold |
//! | `snapshot` | the machine's live state and the length of each history stream |
//! | `history/N/` | one history stream, in sled |

mod barrier;
mod catch_up;
pub mod codec;
mod error;
mod history;
mod ledger;
mod limits;
mod linger;
mod machine;
mod members;
mod network;
mod node;
mod repair;
mod replica;
mod store;
mod types;
mod wire;
mod write;

pub use codec::FORMAT_VERSION;
pub use error::WriteError;
pub use history::{Appender, HistoryReader, Records};
pub use ledger::Ledger;
pub use limits::{BARRIER_TIMEOUT, CATCH_UP_TIMEOUT, COMMAND_BYTES_MAX, WRITE_TIMEOUT};
pub use machine::Machine;
pub use members::Members;
pub use network::Transport;
pub use repair::force_alone;

/// Names a node for as long as its disk lives. A node that lost its disk must return under a new id.
pub type NodeId = u64;
