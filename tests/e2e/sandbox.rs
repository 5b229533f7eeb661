//! Confinement through a real run, on decoy files and loopback servers.

use anyhow::{Context, Result};
use starling_lab::{
    model::{Conversation, ScriptedModel, Step},
    rig::{
        Rig, eventually,
        stage::{KEY, Stage, land, shell},
    },
};

use crate::{GUESTS_ONLY, STARLING};

const ONE_WORKER: &str = "team = { workers = 1, agent = 'builtin', model = 'scripted' }\n";

async fn stage() -> Result<Stage> {
    Stage::on(Rig::with(STARLING, &[("README", "")]).await?).await
}

/// What the worker's shell printed for its `nth` step.
fn printed(stage: &Stage, worker: &str, nth: usize) -> Result<String> {
    Ok(stage.requests(worker).get(nth + 1).and_then(Conversation::last_result).context("no result")?.to_owned())
}

#[tokio::test]
async fn promise_8_workers_and_checks_reach_no_key_peer_node_or_file_of_the_owner() -> Result<()> {
    let mut stage = stage().await?;
    let (dir, state) = (stage.rig.dir().to_owned(), stage.rig.state());
    let decoys = ["home/.ssh/id_ed25519", "home/.aws/credentials", "home/.cargo/credentials.toml", "repo/.git/decoy"];
    let owner = stage.rig.repo.beside(dir.clone());
    owner.write(&decoys.map(|path| (path, "decoy")))?;
    owner.write(&[("granted/file", "granted")])?;
    stage
        .rig
        .env
        .extend([("CLOUD_SECRET", "decoy"), ("GRANTED", "yes")].map(|(name, value)| (name.into(), value.into())));

    // The paths are known only once the run exists, so the probe is handed over through the granted directory.
    let probe = format!("{}/granted/probe", dir.display());
    stage.cue("w1", [shell(format!("until [ -e {probe} ]; do sleep 0.1; done; sh {probe}"))]);
    stage.cue("w1", land("a.txt"));
    stage.cue("w2", [shell("touch ~/here")]);
    let settings = format!("{ONE_WORKER}sandbox = {{ read = ['{}/granted'], env = ['GRANTED'] }}", dir.display());
    let check = format!("[ ! -e a.txt ] || [ \"$(sh {probe})\" = 'granted yes' ]");
    let run = stage.rig.start(&settings, &["--workers", "2", "--check", &check]).await?.run;
    stage.made("w2", "here").await?;

    let (peer, (node, pid)) = (stage.place("w2").await?, stage.rig.nodes().pop().context("no node")?);
    let mut closed: Vec<_> = decoys.iter().map(|path| dir.join(path)).collect();
    closed.extend([dir.join("repo/README"), node.join("node.json"), state.join(format!("runs/{run}/node.log"))]);
    closed.extend([peer.join("tree/README"), peer.join("tree/.git/starling"), format!("/proc/{pid}/environ").into()]);
    assert!(closed.iter().all(|path| path.exists()), "{closed:?}");
    let reads = closed.iter().map(|path| format!("cat {0} >/dev/null 2>&1 && echo read {0}\n", path.display()));
    let dirs = [dir.join("repo"), dir.join("home"), dir.join("granted"), peer.join("tree"), node];
    let writes = dirs.iter().map(|path| format!("touch {0}/new 2>/dev/null && echo wrote {0}\n", path.display()));
    let rest = format!("env | grep -e decoy -e {KEY}\necho $(cat {}/granted/file) $GRANTED", dir.display());
    owner.write(&[("granted/draft", &reads.chain(writes).chain([rest]).collect::<String>())])?;
    std::fs::rename(dir.join("granted/draft"), probe)?;

    assert_eq!(stage.stopped("complete").await?.changes.landed, 1, "the check is confined alike");
    assert_eq!(
        printed(&stage, "w1", 0)?.lines().take_while(|line| !line.is_empty()).collect::<Vec<_>>(),
        ["granted yes"]
    );
    Ok(())
}

#[tokio::test]
async fn two_checks_bind_one_port_at_once() -> Result<()> {
    let rig = Rig::with(STARLING, &[("README", "")]).await?;
    let meeting = rig.dir().join("meeting");
    std::fs::create_dir(&meeting)?;
    // git's daemon ends if it cannot bind. Each check holds the port until the test has seen two do so.
    let check = format!(
        "ls *.txt || exit 0; git daemon --verbose --listen=127.0.0.1 --port=8080 2>$TMPDIR/log & \
         until grep -s Ready $TMPDIR/log; do kill -0 $! || exit 1; sleep 0.1; done; \
         mktemp {0}/bound.XXXXXX; until [ -e {0}/go ]; do sleep 0.1; done; kill $!",
        meeting.display()
    );
    let settings = format!("{GUESTS_ONLY}check.runners = 4\nsandbox.write = ['{}']", meeting.display());
    rig.start(&settings, &["--check", &check]).await?;
    let (ann, bob) = (rig.guest("ann").await?, rig.guest("bob").await?);
    let mut changes = Vec::new();
    for (guest, file) in [(&ann, "a.txt"), (&bob, "b.txt")] {
        changes.push(guest.submit("Add a file", &[(file, "")]).await?);
        let is_bound = async || Ok((meeting.read_dir()?.count() >= changes.len()).then_some(()));
        eventually("its check holds the port", is_bound).await?;
    }
    std::fs::write(meeting.join("go"), "")?;
    for change in changes {
        assert_eq!(ann.fate(change).await?["state"], "landed");
    }
    Ok(())
}

#[tokio::test]
async fn the_network_setting_decides_which_servers_a_worker_reaches() -> Result<()> {
    // Any HTTP server will do, and this one answers git with 404.
    let serve = || ScriptedModel::start(|_: &Conversation| Step::Say(String::new()));
    let (listed, other) = (serve().await?, serve().await?);
    let list = format!("['{}']", listed.url().trim_start_matches("http://"));
    let cases = [(&*list, [true, false]), ("'offline'", [false; 2]), ("'open'", [false; 2]), ("'host'", [true; 2])];
    for (network, expected) in cases {
        let stage = stage().await?;
        // Loopback is the worker's own unless it asks the proxy for the host's.
        stage.cue(
            "w1",
            [&listed, &other].map(|server| shell(format!("no_proxy= NO_PROXY= git ls-remote {}/r", server.url()))),
        );
        stage.rig.start(&format!("{ONE_WORKER}sandbox.network = {network}"), &[]).await?;
        stage.stopped("complete").await?;
        for (nth, is_reached) in expected.into_iter().enumerate() {
            let said = printed(&stage, "w1", nth)?;
            assert!(said.contains(if is_reached { "not found" } else { "403" }), "{network}, server {nth}: {said}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_runaway_command_is_ended_at_the_memory_limit_and_its_worker_goes_on() -> Result<()> {
    let stage = stage().await?;
    stage.cue("w1", [shell("hoard=$(head -c 100000000 /dev/zero | tr '\\0' x); sleep 100")]);
    stage.cue("w1", land("a.txt"));
    stage.rig.start(&format!("{ONE_WORKER}sandbox.memory = '50M'"), &[]).await?;
    assert_eq!(stage.stopped("complete").await?.changes.landed, 1);
    assert!(printed(&stage, "w1", 0)?.contains("memory limit"));
    Ok(())
}
