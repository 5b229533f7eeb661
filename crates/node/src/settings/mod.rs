//! `starling.toml`. Unknown keys are errors.

#[macro_use]
mod tables;

mod host;
mod resolve;
mod rules;
mod shapes;
mod units;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use resolve::Assignment;
use serde::{Deserialize, Serialize};
pub use shapes::{SHAPES, shape_named};
pub use starling_agents::{Preset, Subscription};
pub use units::Count;

const MINUTE: Duration = Duration::from_secs(60);

tables! {
    Settings {
        /// What the team is to do.
        goal: Option<String>,
        /// A file that holds the goal.
        goal_file: Option<PathBuf>,
        /// A directory whose files replace the built-in prompts of the same name.
        prompts: Option<PathBuf>,
        team: Team,
        /// Workers that differ from the team's defaults, numbered in this order from w1.
        roles: Vec<Role>,
        workspace: Workspace,
        check: Check,
        queue: Queue,
        budget: Budget,
        sandbox: Sandbox,
        providers: BTreeMap<String, Provider>,
        /// By model name.
        prices: BTreeMap<String, Price>,
        /// Your own agents, as `[agents.NAME]` tables: see [agents](agents.md).
        agents: BTreeMap<String, Preset>,
    }

    Team {
        /// By default the sum of the roles' counts, or 4.
        workers: Option<u32>,
        /// By default the first preset that is installed.
        agent: Option<String>,
        /// By default the agent's own.
        model: Option<String>,
        /// The reasoning effort, such as `low` or `high`.
        effort: Option<String>,
        /// By default the only one described, or the agent's usual one.
        provider: Option<String>,
        /// The name of a shape that comes with Starling, or the path of a `.toml` file.
        shape: Option<String>,
        /// `waves` doubles the team as it finds work; `stagger` starts workers at fixed intervals.
        start: Start,
        /// One worker plans, and the rest start on its first landing.
        plan_first: bool,
        /// Nobody may stop before the time is up.
        fixed_length: bool,
        /// How long a silent member keeps its claims.
        #[serde(with = "humantime_serde")]
        claim_lease: Duration = 10 * MINUTE,
        /// How long a turn may show no sign of life before it is cancelled and resumed.
        #[serde(with = "humantime_serde")]
        silence: Duration = 10 * MINUTE,
        /// Characters of notes and posts that a worker may be sent in an hour.
        allowance: Count = Count(32_000),
    }

    /// Workers that differ from the team's defaults, numbered in this order from w1.
    Role {
        /// What other roles and the prompt call it.
        name: String,
        /// Its workers in the smallest team.
        count: u32 = 1,
        /// Its weight among the workers beyond all roles' counts.
        share: u32,
        /// What its workers are told in place of the flat team's loop.
        prompt: Option<String>,
        /// By default all. Without `submit` it cannot change main.
        tools: Option<Vec<String>>,
        /// The paths that its changes may touch. `!` marks an exception.
        writes: Option<Vec<String>>,
        /// How many changes each of its workers may land.
        changes: Option<u32>,
        /// The roles and #channels that it may address.
        talks_to: Option<Vec<String>>,
        /// Channels in which each post wakes one of its workers.
        subscribes: Vec<String>,
        /// What starts its workers: see [experiments](experiments.md#roles).
        starts: starling_core::Cue,
        /// By default the team's.
        agent: Option<String>,
        /// By default the team's, if the agent is the same.
        model: Option<String>,
        /// Likewise.
        effort: Option<String>,
        /// Likewise.
        provider: Option<String>,
    }

    Workspace {
        /// Run in each clone and check checkout, and again when lock files change.
        setup: Option<String>,
        /// Ignored files that each clone and checkout needs.
        copy: Vec<String>,
        /// A compiled program that workers can run, as `starling reference`, but not read.
        reference: Option<PathBuf>,
    }

    Check {
        /// A change lands only if this exits with 0, or with `report` breaks no test.
        command: Option<String>,
        /// Checks at once on each node; by default from its cores and memory.
        runners: Option<u32>,
        /// The JUnit XML file that the command writes.
        report: Option<String>,
        /// A slower suite that runs behind main.
        full: Option<String>,
        /// How long one check may take.
        #[serde(with = "humantime_serde")]
        timeout: Duration = 30 * MINUTE,
        /// Start although the check fails on main.
        red_start: bool,
    }

    Queue {
        /// Paths that land only with the owner's approval, besides `starling.toml`.
        protected: Vec<String>,
        /// Paths that land only with a peer's approval.
        review: Vec<String>,
        /// Paths whose conflicts keep the lines of both sides.
        union: Vec<String>,
        /// For each path, the command that writes it again after a conflict.
        regenerate: BTreeMap<String, String>,
    }

    Budget {
        /// How long the run may work. Pauses do not count.
        #[serde(with = "humantime_serde")]
        time: Duration = 120 * MINUTE,
        /// By default 50M, unless there is a dollar cap.
        tokens: Option<Count>,
        /// Needs the price of each worker's model.
        dollars: Option<f64>,
        /// How long the run may spend without a landing.
        #[serde(with = "humantime_serde")]
        stall: Duration = 45 * MINUTE,
        worker: WorkerBudget,
    }

    /// Caps on each worker.
    WorkerBudget {
        /// From when the worker starts.
        #[serde(with = "humantime_serde")]
        time: Option<Duration>,
        /// All five kinds count, cached ones too.
        tokens: Option<Count>,
        /// Needs the price of each worker's model.
        dollars: Option<f64>,
    }

    Sandbox {
        /// Whether Landlock confines agents and checks.
        enabled: bool = true,
        /// More paths to read.
        read: Vec<PathBuf>,
        /// More paths to write.
        write: Vec<PathBuf>,
        /// Paths that stay closed, even inside a directory that can be read.
        hide: Vec<PathBuf>,
        /// More variables to pass on from the node's environment.
        env: Vec<String>,
        /// Bytes for each worker and check; by default half of the host's.
        memory: Option<Count>,
        /// `open`, `offline`, `host` or a list of hosts: see [the sandbox](sandbox.md).
        network: Network,
    }

    /// `anthropic`, `openai` and `gemini` need no table.
    Provider {
        /// `anthropic`, `openai` (chat completions, the default), `responses`, `azure` or `gemini`.
        api: Option<Api>,
        /// One base URL, or several that serve the same models.
        url: units::Urls,
        /// The variable that holds the key. Without it no key is sent.
        key_env: Option<String>,
        /// Stored with the run, so not for secrets.
        headers: BTreeMap<String, String>,
        /// The model's context size, in tokens.
        context: Option<Count>,
        /// Calls in flight, over the whole cluster.
        max_in_flight: Option<usize>,
    }

    /// Dollars for a million tokens. Reasoning costs as output; cached tokens as input unless priced apart.
    Price {
        /// Input that touches no cache.
        input: f64,
        /// Input read from the cache.
        cached: Option<f64>,
        /// Input written to the cache.
        cache_write: Option<f64>,
        /// Output and reasoning.
        output: f64,
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Waves,
    Stagger,
}

/// How a provider is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Anthropic,
    /// Chat completions, as most servers speak them.
    OpenAi,
    /// OpenAI's Responses.
    Responses,
    Azure,
    Gemini,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", expecting = r#"network is "open", "offline", "host" or a list of hosts"#)]
pub enum Network {
    #[default]
    Open,
    Offline,
    Host,
    #[serde(untagged)]
    Hosts(Vec<String>),
}

/// The path, with a leading `~` as the home directory.
pub fn in_home(path: &std::path::Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

fn invalid<T>(message: impl Into<String>, hint: impl Into<String>) -> crate::Result<T> {
    Err(crate::Code::Invalid.because(message, hint))
}

impl Settings {
    /// Reads settings that the owner's machine has resolved. Resolving them again could choose differently.
    pub(crate) fn from_resolved(json: serde_json::Value) -> crate::Result<Self> {
        let settings: Self = serde_json::from_value(json)
            .or_else(|error| invalid(format!("The settings are wrong: {error}."), "See docs/settings.md."))?;
        settings.require_providers()?;
        Ok(settings)
    }

    /// Reads the file's text. The error shows the line, and suggests the key that a mistyped one is near.
    pub fn parse(text: &str) -> crate::Result<Self> {
        toml::from_str(text).map_err(|error| {
            let mut quoted = error.message().split('`').skip(1).step_by(2);
            let near = quoted.next().and_then(|typed| starling_core::text::nearest(typed, quoted));
            let hint = match near.filter(|_| error.message().starts_with("unknown")) {
                Some(near) => format!("Did you mean `{near}`?"),
                None => "docs/settings.md lists every setting.".into(),
            };
            crate::Code::Invalid.because(error.to_string().trim_end(), hint)
        })
    }
}
