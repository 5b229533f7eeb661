//! The command line's grammar.

use std::{path::PathBuf, str::FromStr, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use starling_node::settings::Count;

/// A self-organizing team of coding agents, working on one goal in one git repository.
#[derive(Parser)]
#[command(name = "starling", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The run, if not the latest
    #[arg(long, global = true, value_name = "ID")]
    pub run: Option<String>,
    /// The cluster, if not a node of the run's own on this machine
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch eight workers build a small program, on a scripted model that needs no key
    Demo(DemoArgs),
    /// Try all that a run needs, on every node: git, the sandbox, the agent, the key and the check
    Doctor(DoctorArgs),
    /// Write a starling.toml with a check and a set-up that suit this repository
    Init(InitArgs),
    /// Start a team on a goal, and follow it until it ends
    Run(Box<RunArgs>),
    /// Stop the workers and keep their work
    Pause,
    /// Go on with a paused or interrupted run, with more budget if wished
    Resume(ResumeArgs),
    /// Grow or shrink the team
    Scale {
        /// The number of workers
        workers: u32,
    },
    /// Let the queue drain, end the run and fetch its branch; also hands over a run that has ended
    Finish(FinishArgs),
    /// Delete a stopped run's history and clones; its branch in your repository stays
    Rm,
    /// Show the team, the queue and the spend
    Status,
    /// Show what a worker's agent said and did
    Logs {
        /// Its name, such as w1
        worker: String,
        /// Keep printing until the run stops
        #[arg(short, long)]
        follow: bool,
    },
    /// Sum a run up: progress by hour, returns, notes, messages, reviews, spend and settings
    Report(ReportArgs),
    /// Make a token with which an outside agent or person takes part
    Invite {
        /// The guest's name
        name: String,
        /// End the guest's token instead
        #[arg(long)]
        revoke: bool,
    },
    /// Call one of the team's tools, as a worker, a guest or the owner
    #[command(disable_help_flag = true)]
    Tool {
        /// The tool's name, then `--argument value` for each argument; nothing lists the tools
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Run one task over team sizes, shapes and repeats under equal budgets, and score the results
    Compare(Box<crate::compare::CompareArgs>),
    /// Run the reference program, as a worker
    #[command(hide = true)]
    Reference {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Measure speed and scale on this machine, beside git, Gitea, etcd and SQLite
    Bench {
        /// What to measure [default: all but paper and calls]
        #[arg(value_name = "ROW")]
        rows: Vec<starling_lab::bench::Row>,
        #[command(flatten)]
        options: starling_lab::bench::Options,
    },
    /// Print a worker's inbox for its agent's hook
    #[command(hide = true)]
    Hook { shape: HookShape },
    /// Start, stop, look at and repair the nodes of a cluster
    #[command(subcommand)]
    Cluster(crate::cluster::Action),
    /// Run a node; `run` and `cluster up` start their own
    Node(NodeArgs),
}

#[derive(Args)]
pub struct DoctorArgs {
    /// The agent, as for `run`
    #[arg(long)]
    pub agent: Option<String>,
    /// The model, as for `run`
    #[arg(long)]
    pub model: Option<String>,
    /// The check, as for `run`
    #[arg(long, value_name = "COMMAND")]
    pub check: Option<String>,
    /// The settings [default: starling.toml at the repository's root]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
pub struct DemoArgs {
    /// Run on a cluster of this many local nodes, and kill its leader on the way
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(3..=7))]
    pub nodes: Option<u8>,
}

#[derive(Args)]
pub struct InitArgs {
    /// Have an agent read the repository, and draft the goal, check and roles for this description
    #[arg(long, value_name = "TEXT")]
    pub describe: Option<String>,
    /// The agent that drafts
    #[arg(long, requires = "describe")]
    pub agent: Option<String>,
    /// Its model
    #[arg(long, requires = "describe")]
    pub model: Option<String>,
    /// The cap on drafting [default: 2M]
    #[arg(long, requires = "describe")]
    pub budget: Option<Money>,
    /// Check a draft on standard input
    #[arg(long, hide = true)]
    pub validate: bool,
}

#[derive(Args, Default)]
pub struct RunArgs {
    /// What the team is to do; or `goal` in starling.toml
    pub goal: Option<String>,
    /// The size of the team [default: 4]
    #[arg(long, value_name = "N")]
    pub workers: Option<u32>,
    /// claude, codex, copilot, opencode, gemini, pi, builtin, or an [agents.NAME] [default: the first installed]
    #[arg(long)]
    pub agent: Option<String>,
    /// The model [default: the agent's own]
    #[arg(long)]
    pub model: Option<String>,
    /// flat, paper, solo, lead, hierarchy, pipeline, fan-out, experts, review, debate, or a .toml file [default: flat]
    #[arg(long)]
    pub shape: Option<String>,
    /// The command that must pass before a change lands
    #[arg(long, value_name = "COMMAND")]
    pub check: Option<String>,
    /// The time cap [default: 2h]
    #[arg(long, value_parser = humantime::parse_duration)]
    pub time: Option<Duration>,
    /// The spending cap: tokens such as 20M, or dollars such as '$25' or 25usd [default: 50M]
    #[arg(long)]
    pub budget: Option<Money>,
    /// The branch or commit to start from [default: the current one]
    #[arg(long, value_name = "BRANCH")]
    pub from: Option<String>,
    /// Give the team that commit's files without its history
    #[arg(long)]
    pub snapshot: bool,
    /// Start even if the check fails on that commit
    #[arg(long)]
    pub red_start: bool,
    /// The settings [default: starling.toml at the repository's root]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Return once the team has started
    #[arg(long)]
    pub detach: bool,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// Time to add
    #[arg(long, value_parser = humantime::parse_duration)]
    pub time: Option<Duration>,
    /// Tokens or dollars to add
    #[arg(long)]
    pub budget: Option<Money>,
    /// Add them to each worker's own budget instead of the run's
    #[arg(long)]
    pub each: bool,
    /// Bring this branch's new commits in through the queue; works on a running run too
    #[arg(long, value_name = "BRANCH")]
    pub upstream: Option<String>,
    /// Return once the team has started
    #[arg(long)]
    pub detach: bool,
}

#[derive(Args, Default, PartialEq)]
pub struct FinishArgs {
    /// Judge the result with this command, in a fresh sandboxed checkout; if it fails, nothing is pushed
    #[arg(long, value_name = "COMMAND")]
    pub accept: Option<String>,
    /// Files to lay over that checkout, which workers never see
    #[arg(long, value_name = "DIR", requires = "accept")]
    pub hidden: Option<PathBuf>,
    /// Hand over one commit, on the branch starling/RUN-squashed
    #[arg(long)]
    pub squash: bool,
    /// Write the branch to a git bundle
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<PathBuf>,
    /// Push the branch [default remote: origin]
    #[arg(long, value_name = "REMOTE", num_args = 0..=1, default_missing_value = "origin")]
    pub push: Option<String>,
    /// Push it and open a pull request with `gh` [default base: the repository's default branch]
    #[arg(long, value_name = "BASE")]
    pub pr: Option<Option<String>>,
    /// Also fetch the changes that did not land, as refs/starling/RUN/changes/N
    #[arg(long)]
    pub unlanded: bool,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Print one self-contained web page
    #[arg(long)]
    pub html: bool,
    /// Print the run's whole history, one event a line
    #[arg(long, conflicts_with = "html")]
    pub jsonl: bool,
}

#[derive(Args)]
pub struct NodeArgs {
    /// The node's directory, which holds its node.json
    #[arg(long)]
    pub dir: PathBuf,
    /// Leave the terminal's session
    #[arg(long)]
    pub detach: bool,
    /// For `cluster repair`: make the stopped node the only member of its cluster, and exit
    #[arg(long, hide = true)]
    pub force_alone: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum HookShape {
    Claude,
    Copilot,
    Text,
}

/// Fewer tokens buy no model call. Such a number was meant as dollars, or is what a shell leaves of an unquoted `$25`.
const TOKENS_MIN: u64 = 1_000;

#[derive(Clone, Copy)]
pub enum Money {
    Tokens(Count),
    Dollars(f64),
}

impl FromStr for Money {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        match text.strip_prefix('$').or(text.strip_suffix('$')).or(text.strip_suffix("usd")) {
            Some(number) => number
                .trim()
                .parse()
                .ok()
                .filter(|dollars: &f64| dollars.is_finite() && *dollars > 0.0)
                .map(Self::Dollars),
            None => text.parse().ok().filter(|tokens: &Count| tokens.0 >= TOKENS_MIN).map(Self::Tokens),
        }
        .ok_or_else(|| "write tokens as 20M, and dollars as '$25' or 25usd".into())
    }
}
