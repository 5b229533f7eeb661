//! The built-in loop's pass of the agents' contract, and teams, budgets and provider trouble.

#[path = "../agents/contract.rs"]
mod contract;

use std::time::Duration;

use anyhow::Result;
use contract::{Subject, assert_metered_exactly};
use serde_json::json;
use starling_lab::{
    model::{SIDE_REPLY, Step},
    rig::{
        Ran,
        stage::{Stage, land, shell, tool},
    },
};

const BUILTIN: Subject = Subject { agent: "builtin", model: "scripted", has_hook: true, path: None };
const ONE_WORKER: &str = "team = { workers = 1, agent = 'builtin', model = 'scripted' }\n";

async fn stage() -> Result<Stage> {
    BUILTIN.stage(&[("README", "")]).await
}

fn chatter() -> impl Iterator<Item = Step> {
    (0..300).map(|_| tool("board_read", json!({})))
}

#[tokio::test]
async fn promise_6_the_built_in_loop_hears_a_message_mid_turn_and_lands_despite_provider_errors() -> Result<()> {
    BUILTIN.lands_despite_provider_errors_and_hears_a_message_mid_turn().await
}

#[tokio::test]
async fn the_built_in_loop_resumes_after_kill_9() -> Result<()> {
    BUILTIN.resumes_after_kill_9().await
}

#[tokio::test]
async fn promise_7_the_built_in_loop_stops_on_a_bad_key_and_at_the_budget() -> Result<()> {
    BUILTIN.stops_on_a_bad_key_and_at_the_budget().await
}

#[tokio::test]
async fn one_team_mixes_agents_models_and_wire_formats() -> Result<()> {
    let stage = stage().await?;
    let settings = format!(
        r#"
        team.agent = "builtin"
        roles = [
            {{ name = "a", model = "claude-scripted", effort = "high" }},
            {{ name = "b", model = "chat", provider = "openai" }},
            {{ name = "c", model = "responses", provider = "other" }},
            {{ name = "d", agent = "mine" }},
        ]
        providers.openai = {{}}
        providers.other = {{ api = "responses", url = "{}", key_env = "OPENAI_API_KEY" }}
        agents.mine.command = ["sh", "-c", "touch w4 && git add -A && git commit -qm w4 && starling tool submit --summary w4; starling tool done"]
        "#,
        stage.model.url()
    );
    ["w1", "w2", "w3"].iter().for_each(|worker| stage.cue(worker, land(worker)));
    stage.rig.start(&settings, &[]).await?;
    let status = stage.stopped("complete").await?;
    assert_eq!(status.changes.landed, 4);
    let models = status.spend.models.iter().map(|(model, usage)| (&**model, usage.tokens)).collect::<Vec<_>>();
    let used = |worker: usize| status.workers[worker].usage.tokens;
    assert_eq!(models, [("chat", used(1)), ("claude-scripted", used(0)), ("responses", used(2))]);
    assert_metered_exactly(&stage, &status);
    Ok(())
}

#[tokio::test]
async fn an_agent_without_a_provider_does_not_get_its_neighbours() -> Result<()> {
    let stage = stage().await?;
    let settings = r#"
        team = { agent = "builtin", model = "scripted" }
        roles = [{ name = "a" }, { name = "b", agent = "mine" }]
        agents.mine.command = ["sh", "-c", "starling tool done"]
        "#;
    stage.rig.start(settings, &[]).await?;
    let report: starling_api::Report = stage.rig.json(&["report"]).await?;
    let roles = &report.made_with.settings["roles"];
    assert_eq!((roles[0]["provider"].as_str(), roles[1]["provider"].as_str()), (Some("openai"), None));
    Ok(())
}

