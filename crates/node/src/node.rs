//! Starting and stopping a node, and the two paths that everything else takes: write and read.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, OnceLock},
};

use anyhow::Context;
use futures::FutureExt;
use parking_lot::Mutex;
use starling_core::{run::Pause, *};
use starling_ledger::{Ledger, WriteError, codec};
use starling_link::Link;
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Bearer, NodeConfig, Pass, Result, actors, internal,
    objects::Objects,
    peers::Switchboard,
    replica::{Applier, Replica, View},
    site::Site,
    tokens::Tokens,
    transfer::Transfers,
};

/// Tries at a read point. Together they outlast an election.
const BARRIER_TRIES: u32 = 4;
/// Marks the directory of a cluster's node that has had a ledger.
const OPENED: &str = "ledger.opened";

pub struct Node {
    pub(crate) config: NodeConfig,
    pub(crate) dir: PathBuf,
    /// The loopback address at which workers reach this node.
    pub(crate) address: SocketAddr,
    /// Tells this start of the node from every other.
    pub(crate) boot: u64,
    pub(crate) tokens: Tokens,
    pub(crate) replica: Arc<Replica>,
    pub(crate) ledger: Ledger,
    pub(crate) link: Option<Link>,
    pub(crate) transfers: Transfers,
    pub(crate) sites: Mutex<HashMap<RunId, Arc<Site>>>,
    pub(crate) objects: Mutex<HashMap<RunId, Arc<Objects>>>,
    /// The keys of a local run, which never reach the disk.
    pub(crate) keys: Mutex<HashMap<RunId, Vec<u8>>>,
    pub(crate) calls: crate::metrics::Calls,
    /// A local node stays up until then, for a dashboard or a webhook.
    pub(crate) wanted_until: Mutex<std::time::Instant>,
    pub(crate) stopping: CancellationToken,
    /// Cancelled once a pack is found damaged.
    pub(crate) damaged: CancellationToken,
    supervisor: Mutex<Option<JoinHandle<()>>>,
}

impl Node {
    /// Opens the node in `dir` and starts its actors. The caller serves HTTP at `address`.
    pub async fn start(dir: &Path, config: NodeConfig, address: SocketAddr) -> anyhow::Result<Arc<Self>> {
        let dir = dir.canonicalize()?;
        starling_faults::watch(&dir);
        actors::scrub::require_undamaged(&dir)?;
        crate::machine::install_self(&dir).context("cannot put `starling` on the workers' PATH")?;
        let switchboard = Arc::new(Switchboard { node: OnceLock::new(), link: OnceLock::new() });
        if let Some(cluster) = &config.cluster {
            let (id, listen, identity) = (config.id, cluster.link, cluster.identity.clone());
            let config = starling_link::Config { id, listen, identity, version: starling_ledger::FORMAT_VERSION };
            let link = on_ledger_thread(Link::start(config, switchboard.clone())).await?;
            link.set_peers(cluster.seeds.clone());
            switchboard.link.get_or_init(|| link);
        }
        let replica = Arc::new(Replica::default());
        // With an empty ledger under its old id, it could vote twice or elect a leader that lacks acknowledged writes.
        anyhow::ensure!(
            !dir.join(OPENED).exists() || dir.join("ledger/format").exists(),
            "the ledger is missing or damaged: `starling cluster up` replaces this node"
        );
        let ledger = Ledger::open(dir.join("ledger"), config.id, Applier::new(replica.clone()), switchboard.clone());
        let ledger = on_ledger_thread(ledger).await?;
        if config.cluster.is_some() {
            std::fs::File::create(dir.join(OPENED))?;
        }
        crate::power::on_start(&dir).context("cannot write to the node's directory")?;
        let node = Arc::new(Self {
            tokens: Tokens::new(&config.secret),
            link: switchboard.link.get().cloned(),
            boot: rand::random(),
            transfers: Transfers::default(),
            sites: Mutex::default(),
            objects: Mutex::default(),
            keys: Mutex::default(),
            calls: Default::default(),
            wanted_until: Mutex::new(std::time::Instant::now()),
            stopping: CancellationToken::new(),
            damaged: CancellationToken::new(),
            supervisor: Mutex::default(),
            config,
            dir,
            address,
            replica,
            ledger,
        });
        switchboard.node.get_or_init(|| Arc::downgrade(&node));
        if node.is_local() {
            node.found_alone().await?;
        }
        *node.supervisor.lock() = Some(actors::start(node.clone()).await?);
        Ok(node)
    }

    /// A local node is started by any command, even `status`, and must not go back to spending unasked.
    async fn found_alone(&self) -> anyhow::Result<()> {
        self.ledger.initialize().await?;
        if self.replica.world.read().state.nodes.is_empty() {
            let node = starling_core::Node { name: self.config.name.clone(), link: String::new(), url: String::new() };
            self.write(Op::Register { id: self.id(), node }, None).await?;
        }
        self.pause_live_runs(Pause::Interrupted).await
    }

    async fn pause_live_runs(&self, why: Pause) -> anyhow::Result<()> {
        for run in self.live_runs() {
            self.propose(&run, RunOp::Control(Control::Pause(why.clone()))).await?;
        }
        Ok(())
    }

