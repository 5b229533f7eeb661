//! A worker's clone. Its config, hooks and symlinks are the worker's, so the node touches it only through scripts
//! that run inside the worker's sandbox.

use std::{
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use starling_core::{Code, Name, Oid, text};
use starling_sandbox::Sandbox;
use tokio::sync::Semaphore;

use super::{Unsaved, furnish};
use crate::{
    Node, Pass,
    files::File,
    internal, machine,
    site::{Site, Tenant, open_sandbox},
};

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const CHECKPOINT_BYTES_MAX: usize = 32 << 20;
const SUBMISSION_BYTES_MAX: usize = starling_repo::limits::PUSH_PACK_BYTES_MAX as usize;
const COMPLAINT_CHARS_MAX: usize = 1_000;
/// The exit code with which `submit.sh` refuses uncommitted edits.
const DIRTY: i32 = 3;

/// A checkout keeps a core busy, so more at once would only make the first worker start as late as the last.
static CLONING: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(machine::cores() as usize));

pub(crate) struct Workspace {
    pub sandbox: Sandbox,
    /// Whether it holds work of an earlier incarnation.
    pub is_inherited: bool,
    name: Name,
    incarnation: u32,
    pub(super) place: PathBuf,
    /// Where the reference runs for this worker, once it has asked.
    pub(super) for_reference: tokio::sync::OnceCell<Sandbox>,
    /// The commit of the last checkpoint.
    saved: Mutex<String>,
    /// The newest main that the clone can have fetched.
    offered: Mutex<Oid>,
}

/// Runs one of our scripts, and returns what it printed.
pub(super) async fn script(
    sandbox: &Sandbox,
    source: &str,
    arguments: &[&str],
    input: &[u8],
) -> anyhow::Result<Vec<u8>> {
    let output =
        sandbox.shell(source).arg("starling").args(arguments).run(input, SCRIPT_TIMEOUT, CHECKPOINT_BYTES_MAX).await?;
    ensure!(
        output.dropped_bytes == 0,
        "it is larger than {} MiB; ignore large files in .gitignore",
        CHECKPOINT_BYTES_MAX >> 20
    );
    if !output.success() {
        bail!("{}", text::clip(String::from_utf8_lossy(&output.stderr).trim(), COMPLAINT_CHARS_MAX));
    }
    Ok(output.stdout)
}

/// Splits a script's output into its lines of text and the pack that follows the first empty line.
fn lines_and_pack(output: &[u8]) -> (Vec<String>, &[u8]) {
    let end = output.windows(2).position(|pair| pair == b"\n\n").map_or(output.len(), |at| at + 1);
    (
        String::from_utf8_lossy(&output[..end]).lines().map(str::to_owned).collect(),
        output.get(end + 1..).unwrap_or_default(),
    )
}

impl Workspace {
    /// Opens the worker's clone on this node, or makes one with the work of its latest checkpoint.
    pub(super) async fn open(node: &Node, site: &Site, pass: &Pass) -> anyhow::Result<Self> {
        let (run, name) = (&pass.run, &pass.caller.name);
        let (place, checkpoint) = (site.dir.join("workers").join(&**name), File::Checkpoint(name.clone()));
        if pass.caller.incarnation > 1 {
            node.refresh_file(run, &checkpoint).await?;
        }
        let (latest, own) = (node.stamp(run, &checkpoint), tokio::fs::read_to_string(place.join("stamp")).await);
        let is_current = own.is_ok_and(|own| own.parse::<u64>().unwrap_or(u64::MAX) >= latest);
        if !is_current && place.exists() {
            // The worker has since worked elsewhere, or this clone was never finished.
            let stale = place.with_extension("stale");
            let older = stale.clone();
            let _ = crate::blocking(move || crate::remove_tree(&older)).await;
            tokio::fs::rename(&place, stale).await?;
        }

        let cloning = CLONING.acquire().await?;
        let (url, token) = (format!("http://{}", node.address), node.tokens.member(pass));
        let mut policy = node.policy(site, &place, Tenant::Worker)?;
        let variables = [("STARLING_URL", &*url), ("STARLING_TOKEN", &*token), ("STARLING_WORKER", &**name)];
        policy.env.extend(variables.map(|(variable, value)| (variable.to_owned(), value.to_owned())));
        let sandbox = open_sandbox(policy).await?;

        // A checkpoint builds on a main that its node had, which this one may not have seen yet.
        node.catch_up().await?;
        let main = node.view(run, |view| view.run.main)?;
        let objects = node.obtain(run, &[main]).await?.objects_dir();
        let (mode, git_url) = (if is_current { "reopen" } else { "new" }, format!("{url}/git/{run}.git"));
        let arguments = [mode, &git_url, &objects.to_string_lossy(), &main.to_string()];
        script(&sandbox, include_str!("scripts/clone.sh"), &arguments, b"").await.context("cannot make the clone")?;
        drop(cloning);
        let mut saved = String::new();
        if !is_current {
            if latest > 0 {
                let bytes = node.read_file(run, &checkpoint).await?;
                let (lines, pack) = lines_and_pack(&bytes);
                saved = lines.into_iter().next().unwrap_or_default();
                if pack.is_empty() {
                    node.obtain(run, &[saved.parse().context("the checkpoint is damaged")?]).await?;
                }
                let source = if pack.is_empty() { "submitted" } else { "packed" };
                script(&sandbox, include_str!("scripts/restore.sh"), &[&saved, source], pack)
                    .await
                    .context("cannot restore the checkpoint")?;
            }
            furnish::copy_files(&sandbox, &node.copies(site).await?).await?;
            tokio::fs::write(place.join("stamp"), latest.to_string()).await?;
        }
        let (is_inherited, incarnation) = (is_current || latest > 0, pass.caller.incarnation);
        Ok(Self {
            sandbox,
            is_inherited,
            name: name.clone(),
            incarnation,
            place,
            for_reference: Default::default(),
            saved: Mutex::new(saved),
            offered: Mutex::new(main),
        })
    }

