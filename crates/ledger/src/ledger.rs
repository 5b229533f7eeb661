//! The handle that a node uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, EmptyNode, ServerState, SnapshotPolicy};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::barrier::{self, Reader};
use crate::limits::*;
use crate::network::Network;
use crate::node::{Health, Node};
use crate::replica::{Replica, StateMachine};
use crate::store::{self, blocking};
use crate::types::Raft;
use crate::wire::Task;
use crate::write::{self, Write};
use crate::{Machine, Members, NodeId, Transport, WriteError};

/// One node's ledger. Every method works on any member, leader or not.
///
/// Dropping the last clone without [`shutdown`](Self::shutdown) loses nothing, but the next start replays the log.
#[derive(Clone)]
pub struct Ledger {
    node: Arc<Node>,
    writes: mpsc::Sender<Write>,
    readers: mpsc::Sender<Reader>,
    _tasks: Arc<JoinSet<()>>,
}

fn raft_config() -> anyhow::Result<Config> {
    let config = Config {
        cluster_name: "starling".into(),
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MS.start,
        election_timeout_max: ELECTION_MS.end,
        enable_pre_vote: Some(true),
        enable_local_lease_read: Some(true),
        // Lets followers sync an entry while the leader does.
        broadcast_submitted_on_append: Some(true),
        // The replica asks for snapshots by bytes; openraft could only count entries.
        snapshot_policy: SnapshotPolicy::Never,
        install_snapshot_timeout: INSTALL_TIMEOUT.as_millis() as u64,
        max_in_snapshot_log_to_keep: ENTRIES_KEPT,
        // Restoring a snapshot can take seconds, during which the node must still answer.
        enable_unbounded_state_machine_buffer: Some(true),
        // Otherwise one follower that comes back with less than it had, as from a backup, stops the leader.
        allow_log_reversion: Some(true),
        backoff: Some("50ms 100ms ...400ms".into()),
        ..Config::default()
    };
    Ok(config.validate()?)
}

impl Ledger {
    /// Opens or creates the ledger in `dir`, and returns once `machine` has all that is known to be committed.
    ///
    /// A lone voter is the leader by then. A new ledger does nothing until it is [initialized](Self::initialize)
    /// or a cluster [adds](Self::add_learner) it.
    pub async fn open(
        dir: impl AsRef<Path>,
        id: NodeId,
        machine: impl Machine,
        transport: Arc<dyn Transport>,
    ) -> anyhow::Result<Self> {
        let dir = dir.as_ref().to_owned();
        let (store, replica) = blocking(move || {
            let (store, archive) = store::open(&dir, id)?;
            anyhow::Ok((store, Replica::open(Box::new(machine), archive)?))
        })
        .await?;
        let log = store.log.clone();
        let network = Network { transport, archive: replica.archive.clone(), asked: Default::default() };
        let raft = Raft::new(id, Arc::new(raft_config()?), network.clone(), store, StateMachine(replica.clone()));
        let raft = raft.await.context("cannot replay the ledger")?;
        let (leader, health) = (watch::Sender::new(None), watch::Sender::new(Health::Running));
        let node = Arc::new(Node { id, raft, log, replica, network, arriving: Default::default(), leader, health });

        let (writes, write_queue) = mpsc::channel(QUEUED_CALLERS_MAX);
        let (readers, reader_queue) = mpsc::channel(QUEUED_CALLERS_MAX);
        let mut tasks = JoinSet::new();
        let running = node.clone();
        // When this ends it drops the queues, and so tells all who wait.
        tasks.spawn(async move {
            tokio::select! {
                biased;
                () = running.stopped() => {}
                () = running.oversee() => {}
                () = write::run(&running, write_queue) => {}
                () = barrier::run(&running, reader_queue) => {}
            }
        });
        let ledger = Self { node, writes, readers, _tasks: Arc::new(tasks) };
        ledger.lead_if_alone().await?;
        Ok(ledger)
    }

