//! Each fault: inject it, make sure that it took effect, and heal it as an operator or a service manager would.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};
use starling_api::Tail;
use starling_lab::{
    chaos::{Trial, Weather},
    rig::{Signal, eventually, signal},
};
use tokio::time::sleep;

use crate::{
    hosts::{Host, Hosts, sh},
    network::BOTH,
    processes::{self, Process},
};

#[rustfmt::skip]
pub const KINDS: [&str; 47] = [
    "kill-agent", "kill-check", "kill-follower", "kill-leader", "kill-all",
    "pause-agent", "pause-check", "pause-follower", "pause-leader", "pause-all",
    "panic-beats", "panic-lander", "panic-member", "panic-planner", "panic-runners", "panic-upkeep",
    "partition-follower", "partition-leader", "partition-all", "partition-pair", "partition-inbound",
    "partition-outbound", "partition-flapping", "network-loss", "network-delay",
    "clock-forward", "clock-back",
    "disk-full", "disk-wiped", "corrupt-pack", "corrupt-log", "corrupt-snapshot", "power-one", "power-all",
    "crash-push-stored", "crash-push-spread", "crash-push-recorded", "crash-land-merged", "crash-land-spread",
    "crash-snapshot-begun", "crash-snapshot-saved", "crash-members-joint", "crash-members-changed",
    "rolling-upgrade", "provider-throttles", "provider-hangs", "provider-breaks",
];
/// Longer than it takes for a silent node to lose its workers.
pub const LONG: Duration = Duration::from_secs(19);
/// Longer than a leader goes on answering reads alone.
const LEASE: Duration = Duration::from_secs(2);
const FLAP: Duration = Duration::from_millis(1_200);
/// Much of the log's file is dead, so one spot would not do.
const LOG_DAMAGE_INTERVAL_BYTES: usize = 1_000;
const LOSS_PERCENT: u8 = 20;
const CLOCK_JUMP_MS: i64 = 3 * 24 * 60 * 60 * 1_000;

/// One fault's circumstances.
pub struct Strike<'a> {
    pub hosts: &'a Hosts,
    pub trial: &'a Trial<'a>,
    /// The program that the cluster runs.
    pub program: &'a mut PathBuf,
    pub leader: usize,
    pub follower: usize,
    /// The leader or the follower.
    pub either: usize,
    /// How long the fault lasts, if it lasts.
    pub span: Duration,
}

