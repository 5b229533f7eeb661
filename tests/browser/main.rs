//! The dashboard in Chromium, on live runs with a scripted model.
//!
//! Needs `chromium`, `node` and `script` on the PATH, and `npm ci` in this directory. The steps are in `*.test.js`.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use starling_lab::{
    model::{Conversation, ScriptedModel, Step},
    rig::{PATIENCE, Rig},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

const STARLING: &str = env!("CARGO_BIN_EXE_starling-under-test");

/// Markup and a terminal escape. The check prints it, and w1 writes it wherever it can.
const HOSTILE: &str = "<img src=x onerror=alert(1)>\u{1b}[31m";

/// w1 asks the owner a question and submits a change to a protected file.
const OPENING: &str = r#"[ "$STARLING_WORKER" = w1 ] || exit 0
text=$(cat hostile) && echo "$text"
starling tool board_write --type FACT --text "the lexer is fine"
starling tool board_write --type FAIL --text "the parser chokes on $text" --detail "$text"
starling tool claim --scope "$text"
starling tool issue --action open --title "$text" --text "$text"
starling tool send --to owner --text "May I? $text"
git checkout -qb '<img/src=x>' && git branch --show-current
echo "$text" > LICENSE && git add -A && git commit -qm Relicense
starling tool submit --summary "Relicense $text" --evidence "It prints $text""#;

const GREETING: &str =
    "echo hello > greeting && git add -A && git commit -qm Greet && starling tool submit --summary 'Add a greeting'";

fn script(conversation: &Conversation) -> Step {
    match conversation.last_result() {
        _ if conversation.news().contains("Please greet") => Step::Shell(GREETING.into()),
        None => Step::Shell(OPENING.into()),
        Some(_) => Step::Tool { name: "wait".into(), args: json!({ "seconds": 50 }) },
    }
}

async fn browse(rig: &Rig, steps: &str, link: &str) -> Result<()> {
    let mut node = rig.repo.command("node", &[&format!("{}/browser/{steps}", env!("CARGO_MANIFEST_DIR"))]);
    let ended = node.env("DASHBOARD", link).status().await.context("cannot run node")?;
    anyhow::ensure!(ended.success(), "a step in the browser failed: see above");
    Ok(())
}

#[tokio::test]
async fn on_a_terminal_the_demo_keeps_its_dashboard_open_until_ctrl_c() -> Result<()> {
    let rig = Rig::empty(STARLING)?;
    let mut terminal =
        rig.repo.command("script", &["--quiet", "--return", "--command", "exec \"$STARLING\" demo", "/dev/null"]);
    let mut demo =
        terminal.envs(&rig.env).env("STARLING", STARLING).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut keys, mut lines) =
        (demo.stdin.take().context("no pipe")?, BufReader::new(demo.stdout.take().context("no pipe")?).lines());
    let mut after = async |words: &str| loop {
        let line = timeout(PATIENCE, lines.next_line()).await??.with_context(|| format!("it never said {words:?}"))?;
        if let Some((_, rest)) = line.split_once(words) {
            return anyhow::Ok(rest.trim().to_owned());
        }
    };
    let link = after("Dashboard: ").await?;
    let (watched, kept) = tokio::join!(browse(&rig, "demo.test.js", &link), after("until Ctrl-C: "));
    assert_eq!(watched.and(kept)?, link);
    assert!(demo.try_wait()?.is_none());
    keys.write_all(b"\x03").await?;
    assert!(timeout(PATIENCE, demo.wait()).await??.success());
    Ok(())
}

#[tokio::test]
async fn the_owner_watches_and_steers_a_live_run_in_chromium() -> Result<()> {
    let model = ScriptedModel::start(script).await?;
    let rig = Rig::with(STARLING, &[("hostile", HOSTILE)]).await?;
    let settings = format!(
        "team = {{ workers = 2, agent = 'builtin', model = 'scripted' }}\nproviders.scripted.url = '{}/v1'\n\
         check.command = 'cat hostile'\nqueue.protected = ['LICENSE']",
        model.url()
    );
    rig.start(&settings, &[]).await?;
    let status: Value = rig.json(&["status"]).await?;
    browse(&rig, "dashboard.test.js", status["dashboard"].as_str().context("no link")?).await?;
    let status = rig.status().await?;
    assert_eq!((status.changes.landed, status.reason.as_deref()), (2, Some("stopped")));
    Ok(())
}
