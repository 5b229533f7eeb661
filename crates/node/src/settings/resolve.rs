//! Filling in what the owner left out: which agent and provider each worker has, and where that provider is.

use starling_core::text::nearest;

use super::*;
use crate::{Code, Result};

const WORKERS_DEFAULT: u32 = 4;
const TOKENS_DEFAULT: Count = Count(50_000_000);

/// Stands in the place of a provider's name for the agent's own log-in.
const SUBSCRIPTION: &str = "subscription";

/// The providers that need no table: name, API, URL, and the variables for the URL and the key.
const KNOWN: [(&str, Api, &str, &str, &str); 3] = [
    ("anthropic", Api::Anthropic, "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    ("openai", Api::OpenAi, "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    ("gemini", Api::Gemini, "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
];

/// What one worker runs.
#[derive(Clone, Copy, Debug)]
pub struct Assignment<'a> {
    pub role: Option<&'a Role>,
    pub agent: &'a str,
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    pub provider: Option<&'a str>,
    /// It logs in with the owner's subscription, and so has no provider.
    pub subscribes: bool,
}

impl Api {
    /// The variables in which programs look for this API's base URL and key, and what they expect after the host.
    pub fn variables(self) -> (&'static str, &'static str, &'static str) {
        let family = if matches!(self, Self::Responses | Self::Azure) { Self::OpenAi } else { self };
        let (.., url, key) = KNOWN.iter().find(|(_, api, ..)| *api == family).unwrap_or(&KNOWN[1]);
        (url, key, if family == Self::OpenAi { "/v1" } else { "" })
    }
}

impl Settings {
    pub fn workers(&self) -> u32 {
        let in_roles = self.roles.iter().map(|role| role.count).reduce(u32::saturating_add);
        // A role with only a share would be empty in a team of just the counts.
        let least = if self.roles.iter().any(|role| role.count == 0 && role.share > 0) { WORKERS_DEFAULT } else { 0 };
        self.team.workers.or(in_roles.map(|sum| sum.max(least))).unwrap_or(WORKERS_DEFAULT)
    }

    /// What the worker of this name runs. Anyone else gets the team's defaults.
    pub fn assignment(&self, worker: &str) -> Assignment<'_> {
        let number = worker.strip_prefix('w').and_then(|number| number.parse::<u32>().ok());
        let role = number.and_then(|number| starling_core::role_of_worker(self.roles.iter().map(Role::seats), number));
        self.assignment_in(role.map(|position| &self.roles[position]))
    }

    pub(super) fn assignment_in<'a>(&'a self, role: Option<&'a Role>) -> Assignment<'a> {
        let team = &self.team;
        let own = |field: fn(&Role) -> &Option<String>| role.and_then(|role| field(role).as_deref());
        // A model or provider chosen for one agent need not suit another.
        let inherits = own(|role| &role.agent).is_none_or(|agent| Some(agent) == team.agent.as_deref());
        let inherited = |value: &'a Option<String>| value.as_deref().filter(|_| inherits);
        let provider = own(|role| &role.provider).or(inherited(&team.provider));
        Assignment {
            role,
            agent: own(|role| &role.agent).or(team.agent.as_deref()).unwrap_or_default(),
            model: own(|role| &role.model).or(inherited(&team.model)),
            effort: own(|role| &role.effort).or(inherited(&team.effort)),
            provider: provider.filter(|name| *name != SUBSCRIPTION),
            subscribes: provider == Some(SUBSCRIPTION),
        }
    }

    /// Each different thing that a worker of the starting team runs.
    pub fn assignments(&self) -> Vec<Assignment<'_>> {
        let in_roles: u64 = self.roles.iter().map(|role| u64::from(role.count)).sum();
        let rest =
            (u64::from(self.workers()) > in_roles && self.roles.iter().all(|role| role.share == 0)).then_some(None);
        self.roles.iter().map(Some).chain(rest).map(|role| self.assignment_in(role)).collect()
    }

    pub fn preset(&self, agent: &str) -> Result<Preset> {
        self.agents.get(agent).cloned().or_else(|| Preset::named(agent)).ok_or_else(|| {
            let names: Vec<&str> =
                self.agents.keys().map(String::as_str).chain(Preset::names().map(|n| n as &str)).collect();
            let hint = match nearest(agent, names.iter().copied()) {
                Some(near) => format!("Did you mean {near}?"),
                None => format!("Set --agent to one of {}, or describe yours in [agents.NAME].", names.join(", ")),
            };
            Code::Invalid.because(format!("There is no agent {agent:?}."), hint)
        })
    }

    /// Makes every default explicit, from the owner's environment, so that all nodes read the settings alike.
    pub fn resolve(&mut self, variable: impl Fn(&str) -> Option<String>) -> Result<()> {
        self.team.workers = Some(self.workers());
        if self.budget.dollars.is_none() {
            self.budget.tokens.get_or_insert(TOKENS_DEFAULT);
        }
        let only = (self.providers.len() == 1).then(|| self.providers.keys().next().cloned()).flatten();
        let mut chosen = Vec::new();
        for role in self.roles.iter().map(Some).chain([None]) {
            let assignment = self.assignment_in(role);
            let is_unused =
                assignment.agent.is_empty() && role.is_none() && self.assignments().iter().all(|a| a.role.is_some());
            chosen.push(if is_unused { None } else { self.provider_for(assignment, only.as_deref(), &variable)? });
        }
        self.team.provider = chosen.pop().flatten();
        for (role, provider) in self.roles.iter_mut().zip(chosen) {
            role.provider = provider;
        }
        let used: Vec<String> = self.providers_named().cloned().collect();
        self.providers.retain(|name, _| used.contains(name));
        for name in used {
            let known = KNOWN.iter().find(|(known, ..)| *known == name);
            if known.is_none() && !self.providers.contains_key(&name) {
                continue;
            }
            let provider = self.providers.entry(name).or_default();
            provider.api = provider.api.or(known.map(|(_, api, ..)| *api)).or(Some(Api::OpenAi));
            // A URL of the owner's choosing gets only a key of the owner's choosing.
            if let (Some((_, _, url, url_variable, key_variable)), true) = (known, provider.url.0.is_empty()) {
                provider.url.0.push(variable(url_variable).unwrap_or_else(|| (*url).into()));
                provider.key_env.get_or_insert_with(|| (*key_variable).into());
            }
        }
        self.require_providers()
    }

    fn providers_named(&self) -> impl Iterator<Item = &String> {
        let named = self.roles.iter().map(|role| &role.provider).chain([&self.team.provider]);
        named.flatten().filter(|name| *name != SUBSCRIPTION)
    }

    pub(super) fn require_providers(&self) -> Result<()> {
        self.providers_named().find(|name| !self.providers.contains_key(*name)).map_or(Ok(()), |name| {
            let hint = format!("Describe it in [providers.{name}], or use anthropic, openai or gemini.");
            invalid(format!("There is no provider {name:?}."), hint)
        })
    }

    fn provider_for(
        &self,
        assignment: Assignment,
        only: Option<&str>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<String>> {
        let preset = self.preset(assignment.agent)?;
        let by_model = || match assignment.model.unwrap_or_default() {
            model if model.starts_with("claude") => "anthropic",
            _ => "openai",
        };
        let usual = match preset.api {
            Some(starling_agents::Api::Anthropic) => Some("anthropic"),
            Some(starling_agents::Api::OpenAi) => Some("openai"),
            Some(starling_agents::Api::Gemini) => Some("gemini"),
            None => preset.builtin.then(by_model),
        };
        // The one provider described is meant for all, unless it is a known one of another family.
        let only = only.filter(|only| preset.api.is_none() || KNOWN.iter().all(|(known, ..)| known != only));
        // A key goes first, since every promise holds with one.
        let usual_key = KNOWN.iter().find(|(known, ..)| usual == Some(known)).and_then(|(.., key)| variable(key));
        let has_way = usual_key.is_some() || usual.is_some_and(|usual| self.providers.contains_key(usual));
        let has_token = preset.subscription.is_some_and(|login| variable(&login.token_env).is_some());
        let named = assignment.provider.or(assignment.subscribes.then_some(SUBSCRIPTION));
        Ok(named.or(only).or((has_token && !has_way).then_some(SUBSCRIPTION)).or(usual).map(str::to_owned))
    }

    /// The log-in of each agent that works on the owner's subscription.
    pub fn subscriptions(&self) -> BTreeMap<&str, Subscription> {
        let subscribers = self.assignments().into_iter().filter(|assignment| assignment.subscribes);
        subscribers
            .filter_map(|Assignment { agent, .. }| Some((agent, self.preset(agent).ok()?.subscription?)))
            .collect()
    }
}
