//! The owner's record of a cluster, in `$STARLING_HOME/clusters/NAME`, and the way to its nodes.

use std::{
    fs::{self, File},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use futures::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use starling_api::{Client, ClusterView, Error, NodeAddress};
use starling_core::NodeId;
use starling_link::Authority;
use starling_node::{ClusterConfig, NodeConfig};

use super::{host::Host, inventory::plain_name};
use crate::{
    home::{Home, private_dir, write_whole},
    refuse,
};

pub const DEFAULT_NAME: &str = "local";
const RECORD: &str = "cluster.json";
/// The authority's certificate and key, and the certificate alone.
const AUTHORITY: &str = "authority.pem";
const CERTIFICATE: &str = "ca.pem";
/// Each node is asked this long after the one before it, unless one has answered.
const ASK_STAGGER: Duration = Duration::from_millis(100);
/// Longer than a node takes to find that it has no quorum.
const VIEW_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Cluster {
    pub name: String,
    pub dir: PathBuf,
    pub(super) record: Record,
    home: PathBuf,
}

/// Not `Debug`, because it holds the cluster's secret. It is saved before each step, so `up` can be interrupted.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    secret: String,
    /// Once set, no node is ever told to found the cluster again.
    pub founded: bool,
    pub members: Vec<Member>,
    /// Nodes that must never run again. A ledger of theirs is set aside, and any other stranger's is left alone.
    pub former: Vec<NodeId>,
    /// The runs that were paused to stop the cluster, and that `up` resumes.
    pub paused: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub host: Host,
    /// Whether it has had a ledger. Without that ledger, it must not run under this id.
    pub(super) opened: bool,
    /// Whether its settings have changed since it started.
    pub(super) stale: bool,
}

impl Member {
    pub(super) fn new(host: Host) -> Self {
        // Small enough for any reader of JSON.
        Self { id: rand::random_range(1..1 << 48), host, opened: false, stale: true }
    }

    pub(super) fn address(&self) -> NodeAddress {
        NodeAddress { id: self.id, name: self.host.name.clone(), link: self.host.link(), url: self.host.url() }
    }
}

impl Cluster {
    /// The named cluster; or the only one; or `local`.
    pub fn find(home: &Home, name: Option<&str>) -> anyhow::Result<Self> {
        let (names, name) = (Self::names(home), Self::choose(home, name));
        if !names.contains(&name) {
            let hint = match &names[..] {
                [] => "Start one with `starling cluster up`.".into(),
                _ => format!("Pass --cluster with one of: {}.", names.join(", ")),
            };
            return Err(refuse(format!("There is no cluster {name}."), hint));
        }
        Self::open(home, &name)
    }

    pub(super) fn choose(home: &Home, name: Option<&str>) -> String {
        match (name, &Self::names(home)[..]) {
            (None, [only]) => only.clone(),
            _ => name.unwrap_or(DEFAULT_NAME).into(),
        }
    }

    fn names(home: &Home) -> Vec<String> {
        let entries = fs::read_dir(home.0.join("clusters")).into_iter().flatten().flatten();
        let clusters = entries.filter(|entry| entry.path().join(RECORD).exists());
        clusters.map(|entry| entry.file_name().to_string_lossy().into()).collect()
    }

