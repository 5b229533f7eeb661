//! Reading the packs back now and then. A node of a cluster that finds one damaged stops for good.
//!
//! It has vouched for objects that it no longer has, and would fail every check and landing that needs them. So it
//! is treated like one whose ledger is damaged: `starling cluster up` replaces it from its peers.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use starling_core::RunId;

use crate::{Node, blocking};

const REST_MIN: Duration = Duration::from_secs(10);
/// On average; about half a percent of one core.
const READ_BYTES_PER_SECOND: u64 = 4 << 20;

/// It goes with the runs when the node is replaced.
fn marker(node_dir: &Path) -> PathBuf {
    node_dir.join("runs/.damaged")
}

/// Fails if the node in this directory has ever found damage.
pub(crate) fn require_undamaged(node_dir: &Path) -> anyhow::Result<()> {
    match std::fs::read_to_string(marker(node_dir)) {
        Ok(file) => anyhow::bail!("{file} is missing or damaged: `starling cluster up` replaces this node"),
        Err(_) => Ok(()),
    }
}

pub(super) async fn run(node: &Node) -> anyhow::Result<()> {
    loop {
        let mut read_bytes = 0;
        let runs: Vec<RunId> = node.replica.world.read().state.runs.keys().cloned().collect();
        for run in runs {
            let dir = node.run_dir(&run).join("repo");
            read_bytes += pack_bytes(&dir);
            // A run's objects may not have come yet, or may be on their way out.
            let Ok(Some(file)) = blocking(move || starling_repo::find_damage(&dir)).await else { continue };
            tracing::error!(%run, "{} does not match its checksum", file.display());
            // With no peers, what is left is all that there is.
            if node.ledger.members().voters.len() > 1 {
                std::fs::write(marker(&node.dir), file.as_os_str().as_encoded_bytes())?;
                node.damaged.cancel();
            }
        }
        tokio::time::sleep(rest_after(read_bytes)).await;
    }
}

fn pack_bytes(repo_dir: &Path) -> u64 {
    let files = std::fs::read_dir(repo_dir.join("objects/pack")).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}

/// By the work, not by the time that it took: a busy or paused node must not put off its next round for hours.
fn rest_after(read_bytes: u64) -> Duration {
    REST_MIN.max(Duration::from_secs(read_bytes / READ_BYTES_PER_SECOND))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_follows_from_the_size_of_the_packs_alone() -> std::io::Result<()> {
        let repo = tempfile::tempdir()?;
        assert_eq!(rest_after(pack_bytes(repo.path())), REST_MIN);
        std::fs::create_dir_all(repo.path().join("objects/pack"))?;
        std::fs::File::create(repo.path().join("objects/pack/large.pack"))?.set_len(1 << 30)?;
        assert_eq!(rest_after(pack_bytes(repo.path())), Duration::from_secs(256));
        Ok(())
    }
}
