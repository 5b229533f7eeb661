//! `cluster drill`: a scripted team works while the cluster's own nodes are killed, paused and restarted.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use futures::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use starling_lab::{
    chaos::{Doors, Team, Trial, Verdict},
    rig::{Rig, eventually},
};

use super::{Cluster, nodes::on_each, progress};
use crate::{
    cli::Common,
    home::Home,
    refuse,
    run::confirm,
    show::{self, say, say_json},
    signals::interruptible,
};

/// How long a node is away, in seconds. After 15 its workers move.
const AWAY_SECONDS: [u64; 4] = [1, 4, 4, 20];
const WORKERS_PER_NODE: u32 = 2;
const PACE: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct DrillArgs {
    /// How many faults to inject, one at a time
    #[arg(long, value_name = "N", default_value_t = 6)]
    faults: usize,
    /// Choose the same faults as an earlier drill
    #[arg(long)]
    seed: Option<u64>,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

pub async fn drill(home: &Home, args: DrillArgs, common: &Common) -> anyhow::Result<()> {
    // The lock keeps `up` and `down` away meanwhile.
    let (cluster, _lock) = Cluster::open_to_change(home, &Cluster::find(home, common.cluster.as_deref())?.name)?;
    if let Some(sick) = cluster.status().await.nodes.iter().find(|node| !node.healthy) {
        return Err(refuse(format!("Node {} is not healthy.", sick.name), "Run `starling cluster up` first."));
    }
    let warning = format!(
        "A drill kills, pauses and restarts the nodes of cluster {}, and so interrupts the workers of every run there.",
        cluster.name
    );
    if !args.yes && confirm(&format!("{warning} Go on?"))? != Some(true) {
        return Err(refuse(format!("{warning} Nothing was done."), "Pass --yes to go on unasked."));
    }
    let mut rig = Rig::empty(std::env::current_exe()?)?;
    rig.env.insert("STARLING_HOME".into(), home.0.to_string_lossy().into());
    let outcome = interruptible(try_faults(&cluster, &rig, &args)).await;

    heal(&cluster).await.map_err(|error| refuse(format!("{error:#}"), "`starling cluster up` starts the nodes."))?;
    let is_evidence = outcome.as_ref().is_ok_and(|verdict| !verdict.passed());
    for record in home.records().iter().filter(|record| record.repository.starts_with(rig.dir())) {
        let commands: &[&str] = if is_evidence { &["pause"] } else { &["pause", "rm"] };
        for command in commands {
            // A run that has ended cannot be paused.
            rig.attempt(&[command, "--run", &record.id]).await?;
        }
        if home.run_dir(&record.id).exists() {
            progress(format!("The drill's run is kept, until `starling rm --run {}`.", record.id));
        }
    }
    let verdict = outcome?;
    if common.json {
        say_json(&verdict)?
    } else {
        say(show::plain(&verdict.to_string()))?
    }
    ensure!(verdict.passed(), "The cluster failed the drill.");
    Ok(())
}

async fn try_faults(cluster: &Cluster, rig: &Rig, args: &DrillArgs) -> anyhow::Result<Verdict> {
    let (members, seed) = (cluster.members(), args.seed.unwrap_or_else(|| rand::random::<u32>().into()));
    let nodes = members.iter().map(|member| cluster.client(member)).collect::<anyhow::Result<_>>()?;
    let doors = Doors { nodes, authority: members.first().and_then(|member| cluster.certificate(member)) };
    let scripts = WORKERS_PER_NODE * members.len() as u32;
    let team = Team { builtin: None, scripts, shares_files: false, pace: PACE, guest_pace: PACE / 4 };
    progress(format!("Starting {scripts} scripted workers, with seed {seed}."));
    let mut trial = Trial::start(rig, &cluster.name, doors, team, seed).await?;
    trial.warm_up().await?;

    let mut random = StdRng::seed_from_u64(seed);
    for (number, how) in ["kill", "pause", "restart"].into_iter().cycle().take(args.faults).enumerate() {
        let leader = cluster.status().await.nodes.iter().position(|node| node.leader);
        let anyone = random.random_range(0..members.len());
        let target = leader.filter(|_| number % 2 == 0).unwrap_or(anyone);
        let (host, away) = (&members[target].host, AWAY_SECONDS[random.random_range(0..AWAY_SECONDS.len())]);
        let begun = trial.begin();
        match how {
            "kill" => host.signal("KILL").await?,
            "pause" => host.signal("STOP").await?,
            _ => host.stop().await?,
        }
        tokio::time::sleep(Duration::from_secs(away)).await;
        if how == "pause" {
            host.signal("CONT").await?
        } else {
            host.start().await?
        }
        let role = if Some(target) == leader { ", the leader" } else { "" };
        let episode = trial.recover(begun, format!("{how} {}{role}", host.name)).await;
        progress(episode.to_string());
        if episode.recovered.is_none() {
            break;
        }
    }
    Ok(trial.conclude(|| None).await)
}

/// Returns once every node runs and is healthy, whatever was last done to it.
async fn heal(cluster: &Cluster) -> anyhow::Result<()> {
    // It fails on a node that is not running.
    join_all(cluster.members().iter().map(|member| member.host.signal("CONT"))).await;
    // A node that was told to stop may take a while to go.
    let healthy = async || {
        on_each(cluster.members().iter().map(|member| member.host.start())).await?;
        Ok(cluster.status().await.nodes.iter().all(|node| node.healthy).then_some(()))
    };
    eventually("every node is healthy again", healthy).await
}
