//! Input that is larger than it looks, or than it may be, is refused with its limit.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;
use starling_lab::rig::Rig;

use crate::{GUESTS_ONLY, STARLING, support::*};

#[tokio::test]
async fn a_small_push_that_inflates_enormously_is_refused() -> Result<()> {
    let rig = guests_run("").await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    std::fs::File::create(ann.clone.path.join("zeros"))?.set_len((100 << 20) + 1)?;
    ann.clone.commit("Zeros", &[]).await?;
    let pushed = ann.clone.try_git(&["push", "origin", "HEAD:refs/heads/ann/zeros"]).await?;
    has(&pushed.complaint()?, &["a file is larger than 100 MiB"]);
    assert_eq!(ann.clone.git(&["ls-remote", "origin", "ann/zeros"]).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_compressed_fetch_is_judged_by_its_inflated_size() -> Result<()> {
    let rig = guests_run("").await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    let lines = r#"{ printf '0014command=ls-refs\n'; yes "1005$(printf %04096d 0)" | head -c 20000000; } | gzip"#;
    let body = ann.clone.command("sh", &["-c", lines]).output().await?.stdout;
    assert!((1..1 << 20).contains(&body.len()), "{} bytes", body.len());
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let request = http.post(format!("{}/git-upload-pack", ann.invitation.git_url)).bearer_auth(&ann.invitation.token);
    let request = request.header("git-protocol", "version=2").header("content-encoding", "gzip").body(body);
    has(&request.send().await?.text().await?, &["ERR ", "8 MiB"]);
    Ok(())
}

#[tokio::test]
async fn an_oversized_tool_call_is_refused_over_http_and_mcp() -> Result<()> {
    let rig = guests_run("").await?;
    let [ann] = callers(&rig, ["ann"]).await?;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let mcp = http.post(&ann.invitation.mcp_url).bearer_auth(&ann.invitation.token);
    for request in [ann.client.request(Method::POST, "tools/context"), mcp] {
        let answer = request.body(" ".repeat((1 << 20) + 1)).send().await?;
        assert_eq!(answer.status(), 400);
        has(&answer.text().await?, &["larger than 1048576 bytes"]);
    }
    ann.call("context", json!({})).await.map(drop)
}

#[tokio::test]
async fn an_oversized_test_report_returns_only_its_change() -> Result<()> {
    let check = "#!/bin/sh\necho '<testsuite><testcase name=\"a\"/></testsuite>' >junit.xml\n\
                 test ! -e huge || truncate -s 65M junit.xml\n";
    let rig = Rig::with(STARLING, &[("check", check)]).await?;
    rig.start(&format!("{GUESTS_ONLY}check.command = './check'\ncheck.report = 'junit.xml'"), &[]).await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    ann.offers("Swell", &[("huge", "")]).await?;
    has(&ann.hears("Change 1 was returned.").await?, &["No report at junit.xml: the file is larger than 64 MiB"]);
    bob.offers("Add b", &[("b", "")]).await?;
    bob.hears("Change 2 landed.").await.map(drop)
}
