//! The running Raft node: answers its peers, and gets tasks to whoever leads.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use openraft::async_runtime::WatchReceiver;
use serde::Serialize;
use tokio::sync::watch;

use crate::catch_up::Arriving;
use crate::limits::{CALL_TIMEOUT, RETRY_PAUSE};
use crate::network::Network;
use crate::replica::Replica;
use crate::store::Log;
use crate::types::{Batch, Raft};
use crate::wire::{Appended, Refusal, Request, Task};
use crate::{NodeId, WriteError, codec};

#[derive(Clone, PartialEq)]
pub(crate) enum Health {
    Running,
    ShutDown,
    Failed(String),
}

pub(crate) struct Node {
    pub id: NodeId,
    pub raft: Raft,
    pub log: Log,
    pub replica: Arc<Replica>,
    pub network: Network,
    pub arriving: Arriving,
    pub leader: watch::Sender<Option<NodeId>>,
    pub health: watch::Sender<Health>,
}

fn answer<T: Serialize>(result: Result<T, Refusal>) -> Vec<u8> {
    codec::encode(&result)
}

fn raft_answer<T: Serialize>(result: Result<T, impl ToString>) -> Vec<u8> {
    answer(result.map_err(Refusal::not_now))
}

impl Node {
    pub async fn serve(&self, request: &[u8]) -> Vec<u8> {
        match codec::decode(request) {
            Err(error) => answer::<()>(Err(Refusal::Never(error.to_string()))),
            Ok(Request::Append(request)) => raft_answer(self.raft.append_entries(request).await.map(Appended::from)),
            Ok(Request::Vote(request)) => raft_answer(self.raft.vote(request).await),
            Ok(Request::PreVote(request)) => raft_answer(self.raft.pre_vote(request).await),
            Ok(Request::TransferLeader(request)) => raft_answer(self.raft.handle_transfer_leader(request).await),
            Ok(Request::Held) => answer(self.held().await),
            Ok(Request::History(segment)) => answer(self.receive_history(segment).await),
            Ok(Request::Image { transfer, offset, bytes }) => answer(self.arriving.add(transfer, offset, &bytes)),
            Ok(Request::Install { transfer, vote }) => answer(self.install(transfer, vote).await),
            Ok(Request::Lead(task)) => {
                self.network.asked.now();
                answer(self.lead(task).await)
            }
        }
    }

    /// Does a task if this node leads. A leader without a majority would wait for ever, hence the timeout.
    async fn lead(&self, task: Task) -> Result<u64, Refusal> {
        let work = async {
            match task {
                Task::Propose { ticket, commands } => {
                    let at_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
                    let at_ms = starling_faults::clock(at_ms);
                    let written = self.raft.client_write(Batch { ticket, at_ms, commands }).await;
                    written.map(|written| written.log_id.index).map_err(Refusal::not_now)
                }
                Task::ReadPoint => self.read_point().await,
                Task::AddLearner(id) => self.add_learner(id).await,
                Task::HasReached(id, index) => self.has_reached(id, index),
                Task::SetVoters(voters) => self.set_voters(voters).await,
                Task::Remove(id) => self.remove(id).await,
            }
        };
        let late = |_| Refusal::not_now("no quorum: a majority of the voters did not answer");
        tokio::time::timeout(CALL_TIMEOUT, work).await.map_err(late)?
    }

    /// One try at having the leader do a task. A new leader ends the try at once; any other failure that may pass
    /// comes after a pause, so callers can simply loop.
    pub async fn ask_leader(&self, task: Task) -> Result<u64, Refusal> {
        let mut leaders = self.leader.subscribe();
        let leader = *leaders.borrow_and_update();
        let attempt = async {
            let result = match leader {
                None => Err(Refusal::not_now("no quorum: the cluster has no leader")),
                Some(leader) if leader == self.id => self.lead(task).await,
                Some(leader) => self.network.ask(leader, Request::Lead(task), CALL_TIMEOUT).await,
            };
            if matches!(result, Err(Refusal::NotNow(_))) {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            result
        };
        tokio::select! {
            biased;
            result = attempt => result,
            _ = leaders.changed() => Err(Refusal::not_now("the leader changed")),
        }
    }

    /// Runs `work` until the time is up or the ledger stops. `None` from it also means that the ledger stopped.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = Option<T>>) -> Result<T, WriteError> {
        if *self.health.borrow() != Health::Running {
            return Err(WriteError::Stopped);
        }
        let done = tokio::time::timeout(limit, work).await.map_err(|_| WriteError::NoQuorum(limit))?;
        done.ok_or(WriteError::Stopped)
    }

    /// Only the first reason to stop counts.
    pub fn stop(&self, reason: Health) {
        self.health.send_if_modified(|health| {
            let was_running = *health == Health::Running;
            if was_running {
                *health = reason;
            }
            was_running
        });
        self.leader.send_replace(None);
    }

    pub async fn stopped(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.health.subscribe().wait_for(|health| *health != Health::Running).await;
    }

    /// Publishes changes of leader and starts snapshots, until something dies.
    pub async fn oversee(&self) {
        let follow = async {
            let mut metrics = self.raft.server_metrics();
            loop {
                let leader = metrics.borrow_watched().current_leader;
                self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader);
                tokio::select! {
                    changed = metrics.changed() => if changed.is_err() { break },
                    () = self.replica.snapshot_due.notified() => drop(self.raft.trigger().snapshot().await),
                }
            }
        };
        let cause = tokio::select! {
            Err(error) = self.log.ended() => Some(error.to_string()),
            () = self.replica.released.notified() => None,
            () = follow => None,
        };
        let cause = match cause {
            Some(cause) => cause,
            None => {
                // Raft's core knows the reason, but may be a moment behind the state machine in stopping.
                let stopped = self.raft.wait(Some(RETRY_PAUSE)).metrics(|now| now.running_state.is_err(), "stop").await;
                drop(stopped);
                let state = self.raft.metrics().borrow_watched().running_state.clone();
                state.err().map_or_else(|| "the state machine stopped".into(), |fatal| fatal.to_string())
            }
        };
        self.stop(Health::Failed(cause));
    }
}
