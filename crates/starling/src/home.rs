//! `$STARLING_HOME`: the runs started from this machine, and the way to each one's node.

use std::{
    fs,
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use starling_api::Client;

use crate::{background, cli::Common, git::Repository, refuse};

const RECORD: &str = "run.json";

pub struct Home(pub PathBuf);

/// What this machine remembers of a run that it started.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    /// Where the result goes.
    pub repository: PathBuf,
    /// Absent if the run has its own node, in the same directory as this record.
    pub cluster: Option<String>,
    pub started_ms: u128,
}

/// A run, and a node that answers for it.
pub struct Target {
    pub id: String,
    pub client: Client,
    /// Absent for a cluster's run that was started elsewhere.
    pub record: Option<Record>,
    pub cluster: Option<String>,
    /// The file with the certificate that the node's HTTPS is signed by.
    pub authority: Option<PathBuf>,
}

pub fn private_dir(path: &Path) -> anyhow::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Replaces a file durably, whole or not at all. Only its owner can read it.
pub fn write_whole(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let dir = path.parent().context("it is in no directory")?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(content)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(fs::File::open(dir)?.sync_all()?)
}

impl Home {
    pub fn find() -> anyhow::Result<Self> {
        let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let data = || variable("XDG_DATA_HOME").or(std::env::home_dir().map(|home| home.join(".local/share")));
        let dir = variable("STARLING_HOME").or_else(|| Some(data()?.join("starling")));
        Ok(Self(std::path::absolute(dir.ok_or_else(|| refuse("There is no home directory.", "Set STARLING_HOME."))?)?))
    }

    pub fn run_dir(&self, id: &str) -> PathBuf {
        self.0.join("runs").join(id)
    }

    pub fn remember(&self, record: &Record) -> anyhow::Result<()> {
        private_dir(&self.run_dir(&record.id))?;
        Ok(fs::write(self.run_dir(&record.id).join(RECORD), serde_json::to_vec_pretty(record)?)?)
    }

    /// Oldest first.
    pub fn records(&self) -> Vec<Record> {
        let read = |entry: fs::DirEntry| serde_json::from_slice(&fs::read(entry.path().join(RECORD)).ok()?).ok();
        let mut records: Vec<Record> =
            fs::read_dir(self.0.join("runs")).into_iter().flatten().flatten().filter_map(read).collect();
        records.sort_by_key(|record| record.started_ms);
        records
    }

    /// The run that was named; or the latest of this repository, of the named cluster, or of all.
    pub async fn target(&self, common: &Common) -> anyhow::Result<Target> {
        let mut records = self.records();
        records.retain(|record| common.cluster.is_none() || record.cluster == common.cluster);
        let record = match &common.run {
            Some(id) => records.iter().find(|record| record.id == *id.trim_start_matches("starling/")),
            None if records.len() <= 1 => records.last(),
            None => {
                let here = Repository::around(Path::new(".")).ok().flatten();
                records
                    .iter()
                    .rfind(|record| here.as_ref().is_some_and(|here| here.root == record.repository))
                    .or(records.last())
            }
        };
        match (record, &common.cluster) {
            (Some(record), _) => self.open(record.clone()).await,
            (None, Some(name)) => {
                let (client, authority) = self.reach_cluster(name).await?;
                let latest = client.get::<Vec<String>>("runs").await?.pop();
                let id = common.run.clone().or(latest).ok_or_else(|| {
                    refuse(format!("Cluster {name} has no run."), "Start one with `starling run --cluster`.")
                })?;
                Ok(Target { client: client.in_run(&id), id, record: None, cluster: Some(name.clone()), authority })
            }
            (None, None) => Err(match (&common.run, records.is_empty()) {
                (Some(id), false) => {
                    let latest: Vec<&str> = records.iter().rev().take(5).map(|record| record.id.as_str()).collect();
                    refuse(format!("There is no run {id}."), format!("The latest are {}.", latest.join(", ")))
                }
                _ => refuse(
                    format!("There is no run in {}.", self.0.display()),
                    "Start one with `starling run \"goal\"`.",
                ),
            }),
        }
    }

    /// For a command that changes a run: inside a repository, it takes another repository's run only by name.
    pub async fn own_target(&self, common: &Common) -> anyhow::Result<Target> {
        let target = self.target(common).await?;
        if let (None, Some(record)) = (&common.run, &target.record)
            && Repository::around(Path::new("."))?.is_some_and(|here| here.root != record.repository)
        {
            let (id, other) = (&record.id, record.repository.display());
            return Err(refuse(
                "This repository has no run.",
                format!("For the latest, in {other}, add `--run {id}`."),
            ));
        }
        Ok(target)
    }

    /// Reaches the run's node, and starts it if it is a local one that is not running.
    pub async fn open(&self, record: Record) -> anyhow::Result<Target> {
        let (client, authority) = match &record.cluster {
            Some(name) => self.reach_cluster(name).await?,
            None => (background::reach(&self.run_dir(&record.id)).await?, None),
        };
        Ok(Target {
            id: record.id.clone(),
            client: client.in_run(&record.id),
            cluster: record.cluster.clone(),
            record: Some(record),
            authority,
        })
    }

    /// A client of a node that answers, and the file with the cluster's certificate if it is reached over HTTPS.
    async fn reach_cluster(&self, name: &str) -> anyhow::Result<(Client, Option<PathBuf>)> {
        crate::cluster::Cluster::find(self, Some(name))?.reach().await
    }
}

impl Target {
    /// Finds a node again after the last one stopped answering.
    pub async fn reconnect(&mut self) -> anyhow::Result<()> {
        *self = Home::find()?
            .target(&Common { run: Some(self.id.clone()), cluster: self.cluster.clone(), json: false })
            .await?;
        Ok(())
    }
}