    /// A lone voter has nobody to wait for, and all its log is as good as committed.
    async fn lead_if_alone(&self) -> anyhow::Result<()> {
        let (id, raft) = (self.node.id, &self.node.raft);
        let (is_alone, state) = raft
            .with_raft_state(move |state| (state.membership_state.effective().voter_ids().eq([id]), state.server_state))
            .await?;
        if !is_alone {
            return Ok(());
        }
        if state == ServerState::Follower {
            raft.trigger().elect(false).await?;
        }
        let caught_up = async {
            self.node.replica.reached(self.node.insist(Task::ReadPoint, INSTALL_TIMEOUT).await?).await;
            Ok(())
        };
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            result = caught_up => result,
        }
    }

    /// Founds a cluster with this node as its only voter and leader. Does nothing on a node that has a cluster.
    pub async fn initialize(&self) -> anyhow::Result<()> {
        if !self.node.raft.is_initialized().await? {
            self.node.raft.initialize(BTreeMap::from([(self.node.id, EmptyNode {})])).await?;
        }
        self.lead_if_alone().await
    }

    /// Returns the machine's reply once the command is synced on a majority of the voters and applied on this node.
    ///
    /// The command is proposed again after an election or a lost answer, for at most [`WRITE_TIMEOUT`].
    pub async fn write(&self, command: Vec<u8>) -> Result<Vec<u8>, WriteError> {
        if command.len() > COMMAND_BYTES_MAX {
            return Err(WriteError::TooLarge(command.len()));
        }
        let (reply, replied) = oneshot::channel();
        let write = async {
            self.writes.send(Write { command: command.into(), reply }).await.ok()?;
            replied.await.ok()
        };
        self.node.within(WRITE_TIMEOUT, write).await
    }

    /// Returns once this node has applied every write that was acknowledged anywhere before the call, or fails
    /// within [`BARRIER_TIMEOUT`]. An election takes longer than that.
    pub async fn barrier(&self) -> Result<(), WriteError> {
        let pass = async {
            if self.leader() == Some(self.node.id)
                && let Ok(index) = self.node.read_point().await
            {
                self.node.replica.reached(index).await;
                return Some(());
            }
            // A reader is dropped if this node takes too long to catch up, which is not a stop.
            loop {
                let (reader, released) = oneshot::channel();
                self.readers.send(reader).await.ok()?;
                if released.await.is_ok() {
                    return Some(());
                }
            }
        };
        self.node.within(BARRIER_TIMEOUT, pass).await
    }

    /// Answers a request that another node's [`Transport`] sent. Requests must be served concurrently.
    pub async fn serve(&self, request: &[u8]) -> Vec<u8> {
        self.node.serve(request).await
    }

    /// This node's id.
    pub fn id(&self) -> NodeId {
        self.node.id
    }

    /// The leader as far as this node knows. A node that is cut off goes on naming the last one, even itself:
    /// only a write or a barrier proves a quorum.
    pub fn leader(&self) -> Option<NodeId> {
        *self.node.leader.borrow()
    }

    /// Follows [`leader`](Self::leader).
    pub fn watch_leader(&self) -> watch::Receiver<Option<NodeId>> {
        self.node.leader.subscribe()
    }

    /// Raft's term, which grows with each election.
    pub fn term(&self) -> u64 {
        self.node.raft.metrics().borrow_watched().current_term
    }

    /// The index of the last entry that this node has applied.
    pub fn applied(&self) -> u64 {
        self.node.raft.metrics().borrow_watched().last_applied.map_or(0, |entry| entry.index)
    }

    /// The members as far as this node knows.
    pub fn members(&self) -> Members {
        self.node.members()
    }

    /// Adds a node as a learner, unless it is a member, and waits up to [`CATCH_UP_TIMEOUT`] until it holds all that
    /// was committed before the call. It stays a learner if that fails.
    pub async fn add_learner(&self, id: NodeId) -> anyhow::Result<()> {
        let index = self.change(Task::AddLearner(id)).await.with_context(|| format!("cannot add node {id}"))?;
        self.node.insist(Task::HasReached(id, index), CATCH_UP_TIMEOUT).await.map(drop)
    }

    /// Makes exactly these members the voters; the other members are learners. Refused unless a majority of the new
    /// voters is answering.
    pub async fn set_voters(&self, voters: BTreeSet<NodeId>) -> anyhow::Result<()> {
        self.change(Task::SetVoters(voters)).await.context("cannot change the voters").map(drop)
    }

    /// Removes a voter or a learner, if it is a member. The removed node itself may never hear of it.
    pub async fn remove(&self, id: NodeId) -> anyhow::Result<()> {
        self.change(Task::Remove(id)).await.with_context(|| format!("cannot remove node {id}")).map(drop)
    }

    async fn change(&self, task: Task) -> anyhow::Result<u64> {
        let is_leaving = matches!(task, Task::Remove(id) if id == self.node.id);
        let index = self.node.insist(task, WRITE_TIMEOUT).await?;
        if !is_leaving {
            // So that `members` shows the change. It is committed whether or not this node keeps up.
            let _ = self.node.raft.wait(Some(CALL_TIMEOUT)).applied_index_at_least(Some(index), "change").await;
        }
        Ok(index)
    }

    /// If this node leads and another voter is answering, hands over to it. Before a planned stop, this spares the
    /// cluster an election timeout.
    pub async fn transfer_leadership(&self) -> anyhow::Result<()> {
        self.node.transfer_leadership().await
    }

    /// Resolves, with the cause, once storage, Raft or the machine has died. Never resolves after a shutdown.
    pub async fn failed(&self) -> anyhow::Error {
        self.node.stopped().await;
        let health = self.node.health.borrow().clone();
        match health {
            Health::Failed(cause) => anyhow!("the ledger has failed: {cause}"),
            _ => std::future::pending().await,
        }
    }

    /// Stops the ledger for all clones and releases its directory. It saves a snapshot, so that the next start,
    /// perhaps of a later release, need not apply old commands again.
    pub async fn shutdown(&self) -> anyhow::Result<()> {
        self.node.stop(Health::ShutDown);
        let stopped = self.node.raft.shutdown().await;
        let replica = self.node.replica.clone();
        let saved = blocking(move || replica.close()).await;
        self.node.log.close();
        self.node.log.ended().await?;
        saved.context("cannot save a snapshot")?;
        Ok(stopped?)
    }
}
