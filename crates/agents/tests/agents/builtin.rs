use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use starling_agents::{Activity, Error, TurnEnd, Wire, default_prompts};
use starling_lab::model::{Item, SIDE_REPLY, Step};

use crate::worker::*;

async fn on_every_wire(scenario: impl AsyncFn(Worker)) {
    for wire in [Wire::Anthropic, Wire::OpenAiChat, Wire::OpenAiResponses] {
        eprintln!("on {wire:?}");
        let mut worker = Worker::builtin().await;
        worker.launch.wire = wire;
        scenario(worker).await;
    }
}

fn refusal(status: u16, message: &str) -> Step {
    Step::Fail { status, retry_after: None, message: message.into() }
}

#[tokio::test]
async fn the_loop_runs_tools_passes_on_news_and_yields_after_done() {
    on_every_wire(async |worker| {
        *worker.team.news.lock() = Some("w2: hello".into());
        worker.script([shell("printf hi"), tool("send", json!({"text": "x"})), tool("done", json!({}))]);
        finish(&mut worker.start().await, "Begin.").await;
        let requests = worker.requests();
        let news: Vec<_> = requests.iter().map(|request| request.news()).collect();
        assert_eq!(news, ["Begin.", "hi\n\nw2: hello", r#"send got {"text":"x"}"#]);
        assert_eq!(requests[0].system, INSTRUCTIONS);
        assert_eq!((&*requests[0].model, &*requests[0].key), ("scripted-max", "first-token"));
        assert_eq!(requests[0].tools, ["shell", "write_file", "edit_file", "send", "done"]);
        assert!(!worker.has_processes());
    })
    .await;
}

#[tokio::test]
async fn a_killed_loop_resumes_past_a_torn_line_and_an_unanswered_call() {
    on_every_wire(async |worker| {
        worker.script([shell("echo remembered"), shell("touch started; sleep 600")]);
        let agent = worker.start().await;
        assert!(!agent.resumed());
        kill_when(agent, "Begin.", || worker.file("started").exists()).await;
        until(|| !worker.has_processes()).await;
        let path = worker.launch.state_dir.join("conversation.jsonl");
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + r#"{"message":{"ro"#).unwrap();

        let mut agent = worker.start().await;
        assert!(agent.resumed());
        finish(&mut agent, "Go on.").await;
        let request = worker.last_request();
        assert!(request.contains("remembered") && request.last_result().unwrap().contains("interrupted"));
        finish(&mut agent, "Again.").await;
        assert!(worker.last_request().contains("Go on."));
    })
    .await;
}

#[tokio::test]
async fn a_refused_or_broken_call_fails_only_the_turn() {
    on_every_wire(async |worker| {
        worker.script([refusal(429, "slow down"), Step::BreakOff]);
        let mut agent = worker.start().await;
        let end = try_turn(&mut agent, "Begin.").await.unwrap();
        std::assert_matches!(&end, TurnEnd::Failed(why) if why.contains("429") && why.contains("slow down"));
        std::assert_matches!(try_turn(&mut agent, "Begin.").await, Ok(TurnEnd::Failed(_)));
        finish(&mut agent, "Begin.").await;
        assert_eq!(worker.last_request().items, [Item::User("Begin.".into())]);
    })
    .await;
}

#[tokio::test]
async fn an_overflow_compacts_once_and_keeps_unread_news() {
    on_every_wire(async |worker| {
        let overflow = refusal(400, "prompt is too long: 210000 tokens > 200000 maximum");
        *worker.team.news.lock() = Some("w2: hello".into());
        worker.script([shell("true"), overflow.clone()]);
        let mut agent = worker.start().await;
        finish(&mut agent, "Begin.").await;
        let request = worker.last_request();
        assert_eq!(request.items.len(), 1);
        assert!([SIDE_REPLY, "You hold the parser.", "w2: hello"].iter().all(|text| request.contains(text)));

        worker.script([overflow.clone(), overflow]);
        std::assert_matches!(try_turn(&mut agent, "More.").await, Ok(TurnEnd::Failed(why)) if why.contains("too long"));
        worker.script([refusal(413, "")]);
        finish(&mut agent, "Still more.").await;
        assert_eq!(worker.last_request().items.len(), 1);
        assert!(worker.last_request().contains("Still more."));
    })
    .await;
}

#[tokio::test]
async fn a_nearly_full_context_is_compacted_before_it_overflows() {
    let mut worker = Worker::builtin().await;
    worker.launch.context_tokens = Some(8_000);
    worker.script((0..12).map(|step| shell(&format!("echo step-{step}-; seq 800"))));
    finish(&mut worker.start().await, "Begin.").await;
    let compactions = worker.team.transcript().iter().filter(|event| **event == Activity::Compacted).count();
    assert!((1..=4).contains(&compactions), "{compactions}");

    finish(&mut worker.start().await, "Go on.").await;
    let request = worker.last_request();
    assert!(request.contains(SIDE_REPLY) && request.contains("step-11-") && !request.contains("step-0-"));
}

#[tokio::test]
async fn cancelling_ends_a_model_call_or_a_command() {
    let worker = Worker::builtin().await;
    worker.script([Step::After(Duration::from_secs(600), Box::new(shell("true"))), shell("touch started; sleep 600")]);
    let mut agent = worker.start().await;
    assert_eq!(cancel_when(&mut agent, "A", || !worker.requests().is_empty()).await.unwrap(), TurnEnd::Cancelled);
    assert_eq!(cancel_when(&mut agent, "B", || worker.file("started").exists()).await.unwrap(), TurnEnd::Cancelled);
    until(|| !worker.has_processes()).await;
    finish(&mut agent, "C").await;
}

#[tokio::test]
async fn only_anthropic_requests_carry_cache_marks_and_none_invents_an_effort() {
    on_every_wire(async |mut worker| {
        let body = Arc::new(Mutex::new(String::new()));
        let seen = body.clone();
        let record = async move |Json(request): Json<Value>| {
            *seen.lock() = request.to_string();
            StatusCode::BAD_GATEWAY
        };
        worker.launch.gateway_url = format!("http://{}", serve(axum::Router::new().fallback(record)).await);
        if worker.launch.wire == Wire::Anthropic {
            worker.launch.model = Some("claude-sonnet-4-5".into());
        }
        try_turn(&mut worker.start().await, "Begin.").await.unwrap();
        let body = body.lock();
        assert_eq!(body.matches("cache_control").count(), if worker.launch.wire == Wire::Anthropic { 2 } else { 0 });
        assert!(body.contains("Begin.") && !body.contains("reasoning") && !body.contains("thinking"), "{body}");
    })
    .await;
}

#[tokio::test]
async fn bad_settings_are_refused_at_the_start() {
    let mut worker = Worker::builtin().await;
    let good = worker.launch.clone();
    let broken = |name: &str| if name == "compact" { "{{ recrod }}".into() } else { default_prompts()(name) };
    for expected in ["--model", "no effort", "builtin/compact.md"] {
        worker.launch = good.clone();
        match expected {
            "--model" => worker.launch.model = None,
            "no effort" => worker.launch.effort = Some("hard".into()),
            _ => worker.launch.prompts = Arc::new(broken),
        }
        std::assert_matches!(worker.try_start().await.err(), Some(Error::Setting(why)) if why.contains(expected));
    }
}
