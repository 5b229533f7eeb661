//! What one node holds for one run outside the ledger.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use starling_api::CopiedFile;
use starling_core::{Name, RunId};
use starling_ledger::codec;
use starling_sandbox::{Outside, Policy, Sandbox};

use crate::{
    Node, Result, blocking,
    files::File,
    internal, machine,
    meter::Meter,
    settings::{Network, Settings},
    words::Words,
    worker::{Desk, workspace::Workspace},
};

/// What the ledger carries for nodes, in `Spec::settings`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Charter {
    pub settings: Settings,
    pub prompts: BTreeMap<String, String>,
    pub repository: PathBuf,
    /// The release that started the run.
    pub version: String,
}

pub(crate) struct Site {
    pub id: RunId,
    pub dir: PathBuf,
    pub settings: Settings,
    pub words: Words,
    pub meter: Meter,
    /// The workers whose agents may be running here.
    pub desks: Mutex<HashMap<Name, Arc<Desk>>>,
    /// What bounds each member's git requests in progress.
    pub git_turns: Mutex<HashMap<Name, Arc<tokio::sync::Semaphore>>>,
    repository: PathBuf,
    busy: AtomicUsize,
}

/// Whom a sandbox is for.
#[derive(Clone, Copy)]
pub(crate) enum Tenant {
    Worker,
    Check,
}

/// Marks an agent or a check as running, until dropped.
pub(crate) struct Busy(Arc<Site>);

impl Drop for Busy {
    fn drop(&mut self) {
        if self.0.busy.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.meter.beat_now.notify_one();
        }
    }
}

impl Site {
    /// This run's site as it would be under other settings.
    pub fn supposing(&self, settings: Settings) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            id: self.id.clone(),
            dir: self.dir.clone(),
            words: Words::new(&BTreeMap::new())?,
            meter: Meter::default(),
            desks: Mutex::default(),
            git_turns: Mutex::default(),
            busy: AtomicUsize::new(0),
            settings,
            repository: self.repository.clone(),
        }))
    }

    pub fn occupy(self: &Arc<Self>) -> Busy {
        self.busy.fetch_add(1, Ordering::SeqCst);
        Busy(self.clone())
    }

    /// A worker's clone, while its agent may run here.
    pub fn workspace(&self, worker: &Name) -> Option<Arc<Workspace>> {
        self.desks.lock().get(worker)?.workspace.lock().clone()
    }

    pub fn is_busy(&self) -> bool {
        self.busy.load(Ordering::SeqCst) > 0
    }
}

impl Settings {
    /// Applies `[sandbox]` to a policy. The loopback addresses in `forward` stay reachable from a private network.
    pub fn confine(&self, policy: Policy, forward: Vec<std::net::SocketAddr>) -> Policy {
        let wanted = &self.sandbox;
        let private = |outside: Outside| starling_sandbox::Network::Private { forward, outside };
        let in_home = |path: &PathBuf| crate::settings::in_home(path);
        Policy {
            confine: wanted.enabled,
            read: wanted.read.iter().map(in_home).chain(policy.read).collect(),
            write: wanted.write.iter().map(in_home).collect(),
            hidden: wanted.hide.iter().chain(&self.workspace.reference).map(in_home).chain(policy.hidden).collect(),
            pass_env: wanted.env.clone(),
            memory_bytes: Some(wanted.memory.map_or_else(|| machine::memory_bytes("MemTotal") / 2, |bytes| bytes.0)),
            network: match &wanted.network {
                Network::Open if wanted.enabled && starling_sandbox::private_network_available() => {
                    private(Outside::Open)
                }
                Network::Open | Network::Host => starling_sandbox::Network::Host,
                Network::Offline => private(Outside::Offline),
                Network::Hosts(hosts) => private(Outside::Hosts(hosts.clone())),
            },
            ..policy
        }
    }
}

impl Node {
    pub(crate) fn site(&self, run: &RunId) -> Result<Arc<Site>> {
        if let Some(site) = self.sites.lock().get(run) {
            return Ok(site.clone());
        }
        let charter = self.view(run, |view| serde_json::from_str(&view.run.spec.settings))?.map_err(internal)?;
        let Charter { settings, prompts, repository, .. } = charter;
        let site = Site {
            id: run.clone(),
            dir: self.run_dir(run),
            words: Words::new(&prompts)?,
            meter: Meter::default(),
            desks: Mutex::default(),
            git_turns: Mutex::default(),
            busy: AtomicUsize::new(0),
            settings,
            repository,
        };
        Ok(self.sites.lock().entry(run.clone()).or_insert(Arc::new(site)).clone())
    }

    /// The rules for a worker or a check whose directories are under `place`.
    pub(crate) fn policy(&self, site: &Site, place: &Path, tenant: Tenant) -> Result<Policy> {
        // Workers and checks share no downloads. On a busy host the node goes first, and then the checks: workers that
        // slowed the queue down would only make more for it to do.
        let (caches, niceness) = match tenant {
            Tenant::Worker => ("workers", 19),
            Tenant::Check => ("checks", 10),
        };
        let bin = machine::bin_dir(&self.dir);
        let own = [self.objects(&site.id)?.store.objects_dir(), bin.join("starling").canonicalize().map_err(internal)?];
        let policy = Policy {
            caches: Some(site.dir.join("caches").join(caches)),
            niceness,
            read: own.into(),
            path_first: vec![bin.clone()],
            hidden: [self.dir.clone(), site.repository.clone()].into_iter().chain(self.config.hidden.clone()).collect(),
            ..Policy::new(bin.join("starling"), place.join("tree"), place.join("home"), place.join("tmp"))
        };
        let policy = site.settings.confine(policy, vec![self.address]);
        Ok(Policy { confine: policy.confine && !starling_faults::planted("bug-no-sandbox"), ..policy })
    }

    /// The files that `[workspace] copy` names.
    pub(crate) async fn copies(&self, site: &Site) -> Result<Vec<CopiedFile>> {
        if site.settings.workspace.copy.is_empty() {
            return Ok(Vec::new());
        }
        codec::decode(&self.read_file(&site.id, &File::Copies).await?).map_err(internal)
    }
}

pub(crate) async fn open_sandbox(policy: Policy) -> anyhow::Result<Sandbox> {
    Ok(blocking(move || Sandbox::new(policy)).await?)
}
