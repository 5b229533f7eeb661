//! A node's beats for one run: they renew its lease, carry its chatty facts and fetch its grant.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use starling_core::{
    Notice, Reply, RunOp,
    limits::BEAT_INTERVAL,
    run::{Beat, Kind, Offer, Pause, Phase, Standing},
};

use crate::{Node, files::File, machine, site::Site};

const INTERVAL: Duration = Duration::from_millis(BEAT_INTERVAL);
/// The least time between beats, however often one is asked for.
const GAP: Duration = Duration::from_millis(10);
/// How long a node that was found unfit waits before it looks again.
const REFIT_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const DISK_FREE_BYTES_MIN: u64 = 256 * MIB;
/// What a worker is expected to take, by its kind of agent.
const BUILTIN_BYTES: u64 = 2 * MIB;
const COMMAND_BYTES: u64 = 16 * MIB;
const ACP_BYTES: u64 = 450 * MIB;
/// Why a node that will soon be fit is not yet.
pub const PREPARING: &str = "it is fetching the repository";

pub(super) async fn run(site: Arc<Site>, node: Arc<Node>) -> anyhow::Result<()> {
    let fitness = tokio::sync::watch::Sender::new(None);
    let prepare = async {
        loop {
            let fit = fit(&site, &node).await;
            let is_fit = fit.is_ok();
            fitness.send_replace(Some(fit));
            site.meter.beat_now.notify_one();
            if is_fit { std::future::pending().await } else { tokio::time::sleep(REFIT_INTERVAL).await }
        }
    };
    let beat = async {
        // Most nodes are ready at once, and need not first say that they are not.
        let _ = tokio::time::timeout(INTERVAL, fitness.subscribe().wait_for(Option::is_some)).await;
        loop {
            let fit = fitness.borrow().clone().unwrap_or(Err(PREPARING.into()));
            if !beat_once(&site, &node, fit).await? {
                return Ok(());
            }
            tokio::time::sleep(GAP).await;
            let mut team = node.replica.team_changed.subscribe();
            let stopped = team.wait_for(|()| !node.view(&site.id, |view| view.run.phase.is_live()).unwrap_or(false));
            tokio::select! {
                () = site.meter.beat_now.notified() => {}
                () = tokio::time::sleep(INTERVAL) => {}
                () = node.stopping.cancelled(), if !site.is_busy() => {}
                _ = stopped, if !site.is_busy() => {}
            }
        }
    };
    tokio::select! {
        () = prepare => Ok(()),
        ended = beat => ended,
    }
}

/// Returns whether another beat is needed.
async fn beat_once(site: &Arc<Site>, node: &Arc<Node>, fit: Result<(), String>) -> anyhow::Result<bool> {
    let Ok((phase, offer)) =
        node.view(&site.id, |view| (view.run.phase.clone(), fit.map(|()| offer(site, node, view.run))))
    else {
        return Ok(false);
    };
    let desks: Vec<_> = site.desks.lock().values().cloned().collect();
    desks.iter().for_each(|desk| desk.report());
    let beat = {
        let mut books = site.meter.books.lock();
        if books.pending.is_none() {
            books.beats += 1;
            let busy = site.is_busy();
            let mut beat = Beat {
                node: node.id(),
                boot: node.boot,
                number: books.beats,
                offer,
                busy,
                leaving: node.stopping.is_cancelled() && !busy && phase.is_live(),
                wants_tokens: false,
                usage: Vec::new(),
                trouble: Vec::new(),
                active: Vec::new(),
                read: Vec::new(),
                edited: Vec::new(),
                doing: Vec::new(),
                restarted: Vec::new(),
            };
            books.fill(&mut beat);
            books.pending = Some(beat);
        }
        books.pending.clone().expect("it was just set")
    };
    starling_faults::panic_at("panic-beats");
    let (sent, was_busy, leaving) = (Instant::now(), beat.busy, beat.leaving);
    match node.propose(&site.id, RunOp::Beat(beat)).await {
        Ok(Reply::Grant(grant)) => site.meter.books.lock().settle(grant, sent),
        failed => {
            tracing::warn!(run = %site.id, "a beat went unanswered: {failed:?}");
            return Ok(!node.stopping.is_cancelled());
        }
    }
    site.meter.acknowledged.send_replace(());
    let providers = site.meter.providers.lock().clone();
    node.view(&site.id, |view| {
        providers.iter().for_each(|(name, provider)| node.follow_cluster(site, view.run, name, provider))
    })?;

    if phase == Phase::Running && machine::free_disk_bytes(&node.dir) < DISK_FREE_BYTES_MIN {
        let text =
            format!("The disk of node {} is nearly full. Free some space, then `starling resume`.", node.config.name);
        node.propose(
            &site.id,
            RunOp::Tell { to: starling_core::Name::owner(), notice: Notice::Trouble { text: text.clone() } },
        )
        .await?;
        node.propose(&site.id, RunOp::Control(starling_core::Control::Pause(Pause::Trouble { text }))).await?;
    }
    Ok(!leaving && (phase.is_live() || was_busy || site.is_busy() || site.meter.books.lock().has_debts()))
}

