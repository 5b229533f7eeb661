//! The node's side of the gateway: who may call a model now, and what is reported in the next beat.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use starling_core::{
    limits::{MINUTE, NODE_LEASE},
    run::{Beat, Doing, Phase, Spent, Standing, Trouble},
    *,
};
use starling_gateway::{Account, Call, Denied, Outcome, Progress, Provider};
use starling_ledger::codec;
use tokio::sync::{Notify, watch};

use crate::{Node, Pass, Result, files::File, internal, site::Site, worker::Desk};

/// How long after its last call a node still asks for a grant.
const DEMAND_LASTS: Duration = Duration::from_secs(30);
/// How long to wait out a usage limit whose end the provider does not give.
const LIMIT_GUESS: Millis = 10 * MINUTE;
const MODEL_NAME_CHARS_MAX: usize = 100;

#[derive(Default)]
pub(crate) struct Meter {
    pub books: Mutex<Books>,
    /// Asks for a beat ahead of time.
    pub beat_now: Notify,
    /// Changes with each acknowledged beat.
    pub acknowledged: watch::Sender<()>,
    pub providers: Mutex<HashMap<String, Provider>>,
}

/// The chatty facts that have gathered since the last beat, and what that beat earned.
#[derive(Default)]
pub(crate) struct Books {
    usage: BTreeMap<(Name, String), Usage>,
    /// Spent by each worker and not yet in the ledger, a beat on its way included.
    unreported: HashMap<Name, Amount>,
    trouble: BTreeMap<String, Trouble>,
    pub active: BTreeSet<Name>,
    pub read: BTreeMap<Name, u64>,
    pub edited: BTreeMap<Name, Vec<String>>,
    pub doing: BTreeMap<Name, Doing>,
    pub restarted: Vec<Name>,
    pub beats: u64,
    /// The beat that has not been acknowledged. It outlives the actor that sent it.
    pub pending: Option<Beat>,
    grant: Amount,
    lease_until: Option<Instant>,
    last_call: Option<Instant>,
}

impl Books {
    /// Adds to what a worker has spent.
    pub fn charge(&mut self, worker: &Name, model: String, usage: Usage) {
        if usage.total() > 0 {
            self.usage.entry((worker.clone(), model)).or_default().add(&usage);
            let unreported = self.unreported.entry(worker.clone()).or_default();
            *unreported = unreported.plus(usage.amount());
        }
    }

    /// Moves the gathered facts into a beat.
    pub fn fill(&mut self, beat: &mut Beat) {
        let spent = std::mem::take(&mut self.usage).into_iter();
        beat.usage = spent.map(|((worker, model), usage)| Spent { worker, model, usage }).collect();
        beat.trouble = std::mem::take(&mut self.trouble).into_iter().collect();
        beat.active = std::mem::take(&mut self.active).into_iter().collect();
        beat.read = std::mem::take(&mut self.read).into_iter().collect();
        beat.edited = std::mem::take(&mut self.edited).into_iter().collect();
        beat.doing = std::mem::take(&mut self.doing).into_iter().collect();
        beat.restarted = std::mem::take(&mut self.restarted);
        beat.wants_tokens = self.last_call.is_some_and(|call| call.elapsed() < DEMAND_LASTS);
    }

    /// Takes in the answer to the pending beat. The lease counts from when it was first sent.
    pub fn settle(&mut self, grant: Amount, sent: Instant) {
        (self.pending, self.grant) = (None, grant);
        self.lease_until = Some(sent + Duration::from_millis(NODE_LEASE));
        self.unreported.clear();
        for ((worker, _), usage) in &self.usage {
            let sum = self.unreported.entry(worker.clone()).or_default();
            *sum = sum.plus(usage.amount());
        }
    }

    /// Whether the ledger must still hear of something, even though the run has stopped.
    pub fn has_debts(&self) -> bool {
        let has_facts = !(self.usage.is_empty() && self.read.is_empty() && self.trouble.is_empty());
        self.pending.is_some() || has_facts || self.grant != Amount::default()
    }

