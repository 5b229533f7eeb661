//! Sending the owner's history to a node.
//!
//! Git writes the pack's index as it packs, at no cost. For the node to work it out again would take twice as long as
//! the packing.

use std::{path::Path, process::Stdio};

use anyhow::{Context, ensure};
use reqwest::{Body, Method};
use starling_api::Client;
use tempfile::TempDir;
use tokio::{fs::File, io::AsyncReadExt, process::Child};
use tokio_util::io::ReaderStream;

use crate::git::{Repository, input};

const CHUNK_BYTES: usize = 1 << 18;

/// One commit and all that it refers to, on their way into a pack.
pub struct Packing {
    commit: String,
    git: Child,
    dir: TempDir,
}

impl Packing {
    /// Git works in the background, in a new directory under `scratch`.
    pub fn start(repository: &Repository, commit: &str, scratch: &Path) -> anyhow::Result<Self> {
        let dir = tempfile::Builder::new().prefix("pack-").tempdir_in(scratch)?;
        let objects = repository.ask(&["rev-parse", "--path-format=absolute", "--git-path", "objects"])?;
        // Git drafts a pack in its object directory, so it gets one of its own that borrows from the owner's.
        std::fs::create_dir(dir.path().join("info"))?;
        std::fs::write(dir.path().join("info/alternates"), objects)?;
        let mut git = repository.command(&["-c", "pack.packSizeLimit=0", "pack-objects", "--quiet", "--revs"]);
        git.args(["--delta-base-offset", "--use-bitmap-index", "--index-version=2"]).arg(dir.path().join("start"));
        // Grafts would cut the history short.
        git.env("GIT_OBJECT_DIRECTORY", dir.path()).env("GIT_GRAFT_FILE", dir.path().join("none"));
        git.stdin(input(&format!("{commit}\n"))?).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(Self { commit: commit.into(), git: tokio::process::Command::from(git).kill_on_drop(true).spawn()?, dir })
    }

    pub async fn send(self, client: &Client, run: &str) -> anyhow::Result<()> {
        let packed = self.git.wait_with_output().await?;
        let complaint = String::from_utf8_lossy(&packed.stderr);
        ensure!(packed.status.success(), "git cannot pack the repository: {}", complaint.trim());
        let name = self.dir.path().join(format!("start-{}", String::from_utf8_lossy(&packed.stdout).trim()));
        let (index, pack) =
            (File::open(name.with_extension("idx")).await?, File::open(name.with_extension("pack")).await?);
        let path = format!("runs/{run}/pack/{}?index_bytes={}", self.commit, index.metadata().await?.len());
        let body = Body::wrap_stream(ReaderStream::with_capacity(index.chain(pack), CHUNK_BYTES));
        let sent = Client::send(client.request(Method::PUT, &path).body(body)).await;
        sent.map(drop).context("cannot send the repository")
    }
}
