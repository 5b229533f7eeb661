//! One attempt: merge, check out, set up, run, and read the result.

use std::{
    fs::{self, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use starling_core::{
    queue::{Finding, Job, Purpose, Ran, Tests},
    *,
};
use starling_repo::{CommitInfo, Merger};
use starling_sandbox::{Output, Policy, Sandbox};
use tokio::sync::RwLock;

use super::{
    candidate::{CONFLICT_PATHS_MAX, Cargo, build, merge_next},
    excerpt::excerpt,
    junit,
};
use crate::{
    Node, blocking,
    files::File,
    objects::{git_id, oid},
    site::{Site, Tenant, open_sandbox},
    worker::furnish,
};

/// The head and tail of a check's output that are kept.
const LOG_BYTES_MAX: usize = 1 << 20;
const REPORT_BYTES_MAX: usize = 64 << 20;
const REGENERATED_BYTES_MAX: usize = 64 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// The full suite may take this many times as long as the check.
const FULL_TIMEOUT_FACTOR: u32 = 8;
/// The exit code of a shell whose command got SIGKILL, as from the kernel when memory runs out.
const KILLED: i32 = 137;

/// Where one attempt runs: a directory that it has to itself. Its ignored files, the build caches, stay for the next.
pub(crate) struct Bench {
    pub node: Arc<Node>,
    pub site: Arc<Site>,
    is_for_full_suite: bool,
    /// Shared by all benches, and held whole by a check that must run alone.
    floor: Arc<RwLock<()>>,
}

impl Bench {
    pub fn new(node: Arc<Node>, site: Arc<Site>, is_for_full_suite: bool, floor: Arc<RwLock<()>>) -> Self {
        Self { node, site, is_for_full_suite, floor }
    }

    pub async fn examine(&self, attempt: AttemptId) -> anyhow::Result<Finding> {
        let (job, cargo, undone, is_retry) = self
            .node
            .view(&self.site.id, |view| {
                let job = view.run.queue.attempts.get(&attempt)?.job.clone();
                let undone: Vec<Oid> =
                    view.run.queue.full.undone_at(job.height).filter(|_| job.purpose == Purpose::Full).collect();
                let is_retry =
                    matches!(job.changes[..], [only] if view.history.changes.get(only).is_ok_and(|log| log.checks > 0));
                Some((
                    job.clone(),
                    Cargo::of(view.run, &job.changes),
                    undone,
                    is_retry && job.purpose == Purpose::Screen,
                ))
            })?
            .context("the attempt was cancelled")?;
        let mut merger =
            self.node.merger(&self.site, cargo.iter().map(|cargo| cargo.head).chain([job.base]).collect()).await?;
        if job.purpose == Purpose::Regenerate {
            return self.regenerate(merger, &job, cargo.into_iter().next().context("nothing to regenerate")?).await;
        }
        let (base, purpose) = (job.base, job.purpose);
        let (merger, built) =
            blocking(move || build(&mut merger, purpose, base, &cargo, &undone).map(|built| (merger, built))).await?;
        let commit = match built {
            Ok(commit) => commit,
            Err((change, with_main, clash)) => return self.conflict(change, with_main, clash).await,
        };
        let tree = oid(merger.tree_of(git_id(commit))?);
        let (_, sandbox) = self.lay_out(merger, commit).await?;

        // On a shared network, two checks may have met on a port.
        let _floor = match is_retry && self.site.settings.lacks_private_network() {
            true => (Some(self.floor.write().await), None),
            false => (None, Some(self.floor.read().await)),
        };
        let check = &self.site.settings.check;
        let (command, timeout, report) = match job.purpose {
            Purpose::Full => (&check.full, check.timeout.saturating_mul(FULL_TIMEOUT_FACTOR), None),
            _ => (&check.command, check.timeout, check.report.as_deref()),
        };
        let began = Instant::now();
        let (output, mut preface) = self.execute(&sandbox, command.as_deref().unwrap_or(":"), report, timeout).await?;
        let (took, whole) =
            (began.elapsed().as_millis() as Millis, String::from_utf8_lossy(&output.stdout).into_owned());
        self.node.write_file(&self.site.id, &File::Log(attempt), 0, output.stdout).await?;
        let exit = match output.exit {
            Some(exit) if !exit.out_of_memory && exit.code != KILLED => exit,
            Some(_) => {
                return Ok(Finding::Unfinished {
                    why: "it was killed, as for lack of memory".into(),
                    log: excerpt(&whole),
                });
            }
            None => {
                let (what, timeout) =
                    if preface.is_empty() { ("it", timeout) } else { ("its set-up", furnish::SETUP_TIMEOUT) };
                let why = format!("{what} was still running after {}", humantime::format_duration(timeout));
                return Ok(Finding::Unfinished { why, log: excerpt(&whole) });
            }
        };
        let tests = match report {
            Some(path) => self
                .read_report(&sandbox, path)
                .await
                .map_err(|why| preface += &format!("No report at {path}: {why:#}\n"))
                .ok(),
            None => None,
        };
        let log = match excerpt(&whole) {
            _ if exit.success() && report.is_none() => String::new(),
            shown if shown.is_empty() => format!("{preface}It printed nothing, and exited with code {}.", exit.code),
            shown => preface + &shown,
        };
        Ok(Finding::Ran(Ran {
            tree,
            passed: exit.success() || starling_faults::planted("bug-all-pass"),
            tests,
            log,
            took,
            peak_memory_bytes: exit.peak_memory_bytes,
        }))
    }

    /// Runs the set-up and the check on a commit, for no attempt. Returns what [`Self::execute`] does.
    pub async fn rehearse(&self, commit: Oid) -> anyhow::Result<(Output, String)> {
        let (_, sandbox) = self.lay_out(self.node.merger(&self.site, vec![commit]).await?, commit).await?;
        let check = &self.site.settings.check;
        self.execute(&sandbox, check.command.as_deref().unwrap_or(":"), None, check.timeout).await
    }

    async fn conflict(&self, change: ChangeId, with_main: bool, mut clash: Clash) -> anyhow::Result<Finding> {
        clash.others = self.node.other_sides(&self.site, change, &clash.paths).await?;
        Ok(Finding::Conflict { change, with_main, clash })
    }

    /// Makes a free directory hold exactly this commit and the copied files.
    async fn lay_out(&self, merger: Merger, commit: Oid) -> anyhow::Result<(Merger, Sandbox)> {
        // The full suite has a directory of its own, since its build cache differs.
        let (node, site, first) = (self.node.clone(), self.site.clone(), usize::from(!self.is_for_full_suite));
        // This goes on even if the attempt is cancelled.
        let busy = site.occupy();
        let laid_out = blocking(move || {
            let _busy = busy;
            let (place, lock) = lock_free_place(&site.dir.join("runners"), first)?;
            let policy = Policy { lock: Some(Arc::new(lock)), ..node.policy(&site, &place, Tenant::Check)? };
            let _ = crate::remove_tree(&policy.tmp);
            merger.checkout(git_id(commit), &policy.dir, &place.join("checkout"))?;
            anyhow::Ok((merger, policy))
        });
        let (merger, policy) = laid_out.await?;
        let sandbox = open_sandbox(policy).await?;
        furnish::copy_files(&sandbox, &self.node.copies(&self.site).await?).await?;
        Ok((merger, sandbox))
    }

    /// Runs the set-up if it is due, then the command. Returns the output of whichever ran last, and a line to say which.
    async fn execute(
        &self,
        sandbox: &Sandbox,
        command: &str,
        report: Option<&str>,
        timeout: Duration,
    ) -> anyhow::Result<(Output, String)> {
        if let Some(path) = report {
            // One left by an earlier check, or committed with the change, must not count.
            sandbox.command("rm").args(["-f", "--", path]).run(b"", READ_TIMEOUT, 0).await?;
        }
        match furnish::set_up(sandbox, &self.site.settings).await? {
            Some(failed) => Ok((failed, "The set-up command failed:\n".into())),
            None => Ok((sandbox.shell(command).merge_stderr().run(b"", timeout, LOG_BYTES_MAX).await?, String::new())),
        }
    }

    async fn read_report(&self, sandbox: &Sandbox, path: &str) -> anyhow::Result<Tests> {
        let xml = read(sandbox, path, REPORT_BYTES_MAX).await?;
        let results = blocking(move || junit::parse(&String::from_utf8_lossy(&xml))).await?;
        Ok(self.node.view(&self.site.id, |view| view.run.queue.ratchet.pack(results))?)
    }

    /// Merges main into the change, with the conflicted files written anew by their commands.
    async fn regenerate(&self, mut merger: Merger, job: &Job, cargo: Cargo) -> anyhow::Result<Finding> {
        let (main, head, change) = (job.base, cargo.head, cargo.change);
        let info = CommitInfo {
            message: format!("Merge main into change {change}, regenerating files\n"),
            ..cargo.info.clone()
        };
        let parents = [git_id(head), git_id(main)];
        let draft_info = info.clone();
        let (merger, draft) = blocking(move || -> anyhow::Result<_> {
            let Err(clash) = merge_next(&mut merger, main, &cargo)? else { return Ok((merger, None)) };
            let tree = merger.tree_keeping_onto(git_id(main), git_id(head))?;
            let draft = merger.commit_with_files(tree, &[], &parents, &draft_info)?;
            Ok((merger, Some((clash, tree, oid(draft)))))
        })
        .await?;
        let Some((clash, tree, draft)) = draft else { return Ok(Finding::Regenerated(head)) };
        if clash.paths.len() >= CONFLICT_PATHS_MAX {
            // The list is cut off, and the draft has main's side of the rest.
            return self.conflict(change, true, clash).await;
        }
        let (mut merger, sandbox) = self.lay_out(merger, draft).await?;
        let mut files = Vec::new();
        for path in &clash.paths {
            let applies = |pattern: &String| PathSet::new(vec![pattern.clone()]).is_ok_and(|set| set.matches(path));
            let rule = self.site.settings.queue.regenerate.iter().find(|(pattern, _)| applies(pattern));
            let Some((_, command)) = rule else { return self.conflict(change, true, clash).await };
            let output =
                sandbox.shell(command).merge_stderr().run(b"", self.site.settings.check.timeout, LOG_BYTES_MAX).await?;
            match read(&sandbox, path, REGENERATED_BYTES_MAX).await {
                Ok(bytes) if output.success() => files.push((path.clone(), bytes)),
                _ => {
                    let hunks = format!(
                        "`{command}` did not write {path}:\n{}",
                        excerpt(&String::from_utf8_lossy(&output.stdout))
                    );
                    return self.conflict(change, true, Clash { hunks, ..clash.clone() }).await;
                }
            }
        }
        let made = blocking(move || {
            merger.commit_with_files(tree, &files, &parents, &info).and_then(|made| merger.persist().map(|()| made))
        });
        let made = oid(made.await?);
        self.node.spread(&self.site.id, vec![made]).await?;
        Ok(Finding::Regenerated(made))
    }
}

/// The lowest free one, so that few build caches are kept warm. A check that was cancelled, or whose node died, keeps
/// its lock until its last process has ended.
fn lock_free_place(dir: &Path, mut number: usize) -> io::Result<(PathBuf, fs::File)> {
    loop {
        let place = dir.join(number.to_string());
        fs::create_dir_all(&place)?;
        let lock = fs::File::options().create(true).append(true).open(place.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => return Ok((place, lock)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

/// Reads a file from inside the sandbox, where a symlink leads nowhere that the check could not go.
async fn read(sandbox: &Sandbox, path: &str, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let output = sandbox
        .command("head")
        .args(["-c", &(max_bytes + 1).to_string(), "--", path])
        .run(b"", READ_TIMEOUT, max_bytes)
        .await?;
    anyhow::ensure!(output.success(), "the file was not written");
    anyhow::ensure!(output.dropped_bytes == 0, "the file is larger than {} MiB", max_bytes >> 20);
    Ok(output.stdout)
}
