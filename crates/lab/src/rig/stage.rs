//! Workers whose model a test directs, one step at a time.

use std::{
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::json;
use starling_api::Status;

use super::{Rig, eventually};
pub use crate::model::tool;
use crate::model::{Conversation, Item, ScriptedModel, Step};

/// The only key that the model accepts.
pub const KEY: &str = "dummy-key-of-the-stage";

/// A rig and a model that takes the steps cued for each worker. A worker with none left calls `done`.
pub struct Stage {
    pub rig: Rig,
    pub model: ScriptedModel,
    parts: Arc<Mutex<HashMap<String, Part>>>,
}

#[derive(Default)]
struct Part {
    steps: VecDeque<Step>,
    requests: Vec<Conversation>,
}

/// A call of the agent's own shell.
pub fn shell(command: impl Into<String>) -> Step {
    Step::Shell(command.into())
}

/// The steps that commit a file of this name and submit it.
pub fn land(file: &str) -> [Step; 2] {
    let commit = format!("echo {file} >>{file} && git add -A && git commit -qm 'Add {file}'");
    [shell(commit), tool("submit", json!({ "summary": format!("Add {file}") }))]
}

/// The name in the team prompt, wherever the agent has put that.
fn worker_of(conversation: &Conversation) -> Option<String> {
    let prompts =
        conversation.items.iter().filter_map(|item| if let Item::User(text) = item { Some(text) } else { None });
    let after = [&conversation.system].into_iter().chain(prompts).flat_map(|text| text.split("You are w").skip(1));
    after.filter_map(|rest| rest.split_once(',')?.0.parse::<u32>().ok()).map(|number| format!("w{number}")).next()
}

impl Stage {
    /// Points the usual variables of all three known providers at the model.
    pub async fn on(mut rig: Rig) -> Result<Self> {
        let parts = Arc::<Mutex<HashMap<String, Part>>>::default();
        let cued = parts.clone();
        let script = move |conversation: &Conversation| {
            if conversation.key != KEY {
                return Step::Fail { status: 401, retry_after: None, message: "invalid api key".into() };
            }
            let mut parts = cued.lock();
            let part = parts.entry(worker_of(conversation).unwrap_or_default()).or_default();
            part.requests.push(conversation.clone());
            let is_parked =
                conversation.news().contains("You are parked") && !conversation.news().contains("You were done");
            let rest = if is_parked { Step::Say("Finished.".into()) } else { tool("done", json!({})) };
            part.steps.pop_front().unwrap_or(rest)
        };
        let model = ScriptedModel::start(script).await?;
        for variable in ["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"] {
            rig.env.insert(variable.into(), model.url());
        }
        let mut stage = Self { rig, model, parts };
        stage.set_keys(KEY);
        Ok(stage)
    }

    /// Sets the owner's key for every known provider.
    pub fn set_keys(&mut self, key: &str) {
        let variables = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"];
        self.rig.env.extend(variables.map(|variable| (variable.into(), key.into())));
    }

    /// Adds steps for a worker.
    pub fn cue(&self, worker: &str, steps: impl IntoIterator<Item = Step>) {
        self.parts.lock().entry(worker.into()).or_default().steps.extend(steps);
    }

    /// Replaces a worker's remaining steps.
    pub fn recue(&self, worker: &str, steps: impl IntoIterator<Item = Step>) {
        self.parts.lock().entry(worker.into()).or_default().steps = steps.into_iter().collect();
    }

    /// What the worker has sent the model so far.
    pub fn requests(&self, worker: &str) -> Vec<Conversation> {
        self.parts.lock().get(worker).map(|part| part.requests.clone()).unwrap_or_default()
    }

    /// Where the latest local run keeps a worker's `tree`, `home` and `tmp`.
    pub async fn place(&self, worker: &str) -> Result<PathBuf> {
        let run = self.rig.status().await?.run;
        Ok(self.rig.state().join(format!("runs/{run}/runs/{run}/workers/{worker}")))
    }

    /// Waits until a worker has made this file in its home, and returns the path.
    pub async fn made(&self, worker: &str, file: &str) -> Result<PathBuf> {
        let path = self.place(worker).await?.join("home").join(file);
        let made =
            eventually(&format!("{worker} makes {file}"), async || Ok(path.exists().then(|| path.clone()))).await;
        match made {
            Err(error) => Err(error.context(self.rig.starling(&["logs", worker]).await?)),
            made => made,
        }
    }

    /// The status once the run has stopped, for this reason, and its agents have gone.
    pub async fn stopped(&self, reason: &str) -> Result<Status> {
        let status = self.rig.status_when("the run stops", |status| status.state.is_stopped() && !status.busy).await;
        let status = status.and_then(|status| {
            let story = format!("the run stopped, but not as {reason}: {status:?}");
            Some(status).filter(|status| status.reason.as_deref() == Some(reason)).context(story)
        });
        match status {
            Err(error) => Err(error.context(self.rig.starling(&["logs", "w1"]).await?)),
            status => status,
        }
    }

    /// The processes at work in a directory, with the file names of their programs.
    pub fn processes_in(dir: &Path) -> Vec<(i32, String)> {
        let describe = |entry: std::fs::DirEntry| {
            entry.path().join("cwd").read_link().ok().filter(|cwd| cwd.starts_with(dir))?;
            let program = entry.path().join("exe").read_link().ok()?.file_name()?.to_string_lossy().into_owned();
            Some((entry.file_name().to_str()?.parse().ok()?, program))
        };
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(describe).collect()
    }
}
