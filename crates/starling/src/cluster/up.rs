//! `cluster up`: making the cluster match its inventory.
//!
//! Each step looks at what is there and does what is missing. Nodes are added before any is removed, and no data is
//! set aside until the cluster has shown a quorum without it.

use std::collections::BTreeSet;

use futures::future::join_all;
use reqwest::Method;
use starling_api::{Client, ClusterView};
use starling_core::NodeId;

use super::{
    Cluster, Member,
    host::{Host, Probe},
    inventory::Inventory,
    nodes::on_each,
    progress,
};
use crate::refuse;

const VOTERS_MAX: usize = 5;
/// In a node's last words, these mean that it will never start from this disk again.
const DAMAGE: [&str; 3] = ["missing or damaged", "cannot replay the ledger", "corruption encountered"];

impl Cluster {
    pub(super) async fn converge(&mut self, inventory: &Inventory) -> anyhow::Result<()> {
        let hosts = &inventory.hosts;
        let probes = equip(inventory).await.map_err(|error| {
            refuse(format!("{error:#}"), "Mend that, or take the host out of the inventory. No node was touched.")
        })?;
        let mut lost = self.survey(hosts, &probes)?;

        // Nodes of different formats or authorities stay apart, so they cannot take turns.
        let is_other_format =
            |probe: &Probe| probe.format.is_some_and(|f| f != u64::from(starling_ledger::FORMAT_VERSION));
        if !self.has_authority() || probes.iter().any(|probe| probe.pid.is_some() && is_other_format(probe)) {
            self.stop_all().await.or_else(|error| if self.record.founded { Err(error) } else { Ok(()) })?;
        }
        if !self.has_authority() {
            self.renew_authority()?;
        }
        lost.extend(self.start_stopped(hosts, &lost).await?);
        if !self.record.founded {
            self.found(&hosts[0]).await?;
        }

        let intact: Vec<Member> =
            self.members().iter().filter(|m| m.opened && !lost.contains(&m.id)).cloned().collect();
        if !self.are_quorum(&intact).await {
            return Err(self.no_quorum(&intact));
        }
        self.add_missing(hosts, &lost).await?;
        self.settle_membership(hosts).await?;
        self.roll().await?;
        on_each(self.members().iter().map(|member| self.healthy(member, self.members()))).await?;
        self.resume_runs().await
    }

    /// Takes in the inventory's settings, and returns the nodes whose ledger is gone.
    fn survey(&mut self, hosts: &[Host], probes: &[Probe]) -> anyhow::Result<Vec<NodeId>> {
        let mut lost = Vec::new();
        for (host, probe) in hosts.iter().zip(probes) {
            let member = self.record.members.iter_mut().find(|member| member.host.name == host.name);
            let is_known =
                |id: &NodeId| member.as_ref().is_some_and(|m| m.id == *id) || self.record.former.contains(id);
            if probe.id.is_some_and(|id| !is_known(&id)) {
                return Err(refuse(
                    format!("{} on host {} holds the ledger of another node.", host.dir.display(), host.name),
                    "Give the host its old name or another `dir`, or restore this machine's record of the cluster.",
                ));
            }
            let Some(member) = member else { continue };
            if probe.id == Some(member.id) {
                let runs_by = |host: &Host| (host.address.clone(), host.port, host.slots);
                member.stale |= probe.outdated || runs_by(&member.host) != runs_by(host);
                (member.opened, member.host) = (true, host.clone());
            } else if member.opened {
                lost.push(member.id);
            } else {
                member.host = host.clone();
            }
        }
        Ok(lost)
    }

