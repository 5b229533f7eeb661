//! Driving an agent: starting it, prompting it turn after turn, and starting it again when it dies.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use minijinja::{context, value::Serde};
use starling_agents::{Agent, Preset, TurnEnd};
use starling_core::{
    pace::{Next, Pace, Stake, UNPUBLISHED_MAX},
    run::{Doing, Pause},
    *,
};
use starling_gateway::Outcome;
use tokio_util::sync::CancellationToken;

use super::{Leave, Unsaved, Worker, furnish, workspace::Workspace};
use crate::{inbox::Ask, runner::excerpt::excerpt};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(20);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// How long a stopped turn may take to end by itself.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// How long a parked worker's agent is kept, in case it is woken soon.
const PARKED_AGENT_KEPT: Duration = Duration::from_secs(30);

/// Why a turn begins. Each has a prompt in `prompts/turns.toml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Cause {
    First,
    Next,
    Nudge,
    Woken,
    Interrupted,
}

pub(super) struct Turns<'a> {
    worker: &'a Worker,
    pace: Pace,
    cause: Cause,
    /// The worker's count of deeds, and when that last grew or it was reminded.
    published: (u64, Instant),
}

impl<'a> Turns<'a> {
    pub fn new(worker: &'a Worker) -> Self {
        Self { worker, pace: Pace::default(), cause: Cause::First, published: (0, Instant::now()) }
    }

    /// Works until the worker is parked or stopped, or its agent dies.
    pub async fn shift(&mut self) -> anyhow::Result<()> {
        let worker = self.worker;
        let Worker { node, site, pass, desk, .. } = worker;
        desk.set_doing(Doing::Starting);
        self.published.1 = Instant::now();
        let worked = async {
            let open = Workspace::open(node, site, pass);
            let workspace = Arc::new(worker.unless_stopped(open).await.ok_or(Halt::Stopped)??);
            *desk.workspace.lock() = Some(workspace.clone());
            let worked = self.work(&workspace).await;
            desk.workspace.lock().take();
            if self.cause == Cause::Interrupted {
                desk.signs.lock().unsaved = Some(Unsaved::Anything);
                worker.checkpoint(&workspace).await;
            }
            worked
        };
        let failure = match worked.await {
            Ok(()) | Err(Halt::Stopped) => return Ok(()),
            Err(Halt::Failed(failure)) => format!("{failure:#}"),
        };
        site.meter.books.lock().restarted.push(pass.caller.name.clone());
        self.back_off(&failure).await
    }

    async fn work(&mut self, workspace: &Workspace) -> Result<(), Halt> {
        let worker = self.worker;
        let mut setup_log = self.set_up(workspace).await?;
        if starling_faults::once("bug-stray-process") {
            let sandbox = workspace.sandbox.clone();
            tokio::spawn(async move { sandbox.shell("sleep 600").run(b"", Duration::from_secs(600), 0).await });
        }
        let (launch, preset) = worker.launch(workspace).await?;
        let mut agent =
            worker.unless_stopped(Agent::start(launch)).await.ok_or(Halt::Stopped)?.map_err(anyhow::Error::from)?;
        let mut remembers = agent.resumed();
        if self.cause == Cause::First && (remembers || workspace.is_inherited) {
            self.cause = Cause::Interrupted;
        }
        let must_go_on = worker.node.view(&worker.pass.run, |view| view.run.must_go_on(&worker.pass.caller.name))?;
        let ended = async {
            loop {
                let brief = (!remembers || self.cause == Cause::Interrupted)
                    .then(|| worker.node.brief(&worker.pass))
                    .transpose()?;
                let news = worker.node.news(&worker.pass).await?;
                let unmarked = |text: Option<String>| text.map(minijinja::Value::from_safe_string);
                let prompt = context! {
                    cause => Serde(self.cause),
                    brief => unmarked(brief),
                    news => unmarked(Some(news)),
                    setup_log => setup_log.as_deref(),
                    must_go_on,
                };
                remembers = preset.command.is_none();
                if !self.turn(&mut agent, workspace, &worker.site.words.say("turns/prompt", prompt), &preset).await? {
                    return Ok(());
                }
                setup_log = self.set_up(workspace).await?;
            }
        }
        .await;
        agent.stop().await;
        if self.cause == Cause::Interrupted {
            worker.node.ask_member(&worker.pass, Ask::Rewind).await.ok();
        }
        ended
    }

