//! Starting and stopping nodes, and pausing the runs around a stop of them all.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures::{
    StreamExt,
    future::{join_all, ready},
    stream::FuturesUnordered,
};
use starling_api::{ClusterView, Control, More, RunState};

use super::{Cluster, Member, progress};
use crate::refuse;

/// Long enough to read the history of a very large run.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Several elections.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a node that answers may take to catch up and to connect to its peers.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a paused run's agents get to save their work. A dead node never says that they have.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);
/// How often a node that does not answer yet is looked for on its host.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// Waits for all, so that none is dropped halfway, and reports every failure.
pub async fn on_each<T>(work: impl IntoIterator<Item: Future<Output = anyhow::Result<T>>>) -> anyhow::Result<Vec<T>> {
    let (mut done, mut failures) = (Vec::new(), Vec::new());
    for outcome in join_all(work).await {
        match outcome {
            Ok(value) => done.push(value),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    anyhow::ensure!(failures.is_empty(), failures.join("\n"));
    Ok(done)
}

impl Cluster {
    /// Starts a stopped node with its current settings, and waits until it answers.
    pub async fn launch(&self, member: &Member) -> anyhow::Result<()> {
        let host = &member.host;
        host.send("node.json", "600", &serde_json::to_vec_pretty(&self.config(member)?)?).await?;
        host.start().await?;
        let (since, mut probed) = (Instant::now(), Instant::now());
        while let Err(error) = self.client(member)?.health().await {
            if matches!(&error, starling_api::Error::Unreachable(error) if error.is_status()) {
                break;
            }
            if probed.elapsed() > PROBE_INTERVAL {
                if host.probe().await?.pid.is_none() {
                    let message = format!("Node {} did not start: {}", host.name, host.last_error().await?);
                    return Err(refuse(message, format!("Its log is {}.", host.dir.join("node.log").display())));
                }
                if since.elapsed() > START_TIMEOUT {
                    let message = format!("Node {} runs, but {}: {:#}", host.name, host.url(), anyhow::anyhow!(error));
                    return Err(refuse(message, format!("Open the ports {} and {}.", host.port, host.port + 1)));
                }
                probed = Instant::now();
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// One of these nodes that has a quorum behind it, and its view; none if that does not come about in time.
    pub(super) async fn quorum(&self, among: &[Member]) -> Option<(Member, ClusterView)> {
        let since = Instant::now();
        while !among.is_empty() && since.elapsed() < QUORUM_TIMEOUT {
            if let Some(found) = self.quorum_now(among).await {
                return Some(found);
            }
            tokio::time::sleep(POLL).await;
        }
        None
    }

    /// Whether these nodes can write without any other.
    pub(super) async fn are_quorum(&self, nodes: &[Member]) -> bool {
        // A leader that has just lost its followers still holds its lease, and says that all is well.
        self.quorum(nodes).await.is_some_and(|(_, view)| {
            2 * nodes.iter().filter(|node| view.voters.contains(&node.id)).count() > view.voters.len()
        })
    }

    pub(super) async fn quorum_now(&self, among: &[Member]) -> Option<(Member, ClusterView)> {
        let ask = async |member: &Member| Some((member.clone(), self.view(member).await.ok().filter(|v| v.quorum)?));
        let answers: FuturesUnordered<_> = among.iter().map(ask).collect();
        answers.filter_map(ready).next().await
    }

    /// Waits until a node has caught up and is connected to these others.
    pub(super) async fn healthy(&self, member: &Member, peers: &[Member]) -> anyhow::Result<()> {
        let since = Instant::now();
        loop {
            let trouble = match self.view(member).await {
                Ok(view) => {
                    let mut broken = peers.iter().filter_map(|peer| {
                        let (_, why) = view.broken_links.iter().find(|(id, _)| *id == peer.id)?;
                        Some(format!("{} {why}", peer.host.name))
                    });
                    broken.next().or((!view.quorum).then(|| "it has not caught up with a leader".into()))
                }
                Err(error) => Some(format!("{error:#}")),
            };
            match trouble {
                None => return Ok(()),
                Some(trouble) if since.elapsed() > HEALTH_TIMEOUT => {
                    let message = format!("Node {} is not healthy: {trouble}.", member.host.name);
                    return Err(refuse(message, "Mend that, and run `starling cluster up` again."));
                }
                Some(_) => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Pauses the runs, so that the workers' files are saved while there is a quorum, and stops every node.
    pub(super) async fn stop_all(&mut self) -> anyhow::Result<()> {
        if let Err(error) = self.pause_runs().await {
            progress(format!("The runs could not all be paused: {error:#}"));
        }
        on_each(self.members().iter().map(|member| member.host.stop())).await.map(drop)
    }

    async fn pause_runs(&mut self) -> anyhow::Result<()> {
        let Some((member, _)) = self.quorum_now(self.members()).await else { return Ok(()) };
        let client = self.client(&member)?;
        for run in client.get::<Vec<String>>("runs").await? {
            if matches!(client.status(&run).await?.state, RunState::Starting | RunState::Running) {
                progress(format!("Pausing run {run}."));
                self.record.paused.push(run.clone());
                self.save()?;
                client.control(&run, &Control::Pause).await?;
            }
        }
        let since = Instant::now();
        for run in &self.record.paused {
            while client.status(run).await?.busy && since.elapsed() < SETTLE_TIMEOUT {
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }

    pub(super) async fn resume_runs(&mut self) -> anyhow::Result<()> {
        while let Some(run) = self.record.paused.pop() {
            progress(format!("Resuming run {run}."));
            let resume = Control::Resume { run: More::default(), worker: More::default() };
            let client = self.client(self.members().first().context("the cluster has no node")?)?;
            if let Err(error) = client.control(&run, &resume).await {
                progress(format!("Run {run} stays paused: {error:#}"));
            }
            self.save()?;
        }
        Ok(())
    }
}
