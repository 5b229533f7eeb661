//! One tiny call, to learn whether a provider's URL, key and model work.

use std::sync::Arc;

use axum::body::Body;
use futures::future::BoxFuture;
use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::json;

use crate::{Account, Call, Denied, Outcome, Progress, Provider, Wire};

/// The least that OpenAI's Responses accepts.
const REPLY_TOKENS_MAX: u32 = 16;
const PROMPT: &str = "Say OK.";

/// Admits every call, and keeps how it ended.
#[derive(Default)]
struct Witness(Mutex<Option<Outcome>>);

impl Account for Witness {
    fn admit(&self) -> BoxFuture<'_, Result<(), Denied>> {
        Box::pin(async { Ok(()) })
    }

    fn record(&self, call: Call) {
        *self.0.lock() = Some(call.outcome);
    }

    fn progress(&self, _: Progress) {}
}

impl Provider {
    /// Asks `model` for a few tokens, by the way that an agent's call takes.
    pub async fn probe(&self, wire: Wire, model: &str) -> Outcome {
        let messages = json!([{ "role": "user", "content": PROMPT }]);
        let (path, body) = match wire {
            Wire::Anthropic => {
                ("/v1/messages".into(), json!({ "model": model, "messages": messages, "max_tokens": REPLY_TOKENS_MAX }))
            }
            Wire::OpenAiChat => (
                "/v1/chat/completions".into(),
                json!({ "model": model, "messages": messages, "max_completion_tokens": REPLY_TOKENS_MAX }),
            ),
            Wire::OpenAiResponses => (
                "/v1/responses".into(),
                json!({ "model": model, "input": PROMPT, "max_output_tokens": REPLY_TOKENS_MAX }),
            ),
            Wire::Gemini => (
                format!("/v1beta/models/{model}:generateContent"),
                json!({
                    "contents": [{ "role": "user", "parts": [{ "text": PROMPT }] }],
                    "generationConfig": { "maxOutputTokens": REPLY_TOKENS_MAX },
                }),
            ),
        };
        let request = Request::post("/").body(Body::from(body.to_string())).expect("its parts are constants");
        let witness = Arc::new(Witness::default());
        let mut reply = self.forward(&path, request, witness.clone()).await.into_body();
        while let Some(Ok(_)) = reply.frame().await {}
        drop(reply);
        witness.0.lock().take().unwrap_or_else(|| Outcome::Failed(format!("{model:?} cannot be a model's name")))
    }
}
