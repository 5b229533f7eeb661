//! Posting a run's alerts and digests to the owner's webhook. Its URL is a secret: never in the ledger or the log.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use reqwest::Url;
use serde_json::json;
use starling_core::{run::Phase, *};

use super::status::{alert, name_of};
use crate::{Node, Result, files::File, replica::View, settings::Count};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// Keeps a local node up from one look to the next, so that the news of a run's end gets out.
const LOOK_PATIENCE: Duration = Duration::from_secs(3);
const DIGEST_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// Alerts that come sooner after the last are gathered into one post.
const ALERT_GAP: Duration = Duration::from_secs(10);
const POST_TIMEOUT: Duration = Duration::from_secs(5);
const POST_TRIES: u32 = 3;
const ALERTS_PER_POST_MAX: usize = 10;
const ALERT_CHARS_MAX: usize = 500;
const RECORDS_PER_LOOK_MAX: usize = 20_000;

/// How far one run has been told of.
struct Told {
    position: usize,
    alerts: Vec<String>,
    alerted: Option<Instant>,
    digested: Instant,
    /// Whether this node has asked its peers for the URL since it became the leader.
    refreshed: bool,
    /// As last read. The file goes when the run ends, which is before the last digest.
    url: Option<Vec<u8>>,
}

impl Node {
    /// Takes in the URL, before the run is created or resumed.
    pub async fn keep_webhook(self: &Arc<Self>, run: &str, url: String) -> Result<()> {
        text::check_name("run", run)?;
        if !Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(
                Code::Invalid.because("The webhook is no http or https URL.", "Correct or unset STARLING_WEBHOOK.")
            );
        }
        self.share_file(&run.into(), File::Webhook, crate::now_ms(), url.into_bytes()).await
    }
}

/// Runs on every node, so that a new leader knows where the last one was. Only the leader posts.
pub(crate) async fn run(node: Arc<Node>) -> anyhow::Result<()> {
    let (mut runs, started) = (HashMap::<RunId, Told>::new(), crate::now_ms());
    loop {
        for id in node.live_runs() {
            // What a run said before this node started has been told, but a new run's first moments have not.
            let position = node.view(&id, |view| if view.run.created < started { view.journal.len() } else { 0 })?;
            runs.entry(id).or_insert_with(|| Told {
                position,
                alerts: Vec::new(),
                alerted: None,
                digested: Instant::now(),
                refreshed: false,
                url: None,
            });
        }
        let mut gone = Vec::new();
        for (id, told) in &mut runs {
            if look(&node, id, told).await != Ok(true) {
                gone.push(id.clone());
            }
        }
        runs.retain(|id, _| !gone.contains(id));
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

/// Returns whether there may be more to tell.
async fn look(node: &Node, id: &RunId, told: &mut Told) -> Result<bool> {
    let Some(leader) = node.ledger.leader() else { return Ok(true) };
    let is_leader = leader == node.id();
    if !std::mem::replace(&mut told.refreshed, is_leader) && is_leader {
        told.refreshed = node.refresh_file(id, &File::Webhook).await.is_ok();
    }
    told.url = if is_leader { node.read_file(id, &File::Webhook).await.ok().or(told.url.take()) } else { None };
    let goes_on = |told: &Told, view: View| told.position < view.journal.len() || !view.run.phase.is_over();
    let Some(url) = told.url.clone() else {
        return node.view(id, |view| {
            told.position = view.journal.len();
            goes_on(told, view)
        });
    };
    let (site, mut has_stopped) = (node.site(id)?, false);
    let is_live = node.view(id, |view| {
        for record in view.journal.from(told.position).take(RECORDS_PER_LOOK_MAX) {
            told.position += 1;
            match record.event {
                Event::Letter { to, notice, .. } if &*to == "owner" && !matches!(notice, Notice::Landed { .. }) => {
                    told.alerts.push(text::clip(&text::one_line(&alert(&site.words, &notice)), ALERT_CHARS_MAX));
                }
                Event::Phase(Phase::Paused(_) | Phase::Finished(_)) => has_stopped = true,
                _ => {}
            }
        }
        view.run.phase.is_live()
    })?;
    if is_live {
        node.stay(LOOK_PATIENCE);
    }
    if !told.alerts.is_empty() && (has_stopped || told.alerted.is_none_or(|at| at.elapsed() > ALERT_GAP)) {
        let mut lines = std::mem::take(&mut told.alerts);
        let more = lines.len().saturating_sub(ALERTS_PER_POST_MAX);
        lines.truncate(ALERTS_PER_POST_MAX);
        lines.extend((more > 0).then(|| format!("and {more} more")));
        told.alerted = Some(Instant::now());
        post(node, &url, id, "alert", format!("Run {id} needs you:\n- {}", lines.join("\n- "))).await;
    }
    if has_stopped || is_live && told.digested.elapsed() > DIGEST_INTERVAL {
        told.digested = Instant::now();
        post(node, &url, id, "digest", digest(&node.status(id).await?)).await;
    }
    node.view(id, |view| goes_on(told, view))
}

fn digest(status: &starling_api::Status) -> String {
    let starling_api::Status { run, state, reason, changes, spend, .. } = status;
    let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!(
        "Run {run} is {}{reason}: {} landed, {} queued, {} returned; {} tokens and ${:.2} in {} min.",
        name_of(state),
        changes.landed,
        changes.queued,
        changes.returned,
        Count(spend.usage.tokens),
        spend.usage.dollars,
        (spend.seconds / 60.0).round()
    )
}

/// Chat services read `<...>` and `@name` as links and as calls for everybody's attention.
fn inert(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}")
}

async fn post(node: &Node, url: &[u8], run: &RunId, kind: &str, text: String) {
    let body = json!({ "run": run, "kind": kind, "text": inert(&text) });
    let send = async || {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
        client.post(&*String::from_utf8_lossy(url)).timeout(POST_TIMEOUT).json(&body).send().await?.error_for_status()
    };
    for _ in 0..POST_TRIES {
        node.stay(POST_TIMEOUT + 2 * LOOK_INTERVAL);
        match send().await {
            Ok(_) => return,
            Err(error) => tracing::warn!(%run, "the webhook failed: {}", error.without_url()),
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
