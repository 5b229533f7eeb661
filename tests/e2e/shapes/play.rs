//! A run in which each worker's model follows a list of steps, and calls `done` once the list is used up.

pub use starling_lab::model::tool;
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use serde_json::json;
use starling_api::Status;
use starling_lab::{
    model::{Conversation, ScriptedModel, Step},
    rig::Rig,
};

use crate::STARLING;

pub fn send(to: &str, text: &str) -> Step {
    tool("send", json!({ "to": to, "text": text }))
}

pub fn done() -> Step {
    tool("done", json!({}))
}

/// Calls `done` until the worker has been told this, which it may have been already.
pub fn rest_until(text: &str) -> Step {
    Step::Say(text.into())
}

/// Calls a tool from the shell, as an agent could that has not been offered it.
pub fn force(call: &str) -> Step {
    Step::Shell(format!("starling tool {call}"))
}

/// Adds a line to a file, commits and submits. A refused commit is taken back.
pub fn submit(path: &str) -> Step {
    Step::Shell(format!(
        "git pull -q; mkdir -p \"$(dirname {path})\" && echo $STARLING_WORKER >>{path} && git add -A && git commit -qm Work \
         && {{ starling tool submit --summary 'Write {path}' || git reset -q --hard HEAD^; }}"
    ))
}

/// Waits until the file has this many lines on main.
pub fn await_landing(path: &str, lines: usize) -> Step {
    Step::Shell(format!(
        "for _ in $(seq 600); do git fetch -q; [ \"$(git show origin/main:{path} 2>&- | wc -l)\" -ge {lines} ] && break; sleep 0.1; done"
    ))
}

/// Prints `main has: ` and the files on main.
pub fn look() -> Step {
    Step::Shell("git fetch -q; echo main has: $(git ls-tree -r --name-only origin/main).".into())
}

pub struct Play {
    pub rig: Rig,
    /// Each worker's latest request to the model.
    latest: Arc<Mutex<HashMap<String, Conversation>>>,
    _model: ScriptedModel,
}

impl Play {
    /// `parts` are the steps of w1, w2 and so on.
    pub async fn prepare(settings: &str, parts: Vec<Vec<Step>>) -> Result<Self> {
        let named = parts.into_iter().enumerate().map(|(index, steps)| (format!("w{}", index + 1), steps.into()));
        let parts = Mutex::new(named.collect::<HashMap<String, VecDeque<Step>>>());
        let latest = Arc::new(Mutex::new(HashMap::new()));
        let seen = latest.clone();
        let model = ScriptedModel::start(move |conversation: &Conversation| {
            let name = conversation.system.split([' ', ',']).nth(2).unwrap_or_default().to_owned();
            seen.lock().unwrap().insert(name.clone(), conversation.clone());
            let mut parts = parts.lock().unwrap();
            let steps = parts.entry(name).or_default();
            steps.pop_front_if(|step| matches!(step, Step::Say(awaited) if conversation.contains(awaited)));
            steps.pop_front_if(|step| !matches!(step, Step::Say(_))).unwrap_or_else(done)
        })
        .await?;
        let rig = Rig::with(STARLING, &[("README", "")]).await?;
        let agent = format!("team.agent = 'builtin'\nteam.model = 'm'\nproviders.p.url = '{}/v1'\n", model.url());
        rig.repo.write(&[("starling.toml", &(agent + settings))])?;
        Ok(Self { rig, latest, _model: model })
    }

    /// Runs a shape to its end, with one worker for each part.
    pub async fn of(shape: &str, settings: &str, parts: Vec<Vec<Step>>) -> Result<(Self, Status)> {
        let workers = parts.len().to_string();
        let play = Self::prepare(settings, parts).await?;
        let ran =
            play.rig.attempt(&["run", "Reach the goal.", "--json", "--shape", shape, "--workers", &workers]).await?;
        let status = serde_json::from_str(&ran.stdout).map_err(|_| anyhow::anyhow!("{ran:?}"))?;
        Ok((play, status))
    }

    /// The worker's latest request to the model, if it has made one.
    pub fn request(&self, worker: &str) -> Option<Conversation> {
        self.latest.lock().unwrap().get(worker).cloned()
    }

    pub fn was_told(&self, worker: &str, text: &str) -> bool {
        self.request(worker).is_some_and(|request| request.contains(text))
    }

    #[track_caller]
    pub fn assert_told(&self, worker: &str, text: &str) {
        assert!(self.was_told(worker, text), "{worker} was not told {text:?}: {:#?}", self.request(worker));
    }

    pub fn offered(&self, worker: &str, tool: &str) -> bool {
        self.request(worker).expect("it has called the model").tools.iter().any(|offered| offered == tool)
    }
}
