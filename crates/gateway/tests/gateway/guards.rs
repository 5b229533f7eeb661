use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode, Uri};
use serde_json::Value;
use starling_gateway::{Auth, Outcome, Provider, ProviderConfig, REQUEST_BYTES_MAX, Secret, caller_token};

use crate::support::*;

#[tokio::test]
async fn the_key_goes_upstream_and_the_token_does_not() {
    let upstream = Upstream::start(|_| "{}").await;
    for (auth, name, value) in [
        (Auth::Anthropic, "x-api-key", KEY.to_owned()),
        (Auth::Bearer, "authorization", format!("Bearer {KEY}")),
        (Auth::Azure, "api-key", KEY.to_owned()),
        (Auth::Google, "x-goog-api-key", KEY.to_owned()),
    ] {
        let headers = vec![("User-Agent".into(), "ours".into())];
        let provider = Provider::new(ProviderConfig { auth, headers, ..config(&upstream.url) }).unwrap();
        let request = ["authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie", "user-agent"]
            .into_iter()
            .fold(Request::post("/").header("anthropic-beta", "b"), |request, name| request.header(name, TOKEN));
        let path = format!("/v1/messages?key={TOKEN}");
        provider.forward(&path, request.body("{}".into()).unwrap(), Caller::new()).await;
        let seen = upstream.seen.lock().remove(0);
        assert!(!format!("{seen:?}").contains(TOKEN), "{seen:?}");
        let sent = [name, "anthropic-beta", "user-agent"].map(|name| seen.headers()[name].to_str().unwrap());
        assert_eq!(sent, [&value, "b", "ours"]);
    }
}

