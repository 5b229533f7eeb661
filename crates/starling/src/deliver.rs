//! Bringing a run's main into the owner's repository as `starling/<run>`. Nothing else there is ever changed.

use std::{path::Path, process::Command};

use starling_api::Status;

use crate::{
    git::{Repository, output_of},
    home::Target,
};

/// The repository that the run was started from; for a run started elsewhere, the current one if it has the start.
pub fn repository_of(target: &Target, status: &Status) -> anyhow::Result<Repository> {
    let found = match &target.record {
        Some(record) => record.repository.is_dir().then(|| Repository { root: record.repository.clone() }),
        None => Repository::around(Path::new("."))?.filter(|here| here.ask(&["cat-file", "-e", &status.start]).is_ok()),
    };
    found.ok_or_else(|| anyhow::anyhow!("the run's repository is not here"))
}

/// Fetches `refspec` from the run.
pub fn fetch(target: &Target, repository: &Repository, refspec: &str) -> anyhow::Result<()> {
    let fetch = [
        "fetch",
        "--no-tags",
        "--no-write-fetch-head",
        "--no-recurse-submodules",
        "--no-auto-maintenance",
        "--no-prune",
    ];
    output_of(remote_command(target, repository, &fetch, refspec)).map(drop)
}

/// A git command that talks to the run. The token goes by environment, never by command line or into the config.
pub fn remote_command(target: &Target, repository: &Repository, arguments: &[&str], refs: &str) -> Command {
    let url = target.client.git_url(&target.id);
    let mut command = repository.command(&[arguments, &[&url, refs]].concat());
    let config =
        [("extraHeader", format!("Authorization: Bearer {}", target.client.token())), ("proxy", String::new())];
    command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_CONFIG_COUNT", config.len().to_string());
    for (index, (key, value)) in config.iter().enumerate() {
        command
            .env(format!("GIT_CONFIG_KEY_{index}"), format!("http.{url}.{key}"))
            .env(format!("GIT_CONFIG_VALUE_{index}"), value);
    }
    command.envs(target.authority.iter().map(|file| ("GIT_SSL_CAINFO", file)));
    command
}

/// Returns the branch's name. Git refuses if the owner has the branch checked out, or has committed to it.
pub fn deliver(target: &Target, status: &Status) -> anyhow::Result<String> {
    let (repository, branch) = (repository_of(target, status)?, format!("starling/{}", target.id));
    if repository.ask(&["merge-base", "--is-ancestor", &status.main, &format!("refs/heads/{branch}")]).is_err() {
        fetch(target, &repository, &format!("refs/heads/main:refs/heads/{branch}"))?;
    }
    Ok(branch)
}
