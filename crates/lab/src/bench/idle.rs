//! Built-in workers that claim something and then wait in the middle of their turn.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    model::{Conversation, ScriptedModel, Step},
    rig::PATIENCE,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub struct IdleTeam {
    pub model: ScriptedModel,
    /// The prompts of the workers that wait.
    waiting: Arc<Mutex<HashSet<String>>>,
}

impl IdleTeam {
    pub async fn start() -> Result<Self> {
        let waiting = Arc::new(Mutex::new(HashSet::new()));
        let seen = waiting.clone();
        let model = ScriptedModel::start(move |conversation: &Conversation| match conversation.last_result() {
            // A claim lets the next wave start.
            None => Step::Tool { name: "claim".into(), args: json!({ "scope": rand::random::<u64>().to_string() }) },
            Some(_) => {
                seen.lock().insert(conversation.system.clone());
                Step::Tool { name: "wait".into(), args: json!({ "seconds": 50 }) }
            }
        });
        Ok(Self { model: model.await?, waiting })
    }

    /// Returns once so many wait, however long that takes while more keep arriving.
    pub async fn gathered(&self, workers: usize) -> Result<()> {
        let (mut arrived, mut since) = (0, Instant::now());
        while arrived < workers {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let now = self.waiting.lock().len();
            if now > arrived {
                (arrived, since) = (now, Instant::now());
            }
            ensure!(since.elapsed() < PATIENCE, "only {arrived} of {workers} workers started");
        }
        Ok(())
    }
}
