//! Runs the `git` program, cut off from the host's configuration, attributes and hooks.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;

use crate::{Error, Result};

/// Given a bare name and an environment of its own, `Command` forks, at a cost that grows with the node's memory.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| which::which("git").unwrap_or_else(|_| "git".into()));

/// Creates the least that git accepts as a repository. What is already there stays.
pub fn init(git_dir: &Path) -> Result<()> {
    fs::create_dir_all(git_dir.join("objects/pack"))?;
    fs::create_dir_all(git_dir.join("objects/info"))?;
    fs::create_dir_all(git_dir.join("refs/heads"))?;
    fs::write(git_dir.join("HEAD"), "ref: refs/heads/main\n")?;
    Ok(())
}

/// A git command on the bare repository `git_dir`, with all three streams piped.
pub fn command(git_dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(&*PROGRAM);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1"), ("LC_ALL", "C")])
        .env("GIT_DIR", git_dir)
        .current_dir(git_dir)
        .arg("--bare")
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().map_err(|error| Error::Git(format!("cannot run git ({error}); install git 2.38 or later")))
}

/// Runs a command to its end, streaming `input` to it. The exit status is the caller's to judge.
pub fn run(command: &mut Command, mut input: impl Read) -> Result<Output> {
    let mut child = spawn(command)?;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| child.wait_with_output());
        let fed = io::copy(&mut input, &mut stdin);
        drop(stdin);
        let output = waiter.join().expect("waiting does not panic")?;
        match fed {
            // When git stops reading, its own message says why.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(output),
        }
    })
}

/// The error for a command that ended badly.
pub fn failure(subcommand: &str, output: &Output) -> Error {
    Error::Git(format!("git {subcommand} failed ({}): {}", output.status, complaint(output)))
}

/// The first lines that a command wrote to its error stream, as one line.
pub fn complaint(output: &Output) -> String {
    const LINES_MAX: usize = 3;
    String::from_utf8_lossy(&output.stderr).lines().take(LINES_MAX).collect::<Vec<_>>().join("; ")
}
