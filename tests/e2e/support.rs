//! What the tests share: guests that remember all they were told, and a model whose every answer the test gives.

pub use starling_lab::model::tool;
use std::{
    collections::HashMap,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use starling_api::Client;
use starling_lab::{
    model::{Conversation, ScriptedModel, Step},
    rig::{Guest, PATIENCE, Rig, Signal, eventually, signal},
};
use tokio::sync::mpsc;

use crate::{GUESTS_ONLY, STARLING};

/// The dummy key that the scripted provider is called with.
pub const KEY: &str = "sk-dummy-4f1c9e07b2";

/// Asserts that the text holds each of the parts.
#[track_caller]
pub fn has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// An owner with a small repository.
pub async fn owner() -> Result<Rig> {
    Rig::with(STARLING, &[("README", "one\ntwo\nthree\n")]).await
}

/// A run of guests only, with these further settings.
pub async fn guests_run(settings: &str) -> Result<Rig> {
    let rig = owner().await?;
    rig.start(&format!("{GUESTS_ONLY}{settings}"), &[]).await?;
    Ok(rig)
}

/// A client with the token in the dashboard's link, and the metrics token.
pub async fn dashboard(rig: &Rig) -> Result<(Client, String)> {
    let status: Value = rig.json(&["status"]).await?;
    Ok((rig.dashboard().await?, status["metrics_token"].as_str().context("no token")?.into()))
}

/// A directory in which the test and its sandboxes can signal to each other, and the setting that grants it.
pub fn meeting_place(rig: &Rig) -> Result<(PathBuf, String)> {
    let dir = rig.dir().join("meet");
    std::fs::create_dir(&dir)?;
    let setting = format!("sandbox.write = [{dir:?}]\n");
    Ok((dir, setting))
}

pub async fn appears(file: &Path) -> Result<()> {
    eventually(&format!("{} appears", file.display()), async || Ok(file.exists().then_some(()))).await
}

/// A guest that keeps everything that it is told, so that it does not matter which result a letter came with.
pub struct Peer {
    guest: Guest,
    told: Mutex<String>,
}

impl Deref for Peer {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}

/// Invites guests that only call tools.
pub async fn callers<const N: usize>(rig: &Rig, names: [&str; N]) -> Result<[Peer; N]> {
    let mut peers = Vec::new();
    for name in names {
        let peer = Peer { guest: rig.caller(name).await?, told: Mutex::default() };
        // Letters that come after its first call and before its inbox has opened would be marked as possible repeats.
        eventually("its inbox is open", async || Ok(peer.call("wait", json!({ "seconds": 0 })).await.ok())).await?;
        peers.push(peer);
    }
    peers.try_into().ok().context("one for each name")
}

/// Invites guests, and clones for them.
pub async fn coders<const N: usize>(rig: &Rig, names: [&str; N]) -> Result<[Peer; N]> {
    let peers = callers(rig, names).await?;
    for peer in &peers {
        peer.clone_repository().await?;
    }
    Ok(peers)
}

impl Peer {
    fn keep(&self, text: String) -> Result<String> {
        ensure!(!text.contains("(The prompt "), "a template failed: {text}");
        *self.told.lock().unwrap() += &format!("{text}\n");
        Ok(text)
    }

    /// A tool's answer as a model reads it.
    pub async fn reads(&self, tool: &str, arguments: Value) -> Result<String> {
        self.keep(self.client.tool_text(tool, &arguments).await.with_context(|| format!("{tool} {arguments}"))?)
    }

    /// A refusal as a model reads it.
    pub async fn is_refused(&self, tool: &str, arguments: Value) -> Result<String> {
        Ok(self.refusal(tool, arguments).await?.to_string())
    }

    /// All that it has been told, once that holds `part`.
    pub async fn hears(&self, part: &str) -> Result<String> {
        let told = || self.told.lock().unwrap().clone();
        let look = async || {
            self.keep(self.client.inbox_text().await?)?;
            Ok(Some(told()).filter(|told| told.contains(part)))
        };
        eventually(&format!("{} hears {part:?}", self.invitation.name), look)
            .await
            .with_context(|| told().trim().to_owned())
    }

    /// Commits these files, pushes and submits.
    pub async fn offers(&self, summary: &str, files: &[(&str, &str)]) -> Result<String> {
        self.offers_with(json!({ "summary": summary }), files).await
    }

    pub async fn offers_with(&self, mut arguments: Value, files: &[(&str, &str)]) -> Result<String> {
        let branch = format!("{}/work", self.invitation.name);
        self.clone.commit("Work", files).await?;
        self.clone.git(&["push", "-q", "origin", &format!("+HEAD:refs/heads/{branch}")]).await?;
        arguments["branch"] = branch.into();
        self.reads("submit", arguments).await
    }

    /// Runs, exactly as given, the last command in backquotes that begins with `start`. Returns whether it succeeded.
    pub async fn follows(&self, advice: &str, start: &str) -> Result<bool> {
        let command = advice.rsplit('`').find(|part| part.starts_with(start)).with_context(|| advice.to_owned())?;
        Ok(self.clone.command("sh", &["-c", command]).output().await?.status.success())
    }

    /// A file as it is on main.
    pub async fn on_main(&self, path: &str) -> Result<String> {
        self.clone.git(&["fetch", "-q", "origin"]).await?;
        self.clone.git(&["show", &format!("origin/main:{path}")]).await
    }
}

type Request = (Conversation, std::sync::mpsc::Sender<Step>);

/// The model of one worker, played by the test.
pub struct Mind {
    requests: mpsc::UnboundedReceiver<Request>,
    open: Option<Request>,
}

/// A provider for w1 to w`N`, and the settings that put built-in workers on it. The test needs a multi-threaded runtime.
pub async fn minds<const N: usize>(rig: &mut Rig) -> Result<(ScriptedModel, String, [Mind; N])> {
    let mut lines = HashMap::new();
    let minds = std::array::from_fn(|index| {
        let (line, requests) = mpsc::unbounded_channel();
        lines.insert(format!("You are w{},", index + 1), line);
        Mind { requests, open: None }
    });
    let lines = Arc::new(lines);
    let model = ScriptedModel::start(move |conversation: &Conversation| {
        let (answer, answered) = std::sync::mpsc::channel();
        let line = lines.iter().find(|(greeting, _)| conversation.system.contains(*greeting));
        let _ = line.map(move |(_, line)| line.send((conversation.clone(), answer)).is_ok());
        tokio::task::block_in_place(|| answered.recv()).unwrap_or(Step::BreakOff)
    })
    .await?;
    let settings = on_model(rig, &model, N);
    Ok((model, settings, minds))
}

pub fn kill_node(rig: &Rig) -> Result<()> {
    signal(rig.nodes().first().context("no node runs")?.1, Signal::KILL)
}

/// Gives the owner a key, and returns the settings for a team of built-in workers on this model.
pub fn on_model(rig: &mut Rig, model: &ScriptedModel, workers: usize) -> String {
    rig.env.insert("SCRIPTED_KEY".into(), KEY.into());
    format!(
        "team.workers = {workers}\nteam.agent = 'builtin'\nteam.model = 'scripted'\n\
         providers.scripted.url = '{}/v1'\nproviders.scripted.key_env = 'SCRIPTED_KEY'\n",
        model.url()
    )
}

impl Mind {
    /// The request that waits for an answer.
    pub async fn asked(&mut self) -> Result<&Conversation> {
        if self.open.is_none() {
            self.open =
                tokio::time::timeout(PATIENCE, self.requests.recv()).await.context("the model is not called")?;
        }
        Ok(&self.open.as_ref().context("the model has stopped")?.0)
    }

    /// Whether the worker has called the model since its last answer.
    pub fn is_asked(&self) -> bool {
        self.open.is_some() || !self.requests.is_empty()
    }

    /// Answers the waiting request.
    pub async fn answers(&mut self, step: Step) -> Result<()> {
        self.asked().await?;
        Ok(self.open.take().context("no request")?.1.send(step)?)
    }

    /// Answers, and returns what the model is told next.
    pub async fn takes(&mut self, step: Step) -> Result<String> {
        self.answers(step).await?;
        Ok(self.asked().await?.news())
    }

    pub async fn runs(&mut self, command: &str) -> Result<String> {
        self.takes(Step::Shell(command.into())).await
    }

    pub async fn calls(&mut self, name: &str, arguments: Value) -> Result<String> {
        self.takes(tool(name, arguments)).await
    }

    /// Waits with the `wait` tool until the conversation holds `part`.
    pub async fn waits_for(&mut self, part: &str) -> Result<()> {
        let look = async || {
            let is_there = self.asked().await?.contains(part);
            if !is_there {
                self.calls("wait", json!({ "seconds": 1 })).await?;
            }
            Ok(is_there.then_some(()))
        };
        eventually(&format!("the worker is told {part:?}"), look).await
    }

    /// Gives up the waiting request, whose caller has been stopped.
    pub fn forgets(&mut self) {
        self.open = None;
    }
}
