//! A node: its replica of the ledger, its actors, and what each tool does.
//!
//! Every write is a command to the ledger, and every read comes from this node's replica. Events only wake actors:
//! each derives its work from the state, so a restart, a snapshot or a new leader needs no special case.

mod actors;
mod config;
mod doctor;
mod files;
mod git;
mod inbox;
mod machine;
mod membership;
mod meter;
mod metrics;
mod node;
mod objects;
mod owner;
mod peers;
mod power;
mod replica;
mod runner;
pub mod settings;
mod site;
mod tokens;
pub mod tools;
mod trace;
mod transfer;
pub mod words;
mod worker;

pub use actors::beats::PREPARING;
pub use config::{ClusterConfig, NodeConfig};
pub use doctor::DESCRIPTORS_PER_WORKER;
pub use git::GitAccess;
pub use machine::remove_tree;
pub use node::Node;
pub use owner::Listing;
pub use starling_core::{Code, Refusal};
pub use tokens::{Bearer, Pass};
pub use worker::reference::check_reference;

/// What every operation answers: a value, or a cause and a next step.
pub type Result<T, E = Refusal> = std::result::Result<T, E>;

/// A failure that is no fault of the caller's.
pub fn internal(error: impl std::fmt::Display) -> Refusal {
    tracing::error!("{error:#}");
    Code::Internal.because(format!("The node failed: {error:#}"), "Try again. The node's log says more.")
}

/// Runs disk or git work off the async threads. A panic in it is the caller's.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Milliseconds since the Unix epoch.
fn now_ms() -> u64 {
    starling_faults::clock(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}
