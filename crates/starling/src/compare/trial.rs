//! One run of a comparison. All that is known of it is in its directory, so any step can be taken up again.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use starling_api::{Control, Landing, Report, RunState, Status};
use starling_lab::{model::ScriptedModel, rebuild::Rebuild};
use starling_node::settings::Settings;

use super::{Comparison, score::Scorer, task::archive};
use crate::{
    cli::Common,
    deliver::deliver,
    follow::Follower,
    git::Repository,
    home::{Home, Target, write_whole},
    refuse, run, show, steer,
};

/// What the trial was begun with, so that one begun on other terms is never mixed in.
const TERMS: &str = "terms.json";
const RESULT: &str = "result.json";
/// Landings scored when no checkpoints are given.
const CHECKPOINTS_DEFAULT: usize = 8;

pub struct Trial {
    /// As `--shape` takes it.
    pub shape: String,
    pub workers: u32,
    pub repeat: u32,
    pub dir: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub shape: String,
    pub workers: u32,
    pub repeat: u32,
    pub run: String,
    /// Why it stopped.
    pub ending: String,
    pub seconds: f64,
    /// Seconds into the run, and the percentage of hidden tests that main passed then. The last is the final score.
    pub scores: Vec<(f64, f64)>,
    pub landed: u32,
    pub submitted: u32,
    pub tokens: u64,
    /// Absent if no price is known.
    pub dollars: Option<f64>,
}

/// A shape's name in results: its own, or its file's.
pub fn label(shape: &str) -> String {
    Path::new(shape).file_stem().unwrap_or_default().to_string_lossy().into()
}

fn read_if_there<T: serde::de::DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    path.exists().then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
}

impl Trial {
    /// Its outcome, if it has ended. Refuses if it was begun on other terms.
    pub fn recall(&self, terms: &serde_json::Value) -> anyhow::Result<Option<Outcome>> {
        if read_if_there::<serde_json::Value>(&self.dir.join(TERMS))?.is_some_and(|before| before != *terms) {
            let message = format!("{} was run with other settings, tests or files.", self.dir.display());
            return Err(refuse(message, "Go back to those, or choose another --out."));
        }
        read_if_there(&self.dir.join(RESULT))
    }

    /// Its run, if one has been started. The run's own record says so, which leaves no moment when it is unknown.
    async fn run(&self) -> anyhow::Result<Option<Target>> {
        let Ok(terms) = fs::metadata(self.dir.join(TERMS)) else { return Ok(None) };
        let (begun, repository) = (terms.modified()?.duration_since(UNIX_EPOCH)?.as_millis(), self.dir.join("repo"));
        let home = Home::find()?;
        let record = home.records().into_iter().rfind(|run| run.repository == repository && run.started_ms >= begun);
        let Some(record) = record else { return Ok(None) };
        let target = home.open(record).await?;
        // A start that was cut short leaves a record without a run.
        if target.client.status(&target.id).await.is_err_and(|error| error.is_not_found()) {
            run::abandon(&target).await;
            return Ok(None);
        }
        Ok(Some(target))
    }

    /// Stops its spending, if it has a run.
    pub async fn pause(&self) -> anyhow::Result<()> {
        let Some(target) = self.run().await? else { return Ok(()) };
        Ok(target.client.control(&target.id, &Control::Pause).await?)
    }

    /// Runs it, or what is left of it, then exports and scores the result.
    pub async fn carry_out(
        &self,
        comparison: &Comparison,
        terms: &serde_json::Value,
        scorer: &Scorer<'_>,
    ) -> anyhow::Result<Outcome> {
        let (mut follower, _model) = match self.run().await? {
            Some(target) => self.take_up(comparison, target).await?,
            None => self.begin(comparison, terms).await?,
        };
        let status = follower.stopped().await?;
        let (target, ending) = (&follower.target, status.reason.clone().unwrap_or_default());
        if is_interrupted(&status) {
            let message = format!("{} {}", show::state(&status), status.detail.unwrap_or_default());
            anyhow::bail!("{}", message.trim_end());
        }
        deliver(target, &status)?;
        let Report { landings, .. } = target.client.get(&format!("runs/{}/report", target.id)).await?;
        let repository = Repository { root: self.dir.join("repo") };
        let export = self.dir.join("export").join(&comparison.task.id);
        fs::create_dir_all(&export)?;
        fs::write(export.join("submission.tar.gz"), archive(&repository, &status.main)?)?;

        let (mut scores, mut last) = (Vec::new(), None);
        let marks = checkpoints(&status, &landings, &comparison.args.checkpoints);
        for (seconds, commit) in marks.into_iter().filter(|_| !comparison.task.tests.is_empty()) {
            let passed = match last {
                Some((same, passed)) if same == commit => passed,
                _ => scorer.passed(&archive(&repository, commit)?).await?,
            };
            last = Some((commit, passed));
            scores.push((seconds, 100.0 * passed as f64 / comparison.task.tests.len() as f64));
        }
        let (changes, spend) = (status.changes, &status.spend);
        let outcome = Outcome {
            shape: label(&self.shape),
            workers: self.workers,
            repeat: self.repeat,
            run: status.run.clone(),
            ending,
            seconds: spend.seconds,
            scores,
            landed: changes.landed,
            submitted: changes.landed + changes.returned + changes.withdrawn + changes.queued as u32,
            tokens: spend.usage.tokens + spend.written_off_tokens,
            dollars: Some(spend.usage.dollars).filter(|dollars| *dollars > 0.0),
        };
        write_whole(&self.dir.join(RESULT), &serde_json::to_vec_pretty(&outcome)?)?;
        Ok(outcome)
    }

