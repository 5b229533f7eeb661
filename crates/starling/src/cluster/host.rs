//! A node's host, and what can be done there. One script does it all, on this machine or through ssh.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use starling_core::NodeId;
use tokio::{io::AsyncWriteExt, process::Command};

const SCRIPT: &str = include_str!("host.sh");
const UNIT: &str = include_str!("../../../../deploy/starling.service");
/// They come after the inventory's, and ssh keeps the first value of each.
const SSH_DEFAULTS: [&str; 4] = ["-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=10"];
/// A node listens on its port for HTTPS, on the next for other nodes, and on the one after for plain HTTP.
pub const PORTS: u16 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// Also its node's name.
    pub name: String,
    /// The host name or IP address by which clients and other nodes reach it.
    pub address: String,
    /// The first of its [`PORTS`].
    pub port: u16,
    pub dir: PathBuf,
    pub slots: Option<u32>,
    /// Absent for a node on this machine.
    pub remote: Option<Remote>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// What ssh is to connect to.
    pub destination: String,
    pub options: Vec<String>,
    /// The name of its systemd unit, where it has one.
    pub unit: String,
}

/// What a node's directory shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probe {
    pub pid: Option<u64>,
    /// Whether the running node's program has been replaced on disk.
    pub outdated: bool,
    /// The node that its ledger belongs to, and the ledger's format.
    pub id: Option<NodeId>,
    pub format: Option<u64>,
}

impl Host {
    /// Where clients reach it. Plain HTTP never leaves a machine.
    pub fn url(&self) -> String {
        match self.remote {
            Some(_) => format!("https://{}", self.at(self.port)),
            None => format!("http://{}", self.plain()),
        }
    }

    /// Where other nodes dial it.
    pub fn link(&self) -> String {
        self.at(self.port + 1)
    }

    pub fn plain(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port + 2).into()
    }

    /// The address to listen on. A name or a public address may be none of the host's own, so that is all of them.
    pub fn interface(&self) -> IpAddr {
        match self.address.parse::<IpAddr>() {
            Ok(ip) if ip.is_loopback() => ip,
            Ok(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        }
    }

    fn at(&self, port: u16) -> String {
        if self.address.contains(':') {
            format!("[{}]:{port}", self.address)
        } else {
            format!("{}:{port}", self.address)
        }
    }

    /// Fails unless a node can run there. Returns the SHA-256 of the program that it has, in hexadecimal.
    pub async fn check(&self) -> anyhow::Result<String> {
        let printed = self.act(&["check", std::env::consts::ARCH], &[]).await?;
        Ok(printed.lines().last().and_then(|line| line.split(' ').next()).unwrap_or_default().into())
    }

    pub async fn probe(&self) -> anyhow::Result<Probe> {
        let printed = self.act(&["probe"], &[]).await?;
        let field = |name: &str| printed.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        let outdated = field("outdated ").is_some();
        Ok(Probe { pid: field("pid "), outdated, id: field("node "), format: field("version ") })
    }

    /// Replaces a file in the node's directory, whole or not at all.
    pub async fn send(&self, name: &str, mode: &str, content: &[u8]) -> anyhow::Result<()> {
        self.act(&["receive", name, mode, &content.len().to_string()], content).await.map(drop)
    }

    pub async fn prepare(&self, script: &[u8]) -> anyhow::Result<()> {
        self.send("prepare", "700", script).await?;
        self.act(&["prepare"], &[]).await.map(drop)
    }

    /// Starts the node with the settings and data that it has, unless it runs. It may not answer yet.
    pub async fn start(&self) -> anyhow::Result<()> {
        self.act(&["start"], UNIT.as_bytes()).await.map(drop)
    }

    /// Lets the node hand over its workers, and returns once it has gone. It stays down after a reboot.
    pub async fn stop(&self) -> anyhow::Result<()> {
        self.act(&["stop"], &[]).await.map(drop)
    }

    /// Sends the node `KILL`, `STOP` or `CONT`. Where systemd runs it, a killed node is back after two seconds.
    pub async fn signal(&self, signal: &str) -> anyhow::Result<()> {
        self.act(&["signal", signal], &[]).await.map(drop)
    }

    /// Why the node ended, from its log.
    pub async fn last_error(&self) -> anyhow::Result<String> {
        let log = self.act(&["log"], &[]).await?;
        Ok(crate::background::last_error(&log).into())
    }

    /// Makes the stopped node the only member of its cluster.
    pub async fn force_alone(&self) -> anyhow::Result<()> {
        self.act(&["force-alone"], &[]).await.map(drop)
    }

    /// Stops the node for good. Its secrets are deleted, and its data moves to a directory `former.*` in its own.
    pub async fn retire(&self) -> anyhow::Result<()> {
        self.stop().await?;
        self.act(&["set-aside"], &[]).await.map(drop)
    }

    async fn act(&self, action: &[&str], input: &[u8]) -> anyhow::Result<String> {
        let (dir, here) = (self.dir.to_string_lossy(), std::env::current_exe()?);
        let (program, unit) = match &self.remote {
            Some(remote) => ("./starling".into(), remote.unit.as_str()),
            None => (here.to_string_lossy(), ""),
        };
        let words = [&["sh", "-c", SCRIPT, "sh", action[0], &dir, &program, unit], &action[1..]].concat();
        let mut command = Command::new(if self.remote.is_some() { "ssh" } else { words[0] });
        match &self.remote {
            Some(Remote { destination, options, .. }) => {
                command.args(options).args(SSH_DEFAULTS).args(["--", destination]).arg(shlex::try_join(words)?)
            }
            None => command.args(&words[1..]),
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let name = command.as_std().get_program().display().to_string();
        let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let mut stdin = child.stdin.take().context("no pipe")?;
        // An action that fails or needs no input does not read it, and its exit code says which.
        let (_, output) = tokio::join!(async move { stdin.write_all(input).await }, child.wait_with_output());
        let output = output?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let lines: Vec<&str> = complaint.trim().lines().collect();
            let last = lines[lines.len().saturating_sub(10)..].join("\n");
            bail!("Host {}: {} failed ({}): {last}", self.name, action[0], output.status);
        }
        Ok(String::from_utf8_lossy_owned(output.stdout))
    }
}