impl Strike<'_> {
    /// Returns the nodes that it hit.
    pub async fn inject(&mut self, kind: &str) -> Result<Vec<usize>> {
        let (family, variant) = kind.split_once('-').context("no such fault")?;
        let nodes = match variant {
            "all" | "upgrade" => (0..self.hosts.all.len()).collect(),
            "leader" | "pair" | "forward" | "back" => vec![self.leader],
            "follower" => vec![self.follower],
            _ => vec![self.either],
        };
        let (hosts, node) = (nodes.iter().map(|node| &self.hosts.all[*node]).collect::<Vec<_>>(), nodes[0]);
        match (family, variant) {
            ("kill" | "pause", "agent" | "check") => return self.strike_script(family, variant).await,
            ("kill", _) => self.kill(&hosts).await?,
            ("pause", _) => self.pause(&hosts).await?,
            ("panic", _) => return self.trip(kind).await,
            ("crash", _) => return self.crash(kind).await,
            ("partition" | "network", _) => self.disturb(node, variant).await?,
            ("clock", _) => self.jump(node, if variant == "back" { -CLOCK_JUMP_MS } else { CLOCK_JUMP_MS }).await?,
            ("disk", "full") => self.fill(node).await?,
            ("disk", "wiped") => self.wipe(hosts[0]).await?,
            ("corrupt", _) => self.corrupt(hosts[0], variant).await?,
            ("power", _) => self.cut_power(&hosts).await?,
            ("rolling", "upgrade") => self.upgrade().await?,
            ("provider", _) => {
                let weather = match variant {
                    "throttles" => Weather::Throttles,
                    "hangs" => Weather::Hangs,
                    _ => Weather::BreaksOff,
                };
                return self.trial.bring(weather, self.span.min(LONG / 4)).await.map(|()| Vec::new());
            }
            _ => bail!("no such fault"),
        }
        Ok(nodes)
    }

    async fn strike_script(&self, how: &str, script: &str) -> Result<Vec<usize>> {
        let (command, which) = (format!("sh {script}.sh"), if how == "kill" { Signal::KILL } else { Signal::STOP });
        let is_it = |process: &Process| process.command.rsplit('/').next() == Some(&command);
        let hit = async || {
            Ok(self.hosts.all.iter().enumerate().find_map(|(node, host)| {
                let process = processes::within(&host.dir).into_iter().find(is_it)?;
                signal(process.pid, which).ok().map(|()| (node, process.pid))
            }))
        };
        let (node, pid) = eventually(&format!("{command} runs"), hit).await?;
        if how == "pause" {
            sleep(self.span).await;
            // A check that is no longer wanted has been ended meanwhile.
            let _ = signal(pid, Signal::CONT);
        }
        Ok(vec![node])
    }

    async fn kill(&self, hosts: &[&Host]) -> Result<()> {
        hosts.iter().try_for_each(|host| host.signal(Signal::KILL))?;
        self.restart(hosts).await
    }

    async fn restart(&self, hosts: &[&Host]) -> Result<()> {
        for host in hosts {
            host.gone().await?;
        }
        sleep(self.span).await;
        for host in hosts {
            host.start().await?;
        }
        Ok(())
    }

    async fn pause(&self, hosts: &[&Host]) -> Result<()> {
        hosts.iter().try_for_each(|host| host.signal(Signal::STOP))?;
        sleep(self.span).await;
        let is_stopped = |host: &&Host| host.pid().and_then(|pid| processes::status(pid, "State")?.find("stopped"));
        eventually("they stand still", async || Ok(hosts.iter().map(is_stopped).sum::<Option<usize>>())).await?;
        hosts.iter().try_for_each(|host| host.signal(Signal::CONT))
    }

    /// Switches a hook that acts once, and returns the node in which it did. Some are passed only by whoever leads.
    async fn trip(&self, hook: &str) -> Result<Vec<usize>> {
        let is_leaders = ["land", "planner"].iter().any(|word| hook.contains(word));
        let mut node = if is_leaders { self.leader } else { self.either };
        fs::write(self.hosts.all[node].hook(hook), "")?;
        if hook.contains("snapshot") {
            fs::write(self.hosts.all[node].hook("snapshot"), "")?;
        }
        let acted = async || {
            let file = self.hosts.all[node].hook(hook);
            if !file.exists() {
                return Ok(Some(vec![node]));
            }
            // A node may have no member, and the lead may move.
            let next = match hook {
                "panic-member" => (node + 1) % self.hosts.all.len(),
                _ if is_leaders => self.hosts.leader().await?,
                _ => node,
            };
            if next != node && fs::remove_file(file).is_ok() {
                node = next;
                fs::write(self.hosts.all[node].hook(hook), "")?;
            }
            Ok(None)
        };
        eventually(&format!("{hook} is reached"), acted).await
    }

    async fn crash(&self, point: &str) -> Result<Vec<usize>> {
        if !point.contains("members") {
            let nodes = self.trip(point).await?;
            return self.restart(&[&self.hosts.all[nodes[0]]]).await.map(|()| nodes);
        }
        // Replacing a node changes the members. The leader dies in the middle, and the operator tries again.
        let hook = self.hosts.all[self.leader].hook(point);
        fs::write(&hook, "")?;
        let replace = self.wipe(&self.hosts.all[self.follower]);
        let revive = async {
            eventually(&format!("{point} is reached"), async || Ok((!hook.exists()).then_some(()))).await?;
            sleep(LEASE).await;
            self.hosts.all[self.leader].start().await
        };
        tokio::try_join!(replace, revive).map(|_| vec![self.leader, self.follower])
    }

    async fn disturb(&self, node: usize, how: &str) -> Result<()> {
        let (all, host) = (&self.hosts.all, &self.hosts.all[node]);
        let everyone: Vec<&Host> = all.iter().collect();
        let mut cut = vec![host];
        match how {
            "all" => cut = everyone.clone(),
            "flapping" => {
                for _ in 0..=self.span.div_duration_f64(2 * FLAP) as u32 {
                    host.drop_packets(&everyone, BOTH, 100).await?;
                    sleep(FLAP).await;
                    host.reconnect().await?;
                    sleep(FLAP).await;
                }
            }
            "delay" => {
                host.congest().await?;
                sleep(self.span.max(LEASE)).await;
                return host.decongest().await;
            }
            _ => {}
        }
        let (others, directions, percent) = match how {
            "pair" => (vec![&all[self.follower]], BOTH, 100),
            "inbound" => (everyone, &BOTH[..1], 100),
            "outbound" => (everyone, &BOTH[1..], 100),
            "loss" => (everyone, BOTH, LOSS_PERCENT),
            _ => (everyone, BOTH, 100),
        };
        for host in &cut {
            host.drop_packets(&others, directions, percent).await?;
        }
        let probe = async {
            if self.span == LONG && percent == 100 && how != "pair" {
                sleep(LEASE).await;
                ensure!(self.hosts.doors.nodes[node].health().await.is_err(), "it is healthy without a quorum");
                self.trial.expect_no_quorum(node).await;
            }
            Ok(())
        };
        let (probed, ()) = tokio::join!(probe, sleep(self.span));
        for host in &cut {
            host.reconnect().await?;
        }
        probed
    }

    async fn jump(&self, node: usize, shift_ms: i64) -> Result<()> {
        let (client, run) = (&self.hosts.doors.nodes[node], &self.trial.run);
        let from = client.get::<Tail>(&format!("runs/{run}/feed")).await?.next;
        let hook = self.hosts.all[node].hook("clock");
        fs::write(&hook, shift_ms.to_string())?;
        let recorded = async || {
            let now = UNIX_EPOCH.elapsed()?.as_millis() as u64;
            let lines = client.get::<Tail>(&format!("runs/{run}/feed?from={from}")).await?.lines;
            Ok(lines.iter().any(|line| line.at_ms.abs_diff(now) > shift_ms.unsigned_abs() / 2).then_some(()))
        };
        eventually("an event bears the wrong time", recorded).await?;
        sleep(self.span).await;
        Ok(fs::remove_file(hook)?)
    }

    async fn fill(&self, node: usize) -> Result<()> {
        let (host, client) = (&self.hosts.all[node], &self.hosts.doors.nodes[node]);
        host.fill().await?;
        let noticed = eventually("its health fails", async || Ok(client.health().await.err())).await;
        sleep(self.span.max(LEASE)).await;
        host.free()?;
        sleep(LEASE).await;
        host.start().await?;
        self.trial.resume().await.and(noticed.map(drop))
    }

    async fn wipe(&self, host: &Host) -> Result<()> {
        host.signal(Signal::KILL)?;
        host.gone().await?;
        host.wipe().await?;
        self.hosts.up(self.program).await.map(drop)
    }

    /// The node must notice by itself and stop, so that `cluster up` replaces it.
    async fn corrupt(&self, host: &Host, what: &str) -> Result<()> {
        if what == "pack" {
            let (packs, mut damaged) = (format!("runs/{}/repo/objects/pack/*.pack", self.trial.run), PathBuf::new());
            // Consolidation may replace the pack by a whole one before anybody has met the damage.
            let has_stopped = async || {
                if !damaged.exists() {
                    damaged = host.damage(&packs, None).await.unwrap_or_default();
                }
                Ok(host.pid().is_none().then_some(()))
            };
            eventually("the node finds the damaged pack", has_stopped).await?;
        } else {
            // A node that stops in order leaves a snapshot.
            host.signal(if what == "log" { Signal::KILL } else { Signal::TERM })?;
            host.gone().await?;
            match what {
                "log" => host.damage("ledger/log/db", Some(LOG_DAMAGE_INTERVAL_BYTES)).await?,
                _ => host.damage("ledger/snapshot", None).await?,
            };
            host.start().await?;
        }
        host.gone().await?;
        let said = self.hosts.up(self.program).await?;
        ensure!(said.contains(&format!("Replacing {}", host.name)), "the node was not replaced: {said}");
        Ok(())
    }

    async fn cut_power(&self, hosts: &[&Host]) -> Result<()> {
        for host in hosts {
            let pid = host.pid().context("the node is not running")?;
            host.cut_power()?;
            // It may have been quicker to notice.
            let _ = signal(pid, Signal::KILL);
        }
        for host in hosts {
            eventually("all has ended", async || Ok(processes::within(&host.disk).is_empty().then_some(()))).await?;
            host.restore_power().await?;
        }
        self.restart(hosts).await
    }

    /// The new release is this one with another checksum.
    async fn upgrade(&mut self) -> Result<()> {
        let new = self.hosts.rig.dir().join(format!("starling-{}", rand::random::<u32>()));
        sh(&format!("cp {} {1}; echo >>{1}", self.program.display(), new.display())).await?;
        let old = std::mem::replace(self.program, new);
        if old != Path::new(crate::STARLING) {
            fs::remove_file(old)?;
        }
        let before: Vec<_> = self.hosts.all.iter().map(Host::pid).collect();
        self.hosts.up(self.program).await?;
        ensure!(self.hosts.all.iter().zip(before).all(|(host, pid)| host.pid() != pid), "a node was not restarted");
        Ok(())
    }
}
