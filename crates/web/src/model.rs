//! The gateway's door: a worker's token stands where its agent would put an API key.

use axum::{
    extract::{Request, State},
    response::Response,
};
use starling_gateway::{Wire, caller_token};

use crate::{Shared, error::status_of};

pub async fn forward(State(node): Shared, request: Request) -> Response {
    let uri = request.uri().clone();
    let path = uri.path_and_query().and_then(|path| path.as_str().strip_prefix("/model")).unwrap_or_default();
    let token = caller_token(request.headers(), &uri).unwrap_or_default();
    let account = async { node.account(node.pass(node.bearer(&token)?, None).await?).await };
    match account.await {
        Ok((provider, account)) => provider.forward(path, request, account).await,
        Err(refusal) => Wire::of(path).unwrap_or(Wire::OpenAiChat).error(status_of(refusal.code), &refusal.message),
    }
}
