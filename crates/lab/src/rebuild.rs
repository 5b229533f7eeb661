//! A scripted team that lands a ready-made solution file by file. It shows a comparison's tooling, and nothing about
//! models.
//!
//! It goes by the tools and the team that a worker is shown, and keeps no state, so it survives a restart.

use std::time::Duration;

use serde_json::{Value, json};

use crate::model::{Conversation, Item, Script, Step, tool};

/// Stands in for the time that a model takes to write a file.
const WRITING_TIME: Duration = Duration::from_millis(500);
const WROTE: &str = "part committed";

/// The solution's files: each one's path and text.
pub struct Rebuild(pub Vec<(String, String)>);

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The digits that follow `marker`.
fn number_after(text: &str, marker: &str) -> Option<usize> {
    text.split_once(marker)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

impl Rebuild {
    /// Commits a part, unless main has it.
    fn write(&self, part: usize) -> String {
        let (path, text) = (quoted(&self.0[part].0), quoted(&self.0[part].1));
        format!(
            "git pull -q && ! git cat-file -e origin/main:{path} 2>&- && printf %s {text} >{path} && git add -- {path} \
             && git commit -q --allow-empty -m {path} && echo {WROTE}"
        )
    }
}

impl Script for Rebuild {
    fn next(&self, conversation: &Conversation) -> Step {
        let calls = conversation.items.iter().filter_map(|item| match item {
            Item::Call { name, args } => Some((name.as_str(), args)),
            _ => None,
        });
        let mut calls: Vec<(&str, &Value)> = calls.collect();
        // A pause may have cut the last call short, and each can safely be made again.
        if let Some((name, args)) = calls.last().filter(|_| conversation.news().contains("turn was interrupted")) {
            return tool(name, (*args).clone());
        }
        calls.dedup();
        let count = |tool: &str| calls.iter().filter(|(name, _)| *name == tool).count();
        let (last, result) = (calls.last().map(|(name, _)| *name), conversation.last_result().unwrap_or_default());
        let has = |tool: &str| conversation.tools.iter().any(|offered| offered == tool);
        let write = |part: usize| Step::After(WRITING_TIME, Box::new(Step::Shell(self.write(part))));
        let builders = conversation.system.lines().find_map(|line| line.strip_prefix("- builder: "));
        let builders: Vec<&str> =
            builders.iter().flat_map(|names| names.split([' ', ','])).filter(|n| n.starts_with('w')).collect();
        // Workers begin at different parts, as they would choose differently.
        let nth_claimed =
            |nth: usize| (number_after(&conversation.system, "You are w").unwrap_or(1) - 1 + nth) % self.0.len();

        match (last, number_after(result, "Granted as n")) {
            (Some("shell"), _) if result.contains(WROTE) => return tool("submit", json!({ "summary": "Add a part" })),
            (Some("claim"), Some(_)) if builders.is_empty() => return write(nth_claimed(count("claim") - 1)),
            (Some("claim"), Some(label)) => {
                return tool("release", json!({ "label": label, "to": builders[count("release") % builders.len()] }));
            }
            (Some("done"), _)
                if matches!(conversation.items.last(), Some(Item::Result(_))) && result.starts_with("Error") =>
            {
                return Step::Say("Nothing is left to land.".into());
            }
            _ => {}
        }
        if has("claim") && count("claim") < self.0.len() {
            let path = &self.0[nth_claimed(count("claim"))].0;
            return tool("claim", json!({ "scope": path, "paths": [path] }));
        }
        let is_mine = |part: &usize| {
            let handed = |item: &Item| match item {
                Item::User(text) | Item::Result(text) => text
                    .lines()
                    .any(|line| line.contains("handed you") && line.ends_with(&format!(": {}", self.0[*part].0))),
                _ => false,
            };
            !has("send") || conversation.items.iter().any(handed)
        };
        let is_open = |part: &usize| calls.iter().all(|(_, args)| args["command"] != self.write(*part));
        (0..self.0.len()).filter(is_mine).find(is_open).map_or(tool("done", json!({})), write)
    }
}
