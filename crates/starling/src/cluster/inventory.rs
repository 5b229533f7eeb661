//! The hosts that a cluster is to have: from an inventory file, or on this machine.

use std::{
    collections::{BTreeMap, HashSet},
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use starling_core::{limits::NAME_CHARS_MAX, text::check_name};

use super::{
    Cluster,
    host::{Host, PORTS, Remote},
};
use crate::{refuse, run::config::read};

pub const NODES_MAX: usize = 256;
const PORT: u16 = 7420;
/// Below the kernel's ephemeral ports, so that no connection takes the port of a node while it is down.
const LOCAL_PORTS: Range<u16> = 10_000..32_000;
const PORT_TRIES: usize = 1_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<String>,
    prepare: Option<PathBuf>,
    #[serde(default)]
    ssh_options: Vec<String>,
    #[serde(default)]
    hosts: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    address: String,
    ssh: Option<String>,
    port: Option<u16>,
    dir: Option<PathBuf>,
    slots: Option<u32>,
}

pub struct Inventory {
    pub name: String,
    pub hosts: Vec<Host>,
    /// The text of the script that prepares each host.
    pub prepare: Option<String>,
}

impl Inventory {
    /// `name` overrides the file's.
    pub fn load(path: &Path, name: Option<&str>) -> anyhow::Result<Self> {
        Self::parse(&read(path)?, path, name).map_err(|error| {
            refuse(format!("In {}: {}", path.display(), format!("{error:#}").trim_end()), "See docs/cluster.md.")
        })
    }

    fn parse(text: &str, path: &Path, name: Option<&str>) -> anyhow::Result<Self> {
        let file: File = toml::from_str(text)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let cluster = name.or(file.name.as_deref()).unwrap_or(&stem).to_owned();
        plain_name("cluster", &cluster)?;
        ensure!((1..=NODES_MAX).contains(&file.hosts.len()), "list 1 to {NODES_MAX} hosts, each as [hosts.NAME]");
        let (mut hosts, mut taken) = (Vec::new(), HashSet::new());
        for (name, Entry { address, ssh, port, dir, slots }) in file.hosts {
            plain_name("host", &name)?;
            let (address, port) = (address.trim().to_lowercase(), port.unwrap_or(PORT));
            let is_name = !address.is_empty()
                && address.split('.').all(|label| label.starts_with(|c: char| c.is_ascii_alphanumeric()))
                && address.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
            ensure!(
                is_name || address.parse::<std::net::IpAddr>().is_ok(),
                "the address of {name} is {address:?}: give only a host name or an IP address, and the rest in `ssh` and `port`"
            );
            ensure!(
                port > 0 && port <= u16::MAX - PORTS,
                "the port of {name} is {port}, but it needs {PORTS} in a row"
            );
            ensure!(
                (port..port + PORTS).all(|port| taken.insert((address.clone(), port))),
                "{name} shares its address and ports with another host: each needs {PORTS} from its `port` on"
            );
            // ssh starts in the home directory.
            let dir = dir.unwrap_or_else(|| format!("~/.local/share/starling/nodes/{cluster}/{name}").into());
            let dir = dir.strip_prefix("~").unwrap_or(&dir).to_owned();
            ensure!(dir.file_name().is_some(), "the dir of {name} must be a directory for that node alone");
            let remote = Remote {
                destination: ssh.unwrap_or_else(|| address.clone()).trim().into(),
                options: file.ssh_options.clone(),
                unit: format!("starling-{cluster}-{name}.service"),
            };
            let is_same_place = |other: &&Host| other.address == address && other.dir == dir;
            ensure!(!hosts.iter().any(|other| is_same_place(&other)), "{name} shares its dir with another host");
            hosts.push(Host { name, address, port, dir, slots, remote: Some(remote) });
        }
        let prepare = file.prepare.map(|script| read(&path.with_file_name("").join(script))).transpose()?;
        Ok(Self { name: cluster, hosts, prepare })
    }

    /// Nodes `n1` to `nN` on this machine. Those that the cluster has keep their ports.
    pub fn local(cluster: &Cluster, count: usize) -> anyhow::Result<Self> {
        ensure!((1..=NODES_MAX).contains(&count), "A cluster has 1 to {NODES_MAX} nodes.");
        let (mut hosts, mut held) = (Vec::new(), Vec::new());
        let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        for name in (1..=count).map(|number| format!("n{number}")) {
            let mut free = std::iter::repeat_with(|| rand::random_range(LOCAL_PORTS)).take(PORT_TRIES).filter(|port| {
                cluster.members().iter().all(|member| member.host.port.abs_diff(*port) >= PORTS)
                    && (*port..port + PORTS).all(|port| listen(port).map(|listener| held.push(listener)).is_ok())
            });
            let known = cluster.member(&name).ok().map(|member| member.host.port);
            let port = known.or_else(|| free.next()).context("there is no free port on loopback")?;
            let (address, dir) = (Ipv4Addr::LOCALHOST.to_string(), cluster.dir.join(&name));
            hosts.push(Host { name, address, port, dir, slots: None, remote: None });
        }
        Ok(Self { name: cluster.name.clone(), hosts, prepare: None })
    }
}

/// These names become parts of paths and of systemd units.
pub fn plain_name(what: &str, name: &str) -> anyhow::Result<()> {
    ensure!(
        name.is_ascii() && check_name(what, name).is_ok(),
        "{name:?} cannot name a {what}: use up to {NAME_CHARS_MAX} ASCII letters, digits, '-' and '_'"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> anyhow::Result<Inventory> {
        Inventory::parse(text, Path::new("farm.toml"), None)
    }

    #[test]
    fn the_example_is_an_inventory() {
        let example = parse(include_str!("../../../../deploy/hosts.toml")).unwrap();
        assert_eq!((example.name.as_str(), example.hosts.len()), ("lab", 3));
    }

    #[test]
    fn an_address_is_all_that_a_host_needs() {
        let Inventory { name, hosts, .. } = parse("hosts.a.address = '::1'").unwrap();
        assert_eq!((name.as_str(), hosts[0].url().as_str()), ("farm", "https://[::1]:7420"));
        assert_eq!(hosts[0].dir, Path::new(".local/share/starling/nodes/farm/a"));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, complaint) in [
            ("", "list 1 to"),
            ("hosts.a.adress = 'a'", "unknown field `adress`"),
            ("hosts.a.address = 'me@a'", "the rest in `ssh`"),
            ("hosts.a.address = '-oProxyCommand'", "only a host name"),
            ("hosts.'../a'.address = 'a'", "cannot name a host"),
            ("hosts.a = { address = 'a', port = 65535 }", "in a row"),
            ("hosts.a = { address = 'a', dir = '~' }", "for that node alone"),
            ("hosts.a.address = 'a'\nhosts.b = { address = 'A', port = 7422 }", "shares its address"),
        ] {
            let error = format!("{:#}", parse(text).err().unwrap());
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }
}
