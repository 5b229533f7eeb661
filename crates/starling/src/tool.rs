//! `starling tool`: the team's tools from a shell.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::{Map, Value, json};
use starling_api::{Client, Error, tools};
use starling_core::text::nearest;
use starling_node::words::Words;

use crate::{
    cli::Common,
    home::Home,
    refuse,
    show::{say, say_json},
};

/// The worker's or guest's client, if the environment names one.
pub fn member_client() -> anyhow::Result<Option<Client>> {
    let (url, token) = match (std::env::var("STARLING_URL"), std::env::var("STARLING_TOKEN")) {
        (Ok(url), Ok(token)) => (url, token),
        (Err(_), Err(_)) => return Ok(None),
        // Acting as the owner by mistake would be worse.
        _ => {
            return Err(refuse(
                "Only one of STARLING_URL and STARLING_TOKEN is set.",
                "Set both, or neither to act as the owner.",
            ));
        }
    };
    let authority =
        std::env::var_os("STARLING_CA").map(std::fs::read_to_string).transpose().context("cannot read STARLING_CA")?;
    Ok(Some(Client::new(&url, &token, authority.as_deref())?))
}

pub async fn tool(words: Vec<String>, mut common: Common) -> anyhow::Result<()> {
    let Some((name, words)) = words.split_first().filter(|(name, _)| !["--help", "-h"].contains(&name.as_str())) else {
        // A worker is shown only the tools of its role.
        let Some(client) = member_client()? else { return describe(tools::NAMES) };
        let own: Vec<Value> = client.get("tools").await?;
        return describe(&own.iter().filter_map(|tool| tool["name"].as_str()).collect::<Vec<_>>());
    };
    let name = name.replace('-', "_");
    let schema = tools::schema(&name).ok_or_else(|| {
        let near = nearest(&name, tools::NAMES.iter().copied()).map(|near| format!("Did you mean {near}?"));
        refuse(format!("There is no tool {name}."), near.unwrap_or("`starling tool` lists them.".into()))
    })?;
    if words.first().is_some_and(|first| first == "--help" || first == "-h") {
        return describe(&[&name]);
    }
    let arguments = arguments(&name, &schema["properties"], words, &mut common)?;
    let client = match member_client()? {
        Some(client) => client,
        None => Home::find()?.target(&common).await?.client,
    };
    let explain = |error: Error| match error {
        Error::Unreachable(_) => refuse(
            format!("{:#}", anyhow::Error::from(error)),
            "The run may be paused or over: its owner can tell with `starling status`.",
        ),
        refused => refused.into(),
    };
    if !common.json {
        return Ok(say(client.tool_text(&name, &arguments).await.map_err(explain)?)?);
    }
    match client.tool(&name, &arguments).await {
        Ok(answer) => say_json(&answer),
        Err(Error::Refused(error)) => say_json(&json!({ "error": error })).and(Err(error.into())),
        Err(error) => Err(explain(error)),
    }
}

/// Reads `--name value` pairs by the tool's schema. A list takes several values, or the flag several times.
fn arguments(
    tool: &str,
    properties: &Value,
    words: &[String],
    common: &mut Common,
) -> anyhow::Result<Map<String, Value>> {
    let usage = format!("`starling tool {tool} --help` lists its arguments.");
    let (mut arguments, mut words) = (Map::new(), words.iter().peekable());
    while let Some(word) = words.next() {
        let flag = word.strip_prefix("--").ok_or_else(|| {
            refuse(format!("{word:?} belongs to no argument."), format!("Quote a text that has spaces. {usage}"))
        })?;
        if flag == "json" {
            common.json = true;
            continue;
        }
        let (flag, attached) = flag.split_once('=').map_or((flag, None), |(flag, value)| (flag, Some(value)));
        let value = attached
            .or_else(|| words.next().map(String::as_str))
            .ok_or_else(|| refuse(format!("--{flag} needs a value."), &usage))?;
        let name = flag.replace('-', "_");
        match (name.as_str(), properties[&name]["type"].as_str()) {
            ("run", _) => common.run = Some(value.into()),
            ("cluster", _) => common.cluster = Some(value.into()),
            (_, Some("array")) => {
                let values = [value]
                    .into_iter()
                    .chain(std::iter::from_fn(|| words.next_if(|next| !next.starts_with("--")).map(String::as_str)));
                // A test's name may hold a comma.
                let split = |value: &str| match serde_json::from_str::<Vec<Value>>(value) {
                    Ok(items) => items,
                    Err(_) if name == "removes_tests" => vec![value.into()],
                    Err(_) => value.split(',').map(|item| item.trim().into()).collect(),
                };
                let items: Vec<Value> = values.flat_map(split).collect();
                arguments
                    .entry(name)
                    .or_insert(json!([]))
                    .as_array_mut()
                    .into_iter()
                    .for_each(|list| list.extend(items.clone()));
            }
            _ if arguments.contains_key(&name) => return Err(refuse(format!("--{flag} is given twice."), &usage)),
            (_, Some("integer")) => {
                drop(arguments.insert(name, value.parse::<u64>().map_or(value.into(), Value::from)))
            }
            // The node names an argument that the tool does not have.
            _ => drop(arguments.insert(name, value.into())),
        }
    }
    Ok(arguments)
}

fn describe(names: &[&str]) -> anyhow::Result<()> {
    for tool in Words::new(&BTreeMap::new())?.tools().iter().filter(|tool| names.contains(&tool.name.as_str())) {
        let flag = |(name, schema): (&String, &Value)| {
            let choices = schema["enum"]
                .as_array()
                .map(|choices| choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("|"));
            let many = if schema["type"] == "array" { "..." } else { "" };
            let flag = format!("--{} {}{many}", name.replace('_', "-"), choices.unwrap_or(name.to_uppercase()));
            if tool.schema["required"].as_array().is_some_and(|required| required.contains(&json!(name))) {
                flag
            } else {
                format!("[{flag}]")
            }
        };
        let flags: Vec<String> = tool.schema["properties"].as_object().into_iter().flatten().map(flag).collect();
        say(format!("starling tool {} {}\n    {}", tool.name, flags.join(" "), tool.description))?;
    }
    Ok(())
}
