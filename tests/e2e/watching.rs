//! Watching and steering: reports, the dashboard's token, revoking, the webhook, metrics and traces.

use std::path::Path;

use anyhow::{Context, Result};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use starling_api::{Client, Report};
use starling_lab::rig::{PATIENCE, Rig, eventually};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{
    GUESTS_ONLY, STARLING,
    support::{callers, dashboard},
};

const HOSTILE: &str = "<script>alert(1)</script>\u{1b}[2J";

async fn guests_only(settings: &str) -> Result<(Rig, String)> {
    let rig = Rig::with(STARLING, &[("README", "")]).await?;
    let run = rig.start(&format!("{GUESTS_ONLY}{settings}"), &[]).await?.run;
    Ok((rig, run))
}

#[tokio::test]
async fn the_report_counts_what_happened_in_every_form() -> Result<()> {
    let (rig, _) = guests_only("check.command = 'test ! -e broken'\nqueue.review = ['a']").await?;
    let (ann, bob) = (rig.guest("ann").await?, rig.guest("bob").await?);
    ann.call("board_write", json!({ "type": "FAIL", "text": "the parser loops" })).await?;
    ann.call("send", json!({ "to": "bob", "text": "hello" })).await?;
    rig.starling(&["tool", "send", "--to", "#team", "--text", HOSTILE]).await?;
    let good = ann.submit(HOSTILE, &[("a", "")]).await?;
    bob.call("review", json!({ "change": good, "verdict": "approve" })).await?;
    ann.fate(good).await?;
    bob.fate(bob.submit("Break it", &[("broken", "")]).await?).await?;
    rig.starling(&["finish"]).await?;

    let report: Report = rig.json(&["report"]).await?;
    let hour = report.hours[0];
    assert_eq!((hour.active, hour.period.submitted, hour.period.landed, hour.ratio), (2, 2, 1, Some(0.5)));
    assert_eq!((report.landings.len(), &*report.landings[0].commit), (1, &*report.status.main));
    assert_eq!((report.returns["check"], report.notes_by_type["FAIL"]), (1, 1));
    assert_eq!((report.direct_messages, report.channel_posts), (1, 1));
    assert_eq!((&*report.reviews[0].reviewer, &*report.reviews[0].author), ("bob", "ann"));
    let deeds: Vec<_> =
        report.interventions.iter().map(|deed| deed.what.split(':').next().unwrap_or_default()).collect();
    assert_eq!(deeds, ["invited ann", "invited bob", "wrote to #team", "finished the run"]);

    let text = rig.starling(&["report"]).await?;
    assert!(text.contains("50%") && text.contains("test ! -e broken") && !text.contains('\u{1b}'), "{text}");
    let page = rig.starling(&["report", "--html"]).await?;
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("src="), "{page}");
    let events = rig.starling(&["report", "--jsonl"]).await?;
    let events = events.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    assert_eq!(events.iter().filter(|record| record["event"]["Submitted"].is_object()).count(), 2);
    assert_eq!(events[events.len() - 1]["event"]["Steered"], "Finish");
    Ok(())
}