    pub(super) fn conversation_dir(&self) -> PathBuf {
        self.place.join("conversation")
    }

    pub(super) async fn forget_conversation(&self) {
        let _ = tokio::fs::remove_dir_all(self.conversation_dir()).await;
    }

    /// Names the work as last saved: empty while the clone holds none of the worker's own.
    pub(super) fn saved(&self) -> String {
        self.saved.lock().clone()
    }

    /// Saves unsubmitted commits and uncommitted edits, without touching the worker's index or history.
    pub(super) async fn checkpoint(&self, node: &Arc<Node>, site: &Site, unsaved: Unsaved) -> anyhow::Result<()> {
        let (file, before) = (File::Checkpoint(self.name.clone()), self.saved());
        let output = match unsaved {
            Unsaved::Anything => script(&self.sandbox, include_str!("scripts/checkpoint.sh"), &[&before], b"").await?,
            Unsaved::Submitted(head) => format!("{head}\n\n").into_bytes(),
        };
        let (lines, _) = lines_and_pack(&output);
        let Some((commit, edited)) = lines.split_first() else { return Ok(()) };
        let edited =
            edited.iter().filter(|path| path.len() <= starling_core::limits::PATH_CHARS_MAX).cloned().collect();
        site.meter.books.lock().edited.insert(self.name.clone(), edited);
        let stamp = (node.stamp(&site.id, &file) + 1).max(u64::from(self.incarnation) << 32);
        ensure!(stamp >> 32 == u64::from(self.incarnation), "the worker has since saved newer work on another node");
        // First, so that a crash cannot make this clone look older than its own checkpoint.
        tokio::fs::write(self.place.join("stamp"), stamp.to_string()).await?;
        let commit = commit.clone();
        node.share_file(&site.id, file, stamp, output).await?;
        *self.saved.lock() = commit;
        Ok(())
    }

    /// Notes that the worker's git is being shown this main.
    pub fn offer(&self, main: Oid) {
        *self.offered.lock() = main;
    }

    /// Whether `HEAD` has this main among its ancestors. In a large team main has nearly always moved since the last
    /// fetch, and then no process is needed to tell.
    pub async fn contains(&self, main: Oid) -> bool {
        if *self.offered.lock() != main {
            return false;
        }
        let ask = self.sandbox.command("git").args(["merge-base", "--is-ancestor", &main.to_string(), "HEAD"]);
        ask.run(b"", SCRIPT_TIMEOUT, 0).await.is_ok_and(|output| output.success())
    }

    /// `HEAD`, and a pack of its objects that the node may lack.
    pub async fn head(&self) -> crate::Result<(Oid, Vec<u8>)> {
        let command = self.sandbox.shell(include_str!("scripts/submit.sh"));
        let output = command.run(b"", SCRIPT_TIMEOUT, SUBMISSION_BYTES_MAX).await.map_err(internal)?;
        let complaint = text::clip(&text::one_line(&String::from_utf8_lossy(&output.stderr)), COMPLAINT_CHARS_MAX);
        if output.exit.is_some_and(|exit| exit.code == DIRTY) {
            let hint =
                "Commit them (`git add -A && git commit`), or ignore or remove what does not belong; then submit.";
            return Err(Code::Conflict.because(format!("Your clone has uncommitted edits: {complaint}"), hint));
        }
        if output.dropped_bytes > 0 {
            let message = format!("Your commits are larger than {} MiB.", SUBMISSION_BYTES_MAX >> 20);
            return Err(Code::Invalid.because(message, "Take the large files out of them."));
        }
        let (lines, pack) = lines_and_pack(&output.stdout);
        let head = lines.first().and_then(|head| head.parse().ok()).filter(|_| output.success());
        let unreadable =
            || Code::Invalid.because(format!("Git cannot read your HEAD: {complaint}"), "Look at `git status`.");
        Ok((head.ok_or_else(unreadable)?, pack.to_vec()))
    }
}
