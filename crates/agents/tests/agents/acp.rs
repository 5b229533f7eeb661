use serde_json::{Value, json};
use starling_agents::{Activity, Preset, TurnEnd, Usage};

use crate::worker::*;

async fn fake_agent(restoring: &str) -> Worker {
    let text = format!(
        r#"acp = ["{HELPER}", "{restoring}"]
        mode = "yolo"
        meta = '{{"model": {{{{ model | json }}}}}}'
        env.KEY = "{{{{ token }}}}""#
    );
    Worker::new(toml::from_str(&text).unwrap()).await
}

/// The parameters of each request for `method` that the agent has received.
fn received(worker: &Worker, method: &str) -> Vec<Value> {
    let record = worker.text_of("received.jsonl");
    let messages = record.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    messages.filter(|message| message["method"] == method).map(|message| message["params"].clone()).collect()
}

fn prompts_led_by_instructions(worker: &Worker) -> Vec<bool> {
    let text = |params: &Value| params["prompt"][0]["text"].as_str().unwrap().to_owned();
    received(worker, "session/prompt").iter().map(|params| text(params).starts_with(INSTRUCTIONS)).collect()
}

#[tokio::test]
async fn a_turn_is_reported_as_whole_events_and_permission_goes_by_kind() {
    let worker = fake_agent("load").await;
    let mut agent = worker.start().await;
    finish(&mut agent, "work").await;
    assert_eq!(
        worker.team.transcript(),
        [
            Activity::Said("Let me look.".into()),
            Activity::ToolStarted { name: "Terminal".into(), input: json!({"command": "ls"}) },
            Activity::ToolEnded { output: "once".into(), failed: false },
            Activity::Said("Done.".into()),
            Activity::Usage(Usage { input: 10, output: 2, ..Usage::default() }),
        ]
    );
    let offered = &received(&worker, "initialize")[0]["clientCapabilities"];
    assert!(offered["terminal"] != true && offered["fs"]["readTextFile"] != true, "{offered}");
    assert_eq!(received(&worker, "session/new")[0]["_meta"]["model"], "scripted-max");
    assert_eq!(received(&worker, "session/set_mode")[0]["modeId"], "yolo");
    assert!(worker.has_processes());
    agent.stop().await;
    assert!(!worker.has_processes());
}

#[tokio::test]
async fn a_session_comes_back_with_the_new_token_and_without_replayed_activity() {
    for how in ["load", "resume"] {
        let mut worker = fake_agent(how).await;
        let mut agent = worker.start().await;
        assert!(!agent.resumed());
        finish(&mut agent, "first").await;
        drop(agent);
        until(|| !worker.has_processes()).await;
        worker.team.transcript();

        worker.launch.token = "second-token".into();
        let mut agent = worker.start().await;
        assert!(agent.resumed());
        finish(&mut agent, "second").await;
        std::assert_matches!(worker.team.transcript()[..], [Activity::Usage(_)]);
        let request = &received(&worker, &format!("session/{how}"))[0];
        assert_eq!(request["mcpServers"][0]["headers"][0]["value"], "Bearer second-token");
        let takes_system_prompt = how == "resume";
        assert_eq!(request["systemPrompt"]["content"][0]["text"] == INSTRUCTIONS, takes_system_prompt);
        assert_eq!(prompts_led_by_instructions(&worker), [!takes_system_prompt, false]);
    }
}

#[tokio::test]
async fn a_session_that_cannot_be_loaded_gives_way_to_a_new_one() {
    for how in ["forget", "crash"] {
        let worker = fake_agent(how).await;
        finish(&mut worker.start().await, "first").await;
        if how == "crash" {
            assert!(worker.try_start().await.is_err());
        }
        let mut agent = worker.start().await;
        assert!(!agent.resumed());
        finish(&mut agent, "second").await;
        assert_eq!(prompts_led_by_instructions(&worker), [true, true]);
    }
}

#[tokio::test]
async fn instructions_are_repeated_after_a_compaction() {
    let worker = fake_agent("load").await;
    let mut agent = worker.start().await;
    for prompt in ["first", "compact", "third", "fourth"] {
        finish(&mut agent, prompt).await;
    }
    assert!(worker.team.saw(&Activity::Compacted));
    assert_eq!(prompts_led_by_instructions(&worker), [true, false, true, false]);
}

#[tokio::test]
async fn an_agent_outlives_failed_and_cancelled_turns_but_not_a_crash() {
    let worker = fake_agent("load").await;
    let mut agent = worker.start().await;
    assert_eq!(
        cancel_when(&mut agent, "wait", || worker.team.saw(&Activity::Alive)).await.unwrap(),
        TurnEnd::Cancelled
    );
    std::assert_matches!(try_turn(&mut agent, "fail").await, Ok(TurnEnd::Failed(why)) if why.contains("overloaded"));
    let error = try_turn(&mut agent, "crash").await.unwrap_err().to_string();
    assert!(error.contains("status 3") && error.ends_with("dying with key [token]"), "{error}");
}

#[tokio::test]
async fn an_agent_that_ignores_a_cancellation_is_ended() {
    let worker = fake_agent("load").await;
    let mut agent = worker.start().await;
    let error = cancel_when(&mut agent, "hang", || worker.team.saw(&Activity::Alive)).await.unwrap_err();
    assert!(error.to_string().contains("did not stop"), "{error}");
    assert!(!worker.has_processes());
}

#[tokio::test]
async fn a_failed_start_says_why() {
    for (text, expected) in [
        ("acp = ['no-such-agent']\ninstall = 'get it'", "To install it: get it"),
        ("acp = ['sh', '-c', 'echo needs a newer Node >&2']", "needs a newer Node"),
    ] {
        let worker = Worker::new(toml::from_str::<Preset>(text).unwrap()).await;
        let error = worker.try_start().await.err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