    async fn begin(
        &self,
        comparison: &Comparison,
        terms: &serde_json::Value,
    ) -> anyhow::Result<(Follower, Option<ScriptedModel>)> {
        let repository = self.dir.join("repo");
        if self.dir.join(TERMS).exists() && repository.exists() {
            fs::remove_dir_all(&repository)?;
        }
        fs::create_dir_all(&self.dir)?;
        write_whole(&self.dir.join(TERMS), &serde_json::to_vec_pretty(terms)?)?;
        comparison.task.start_repository(&repository)?;
        std::env::set_current_dir(&repository)?;
        let model = match &comparison.parts {
            Some(parts) => Some(ScriptedModel::start(Rebuild(parts.clone())).await?),
            None => None,
        };
        let common = Common { json: true, ..comparison.common.clone() };
        let adjust = |settings: &mut Settings| comparison.adjust(settings, model.as_ref().map(ScriptedModel::url));
        let plan = run::plan_with(&comparison.run_args(self), &common, adjust)?;
        Ok((run::launch(plan, &common, true).await?, model))
    }

    /// Goes on with what is left of the run's budget, so that an interruption adds nothing to the cost.
    async fn take_up(
        &self,
        comparison: &Comparison,
        target: Target,
    ) -> anyhow::Result<(Follower, Option<ScriptedModel>)> {
        let (id, client) = (&target.id, &target.client);
        let settings: Settings = client.get(&format!("runs/{id}/settings")).await?;
        let mut model = None;
        if let Some(parts) = &comparison.parts {
            let url = settings.providers.values().flat_map(|provider| &provider.url.0).next();
            let address = url.and_then(|url| url.split('/').nth(2)).context("the run has no scripted model")?;
            model = Some(ScriptedModel::start_on(address.parse()?, Rebuild(parts.clone())).await?);
        }
        if is_interrupted(&client.status(id).await?) {
            steer::send_secrets(&target, &settings).await?;
            client.control(id, &Control::Resume { run: Default::default(), worker: Default::default() }).await?;
        }
        Ok((Follower::new(target, true, false).await?, model))
    }
}

/// Whether it stopped for a reason that says nothing about the team, with some of its budget left.
fn is_interrupted(Status { state, reason, spend, .. }: &Status) -> bool {
    let is_spent = spend.seconds >= spend.seconds_cap
        || spend.tokens_cap.is_some_and(|cap| spend.usage.tokens + spend.written_off_tokens >= cap)
        || spend.dollars_cap.is_some_and(|cap| spend.usage.dollars >= cap);
    *state == RunState::Paused
        && !is_spent
        && matches!(reason.as_deref(), Some("owner" | "interrupted" | "trouble" | "red_start"))
}

/// The moments to score and main at each: the start, the chosen times or else a spread of landings, and the end.
fn checkpoints<'a>(status: &'a Status, landings: &'a [Landing], chosen: &[Duration]) -> Vec<(f64, &'a str)> {
    let mut marks = vec![(0.0, &*status.start), (status.spend.seconds, &*status.main)];
    if chosen.is_empty() {
        let spread = landings.iter().rev().step_by(landings.len().div_ceil(CHECKPOINTS_DEFAULT).max(1)).rev();
        marks.splice(1..1, spread.map(|landing| (landing.seconds, &*landing.commit)));
    }
    for at in chosen.iter().map(Duration::as_secs_f64).filter(|at| *at < status.spend.seconds) {
        let main = landings.iter().rfind(|landing| landing.seconds <= at).map_or(&status.start, |last| &last.commit);
        marks.push((at, main));
    }
    marks.sort_by(|a, b| a.0.total_cmp(&b.0));
    marks
}
