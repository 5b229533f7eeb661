//! Making a clone or a checkout ready to work in, from inside its sandbox.

use std::time::Duration;

use starling_api::CopiedFile;
use starling_sandbox::{Output, Sandbox};

use super::workspace::script;
use crate::settings::Settings;

pub(crate) const SETUP_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const SETUP_LOG_BYTES_MAX: usize = 1 << 20;

pub(crate) async fn copy_files(sandbox: &Sandbox, files: &[CopiedFile]) -> anyhow::Result<()> {
    for file in files {
        let mode = if file.executable { "700" } else { "600" };
        script(sandbox, include_str!("scripts/copy.sh"), &[&file.path, mode], &file.bytes).await?;
    }
    Ok(())
}

/// Runs `[workspace] setup` unless it has run for these lock files. Returns its output if it failed.
pub(crate) async fn set_up(sandbox: &Sandbox, settings: &Settings) -> anyhow::Result<Option<Output>> {
    let Some(setup) = &settings.workspace.setup else { return Ok(None) };
    let command = sandbox.shell(include_str!("scripts/setup.sh")).args(["setup", setup]).merge_stderr();
    Ok(Some(command.run(b"", SETUP_TIMEOUT, SETUP_LOG_BYTES_MAX).await?).filter(|output| !output.success()))
}
