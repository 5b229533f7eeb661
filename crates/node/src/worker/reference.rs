//! The reference: a program that workers may run but not read.
//!
//! Landlock cannot let a file be run without letting it be read, so the program is hidden from workers, and the node
//! runs it for them in a sandbox of its own. What runs there is a copy that file permissions make unreadable, or
//! `starling reference /proc/self/exe` would have it print itself.

use std::{
    fs,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use starling_api::{REFERENCE_BYTES_MAX, ReferenceCall, ReferenceRun};
use starling_core::Code;
use starling_sandbox::{Network, Outside, Sandbox};

use super::workspace::Workspace;
use crate::{
    Node, Pass, Result, blocking, internal,
    site::{Site, Tenant, open_sandbox},
};

const TIMEOUT: Duration = Duration::from_secs(60);
const EXECUTE_ONLY: u32 = 0o111;
const NOBODY: u32 = 65_534;

/// Refuses what cannot serve as a reference. A script cannot, since its interpreter must read it.
pub fn check_reference(program: &Path) -> anyhow::Result<()> {
    let mut magic = [0; 4];
    let read = fs::File::open(program).and_then(|mut file| file.read_exact(&mut magic));
    read.with_context(|| format!("cannot read the reference {}", program.display()))?;
    ensure!(magic == *b"\x7fELF", "the reference {} is not a compiled program", program.display());
    Ok(())
}

/// Makes the copy that runs, unless it is there, and returns its path. It keeps its name, which programs go by.
fn sealed_copy(program: &Path, dir: &Path) -> anyhow::Result<PathBuf> {
    let copy = dir.join(program.file_name().context("the reference has no name")?);
    if !copy.exists() {
        check_reference(program)?;
        fs::create_dir_all(dir)?;
        let draft = tempfile::NamedTempFile::new_in(dir)?.into_temp_path();
        // Another process writes it: a descriptor of ours could leak into a fork, and a file open for writing cannot run.
        ensure!(std::process::Command::new("cp").arg("--").arg(program).arg(&draft).status()?.success(), "cp failed");
        if rustix::process::geteuid().is_root() {
            // Sandboxed root has no capabilities, so it cannot `chmod` another user's file.
            std::os::unix::fs::chown(&draft, Some(NOBODY), Some(NOBODY))?;
        }
        fs::set_permissions(&draft, PermissionsExt::from_mode(EXECUTE_ONLY))?;
        draft.persist(&copy)?;
    }
    fs::set_permissions(&copy, PermissionsExt::from_mode(EXECUTE_ONLY))?;
    Ok(copy)
}

impl Node {
    /// Runs the reference for a worker, on that worker's files.
    pub async fn run_reference(self: &Arc<Self>, pass: &Pass, call: ReferenceCall) -> Result<ReferenceRun> {
        self.view(&pass.run, |view| view.run.authenticate(&pass.caller).map(drop))??;
        let site = self.site(&pass.run)?;
        let program = site.settings.workspace.reference.clone().ok_or_else(|| {
            Code::NotFound.because("This run has no reference.", "The owner sets one with `workspace.reference`.")
        })?;
        let workspace = site.desks.lock().get(&pass.caller.name).and_then(|desk| desk.workspace.lock().clone());
        let workspace = workspace.ok_or_else(|| {
            Code::Forbidden.because("The reference runs only on a worker's own files.", "Ask a worker to run it.")
        })?;
        let dir = site.dir.join("reference");
        let copy = blocking(move || sealed_copy(&program, &dir)).await.map_err(internal)?;
        let sandbox = workspace.for_reference.get_or_try_init(|| self.reference_sandbox(&site, &workspace, &copy));
        let command = sandbox.await.map_err(internal)?.shell(r#"cd -- "$1" && shift && exec "$@""#);
        let command = command.args(["reference", &call.dir]).arg(&copy).args(&call.arguments);
        let output = command.run(&call.stdin, TIMEOUT, REFERENCE_BYTES_MAX).await.map_err(|error| {
            Code::Invalid.because(format!("The reference could not be run: {error}."), "Check the arguments.")
        })?;
        match output.exit {
            Some(exit) if output.dropped_bytes == 0 => {
                Ok(ReferenceRun { code: exit.code, stdout: output.stdout, stderr: output.stderr })
            }
            _ => {
                let (seconds, mebibytes) = (TIMEOUT.as_secs(), REFERENCE_BYTES_MAX >> 20);
                let message = format!("The reference ran for over {seconds} s, or printed over {mebibytes} MiB.");
                Err(Code::TooMany.because(message, "Give it a smaller input."))
            }
        }
    }

    /// The worker's clone and temporary files, but neither its token nor any network.
    async fn reference_sandbox(&self, site: &Site, workspace: &Workspace, copy: &Path) -> anyhow::Result<Sandbox> {
        let mut policy = self.policy(site, &workspace.place, Tenant::Worker)?;
        (policy.home, policy.caches) = (workspace.place.join("reference-home"), None);
        policy.network = Network::Private { forward: Vec::new(), outside: Outside::Offline };
        policy.read.push(copy.to_owned());
        open_sandbox(policy).await
    }
}
