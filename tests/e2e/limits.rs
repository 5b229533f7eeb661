//! Clients that send too much, too slowly or nonsense are refused, and hold up nobody else.

use anyhow::Result;
use rand::{Rng, RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{Peer, coders, guests_run, has};

/// More than the threads that a node has for blocking work.
const STALLED_PUSHES: usize = 600;

fn packet(line: &str) -> String {
    format!("{:04x}{line}", line.len() + 4)
}

async fn post(peer: &Peer, service: &str, version: u8, body: Vec<u8>) -> Result<String> {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let request = http.post(format!("{}/git-{service}-pack", peer.invitation.git_url)).body(body);
    let response = request.bearer_auth(&peer.invitation.token).header("git-protocol", format!("version={version}"));
    Ok(String::from_utf8_lossy(&response.send().await?.bytes().await?).into())
}

async fn still_works(peer: &Peer) -> Result<()> {
    let change = peer.submit("Add a", &[("a", "")]).await?;
    assert_eq!(peer.fate(change).await?["state"], "landed");
    Ok(())
}

#[tokio::test]
async fn a_member_whose_pushes_stall_takes_few_threads() -> Result<()> {
    let rig = guests_run("").await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    let (url, token) = (reqwest::Url::parse(&ann.invitation.git_url)?, &ann.invitation.token);
    let head = format!(
        "POST {}/git-receive-pack HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: 99\r\n\r\n00",
        url.path()
    );
    let mut stalled = Vec::new();
    for _ in 0..STALLED_PUSHES {
        let mut stream = TcpStream::connect(url.authority()).await?;
        stream.write_all(head.as_bytes()).await?;
        stalled.push(stream);
    }
    still_works(&bob).await?;
    let threads = std::fs::read_dir(format!("/proc/{}/task", rig.nodes()[0].1))?.count();
    assert!(threads < 100 + std::thread::available_parallelism()?.get(), "{threads} threads");
    Ok(())
}

#[tokio::test]
async fn a_flood_of_messages_is_cut_off_and_others_go_on() -> Result<()> {
    let rig = guests_run("").await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    let flood = async {
        for _ in 0..1_000 {
            ann.call("send", json!({ "to": "#team", "text": "again" })).await?;
        }
        anyhow::Ok(())
    };
    let (flooded, worked) = tokio::join!(flood, still_works(&bob));
    has(&format!("{:#}", flooded.unwrap_err()), &["more than 256 messages"]);
    worked
}

#[tokio::test]
async fn a_huge_push_is_refused() -> Result<()> {
    let rig = guests_run("").await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    let command = packet(&format!("{} {} refs/heads/ann/huge\0report-status", "0".repeat(40), "1".repeat(40)));
    let mut body = [command.as_bytes(), b"0000PACK\0\0\0\x02\0\0\0\x01"].concat();
    body.extend(vec![0; 256 << 20]);
    has(&post(&ann, "receive", 0, body).await?, &["ng refs/heads/ann/huge", "larger than 256 MiB"]);
    still_works(&ann).await
}

#[tokio::test]
async fn jumbled_git_requests_never_panic_the_node() -> Result<()> {
    let rig = guests_run("").await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    let (main, none) = (ann.clone.git(&["rev-parse", "HEAD"]).await?, "0".repeat(40));
    let verbs = ["want ", "have ", "shallow ", "deepen ", "deepen-since ", "deepen-not ", "ref-prefix ", "done", ""];
    let update = format!("{none} {main} refs/heads/ann/");
    let nouns =
        [&*main, &main, &none, &update, "", "0", "-1", "4294967295", "refs/changes/0", "é", "\0", " side-band-64k"];
    let (mut random, mut packs) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..400 {
        let (fetch, want) = (packet("command=fetch\n") + "0001", packet(&format!("want {main}\n")));
        let openings = [
            ("upload", 2, fetch + &want),
            ("upload", 2, packet("command=ls-refs\n") + "0001"),
            ("upload", 0, want),
            ("receive", 0, packet(&format!("{update}a\0report-status"))),
        ];
        let (service, version, mut text) = openings.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(0..4) {
            let (verb, noun) = (verbs.choose(&mut random).unwrap(), nouns.choose(&mut random).unwrap());
            text += &packet(&format!("{verb}{noun}\n"));
        }
        let mut body =
            (text + ["0000", "0009done\n0000", "00000009done\n", "0003"].choose(&mut random).unwrap()).into_bytes();
        if random.random_ratio(1, 4) {
            let at = random.random_range(0..body.len());
            random.fill_bytes(&mut body[at..=at]);
        }
        packs += usize::from(post(&ann, service, version, body).await?.contains("PACK"));
    }
    assert!(packs > 0, "no request was good enough to get far");
    assert!(!std::fs::read_to_string(rig.nodes()[0].0.join("node.log"))?.contains("panicked"));
    still_works(&ann).await
}

#[tokio::test]
async fn a_node_that_cannot_write_its_log_goes_on() -> Result<()> {
    use starling_lab::rig::{Signal, eventually, signal};
    let rig = guests_run("").await?;
    let (dir, pid) = rig.nodes().remove(0);
    signal(pid, Signal::KILL)?;
    eventually("the node has gone", async || Ok(rig.nodes().is_empty().then_some(()))).await?;
    std::fs::remove_file(dir.join("node.log"))?;
    std::os::unix::fs::symlink("/dev/full", dir.join("node.log"))?;
    let full = std::fs::File::options().write(true).open("/dev/full")?;
    let mut node = rig.command(&["node", "--dir", &dir.to_string_lossy()]).stderr(full).spawn()?;
    let is_healthy = async || {
        anyhow::ensure!(node.try_wait()?.is_none(), "the node has ended");
        let url = format!("http://{}", starling_node::NodeConfig::load(&dir)?.listen);
        Ok(starling_api::Client::new(&url, "", None)?.health().await.ok())
    };
    eventually("the node answers", is_healthy).await.map(drop)
}
