//! `starling doctor`.

use anyhow::Result;
use serde_json::Value;
use starling_lab::rig::{Rig, stage::Stage};

use crate::STARLING;

const BUILTIN: [&str; 5] = ["doctor", "--agent", "builtin", "--model", "scripted"];

#[tokio::test]
async fn the_doctor_tries_everything_on_every_node_and_leaves_nothing() -> Result<()> {
    let stage = Stage::on(Rig::with(STARLING, &[("README", "")]).await?).await?;
    stage.rig.starling(&["cluster", "up", "--local", "3"]).await?;
    let report: Value =
        stage.rig.json(&[&BUILTIN[..], &["--check", "cat README", "--cluster", "local"]].concat()).await?;
    for node in 0..3 {
        let findings = report["nodes"][node]["findings"].as_array().cloned().unwrap_or_default();
        let passed: Vec<_> =
            findings.iter().filter(|found| found["grade"] == "ok").map(|found| &found["topic"]).collect();
        assert_eq!(passed, ["git", "sandbox", "limits", "agent", "key", "check", "capacity"], "{report}");
    }
    assert_eq!(stage.model.requests(), 3);
    assert!(stage.rig.attempt(&["status", "--cluster", "local"]).await?.complaint()?.contains("has no run"));
    Ok(())
}

#[tokio::test]
async fn the_doctor_names_every_fault_at_once() -> Result<()> {
    let settings = "roles = [{ name = 'a' }, { name = 'b', agent = 'mine' }]\nagents.mine.acp = ['no-such-agent']";
    let rig = Rig::with(STARLING, &[(".gitignore", ".env"), ("starling.toml", settings)]).await?;
    rig.repo.write(&[(".env", "only in the owner's tree")])?;
    let mut stage = Stage::on(rig).await?;
    stage.set_keys("");
    let ran = stage.rig.attempt(&[&BUILTIN[..], &["--check", "cat .env"]].concat()).await?;
    for fault in ["OPENAI_API_KEY is not set", "needs the program no-such-agent", "`cat .env` fails", "No such file"] {
        assert!(!ran.success && ran.stdout.contains(fault), "no {fault:?} in {ran:?}");
    }
    let refusing = axum::Router::new().fallback(async || axum::http::StatusCode::UNAUTHORIZED);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    stage.rig.env.insert("OPENAI_BASE_URL".into(), format!("http://{}", listener.local_addr()?));
    tokio::spawn(axum::serve(listener, refusing).into_future());
    stage.set_keys("a-revoked-key");
    assert!(stage.rig.attempt(&BUILTIN).await?.stdout.contains("FAIL  key       openai refuses the key"));
    assert_eq!((stage.rig.nodes(), stage.rig.state().read_dir()?.count()), (vec![], 0));
    Ok(())
}

#[tokio::test]
async fn the_doctor_works_outside_a_repository() -> Result<()> {
    let stage = Stage::on(Rig::empty(STARLING)?).await?;
    let said = stage.rig.starling(&BUILTIN).await?;
    assert!(said.contains("openai answers as scripted") && said.ends_with("Ready to run."), "{said}");
    assert_eq!(stage.rig.repo.path.read_dir()?.count(), 0);
    Ok(())
}
