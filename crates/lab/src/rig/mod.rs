//! A scratch owner for tests, drills and benchmarks: a home, a repository, and the real `starling` program.
//!
//! Every process starts with an empty environment but for `PATH`, so no key or setting of the machine reaches it.

mod guest;
mod process;
pub mod stage;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
pub use guest::Guest;
pub use process::{Checkout, Ran};
use serde_json::Value;
use starling_api::{Client, ClusterStatus, Status};
use tokio::process::Command;

/// Generous, since a busy machine is slow. Nothing waits for it unless it fails.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Dropping it ends the nodes that it started and removes its files.
pub struct Rig {
    program: PathBuf,
    dir: tempfile::TempDir,
    /// The owner's repository.
    pub repo: Checkout,
    /// Variables for `starling`, such as a dummy key.
    pub env: BTreeMap<String, String>,
}

/// What `run --detach --json` prints.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Started {
    pub run: String,
    pub url: String,
    pub git_url: String,
}

impl Rig {
    /// An owner in an empty directory.
    pub fn empty(program: impl Into<PathBuf>) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("starling-").tempdir()?;
        let (home, repo) = (dir.path().join("home"), dir.path().join("repo"));
        std::fs::create_dir(&home)?;
        std::fs::create_dir(&repo)?;
        let env = BTreeMap::from([("STARLING_HOME".into(), dir.path().join("state").to_string_lossy().into())]);
        Ok(Self { program: program.into(), dir, repo: Checkout::at(repo, home), env })
    }

    /// An owner whose repository has one commit with these files. One that begins with `#!` is executable.
    pub async fn with(program: impl Into<PathBuf>, files: &[(&str, &str)]) -> Result<Self> {
        let rig = Self::empty(program)?;
        rig.repo.git(&["init", "-q", "-b", "main"]).await?;
        rig.repo.commit("Start", files).await?;
        Ok(rig)
    }

    /// The scratch directory, which holds `home`, `repo` and `state`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// `$STARLING_HOME`.
    pub fn state(&self) -> PathBuf {
        self.dir().join("state")
    }

    /// `starling` with these arguments, in the owner's repository.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.repo.command(&self.program, arguments);
        command.envs(&self.env);
        command
    }

    /// Runs `starling` to its end, whatever its exit code.
    pub async fn attempt(&self, arguments: &[&str]) -> Result<Ran> {
        Ran::of(self.command(arguments)).await
    }

    /// What a successful `starling` prints.
    pub async fn starling(&self, arguments: &[&str]) -> Result<String> {
        self.attempt(arguments).await?.output().with_context(|| format!("starling {}", arguments.join(" ")))
    }

    /// What a successful `starling` prints with `--json`.
    pub async fn json<T: serde::de::DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        Ok(serde_json::from_str(&self.starling(&[&["--json"], arguments].concat()).await?)?)
    }

    /// Starts a detached run with these settings, which stay out of the repository, and further arguments.
    pub async fn start(&self, settings: &str, arguments: &[&str]) -> Result<Started> {
        let config = self.dir().join("starling.toml");
        std::fs::write(&config, settings)?;
        self.json(&[&["run", "Reach the goal.", "--detach", "--config", &config.to_string_lossy()], arguments].concat())
            .await
    }

    /// A client with the token in the dashboard's link, which calls tools as the owner.
    pub async fn dashboard(&self) -> Result<Client> {
        let status: Value = self.json(&["status"]).await?;
        let (url, token) =
            status["dashboard"].as_str().and_then(|link| link.split_once("/#token=")).context("no link")?;
        Ok(Client::new(url, token, None)?)
    }

    /// The latest run's status.
    pub async fn status(&self) -> Result<Status> {
        self.json(&["status"]).await
    }

    /// The latest run's status, once it satisfies `holds`.
    pub async fn status_when(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Result<Status> {
        let reached = eventually(what, async || Ok(Some(self.status().await?).filter(&holds))).await;
        match reached {
            Err(error) => Err(error.context(self.starling(&["status"]).await?)),
            reached => reached,
        }
    }

    /// Runs `cluster up`. If a busy machine upsets a node just then, waits until all are healthy and one leads.
    pub async fn cluster_up(&self, arguments: &[&str]) -> Result<ClusterStatus> {
        let printed: ClusterStatus = self.json(&[&["cluster", "up"], arguments].concat()).await?;
        let is_settled = |ClusterStatus { nodes, .. }: &ClusterStatus| {
            nodes.iter().all(|node| node.healthy) && nodes.iter().any(|node| node.leader)
        };
        if is_settled(&printed) {
            return Ok(printed);
        }
        let ask = ["cluster", "status", "--cluster", &printed.name];
        let look = async || Ok(Some(self.json(&ask).await?).filter(is_settled));
        eventually("the cluster settles", look).await.with_context(|| format!("{printed:?}"))
    }

    /// Invites a guest to the latest run, and clones for it.
    pub async fn guest(&self, name: &str) -> Result<Guest> {
        let guest = self.caller(name).await?;
        guest.clone_repository().await?;
        Ok(guest)
    }

    /// Invites a guest that only calls tools.
    pub async fn caller(&self, name: &str) -> Result<Guest> {
        let invitation: Value = self.json(&["invite", name]).await?;
        let authority = invitation["ca_file"].as_str().map(PathBuf::from);
        Guest::new(
            serde_json::from_value(invitation)?,
            authority,
            self.repo.beside(self.dir().join("guests").join(name)),
        )
    }

    /// Keeps a local run's node from exiting when idle, as a command does, until this is dropped.
    pub fn hold_node(&self, run: &str) -> Result<std::fs::File> {
        let dir = std::fs::File::open(self.state().join("runs").join(run))?;
        dir.lock_shared()?;
        Ok(dir)
    }

    /// The directories of the nodes under `$STARLING_HOME` that are running, with their process ids.
    pub fn nodes(&self) -> Vec<(PathBuf, i32)> {
        process::nodes_under(&self.state(), 3)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for (_, pid) in self.nodes() {
            let _ = signal(pid, rustix::process::Signal::KILL);
        }
    }
}

pub use rustix::process::Signal;

pub fn signal(pid: i32, signal: Signal) -> Result<()> {
    Ok(rustix::process::kill_process(rustix::process::Pid::from_raw(pid).context("no process id")?, signal)?)
}

/// Asks again and again until there is an answer.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let (since, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        match look().await? {
            Some(answer) => return Ok(answer),
            None if since.elapsed() > PATIENCE => bail!("waited in vain until {what}"),
            None => tokio::time::sleep(pause).await,
        }
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}
