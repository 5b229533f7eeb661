//! A task: a directory with `starling.toml`, the first commit's files in `start/`, and tests in `hidden/`.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::{git::Repository, refuse, run::config};

const TESTS_MAX: usize = 10_000;

pub struct Task {
    pub dir: PathBuf,
    /// The directory's name, under which results are exported.
    pub id: String,
    /// Shell commands. Empty if the task is graded elsewhere.
    pub tests: Vec<String>,
}

impl Task {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        if !dir.join(config::FILE).is_file() || !dir.join("start").is_dir() {
            let hint = "A task is a directory with starling.toml and start/; see docs/experiments.md.";
            return Err(refuse(format!("{} is not a task.", dir.display()), hint));
        }
        let dir = dir.canonicalize()?;
        let id = dir.file_name().context("the task has no name")?.to_string_lossy().into();
        let (mut tests, list) = (Vec::new(), dir.join("hidden/tests.txt"));
        if dir.join("hidden").exists() {
            let text = config::read(&list)?;
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            tests = lines.map(str::to_owned).collect();
            if !(1..=TESTS_MAX).contains(&tests.len()) || text.contains(['\0', '\r']) {
                let message = format!("{} is not a list of 1 to {TESTS_MAX} tests.", list.display());
                return Err(refuse(message, "Write one shell command on each line, and save it as UTF-8."));
            }
        }
        Ok(Self { dir, id, tests })
    }

    /// Makes `root` a repository whose one commit holds `start/`, and returns the id of that commit's tree.
    pub fn start_repository(&self, root: &Path) -> anyhow::Result<String> {
        std::fs::create_dir_all(root)?;
        Repository::start(root, &self.dir.join("start"), "Start")?.ask(&["rev-parse", "HEAD^{tree}"])
    }

    /// The files in `scripted/`, which the scripted team lands one by one: each one's path and text.
    pub fn scripted_parts(&self) -> anyhow::Result<Vec<(String, String)>> {
        let unscripted = |error: std::io::Error| {
            refuse(format!("This task has no scripted solution: {error}."), "Leave out --scripted, or use examples/nl.")
        };
        let mut parts = Vec::new();
        for entry in std::fs::read_dir(self.dir.join("scripted")).map_err(unscripted)? {
            let entry = entry?;
            parts.push((entry.file_name().to_string_lossy().into(), config::read(&entry.path())?));
        }
        parts.sort();
        Ok(parts)
    }
}

/// A commit's files as a `.tar.gz` with no directory around them, as ProgramBench takes a submission.
pub fn archive(repository: &Repository, commit: &str) -> anyhow::Result<Vec<u8>> {
    // The team's own `.gitattributes` would leave files out, or change them. This file overrides it.
    let info = repository.root.join(".git/info");
    std::fs::create_dir_all(&info)?;
    std::fs::write(info.join("attributes"), "* -export-ignore -export-subst\n")?;
    let output = repository.command(&["archive", "--format=tar.gz", commit]).output()?;
    anyhow::ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}
