//! Checking resolved settings, and what the core, the gateway and the sandbox each take from them.

use starling_core::{self as core, Amount, Gate, PathSet, Spec, Usage};
use starling_gateway::{Auth, ProviderConfig, Secret};

use super::*;
use crate::Result;

const RUNNERS_MAX: u32 = 1_024;
const SANDBOX_BYTES_MIN: u64 = 1 << 20;

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

fn caps(time: Option<Duration>, tokens: Option<Count>, dollars: Option<f64>) -> Result<core::Budget> {
    let amount = Amount {
        tokens: tokens.map_or(u64::MAX, |tokens| tokens.0),
        micro_dollars: dollars.map_or(u64::MAX, |dollars| (dollars * 1e6).round() as u64),
    };
    match (core::Budget { time: time.map_or(u64::MAX, millis), amount }) {
        caps if caps.time == 0 || Amount::default().reaches(amount) => {
            invalid("A budget of nothing lets nobody work.", "Make each cap more than zero.")
        }
        caps => Ok(caps),
    }
}

impl Settings {
    /// The run's rules, or the first mistake in the settings. The caller fills in what they cannot know.
    pub fn spec(&self) -> Result<Spec> {
        self.check_agents()?;
        self.check_commands()?;
        self.check_sandbox()?;
        let Self { team, check, queue, budget, .. } = self;
        let roles = self.role_rules()?;
        core::check_team_size(&roles, self.workers())?;
        let provider = |role| self.assignment_in(role).provider.unwrap_or_default().to_owned();
        Ok(Spec {
            roles,
            goal: self.goal.clone().unwrap_or_default(),
            workers: self.workers(),
            start: match team.start {
                Start::Waves => core::Start::Waves,
                Start::Stagger => core::Start::Stagger,
            },
            plan_first: team.plan_first,
            fixed_length: team.fixed_length,
            claim_lease: millis(team.claim_lease),
            allowance: team.allowance.0,
            budget: caps(Some(budget.time), budget.tokens, budget.dollars)?,
            worker_budget: caps(budget.worker.time, budget.worker.tokens, budget.worker.dollars)?,
            providers: self.roles.iter().map(Some).chain([None]).map(provider).collect(),
            stall: millis(budget.stall),
            gate: match (&check.command, &check.report) {
                (None, _) => Gate::Unchecked,
                (Some(_), None) => Gate::Exit,
                (Some(_), Some(_)) => Gate::Ratchet,
            },
            full: check.full.is_some(),
            setup: self.workspace.setup.is_some(),
            red_start: check.red_start,
            empty_start: false,
            protected: PathSet::new(queue.protected.iter().cloned().chain(["/starling.toml".into()]).collect())?,
            review: PathSet::new(queue.review.clone())?,
            union: PathSet::new(queue.union.clone())?,
            regenerate: PathSet::new(queue.regenerate.keys().cloned().collect())?,
            settings: String::new(),
        })
    }

    /// A larger team may run an agent or a model that the starting team did not, and that nothing has checked.
    pub(crate) fn check_scale(&self, workers: u32) -> Result<()> {
        let scaled = Self { team: Team { workers: Some(workers), ..self.team.clone() }, ..self.clone() };
        if scaled.assignments().iter().any(|assignment| assignment.agent.is_empty()) {
            return invalid("The run names no agent for further workers.", "Start another with --agent.");
        }
        scaled.check_agents()
    }

    fn check_agents(&self) -> Result<()> {
        let has_dollar_cap = self.budget.dollars.or(self.budget.worker.dollars).is_some();
        for Assignment { agent, model, provider, subscribes, .. } in self.assignments() {
            let preset = self.preset(agent)?;
            preset.validate().or_else(|why| invalid(format!("In [agents.{agent}]: {why}."), "See docs/agents.md."))?;
            if subscribes {
                self.check_subscription(agent, &preset, has_dollar_cap)?;
            } else if preset.needs_model && model.is_none() {
                return invalid(format!("The agent {agent} has no model of its own."), "Name one with --model.");
            }
            if preset.builtin && provider.is_some_and(|name| self.providers[name].api == Some(Api::Gemini)) {
                let hint = "Use Gemini's OpenAI-compatible URL with api = \"openai\", or the gemini agent.";
                return invalid("The built-in loop does not speak Gemini's own API.", hint);
            }
            if has_dollar_cap && provider.is_some() && model.is_none_or(|model| !self.prices.contains_key(model)) {
                let model = model.unwrap_or("MODEL");
                return invalid(
                    format!("A dollar cap cannot be enforced: the price of {agent}'s model is not known."),
                    format!(
                        "Name the model with --model and add [prices.\"{model}\"] with `input` and `output` in dollars per million tokens; or cap tokens."
                    ),
                );
            }
        }
        let rates = self.prices.values().flat_map(|price| price.rates());
        if rates.into_iter().any(|rate| !rate.is_finite() || rate < 0.0) {
            return invalid("A price is negative or not a number.", "Give dollars per million tokens.");
        }
        self.providers.keys().try_for_each(|name| self.connect(name, None).map(drop))
    }

