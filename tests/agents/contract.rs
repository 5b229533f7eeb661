//! What every agent must do, through the real program. The end-to-end suite holds the built-in loop to it too.

use std::time::Duration;

use anyhow::Result;
use starling_api::Status;
use starling_lab::{
    model::{Item, Step},
    rig::{
        Rig, Signal, eventually, signal,
        stage::{KEY, Stage, land, shell, tool},
    },
};

use crate::STARLING;

/// More than the gateway retries by itself, so that the agent meets the error.
const FAILURES_IN_A_ROW: usize = 4;

pub struct Subject {
    pub agent: &'static str,
    pub model: &'static str,
    /// Whether messages reach it after its own shell calls.
    pub has_hook: bool,
    /// The owner's `PATH`, if the agent needs a special one.
    pub path: Option<String>,
}

impl Subject {
    pub async fn stage(&self, files: &[(&str, &str)]) -> Result<Stage> {
        let mut rig = Rig::with(STARLING, files).await?;
        rig.env.extend(self.path.clone().map(|path| ("PATH".into(), path)));
        Stage::on(rig).await
    }

    /// Offline, so that a real program can reach nothing but its node.
    pub async fn start(&self, stage: &Stage, arguments: &[&str]) -> Result<()> {
        let arguments = [&["--agent", self.agent, "--model", self.model], arguments].concat();
        stage.rig.start("sandbox.network = 'offline'\nteam.workers = 1", &arguments).await.map(drop)
    }

    pub async fn lands_despite_provider_errors_and_hears_a_message_mid_turn(&self) -> Result<()> {
        let stage = self.stage(&[("README", "")]).await?;
        for status in [429, 500] {
            let failure = Step::Fail { status, retry_after: Some(Duration::from_millis(20)), message: "busy".into() };
            stage.cue("w1", vec![failure; FAILURES_IN_A_ROW]);
        }
        let hold = "touch ~/waiting; until [ -e ~/go ]; do sleep 0.1; done";
        stage.cue("w1", [shell(hold), tool("board_read", serde_json::json!({}))]);
        stage.cue("w1", land("a.txt"));
        self.start(&stage, &["--check", "test -e README"]).await?;

        let waiting = stage.made("w1", "waiting").await?;
        let asked = stage.requests("w1").len();
        stage.rig.starling(&["tool", "send", "--to", "w1", "--text", "Mind the gap."]).await?;
        std::fs::write(waiting.with_file_name("go"), "")?;

        let status = stage.stopped("complete").await?;
        let heard = stage.requests("w1").iter().position(|request| request.news().contains("Mind the gap."));
        assert_eq!(heard, Some(asked + usize::from(!self.has_hook)));
        assert_eq!(delivered(&stage, &status, "a.txt").await?, "a.txt");
        assert_eq!(status.alerts, [""; 0]);
        assert_metered_exactly(&stage, &status);
        assert_no_process(&stage).await
    }

    pub async fn resumes_after_kill_9(&self) -> Result<()> {
        let stage = self.stage(&[("README", "")]).await?;
        let hang = |mark: &str| shell(format!("echo {mark} >>a.txt; touch ~/{mark}; sleep 600"));
        stage.cue("w1", [shell("echo $((6 * 7))-remembered"), hang("agent"), hang("node")]);
        stage.cue("w1", land("a.txt"));
        self.start(&stage, &[]).await?;

        let home = stage.made("w1", "agent").await?.with_file_name("");
        if ["claude", "copilot"].contains(&self.agent) {
            // These save their conversation a moment late, and cannot remember what they have not saved.
            let search = || stage.rig.repo.command("grep", &["-rqF", "42-remembered", &home.to_string_lossy()]);
            eventually("it has saved", async || Ok(search().status().await?.success().then_some(()))).await?;
        }
        let mut processes = Stage::processes_in(&stage.place("w1").await?);
        // Starling's own helper stays, as it would if the agent crashed.
        processes.retain(|(_, program)| !program.starts_with("starling"));
        assert!(!processes.is_empty());
        processes.iter().for_each(|(pid, _)| drop(signal(*pid, Signal::KILL)));

        stage.made("w1", "node").await?;
        let place = stage.place("w1").await?;
        stage.rig.nodes().iter().try_for_each(|(_, pid)| signal(*pid, Signal::KILL))?;
        let is_gone = || stage.rig.nodes().is_empty() && Stage::processes_in(&place).is_empty();
        eventually("the agent ends with its node", async || Ok(is_gone().then_some(()))).await?;
        stage.rig.starling(&["resume", "--detach"]).await?;

        let status = stage.stopped("complete").await?;
        assert_eq!(delivered(&stage, &status, "a.txt").await?, "agent\nnode\na.txt");
        let remembers = |item: &Item| matches!(item, Item::Result(text) if text.contains("42-remembered"));
        assert!(stage.requests("w1").pop().is_some_and(|last| last.items.iter().any(remembers)));
        assert_no_process(&stage).await
    }

    pub async fn stops_on_a_bad_key_and_at_the_budget(&self) -> Result<()> {
        const CAP: u64 = 60_000;
        let mut stage = self.stage(&[("README", "")]).await?;
        stage.set_keys("a-revoked-key");
        stage.cue("w1", (0..200).map(|count| shell(format!("echo {count}"))));
        self.start(&stage, &["--budget", &CAP.to_string()]).await?;
        let status = stage.stopped("trouble").await?;
        std::assert_matches!(&status.alerts[..], [only] if only.contains("refuses its key"));
        assert_ne!(status.workers[0].state, "done");
        assert_no_process(&stage).await?;

        stage.set_keys(KEY);
        stage.rig.starling(&["resume", "--detach"]).await?;
        let status = stage.stopped("budget").await?;
        let (spent, calls) = (status.spend.usage.tokens, stage.requests("w1").len() as u64);
        // The last call is the largest, and a call for a title may be in flight beside it.
        assert!(spent >= CAP && spent < CAP + 2 * spent / calls, "{spent} tokens in {calls} calls");
        assert_metered_exactly(&stage, &status);
        assert_no_process(&stage).await?;

        stage.recue("w1", land("a.txt"));
        stage.rig.starling(&["resume", "--detach", "--budget", "5M"]).await?;
        assert_eq!(stage.stopped("complete").await?.changes.landed, 1);
        Ok(())
    }
}

async fn delivered(stage: &Stage, status: &Status, file: &str) -> Result<String> {
    stage.rig.repo.git(&["show", &format!("starling/{}:{file}", status.run)]).await
}

pub fn assert_metered_exactly(stage: &Stage, status: &Status) {
    let (served, metered) = (stage.model.usage(), status.spend.usage);
    assert_eq!(
        [metered.input, metered.cached, metered.cache_write, metered.output, metered.reasoning],
        [served.input, served.cached, served.cache_write, served.output, served.reasoning]
    );
    assert_eq!(status.workers.iter().map(|worker| worker.usage.tokens).sum::<u64>(), served.total());
}

async fn assert_no_process(stage: &Stage) -> Result<()> {
    assert_eq!(Stage::processes_in(&stage.place("w1").await?), []);
    Ok(())
}