    fn open(home: &Home, name: &str) -> anyhow::Result<Self> {
        let dir = home.0.join("clusters").join(name);
        let record = match fs::read(dir.join(RECORD)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Record { secret: NodeConfig::new_secret(), ..Record::default() }
            }
            text => serde_json::from_slice(&text?)
                .with_context(|| format!("{} is damaged: restore it from a backup", dir.join(RECORD).display()))?,
        };
        Ok(Self { name: name.into(), dir, record, home: home.0.clone() })
    }

    /// The cluster, new if need be, and a lock that keeps other commands from changing it meanwhile.
    pub(super) fn open_to_change(home: &Home, name: &str) -> anyhow::Result<(Self, File)> {
        plain_name("cluster", name)?;
        let dir = home.0.join("clusters").join(name);
        private_dir(&dir)?;
        let lock = File::create(dir.join("change.lock"))?;
        lock.try_lock().map_err(|_| refuse(format!("Another command is changing cluster {name}."), "Wait for it."))?;
        Ok((Self::open(home, name)?, lock))
    }

    pub(super) fn save(&self) -> anyhow::Result<()> {
        write_whole(&self.dir.join(RECORD), &serde_json::to_vec_pretty(&self.record)?)
    }

    pub(super) fn has_authority(&self) -> bool {
        self.dir.join(AUTHORITY).exists()
    }

    /// Shuts out every node that is not given a new certificate.
    pub(super) fn renew_authority(&self) -> anyhow::Result<()> {
        let authority = Authority::generate()?;
        write_whole(&self.dir.join(CERTIFICATE), authority.ca_pem().as_bytes())?;
        write_whole(&self.dir.join(AUTHORITY), authority.to_pem().as_bytes())
    }

    pub fn members(&self) -> &[Member] {
        &self.record.members
    }

    pub fn member(&self, name: &str) -> anyhow::Result<&Member> {
        self.members().iter().find(|member| member.host.name == name).ok_or_else(|| {
            refuse(format!("Cluster {} has no node {name}.", self.name), "`starling cluster status` lists them.")
        })
    }

    /// A node's settings, with a fresh certificate.
    pub(super) fn config(&self, Member { id, host, .. }: &Member) -> anyhow::Result<NodeConfig> {
        let authority = Authority::from_pem(&fs::read_to_string(self.dir.join(AUTHORITY))?)?;
        let cluster = ClusterConfig {
            identity: authority.issue(*id, std::slice::from_ref(&host.address))?,
            link: (host.interface(), host.port + 1).into(),
            https: host.remote.as_ref().map(|_| (host.interface(), host.port).into()),
            seeds: self.members().iter().map(|member| (member.id, member.host.link())).collect(),
        };
        Ok(NodeConfig {
            id: *id,
            name: host.name.clone(),
            secret: self.record.secret.clone(),
            listen: host.plain(),
            slots: host.slots,
            // Elsewhere there is only the node's own directory, which it always hides.
            hidden: host.remote.is_none().then(|| self.home.clone()),
            cluster: Some(cluster),
        })
    }

    /// The file with the certificate that a node's HTTPS is signed by.
    pub fn certificate(&self, member: &Member) -> Option<PathBuf> {
        member.host.remote.as_ref().map(|_| self.dir.join(CERTIFICATE))
    }

    /// The owner's client of one node.
    pub fn client(&self, member: &Member) -> anyhow::Result<Client> {
        let pem = self.certificate(member).map(fs::read_to_string).transpose().context("cannot read ca.pem")?;
        Ok(Client::new(&member.host.url(), &NodeConfig::owner_token_of(&self.record.secret), pem.as_deref())?)
    }

    pub async fn view(&self, member: &Member) -> anyhow::Result<ClusterView> {
        let client = self.client(member)?;
        let view = tokio::time::timeout(VIEW_TIMEOUT, client.get::<ClusterView>("cluster")).await;
        let view = view.ok().with_context(|| format!("no answer in {} s", VIEW_TIMEOUT.as_secs()))??;
        anyhow::ensure!(view.id == member.id, "another node answers at its address");
        Ok(view)
    }

    /// A client of a healthy node or, so that the owner can look without a quorum, of any that answers.
    pub async fn reach(&self) -> anyhow::Result<(Client, Option<PathBuf>)> {
        let ask = async |(turn, member): (u32, &Member)| {
            if turn > 0 {
                tokio::time::sleep(ASK_STAGGER * turn).await;
            }
            let client = self.client(member).ok()?;
            let is_healthy = match client.health().await {
                Ok(health) if health.id == member.id => true,
                Err(Error::Unreachable(error)) if error.is_status() => false,
                _ => return None,
            };
            Some((is_healthy, (client, self.certificate(member))))
        };
        let (mut answers, mut unhealthy): (FuturesUnordered<_>, _) =
            ((0..).zip(self.members()).map(ask).collect(), None);
        while let Some(answer) = answers.next().await {
            match answer {
                Some((true, reached)) => return Ok(reached),
                answer => unhealthy = unhealthy.or(answer),
            }
        }
        let hint = format!("`starling cluster up --cluster {}` starts them.", self.name);
        Ok(unhealthy.ok_or_else(|| refuse(format!("No node of cluster {} answers.", self.name), hint))?.1)
    }
}