    fn check_subscription(&self, agent: &str, preset: &Preset, has_dollar_cap: bool) -> Result<()> {
        if preset.subscription.is_none() {
            return invalid(format!("The agent {agent} has no log-in by token."), "Give it a provider with a key.");
        }
        if has_dollar_cap {
            return invalid("A dollar cap cannot be enforced on a subscription.", "Cap time or tokens, or use a key.");
        }
        if self.sandbox.network == Network::Offline {
            let message = format!("On a subscription {agent} calls its provider itself, which it cannot do offline.");
            return invalid(message, "List the provider's hosts in `sandbox.network`, or use a key.");
        }
        Ok(())
    }

    fn check_sandbox(&self) -> Result<()> {
        if self.sandbox.memory.is_some_and(|bytes| bytes.0 < SANDBOX_BYTES_MIN) {
            return invalid("`sandbox.memory` is in bytes, and too small for any program.", "Write it as in \"8G\".");
        }
        let Network::Hosts(hosts) = &self.sandbox.network else { return Ok(()) };
        let checked = starling_sandbox::Outside::Hosts(hosts.clone()).check();
        checked.or_else(|why| invalid(format!("In `sandbox.network`: {why}."), "See docs/sandbox.md."))
    }

    fn check_commands(&self) -> Result<()> {
        let Check { command, report, full, runners, timeout, .. } = &self.check;
        if [command, full, &self.workspace.setup].into_iter().flatten().any(|command| command.trim().is_empty()) {
            return invalid("A check or set-up command is empty.", "Write the command, or remove the setting.");
        }
        if self.workspace.reference.is_some() && !self.sandbox.enabled {
            return invalid("Without the sandbox, workers could read the reference.", "Enable the sandbox.");
        }
        if report.is_some() && command.is_none() {
            return invalid("`check.report` needs a command that writes the report.", "Set `check.command`.");
        }
        if runners.is_some_and(|runners| !(1..=RUNNERS_MAX).contains(&runners)) {
            return invalid(
                format!("`check.runners` must be from 1 to {RUNNERS_MAX}."),
                "Leave it out for the default.",
            );
        }
        if [timeout, &self.team.claim_lease, &self.team.silence, &self.budget.stall].contains(&&Duration::ZERO) {
            return invalid("A timeout or lease is zero.", "Write a span such as \"10m\".");
        }
        Ok(())
    }

    /// The gateway's side of a provider.
    pub fn connect(&self, name: &str, key: Option<&str>) -> Result<starling_gateway::Provider> {
        let provider = &self.providers[name];
        let config = ProviderConfig {
            auth: match provider.api {
                Some(Api::Anthropic) => Auth::Anthropic,
                Some(Api::Azure) => Auth::Azure,
                Some(Api::Gemini) => Auth::Google,
                _ => Auth::Bearer,
            },
            urls: provider.url.0.clone(),
            key: key.map(Secret::new),
            headers: provider.headers.clone().into_iter().collect(),
            max_in_flight: provider.max_in_flight,
        };
        starling_gateway::Provider::new(config)
            .or_else(|why| invalid(format!("In [providers.{name}]: {why}."), "See docs/agents.md."))
    }

    /// What a call costs, in millionths of a dollar. A model with no price costs as the dearest that has one, since
    /// agents make side calls to models of their own choosing.
    pub fn cost(&self, model: &str, usage: &Usage) -> u64 {
        let tokens = [usage.input, usage.cached, usage.cache_write, usage.output.saturating_add(usage.reasoning)];
        let at = |price: &Price| {
            price.rates().iter().zip(tokens).map(|(rate, n)| rate * n as f64).sum::<f64>().ceil() as u64
        };
        self.prices.get(model).map(at).or_else(|| self.prices.values().map(at).max()).unwrap_or(0)
    }
}

impl Price {
    fn rates(&self) -> [f64; 4] {
        [self.input, self.cached.unwrap_or(self.input), self.cache_write.unwrap_or(self.input), self.output]
    }
}
