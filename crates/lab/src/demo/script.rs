//! The demo's stand-in for a model: one step for each tool result.
//!
//! On one node, four mishaps follow whatever the timing. Everyone wants the flock, so claims are lost. The flock's
//! painter cannot begin without a message from the clouds'. Both change the same title, so one conflicts. The pond's
//! painter submits without running the check, which then fails.
//!
//! Whenever it is unsure, as after a crash or a move to another node, it calls `context` and goes on from there.

use std::time::Duration;

use serde_json::{Value, json};

use super::{PARTS, PROGRAM, Part, WORKERS};
use crate::model::{Conversation, Item, Step, tool};

/// Slow enough for a person to follow the run.
const THINKING: Duration = Duration::from_millis(250);
const FLOCK: Part = PARTS[WORKERS - 1];
const WIND_NEWS: &str = "You beat me to the flock, so I took the clouds. My wind blows";
const JOINT_TITLE: &str = "Starlings at dusk, under drifting clouds";

/// The next step of whichever worker sent `conversation`.
pub fn script(conversation: &Conversation) -> Step {
    let name = between(&conversation.system, "You are ", ",").unwrap_or_default();
    let step = Painter { conversation, name }.next().unwrap_or_else(|| tool("context", json!({})));
    Step::After(THINKING, Box::new(step))
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

fn scope(part: Part) -> String {
    format!("the {}", part.name)
}

struct Painter<'a> {
    conversation: &'a Conversation,
    name: &'a str,
}

