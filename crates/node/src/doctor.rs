//! Trying, on this node, all that a run with some settings would need.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::process::{Resource, getrlimit};
use starling_api::{Finding, Grade};
use starling_core::text;
use starling_gateway::{Outcome, Wire};

use crate::{
    Node, Result,
    actors::beats::{DISK_FREE_BYTES_MIN, MIB, offer},
    files::File,
    machine,
    runner::{check::Bench, excerpt::excerpt},
    settings::{Api, Assignment, Settings},
    site::{Site, Tenant, open_sandbox},
};

/// The first with `merge-tree --write-tree`.
const GIT_VERSION_MIN: [u32; 2] = [2, 38];
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const VERSION_CHARS_MAX: usize = 200;
/// What a busy worker holds in the node: pipes, its helper's socket, and connections to and from the gateway.
pub const DESCRIPTORS_PER_WORKER: u64 = 16;
/// Asked for when the agent chooses its own model. Providers judge the key before the model.
const NO_MODEL: &str = "no-model";

type Verdict = (Grade, String);

impl Node {
    /// `run` supplies the commit, the keys and the copied files; `settings` are resolved, and replace its own.
    pub async fn doctor(self: &Arc<Self>, run: &str, settings: serde_json::Value) -> Result<Vec<Finding>> {
        let settings = Settings::from_resolved(settings)?;
        settings.spec()?;
        self.catch_up().await?;
        let site = self.site(&run.into())?.supposing(settings)?;
        self.refresh_file(&site.id, &File::Keys).await?;
        self.refresh_file(&site.id, &File::Copies).await?;

        let mut findings = Vec::new();
        let mut add = |topic: &str, verdict: anyhow::Result<Verdict>| {
            let (grade, text) = verdict.unwrap_or_else(|error| (Grade::Fail, format!("{error:#}")));
            findings.push(Finding { topic: topic.into(), grade, text });
        };
        add("git", git().await);
        match site.settings.sandbox_gaps() {
            Ok(gaps) => {
                if site.settings.sandbox.enabled {
                    add("sandbox", Ok((Grade::Ok, "Landlock confines agents and checks".into())));
                }
                gaps.into_iter().for_each(|gap| add("sandbox", Ok((Grade::Note, gap.into()))));
            }
            Err(refusal) => add("sandbox", Err(refusal.into())),
        }
        add("limits", Ok(self.limits()));
        let (mut agents, mut keys) = (BTreeSet::new(), BTreeSet::new());
        for assignment in site.settings.assignments() {
            if agents.insert(assignment.agent) {
                add("agent", self.try_agent(&site, assignment.agent).await);
            }
            if keys.insert((assignment.provider.ok_or(assignment.agent), assignment.model)) {
                add("key", self.try_key(&site, assignment).await);
            }
        }
        add("check", self.try_check(&site).await);
        add("capacity", self.capacity(&site));
        Ok(findings)
    }

    fn limits(&self) -> Verdict {
        let (disk, memory) = (machine::free_disk_bytes(&self.dir), machine::memory_bytes("MemAvailable"));
        let files = getrlimit(Resource::Nofile).current.map_or("unlimited".into(), |files| files.to_string());
        let text = format!(
            "{} cores, {} MiB of memory and {} MiB of disk free, {files} open files",
            machine::cores(),
            memory / MIB,
            disk / MIB
        );
        match disk < DISK_FREE_BYTES_MIN {
            true => (Grade::Fail, format!("{text}. A run would pause at once: free some disk.")),
            false => (Grade::Ok, text),
        }
    }

    /// Only presets are known to answer `--version`. Another program might start to work.
    async fn try_agent(&self, site: &Site, agent: &str) -> anyhow::Result<Verdict> {
        let preset = site.settings.preset(agent)?;
        let Some(program) = preset.program() else { return Ok((Grade::Ok, format!("{agent}: the built-in loop"))) };
        site.settings.require_agent(agent)?;
        if site.settings.agents.contains_key(agent) {
            return Ok((Grade::Ok, format!("{agent}: your own, {program}")));
        }
        let sandbox = open_sandbox(self.policy(site, &site.dir.join("doctor"), Tenant::Worker)?).await?;
        let output = sandbox.command(program).arg("--version").run(b"", ANSWER_TIMEOUT, 1 << 16).await?;
        let said = String::from_utf8_lossy(if output.success() { &output.stdout } else { &output.stderr });
        Ok(match output.success() {
            true => {
                let version = text::clip(said.trim().lines().next().unwrap_or_default(), VERSION_CHARS_MAX);
                (Grade::Ok, format!("{agent}: {program} {version}"))
            }
            false => (Grade::Fail, format!("{agent}: {program} does not run in the sandbox:\n{}", excerpt(&said))),
        })
    }