    /// Runs the set-up if it is due, and returns its log if it fails. It was tried on the owner's commit at the start,
    /// so a failure is the worker's to mend.
    async fn set_up(&self, workspace: &Workspace) -> Result<Option<String>, Halt> {
        let set_up = self.worker.unless_stopped(furnish::set_up(&workspace.sandbox, &self.worker.site.settings));
        let failed = set_up.await.ok_or(Halt::Stopped)??;
        Ok(failed.map(|failed| excerpt(&String::from_utf8_lossy(&failed.stdout))))
    }

    /// One turn and the wait after it. Returns whether the agent is to take another.
    async fn turn(
        &mut self,
        agent: &mut Agent,
        workspace: &Workspace,
        prompt: &str,
        preset: &Preset,
    ) -> Result<bool, Halt> {
        let worker = self.worker;
        let Worker { node, pass, desk, .. } = worker;
        let deeds = || node.view(&pass.run, |view| view.run.members[&pass.caller.name].deeds);
        let before = (deeds()?, workspace.saved());
        desk.transcript.note("prompt", prompt);
        desk.begin_turn();
        self.cause = Cause::Interrupted;
        let halt = CancellationToken::new();
        let cancel = halt.child_token();
        let ended = tokio::select! {
            ended = agent.turn(prompt, cancel.clone()) => ended,
            () = self.watch(workspace, preset, &cancel) => unreachable!("the watch never ends"),
            () = async {
                worker.until(|leave| matches!(leave, Leave::Stop | Leave::Blocked)).await;
                halt.cancel();
                tokio::time::sleep(STOP_GRACE).await;
            } => return Err(Halt::Stopped),
        };
        worker.doubt_clone(preset);
        // A lease may be back already, but the commands that were killed have left their locks.
        if halt.is_cancelled() || matches!(worker.leave(), Leave::Stop | Leave::Blocked) {
            return Err(Halt::Stopped);
        }
        let last_call = desk.signs.lock().last_call.take();
        let failure = match (ended.map_err(anyhow::Error::from)?, last_call) {
            (TurnEnd::Cancelled, _) => Some("the turn went silent, and was cancelled".to_owned()),
            (_, Some(Outcome::ContextOverflow)) if !preset.builtin => {
                workspace.forget_conversation().await;
                return Err(anyhow::anyhow!("the conversation outgrew the model's context; it starts afresh").into());
            }
            (TurnEnd::Failed(why), _) => Some(why),
            // Some agents end their turn as usual when the provider fails them.
            (TurnEnd::Finished, Some(outcome)) if outcome != Outcome::Ok && worker.leave() == Leave::Work => {
                Some(format!("the last model call failed: {outcome:?}"))
            }
            (TurnEnd::Finished, _) => None,
        };
        worker.checkpoint(workspace).await;
        if let Some(failure) = failure {
            node.ask_member(pass, Ask::Rewind).await?;
            self.back_off(&failure).await?;
            return Ok(worker.leave() == Leave::Work);
        }
        self.cause = Cause::Next;
        desk.signs.lock().failing = false;
        let told = node.ask_member(pass, Ask::Look(None)).await?;
        let fruitful = before.0 != deeds()? || before.1 != workspace.saved();
        self.rest(fruitful, told.sent).await
    }

