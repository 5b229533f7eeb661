//! The final acceptance command. It runs the team's code, so it gets a fresh checkout and a sandbox like a check's.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use starling_api::Report;
use starling_node::settings::Settings;
use starling_sandbox::{Policy, Sandbox};

use crate::{
    git::{Repository, output_of},
    home::Home,
    run::preflight,
};

/// The head and tail of the output that a failure shows.
const LOG_BYTES_MAX: usize = 16_000;
/// As the full suite, it may take this many times as long as the check.
const TIMEOUT_FACTOR: u32 = 8;

/// Runs the set-up and then `command` on the result, with the files of `hidden` laid over it. Returns a failure's log.
pub async fn judge(
    command: &str,
    hidden: Option<&Path>,
    repository: &Repository,
    report: &Report,
) -> anyhow::Result<Option<String>> {
    let settings: Settings = serde_json::from_value(report.made_with.settings.clone())?;
    let scratch = tempfile::Builder::new().prefix("starling-accept-").tempdir()?;
    let [tree, home, tmp, copies] = ["tree", "home", "tmp", "copies"].map(|name| scratch.path().join(name));
    for dir in [&tree, &copies] {
        fs::create_dir(dir)?;
    }
    for file in preflight::copied_files(repository, &settings.workspace.copy)? {
        let path = copies.join(&file.path);
        fs::create_dir_all(path.parent().unwrap_or(&copies))?;
        fs::write(&path, &file.bytes)?;
        fs::set_permissions(&path, PermissionsExt::from_mode(if file.executable { 0o700 } else { 0o600 }))?;
    }
    let layers: Vec<_> = [Ok(copies)].into_iter().chain(hidden.map(Path::canonicalize)).collect::<Result<_, _>>()?;
    check_out(&Repository { root: tree.clone() }, repository, &report.status.main, &layers)?;

    let policy = Policy {
        hidden: vec![Home::find()?.0, repository.root.clone()],
        ..Policy::new(std::env::current_exe()?, tree, home, tmp)
    };
    let sandbox = Sandbox::new(settings.confine(policy, Vec::new()))?;
    for script in settings.workspace.setup.as_deref().into_iter().chain([command]) {
        let timeout = settings.check.timeout.saturating_mul(TIMEOUT_FACTOR);
        let output = sandbox.shell(script).merge_stderr().run(b"", timeout, LOG_BYTES_MAX).await?;
        if !output.success() {
            let end = output.exit.map_or("ran out of time".into(), |exit| format!("exited with {}", exit.code));
            return Ok(Some(format!("{}`{script}` {end}.", String::from_utf8_lossy(&output.stdout))));
        }
    }
    Ok(None)
}

/// The layers go through git's index, so that no symlink of the team's can lead a file out of the checkout.
fn check_out(
    place: &Repository,
    source: &Repository,
    commit: &str,
    layers: &[std::path::PathBuf],
) -> anyhow::Result<()> {
    place.ask(&["init", "--quiet", "--template="])?;
    place.ask(&["fetch", "--quiet", "--depth=1", "--no-tags", &source.root.to_string_lossy(), commit])?;
    place.ask(&["update-ref", "HEAD", commit])?;
    place.ask(&["read-tree", commit])?;
    for layer in layers {
        let mut add = place.command(&["add", "--force", "--ignore-removal", "."]);
        add.current_dir(layer).env("GIT_DIR", place.root.join(".git")).env("GIT_WORK_TREE", layer);
        output_of(add)?;
    }
    place.ask(&["checkout-index", "--all", "--force"]).map(drop)
}
