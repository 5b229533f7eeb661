//! A worker's side of an agent, for tests.

pub use starling_lab::model::tool;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use starling_agents::{Activity, Agent, Error, Launch, Preset, Team, ToolSpec, TurnEnd, Wire, default_prompts};
use starling_lab::model::{Conversation, ScriptedModel, Step};
use starling_sandbox::{Policy, Sandbox};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

pub const HELPER: &str = env!("CARGO_BIN_EXE_starling-agents-test-helper");
pub const INSTRUCTIONS: &str = "You are worker w1.";
const DEADLINE: Duration = Duration::from_secs(180);

pub struct Worker {
    pub launch: Launch,
    pub team: Arc<FakeTeam>,
    pub root: TempDir,
    steps: Arc<Mutex<VecDeque<Step>>>,
    requests: Arc<Mutex<Vec<Conversation>>>,
    _model: ScriptedModel,
}

impl Worker {
    pub async fn builtin() -> Self {
        Self::new(Preset::named("builtin").unwrap()).await
    }

    pub async fn new(preset: Preset) -> Self {
        Self::with_policy(preset, |_, _| {}).await
    }

    /// `adjust` also gets the model's URL.
    pub async fn with_policy(preset: Preset, adjust: impl FnOnce(&mut Policy, &str)) -> Self {
        let (steps, requests) = (Arc::<Mutex<VecDeque<Step>>>::default(), Arc::<Mutex<Vec<Conversation>>>::default());
        let (script, record) = (steps.clone(), requests.clone());
        let model = ScriptedModel::start(move |conversation: &Conversation| {
            record.lock().push(conversation.clone());
            script.lock().pop_front().unwrap_or(Step::Say("Finished.".into()))
        });
        let model = model.await.unwrap();
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        let mut policy = Policy::new(HELPER, at("clone"), at("home"), at("tmp"));
        adjust(&mut policy, &model.url());
        let team = Arc::new(FakeTeam::default());
        let launch = Launch {
            login: None,
            preset,
            sandbox: Sandbox::inheriting(policy, [("PATH".into(), "/usr/bin:/bin".into())]).unwrap(),
            state_dir: at("state"),
            instructions: INSTRUCTIONS.into(),
            model: Some("scripted-max".into()),
            effort: None,
            wire: Wire::Anthropic,
            context_tokens: None,
            gateway_url: model.url(),
            token: "first-token".into(),
            mcp_url: format!("{}/mcp", model.url()),
            hook_command: "hook".into(),
            prompts: default_prompts(),
            team: team.clone(),
        };
        Self { launch, team, root, steps, requests, _model: model }
    }

    /// Queues the model's next answers. After them it says that it has finished.
    pub fn script(&self, steps: impl IntoIterator<Item = Step>) {
        self.steps.lock().extend(steps);
    }

    pub fn requests(&self) -> Vec<Conversation> {
        self.requests.lock().clone()
    }

    pub fn last_request(&self) -> Conversation {
        self.requests().pop().expect("the model was never called")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.launch.sandbox.dir().join(name)
    }

    pub fn text_of(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap()
    }

    /// Spawned, which proves that starting is `Send`.
    pub async fn try_start(&self) -> Result<Agent, Error> {
        tokio::spawn(Agent::start(self.launch.clone())).await.unwrap()
    }

    pub async fn start(&self) -> Agent {
        self.try_start().await.unwrap_or_else(|error| panic!("{error}"))
    }

    /// The command lines of the processes that work in the clone.
    pub fn command_lines(&self) -> impl Iterator<Item = String> {
        let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        processes
            .filter(|process| process.join("cwd").read_link().is_ok_and(|dir| dir == self.launch.sandbox.dir()))
            .map(|process| std::fs::read_to_string(process.join("cmdline")).unwrap_or_default())
    }

    pub fn has_processes(&self) -> bool {
        self.command_lines().next().is_some()
    }
}

#[derive(Default)]
pub struct FakeTeam {
    pub news: Mutex<Option<String>>,
    events: Mutex<Vec<Activity>>,
    done: AtomicBool,
}

impl FakeTeam {
    pub fn saw(&self, event: &Activity) -> bool {
        self.events.lock().contains(event)
    }

    /// Takes the events so far, without signs of life and logs.
    pub fn transcript(&self) -> Vec<Activity> {
        self.events.lock().drain(..).filter(|event| !matches!(event, Activity::Alive | Activity::Log(_))).collect()
    }
}

impl Team for FakeTeam {
    fn tools(&self) -> Arc<[ToolSpec]> {
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        ["send", "done"]
            .map(|name| ToolSpec { name: name.into(), description: name.into(), schema: schema.clone() })
            .into()
    }

    fn call<'a>(&'a self, name: &'a str, args: Value) -> BoxFuture<'a, String> {
        self.done.store(name == "done", Ordering::Relaxed);
        Box::pin(async move { format!("{name} got {args}") })
    }

    fn inbox(&self) -> BoxFuture<'_, Option<String>> {
        Box::pin(async { self.news.lock().take() })
    }

    fn brief(&self) -> BoxFuture<'_, String> {
        Box::pin(async { "You hold the parser.".into() })
    }

    fn should_yield(&self) -> bool {
        self.done.load(Ordering::Relaxed)
    }

    fn observe(&self, event: Activity) {
        if event != Activity::Alive {
            eprintln!("{event:?}");
        }
        self.events.lock().push(event);
    }
}

pub fn shell(command: &str) -> Step {
    Step::Shell(command.into())
}

pub async fn try_turn(agent: &mut Agent, prompt: &str) -> Result<TurnEnd, Error> {
    cancel_when(agent, prompt, || false).await
}

pub async fn finish(agent: &mut Agent, prompt: &str) {
    assert_eq!(try_turn(agent, prompt).await.unwrap(), TurnEnd::Finished);
}

/// Runs a turn, and cancels it once `condition` holds.
pub async fn cancel_when(agent: &mut Agent, prompt: &str, condition: impl Fn() -> bool) -> Result<TurnEnd, Error> {
    let cancel = CancellationToken::new();
    let mut turn: BoxFuture<_> = Box::pin(agent.turn(prompt, cancel.clone()));
    tokio::select! {
        end = &mut turn => return end,
        () = until(condition) => cancel.cancel(),
    }
    turn.await
}

/// Runs a turn, and drops the agent in the middle of it once `condition` holds.
pub async fn kill_when(mut agent: Agent, prompt: &str, condition: impl Fn() -> bool) {
    tokio::select! {
        end = agent.turn(prompt, CancellationToken::new()) => panic!("the turn ended first: {end:?}"),
        () = until(condition) => {}
    }
}

pub async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(DEADLINE, wait).await.expect("the condition never held");
}

/// Serves `app` on loopback until the test ends.
pub async fn serve(app: axum::Router) -> std::net::SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}
