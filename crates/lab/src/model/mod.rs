//! A scripted stand-in for a model provider.
//!
//! [`ScriptedModel`] is a loopback server that speaks Anthropic Messages, OpenAI Responses, OpenAI chat completions
//! and Gemini, streamed or not, well enough for real agent programs. It replaces the model and nothing else: a
//! [`Script`] sees the [`Conversation`] that the agent sent, real tool results included, and picks the next [`Step`].

mod anthropic;
mod chat;
mod gemini;
mod responses;
mod script;
mod server;
#[cfg(test)]
mod tests;
mod tools;
mod wire;

pub use script::{Conversation, Item, Script, Step, tool};
pub use server::{SIDE_REPLY, ScriptedModel};
pub use wire::Usage;
