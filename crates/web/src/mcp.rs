//! The tools over MCP. It keeps no sessions, so any node can answer any request.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::Request,
    http::request::Parts,
    routing::{MethodRouter, any},
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::*,
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde_json::Value;
use starling_node::{Node, Pass};
use tokio_util::sync::CancellationToken;

use crate::{
    auth::Member,
    error::{BODY_BYTES_MAX, Refused, whole_body},
};

struct Tools(Arc<Node>);

/// Who calls, and a token that is cancelled if the caller hangs up.
#[derive(Clone)]
struct Calling(Pass, CancellationToken);

pub fn route(node: Arc<Node>) -> MethodRouter<Arc<Node>> {
    // The bearer token, which no page of another origin has, does the job of a list of hosts.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let service =
        StreamableHttpService::new(move || Ok(Tools(node.clone())), Arc::new(NeverSessionManager::default()), config);
    any(async move |Member(pass): Member, request: Request| {
        // The service would wait for a slow body without end.
        let (head, body) = request.into_parts();
        let mut request = Request::from_parts(head, Body::from(whole_body(body, BODY_BYTES_MAX).await?));
        let gone = CancellationToken::new();
        request.extensions_mut().insert(Calling(pass, gone.clone()));
        let hang_up = gone.drop_guard();
        let response = service.handle(request).await;
        hang_up.disarm();
        Ok::<_, Refused>(response)
    })
}

fn calling(context: &RequestContext<RoleServer>) -> Result<Calling, ErrorData> {
    let calling = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get::<Calling>());
    calling.cloned().ok_or_else(|| ErrorData::internal_error("the request has no caller", None))
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("starling", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools =
            self.0.tools(&calling(&context)?.0).map_err(|refusal| ErrorData::internal_error(refusal.message, None))?;
        let listed = tools.iter().map(|tool| {
            Tool::new(tool.name.clone(), tool.description.clone(), tool.schema.as_object().cloned().unwrap_or_default())
        });
        Ok(ListToolsResult::with_all_items(listed.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (Calling(pass, gone), arguments) =
            (calling(&context)?, Value::Object(request.arguments.unwrap_or_default()));
        // A call that nobody waits for must not take letters from the inbox.
        let said = gone.run_until_cancelled(self.0.call_for_model(&pass, &request.name, arguments)).await;
        Ok(CallToolResponse::Complete(match said.unwrap_or(Err(String::new())) {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        }))
    }
}