impl Painter<'_> {
    /// `None` to look at the context.
    fn next(&self) -> Option<Step> {
        let [.., Item::Call { name: call, args }, Item::Result(result)] = &self.conversation.items[..] else {
            return None;
        };
        if call == "context" {
            return self.take_stock(result);
        }
        if result.starts_with("Not granted") {
            return Some(self.claim());
        }
        let (label, part) = self.held()?;
        match call.as_str() {
            "claim" => Some(Self::look_for(part)),
            "shell" if result.starts_with("Already painted") => Some(tool("release", json!({ "label": label }))),
            "shell" if result.starts_with("Not painted") && part.name == "flock" => Some(Self::ask_for_wind()),
            "shell" if result.starts_with("Not painted") => Some(self.write(part)),
            "messages" if result.contains(WIND_NEWS) => Some(self.write(part)),
            "messages" | "submit" => Some(Self::wait()),
            "change" if result.contains("conflicts with main") => Some(Step::Shell(format!(
                "git pull -q origin refs/changes/{}; git pull -q origin main; echo '{JOINT_TITLE}' >title.txt && {}",
                args["id"].as_str()?,
                Self::verify_and_commit("Keep both titles")
            ))),
            "change" if result.contains("outside the picture") => {
                let text = format!("{}: row 16 is outside the picture. Run {PROGRAM} before you submit.", part.path);
                Some(tool("board_write", json!({ "type": "FAIL", "text": text })))
            }
            "board_write" => Some(self.write(part)),
            "write_file" => Some(Step::Shell(self.commit(part))),
            "shell" if !result.contains("Committed.") => None,
            "shell" if part.name == "clouds" && !self.has_sent() && self.flock_painter().is_some() => {
                let to = self.flock_painter()?;
                Some(tool("send", json!({ "to": to, "text": format!("{WIND_NEWS} east: fly with it.") })))
            }
            "shell" | "send" => {
                let checked = args["command"].as_str().is_none_or(|command| command.contains(PROGRAM));
                let evidence = checked.then(|| format!("sh {PROGRAM} passes"));
                let summary = format!("Paint {}", scope(part));
                Some(tool("submit", json!({ "summary": summary, "claim": label, "evidence": evidence })))
            }
            _ => None,
        }
    }

    fn take_stock(&self, context: &str) -> Option<Step> {
        let change = context.split_once("Your changes:\nchange ").and_then(|(_, rest)| rest.split_once(' '));
        let has_landed = self
            .calls()
            .any(|(.., result)| between(result, "] Change ", ".").is_some_and(|news| news.ends_with(" landed")))
            || self.conversation.contains(&format!("PATCH_SUMMARY {}:", self.name));
        Some(match change {
            Some((id, state)) if state.starts_with("(returned") => tool("change", json!({ "id": id })),
            Some(_) => Self::wait(),
            None if context.contains("Your claims:") => Self::look_for(self.held()?.1),
            None if has_landed => tool("done", json!({ "reason": "My part is on main." })),
            None => self.claim(),
        })
    }

    /// Claims the flock; failing that, the next part not yet tried, beginning at a place of its own.
    fn claim(&self) -> Step {
        let own = self.name.trim_start_matches('w').parse::<usize>().unwrap_or_default();
        let others = (0..WORKERS - 1).map(|step| PARTS[(own + step) % (WORKERS - 1)]);
        let is_answered = |part: &Part| {
            self.results("claim").any(|(args, result)| {
                args["scope"] == scope(*part) && (result.starts_with("Granted") || result.starts_with("Not granted"))
            })
        };
        match [FLOCK].into_iter().chain(others).find(|part| !is_answered(part)) {
            Some(part) => tool("claim", json!({ "scope": scope(part), "paths": [part.path] })),
            None => tool("done", json!({ "reason": "Every part is taken." })),
        }
    }

    /// The label and the part of the latest claim that it is known to have held.
    fn held(&self) -> Option<(&str, Part)> {
        self.calls().rev().find_map(|(_, args, result)| {
            let (label, claimed) = match between(result, "Granted as ", ".") {
                Some(label) => (label, args["scope"].as_str()?),
                None => (
                    between(result, "Your claims:\n", " ")?,
                    between(result.split_once("Your claims:")?.1, ": ", " (")?,
                ),
            };
            Some((label, PARTS.into_iter().find(|part| scope(*part) == claimed)?))
        })
    }

    fn flock_painter(&self) -> Option<&str> {
        self.calls().rev().find_map(|(_, args, result)| {
            let refused = between(result, "Not granted: ", " ").filter(|_| args["scope"] == scope(FLOCK));
            refused.or_else(|| result.split_once(": the flock (")?.0.rsplit(' ').next())
        })
    }

    /// A claim ends when its work lands, so a latecomer can be granted a part that is finished.
    fn look_for(Part { path, .. }: Part) -> Step {
        let is_on_main = format!("git cat-file -e origin/main:{path} 2>/dev/null");
        Step::Shell(format!("git fetch -q && if {is_on_main}; then echo Already painted; else echo Not painted; fi"))
    }

    fn ask_for_wind() -> Step {
        tool("messages", json!({ "query": "wind" }))
    }

    fn wait() -> Step {
        tool("wait", json!({ "seconds": 2 }))
    }

    fn write(&self, part: Part) -> Step {
        let content = match part.name {
            "pond" if !self.knows_better() => part.source.replace("13 14 15", "14 15 16"),
            "flock" if self.conversation.contains(&format!("{WIND_NEWS} east")) => part.source.replace("WIND", "1"),
            "flock" => part.source.replace("WIND", "-1"),
            _ => part.source.to_owned(),
        };
        tool("write_file", json!({ "path": part.path, "content": content }))
    }

    fn commit(&self, part: Part) -> String {
        let paint = format!("Paint {}", scope(part));
        match part.name {
            "pond" if self.knows_better() => Self::verify_and_commit("Keep the pond inside the picture"),
            "pond" => Self::commit_as(&paint),
            "flock" => format!("{} && {}", Self::retitle("Starlings at dusk"), Self::verify_and_commit(&paint)),
            "clouds" => format!("{} && {}", Self::retitle("Drifting clouds"), Self::verify_and_commit(&paint)),
            _ => Self::verify_and_commit(&paint),
        }
    }

    /// A painter who lost its node before committing starts from a newer main, and may find the other's title there.
    fn retitle(own: &str) -> String {
        let choose = format!("case $title in An*|'{own}') echo '{own}' ;; *) echo '{JOINT_TITLE}' ;; esac");
        format!("read -r title <title.txt && {choose} >title.txt")
    }

    fn verify_and_commit(message: &str) -> String {
        format!("sh {PROGRAM} >/dev/null && {}", Self::commit_as(message))
    }

    fn commit_as(message: &str) -> String {
        format!("git add -A && git commit -q --allow-empty -m '{message}' && echo Committed.")
    }

    fn knows_better(&self) -> bool {
        self.conversation.contains("outside the picture")
    }

    fn has_sent(&self) -> bool {
        self.results("send").any(|(_, result)| result.starts_with("Sent"))
    }

    fn results(&self, tool: &str) -> impl Iterator<Item = (&Value, &str)> {
        self.calls().filter(move |(name, ..)| *name == tool).map(|(_, args, result)| (args, result))
    }

    /// Each call's tool, arguments and result.
    fn calls(&self) -> impl DoubleEndedIterator<Item = (&str, &Value, &str)> {
        self.conversation.items.windows(2).filter_map(|pair| match pair {
            [Item::Call { name, args }, Item::Result(result)] => Some((name.as_str(), args, result.as_str())),
            _ => None,
        })
    }
}
