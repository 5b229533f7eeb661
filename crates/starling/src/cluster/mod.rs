//! `starling cluster`: starting, stopping, looking at and repairing the nodes of a cluster.

mod drill;
pub mod host;
mod inventory;
mod nodes;
mod record;
mod status;
mod up;

use std::path::PathBuf;

use clap::Subcommand;
use futures::future::join_all;
use inventory::Inventory;
pub use record::{Cluster, Member};

use crate::{
    cli::Common,
    home::Home,
    refuse,
    show::{self, say, say_json},
};

const LOCAL_NODES: usize = 3;

#[derive(Subcommand)]
pub enum Action {
    /// Make the cluster match an inventory: start, add, replace, upgrade and remove nodes
    Up {
        /// The hosts, reached over ssh [default: the nodes that the cluster has, or three on this machine]
        inventory: Option<PathBuf>,
        /// Run this many nodes on this machine instead
        #[arg(long, value_name = "N", conflicts_with = "inventory")]
        local: Option<usize>,
    },
    /// Show each node's role, version and links
    Status,
    /// Pause the runs and stop every node; the data stays, and `up` goes on from there
    Down,
    /// Kill, pause and restart nodes under a scripted team, and judge whether anything was lost
    Drill(drill::DrillArgs),
    /// After most voters are lost for good, go on from one survivor alone; what it lacks is lost
    Repair {
        /// The survivor: take the one with the highest entry in `cluster status`
        node: String,
    },
}

pub async fn command(action: Action, common: &Common) -> anyhow::Result<()> {
    let (home, name) = (Home::find()?, common.cluster.as_deref());
    let cluster = match action {
        Action::Up { inventory, local } => up(&home, name, inventory, local).await?,
        Action::Status => Cluster::find(&home, name)?,
        Action::Down => {
            let cluster = down(&home, name).await?;
            if !common.json {
                return Ok(say(format!("Cluster {} is down. Its data stays.", cluster.name))?);
            }
            cluster
        }
        Action::Drill(args) => return drill::drill(&home, args, common).await,
        Action::Repair { node } => repair(&home, name, &node).await?,
    };
    let status = cluster.status().await;
    if common.json { say_json(&status) } else { Ok(say(status::text(&status))?) }
}

/// Returns once every node is healthy.
pub async fn up(
    home: &Home,
    name: Option<&str>,
    file: Option<PathBuf>,
    local: Option<usize>,
) -> anyhow::Result<Cluster> {
    let listed = file.map(|file| Inventory::load(&file, name)).transpose()?;
    let name = match (&listed, local) {
        (Some(inventory), _) => inventory.name.clone(),
        (None, Some(_)) => name.unwrap_or(record::DEFAULT_NAME).into(),
        (None, None) => Cluster::choose(home, name),
    };
    let (mut cluster, _lock) = Cluster::open_to_change(home, &name)?;
    let hosts: Vec<_> = cluster.members().iter().map(|member| member.host.clone()).collect();
    let was_remote = hosts.first().map(|host| host.remote.is_some());
    let inventory = match (listed, local) {
        (Some(inventory), _) => inventory,
        (None, None) if !hosts.is_empty() => Inventory { name, hosts, prepare: None },
        (None, count) => Inventory::local(&cluster, count.unwrap_or(LOCAL_NODES))?,
    };
    if was_remote.is_some_and(|was_remote| was_remote != inventory.hosts[0].remote.is_some()) {
        let message = format!("Cluster {} cannot mix local nodes with an inventory's hosts.", cluster.name);
        return Err(refuse(message, "Name another with --cluster."));
    }
    cluster.converge(&inventory).await?;
    Ok(cluster)
}

pub async fn down(home: &Home, name: Option<&str>) -> anyhow::Result<Cluster> {
    let (mut cluster, _lock) = Cluster::open_to_change(home, &Cluster::find(home, name)?.name)?;
    cluster.stop_all().await.map_err(|error| refuse(format!("{error:#}"), "All other nodes have stopped."))?;
    Ok(cluster)
}

async fn repair(home: &Home, name: Option<&str>, node: &str) -> anyhow::Result<Cluster> {
    let (mut cluster, _lock) = Cluster::open_to_change(home, &Cluster::find(home, name)?.name)?;
    let survivor = cluster.member(node)?.clone();
    if survivor.host.probe().await?.id != Some(survivor.id) {
        return Err(refuse(format!("Node {node} has no ledger."), "Name a node whose disk has survived."));
    }
    // Nodes that are merely stopped are not lost.
    cluster.start_stopped(&[], &[]).await?;
    let answers = join_all(cluster.members().iter().map(async |node| cluster.view(node).await.map(|_| node.clone())));
    let answering: Vec<Member> = answers.await.into_iter().flatten().collect();
    if cluster.members().len() > 1 && cluster.are_quorum(&answering).await {
        let message = format!("Cluster {} has a quorum, and needs no repair.", cluster.name);
        return Err(refuse(message, "`starling cluster up` replaces lost nodes and loses nothing."));
    }
    // A host that cannot be reached is shut out by the new authority.
    join_all(cluster.members().iter().map(|member| member.host.stop())).await;
    survivor.host.force_alone().await?;
    cluster.renew_authority()?;
    for other in std::mem::replace(&mut cluster.record.members, vec![survivor.clone()]) {
        if other.id != survivor.id {
            cluster.record.former.push(other.id);
            up::retire_if_reachable(&other.host).await;
        }
    }
    cluster.save()?;
    cluster.converge(&Inventory { name: cluster.name.clone(), hosts: vec![survivor.host], prepare: None }).await?;
    progress(format!("{node} is the only node now. `starling cluster up` with the inventory or --local adds others."));
    Ok(cluster)
}

fn progress(text: impl AsRef<str>) {
    eprintln!("{}", show::plain(text.as_ref()));
}