    /// Stops the agents, saves their work, hands over to the other nodes and closes the ledger.
    pub async fn shutdown(&self) -> anyhow::Result<()> {
        if self.is_local() {
            self.pause_live_runs(Pause::Interrupted).await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        self.stopping.cancel();
        let supervisor = self.supervisor.lock().take();
        if let Some(supervisor) = supervisor {
            supervisor.await?;
        }
        self.ledger.transfer_leadership().await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        self.ledger.shutdown().await?;
        if let Some(link) = &self.link {
            link.stop().await;
        }
        // Syncing can take long, and is of use only if a run may go on.
        let may_go_on = |run: &Run| !run.phase.is_over();
        if self.replica.world.read().state.runs.values().any(may_go_on) {
            crate::power::on_stop(&self.dir)?;
        }
        Ok(())
    }

    /// Resolves if the ledger dies or a pack is damaged, after which the process should end.
    pub async fn failed(&self) -> anyhow::Error {
        tokio::select! {
            error = self.ledger.failed() => error,
            () = self.damaged.cancelled() => anyhow::anyhow!("a pack is missing or damaged: run `starling cluster up`"),
        }
    }

    pub fn id(&self) -> NodeId {
        self.config.id
    }

    pub fn health(&self) -> starling_api::Health {
        starling_api::Health {
            id: self.id(),
            version: env!("CARGO_PKG_VERSION").into(),
            format: starling_ledger::FORMAT_VERSION,
        }
    }

    /// Whether it is the node of a local run.
    pub fn is_local(&self) -> bool {
        self.config.cluster.is_none()
    }

    /// Whether no run is going on and nothing is left to stop.
    pub fn is_idle(&self) -> bool {
        self.live_runs().is_empty()
            && !self.wanted_until.lock().elapsed().is_zero()
            && self.sites.lock().values().all(|site| !site.is_busy())
    }

    pub(crate) fn live_runs(&self) -> Vec<RunId> {
        let world = self.replica.world.read();
        world.state.runs.iter().filter(|(_, run)| run.phase.is_live()).map(|(id, _)| id.clone()).collect()
    }

    pub(crate) fn run_dir(&self, run: &str) -> PathBuf {
        self.dir.join("runs").join(run)
    }

    /// Returns once the command is durable on a majority and applied here.
    pub(crate) async fn write(&self, op: Op, request: Option<RequestId>) -> Result<Reply> {
        let reply = self.ledger.write(codec::encode(&Command { request, op })).boxed().await.map_err(unavailable)?;
        codec::decode::<Result<Reply>>(&reply).map_err(internal)?
    }

    /// Writes to a run, once even if the ledger has to try again.
    pub(crate) async fn propose(&self, run: &RunId, op: RunOp) -> Result<Reply> {
        let harmless_twice = matches!(op, RunOp::Beat(_) | RunOp::Steps(_) | RunOp::Checked { .. } | RunOp::Land(_));
        self.write(Op::Run { run: run.clone(), op }, (!harmless_twice).then(|| RequestId(rand::random()))).await
    }

    /// Returns once this node has every write that was acknowledged anywhere.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        for _ in 1..BARRIER_TRIES {
            if self.ledger.barrier().boxed().await.is_ok() {
                return Ok(());
            }
        }
        self.ledger.barrier().boxed().await.map_err(unavailable)
    }

    pub(crate) fn view<T>(&self, run: &str, read: impl FnOnce(View) -> T) -> Result<T> {
        self.replica.view(run, read)
    }

    pub fn bearer(&self, token: &str) -> Result<Bearer> {
        self.tokens.read(token)
    }

    /// The member that a bearer acts as, unless it has been superseded. The owner's token must name a run.
    pub async fn pass(&self, bearer: Bearer, run: Option<&str>) -> Result<Pass> {
        let pass = match (bearer, run) {
            (Bearer::Member(pass), run) if run.is_none_or(|run| *run == *pass.run) => pass,
            (Bearer::Owner, Some(run)) => Pass::owner(run),
            _ => {
                return Err(
                    Code::Forbidden.because("The token is not for this run.", "Use one from `starling invite`.")
                );
            }
        };
        if starling_faults::planted("bug-no-fence") {
            let incarnation = self.view(&pass.run, |view| view.run.members[&pass.caller.name].incarnation)?;
            return Ok(Pass { caller: Caller { incarnation, ..pass.caller }, ..pass });
        }
        let check = || self.view(&pass.run, |view| view.run.authenticate(&pass.caller).map(drop))?;
        if check().is_err() {
            // The token may be newer than this replica.
            self.catch_up().await?;
            check()?;
        }
        Ok(pass)
    }
}

/// Starts something whose tasks all stay on one thread, apart from the rest of the node: Raft's heartbeats must not
/// queue behind a thousand workers.
async fn on_ledger_thread<T: Send + 'static>(
    start: impl Future<Output = anyhow::Result<T>> + Send + 'static,
) -> anyhow::Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("ledger").enable_all().build());
    RUNTIME.as_ref().map_err(|error| anyhow::anyhow!("cannot start a thread: {error}"))?.spawn(start).await?
}

fn unavailable(error: WriteError) -> Refusal {
    match error {
        WriteError::TooLarge(_) => Code::Invalid.because(format!("{error}."), "Split the request."),
        _ => {
            Code::Unavailable.because(format!("{error}."), "Retry with the same Idempotency-Key: it takes effect once.")
        }
    }
}
