//! What a worker's agent is started with: its preset, its prompt, and its way to the gateway and the tools.

use std::sync::Arc;

use minijinja::{context, value::Serde};
use starling_agents::{Launch, Preset, Subscription, Wire};

use super::{Worker, tally::Tally, team::Colleagues, workspace::Workspace};
use crate::settings::Api;

impl Worker {
    pub(super) async fn launch(&self, workspace: &Workspace) -> anyhow::Result<(Launch, Preset)> {
        let Self { node, site, pass, desk, .. } = self;
        let (name, settings) = (&pass.caller.name, &site.settings);
        let assignment = settings.assignment(name);
        let mut preset = settings.preset(assignment.agent)?;
        let provider = assignment.provider.map(|provider| &settings.providers[provider]);
        let api = provider.and_then(|provider| provider.api);
        // An agent of the owner's own finds the gateway where programs usually look for their provider.
        if let Some((url, key, suffix)) =
            api.filter(|_| !preset.builtin && settings.agents.contains_key(assignment.agent)).map(Api::variables)
        {
            preset.env.entry(url.into()).or_insert(format!("{{{{ gateway_url }}}}{suffix}"));
            preset.env.entry(key.into()).or_insert("{{ token }}".into());
        }
        let facts = context! {
            name => Serde(name),
            role => assignment.role.map(|role| &role.name),
            duty => assignment.role.and_then(|role| role.prompt.clone()).map(minijinja::Value::from_safe_string),
            cast => Serde(node.view(&pass.run, |view| super::team::cast(view.run))?),
            tools => node.tools(pass)?.iter().map(|tool| tool.name.clone()).collect::<Vec<_>>(),
            workers => node.view(&pass.run, |view| view.run.spec.workers)?,
            reference => settings.workspace.reference.is_some(),
            check => settings.check.command.as_deref(),
            report => settings.check.report.is_some(),
            plans => settings.team.plan_first && **name == *"w1",
            must_go_on => node.view(&pass.run, |view| view.run.must_go_on(name))?,
            cli => preset.command.is_some(),
        };
        let subscription = preset.subscription.as_ref().filter(|_| assignment.subscribes);
        let login = match subscription {
            Some(Subscription { token_env, .. }) => Some(node.secret(site, token_env, token_env).await?),
            None => None,
        };
        let team = Colleagues {
            tally: subscription.map(|login| Tally::new(assignment.model.unwrap_or(assignment.agent), login)),
            node: node.clone(),
            site: site.clone(),
            pass: pass.clone(),
            desk: desk.clone(),
            is_builtin: preset.builtin,
        };
        let launch = Launch {
            preset: preset.clone(),
            sandbox: workspace.sandbox.clone(),
            state_dir: workspace.conversation_dir(),
            instructions: site.words.say("worker.md", facts),
            model: assignment.model.map(str::to_owned),
            effort: assignment.effort.map(str::to_owned),
            wire: match api {
                Some(Api::Anthropic) => Wire::Anthropic,
                Some(Api::Responses) => Wire::OpenAiResponses,
                _ => Wire::OpenAiChat,
            },
            context_tokens: provider.and_then(|provider| provider.context).map(|context| context.0),
            gateway_url: format!("http://{}/model", node.address),
            login,
            token: node.tokens.member(pass),
            mcp_url: format!("http://{}/mcp", node.address),
            hook_command: "starling hook".into(),
            prompts: site.words.for_builtin_loop(),
            team: Arc::new(team),
        };
        Ok((launch, preset))
    }
}
