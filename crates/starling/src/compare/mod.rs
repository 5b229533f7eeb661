//! `starling compare`: one task over team sizes, shapes and repeats, each run under the same budget.

mod plot;
mod report;
mod score;
mod task;
mod trial;

use std::{cell::Cell, path::PathBuf, time::Duration};

use clap::Args;
use serde_json::{Value, json};
use starling_node::settings::{Count, Provider, Settings};

use self::{score::Scorer, task::Task, trial::Trial};
use crate::{
    cli::{Common, Money, RunArgs},
    refuse,
    run::{self, config},
    show::{self, say, say_json},
    signals::interruptible,
};

const RUNS_MAX: usize = 1_000;
/// The shapes that the scripted team knows how to work in.
const SCRIPTED_SHAPES: [&str; 4] = ["flat", "lead", "solo", "paper"];

#[derive(Args)]
pub struct CompareArgs {
    /// The task's directory, with starling.toml, start/ and hidden/
    task: PathBuf,
    /// The team sizes [default: the task's own]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    workers: Vec<u32>,
    /// The shapes, by name or file [default: the task's own]
    #[arg(long, value_name = "SHAPE,SHAPE", value_delimiter = ',')]
    shape: Vec<String>,
    /// Runs of each size and shape
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// The agent, as for `run`
    #[arg(long, conflicts_with = "scripted")]
    agent: Option<String>,
    /// The model, as for `run`
    #[arg(long, conflicts_with = "scripted")]
    model: Option<String>,
    /// Each run's time cap
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// Each run's spending cap, for its whole team
    #[arg(long)]
    budget: Option<Money>,
    /// When to score main, such as 1h,2h,4h [default: at up to 8 of each run's landings]
    #[arg(long, value_name = "TIME,TIME", value_delimiter = ',', value_parser = humantime::parse_duration)]
    checkpoints: Vec<Duration>,
    /// The score, in percent, whose first time is reported
    #[arg(long, value_name = "PERCENT", default_value_t = 50, value_parser = clap::value_parser!(u8).range(1..=100))]
    threshold: u8,
    /// Where results go; a comparison that is there goes on
    #[arg(long, value_name = "DIR", default_value = "comparison")]
    out: PathBuf,
    /// Use a scripted model that needs no key. Its scores show the tooling, and nothing about models
    #[arg(long)]
    scripted: bool,
    /// Accept the stated cost without being asked
    #[arg(long)]
    yes: bool,
}

struct Comparison {
    args: CompareArgs,
    common: Common,
    task: Task,
    /// The solution that the scripted model lands, if that is the model.
    parts: Option<Vec<(String, String)>>,
}

impl Comparison {
    fn run_args(&self, trial: &Trial) -> RunArgs {
        let CompareArgs { agent, model, time, budget, .. } = &self.args;
        RunArgs {
            workers: Some(trial.workers).filter(|workers| *workers > 0),
            shape: Some(trial.shape.clone()).filter(|shape| !shape.is_empty()),
            agent: agent.clone(),
            model: model.clone(),
            time: *time,
            budget: *budget,
            config: Some(self.task.dir.join(config::FILE)),
            ..RunArgs::default()
        }
    }

    /// Hides the tests and other runs' results, and puts the scripted model in place of the task's.
    fn adjust(&self, settings: &mut Settings, model_url: Option<String>) {
        settings.sandbox.hide.extend([self.task.dir.clone(), self.args.out.clone()]);
        if self.args.scripted {
            let mut provider = Provider::default();
            provider.url.0.push(format!("{}/v1", model_url.as_deref().unwrap_or("http://localhost")));
            (settings.providers, settings.budget.dollars) = ([("scripted".into(), provider)].into(), None);
            (settings.prices, settings.budget.worker.dollars) = (Default::default(), None);
            let team = &mut settings.team;
            (team.agent, team.model, team.provider) = (Some("builtin".into()), Some("scripted".into()), None);
            for role in &mut settings.roles {
                (role.agent, role.model, role.provider) = (None, None, None);
            }
        }
    }

    /// The trials with their settings, each checked. Repeats come last, so that an early stop leaves a whole round.
    fn trials(&self) -> anyhow::Result<Vec<(Trial, config::Config)>> {
        let args = &self.args;
        // Left empty, a shape or a size is the task's own.
        let shapes = if args.shape.is_empty() { &[String::new()][..] } else { &args.shape };
        let sizes = if args.workers.is_empty() { &[0][..] } else { &args.workers };
        if shapes.len() * sizes.len() * args.repeats as usize > RUNS_MAX {
            return Err(refuse(format!("That is more than {RUNS_MAX} runs."), "Compare fewer at once."));
        }
        let mut trials: Vec<(Trial, config::Config)> = Vec::new();
        for repeat in 1..=args.repeats {
            for (shape, workers) in sizes.iter().flat_map(|size| shapes.iter().map(move |shape| (shape, *size))) {
                let mut trial = Trial { shape: shape.clone(), workers, repeat, dir: PathBuf::new() };
                let config = config::load(&self.run_args(&trial), &self.task.dir, |s| self.adjust(s, None))?;
                let shape = config.settings.team.shape.clone().unwrap_or("flat".into());
                let shape =
                    if config::is_file(&shape) { self.task.dir.join(shape).display().to_string() } else { shape };
                let name = trial::label(&shape);
                config.settings.spec().map_err(|refusal| anyhow::anyhow!("For {name}: {refusal}"))?;
                if args.scripted && !SCRIPTED_SHAPES.contains(&name.as_str()) {
                    let hint = format!("It knows {}.", SCRIPTED_SHAPES.join(", "));
                    return Err(refuse(format!("The scripted model cannot work in the shape {name}."), hint));
                }
                (trial.shape, trial.workers) = (shape, config.settings.workers());
                trial.dir = args.out.join(format!("{name}-{}-{repeat}", trial.workers));
                if trials.iter().any(|(other, _)| other.dir == trial.dir) {
                    let message = format!("{name} with {} workers is asked for twice.", trial.workers);
                    return Err(refuse(message, "Name each size and shape once; --repeats repeats them."));
                }
                trials.push((trial, config));
            }
        }
        Ok(trials)
    }
}

