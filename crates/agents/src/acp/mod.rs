//! An agent that speaks the Agent Client Protocol.

mod connection;
mod session;
mod updates;

use std::pin::pin;
use std::time::Duration;

use agent_client_protocol::JsonRpcMessage;
use agent_client_protocol::v1::schema::{CancelNotification, PromptRequest, PromptResponse, StopReason};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use self::connection::{Connection, describe, is_disconnect};
use self::session::Session;
use crate::recipe::Recipe;
use crate::{Activity, Error, Launch, TurnEnd, Usage};

/// How long an agent has to end a cancelled turn.
const CANCEL_GRACE: Duration = Duration::from_secs(8);

pub(crate) struct AcpAgent {
    launch: Launch,
    connection: Connection,
    session: Session,
}

impl AcpAgent {
    pub async fn start(launch: Launch, recipe: Recipe) -> Result<Self, Error> {
        let mut connection = Connection::open(&launch, &recipe).await?;
        match Session::open(&connection, &launch, &recipe).await {
            Ok(session) => Ok(Self { launch, connection, session }),
            Err(what) => Err(connection.process.fail(&what).await),
        }
    }

    pub fn resumed(&self) -> bool {
        self.session.resumed
    }

    pub async fn turn(&mut self, prompt: &str, cancel: &CancellationToken) -> Result<TurnEnd, Error> {
        if cancel.is_cancelled() {
            return Ok(TurnEnd::Cancelled);
        }
        // Saved only now, because agents do not keep a session that was never prompted.
        self.session.save().await?;
        let text = match self.session.needs_instructions() {
            true => format!("{}\n\n{prompt}", self.launch.instructions),
            false => prompt.to_owned(),
        };
        self.connection.updates.lock().begin_turn();
        let reply = self.prompt(text, cancel).await;
        let compacted = self.connection.updates.lock().end_turn();
        let end = match reply {
            None => return Err(self.connection.process.fail("did not stop when its turn was cancelled").await),
            Some(Err(error)) if is_disconnect(&error) => return Err(self.connection.process.lost().await),
            Some(Err(_)) if cancel.is_cancelled() => TurnEnd::Cancelled,
            Some(Err(error)) => TurnEnd::Failed(describe(&error)),
            Some(Ok(response)) => self.conclude(response),
        };
        // A summary may have dropped the instructions, and a turn cut short may never have recorded them.
        if compacted || end == TurnEnd::Finished {
            self.session.set_instructed(!compacted).await?;
        }
        Ok(end)
    }

    pub async fn stop(mut self) {
        self.connection.process.stop().await;
    }

    /// The agent's answer, or none if it ignored a cancellation.
    async fn prompt(
        &mut self,
        text: String,
        cancel: &CancellationToken,
    ) -> Option<agent_client_protocol::Result<Value>> {
        let (peer, id) = (&self.connection.peer, self.session.id());
        let request = PromptRequest::new(id.clone(), vec![text.into()]);
        // Agents report a turn's tokens in the reply, where the typed one has no field for them.
        let mut reply = pin!(async { peer.send_request(request.to_untyped_message()?).block_task().await });
        tokio::select! {
            reply = &mut reply => return Some(reply),
            // Its pipes close with it, which settles the reply.
            _ = self.connection.process.watch() => {}
            // If this cannot be sent the connection is gone, and the reply says so.
            () = cancel.cancelled() => drop(peer.send_notification(CancelNotification::new(id))),
        }
        tokio::time::timeout(CANCEL_GRACE, reply).await.ok()
    }

    fn conclude(&self, reply: Value) -> TurnEnd {
        if reply["usage"].is_object() {
            let count = |name: &str| reply["usage"][name].as_u64().unwrap_or(0);
            self.launch.team.observe(Activity::Usage(Usage {
                input: count("inputTokens"),
                cached: count("cachedReadTokens"),
                cache_write: count("cachedWriteTokens"),
                output: count("outputTokens"),
            }));
        }
        let response: PromptResponse = match serde_json::from_value(reply) {
            Ok(response) => response,
            Err(error) => return TurnEnd::Failed(format!("its reply is not valid: {error}")),
        };
        match response.stop_reason {
            StopReason::Cancelled => TurnEnd::Cancelled,
            StopReason::Refusal => TurnEnd::Failed("the model refused to go on".into()),
            StopReason::MaxTokens => TurnEnd::Failed("the model ran out of tokens".into()),
            StopReason::MaxTurnRequests => TurnEnd::Failed("the agent reached its limit of calls in a turn".into()),
            _ => TurnEnd::Finished,
        }
    }
}
