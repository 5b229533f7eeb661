//! A scratch run to measure: on a node of its own, or on three.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use starling_api::Client;

use super::{Bench, measure::each, workload::Commits};
use crate::{
    model::ScriptedModel,
    rig::{Checkout, Guest, Rig, Started, eventually},
};

pub const GUESTS_ONLY: &str = "team.workers = 0\n";
const CLUSTER: &str = "local";
/// The most that a node takes.
const BRANCHES_PER_PUSH: usize = 64;
/// Programs run at once while setting up.
pub const SETUP_AT_ONCE: usize = 4;

/// A node, as `cluster status --json` shows it.
#[derive(serde::Deserialize)]
pub struct Host {
    pub url: String,
    pub leader: bool,
}

pub struct Stage {
    pub rig: Rig,
    on_cluster: bool,
}

/// Settings for built-in workers on a scripted model, with no cap in reach. More `team.` keys may go before them.
pub fn scripted_team(workers: usize, agent: &str, model: &ScriptedModel) -> String {
    let settings = format!(
        "team.workers = {workers}\nteam.agent = '{agent}'\nteam.model = 'scripted'\nteam.provider = 'scripted'\n\
         budget.tokens = 1_000_000_000_000\nbudget.time = '24h'\n"
    );
    format!("{settings}providers.scripted.api = 'openai'\nproviders.scripted.url = '{}/v1'\n", model.url())
}

impl Stage {
    /// An owner whose main has these commits.
    pub async fn with(bench: &Bench, commits: Commits) -> Result<Self> {
        let rig = Rig::empty(&bench.program)?;
        rig.repo.git(&["init", "-q", "-b", "main"]).await?;
        commits.import(&rig.repo).await?;
        rig.repo.git(&["repack", "-adfq"]).await?;
        rig.repo.git(&["reset", "-q", "--hard"]).await?;
        Ok(Self { rig, on_cluster: false })
    }

    /// An owner with a clone of `--repo`, or else with these commits.
    pub async fn with_given_or(bench: &Bench, commits: impl FnOnce() -> Commits) -> Result<Self> {
        let Some(given) = &bench.options.repo else { return Self::with(bench, commits()).await };
        let rig = Rig::empty(&bench.program)?;
        rig.repo.git(&["clone", "-q", "--", &std::path::absolute(given)?.to_string_lossy(), "."]).await?;
        Ok(Self { rig, on_cluster: false })
    }

    /// An owner whose repository does not matter.
    pub async fn bare(bench: &Bench) -> Result<Self> {
        Self::with(bench, Commits::repository(1, 1, 0)).await
    }

    /// Starts three voters, on which runs then start.
    pub async fn on_three_nodes(self) -> Result<Self> {
        self.rig.starling(&["cluster", "up", "--local", "3"]).await?;
        Ok(Self { on_cluster: true, ..self })
    }

    pub async fn hosts(&self) -> Result<Vec<Host>> {
        let mut status: Value = self.rig.json(&["cluster", "status", "--cluster", CLUSTER]).await?;
        Ok(serde_json::from_value(status["nodes"].take())?)
    }

    pub async fn start(&self, settings: &str) -> Result<Started> {
        self.rig.start(settings, if self.on_cluster { &["--cluster", CLUSTER] } else { &[] }).await
    }

    /// Guests that only call tools, named `g0` and so on.
    pub async fn callers(&self, count: usize) -> Result<Vec<Guest>> {
        each(count, SETUP_AT_ONCE, async |number| self.rig.caller(&format!("g{number}")).await).await
    }

    /// Guests with clones.
    pub async fn guests(&self, count: usize) -> Result<Vec<Guest>> {
        each(count, SETUP_AT_ONCE, async |number| self.rig.guest(&format!("g{number}")).await).await
    }

    pub fn pids(&self) -> Vec<i32> {
        self.rig.nodes().into_iter().map(|(_, pid)| pid).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.rig.dir().join(name)
    }

    /// A bare copy of the owner's repository, for a peer.
    pub async fn bare_copy(&self, name: &str) -> Result<Checkout> {
        let copy = self.rig.repo.beside(self.path(name));
        // Background upkeep would go on into the next measurement.
        let clone = ["clone", "-q", "--bare", "-c", "gc.auto=0", "-c", "receive.autogc=false", "."];
        self.rig.repo.git(&[&clone[..], &[&copy.path.to_string_lossy()]].concat()).await?;
        Ok(copy)
    }
}

/// A client with a guest's token, for another node.
pub fn through(host: &Host, guest: &Guest) -> Result<Client> {
    Ok(Client::new(&host.url, &guest.invitation.token, None)?)
}

/// A whole number in a tool's result.
pub fn number(result: &Value, field: &str) -> Result<usize> {
    Ok(result[field].as_u64().with_context(|| format!("no {field} in {result}"))? as usize)
}

/// Waits until the queue is empty, and says how many changes have landed in all.
pub async fn drained(guest: &Guest) -> Result<usize> {
    let look = async || {
        let context = guest.call("context", json!({})).await?;
        (context["queued"] == 0).then(|| number(&context, "landed")).transpose()
    };
    eventually("the queue is empty", look).await
}

/// Fetches main, and makes sure that it has gained one commit for each landing since `start`.
pub async fn verify_landings(guest: &Guest, start: &str, landed: usize) -> Result<()> {
    guest.clone.git(&["fetch", "-q", "origin", "+refs/heads/main:refs/remotes/origin/main"]).await?;
    let commits = guest.clone.git(&["rev-list", "--count", "--first-parent", &format!("{start}..origin/main")]).await?;
    ensure!(commits == landed.to_string(), "{landed} changes landed, but main gained {commits} commits");
    Ok(())
}

/// Pushes a branch `NAME/c0` and so on for each of these sets of files, all on top of `HEAD`.
pub async fn push_changes(guest: &Guest, changes: &[Vec<(String, String)>]) -> Result<()> {
    let (mut commits, head) = (Commits::default(), guest.clone.git(&["rev-parse", "HEAD"]).await?);
    for (number, files) in changes.iter().enumerate() {
        commits.add(&branch(guest, number), Some(&head), &format!("Change {number}"), files);
    }
    commits.import(&guest.clone).await?;
    for branches in (0..changes.len()).map(|number| branch(guest, number)).collect::<Vec<_>>().chunks(BRANCHES_PER_PUSH)
    {
        let words = ["push", "-q", "origin"].into_iter().chain(branches.iter().map(String::as_str));
        guest.clone.git(&words.collect::<Vec<_>>()).await?;
    }
    Ok(())
}

pub fn branch(guest: &Guest, number: usize) -> String {
    format!("{}/c{number}", guest.invitation.name)
}

/// Submits one of the branches of [`push_changes`], and returns the change's id.
pub async fn submit_pushed(guest: &Guest, change: usize) -> Result<usize> {
    let arguments = json!({ "summary": format!("Change {change}"), "branch": branch(guest, change) });
    number(&guest.call("submit", arguments).await?, "change")
}

/// What became of a change, as `change` shows it. Times are on the run's clock.
#[derive(serde::Deserialize)]
pub struct Fate {
    pub state: String,
    pub submitted_at_ms: u64,
    ended_at_ms: Option<u64>,
}

impl Fate {
    pub async fn of(change: usize, guest: &Guest) -> Result<Self> {
        Ok(serde_json::from_value(guest.call("change", json!({ "id": change })).await?)?)
    }

    pub fn landed_at_ms(&self) -> Option<u64> {
        self.ended_at_ms.filter(|_| self.state == "landed")
    }
}
