//! `starling demo`: a whole run with no key. Only the model is scripted.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::Context;
use starling_api::RunState;
use starling_lab::{demo, model::ScriptedModel};

use crate::{
    cli::{Common, DemoArgs, RunArgs},
    cluster, demo_cluster,
    git::{Repository, output_of},
    home::{Home, private_dir},
    refuse, run,
    show::{self, say},
    signals::interruptible,
};

pub async fn demo(DemoArgs { nodes }: DemoArgs, common: &Common) -> anyhow::Result<ExitCode> {
    if common.cluster.is_some() || common.run.is_some() {
        return Err(refuse("The demo makes its own run and nodes.", "Leave out --cluster and --run."));
    }
    let Some(nodes) = nodes else { return play(common).await };
    let (home, name) = (Home::find()?, format!("demo-{:04x}", rand::random::<u16>()));
    let up = interruptible(cluster::up(&home, Some(&name), None, Some(nodes.into()))).await;
    let played = async {
        up.map(drop)?;
        play(&Common { cluster: Some(name.clone()), ..common.clone() }).await
    }
    .await;
    let removed = demo_cluster::remove(&name).await;
    played.and_then(|code| removed.map(|()| code))
}

async fn play(common: &Common) -> anyhow::Result<ExitCode> {
    let model = ScriptedModel::start(demo::script).await?;
    let repository = start_repository()?;
    let tell = |text: String| if common.json { writeln!(std::io::stderr(), "{text}") } else { say(text) };
    tell(format!(
        "The model is scripted, so this needs no key and costs nothing. All else is real: {} workers in their own\n\
         sandboxed clones, the gateway, the board, the queue and its check.\nGoal: {}\n",
        demo::WORKERS,
        demo::GOAL
    ))?;

    let config = tempfile::NamedTempFile::new()?;
    std::fs::write(&config, settings(&model.url()))?;
    std::env::set_current_dir(&repository.root)?;
    let args = RunArgs { goal: Some(demo::GOAL.into()), config: Some(config.path().into()), ..RunArgs::default() };
    let mut follower = run::launch(run::plan(&args, common)?, common, false).await?;
    if let Some(cluster) = &common.cluster {
        demo_cluster::lose_leader(cluster, &mut follower, tell).await?;
    }
    // The demo asks for more than a good exit code: the run must have finished.
    let _ = follower.see_out().await?;

    let id = &follower.target.id;
    let status = follower.target.client.status(id).await?;
    if status.state != RunState::Finished {
        return Err(refuse("The demo stopped early, and its model ends with it.", "Run `starling demo` again."));
    }
    repository.ask(&["merge", "--quiet", "--ff-only", &format!("starling/{id}")])?;
    let mut program = Command::new("sh");
    program.arg(repository.root.join(demo::PROGRAM));
    tell(format!(
        "\n{}\n\n{}",
        output_of(program)?,
        farewell(&repository.root, common.cluster.is_none().then_some(id))
    ))?;
    if !common.json && common.cluster.is_none() {
        crate::link::keep_open(&follower.target).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A new repository under `$STARLING_HOME`, with an empty sky.
fn start_repository() -> anyhow::Result<Repository> {
    let demos = Home::find()?.0.join("demos");
    private_dir(&demos)?;
    let root: PathBuf = tempfile::Builder::new().prefix("dusk-").rand_bytes(4).tempdir_in(demos)?.keep();
    for (name, text) in demo::START {
        std::fs::write(root.join(name), text)?;
    }
    Repository::start(&root, &root, "Start with an empty sky")
        .context("cannot make the demo's repository; is git installed?")
}

fn settings(model_url: &str) -> String {
    format!(
        "team = {{ workers = {}, agent = 'builtin', model = 'scripted' }}\n\
         providers.scripted.url = '{model_url}/v1'\n\
         check.command = 'sh {}'\n\
         budget = {{ time = '5m', tokens = '10M' }}\n",
        demo::WORKERS,
        demo::PROGRAM
    )
}

/// `run` is absent if it goes with its cluster.
fn farewell(root: &Path, run: Option<&String>) -> String {
    let quoted = show::word(root);
    let fly = format!("sh {} --fly", demo::PROGRAM);
    let logs = run.map(|run| format!("starling logs w1 --run {run}"));
    let steps = [(&*fly, "see it move"), ("git log --graph --oneline", "its history")]
        .into_iter()
        .chain(logs.as_deref().map(|logs| (logs, "what one worker did")));
    let steps: String = steps.map(|(command, what)| format!("\n  {command:34} # {what}")).collect();
    format!(
        "The team's program is kept:\n  cd {quoted}{steps}\nFor a real run, in your own repository: starling run \"your goal\""
    )
}
