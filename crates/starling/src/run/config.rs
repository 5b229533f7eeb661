//! The settings of a new run: `starling.toml`, the files that it names, and the flags on top.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use starling_node::settings::{Preset, Settings, shape_named};

use crate::{
    cli::{Money, RunArgs},
    refuse,
};

pub const FILE: &str = "starling.toml";
const FILE_BYTES_MAX: u64 = 512 * 1024;

pub struct Config {
    pub settings: Settings,
    pub prompts: BTreeMap<String, String>,
    /// The files that went into it. They need not be committed.
    pub sources: Vec<PathBuf>,
    /// Whether the agent was chosen for the owner.
    pub agent_was_found: bool,
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    let unreadable = |error: std::io::Error| {
        refuse(format!("Cannot read {}: {error}.", path.display()), "Check the path, and save the file as UTF-8.")
    };
    if std::fs::metadata(path).map_err(unreadable)?.len() > FILE_BYTES_MAX {
        return Err(refuse(
            format!("{} is larger than {FILE_BYTES_MAX} bytes.", path.display()),
            "Commit long texts, and point to them.",
        ));
    }
    Ok(std::fs::read_to_string(path).map_err(unreadable)?.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Whether a shape is given as a file, and not by name.
pub fn is_file(shape: &str) -> bool {
    shape.ends_with(".toml") || shape.contains('/')
}

/// `adjust` has the last word, after the flags.
pub fn load(args: &RunArgs, root: &Path, adjust: impl FnOnce(&mut Settings)) -> anyhow::Result<Config> {
    let path = args
        .config
        .clone()
        .or(Some(root.join(FILE)).filter(|path| path.exists()))
        .map(std::path::absolute)
        .transpose()?;
    let parse = |path: &PathBuf| {
        Settings::parse(&read(path)?).map_err(|error| anyhow::anyhow!("In {}: {error}", path.display()))
    };
    let mut settings = path.as_ref().map(parse).transpose()?.unwrap_or_default();
    let beside = path.as_deref().and_then(Path::parent).unwrap_or(root).to_owned();
    let mut sources: Vec<PathBuf> = path.iter().cloned().collect();
    let by_flag = args.shape.clone().map(|shape| (shape, Path::new("")));
    if let Some((shape, dir)) = by_flag.or(settings.team.shape.clone().map(|shape| (shape, &*beside))) {
        let text = match is_file(&shape) {
            true => {
                sources.push(std::path::absolute(dir.join(&shape))?);
                read(&dir.join(&shape))?
            }
            false => shape_named(&shape)?.to_owned(),
        };
        let own = path.as_deref().map(read).transpose()?.unwrap_or_default();
        settings = Settings::shaped(&own, &text).map_err(|error| anyhow::anyhow!("In the shape {shape}: {error}"))?;
        settings.team.shape = Some(shape);
    }

    match (&args.goal, &settings.goal, settings.goal_file.take()) {
        (Some(goal), ..) => settings.goal = Some(goal.clone()),
        (None, Some(_), Some(_)) => return Err(refuse("Both `goal` and `goal_file` are set.", "Keep one.")),
        (None, None, Some(file)) => {
            settings.goal = Some(read(&beside.join(&file))?);
            sources.push(beside.join(file));
        }
        (None, _, None) => {}
    }
    settings.goal = settings.goal.map(|goal| goal.trim().to_owned());
    let mut prompts = BTreeMap::new();
    if let Some(dir) = settings.prompts.take().map(|dir| beside.join(dir)) {
        read_prompts(&dir, "", &mut prompts)?;
        sources.push(dir);
    }

    let Settings { team, check, budget, .. } = &mut settings;
    team.workers = args.workers.or(team.workers);
    team.agent = args.agent.clone().or(team.agent.take());
    team.model = args.model.clone().or(team.model.take());
    check.command = args.check.clone().or(check.command.take());
    check.red_start |= args.red_start;
    budget.time = args.time.unwrap_or(budget.time);
    match args.budget {
        Some(Money::Tokens(tokens)) => budget.tokens = Some(tokens),
        Some(Money::Dollars(dollars)) => budget.dollars = Some(dollars),
        None => {}
    }
    let sandbox = &mut settings.sandbox;
    let granted = sandbox.read.iter_mut().chain(&mut sandbox.write);
    for path in granted.chain(&mut sandbox.hide).chain(&mut settings.workspace.reference) {
        if !path.starts_with("~") {
            *path = beside.join(&*path);
        }
    }
    if let Some(reference) = &mut settings.workspace.reference {
        *reference = starling_node::settings::in_home(reference);
        starling_node::check_reference(reference)
            .map_err(|error| refuse(format!("{error:#}."), "`workspace.reference` names a readable ELF file."))?;
    }
    adjust(&mut settings);
    let mut agent_was_found = false;
    if settings.assignments().iter().any(|assignment| assignment.agent.is_empty()) {
        let agent = installed_agent(&settings);
        if agent == "builtin" && settings.team.model.is_none() {
            let install = Preset::named("claude").and_then(|preset| preset.install).unwrap_or_default();
            let hint =
                format!("Install one, such as Claude Code (`{install}`), or pass --model for the built-in loop.");
            return Err(refuse("No agent program is on your PATH.", hint));
        }
        agent_was_found = !settings.agents.contains_key(&agent);
        settings.team.agent = Some(agent);
    }
    settings.resolve(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))?;
    Ok(Config { settings, prompts, sources, agent_was_found })
}

/// The owner's own agent if there is just one, else the first preset that is installed. The built-in loop always is.
fn installed_agent(settings: &Settings) -> String {
    let is_installed = |name: &&str| {
        Preset::named(name).is_some_and(|preset| preset.program().is_none_or(|p| which::which(p).is_ok()))
    };
    match settings.agents.keys().collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        _ => Preset::names().find(is_installed).unwrap_or_default().to_owned(),
    }
}

fn read_prompts(dir: &Path, prefix: &str, prompts: &mut BTreeMap<String, String>) -> anyhow::Result<()> {
    let entries = std::fs::read_dir(dir)
        .map_err(|error| refuse(format!("Cannot read {}: {error}.", dir.display()), "`prompts` names a directory."))?;
    for entry in entries {
        let (path, name) =
            entry.map(|entry| (entry.path(), format!("{prefix}{}", entry.file_name().to_string_lossy())))?;
        if path.is_dir() && prefix.is_empty() {
            read_prompts(&path, &format!("{name}/"), prompts)?;
        } else if name.ends_with(".md") || name.ends_with(".toml") {
            prompts.insert(name, read(&path)?);
        }
    }
    Ok(())
}
