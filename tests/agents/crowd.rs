//! Many workers on a model server with few slots.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use axum::{Json, Router, extract::State, http::StatusCode};
use serde_json::json;
use starling_lab::{
    model::{Conversation, Item, ScriptedModel, Step},
    rig::{Rig, eventually, stage::tool},
};
use tokio::sync::{Semaphore, watch};

use crate::{STARLING, is_full};

/// Long enough that most of the team waits for a slot for longer than a turn may be silent.
const REPLY_TIME: Duration = Duration::from_secs(1);
const SILENCE: &str = "5s";

fn script(conversation: &Conversation) -> Step {
    let step = match conversation.items.iter().any(|item| matches!(item, Item::Call { .. })) {
        false => tool("board_write", json!({ "type": "FACT", "text": conversation.system[..14] })),
        true => tool("done", json!({})),
    };
    Step::After(REPLY_TIME, Box::new(step))
}

/// Serves the model with this many slots. One call too many is refused with an error that fails the turn.
/// Each worker's second call keeps its slot until `open`, so the slots fill however slowly the workers start.
async fn with_slots(model: &ScriptedModel, slots: usize, open: watch::Receiver<bool>) -> Result<String> {
    let (client, url) =
        (reqwest::Client::builder().no_proxy().build()?, format!("{}/v1/chat/completions", model.url()));
    let relay = async move |State(slots): State<Arc<Semaphore>>, Json(body): Json<serde_json::Value>| {
        let _slot = slots.try_acquire().map_err(|_| StatusCode::CONFLICT)?;
        if body["messages"].as_array().is_some_and(|messages| messages.iter().any(|one| one["role"] == "tool")) {
            open.clone().wait_for(|open| *open).await.map_err(|_| StatusCode::CONFLICT)?;
        }
        let reply = async { client.post(&url).json(&body).send().await?.bytes().await };
        let bytes = reply.await.map_err(|_| StatusCode::CONFLICT)?;
        Ok::<_, StatusCode>(([("content-type", "text/event-stream")], bytes))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(relay).with_state(Arc::new(Semaphore::new(slots)))).into_future(),
    );
    Ok(format!("http://{address}/v1"))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_shares_few_slots_without_a_cancelled_turn() -> Result<()> {
    let (workers, slots) = if is_full() { (1_024, 64) } else { (32, 2) };
    let (rig, model) = (Rig::with(STARLING, &[("README", "")]).await?, ScriptedModel::start(script).await?);
    let open = watch::Sender::new(false);
    let settings = format!(
        "team = {{ workers = {workers}, agent = 'builtin', model = 'scripted', silence = '{SILENCE}' }}\n\
         providers.local = {{ url = '{}', max_in_flight = {slots} }}",
        with_slots(&model, slots, open.subscribe()).await?
    );
    let run = rig.start(&settings, &[]).await?.run;
    rig.status_when("one waits for a slot", |status| status.workers.iter().any(|w| w.state == "throttled")).await?;
    open.send_replace(true);
    let mut done = 0;
    while done < workers {
        let progress = async || {
            tokio::time::sleep(REPLY_TIME).await;
            let status = rig.status().await?;
            Ok(Some(status.workers.iter().filter(|worker| worker.state == "done").count()).filter(|now| *now > done))
        };
        done = eventually("another worker is done", progress).await?;
    }
    let status = rig.status_when("the run ends", |status| status.state.is_stopped() && !status.busy).await?;
    assert_eq!((status.notes, model.requests()), (workers, 2 * workers as u64));
    assert_eq!(status.spend.usage.tokens, model.usage().total());
    let log = std::fs::read_to_string(rig.state().join(format!("runs/{run}/node.log")))?;
    ensure!(!log.contains("trying again"), "a turn failed or was cancelled:\n{log}");
    Ok(())
}
