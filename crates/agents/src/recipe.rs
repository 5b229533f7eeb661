//! A preset with its templates filled in.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Value as Variable;
use minijinja::{Environment, UndefinedBehavior, context};
use serde_json::{Map, Value};
use starling_sandbox::Sandbox;

use crate::{Error, Launch, Preset, files};

/// Stands for the token wherever the real one must not appear.
const TOKEN_STAND_IN: &str = "starling-token-stand-in";

pub(crate) struct Recipe {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub meta: Option<Map<String, Value>>,
    files: Vec<(String, String)>,
}

impl Recipe {
    pub fn for_launch(launch: &Launch) -> Result<Self, Error> {
        let variables = context! {
            gateway_url => if launch.login.is_some() { "" } else { &launch.gateway_url },
            mcp_url => &launch.mcp_url,
            hook_command => &launch.hook_command,
            home => launch.sandbox.home().to_string_lossy(),
            model => launch.model.as_deref().unwrap_or_default(),
            effort => launch.effort.as_deref().unwrap_or_default(),
            context_tokens => launch.context_tokens.map(|tokens| tokens.to_string()).unwrap_or_default(),
        };
        let mut recipe = Self::fill(&launch.preset, variables, &launch.token)?;
        let variable = launch.preset.subscription.as_ref().map(|subscription| subscription.token_env.clone());
        recipe.env.extend(variable.zip(launch.login.clone()));
        Ok(recipe)
    }

    /// Fills the templates with examples, with and without the optional values.
    pub fn rehearse(preset: &Preset) -> Result<(), Error> {
        ["", "1"].into_iter().try_for_each(|optional| {
            let variables = context! {
                gateway_url => optional, mcp_url => "url", hook_command => "hook", home => "/home",
                model => optional, effort => optional, context_tokens => optional,
            };
            Self::fill(preset, variables, TOKEN_STAND_IN).map(drop)
        })
    }

    fn fill(preset: &Preset, variables: Variable, token: &str) -> Result<Self, Error> {
        let public = context! { token => TOKEN_STAND_IN, ..variables.clone() };
        let private = context! { token, ..variables };
        let mut recipe = Self { argv: Vec::new(), env: Vec::new(), meta: None, files: Vec::new() };
        for template in preset.argv() {
            let argument = render("an argument", template, &public)?;
            if argument.contains(TOKEN_STAND_IN) {
                return Err(Error::Setting("anyone can read a `token` on a command line: pass it in `env`".into()));
            }
            if !argument.is_empty() || template.is_empty() {
                recipe.argv.push(argument);
            }
        }
        for (name, template) in &preset.env {
            let value = render(&format!("env.{name}"), template, &private)?;
            if !value.is_empty() || template.is_empty() {
                recipe.env.push((name.clone(), value));
            }
        }
        for (path, template) in &preset.files {
            recipe.files.push((path.clone(), render(&format!("files.{path:?}"), template, &private)?));
        }
        if let Some(template) = &preset.meta {
            let object = serde_json::from_str(&render("meta", template, &private)?);
            recipe.meta = Some(object.map_err(|error| Error::Setting(format!("`meta` is no JSON object: {error}")))?);
        }
        Ok(recipe)
    }

    /// Writes the preset's files from inside the sandbox, since the worker controls the links in its home.
    pub async fn write_files(&self, sandbox: &Sandbox) -> Result<(), Error> {
        for (path, content) in &self.files {
            let written = files::write(sandbox, &sandbox.home().join(path), content.as_bytes()).await;
            written.map_err(|cause| Error::died(format!("cannot write ~/{path} for the agent: {cause}")))?;
        }
        Ok(())
    }
}

/// Fills one template. `place` names it in an error.
pub(crate) fn render(place: &str, template: &str, variables: &Variable) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the usual delimiters"));
    environment.add_filter("json", |text: String| Value::String(text).to_string());
    environment
        .render_str(template, variables.clone())
        .map_err(|error| Error::Setting(format!("the template in {place} is wrong: {error}")))
}