    /// Whether this node's workers cannot have been moved away.
    pub fn has_lease(&self) -> bool {
        self.lease_until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether this provider has shut its door, and the ledger does not say so yet.
    fn has_untold_refusal(&self, provider: &str) -> bool {
        let on_its_way = self.pending.iter().flat_map(|beat| &beat.trouble).map(|(name, trouble)| (name, trouble));
        let mut untold = self.trouble.iter().chain(on_its_way);
        untold.any(|(name, trouble)| name == provider && !matches!(trouble, Trouble::Throttled(_)))
    }

    fn unreported(&self) -> Amount {
        self.unreported.values().fold(Amount::default(), |sum, amount| sum.plus(*amount))
    }
}

/// One worker's account with one provider.
struct Tab {
    node: Arc<Node>,
    site: Arc<Site>,
    desk: Option<Arc<Desk>>,
    pass: Pass,
    provider_name: String,
    provider: Provider,
    state: Mutex<Option<Progress>>,
}

impl Node {
    /// The provider that a worker's model calls go to, and the account that pays for them.
    pub async fn account(self: &Arc<Self>, pass: Pass) -> Result<(Provider, Arc<dyn Account>)> {
        let (site, name) = (self.site(&pass.run)?, &pass.caller.name);
        let lives_here = self.view(&pass.run, |view| {
            view.run.members.get(name).is_some_and(|m| m.kind == run::Kind::Worker && m.node == Some(self.id()))
        })?;
        let Some(provider_name) = site.settings.assignment(name).provider.filter(|_| lives_here).map(str::to_owned)
        else {
            let hint = "Guests bring their own model. A worker needs `team.provider`, and calls its own node.";
            return Err(Code::Forbidden.because(format!("{name} has no model provider on this node."), hint));
        };
        let provider = self.provider(&site, &provider_name).await?;
        let desk = site.desks.lock().get(name).cloned();
        let tab = Tab {
            node: self.clone(),
            site,
            desk,
            pass,
            provider_name,
            provider: provider.clone(),
            state: Mutex::default(),
        };
        Ok((provider, Arc::new(tab)))
    }

    /// The key or token that the owner sent under this name, or else the one in this node's environment.
    pub(crate) async fn secret(&self, site: &Site, name: &str, variable: &str) -> Result<String> {
        let sent = self.read_file(&site.id, &File::Keys).await.ok().map(|bytes| codec::decode(&bytes));
        let mut keys: BTreeMap<String, String> = sent.transpose().map_err(internal)?.unwrap_or_default();
        keys.remove(name).or_else(|| std::env::var(variable).ok().filter(|key| !key.trim().is_empty())).ok_or_else(
            || Code::Invalid.because(format!("{variable} is not set."), "Export it where you run `starling`."),
        )
    }

    pub(crate) async fn provider(&self, site: &Site, name: &str) -> Result<Provider> {
        if let Some(provider) = site.meter.providers.lock().get(name) {
            return Ok(provider.clone());
        }
        let key = match &site.settings.providers[name].key_env {
            Some(variable) => Some(self.secret(site, name, variable).await?),
            None => None,
        };
        let provider = site.settings.connect(name, key.as_deref())?;
        self.view(&site.id, |view| self.follow_cluster(site, view.run, name, &provider))?;
        Ok(site.meter.providers.lock().entry(name.to_owned()).or_insert(provider).clone())
    }

