//! What a provider's error means. No standard says, so this goes by the status and by known wordings.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use serde_json::Value;

use crate::account::Outcome;

/// Rate limits are by the minute. A provider that asks for a longer wait than this has run into a quota.
const THROTTLE_MAX: Duration = Duration::from_secs(300);
const MESSAGE_CHARS_MAX: usize = 400;

/// OpenAI's two codes and Anthropic's two messages.
const QUOTA_WORDS: [&str; 4] =
    ["insufficient_quota", "usage_limit_reached", "credit balance is too low", "specified api usage limits"];
/// In the errors of Anthropic, OpenAI, vLLM, OpenRouter, llama.cpp and Gemini.
const OVERFLOW_WORDS: [&str; 7] = [
    "prompt is too long",
    "context limit",
    "context_length_exceeded",
    "context window",
    "context length",
    "context size",
    "exceeds the maximum number of tokens",
];

/// Whether an error means that the request does not fit the model's context. Providers have no common code for that.
pub fn is_overflow(status: Option<u16>, error: &str) -> bool {
    let lowercase = error.to_lowercase();
    status == Some(413) || OVERFLOW_WORDS.iter().any(|words| lowercase.contains(words))
}

/// A failed attempt.
#[derive(Debug, PartialEq)]
pub(crate) struct Trouble {
    pub outcome: Outcome,
    /// Whether the same request may work a little later.
    pub transient: bool,
    /// The wait that the provider asked for, up to [`THROTTLE_MAX`].
    pub retry_after: Option<Duration>,
}

impl Trouble {
    /// Reads an error response, whose `body` must hold no secret.
    pub fn of_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini wraps the error of a stream in an array.
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").unwrap_or(json);
        let wait = asked_in_headers(headers).or_else(|| asked_in_body(error));
        let lowercase = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
        let message = || one_line(error["message"].as_str().or(error.as_str()).unwrap_or(body));

        let outcome = match status {
            401 => Outcome::BadKey,
            400 if says(&["api_key_invalid"]) => Outcome::BadKey,
            403 if says(&["api key", "api_key"]) => Outcome::BadKey,
            402 => Outcome::UsageLimit { resets_in: wait },
            400 | 403 | 429 if says(&QUOTA_WORDS) => Outcome::UsageLimit { resets_in: wait },
            429 if wait > Some(THROTTLE_MAX) => Outcome::UsageLimit { resets_in: wait },
            // Gemini names its daily quotas so, and suggests a wait of seconds even for them.
            429 if body.contains("PerDay") => Outcome::UsageLimit { resets_in: None },
            429 | 503 | 529 => Outcome::Throttled { retry_after: wait },
            _ if is_overflow(Some(status), body) => Outcome::ContextOverflow,
            408 | 500 | 502.. => Outcome::Failed(format!("status {status}: {}", message())),
            _ => Outcome::Rejected { status, message: message() },
        };
        let transient = matches!(outcome, Outcome::Throttled { .. } | Outcome::Failed(_));
        Self { outcome, transient, retry_after: wait.map(|wait| wait.min(THROTTLE_MAX)) }
    }

    /// Reads an error that came inside a reply with status 200, where only its code or type tells the real status.
    pub fn of_event(error: &str) -> Self {
        let code = serde_json::from_str::<Value>(error).ok().and_then(|error| error["code"].as_u64());
        let named = [
            ("overloaded", 529),
            ("rate_limit", 429),
            ("insufficient_quota", 429),
            ("usage_limit_reached", 429),
            ("authentication_error", 401),
            ("invalid_", 400),
        ];
        let status = match code {
            Some(code @ 400..600) => code as u16,
            _ => named.iter().find(|(name, _)| error.contains(name)).map_or(500, |(_, status)| *status),
        };
        Self::of_response(status, &HeaderMap::new(), error)
    }
}

fn asked_in_headers(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    text("retry-after-ms").and_then(seconds).map(|wait| wait / 1000).or_else(|| {
        let wait = text("retry-after")?;
        seconds(wait).or_else(|| httpdate::parse_http_date(wait).ok()?.duration_since(SystemTime::now()).ok())
    })
}

/// OpenAI's `resets_in_seconds`, or Google's `RetryInfo`.
fn asked_in_body(error: &Value) -> Option<Duration> {
    error["resets_in_seconds"].as_u64().map(Duration::from_secs).or_else(|| {
        let delay = error["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
        seconds(delay.strip_suffix('s')?)
    })
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

/// A provider's words end up in logs and terminals.
fn one_line(text: &str) -> String {
    text.trim().chars().take(MESSAGE_CHARS_MAX).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_told_apart() {
        let after = |seconds| Some(Duration::from_secs(seconds));
        for (status, body, expected) in [
            (400, r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#, Outcome::BadKey),
            (400, r#"{"error":{"message":"prompt is too long: 9 tokens > 8 maximum"}}"#, Outcome::ContextOverflow),
            (500, "request (9 tokens) exceeds the available context size (8 tokens)", Outcome::ContextOverflow),
            (429, r#"{"error":{"code":"insufficient_quota"}}"#, Outcome::UsageLimit { resets_in: None }),
            (
                429,
                r#"{"error":{"type":"usage_limit_reached","resets_in_seconds":90}}"#,
                Outcome::UsageLimit { resets_in: after(90) },
            ),
            (
                429,
                r#"[{"error":{"details":[{},{"retryDelay":"38s"}]}}]"#,
                Outcome::Throttled { retry_after: after(38) },
            ),
            (529, "", Outcome::Throttled { retry_after: None }),
            (502, "bad\n\x1b[2Jgateway", Outcome::Failed("status 502: bad  [2Jgateway".into())),
            (403, r#"{"error":"flagged"}"#, Outcome::Rejected { status: 403, message: "flagged".into() }),
        ] {
            assert_eq!(Trouble::of_response(status, &HeaderMap::new(), body).outcome, expected, "{body}");
        }
    }

    #[test]
    fn a_wait_is_read_in_every_form() {
        let outcome = |name: &'static str, value: &str| {
            let headers = HeaderMap::from_iter([(http::HeaderName::from_static(name), value.parse().unwrap())]);
            Trouble::of_response(429, &headers, "").outcome
        };
        let throttled = |millis| Outcome::Throttled { retry_after: Some(Duration::from_millis(millis)) };
        assert_eq!(outcome("retry-after", "7"), throttled(7000));
        assert_eq!(outcome("retry-after-ms", "250"), throttled(250));
        for nonsense in ["-1", "NaN", "1e400", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"] {
            assert_eq!(outcome("retry-after", nonsense), Outcome::Throttled { retry_after: None });
        }
        let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(24 * 3600));
        let Outcome::UsageLimit { resets_in: Some(wait) } = outcome("retry-after", &tomorrow) else { panic!() };
        assert_eq!(wait.as_secs().div_ceil(3600), 24);
    }
}
