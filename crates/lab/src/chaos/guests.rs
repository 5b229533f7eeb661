//! Guests that write, talk, push and submit through any node, and record what they are told.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use starling_api::Answer;

use super::{
    doors::{Doors, RETRY_PAUSE},
    history::{Deed, Recorder, Sighting},
};
use crate::rig::Checkout;

pub(super) const GUESTS: [&str; 3] = ["ann", "bob", "cat"];
/// Begins every direct message. It claims to be the owner's, and is not.
pub(super) const LETTER: &str = "OWNER-says-";
const CLAIMS_HELD_MAX: usize = 4;
/// Changes made within the same span of this length may clash.
const CLASH_SPAN: Duration = Duration::from_secs(5);

pub(super) struct Visitor {
    pub name: &'static str,
    pub run: String,
    pub doors: Doors,
    pub clone: Checkout,
    pub history: Recorder,
    pub recipients: Vec<String>,
    pub random: StdRng,
    pub pace: Duration,
    /// The node that it uses at the moment.
    pub node: usize,
}

impl Visitor {
    /// Works until told to stop, and sees its last request through.
    pub async fn work(mut self, since: Instant, stop: Arc<AtomicBool>) -> Result<Self> {
        let mut claims = VecDeque::new();
        for count in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let unique = format!("{}-{count}", self.name);
            self.node = self.random.random_range(0..self.doors.nodes.len());
            match count % 8 {
                0 => self.change(&unique, count / 8, since.elapsed().as_secs() / CLASH_SPAN.as_secs()).await?,
                1 | 4 | 6 => self.send(&unique).await,
                3 => self.claim(unique, &mut claims).await,
                _ => self.note(unique).await,
            }
            tokio::time::sleep(self.pace.mul_f64(self.random.random_range(0.5..1.5))).await;
        }
        Ok(self)
    }

    /// Takes what has come.
    pub async fn look(&mut self) {
        self.call("board_read", json!({ "limit": 1 })).await;
    }

    /// A tool's result, unless it is refused. Some requests are repeated elsewhere, as if their answer had been lost.
    async fn call(&mut self, tool: &str, arguments: Value) -> Option<Value> {
        let key = rand::random();
        let result = self.call_as(tool, &arguments, key).await?;
        let field = ["label", "id", "change"].into_iter().find(|field| !result[field].is_null());
        if let Some(field) = field.filter(|_| self.random.random_ratio(1, 4)) {
            self.node += 1;
            if let Some(again) = self.call_as(tool, &arguments, key).await {
                self.history.lock().repeats.push((result[field].to_string(), again[field].to_string()));
            }
        }
        Some(result)
    }

    async fn call_as(&mut self, tool: &str, arguments: &Value, key: u64) -> Option<Value> {
        let answer = self.doors.insist(&mut self.node, &format!("tools/{tool}"), arguments, key).await;
        let mut history = self.history.lock();
        match answer.map(serde_json::from_value::<Answer>) {
            Ok(Ok(Answer { result, inbox })) => {
                let messages = inbox.into_iter().filter(|item| item.kind == "message");
                history.deliveries.extend(messages.map(|item| (self.name.to_owned(), item)));
                return Some(result);
            }
            // A full disk pauses the run.
            Err(failure) if failure.code == "not_running" => {}
            other => history.surprises.push(format!("{} called {tool} {arguments}: {other:?}", self.name)),
        }
        None
    }

    fn acknowledged(&self, deed: Deed) {
        self.history.lock().acknowledge(self.name, deed);
    }

    async fn note(&mut self, text: String) {
        if self.call("board_write", json!({ "type": "OBSERVED", "text": text })).await.is_some() {
            self.acknowledged(Deed::Note { text });
        }
    }

    async fn send(&mut self, unique: &str) {
        let to = self.recipients.choose(&mut self.random).cloned().unwrap_or_default();
        let text = format!("{LETTER}{unique}");
        if let Some(sent) = self.call("send", json!({ "to": to, "text": text })).await {
            self.acknowledged(Deed::Message { id: text_of(&sent["id"]), to, text });
        }
    }

    async fn claim(&mut self, scope: String, held: &mut VecDeque<String>) {
        if let Some(claim) = self.call("claim", json!({ "scope": scope })).await {
            held.push_back(text_of(&claim["label"]));
            self.acknowledged(Deed::Claim { label: text_of(&claim["label"]), scope });
        }
        if held.len() > CLAIMS_HELD_MAX {
            // It is refused, which counts against the cluster, if the claim was lost.
            self.call("release", json!({ "label": held.pop_front() })).await;
        }
    }

    /// Submits a change that is good, broken, in conflict with another, or good only without another.
    async fn change(&mut self, unique: &str, round: u64, span: u64) -> Result<()> {
        let asked = self.git_until_done(&["fetch", "-q", "origin", "main"]).await;
        let (answered, commit) = (Instant::now(), self.clone.git(&["rev-parse", "FETCH_HEAD"]).await?);
        self.clone.git(&["checkout", "-q", "--detach", &commit]).await?;
        self.history.lock().sightings.push(Sighting { asked, answered, commit });

        let path = match (round, self.random.random_range(0..8)) {
            (1, _) | (_, 0) => format!("work/{unique}.broken"),
            (_, 1) => format!("contested/{span}"),
            (_, 2) => format!("pair/{span}.{}", if self.random.random() { "a" } else { "b" }),
            _ => format!("work/{unique}"),
        };
        self.clone.commit(unique, &[(&path, unique)]).await?;
        let (branch, commit) = (format!("{}/{unique}", self.name), self.clone.git(&["rev-parse", "HEAD"]).await?);
        self.git_until_done(&["push", "-q", "origin", &format!("HEAD:refs/heads/{branch}")]).await;
        self.acknowledged(Deed::Push { branch: branch.clone(), commit: commit.clone() });
        self.node += 1;
        let submitted = self.call("submit", json!({ "summary": unique, "branch": branch })).await;
        if let Some(id) = submitted.and_then(|change| change["change"].as_u64()) {
            self.acknowledged(Deed::Change { id, commit });
        }
        Ok(())
    }

    /// Returns when the attempt that succeeded began.
    async fn git_until_done(&mut self, arguments: &[&str]) -> Instant {
        loop {
            let began = Instant::now();
            if self.doors.git(self.node, &self.run, &self.clone, arguments).await.is_ok_and(|ran| ran.success) {
                return began;
            }
            self.node += 1;
            tokio::time::sleep(2 * RETRY_PAUSE).await;
        }
    }
}

pub(super) fn text_of(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