    /// Starts the members that have a ledger, and returns those whose ledger turns out to be damaged. Only the nodes
    /// of `hosts` must start.
    pub(super) async fn start_stopped(&mut self, hosts: &[Host], lost: &[NodeId]) -> anyhow::Result<Vec<NodeId>> {
        self.save()?;
        let start = async |member: &Member| {
            if !member.opened || lost.contains(&member.id) {
                return Ok(None);
            }
            let is_wanted = hosts.iter().any(|host| host.name == member.host.name);
            let started = async {
                let probe = member.host.probe().await?;
                if probe.id != Some(member.id) || probe.pid.is_some() && self.view(member).await.is_ok() {
                    return Ok(false);
                }
                progress(format!("Starting {}.", member.host.name));
                member.host.stop().await?;
                self.launch(member).await.map(|()| true)
            };
            match started.await {
                Ok(started) => Ok(started.then_some((member.id, false))),
                // It is only wanted for its vote and its data.
                Err(_) if !is_wanted => Ok(None),
                Err(error) if DAMAGE.iter().any(|words| format!("{error:#}").contains(words)) => {
                    progress(format!("{error:#}"));
                    Ok(Some((member.id, true)))
                }
                Err(error) => Err(error),
            }
        };
        let started: Vec<(NodeId, bool)> =
            on_each(self.members().iter().map(start)).await?.into_iter().flatten().collect();
        started.iter().for_each(|(id, _)| self.mark_started(*id));
        self.save()?;
        Ok(started.into_iter().filter_map(|(id, is_damaged)| is_damaged.then_some(id)).collect())
    }

    fn mark_started(&mut self, id: NodeId) {
        for member in self.record.members.iter_mut().filter(|member| member.id == id) {
            (member.opened, member.stale) = (true, false);
        }
    }

    /// An attempt that broke off holds nothing yet, and begins again.
    async fn found(&mut self, host: &Host) -> anyhow::Result<()> {
        progress(format!("Founding cluster {} on {}.", self.name, host.name));
        let founder = Member::new(host.clone());
        for earlier in std::mem::replace(&mut self.record.members, vec![founder.clone()]) {
            self.record.former.push(earlier.id);
            let _ = earlier.host.retire().await;
        }
        self.save()?;
        self.launch(&founder).await?;
        self.client(&founder)?.post::<()>("cluster", &()).await?;
        self.mark_started(founder.id);
        self.record.founded = true;
        self.save()
    }

    fn no_quorum(&self, intact: &[Member]) -> anyhow::Error {
        let hint = match intact {
            [] => {
                format!("Restore a node's directory from a backup; or delete {} to start afresh.", self.dir.display())
            }
            _ => "Bring them back; or, if they are lost for good, run `starling cluster repair NODE`.".into(),
        };
        refuse(format!("Cluster {} has no quorum: most of its voters are gone, or do not answer.", self.name), hint)
    }

    /// Starts an empty node, under a new id, on each host that has none.
    async fn add_missing(&mut self, hosts: &[Host], lost: &[NodeId]) -> anyhow::Result<()> {
        let mut new = Vec::new();
        for host in hosts {
            let at = self.members().iter().position(|member| member.host.name == host.name);
            let old = at.map(|at| self.members()[at].clone());
            if old.as_ref().is_some_and(|old| old.opened && !lost.contains(&old.id)) {
                continue;
            }
            let member = Member::new(host.clone());
            progress(format!("{} {}.", if old.is_some() { "Replacing" } else { "Adding" }, host.name));
            match at.zip(old) {
                Some((at, old)) => {
                    if old.host != *host {
                        retire_if_reachable(&old.host).await;
                    }
                    self.record.former.push(old.id);
                    self.record.members[at] = member.clone();
                }
                None => self.record.members.push(member.clone()),
            }
            new.push(member);
        }
        self.save()?;
        let start = async |member: &Member| {
            member.host.retire().await?;
            self.launch(member).await
        };
        on_each(new.iter().map(start)).await?;
        new.iter().for_each(|member| self.mark_started(member.id));
        self.save()
    }

