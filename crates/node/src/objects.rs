//! Keeping each run's git objects on every node.
//!
//! A store that has a commit has all that it refers to. So the ledger names only commits, and a node that lacks one
//! fetches the difference from a peer, as git would.

use std::sync::Arc;

use starling_core::{Code, Fate, NodeId, Oid, Refusal, RunId, text};
use starling_repo::{Error, ObjectId, Store, Trust};

use crate::{Node, Result, blocking, internal, peers::Request, replica::View, transfer::Source};

/// Landings offered to a peer as common ground: the latest few, then ever further back.
const RECENT_HAVES: usize = 4;

pub(crate) struct Objects {
    pub store: Store,
    /// Held while fetching what the ledger names, so that many callers cause one transfer.
    fetching: tokio::sync::Mutex<()>,
}

pub(crate) fn git_id(id: Oid) -> ObjectId {
    ObjectId::from(id.0)
}

pub(crate) fn git_ids(ids: &[Oid]) -> Vec<ObjectId> {
    ids.iter().copied().map(git_id).collect()
}

pub(crate) fn oid(id: ObjectId) -> Oid {
    Oid(std::array::from_fn(|index| id.as_bytes()[index]))
}

pub(crate) fn repo_failure(error: Error) -> Refusal {
    match error {
        Error::Invalid(why) | Error::TooLarge(why) => Code::Invalid.because(why, "Amend the commits, and try again."),
        Error::Missing(_) => {
            Code::NotFound.because(error.to_string(), "Push the whole branch, from a clone of this run.")
        }
        Error::Damaged(why) => Code::Unavailable
            .because(format!("This node cannot read its repository: {why}."), "Try another node, and tell the owner."),
        _ => internal(error),
    }
}

impl Node {
    /// A run's objects. They arrive before the run is in the ledger.
    pub(crate) fn objects(&self, run: &RunId) -> Result<Arc<Objects>> {
        let mut open = self.objects.lock();
        if let Some(objects) = open.get(run) {
            return Ok(objects.clone());
        }
        text::check_name("run", run)?;
        let store = Store::open(self.run_dir(run).join("repo")).map_err(internal)?;
        Ok(open.entry(run.clone()).or_insert(Arc::new(Objects { store, fetching: Default::default() })).clone())
    }

    /// The run's store, once it has these commits.
    pub(crate) async fn obtain(&self, run: &RunId, commits: &[Oid]) -> Result<Store> {
        let objects = self.objects(run)?;
        if !commits.iter().all(|commit| objects.store.has(git_id(*commit))) {
            let _one_transfer = objects.fetching.lock().await;
            self.obtain_from(run, commits, None).await?;
        }
        Ok(objects.store.clone())
    }

    /// Fetches the commits that this node lacks from one peer, or from whichever has them.
    pub(crate) async fn obtain_from(&self, run: &RunId, commits: &[Oid], peer: Option<NodeId>) -> Result<()> {
        let store = self.objects(run)?.store.clone();
        let wants: Vec<Oid> = commits.iter().copied().filter(|commit| !store.has(git_id(*commit))).collect();
        let Some(first) = wants.first() else { return Ok(()) };
        let mut failure =
            Code::Unavailable.because(format!("No node that answers has commit {first}."), "Try again shortly.");
        let haves = self.view(run, |view| common_ground(view, &store)).unwrap_or_default();
        let peers = peer.map_or_else(|| self.connected_peers(), |peer| vec![peer]);
        for peer in &peers {
            match self.download(*peer, run, Source::Pack { wants: wants.clone(), haves: haves.clone() }).await {
                Ok(pack) => {
                    return blocking(move || store.import(pack, &git_ids(&wants), Trust::Trusted))
                        .await
                        .map_err(internal);
                }
                Err(refusal) if refusal.code == Code::NotFound => {}
                Err(refusal) => failure = refusal,
            }
        }
        if wants.len() == 1 || peers.is_empty() {
            return Err(failure);
        }
        // Each commit is on a majority, but no one peer need have them all.
        let (first_half, second_half) = wants.split_at(wants.len() / 2);
        Box::pin(self.obtain_from(run, first_half, peer)).await?;
        Box::pin(self.obtain_from(run, second_half, peer)).await
    }

    /// Returns once a majority of the voters have synced these commits. Only then may the ledger name them.
    pub(crate) async fn spread(self: &Arc<Self>, run: &RunId, commits: Vec<Oid>) -> Result<()> {
        self.ask_majority(Request::Hold { run: run.clone(), commits }).await
    }

    /// Fetches every commit that the ledger names in a run.
    pub(crate) async fn obtain_all(&self, run: &RunId) -> Result<Store> {
        let named = self.view(run, |View { run, history, .. }| {
            let unlanded =
                history.changes.all().iter().filter(|change| !change.has_landed()).map(|change| change.work.commit);
            let heads = run.queue.changes.values().map(|change| change.head);
            let branches = run.branches.values().map(|branch| branch.commit);
            [run.main].into_iter().chain(heads).chain(branches).chain(unlanded).collect::<Vec<_>>()
        })?;
        self.obtain(run, &named).await
    }
}

/// Commits that this node has, and that a peer is likely to.
fn common_ground(View { run, history, .. }: View, store: &Store) -> Vec<Oid> {
    let (all, landed) = (history.changes.all(), &history.changes.landed);
    let ages = (0..RECENT_HAVES).chain((RECENT_HAVES.ilog2()..usize::BITS).map(|power| 1 << power));
    let landings = ages.map_while(|age| landed.iter().nth_back(age)).filter_map(|id| match &all[id.index()].end {
        Some((_, Fate::Landed { commit, .. })) => Some(*commit),
        _ => None,
    });
    let candidates = [run.main, run.start].into_iter().chain(landings);
    candidates.filter(|commit| store.has(git_id(*commit))).collect()
}
