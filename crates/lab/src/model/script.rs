//! What a script sees and what it may do, in no wire format's terms.

use std::time::Duration;

use serde_json::Value;

/// Decides what the model does next. One script serves all clients at once, so it must not block.
pub trait Script: Send + Sync + 'static {
    /// The model's answer to `conversation`.
    fn next(&self, conversation: &Conversation) -> Step;
}

impl<F: Fn(&Conversation) -> Step + Send + Sync + 'static> Script for F {
    fn next(&self, conversation: &Conversation) -> Step {
        self(conversation)
    }
}

/// One answer of the model.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Runs a command with whichever shell tool the agent offers.
    Shell(String),
    /// Calls the offered tool whose name ends in `name`. If there is none, the agent gets a call to an unknown tool.
    Tool { name: String, args: Value },
    /// Says something, which ends the turn.
    Say(String),
    /// Answers with an HTTP error in the wire format's own shape.
    Fail { status: u16, retry_after: Option<Duration>, message: String },
    /// Starts an answer and cuts the connection halfway.
    BreakOff,
    /// Waits before sending anything, then takes the step.
    After(Duration, Box<Step>),
}

/// A call of one of the team's tools.
pub fn tool(name: &str, args: Value) -> Step {
    Step::Tool { name: name.into(), args }
}

/// One entry in a conversation.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// Text given to the model: a prompt, a hook's output or a reminder.
    User(String),
    /// Text that the model said.
    Assistant(String),
    /// A tool call, named without its MCP prefix. Any agent's shell tool is `shell`, with the argument `command`.
    Call { name: String, args: Value },
    /// A tool's result.
    Result(String),
}

/// One request to the model.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// The model that was asked for.
    pub model: String,
    /// The credential that came with the request; empty if none did.
    pub key: String,
    /// The system prompt.
    pub system: String,
    /// The history, oldest first.
    pub items: Vec<Item>,
    /// The tools on offer, named as in [`Item::Call`].
    pub tools: Vec<String>,
}

impl Conversation {
    /// The latest tool result.
    pub fn last_result(&self) -> Option<&str> {
        self.items.iter().rev().find_map(|item| match item {
            Item::Result(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// All text since the model last spoke or called a tool, joined by line breaks.
    pub fn news(&self) -> String {
        let own = |item: &Item| matches!(item, Item::Assistant(_) | Item::Call { .. });
        let start = self.items.iter().rposition(own).map_or(0, |last| last + 1);
        self.items[start..].iter().filter_map(Item::text).collect::<Vec<_>>().join("\n")
    }

    /// Whether the system prompt or any text in the history contains `needle`. Call arguments are not searched.
    pub fn contains(&self, needle: &str) -> bool {
        self.system.contains(needle) || self.items.iter().filter_map(Item::text).any(|text| text.contains(needle))
    }

    /// Adds instructions. Some agents put hook output in a system message mid-history, where it counts as news.
    pub(super) fn instruct(&mut self, text: String) {
        if !self.items.is_empty() {
            return self.items.push(Item::User(text));
        }
        if !self.system.is_empty() {
            self.system.push('\n');
        }
        self.system.push_str(&text);
    }

    /// Adds a message's text under the role that any of the wire formats gave it.
    pub(super) fn hear(&mut self, role: &Value, text: String) {
        match role.as_str() {
            _ if text.is_empty() => {}
            Some("system" | "developer") => self.instruct(text),
            Some("assistant" | "model") => self.items.push(Item::Assistant(text)),
            _ => self.items.push(Item::User(text)),
        }
    }
}

impl Item {
    fn text(&self) -> Option<&str> {
        match self {
            Item::User(text) | Item::Assistant(text) | Item::Result(text) => Some(text),
            Item::Call { .. } => None,
        }
    }
}
