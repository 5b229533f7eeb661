//! `starling hook`: a worker's inbox, in the form in which its agent takes text after a tool call.

use std::io::Read;

use serde_json::{Value, json};

use crate::{
    cli::HookShape,
    show::{say, say_json},
    tool::member_client,
};

/// Never fails: a hook that does would disturb the agent, and the letters wait for the next result.
pub async fn hook(shape: HookShape) -> anyhow::Result<()> {
    let mut input = String::new();
    if let HookShape::Claude = shape {
        let _ = std::io::stdin().read_to_string(&mut input);
    }
    let Ok(Some(client)) = member_client() else { return Ok(()) };
    let Some(news) = client.inbox_text().await.ok().filter(|news| !news.is_empty()) else { return Ok(()) };
    match shape {
        HookShape::Text => Ok(say(news)?),
        HookShape::Copilot => say_json(&json!({ "additionalContext": news })),
        HookShape::Claude => {
            let event = serde_json::from_str::<Value>(&input).unwrap_or_default()["hook_event_name"]
                .as_str()
                .unwrap_or("PostToolUse")
                .to_owned();
            say_json(&json!({ "hookSpecificOutput": { "hookEventName": event, "additionalContext": news } }))
        }
    }
}