#[tokio::test]
async fn only_the_dashboards_token_from_its_own_origin_reads_its_run() -> Result<()> {
    let (rig, run) = guests_only("").await?;
    let ((owner, metrics_token), guest) = (dashboard(&rig).await?, rig.caller("ann").await?.client);
    let answer = async |client: &Client, method: Method, path: &str, origin: &str| {
        let request = client.request(method, path).header("origin", origin).body("{}");
        anyhow::Ok(request.send().await?.status())
    };
    let reads = ["", "/report", "/events", "/overview", "/scene", "/changes?limit=1", "/messages?limit=1", "/logs/ann"];
    let writes = ["/tools/context", "/control"];
    for (method, path) in
        reads.map(|path| (Method::GET, path)).into_iter().chain(writes.map(|path| (Method::POST, path)))
    {
        let path = &format!("runs/{run}{path}");
        let own = answer(&owner, method.clone(), path, owner.url()).await?;
        assert_eq!(own, if path.ends_with("control") { StatusCode::BAD_REQUEST } else { StatusCode::OK }, "{path}");
        assert_eq!(
            answer(&owner, method.clone(), path, "http://other.invalid").await?,
            StatusCode::FORBIDDEN,
            "{path}"
        );
        assert_eq!(answer(&guest, method.clone(), path, owner.url()).await?, StatusCode::FORBIDDEN, "{path}");
        for token in ["", &metrics_token] {
            let stranger = owner.with_token(token);
            assert_eq!(answer(&stranger, method.clone(), path, owner.url()).await?, StatusCode::UNAUTHORIZED, "{path}");
        }
    }
    for path in ["runs", "runs/another", &format!("runs/{run}/access")] {
        assert_eq!(answer(&owner, Method::GET, path, owner.url()).await?, StatusCode::FORBIDDEN, "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn a_revoked_guest_can_do_nothing_until_it_is_invited_again() -> Result<()> {
    let (rig, _) = guests_only("").await?;
    let (ann, bob) = (rig.guest("ann").await?, rig.caller("bob").await?);
    ann.call("claim", json!({ "scope": "the parser" })).await?;
    rig.starling(&["invite", "ann", "--revoke"]).await?;
    assert_eq!(ann.refusal("context", json!({})).await?.code, "unauthorized");
    assert!(!ann.clone.try_git(&["fetch"]).await?.success);
    assert_eq!(bob.call("claim", json!({ "scope": "the parser" })).await?["granted"], true);
    assert!(rig.attempt(&["invite", "owner", "--revoke"]).await?.complaint()?.contains("no guest"));

    let [again] = callers(&rig, ["ann"]).await?;
    bob.call("send", json!({ "to": "ann", "text": "welcome back" })).await?;
    again.hears("welcome back").await?;
    assert_eq!(ann.refusal("context", json!({})).await?.code, "unauthorized");
    Ok(())
}

/// Answers one request with `status`, and returns its JSON.
async fn receive(hook: &TcpListener, status: u16) -> Result<Value> {
    let mut stream = BufReader::new(tokio::time::timeout(PATIENCE, hook.accept()).await??.0);
    let (mut line, mut length) = (String::new(), 0);
    while stream.read_line(&mut line).await? > "\r\n".len() {
        if let Some(number) = std::mem::take(&mut line).strip_prefix("content-length:") {
            length = number.trim().parse()?;
        }
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    stream.write_all(format!("HTTP/1.1 {status} -\r\ncontent-length: 0\r\n\r\n").as_bytes()).await?;
    Ok(serde_json::from_slice(&body)?)
}

fn log_of(node: &Path) -> String {
    std::fs::read_to_string(node.join("node.log")).unwrap_or_default()
}

#[tokio::test]
async fn the_webhook_gets_alerts_and_a_last_digest_and_its_url_stays_secret() -> Result<()> {
    let (mut rig, hook) = (Rig::with(STARLING, &[("README", "")]).await?, TcpListener::bind("127.0.0.1:0").await?);
    rig.env.insert("STARLING_WEBHOOK".into(), "not a URL".into());
    assert!(format!("{:#}", rig.start(GUESTS_ONLY, &[]).await.unwrap_err()).contains("STARLING_WEBHOOK"));
    rig.env.insert("STARLING_WEBHOOK".into(), format!("http://{}/hush-hush", hook.local_addr()?));
    let run = rig.start(GUESTS_ONLY, &[]).await?.run;
    rig.caller("ann").await?.call("send", json!({ "to": "owner", "text": "Tabs? <!channel>" })).await?;
    let (refused, alert) = (receive(&hook, 500).await?, receive(&hook, 200).await?);
    assert_eq!((&refused, &alert["kind"]), (&alert, &json!("alert")));
    assert!(alert["text"].as_str().is_some_and(|text| text.contains("Tabs? &lt;!channel&gt;")), "{alert}");

    let (finished, digest) = tokio::join!(rig.starling(&["finish"]), receive(&hook, 200));
    assert!(
        finished.and(digest)?["text"].as_str().is_some_and(|text| text.contains("is finished (stopped): 0 landed"))
    );
    let node = rig.state().join("runs").join(&run);
    let file = node.join("runs").join(&run).join("files/webhook");
    eventually("the URL is deleted", async || Ok((!file.exists()).then_some(()))).await?;
    let log = log_of(&node);
    assert!(log.contains("the webhook failed"), "{log}");
    for text in [log, rig.starling(&["report", "--jsonl"]).await?, rig.starling(&["report", "--json"]).await?] {
        assert!(!text.contains("hush-hush"), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn metrics_need_their_token_and_count_landings_and_calls() -> Result<()> {
    let (rig, run) = guests_only("").await?;
    let ((client, token), ann) = (dashboard(&rig).await?, rig.guest("ann").await?);
    ann.fate(ann.submit("Add a", &[("a", "")]).await?).await?;
    let http = reqwest::Client::builder().no_proxy().build()?;
    let scrape = |token: &str| http.get(format!("{}/metrics", client.url())).bearer_auth(token).send();
    assert_eq!(scrape(&ann.invitation.token).await?.status(), StatusCode::UNAUTHORIZED);
    let metrics = scrape(&token).await?.text().await?;
    for line in [
        &format!("starling_changes_total{{run=\"{run}\",fate=\"landed\"}} 1"),
        "# TYPE starling_tool_call_seconds histogram",
        "starling_tool_call_seconds_bucket{tool=\"submit\",le=\"+Inf\"} 1",
        "starling_is_leader 1",
    ] {
        assert!(metrics.lines().any(|sample| sample == line), "{line} is not in {metrics}");
    }
    Ok(())
}

#[tokio::test]
async fn a_call_is_traced_across_nodes_without_its_words() -> Result<()> {
    let mut rig = Rig::with(STARLING, &[("README", "")]).await?;
    rig.env.insert("STARLING_LOG".into(), "starling=debug".into());
    let cluster: Value = rig.json(&["cluster", "up", "--local", "3"]).await?;
    rig.start(GUESTS_ONLY, &["--cluster", cluster["name"].as_str().context("no name")?]).await?;
    let ann = rig.caller("ann").await?;
    let nodes = cluster["nodes"].as_array().context("no nodes")?;
    let elsewhere = nodes.iter().filter_map(|node| node["url"].as_str()).find(|url| *url != ann.invitation.url);
    let client = Client::new(elsewhere.context("no other node")?, &ann.invitation.token, None)?;
    client.tool("board_write", &json!({ "type": "FACT", "text": "private words" })).await?;

    let logs = || rig.nodes().iter().map(|(dir, _)| log_of(dir)).collect::<Vec<_>>();
    let all = logs().concat();
    let call = all.lines().find(|line| line.contains("tool=\"board_write\"")).context("no span")?;
    let trace = call.split("trace=").nth(1).and_then(|rest| rest.split(' ').next()).context("no trace")?;
    let applied = async || Ok(logs().iter().all(|log| log.contains(&format!("applied trace={trace}"))).then_some(()));
    eventually("every node has applied it", applied).await?;
    let all = logs().concat();
    assert!(all.contains(&format!("peer{{trace={trace}")), "{all}");
    assert!(!all.contains("private words") && !all.contains(&ann.invitation.token));
    Ok(())
}