    /// Waits until the next turn is due. Returns false if the agent should be stopped instead.
    async fn rest(&mut self, fruitful: bool, read: u64) -> Result<bool, Halt> {
        let worker = self.worker;
        let Worker { node, pass, desk, .. } = worker;
        desk.set_doing(Doing::Idle);
        if worker.leave() == Leave::Work {
            let stake = node.view(&pass.run, |view| Stake::of(view.run, &pass.caller.name))?;
            match self.pace.turn_ended(fruitful, stake) {
                Next::Turn(wait) => tokio::select! {
                    told = node.ask_member(pass, Ask::Await(None, wait)) => {
                        if !told?.has_news && self.pace.is_idling() {
                            self.cause = Cause::Nudge;
                        }
                    }
                    _ = worker.until(|leave| leave != Leave::Work) => {}
                },
                Next::Park => {
                    let act = Act::Done { reason: "It stopped working without calling `done`.".into(), read };
                    node.propose(&pass.run, RunOp::Act { by: pass.caller.clone(), act }).await?;
                }
            }
        }
        if worker.leave() == Leave::Parked {
            (self.cause, self.pace) = (Cause::Woken, Pace::default());
            let _ = tokio::time::timeout(PARKED_AGENT_KEPT, worker.until(|leave| leave != Leave::Parked)).await;
            self.published.1 = Instant::now();
        }
        Ok(worker.leave() == Leave::Work)
    }

    /// Looks after a running turn: saves its work, cancels it if it goes silent, and reminds it to publish.
    async fn watch(&mut self, workspace: &Workspace, preset: &Preset, cancel: &CancellationToken) {
        let Worker { node, site, pass, desk, .. } = self.worker;
        let mut saved_at = Instant::now();
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if desk.is_silent_for(site.settings.team.silence) {
                cancel.cancel();
            }
            if saved_at.elapsed() >= CHECKPOINT_INTERVAL {
                self.worker.doubt_clone(preset);
                self.worker.checkpoint(workspace).await;
                saved_at = Instant::now();
            }
            let deeds = node.view(&pass.run, |view| view.run.members[&pass.caller.name].deeds).unwrap_or_default();
            let is_overdue = self.published.1.elapsed() >= Duration::from_millis(UNPUBLISHED_MAX);
            if deeds == self.published.0 && is_overdue {
                let notice = Notice::Unpublished { minutes: UNPUBLISHED_MAX / limits::MINUTE };
                node.propose(&pass.run, RunOp::Tell { to: pass.caller.name.clone(), notice }).await.ok();
            }
            if deeds != self.published.0 || is_overdue {
                self.published = (deeds, Instant::now());
            }
        }
    }

    async fn back_off(&mut self, failure: &str) -> anyhow::Result<()> {
        let Worker { node, pass, desk, .. } = self.worker;
        let (wait, alert) = self.pace.failed();
        tracing::warn!("trying again in {wait} ms");
        desk.transcript.note("starling", &format!("Trying again in {wait} ms: {failure}"));
        desk.set_doing(Doing::Restarting);
        desk.signs.lock().failing = true;
        if alert {
            let text =
                format!("{} keeps failing: {}", pass.caller.name, text::clip(failure, limits::MESSAGE_CHARS_MAX));
            node.propose(&pass.run, RunOp::Tell { to: Name::owner(), notice: Notice::Trouble { text: text.clone() } })
                .await?;
            // An agent that has never got anything done will not mend itself.
            if node.view(&pass.run, |view| {
                view.run.spend.usage.total() == 0 && view.run.members.values().all(|m| m.deeds == 0)
            })? {
                node.propose(&pass.run, RunOp::Control(Control::Pause(Pause::Trouble { text }))).await?;
            }
        }
        self.worker.unless_stopped(tokio::time::sleep(Duration::from_millis(wait))).await;
        Ok(())
    }
}

/// Why a shift ended early.
enum Halt {
    Stopped,
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Worker {
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = self.until(|leave| leave == Leave::Stop) => None,
        }
    }

    /// Only the built-in loop reports every change that it may have made.
    fn doubt_clone(&self, preset: &Preset) {
        if !preset.builtin {
            self.desk.signs.lock().unsaved = Some(Unsaved::Anything);
        }
    }

    /// Saves and replicates the clone's work if it may have changed. A failure costs only this checkpoint.
    async fn checkpoint(&self, workspace: &Workspace) {
        let Some(unsaved) = self.desk.take_unsaved() else { return };
        match workspace.checkpoint(&self.node, &self.site, unsaved).await {
            Ok(()) => self.desk.signs.lock().is_saving = false,
            Err(error) => {
                self.desk.transcript.note("starling", &format!("The work could not be checkpointed: {error:#}"))
            }
        }
    }
}