#[tokio::test]
async fn a_key_that_the_provider_echoes_never_comes_back() {
    for (status, padding) in [(200, 0), (400, 0), (401, 0), (400, 100_000)] {
        let event = format!("data: {{\"error\":{{\"message\":\"bad {KEY}\"}}}}\n\n{}", " ".repeat(padding));
        let echo = move |_| (StatusCode::from_u16(status).unwrap(), [("x-request-id", KEY)], event.clone());
        let (upstream, caller) = (Upstream::start(echo).await, Caller::new());
        let response = caller.call(&provider(&upstream.url), CHAT, "{}").await;
        assert_eq!(response.status(), status);
        let all = format!("{:?} {} {:?}", response.headers().clone(), text(response).await, caller.only_call());
        assert!(all.contains("error") && !all.contains(KEY), "{all}");
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed_or_passed_on() {
    let elsewhere = Upstream::start(|_| "{}").await;
    let target = elsewhere.url.clone();
    let upstream = Upstream::start(move |_| (StatusCode::TEMPORARY_REDIRECT, [("location", target.clone())])).await;
    let caller = Caller::new();
    let response = caller.call(&provider(&upstream.url), CHAT, "{}").await;
    assert_eq!((response.status().as_u16(), response.headers().get("location"), elsewhere.requests()), (400, None, 0));
    std::assert_matches!(caller.only_call().outcome, Outcome::Rejected { status: 307, .. });
}

#[tokio::test]
async fn only_well_formed_model_calls_are_forwarded() {
    let (upstream, caller) = (Upstream::start(|_| "{}").await, Caller::new());
    let provider = provider(&upstream.url);
    for path in [
        "",
        "/v1/files",
        "/v1/messages/batches",
        "/v1/messages/../files",
        "/v1/files/../messages",
        "//v1/messages",
        "/v1/responses/resp_1",
        "/v1beta/models/m:batchGenerateContent",
        "/v1beta/models/../files:generateContent",
        "/v1beta/models/m%2F..:generateContent",
        "/v1beta/models/m\\..:generateContent",
        "/v1beta/models/m#:generateContent",
    ] {
        assert_eq!(caller.ask(&provider, path, "{}").await.0, 404, "{path}");
    }
    let get = Request::get("/").body("{}".into()).unwrap();
    assert_eq!(provider.forward(CHAT, get, caller.clone()).await.status(), 404);
    for body in ["", "[]", "{", r#"{"model":"a","model":"b"}"#, r#"{"stream":1}"#, r#"{"background":true}"#] {
        assert_eq!(caller.ask(&provider, "/v1/responses", body).await.0, 400, "{body}");
    }
    let pieces = std::iter::repeat_n(Bytes::from(vec![b' '; 1 << 20]), (REQUEST_BYTES_MAX >> 20) + 1);
    let huge = Request::post("/").body(Body::from_stream(futures::stream::iter(pieces.map(Ok::<_, String>))));
    assert_eq!(provider.forward(CHAT, huge.unwrap(), caller.clone()).await.status(), 413);
    assert_eq!((upstream.requests(), caller.calls.lock().len()), (0, 0));
}

#[tokio::test]
async fn a_denial_is_a_final_error_in_the_callers_format() {
    let (upstream, caller) = (Upstream::start(|_| "{}").await, Caller::new());
    *caller.attempts.lock() = Some(0);
    for (path, field) in paths(true).into_iter().zip(["/type", "/error/param", "/error/param", "/error/status"]) {
        let response = caller.call(&provider(&upstream.url), path, "{}").await;
        assert_eq!(response.status(), if path == MESSAGES { 402 } else { 400 });
        assert_eq!(response.headers()["x-should-retry"], "false");
        let body: Value = serde_json::from_str(&text(response).await).unwrap();
        assert!(body["error"]["message"] == "The budget is spent." && body.pointer(field).is_some(), "{body}");
    }
    assert_eq!((upstream.requests(), caller.calls.lock().len()), (0, 0));
}

/// Proxy variables are read from the process's environment, so this runs another test in a child.
#[tokio::test]
async fn a_loopback_provider_is_reached_past_any_proxy() {
    let proxy = Upstream::start(|_| StatusCode::FORBIDDEN).await;
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "metering::counting_tokens_is_free"]).env_clear().env("ALL_PROXY", &proxy.url);
    let output = String::from_utf8(child.output().await.unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed") && proxy.requests() == 0, "{output}");
}

#[test]
fn the_token_is_found_wherever_a_format_puts_it() {
    for (name, value) in [("x-api-key", "t"), ("x-goog-api-key", "t"), ("api-key", "t"), ("authorization", "bearer t")]
    {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        assert_eq!(caller_token(&headers, &Uri::default()).as_deref(), Some("t"));
    }
    assert_eq!(caller_token(&HeaderMap::new(), &Uri::from_static("/x?alt=sse&key=t")).as_deref(), Some("t"));
    assert_eq!(caller_token(&HeaderMap::new(), &Uri::from_static("/x?monkey=t&key=")), None);
}

#[test]
fn a_bad_setting_is_named_without_its_secrets() {
    let good = || config("http://127.0.0.1");
    for (config, expected) in [
        (ProviderConfig { urls: vec![], ..good() }, "no URL"),
        (config(&format!("localhost:8080?key={KEY}")), "starting with http://"),
        (config("http://me:0123456789@localhost"), "password"),
        (ProviderConfig { key: Some(Secret::new(format!("{KEY}\nmore"))), ..good() }, "copy it again"),
        (ProviderConfig { headers: vec![("x-auth".into(), format!("{KEY}\n"))], ..good() }, "x-auth"),
        (ProviderConfig { max_in_flight: Some(0), ..good() }, "at least 1"),
    ] {
        let shown = format!("{config:?} {}", Provider::new(config.clone()).err().unwrap());
        assert!(shown.contains(expected) && !shown.contains("0123456789"), "{shown}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_call_that_never_arrives_in_full_is_given_up() {
    let (upstream, caller) = (Upstream::start(|_| "{}").await, Caller::new());
    let stalled = Request::post("/").body(Body::from_stream(futures::stream::pending::<Result<Bytes, String>>()));
    let (provider, hour) = (provider(&upstream.url), std::time::Duration::from_secs(3_600));
    let answer = tokio::time::timeout(hour, provider.forward(CHAT, stalled.unwrap(), caller.clone())).await;
    assert_eq!(answer.expect("it is still waited for").status(), 408);
    assert_eq!((upstream.requests(), caller.calls.lock().len()), (0, 0));
}
