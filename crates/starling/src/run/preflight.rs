//! What can be found wrong before a node starts, and so before any money is spent.

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use rustix::process::{Resource, getrlimit};
use starling_api::CopiedFile;
use starling_node::settings::{Settings, Subscription};

use crate::{git::Repository, refuse};

const COPIED_FILES_MAX: usize = 200;
const COPIED_BYTES_MAX: u64 = 16 << 20;
const EDITS_LISTED_MAX: usize = 5;

/// The repository around the current directory. An empty directory is to become one.
pub fn repository() -> anyhow::Result<(Repository, bool)> {
    let here = std::env::current_dir()?;
    if let Some(repository) = Repository::around(&here)? {
        return Ok((repository, true));
    }
    if std::fs::read_dir(&here)?.flatten().any(|entry| entry.file_name() != super::config::FILE) {
        let hint = "Run `git init && git add -A && git commit -m Start`, or start in an empty directory.";
        return Err(refuse(format!("{} is not in a git repository.", here.display()), hint));
    }
    Ok((Repository { root: here }, false))
}

/// The commit to start from; none if the repository has none yet.
pub fn start_commit(repository: &Repository, from: Option<&str>, as_snapshot: bool) -> anyhow::Result<Option<String>> {
    let revision = format!("{}^{{commit}}", from.unwrap_or("HEAD"));
    let commit = match (repository.ask(&["rev-parse", "--quiet", "--verify", "--end-of-options", &revision]), from) {
        (Ok(commit), _) => commit,
        (Err(_), None) => return Ok(None),
        (Err(_), Some(from)) => {
            return Err(refuse(format!("There is no branch or commit {from}."), "`git branch --all` lists them."));
        }
    };
    if !as_snapshot && repository.ask(&["rev-parse", "--is-shallow-repository"])? == "true" {
        return Err(refuse(
            "This is a shallow clone, and merges need the history.",
            "Run `git fetch --unshallow`, or start with --snapshot.",
        ));
    }
    if repository.ask(&["cat-file", "-e", &format!("{commit}:.gitmodules")]).is_ok() {
        let submodules = repository
            .ask(&["config", "--blob", &format!("{commit}:.gitmodules"), "--get-regexp", r"\.path$"])
            .unwrap_or_default();
        if let Some((_, path)) = submodules.lines().find_map(|line| line.split_once(".path ")) {
            return Err(refuse(
                format!("{path} is a submodule, which workers' clones would lack."),
                "Start from a branch that has its files committed instead.",
            ));
        }
    }
    if let Ok(found) =
        repository.ask(&["grep", "-l", "-E", "^[^#].*filter=lfs", &commit, "--", ":(glob)**/.gitattributes"])
    {
        let file = found.lines().find_map(|line| line.split_once(':')).map_or(&*found, |(_, file)| file);
        return Err(refuse(
            format!("{file} uses Git LFS, whose files workers' clones would lack."),
            "Start from a branch made with `git lfs migrate export`.",
        ));
    }
    Ok(Some(commit))
}

/// Refuses an agent that is a file in the repository, if workers' clones would lack it.
pub fn own_programs(repository: &Repository, commit: Option<&str>, settings: &Settings) -> anyhow::Result<()> {
    // Set-up may make the program, and `copy` may bring it.
    if settings.workspace.setup.is_some() || !settings.workspace.copy.is_empty() {
        return Ok(());
    }
    for agent in settings.assignments().iter().map(|assignment| assignment.agent) {
        let is_committed = |path: &str| {
            commit.is_some_and(|commit| repository.ask(&["cat-file", "-e", &format!("{commit}:./{path}")]).is_ok())
        };
        if let Some(path) = settings.preset(agent)?.program().filter(|p| p.contains('/') && !p.starts_with('/'))
            && !is_committed(path)
        {
            let message =
                format!("The agent {agent} runs {path}, which is not in the commit that the run starts from.");
            return Err(refuse(message, "Commit it, or give its absolute path."));
        }
    }
    Ok(())
}

/// A warning about work that the team will not see, apart from the run's own settings.
pub fn uncommitted(
    repository: &Repository,
    settings_files: &[PathBuf],
    copied: &[CopiedFile],
) -> anyhow::Result<Option<String>> {
    let listing = repository.ask(&["status", "--porcelain", "-z", "--no-renames"])?;
    let paths = listing.split('\0').filter_map(|entry| entry.get(3..));
    let is_sent = |path: &str| {
        settings_files.iter().any(|source| repository.root.join(path).starts_with(source))
            || copied.iter().any(|file| file.path == path)
    };
    let edits: Vec<&str> = paths.filter(|path| !is_sent(path)).collect();
    let more = if edits.len() > EDITS_LISTED_MAX {
        format!(" and {} more", edits.len() - EDITS_LISTED_MAX)
    } else {
        String::new()
    };
    let listed = edits[..edits.len().min(EDITS_LISTED_MAX)].join(", ");
    Ok((!edits.is_empty()).then(|| {
        format!("The team will not see your uncommitted work in {listed}{more}. Commit it first if it matters.")
    }))
}