    /// Lets the hosts' nodes join, chooses the voters among them, and drains and removes all others.
    async fn settle_membership(&mut self, hosts: &[Host]) -> anyhow::Result<()> {
        let (staying, leaving): (Vec<Member>, Vec<Member>) =
            self.members().iter().cloned().partition(|member| hosts.iter().any(|host| host.name == member.host.name));
        let (guide, view) = self.quorum(self.members()).await.ok_or_else(|| self.no_quorum(&staying))?;
        for member in staying.iter().filter(|member| !view.book.contains(&member.address())) {
            self.client(&guide)?.post::<()>("cluster/nodes", &member.address()).await?;
        }

        let (guide, view) = self.quorum(&staying).await.ok_or_else(|| self.no_quorum(&staying))?;
        let (client, voters) = (self.client(&guide)?, choose_voters(&staying, &view));
        let known = view.voters.iter().chain(&view.learners).copied().chain(view.book.iter().map(|entry| entry.id));
        let others: BTreeSet<NodeId> = known.filter(|id| staying.iter().all(|member| member.id != *id)).collect();
        // Even with the same voters: an earlier attempt may have broken off before they held everything.
        if !voters.iter().eq(&view.voters) || !others.is_empty() {
            on_each(staying.iter().map(|member| self.healthy(member, &staying))).await?;
            let request = client.request(Method::POST, "cluster/voters").json(&voters);
            // The voters go on fetching a large repository after a request has timed out.
            while let Err(error) = Client::send(request.try_clone().expect("its body is in memory")).await {
                match error {
                    starling_api::Error::Unreachable(error) if error.is_timeout() && !error.is_connect() => {
                        progress("The voters are still fetching the runs.");
                    }
                    error => return Err(error.into()),
                }
            }
        }
        for member in &leaving {
            progress(format!("Draining and removing {}.", member.host.name));
        }
        // A leader that is no longer a voter hands over as it stops.
        join_all(leaving.iter().map(|member| retire_if_reachable(&member.host))).await;
        for id in others {
            Client::send(client.request(Method::DELETE, &format!("cluster/nodes/{id}"))).await?;
        }
        self.record.former.extend(leaving.iter().map(|member| member.id));
        self.record.members = staying;
        self.save()
    }

    /// Restarts, one at a time and the leader last, the nodes whose program or settings have changed.
    async fn roll(&mut self) -> anyhow::Result<()> {
        let mut stale: Vec<Member> = self.members().iter().filter(|member| member.stale).cloned().collect();
        let leader = self.quorum_now(&stale).await.and_then(|(_, view)| view.leader);
        stale.sort_by_key(|member| Some(member.id) == leader);
        for member in stale {
            on_each(self.members().iter().map(|member| self.healthy(member, &[]))).await?;
            progress(format!("Restarting {}.", member.host.name));
            member.host.stop().await?;
            self.launch(&member).await?;
            self.mark_started(member.id);
            self.save()?;
        }
        Ok(())
    }
}

/// Prepares and checks each host, and gives it this program. Running nodes are not disturbed.
async fn equip(Inventory { hosts, prepare, .. }: &Inventory) -> anyhow::Result<Vec<Probe>> {
    let is_remote = hosts.iter().any(|host| host.remote.is_some());
    let program = if is_remote { std::fs::read("/proc/self/exe")? } else { Vec::new() };
    let digest = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &program));
    let equip = async |host: &Host| {
        if let Some(script) = prepare {
            host.prepare(script.as_bytes()).await?;
        }
        if host.check().await? != digest && host.remote.is_some() {
            progress(format!("Copying the program to {}.", host.name));
            host.send("starling", "700", &program).await?;
        }
        host.probe().await
    };
    on_each(hosts.iter().map(equip)).await
}

pub(super) async fn retire_if_reachable(host: &Host) {
    if let Err(error) = host.retire().await {
        progress(format!("{error:#}\nIf {} comes back, stop its node and delete {}.", host.name, host.dir.display()));
    }
}

/// One, three or five, with as little change as may be.
fn choose_voters(nodes: &[Member], view: &ClusterView) -> BTreeSet<NodeId> {
    let mut ids: Vec<NodeId> = nodes.iter().map(|member| member.id).collect();
    ids.sort_by_key(|id| (Some(*id) != view.leader, !view.voters.contains(id)));
    let most = nodes.len().min(VOTERS_MAX);
    ids.into_iter().take(most - usize::from(most.is_multiple_of(2))).collect()
}