#[tokio::test]
async fn a_dollar_cap_needs_a_price_and_then_holds() -> Result<()> {
    let stage = stage().await?;
    let refused =
        stage.rig.attempt(&["run", "Go.", "--agent", "builtin", "--model", "scripted", "--budget", "$1"]).await?;
    assert!(refused.complaint()?.contains(r#"[prices."scripted"]"#));
    assert_eq!(stage.model.requests(), 0);

    stage.cue("w1", chatter());
    let prices = "prices.scripted = { input = 20, cached = 2, output = 100 }";
    stage.rig.start(&format!("{ONE_WORKER}{prices}"), &["--budget", "$1"]).await?;
    let (dollars, served) = (stage.stopped("budget").await?.spend.usage.dollars, stage.model.usage());
    let due = served.input * 20 + served.cached * 2 + (served.output + served.reasoning) * 100;
    assert_eq!((dollars * 1e6).round() as u64, due);
    assert!((1.0..1.1).contains(&dollars), "{dollars}");
    Ok(())
}

#[tokio::test]
async fn promise_7_scaling_starts_no_worker_that_a_dollar_cap_cannot_count() -> Result<()> {
    let stage = stage().await?;
    let refusal = async || stage.rig.attempt(&["scale", "1"]).await?.complaint();
    stage.rig.start(ONE_WORKER, &["--workers", "0", "--budget", "$1"]).await?;
    assert!(refusal().await?.contains("A dollar cap cannot be enforced"));
    stage.rig.start(crate::GUESTS_ONLY, &[]).await?;
    assert!(refusal().await?.contains("names no agent"));
    assert_eq!(stage.model.requests(), 0);
    Ok(())
}

#[tokio::test]
async fn a_worker_is_stopped_at_its_own_budget_while_its_peer_goes_on() -> Result<()> {
    let stage = stage().await?;
    stage.cue("w1", chatter());
    stage.cue("w2", land("b.txt"));
    stage.rig.start(&format!("{ONE_WORKER}budget.worker.tokens = '100k'"), &["--workers", "2"]).await?;
    let status = stage.stopped("worker_budget").await?;
    assert_eq!((&*status.workers[0].state, &*status.workers[1].state, status.changes.landed), ("spent", "done", 1));
    assert!((100_000..112_000).contains(&status.workers[0].usage.tokens), "{status:?}");

    stage.recue("w1", land("a.txt"));
    stage.rig.starling(&["resume", "--detach", "--each", "--budget", "1M"]).await?;
    assert_eq!(stage.stopped("complete").await?.changes.landed, 2);
    Ok(())
}

#[tokio::test]
async fn a_usage_limit_parks_a_worker_with_its_claim_until_it_resets() -> Result<()> {
    let stage = stage().await?;
    let limit =
        Step::Fail { status: 429, retry_after: Some(Duration::from_secs(5)), message: "usage_limit_reached".into() };
    stage.cue("w1", [tool("claim", json!({ "scope": "the parser" })), limit, tool("context", json!({}))]);
    stage.cue("w1", land("a.txt"));
    stage.rig.start("team = { workers = 1, agent = 'builtin', model = 'scripted', claim_lease = '4s' }", &[]).await?;
    let status = stage.stopped("complete").await?;
    std::assert_matches!(&status.alerts[..], [only] if only.contains("usage limit"));
    assert!(status.spend.seconds >= 5.0 && status.changes.landed == 1, "{status:?}");
    assert!(stage.requests("w1")[3].news().contains("Your claims:\nn1 w1: the parser"));
    Ok(())
}

#[tokio::test]
async fn a_context_overflow_compacts_and_retries() -> Result<()> {
    let stage = stage().await?;
    let overflow = Step::Fail { status: 400, retry_after: None, message: "context_length_exceeded".into() };
    stage.cue("w1", [shell("echo $((6 * 7))-old"), tool("claim", json!({ "scope": "the parser" })), overflow]);
    stage.cue("w1", land("a.txt"));
    stage.rig.start(ONE_WORKER, &[]).await?;
    let status = stage.stopped("complete").await?;
    assert_eq!((status.changes.landed, status.workers[0].restarts), (1, 0));
    let retry = &stage.requests("w1")[3];
    assert!(retry.contains(SIDE_REPLY) && retry.contains("w1: the parser") && !retry.contains("42-old"));
    Ok(())
}

#[tokio::test]
async fn a_subscription_token_reaches_the_agent_and_neither_the_check_nor_the_disk() -> Result<()> {
    const TOKEN: &str = "dummy-login-token";
    let mut stage = stage().await?;
    let settings = r#"
        team = { workers = 1, agent = "mine" }
        check.command = '[ -z "$MY_LOGIN" ]'
        [agents.mine]
        api = "anthropic"
        subscription = { token_env = "MY_LOGIN", how = "ask me" }
        command = ["sh", "-c", "echo ${% raw %}{#MY_LOGIN}{% endraw %} $ANTHROPIC_BASE_URL >seen && git add -A && git commit -qm seen && starling tool submit --summary seen; starling tool done"]
        "#;
    stage.rig.repo.commit("Settings", &[("starling.toml", settings)]).await?;
    stage.set_keys("");
    assert!(stage.rig.attempt(&["run", "Go."]).await?.complaint()?.contains("ask me, then `export MY_LOGIN=...`"));

    stage.rig.env.insert("MY_LOGIN".into(), TOKEN.into());
    assert!(stage.rig.attempt(&["run", "Go.", "--budget", "$5"]).await?.complaint()?.contains("on a subscription"));
    let ran = stage.rig.attempt(&["run", "Go."]).await?;
    assert!(ran.success && ran.stderr.contains("mine works on your subscription"), "{ran:?}");
    let seen = stage.rig.repo.git(&["show", &format!("starling/{}:seen", stage.rig.status().await?.run)]).await?;
    assert_eq!(seen, TOKEN.len().to_string());
    let search =
        stage.rig.repo.command("grep", &["-rl", "--exclude-dir=bin", TOKEN, &stage.rig.state().to_string_lossy()]);
    assert_eq!(Ran::of(search).await?.stdout, "");
    Ok(())
}

#[tokio::test]
async fn a_gemini_path_without_a_version_is_known_as_geminis() -> Result<()> {
    let stage = stage().await?;
    let started = stage.rig.start(crate::GUESTS_ONLY, &[]).await?;
    let http = reqwest::Client::builder().no_proxy().build()?;
    let answer = http.post(format!("{}/model/models/g:generateContent", started.url)).send().await?;
    assert_eq!(answer.json::<serde_json::Value>().await?["error"]["status"], "UNAUTHENTICATED");
    Ok(())
}
