//! A machine that remembers every command, and a network that can be cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use starling_ledger::{Appender, HistoryReader, Ledger, Machine, NodeId, Transport, WriteError, codec};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Seen {
    /// The live state: the position at which each command's name was first applied.
    pub positions: BTreeMap<String, u64>,
    /// Rebuilt from history.
    pub streams: BTreeMap<String, Vec<Vec<u8>>>,
    pub commands_applied: usize,
    pub batches: usize,
    pub restores: usize,
}

/// Commands are `STREAM NAME PADDING`. The names `remove` and `panic` do just that.
struct Recorder(Arc<Mutex<Seen>>);

impl Machine for Recorder {
    fn apply(&mut self, at_ms: u64, command: &[u8], history: &mut Appender) -> Vec<u8> {
        let mut words = command.splitn(3, |byte| *byte == b' ').map(String::from_utf8_lossy);
        let (stream, name) = (words.next().unwrap().into_owned(), words.next().unwrap().into_owned());
        assert!(name != "panic" && at_ms > 0);
        let seen = &mut *self.0.lock();
        seen.commands_applied += 1;
        let next = seen.positions.len() as u64;
        codec::encode(seen.positions.entry(name.clone()).or_insert_with(|| {
            if name == "remove" {
                history.remove(&stream);
                seen.streams.remove(&stream);
            } else {
                history.append(&stream, command);
                seen.streams.entry(stream).or_default().push(command.to_vec());
            }
            next
        }))
    }

    fn applied(&mut self) {
        self.0.lock().batches += 1;
    }

    fn snapshot(&self) -> Vec<u8> {
        codec::encode(&self.0.lock().positions)
    }

    fn restore(&mut self, state: &[u8], history: &HistoryReader) -> anyhow::Result<()> {
        let mut seen = self.0.lock();
        seen.restores += 1;
        seen.positions = codec::decode(state)?;
        let read = |name: &str| Ok((name.to_owned(), history.records(name).collect::<io::Result<_>>()?));
        seen.streams = history.streams().map(read).collect::<io::Result<_>>()?;
        Ok(())
    }
}

#[derive(Default)]
pub struct Wires {
    ledgers: BTreeMap<NodeId, Ledger>,
    pub cut_off: BTreeSet<NodeId>,
    pub bytes_to: BTreeMap<NodeId, usize>,
    pub largest_message: usize,
    pub refused: usize,
}

struct Port(NodeId, Arc<Mutex<Wires>>);

impl Transport for Port {
    fn call(&self, to: NodeId, request: Vec<u8>, timeout: Duration) -> BoxFuture<'static, io::Result<Vec<u8>>> {
        let mut wires = self.1.lock();
        let is_cut = wires.cut_off.contains(&to) || wires.cut_off.contains(&self.0);
        let Some(ledger) = wires.ledgers.get(&to).filter(|_| !is_cut).cloned() else {
            wires.refused += 1;
            return Box::pin(async { Err(io::ErrorKind::NotConnected.into()) });
        };
        *wires.bytes_to.entry(to).or_default() += request.len();
        wires.largest_message = wires.largest_message.max(request.len());
        let served = tokio::spawn(async move { ledger.serve(&request).await });
        Box::pin(async move { Ok(tokio::time::timeout(timeout, served).await??) })
    }
}

pub struct Cluster {
    pub wires: Arc<Mutex<Wires>>,
    seen: BTreeMap<NodeId, Arc<Mutex<Seen>>>,
    root: TempDir,
}

impl Cluster {
    /// Voters 1 to `voters`, led by 1.
    pub async fn of(voters: NodeId) -> Self {
        let mut cluster = Self { wires: Arc::default(), seen: BTreeMap::new(), root: TempDir::new().unwrap() };
        cluster.start(1).await.unwrap();
        cluster.node(1).initialize().await.unwrap();
        for id in 2..=voters {
            cluster.start(id).await.unwrap();
            cluster.node(1).add_learner(id).await.unwrap();
        }
        cluster.node(1).set_voters((1..=voters).collect()).await.unwrap();
        cluster
    }

    pub fn dir(&self, id: NodeId) -> PathBuf {
        self.root.path().join(id.to_string())
    }

    pub async fn start(&mut self, id: NodeId) -> anyhow::Result<()> {
        let seen = Arc::<Mutex<Seen>>::default();
        let ledger =
            Ledger::open(self.dir(id), id, Recorder(seen.clone()), Arc::new(Port(id, self.wires.clone()))).await?;
        self.seen.insert(id, seen);
        self.wires.lock().ledgers.insert(id, ledger);
        Ok(())
    }

    pub async fn stop(&self, id: NodeId) {
        let ledger = self.wires.lock().ledgers.remove(&id).unwrap();
        ledger.shutdown().await.unwrap();
    }

    /// Ends a ledger without a last snapshot.
    pub fn abandon(&self, id: NodeId) {
        self.wires.lock().ledgers.remove(&id);
    }

    pub fn node(&self, id: NodeId) -> Ledger {
        self.wires.lock().ledgers[&id].clone()
    }

    pub fn seen<T>(&self, id: NodeId, look: impl FnOnce(&Seen) -> T) -> T {
        look(&self.seen[&id].lock())
    }

    /// Returns the command's position. Tries again, since a loaded machine can outlast the ledger's timeout.
    pub async fn write(&self, id: NodeId, command: &str) -> u64 {
        let ledger = self.node(id);
        codec::decode(&with_quorum(|| ledger.write(command.into())).await).unwrap()
    }

    /// Writes `count` commands of `bytes` bytes, one to a log entry.
    pub async fn fill(&self, id: NodeId, stream: &str, label: &str, count: usize, bytes: usize) {
        let padding = "x".repeat(bytes);
        for number in 0..count {
            self.write(id, &format!("{stream} {label}{number} {padding}")).await;
        }
    }

    pub async fn barrier(&self, id: NodeId) {
        let ledger = self.node(id);
        with_quorum(|| ledger.barrier()).await;
    }

    pub async fn assert_same(&self, ids: &[NodeId]) {
        for id in ids {
            self.barrier(*id).await;
        }
        let first = self.content(ids[0]);
        assert!(ids.iter().all(|id| self.content(*id) == first), "the nodes differ");
    }

    pub fn content(&self, id: NodeId) -> impl PartialEq + use<> {
        self.seen(id, |seen| (seen.positions.clone(), seen.streams.clone()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.wires.lock().ledgers.clear();
    }
}

async fn with_quorum<T, F: Future<Output = Result<T, WriteError>>>(attempt: impl Fn() -> F) -> T {
    let attempts = async {
        loop {
            match attempt().await {
                Err(WriteError::NoQuorum(_)) => {}
                settled => return settled.unwrap(),
            }
        }
    };
    tokio::time::timeout(PATIENCE, attempts).await.expect("no quorum")
}

pub async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.expect("the condition never held");
}

pub fn assert_says<T>(result: anyhow::Result<T>, words: &str) {
    let message = format!("{:#}", result.err().expect("an error"));
    assert!(message.contains(words), "{message}");
}
