//! Letting a command that has started nodes or runs clear them away when it is told to stop.

use std::io::IsTerminal;

use futures::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// Does `work`, or drops it and fails at Ctrl-C, `kill` or the loss of the terminal.
pub async fn interruptible<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Listening for a hang-up would undo `nohup`, which leaves no terminal here.
    let hang_up = std::io::stderr().is_terminal().then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hang_up);
    let mut signals = kinds.map(signal).collect::<Result<Vec<_>, _>>()?;
    tokio::select! {
        biased;
        _ = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))) => anyhow::bail!("Interrupted."),
        done = work => done,
    }
}

/// Inside [`interruptible`], lets a signal that came during blocking work end it here.
pub async fn heed_signals() {
    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
}