    async fn try_key(&self, site: &Site, assignment: Assignment<'_>) -> anyhow::Result<Verdict> {
        let Assignment { agent, model, provider, .. } = assignment;
        let Some(name) = provider else {
            let Some(login) = site.settings.subscriptions().remove(agent).filter(|_| assignment.subscribes) else {
                return Ok((Grade::Note, format!("{agent} has no provider, so nothing meters its model calls")));
            };
            self.secret(site, &login.token_env, &login.token_env).await?;
            return Ok((Grade::Note, format!("{} is set; only {agent} itself can try it", login.token_env)));
        };
        let wire = match site.settings.providers[name].api {
            Some(Api::Anthropic) => Wire::Anthropic,
            Some(Api::Gemini) => Wire::Gemini,
            Some(Api::Responses) => Wire::OpenAiResponses,
            // Some of Codex's models are served in no other format.
            _ if agent == "codex" => Wire::OpenAiResponses,
            _ => Wire::OpenAiChat,
        };
        let provider = self.provider(site, name).await?;
        // This node's share of the slots is none, since it has no workers.
        provider.set_max_in_flight(1);
        let outcome = tokio::time::timeout(ANSWER_TIMEOUT, provider.probe(wire, model.unwrap_or(NO_MODEL))).await;
        let (grade, text) = match outcome.unwrap_or(Outcome::BrokenOff) {
            Outcome::Ok => {
                (Grade::Ok, format!("answers{}", model.map(|model| format!(" as {model}")).unwrap_or_default()))
            }
            Outcome::Rejected { status: 400 | 404, .. } if model.is_none() => {
                (Grade::Note, "does not refuse the key; pass --model to try a whole call".into())
            }
            Outcome::Throttled { .. } => (Grade::Note, "is rate-limited or overloaded now".into()),
            Outcome::BadKey => (Grade::Fail, "refuses the key".into()),
            Outcome::UsageLimit { .. } => (Grade::Fail, "says that the quota or the credit is used up".into()),
            Outcome::Rejected { status, message } => {
                (Grade::Fail, format!("refuses the call with {status}: {message}"))
            }
            Outcome::Failed(why) => (Grade::Fail, format!("fails: {why}")),
            Outcome::BrokenOff | Outcome::ContextOverflow => (Grade::Fail, "gives no whole answer".into()),
        };
        Ok((grade, format!("{name} {text}")))
    }

    async fn try_check(self: &Arc<Self>, site: &Arc<Site>) -> anyhow::Result<Verdict> {
        let Settings { check, workspace, .. } = &site.settings;
        let (main, is_empty) = self.view(&site.id, |view| (view.run.main, view.run.spec.empty_start))?;
        if is_empty {
            return Ok((Grade::Note, "there is no commit here to run a check on".into()));
        }
        let began = Instant::now();
        let (output, preface) = Bench::new(self.clone(), site.clone(), false, Arc::default()).rehearse(main).await?;
        let (took, log) = (began.elapsed().as_secs_f64(), excerpt(&String::from_utf8_lossy(&output.stdout)));
        Ok(match &check.command {
            _ if !preface.is_empty() => (Grade::Fail, preface + &log),
            None => (
                Grade::Note,
                "there is none, so whatever merges cleanly would land; `starling init` proposes one".into(),
            ),
            Some(command) if output.success() => {
                let with = if workspace.setup.is_some() { " with set-up" } else { "" };
                (Grade::Ok, format!("`{command}` passes in a fresh checkout, in {took:.1} s{with}"))
            }
            Some(command) => {
                let grade = if check.red_start || check.report.is_some() { Grade::Note } else { Grade::Fail };
                (grade, format!("`{command}` fails in a fresh checkout:\n{log}"))
            }
        })
    }

    fn capacity(&self, site: &Site) -> anyhow::Result<Verdict> {
        let offer = self.view(&site.id, |view| offer(site, self, view.run))?;
        let by_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTORS_PER_WORKER;
        let (workers, bound) = match u64::from(offer.slots) {
            slots if by_files < slots => (by_files, "the limit on open files"),
            slots if self.config.slots.is_some() => (slots, "its `slots`"),
            slots => (slots, "free memory, not counting their builds"),
        };
        Ok((Grade::Ok, format!("about {workers} workers fit, by {bound}; {} checks run at once", offer.runners)))
    }
}

async fn git() -> anyhow::Result<Verdict> {
    let [major, minor] = GIT_VERSION_MIN;
    let Ok(output) = tokio::process::Command::new("git").arg("--version").output().await else {
        return Ok((Grade::Fail, format!("git is not on the PATH. Install {major}.{minor} or later.")));
    };
    let version = String::from_utf8_lossy(&output.stdout).trim().replace("git version ", "");
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    Ok(match numbers[..] >= GIT_VERSION_MIN[..] {
        true => (Grade::Ok, version),
        false => (Grade::Fail, format!("{version} is too old. Install {major}.{minor} or later.")),
    })
}
