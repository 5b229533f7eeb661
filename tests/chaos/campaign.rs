//! A seeded series of faults on a cluster in namespaces of its own.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use starling_lab::chaos::{Team, Trial};

use crate::{
    TEAM,
    faults::{KINDS, LONG, Strike},
    hosts::{CLUSTER, Hosts, OUTSIDE},
    is_full, processes, setting,
};

/// Set for the copy of this program that runs inside the namespaces, to the file in which it says why it failed.
const INSIDE: &str = "STARLING_CHAOS_INSIDE";
const NEEDS: &str =
    "the campaign needs root (namespaces and loop devices), and unshare, nsenter, ip, tc, nft and mkfs.ext4";
const SHORT_PASS: [&str; 6] =
    ["kill-leader", "partition-leader", "crash-push-stored", "power-all", "panic-member", "disk-wiped"];

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_under_faults() -> Result<()> {
    if let Some(cause) = std::env::var_os(INSIDE) {
        return campaign().await.or_else(|error| Ok(std::fs::write(cause, format!("{error:#}"))?));
    }
    // All mounts, links and processes go with the namespaces. The shell, as process 1, reaps the nodes.
    let mut inside = tokio::process::Command::new("unshare");
    inside.args(["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", "\"$@\"; exit $?"]);
    inside.arg("sh").arg(std::env::current_exe()?).args(["campaign::", "--nocapture", "--quiet"]);
    let cause = tempfile::NamedTempFile::new()?;
    let status = inside.env(INSIDE, cause.path()).kill_on_drop(true).status().await.context(NEEDS)?;
    ensure!(status.success(), "it broke off, as is told above; {NEEDS}");
    // The cause comes last, where even the end of a log shows it.
    let cause = std::fs::read_to_string(cause)?;
    assert!(cause.is_empty(), "{cause}");
    Ok(())
}

async fn campaign() -> Result<()> {
    let (seed, count) = (setting("STARLING_SEED")?.unwrap_or(1), setting("STARLING_NODES")?.unwrap_or(3u8));
    let duration = setting::<humantime::Duration>("STARLING_DURATION")?;
    ensure!((3..=16).contains(&count), "STARLING_NODES is 3 to 16");
    let named = setting::<String>("STARLING_FAULTS")?;
    let mut kinds: Vec<&str> = match &named {
        Some(named) => named.split(',').collect(),
        None if is_full() || duration.is_some() => KINDS.into(),
        None => SHORT_PASS.into(),
    };
    ensure!(kinds.iter().all(|kind| KINDS.contains(kind)), "the faults are {}", KINDS.join(", "));
    let mut random = StdRng::seed_from_u64(seed);
    kinds.shuffle(&mut random);
    eprintln!("Seed {seed}, {count} nodes.");

    let hosts = Hosts::start(count).await.context(NEEDS)?;
    let team = Team { builtin: Some((2, OUTSIDE.into())), ..TEAM };
    let mut trial = Trial::start(&hosts.rig, CLUSTER, hosts.doors.clone(), team, seed).await?;
    let injected = async {
        trial.warm_up().await?;
        let (since, mut program) = (Instant::now(), PathBuf::from(crate::STARLING));
        for kind in kinds.iter().cycle().take(if duration.is_some() { usize::MAX } else { kinds.len() }) {
            if duration.is_some_and(|duration| since.elapsed() > *duration) {
                break;
            }
            strike(&hosts, &mut trial, &mut program, &mut random, kind).await.with_context(|| kind.to_string())?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = injected.await {
        eprintln!("{error:#}");
        keep_logs(&hosts, seed).await?;
        trial.surprise(error);
    }
    let verdict = trial.conclude(|| Some(processes::strays(&hosts.dirs()))).await;
    if !verdict.passed() {
        keep_logs(&hosts, seed).await?;
    }
    ensure!(verdict.passed(), "a promise was broken\n{verdict}");
    ensure!(verdict.rulings.iter().all(|ruling| ruling.checked > 0), "a promise was not exercised\n{verdict}");
    eprintln!("\n{verdict}");
    Ok(())
}

async fn strike(
    hosts: &Hosts,
    trial: &mut Trial<'_>,
    program: &mut PathBuf,
    random: &mut StdRng,
    kind: &str,
) -> Result<()> {
    let (leader, count) = (hosts.leader().await?, hosts.all.len());
    let follower = (leader + random.random_range(1..count)) % count;
    let either = if random.random() { leader } else { follower };
    let short = Duration::from_millis(random.random_range(200..4_000));
    // What is promised without a quorum takes long to show.
    let span = if random.random_ratio(1, 6) || kind == "partition-leader" { LONG } else { short };
    let begun = trial.begin();
    let hit = Strike { hosts, trial, program, leader, follower, either, span }.inject(kind).await?;
    let name = |node: &usize| format!(" {}{}", hosts.all[*node].name, if *node == leader { "*" } else { "" });
    let episode = trial.recover(begun, format!("{kind}{}", hit.iter().map(name).collect::<String>())).await;
    eprintln!("{episode}");
    ensure!(episode.recovered.is_some(), "the cluster did not recover");
    Ok(())
}

/// The hosts' disks go with the namespaces.
async fn keep_logs(hosts: &Hosts, seed: u64) -> Result<()> {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chaos-{seed}"));
    for host in &hosts.all {
        let (dir, kept) = (host.dir.display(), kept.join(&host.name).display().to_string());
        let copy = format!("mkdir -p {kept}; cd {dir}; cp -r --parents node.log runs/*/transcripts {kept} || :");
        crate::hosts::sh(&copy).await?;
    }
    eprintln!("The nodes' logs are in {}.", kept.display());
    Ok(())
}
