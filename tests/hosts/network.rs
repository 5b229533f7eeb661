//! Hosts for one test: a network namespace and a real sshd each, on a bridge that reaches nothing else.

use std::{path::PathBuf, process::Stdio};

use anyhow::{Context, Result, ensure};
use starling_api::ClusterStatus;
use starling_lab::rig::{Ran, Rig, eventually};

const INSIDE: &str = "STARLING_TEST_INSIDE";

/// The account's home is scratch, so that sshd reads none of the machine's start-up files.
const SWITCH: &str = r#"
mount -t tmpfs tmpfs /run
if [ -d /etc/systemd ]; then mount -t tmpfs tmpfs /etc/systemd; fi
mkdir /run/sshd "$1/root"
printf 'root:*:0:0::%s:/bin/sh\nsshd:*:999:65534::/run/sshd:/bin/false\n' "$1/root" >"$1/passwd"
mount --bind "$1/passwd" /etc/passwd
ip link set lo up
ip link add switch type bridge
ip address add 192.0.2.254/24 dev switch
ip link set switch up
for key in host owner; do ssh-keygen -q -t ed25519 -N '' -f "$1/$key-key"; done
echo "* $(cat "$1/host-key.pub")" >"$1/known-hosts"
"#;

const PLUG: &str = r#"
ip netns add "h$2"
ip link add "h$2" type veth peer name eth0 netns "h$2"
ip link set "h$2" master switch up
ip -n "h$2" address add "192.0.2.$2/24" dev eth0
ip -n "h$2" link set lo up
ip -n "h$2" link set eth0 up
"#;

const BOOT: &str = r#"
ip link set "h$2" up
ip netns exec "h$2" /usr/sbin/sshd -f /dev/null -h "$1/host-key" -o "AuthorizedKeysFile=$1/owner-key.pub" \
    -o StrictModes=no -o UsePAM=no -o PidFile=none -o "SetEnv=PATH=$1/bin:/usr/bin:/bin"
"#;

/// The cable goes first, so that no peer is told by a closing socket.
const POWER_OFF: &str = r#"
ip link set "h$2" down
while pids=$(ip netns pids "h$2") && [ -n "$pids" ]; do kill -KILL $pids || true; sleep 0.05; done
"#;

/// Runs the calling test again in namespaces of its own, which take all that it started with them when it ends.
pub fn isolated(test: impl Future<Output = Result<()>>) -> Result<()> {
    if std::env::var_os(INSIDE).is_some() {
        return tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(test);
    }
    ensure!(std::fs::exists("/usr/sbin/sshd")?, "this suite needs root, openssh-server and iproute2");
    let name = std::thread::current().name().context("a test's thread has its name")?.to_owned();
    let mut command = std::process::Command::new("unshare");
    command.args(["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // As the first process, the shell collects the orphans.
    command.args(["sh", "-c", r#""$@"; exit $?"#, "sh"]).arg(std::env::current_exe()?);
    command.args(["--exact", &name, "--include-ignored", "--nocapture"]).env(INSIDE, "1").stdin(Stdio::null());
    let output = command.output()?;
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "it failed in its namespaces, which need root");
    ensure!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "it did not run");
    Ok(())
}

/// An owner, and hosts `h1`, `h2` and so on.
pub struct Network {
    pub rig: Rig,
}

impl Network {
    pub async fn of(hosts: usize, files: &[(&str, &str)]) -> Result<Self> {
        let network = Self { rig: Rig::with(crate::STARLING, files).await? };
        network.shell(SWITCH, "").await?;
        for host in 1..=hosts {
            network.shell(PLUG, &host.to_string()).await?;
            network.boot(&format!("h{host}")).await?;
        }
        Ok(network)
    }

    /// Runs a script with the scratch directory and one more argument.
    pub async fn shell(&self, script: &str, argument: &str) -> Result<String> {
        let dir = self.rig.dir().to_string_lossy();
        Ran::of(self.rig.repo.command("sh", &["-ec", script, "sh", &dir, argument])).await?.output()
    }

    pub async fn boot(&self, host: &str) -> Result<()> {
        self.shell(BOOT, &host[1..]).await?;
        let listens = async || Ok(tokio::net::TcpStream::connect(format!("192.0.2.{}:22", &host[1..])).await.ok());
        eventually("sshd listens", listens).await.map(drop)
    }

    pub async fn power_off(&self, host: &str) -> Result<()> {
        self.shell(POWER_OFF, &host[1..]).await.map(drop)
    }

    pub fn node_dir(&self, host: &str) -> PathBuf {
        self.rig.dir().join("root/.local/share/starling/nodes/hosts").join(host)
    }

    /// Writes the inventory of the cluster `hosts`, with more lines on top, and returns its path.
    pub fn inventory(&self, hosts: impl IntoIterator<Item = usize>, more: &str) -> Result<String> {
        let dir = self.rig.dir().display();
        let mut text = format!(
            "ssh_options = ['-F', 'none', '-i', '{dir}/owner-key', '-oUserKnownHostsFile={dir}/known-hosts']\n{more}\n"
        );
        text.extend(hosts.into_iter().map(|host| format!("hosts.h{host}.address = '192.0.2.{host}'\n")));
        let path = format!("{dir}/hosts.toml");
        std::fs::write(&path, text)?;
        Ok(path)
    }

    pub async fn up(&self, hosts: impl IntoIterator<Item = usize>, more: &str) -> Result<ClusterStatus> {
        self.rig.cluster_up(&[&self.inventory(hosts, more)?]).await
    }
}