/// Fetches what the run needs, and says what keeps this node from working for it.
async fn fit(site: &Site, node: &Node) -> Result<(), String> {
    let settings = &site.settings;
    let tools =
        [&settings.workspace.setup, &settings.check.command].into_iter().flatten().filter_map(|c| toolchain_of(c));
    if let Some(tool) = tools.chain(["git"]).find(|tool| which::which(tool).is_err()) {
        return Err(format!("`{tool}` is not on its PATH"));
    }
    let fetch = async {
        settings.sandbox_gaps()?;
        settings.assignments().iter().try_for_each(|assignment| settings.require_agent(assignment.agent))?;
        node.obtain(&site.id, &[node.view(&site.id, |view| view.run.main)?]).await?;
        node.refresh_file(&site.id, &File::Keys).await?;
        node.refresh_file(&site.id, &File::Copies).await?;
        node.copies(site).await?;
        // A queue that only drains calls no model, so `finish` needs no key.
        let calls_models = node.view(&site.id, |view| !matches!(view.run.phase, Phase::Draining(None)))?;
        for provider in settings.assignments().iter().filter_map(|a| a.provider).filter(|_| calls_models) {
            node.provider(site, provider).await?;
        }
        for login in settings.subscriptions().values() {
            node.secret(site, &login.token_env, &login.token_env).await?;
        }
        crate::Result::Ok(())
    };
    fetch.await.map_err(|refusal: crate::Refusal| refusal.message.trim_end_matches('.').into())
}

/// The well-known tool that a command begins with. Any other first word may be the shell's own, or come from set-up.
fn toolchain_of(command: &str) -> Option<&str> {
    const TOOLS: [&str; 16] = [
        "cargo", "npm", "pnpm", "yarn", "node", "bun", "python", "python3", "pytest", "uv", "go", "make", "cmake",
        "mvn", "gradle", "dotnet",
    ];
    command.split_whitespace().next().filter(|first| TOOLS.contains(first))
}

/// What this node can take on now, from its cores and free memory.
pub(crate) fn offer(site: &Site, node: &Node, run: &starling_core::Run) -> Offer {
    let (settings, free) = (&site.settings, machine::memory_bytes("MemAvailable"));
    let need = |agent: &str| match settings.agents.get(agent) {
        Some(preset) if preset.command.is_some() => COMMAND_BYTES,
        Some(preset) if preset.builtin => BUILTIN_BYTES,
        None if agent == "builtin" => BUILTIN_BYTES,
        _ => ACP_BYTES,
    };
    let each = settings.assignments().iter().map(|assignment| need(assignment.agent)).max().unwrap_or(ACP_BYTES);
    let here = |member: &&starling_core::run::Member| member.kind == Kind::Worker && member.node == Some(node.id());
    let workers =
        run.members.values().filter(here).filter(|member| member.standing == Standing::Working).count() as u64;
    let checks =
        run.queue.attempts.values().filter(|attempt| attempt.node == node.id() && attempt.ran.is_none()).count() as u64;
    let by_memory = checks + free / 2 / run.queue.seen.peak_memory_bytes.max(1);
    Offer {
        slots: node.config.slots.unwrap_or((workers + free / each).max(1) as u32),
        runners: settings.check.runners.unwrap_or(by_memory.clamp(1, machine::cores().into()) as u32),
    }
}