/// Each provider's key, and each subscription's token under its variable's name, from the environment.
/// A cluster's nodes may have their own.
pub fn keys(settings: &Settings, on_cluster: bool) -> anyhow::Result<BTreeMap<String, String>> {
    let mut keys = BTreeMap::new();
    for (name, provider) in &settings.providers {
        let Some(variable) = &provider.key_env else { continue };
        let is_used = settings.assignments().iter().any(|assignment| assignment.provider == Some(name));
        match std::env::var(variable).ok().filter(|key| !key.trim().is_empty()) {
            Some(key) => drop(keys.insert(name.clone(), settings.connect(name, Some(&key)).map(|_| key)?)),
            None if on_cluster || !is_used => {}
            None => {
                let user = settings.assignments().into_iter().find(|assignment| assignment.provider == Some(name));
                let login = user.and_then(|user| settings.preset(user.agent).ok()?.subscription);
                let or =
                    login.map(|login| format!(" Or, on a subscription: {}", how_to_log_in(&login))).unwrap_or_default();
                let hint = format!(
                    "Run `export {variable}=...`.{or} For a local model, see docs/agents.md. `starling demo` needs no key."
                );
                return Err(refuse(format!("There is no key for the provider {name}: {variable} is not set."), hint));
            }
        }
    }
    for (agent, login) in settings.subscriptions() {
        match std::env::var(&login.token_env).ok().filter(|token| !token.trim().is_empty()) {
            Some(token) => drop(keys.insert(login.token_env, token.trim().to_owned())),
            None if on_cluster => {}
            None => {
                let message = format!("There is no subscription token for {agent}: {} is not set.", login.token_env);
                return Err(refuse(message, format!("To log in: {}", how_to_log_in(&login))));
            }
        }
    }
    Ok(keys)
}

fn how_to_log_in(Subscription { token_env, how, .. }: &Subscription) -> String {
    format!("{}, then `export {token_env}=...`.", if how.is_empty() { "get a token" } else { how })
}

/// What the owner gives up for each agent on a subscription.
pub fn subscription_notes(settings: &Settings) -> Vec<String> {
    let note = |(agent, login): (&str, Subscription)| {
        format!(
            "{agent} works on your subscription ({}), past the gateway. Its workers can read that token. The time cap \
             holds; tokens count only as it reports them, when a turn ends.",
            login.token_env
        )
    };
    settings.subscriptions().into_iter().map(note).collect()
}

/// Checks that this machine can run the team, and returns what the owner should know of its limits.
pub fn this_machine(settings: &Settings) -> anyhow::Result<Vec<String>> {
    settings.assignments().iter().try_for_each(|assignment| settings.require_agent(assignment.agent))?;
    let mut limits: Vec<String> = settings.sandbox_gaps()?.into_iter().map(str::to_owned).collect();
    // A node raises its own limit, but only as far as the hard one.
    let fit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX) / starling_node::DESCRIPTORS_PER_WORKER;
    if fit < u64::from(settings.workers()) {
        limits.push(format!("The limit on open files is enough for about {fit} workers. Raise `ulimit -Hn`."));
    }
    Ok(limits)
}

/// Reads what `[workspace] copy` names.
pub fn copied_files(repository: &Repository, names: &[String]) -> anyhow::Result<Vec<CopiedFile>> {
    let (mut files, mut bytes, mut pending) = (Vec::new(), 0, Vec::new());
    for name in names {
        let parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
        let path: PathBuf = parts.clone().collect();
        if name.contains('\n')
            || path.as_os_str().is_empty()
            || parts.into_iter().any(|part| !matches!(part, Component::Normal(part) if part != ".git"))
        {
            return Err(refuse(
                format!("`copy` names {name:?}, which is not inside the working tree."),
                "Give a path from its root.",
            ));
        }
        if repository
            .ask(&["ls-files", "--", &format!(":(literal){}", path.display())])
            .is_ok_and(|tracked| !tracked.is_empty())
        {
            return Err(refuse(format!("`copy` names {name}, which is in git already."), "List only ignored files."));
        }
        pending.push(path);
    }
    while let Some(path) = pending.pop() {
        let full = repository.root.join(&path);
        let unreadable = |error: std::io::Error| {
            refuse(format!("Cannot copy {}: {error}.", path.display()), "Make it, or take it out of `copy`.")
        };
        let metadata = std::fs::metadata(&full).map_err(unreadable)?;
        if metadata.is_dir() {
            pending.extend(
                std::fs::read_dir(&full).map_err(unreadable)?.flatten().map(|entry| path.join(entry.file_name())),
            );
        } else {
            bytes += metadata.len();
        }
        if files.len() + pending.len() > COPIED_FILES_MAX || bytes > COPIED_BYTES_MAX {
            let message = format!("`copy` names more than {COPIED_FILES_MAX} files or {} MiB.", COPIED_BYTES_MAX >> 20);
            return Err(refuse(message, "Have `setup` make them, or grant their place with `read` under [sandbox]."));
        }
        if metadata.is_file() {
            let (executable, bytes) =
                (metadata.permissions().mode() & 0o100 != 0, std::fs::read(&full).map_err(unreadable)?);
            files.push(CopiedFile { path: path.to_string_lossy().into(), executable, bytes });
        }
    }
    Ok(files)
}
