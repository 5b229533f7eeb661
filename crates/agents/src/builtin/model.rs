//! One streamed model call through the gateway. Retrying is the gateway's and the worker's business.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use futures::StreamExt;
use genai::adapter::AdapterKind;
use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatStreamEvent, MessageContent, ReasoningEffort, StopReason,
    StreamEnd, Tool,
};
use genai::resolver::{AuthData, Endpoint};
use genai::{Client, ModelIden, ServiceTarget};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{Activity, Error, Launch, Team, Wire};

/// How much of a provider's error is kept.
const ERROR_BYTES_MAX: usize = 1_000;

/// One connection pool for all loops. The gateway is plain HTTP on this host, so a proxy must not see its traffic,
/// and no certificates need loading.
static CLIENT: LazyLock<Result<Client, String>> = LazyLock::new(|| {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().map_err(|error| error.to_string())?;
    Client::builder().with_reqwest(http).build().map_err(|error| error.to_string())
});

pub(super) struct Model {
    client: &'static Client,
    wire: Wire,
    target: ServiceTarget,
    options: ChatOptions,
}

pub(super) struct Reply {
    pub message: ChatMessage,
    /// The size of the context with this reply in it.
    pub tokens: Option<u64>,
    /// Why the model stopped before it was finished.
    pub cut_short: Option<String>,
}

pub(super) enum ModelError {
    Cancelled,
    /// The request does not fit the model's context.
    Overflow(String),
    Other(String),
}

impl Model {
    pub fn new(launch: &Launch) -> Result<Self, Error> {
        let client = CLIENT.as_ref().map_err(|cause| Error::died(format!("cannot make an HTTP client: {cause}")))?;
        let name = launch.model.as_deref().unwrap_or_default();
        let adapter = match launch.wire {
            Wire::Anthropic => AdapterKind::Anthropic,
            Wire::OpenAiChat => AdapterKind::OpenAI,
            Wire::OpenAiResponses => AdapterKind::OpenAIResp,
        };
        let target = ServiceTarget {
            endpoint: Endpoint::from_owned(format!("{}/v1/", launch.gateway_url.trim_end_matches('/'))),
            auth: AuthData::from_single(&launch.token),
            model: ModelIden::new(adapter, name),
        };
        Ok(Self { client, wire: launch.wire, target, options: options(launch, name)? })
    }

    /// A request for the conversation's next reply.
    pub fn request(&self, instructions: &str, mut messages: Vec<ChatMessage>, tools: &[Tool]) -> ChatRequest {
        let mut system = ChatMessage::system(instructions);
        if self.wire == Wire::Anthropic {
            // Anthropic caches only up to a mark. The first outlives a compaction; the second moves with each call.
            for message in [Some(&mut system), messages.last_mut()].into_iter().flatten() {
                message.options = Some(CacheControl::Ephemeral.into());
            }
        }
        messages.insert(0, system);
        ChatRequest::new(messages).with_tools(tools.to_vec())
    }

    pub async fn call(
        &self,
        request: ChatRequest,
        team: &dyn Team,
        cancel: &CancellationToken,
    ) -> Result<Reply, ModelError> {
        let stream = async {
            let response = self.client.exec_chat_stream(self.target.clone(), request, Some(&self.options)).await;
            let mut events = response.map_err(classify)?.stream;
            while let Some(event) = events.next().await {
                match event.map_err(classify)? {
                    // On Responses, genai reports a broken stream as an end without a reason.
                    ChatStreamEvent::End(end)
                        if self.wire != Wire::OpenAiResponses || end.captured_stop_reason.is_some() =>
                    {
                        return Ok(self.reply(end));
                    }
                    _ => team.observe(Activity::Alive),
                }
            }
            Err(ModelError::Other("the model's reply broke off".into()))
        };
        cancel.run_until_cancelled(stream).await.unwrap_or(Err(ModelError::Cancelled))
    }

    fn reply(&self, end: StreamEnd) -> Reply {
        // Anthropic refuses to take back a blank text block.
        let parts = end.captured_content.unwrap_or_default().into_iter();
        let content: MessageContent =
            parts.filter(|part| part.as_text().is_none_or(|text| !text.trim().is_empty())).collect();
        let mut message = ChatMessage::assistant(content);
        // Chat servers that stream reasoning want it back beside the calls. The other wires carry it signed.
        if self.wire == Wire::OpenAiChat && message.content.contains_tool_call() {
            message = message.with_reasoning_content(end.captured_reasoning_content);
        }
        let tokens = end.captured_usage.and_then(|usage| {
            let input = u64::try_from(usage.prompt_tokens?).ok().filter(|tokens| *tokens > 0)?;
            Some(input + u64::try_from(usage.completion_tokens.unwrap_or(0)).unwrap_or(0))
        });
        let cut_short = match end.captured_stop_reason {
            Some(StopReason::MaxTokens(why) | StopReason::ContentFilter(why)) => {
                Some(format!("the model stopped early: {why}"))
            }
            _ => None,
        };
        Reply { message, tokens, cut_short }
    }
}

fn options(launch: &Launch, model: &str) -> Result<ChatOptions, Error> {
    let mut options = ChatOptions::default()
        .with_capture_usage(true)
        .with_capture_content(true)
        .with_capture_tool_calls(true)
        // On Responses this asks for reasoning in the request, which a model that has none refuses.
        .with_capture_reasoning_content(launch.wire != Wire::OpenAiResponses || launch.effort.is_some())
        // genai would take the end of a name such as `qwen-max` for an effort, and cut it off.
        .with_extra_body(json!({"model": model}));
    options.reasoning_effort = match &launch.effort {
        Some(effort) => Some(ReasoningEffort::from_keyword(effort).ok_or_else(|| {
            Error::Setting(format!("{effort:?} is no effort: use none, minimal, low, medium, high, xhigh or max"))
        })?),
        // OpenAI's wires have no budgets, so this sends nothing, and stops genai from guessing by the name.
        None => (launch.wire != Wire::Anthropic).then_some(ReasoningEffort::Budget(0)),
    };
    // Without a key genai turns off automatic caching for recent GPT models. Other servers may refuse the field.
    if model.starts_with("gpt-") {
        let mut hasher = DefaultHasher::new();
        launch.state_dir.hash(&mut hasher);
        options.prompt_cache_key = Some(format!("{:x}", hasher.finish()));
    }
    Ok(options)
}

fn classify(error: genai::Error) -> ModelError {
    // genai wraps the status of a streamed call in a stream error.
    let cause = match &error {
        genai::Error::WebStream { error: inner, .. } => inner.downcast_ref().unwrap_or(&error),
        _ => &error,
    };
    let mut why = match cause {
        genai::Error::HttpError { status, body, .. } => format!("the model call failed with {status}: {body}"),
        _ => format!("the model call failed: {cause}"),
    };
    why.truncate(why.floor_char_boundary(ERROR_BYTES_MAX));
    match starling_gateway::is_overflow(cause.status().map(|status| status.as_u16()), &why) {
        true => ModelError::Overflow(why),
        false => ModelError::Other(why),
    }
}