/// Whether a cap on tokens bounds the dollars too.
fn is_priced(settings: &Settings) -> bool {
    settings.assignments().iter().all(|work| work.model.is_some_and(|model| settings.prices.contains_key(model)))
}

/// The most that `runs` runs under this budget can cost.
fn cost(runs: u64, Settings { budget, prices, .. }: &Settings, is_priced: bool) -> String {
    let rates =
        prices.values().flat_map(|price| [Some(price.input), price.cached, price.cache_write, Some(price.output)]);
    let at_dearest = budget.tokens.zip(rates.flatten().reduce(f64::max)).map(|(cap, rate)| cap.0 as f64 * rate / 1e6);
    let dollars = budget.dollars.into_iter().chain(at_dearest.filter(|_| is_priced)).reduce(f64::min);
    let caps = [
        budget.tokens.map(|cap| format!("{} tokens", Count(cap.0.saturating_mul(runs)))),
        dollars.map(|cap| format!("${:.2}", cap * runs as f64)),
        Some(format!("{} of running", show::span(budget.time.as_secs_f64() * runs as f64))),
    ];
    caps.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub async fn compare(mut args: CompareArgs, common: &Common) -> anyhow::Result<()> {
    // Each run is started from its own repository, so relative paths would lead astray.
    args.out = std::path::absolute(&args.out)?;
    args.out = args
        .out
        .ancestors()
        .find_map(|above| {
            Some(above.canonicalize().ok()?.join(args.out.strip_prefix(above).ok()?).components().collect())
        })
        .unwrap_or_default();
    for shape in args.shape.iter_mut().filter(|shape| config::is_file(shape)) {
        *shape = std::path::absolute(&*shape)?.display().to_string();
    }
    let task = Task::open(&args.task)?;
    if args.out.starts_with(task.dir.join("start")) {
        return Err(refuse("--out is inside start/, where workers would see other runs.", "Choose another place."));
    }
    let parts = args.scripted.then(|| task.scripted_parts()).transpose()?;
    let comparison = Comparison { args, common: common.clone(), task, parts };
    let Comparison { args, task, .. } = &comparison;
    let trials = comparison.trials()?;
    let start = task.start_repository(tempfile::tempdir()?.path())?;
    let terms = |config: &config::Config| -> Value {
        let (settings, prompts) = (&config.settings, &config.prompts);
        json!({ "settings": settings, "prompts": prompts, "start": start, "tests": task.tests, "checkpoints": args.checkpoints })
    };
    let known = trials.iter().map(|(trial, config)| trial.recall(&terms(config)));
    let mut outcomes = known.collect::<anyhow::Result<Vec<_>>>()?;

    let (settings, left) = (&trials[0].1.settings, outcomes.iter().filter(|outcome| outcome.is_none()).count());
    if left > 0 {
        let priced = trials.iter().all(|(_, config)| is_priced(&config.settings));
        eprintln!("{left} of {} runs to go, each capped at {}.", trials.len(), cost(1, settings, priced));
        eprintln!(
            "At most: {}, give or take the requests in flight when a cap is reached.",
            cost(left as u64, settings, priced)
        );
        if args.scripted {
            eprintln!("{}", report::SCRIPTED);
        } else if !args.yes && run::confirm("Start?")? != Some(true) {
            return Err(refuse("Nothing was started.", "Pass --yes to accept that cost."));
        }
        let scorer = Scorer::new(task, settings).await?;
        std::fs::create_dir_all(&args.out)?;
        let lock = std::fs::File::open(&args.out)?;
        lock.try_lock().map_err(|_| refuse("Another comparison is going on there.", "Choose another --out."))?;
        let current = Cell::new(&trials[0].0);
        let work = async {
            for ((trial, config), slot) in trials.iter().zip(&mut outcomes).filter(|(_, slot)| slot.is_none()) {
                current.set(trial);
                let name = show::plain(&trial::label(&trial.shape));
                eprintln!("\n{name}, team of {}, repeat {}", trial.workers, trial.repeat);
                *slot = Some(trial.carry_out(&comparison, &terms(config), &scorer).await?);
            }
            Ok(())
        };
        if let Err(error) = interruptible(work).await {
            if let Err(unpaused) = current.get().pause().await {
                eprintln!("Warning: its run may go on: {}", show::plain(&format!("{unpaused:#}")));
            }
            eprintln!("The same `starling compare` goes on from here.");
            return Err(error);
        }
    }

    let outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
    let report = report::Report { outcomes: &outcomes, threshold: args.threshold.into(), scripted: args.scripted };
    let files = report.write(&args.out)?;
    if common.json {
        return say_json(&json!({ "scripted": args.scripted, "out": args.out, "runs": outcomes }));
    }
    let exported = format!("SHAPE-WORKERS-REPEAT/export/{}/submission.tar.gz", task.id);
    Ok(say(format!("\n{}\nIn {}: {}, {exported}", report.table(), args.out.display(), files.join(", ")))?)
}
