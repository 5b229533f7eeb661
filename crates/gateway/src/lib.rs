//! The model proxy: keys, usage and back-off.
//!
//! An agent is given the node as its base URL and a Starling token as its API key. The node finds the caller with
//! [`caller_token`] and hands the request to that caller's [`Provider`], which swaps in the real key, streams the
//! reply back and tells the caller's [`Account`] what it cost. Nothing here knows of runs, workers or the cluster.

mod account;
mod config;
mod headers;
mod limiter;
mod meter;
mod probe;
mod provider;
mod redact;
mod relay;
mod request;
mod route;
mod trouble;
mod upstream;
mod usage;

pub use account::{Account, Call, Denied, Outcome, Progress};
pub use config::{Auth, ConfigError, ProviderConfig, Secret};
pub use headers::caller_token;
pub use provider::Provider;
pub use request::REQUEST_BYTES_MAX;
pub use route::Wire;
pub use trouble::is_overflow;
pub use usage::Usage;
