//! `starling doctor`: a run with no workers carries the commit and the keys to each node, which tries them.

use std::{path::Path, process::ExitCode};

use futures::future::join_all;
use reqwest::Method;
use serde_json::json;
use starling_api::{Client, Control, ErrorBody, Finding, Grade, Secrets};
use starling_node::{NodeConfig, settings::Settings};

use super::{Plan, config, create, preflight};
use crate::{
    background,
    cli::{Common, DoctorArgs, RunArgs},
    cluster::Cluster,
    git::Repository,
    home::{Home, Target, private_dir},
    show::{say, say_json},
    signals::interruptible,
    steer,
};

/// Each node's name and findings.
type Findings = Vec<(String, Vec<Finding>)>;

pub async fn doctor(
    DoctorArgs { agent, model, check, config }: DoctorArgs,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let (home, here) = (Home::find()?, std::env::current_dir()?);
    private_dir(&home.0)?;
    let scratch = tempfile::Builder::new().prefix("doctor-").tempdir_in(&home.0)?;
    let around = Repository::around(&here)?;
    let args = RunArgs { agent, model, check, config, ..RunArgs::default() };
    let mut config = config::load(&args, around.as_ref().map_or(&here, |repository| &repository.root), |_| {})?;
    config.settings.spec()?;
    let (commit, files) = match &around {
        Some(repository) => (
            preflight::start_commit(repository, None, false)?,
            preflight::copied_files(repository, &config.settings.workspace.copy)?,
        ),
        None => (None, Vec::new()),
    };
    if let Some(repository) = &around {
        preflight::own_programs(repository, commit.as_deref(), &config.settings)?;
    }
    // A missing key is for each node to report, since it may have its own.
    let secrets = Secrets { keys: preflight::keys(&config.settings, true)?, files: Some(files) };
    let carrier = Settings::parse("goal = 'starling doctor'\nteam.workers = 0")?;
    let settings = std::mem::replace(&mut config.settings, carrier);
    let repository = around.unwrap_or(Repository { root: scratch.path().into() });
    let plan = Plan { repository, is_repository: true, commit, config, secrets };

    let (client, nodes) = match &common.cluster {
        Some(name) => {
            let cluster = Cluster::find(&home, Some(name))?;
            let named = cluster.members().iter().map(|member| Ok((member.host.name.clone(), cluster.client(member)?)));
            (cluster.reach().await?.0, named.collect::<anyhow::Result<Vec<_>>>()?)
        }
        None => {
            NodeConfig::local(&home.0).save(scratch.path())?;
            let client = background::reach(scratch.path()).await?;
            (client.clone(), vec![("this machine".into(), client)])
        }
    };
    let id = format!("doctor-{:04x}", rand::random::<u16>());
    let target = Target { id, client, record: None, cluster: common.cluster.clone(), authority: None };
    let findings = interruptible(examine(&target, plan, scratch.path(), &settings, nodes)).await;
    if target.cluster.is_none() {
        background::stop(scratch.path()).await?;
    } else if target.client.control(&target.id, &Control::Finish).await.is_ok() {
        steer::discard(&target).await?;
    }
    report(&findings?, common.json)
}

async fn examine(
    target: &Target,
    plan: Plan,
    scratch: &Path,
    settings: &Settings,
    nodes: Vec<(String, Client)>,
) -> anyhow::Result<Findings> {
    let packing = plan.pack(scratch)?;
    create(target, plan, packing).await?;
    let ask = async |client: &Client| {
        // The check may take longer than `Client::send` waits.
        let answer = client.request(Method::POST, &format!("runs/{}/doctor", target.id)).json(settings).send().await?;
        if !answer.status().is_success() {
            anyhow::bail!(answer.json::<ErrorBody>().await?.error);
        }
        Ok(answer.json::<Vec<Finding>>().await?)
    };
    let silent = |error: anyhow::Error| {
        vec![Finding { topic: "node".into(), grade: Grade::Fail, text: error.root_cause().to_string() }]
    };
    Ok(join_all(nodes.into_iter().map(async |(name, client)| (name, ask(&client).await.unwrap_or_else(silent)))).await)
}

fn report(nodes: &Findings, json: bool) -> anyhow::Result<ExitCode> {
    let failures = nodes.iter().flat_map(|(_, findings)| findings).filter(|found| found.grade == Grade::Fail).count();
    if json {
        let nodes: Vec<_> =
            nodes.iter().map(|(name, findings)| json!({ "name": name, "findings": findings })).collect();
        say_json(&json!({ "ok": failures == 0, "nodes": nodes }))?;
    } else {
        for (name, findings) in nodes {
            say(format!("On {name}:"))?;
            for Finding { topic, grade, text } in findings {
                let grade = match grade {
                    Grade::Ok => "ok",
                    Grade::Note => "note",
                    Grade::Fail => "FAIL",
                };
                say(format!("  {grade:4}  {topic:8}  {}", text.trim_end().replace('\n', &format!("\n{:18}", ""))))?;
            }
        }
        say(if failures == 0 { "\nReady to run." } else { "\nNot ready: mend what is marked FAIL." })?;
    }
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
