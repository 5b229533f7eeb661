//! The owner's repository, through the `git` program.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::ensure;

use crate::refuse;

/// Git's hooks and aliases export these. They would turn a command meant for a scratch repository on the owner's.
const PLACE_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"];

#[derive(Clone)]
pub struct Repository {
    pub root: PathBuf,
}

impl Repository {
    /// The repository that `dir` is in, if any.
    pub fn around(dir: &Path) -> anyhow::Result<Option<Self>> {
        let asked =
            Self { root: dir.to_owned() }.command(&["rev-parse", "--show-toplevel"]).env("LC_ALL", "C").output();
        let output =
            asked.map_err(|error| refuse(format!("Cannot run git: {error}."), "Install git 2.38 or later."))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success() || complaint.contains("not a git repository"), "{}", complaint.trim());
        Ok(output
            .status
            .success()
            .then(|| Self { root: String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').into() }))
    }

    /// Makes `root` a repository whose one commit holds the directory `files`.
    pub fn start(root: &Path, files: &Path, message: &str) -> anyhow::Result<Self> {
        let (repository, files) = (Self { root: root.to_owned() }, format!("--work-tree={}", files.display()));
        let author = ["-c", "user.name=Starling", "-c", "user.email=starling@starling.invalid"];
        let commit = [&author[..], &["commit", "-q", "--allow-empty", "-m", message]].concat();
        for arguments in
            [&["init", "-q", "-b", "main"][..], &[&files, "add", "-A"], &commit, &["reset", "-q", "--hard"]]
        {
            let mut command = repository.command(arguments);
            // The owner's git settings must not sign, hook or filter it.
            command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
            output_of(command)?;
        }
        Ok(repository)
    }

    /// A command that leaves the index alone.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.arg("--no-optional-locks").args(arguments).current_dir(&self.root).stdin(Stdio::null());
        for name in PLACE_VARIABLES {
            command.env_remove(name);
        }
        command
    }

    /// What git prints, without the last line break; or its complaint.
    pub fn ask(&self, arguments: &[&str]) -> anyhow::Result<String> {
        output_of(self.command(arguments))
    }
}

/// Text for a command's standard input, from a file, so that no pipe can fill.
pub fn input(text: &str) -> anyhow::Result<std::fs::File> {
    let file = tempfile::tempfile()?;
    std::os::unix::fs::FileExt::write_all_at(&file, text.as_bytes(), 0)?;
    Ok(file)
}

pub fn output_of(mut command: Command) -> anyhow::Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}
