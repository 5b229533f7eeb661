//! Finding, starting and stopping the node of a directory on this machine.

use std::{
    fs::{self, File},
    path::Path,
    process::Stdio,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::Context;
use starling_api::Client;
use starling_node::NodeConfig;

use crate::refuse;

pub const LOG: &str = "node.log";
/// Locked for as long as the node runs, and holds its process id.
pub const LOCK: &str = "node.pid";
/// Long enough to read the history of a very large run.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const START_POLL: Duration = Duration::from_millis(3);
const LOCK_TRIES: u32 = 100;

/// A shared lock on the directory of the node that this command reached last. It keeps an idle node from exiting,
/// however long the command works between two requests.
static IN_USE: Mutex<Option<File>> = Mutex::new(None);

/// Unless a command uses the node in `dir`, makes those that come wait until this process has ended.
pub fn close_if_unused(dir: &Path) -> bool {
    File::open(dir).ok().filter(|dir| dir.try_lock().is_ok()).map(std::mem::forget).is_some()
}

/// The lock of the node in a directory, unless a node holds it.
fn lock(dir: &Path) -> anyhow::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(dir.join(LOCK))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

/// Waits a moment, since whoever looks whether a node runs holds its lock meanwhile.
pub async fn take_lock(dir: &Path) -> anyhow::Result<File> {
    for _ in 0..LOCK_TRIES {
        match lock(dir)? {
            Some(lock) => return Ok(lock),
            None => tokio::time::sleep(START_POLL).await,
        }
    }
    Err(refuse(format!("A node is running in {}.", dir.display()), "Stop it first."))
}

/// The process id of the node that runs in `dir`, if one does.
pub fn running_pid(dir: &Path) -> Option<i32> {
    lock(dir).ok()?.is_none().then(|| fs::read_to_string(dir.join(LOCK)).ok()?.parse().ok())?
}

/// A client of the node in `dir`, which is started if need be, and stays until this command ends or reaches another.
pub async fn reach(dir: &Path) -> anyhow::Result<Client> {
    let (deadline, mut child) = (Instant::now() + START_TIMEOUT, None::<std::process::Child>);
    let in_use = File::open(dir).with_context(|| format!("cannot open {}", dir.display()))?;
    while in_use.try_lock_shared().is_err() && Instant::now() < deadline {
        tokio::time::sleep(START_POLL).await;
    }
    *IN_USE.lock().expect("nothing panics under it") = Some(in_use);
    while Instant::now() < deadline {
        let config = NodeConfig::load(dir)?;
        let client = Client::new(&format!("http://{}", config.listen), &config.owner_token(), None)?;
        if config.listen.port() != 0 && client.health().await.is_ok_and(|health| health.id == config.id) {
            return Ok(client);
        }
        match child.as_mut().map(std::process::Child::try_wait).transpose()? {
            None if lock(dir)?.is_some() => child = Some(spawn(dir)?),
            // If the lock is held, another command's node won the race.
            Some(Some(_)) if lock(dir)?.is_some() => break,
            _ => {}
        }
        tokio::time::sleep(START_POLL).await;
    }
    let log = fs::read_to_string(dir.join(LOG)).unwrap_or_default();
    Err(refuse(
        format!("The node did not start: {}", last_error(&log)),
        format!("Its log is {}.", dir.join(LOG).display()),
    ))
}

/// Why a node ended, from the end of its log.
pub fn last_error(log: &str) -> &str {
    log.rsplit_once("Error: ").map_or_else(|| log.lines().last().unwrap_or_default(), |(_, error)| error).trim()
}

fn spawn(dir: &Path) -> anyhow::Result<std::process::Child> {
    let log = File::options().create(true).append(true).open(dir.join(LOG))?;
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.args(["node", "--detach", "--dir"]).arg(dir).current_dir(dir);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().context("cannot start the node")
}

/// Stops the node in `dir`, if one runs, and waits until it has gone.
pub async fn stop(dir: &Path) -> anyhow::Result<()> {
    if let Some(pid) = running_pid(dir).and_then(rustix::process::Pid::from_raw) {
        rustix::process::kill_process(pid, rustix::process::Signal::TERM)?;
    }
    let deadline = Instant::now() + START_TIMEOUT;
    while running_pid(dir).is_some() {
        anyhow::ensure!(Instant::now() < deadline, "the node in {} does not stop", dir.display());
        tokio::time::sleep(START_POLL).await;
    }
    Ok(())
}
