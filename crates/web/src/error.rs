//! Refusals as HTTP answers.

use axum::{
    Json,
    body::{Body, Bytes},
    http::{StatusCode, header::WWW_AUTHENTICATE},
    response::{IntoResponse, Response},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use starling_node::{Code, Refusal};

/// The size of a tool call or of an owner's request.
pub const BODY_BYTES_MAX: usize = 1 << 20;
const BODY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

pub struct Refused(pub Refusal);

pub type Result<T> = std::result::Result<T, Refused>;

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

pub fn status_of(code: Code) -> StatusCode {
    match code {
        Code::Invalid => StatusCode::BAD_REQUEST,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Conflict | Code::NotRunning => StatusCode::CONFLICT,
        Code::TooMany => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let challenge = (self.0.code == Code::Unauthorized).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status_of(self.0.code), challenge, Json(json!({ "error": self.0 }))).into_response()
    }
}

/// Reads a body of at most `limit` bytes, unless it is too slow in coming.
pub async fn whole_body(body: Body, limit: usize) -> Result<Bytes> {
    let read = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, limit)).await;
    Ok(read.ok().and_then(std::result::Result::ok).ok_or_else(|| {
        Code::Invalid.because(format!("The request broke off, or is larger than {limit} bytes."), "Send less at once.")
    })?)
}

/// Reads a JSON body of at most `limit` bytes, whatever its content type says. An empty one is an empty object.
pub async fn json_body<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T> {
    let bytes = whole_body(body, limit).await?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    let parsed = serde_json::from_slice(if text.is_empty() { b"{}" } else { text });
    Ok(parsed.map_err(|error| {
        Code::Invalid.because(format!("The body is not the JSON expected: {error}."), "See docs/tools.md.")
    })?)
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_trickles_in_is_refused_after_a_minute() {
        let drops = stream::iter(0..1_000).then(async |_| {
            sleep(std::time::Duration::from_secs(7)).await;
            std::io::Result::Ok(" ")
        });
        let since = Instant::now();
        let Err(Refused(refusal)) = whole_body(Body::from_stream(drops), BODY_BYTES_MAX).await else {
            panic!("it was waited for")
        };
        assert_eq!((refusal.code, since.elapsed().as_secs()), (Code::Invalid, 60));
    }
}
