//! Timing each call through each way in.

use std::time::Instant;

use anyhow::{Result, ensure};
use reqwest::header::ACCEPT;
use serde_json::{Value, json};
use starling_api::{Client, tools};

use crate::{
    bench::{
        measure::{millis, percentile},
        stage::{Stage, drained},
        workload::{path, word},
    },
    rig::{Guest, Ran},
};

/// A change to it waits for the owner, and so can be reviewed.
pub const HELD_FILE: &str = "held.txt";
const COMMANDS: [&str; 4] = ["status", "report", "report --html", "logs w1"];
/// What the dashboard asks for, below the run's own path.
const PAGES: [(&str, &str); 5] = [
    ("status", ""),
    ("overview", "/overview"),
    ("map", "/scene"),
    ("changes", "/changes?limit=50"),
    ("messages", "/messages?limit=50"),
];

pub struct Timing {
    pub what: String,
    pub value: f64,
    pub unit: &'static str,
}

#[derive(Clone, Copy, Debug)]
enum Door {
    Http,
    Mcp,
    Cli,
}

pub struct Probe<'a> {
    pub stage: &'a Stage,
    pub run: &'a str,
    pub guest: &'a Guest,
    pub owner: &'a Client,
    pub repeats: usize,
}

impl Probe<'_> {
    pub async fn all(&self) -> Result<Vec<Timing>> {
        let (mut timings, mcp) = (Vec::new(), reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?);
        let (rig, nothing) = (&self.stage.rig, async || Ok(()));
        let landing = async || {
            self.guest.submit("Edit", &[(&path(0), &unique())]).await?;
            drained(self.guest).await.map(drop)
        };
        let fetch = async |()| self.guest.clone.git(&["fetch", "-q"]).await.map(drop);
        timings.push(self.time("git fetch of one landing".into(), landing, fetch).await?);

        let author = rig.guest("author").await?;
        let held = author.submit("Wait for the owner", &[(HELD_FILE, "")]).await?;
        for &tool in tools::NAMES {
            for door in [Door::Http, Door::Mcp, Door::Cli] {
                let call = async |arguments: Value| match door {
                    Door::Http => self.guest.call(tool, arguments).await.map(drop),
                    Door::Mcp => self.over_mcp(&mcp, tool, arguments).await,
                    Door::Cli => self.as_guest(&[vec!["tool".into(), tool.into()], flags(&arguments)].concat()).await,
                };
                let what = format!("{tool}, {}", format!("{door:?}").to_uppercase());
                timings.push(self.time(what, async || self.prepare(tool, held).await, call).await?);
            }
        }
        let hook = async |()| self.as_guest(&["hook".into(), "text".into()]).await;
        timings.push(self.time("the hook after a shell call".into(), nothing, hook).await?);
        for command in COMMANDS {
            let run = async |()| rig.starling(&command.split(' ').collect::<Vec<_>>()).await.map(drop);
            timings.push(self.time(format!("starling {command}"), nothing, run).await?);
        }
        for (page, below) in PAGES {
            let request = || self.owner.request(reqwest::Method::GET, &format!("runs/{}{below}", self.run));
            let get = async |()| Ok(Client::send(request()).await?.bytes().await.map(drop)?);
            timings.push(self.time(format!("dashboard, {page}"), nothing, get).await?);
        }
        Ok(timings)
    }

    /// The median time of `call`, without that of `prepare`.
    async fn time<T>(
        &self,
        what: String,
        prepare: impl AsyncFn() -> Result<T>,
        call: impl AsyncFn(T) -> Result<()>,
    ) -> Result<Timing> {
        let mut times = Vec::new();
        for _ in 0..self.repeats {
            let (prepared, began) = (prepare().await?, Instant::now());
            call(prepared).await.map_err(|error| error.context(what.clone()))?;
            times.push(millis(began));
        }
        Ok(Timing { what, value: percentile(&times, 50), unit: "ms" })
    }

    /// Arguments with which the tool has real work to do.
    async fn prepare(&self, tool: &str, held: u64) -> Result<Value> {
        let claim = json!({ "scope": format!("{} {}", word(40), unique()), "paths": path(1) });
        Ok(match tool {
            "board_write" => json!({ "type": "FACT", "text": unique() }),
            "board_grep" => json!({ "query": format!("{}&{}", word(3), word(40)) }),
            "board_unfold" => json!({ "labels": "n1" }),
            "claim" => claim,
            "release" => json!({ "label": self.guest.call("claim", claim).await?["label"] }),
            "send" => json!({ "to": "g0", "text": unique() }),
            "messages" => json!({ "query": word(40) }),
            "issue" => json!({ "action": "open", "title": unique() }),
            "submit" => {
                self.guest.clone.commit("Edit", &[(&path(0), &unique())]).await?;
                self.guest.clone.git(&["push", "-q", "origin", "+HEAD:refs/heads/prober/work"]).await?;
                json!({ "summary": "Edit", "branch": "prober/work" })
            }
            "change" => json!({ "id": "1", "action": "diff" }),
            "review" => json!({ "change": held.to_string(), "verdict": "approve" }),
            "wait" => json!({ "seconds": 0 }),
            _ => json!({}),
        })
    }

    async fn over_mcp(&self, http: &reqwest::Client, tool: &str, arguments: Value) -> Result<()> {
        let (params, invitation) = (json!({ "name": tool, "arguments": arguments }), &self.guest.invitation);
        let request = http.post(&invitation.mcp_url).bearer_auth(&invitation.token);
        let request = request.header(ACCEPT, "application/json, text/event-stream");
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let answer: Value = request.json(&call).send().await?.json().await?;
        ensure!(answer["result"]["isError"] == false, "{answer}");
        Ok(())
    }

    async fn as_guest(&self, words: &[String]) -> Result<()> {
        let mut command = self.stage.rig.command(&[]);
        command.args(words).env("STARLING_URL", &self.guest.invitation.url);
        command.env("STARLING_TOKEN", &self.guest.invitation.token);
        Ran::of(command).await?.output().map(drop)
    }
}

fn unique() -> String {
    format!("{:016x}", rand::random::<u64>())
}

fn flags(arguments: &Value) -> Vec<String> {
    let flag = |(name, value): (&String, &Value)| {
        [format!("--{name}"), value.as_str().map_or_else(|| value.to_string(), Into::into)]
    };
    arguments.as_object().into_iter().flatten().flat_map(flag).collect()
}