    /// Applies the cluster-wide back-off and this node's share of the calls in flight.
    pub(crate) fn follow_cluster(&self, site: &Site, run: &Run, name: &str, provider: &Provider) {
        if let Some(Trouble::Throttled(until)) = run.trouble(name) {
            provider.hold_for(Duration::from_millis(until - run.clock));
        }
        if let Some(limit) = site.settings.providers[name].max_in_flight {
            let share =
                run.slots_of(self.id(), limit, |worker| site.settings.assignment(worker).provider == Some(name));
            provider.set_max_in_flight(share);
        }
    }
}

impl Tab {
    /// `Ok(false)` if the call must wait for a beat.
    fn may_call(&self) -> Result<bool, String> {
        let name = &self.pass.caller.name;
        let (own, covered) = {
            let mut books = self.site.meter.books.lock();
            books.last_call = Some(Instant::now());
            (
                books.unreported.get(name).copied().unwrap_or_default(),
                books.has_lease()
                    && !books.unreported().reaches(books.grant)
                    && !books.has_untold_refusal(&self.provider_name),
            )
        };
        let judge = |run: &Run| {
            let member = run.authenticate(&self.pass.caller).map_err(|refusal| refusal.message)?;
            if run.phase != Phase::Running {
                Err("The run has stopped or its budget is spent.".to_owned())
            } else if member.standing == Standing::Spent
                || member.usage.amount().plus(own).reaches(run.spec.worker_budget.amount)
            {
                Err("Your own budget is spent.".to_owned())
            } else if matches!(run.trouble(&self.provider_name), Some(Trouble::BadKey | Trouble::Limited(_))) {
                Err("The provider takes no calls now. Starling will resume your work.".to_owned())
            } else {
                Ok(covered)
            }
        };
        self.node.view(&self.pass.run, |view| judge(view.run)).map_err(|refusal| refusal.message)?
    }

    /// What the rest of the cluster should know of the provider after this call.
    fn trouble(&self, outcome: &Outcome) -> Option<Trouble> {
        let span = |span: Duration| span.as_millis() as Millis;
        match outcome {
            Outcome::BadKey => Some(Trouble::BadKey),
            Outcome::UsageLimit { resets_in } => Some(Trouble::Limited(resets_in.map_or(LIMIT_GUESS, span))),
            _ => None,
        }
    }
}

impl Account for Tab {
    fn admit(&self) -> BoxFuture<'_, Result<(), Denied>> {
        async move {
            let mut acknowledged = self.site.meter.acknowledged.subscribe();
            let mut asked = false;
            loop {
                match self.may_call() {
                    Ok(true) => return Ok(()),
                    // Other nodes may hold all that is left, so only the first miss hurries a beat.
                    Ok(false) if !std::mem::replace(&mut asked, true) => self.site.meter.beat_now.notify_one(),
                    Ok(false) => {}
                    Err(message) => {
                        self.desk.iter().for_each(|desk| desk.call_ended(Outcome::Failed(message.clone())));
                        return Err(Denied { message });
                    }
                }
                let _ = acknowledged.changed().await;
            }
        }
        .boxed()
    }

    fn record(&self, call: Call) {
        if call.count_only || starling_faults::planted("bug-no-meter") {
            return;
        }
        let starling_gateway::Usage { input, cached, cache_write, output, reasoning } = call.usage;
        let mut usage = Usage { input, cached, cache_write, output, reasoning, micro_dollars: 0 };
        usage.micro_dollars = self.site.settings.cost(&call.model, &usage);
        let (name, model) = (&self.pass.caller.name, text::clip(&text::one_line(&call.model), MODEL_NAME_CHARS_MAX));
        let mut books = self.site.meter.books.lock();
        books.charge(name, model, usage);
        if let Some(trouble) = self.trouble(&call.outcome) {
            books.trouble.insert(self.provider_name.clone(), trouble);
            self.site.meter.beat_now.notify_one();
        }
        drop(books);
        self.desk.iter().for_each(|desk| desk.call_ended(call.outcome.clone()));
    }

    fn progress(&self, state: Progress) {
        let before = self.state.lock().replace(state);
        self.desk.iter().for_each(|desk| desk.call_moved(before, state));
        // A call that waits again after it was sent has been told to back off.
        let hold = self.provider.backoff_remaining().as_millis() as Millis;
        if before == Some(Progress::Streaming) && hold > 0 {
            self.site.meter.books.lock().trouble.entry(self.provider_name.clone()).or_insert(Trouble::Throttled(hold));
            self.site.meter.beat_now.notify_one();
        }
    }
}
