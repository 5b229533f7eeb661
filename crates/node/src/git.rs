//! Git's view of a run: the refs that the ledger holds, and the objects that they name.

use std::{
    io::{Read, Write},
    sync::Arc,
};

use starling_core::{Act, RefUpdate, RunOp, run::MAIN_REF};
use starling_repo::{
    Store,
    http::{self, Protocol, Push, Refs, Service},
};

use crate::{
    Node, Pass, Result,
    objects::{git_id, oid, repo_failure},
    replica::View,
};

/// Every change stays fetchable here, whatever becomes of its branch and its author.
const CHANGES_PREFIX: &str = "refs/changes/";

/// Each holds a thread for as long as its client takes. A member's further requests wait, and so delay nobody else.
const REQUESTS_PER_MEMBER_MAX: usize = 32;

/// One git request of one member. Its methods block.
pub struct GitAccess {
    node: Arc<Node>,
    pass: Pass,
    store: Store,
    runtime: tokio::runtime::Handle,
    _turn: tokio::sync::OwnedSemaphorePermit,
}

impl Node {
    /// Once this returns, the node shows every ref update that has been acknowledged anywhere.
    pub async fn git(self: &Arc<Self>, pass: Pass) -> Result<GitAccess> {
        let new = || Arc::new(tokio::sync::Semaphore::new(REQUESTS_PER_MEMBER_MAX));
        let turns = self.site(&pass.run)?.git_turns.lock().entry(pass.caller.name.clone()).or_insert_with(new).clone();
        let _turn = turns.acquire_owned().await.map_err(crate::internal)?;
        self.catch_up().await?;
        let main = self.view(&pass.run, |view| view.run.main)?;
        let store = self.obtain(&pass.run, &[main]).await?;
        if let Some(workspace) = self.site(&pass.run)?.workspace(&pass.caller.name) {
            workspace.offer(main);
            store.announce(git_id(main)).unwrap_or_else(|error| tracing::warn!("cannot announce main: {error}"));
        }
        Ok(GitAccess { node: self.clone(), pass, store, runtime: tokio::runtime::Handle::current(), _turn })
    }
}

impl GitAccess {
    pub fn advertise(&self, service: Service, protocol: Protocol, out: impl Write) -> Result<()> {
        let own = (service == Service::ReceivePack).then_some(&self.pass.caller.name);
        http::advertise(&self.store, service, protocol, |prefix| self.refs(prefix, own), out).map_err(repo_failure)
    }

    /// A failure is also written to `out`, as git shows it.
    pub fn upload_pack(&self, protocol: Protocol, request: impl Read, out: impl Write) -> Result<()> {
        http::upload_pack(&self.store, |prefix| self.refs(prefix, None), protocol, request, out).map_err(repo_failure)
    }

    /// The refs that begin with `prefix`: all, or for a push main and the branches of one member.
    fn refs(&self, prefix: &str, only_of: Option<&starling_core::Name>) -> Refs {
        let list = |View { run, history, .. }: View| {
            let branches = run.branches.range(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix));
            let branches = branches.filter(|(_, branch)| only_of.is_none_or(|name| branch.owner == *name));
            let mut refs: Vec<_> = branches.map(|(name, branch)| (name.clone(), branch.commit)).collect();
            refs.extend(MAIN_REF.starts_with(prefix).then(|| (MAIN_REF.to_owned(), run.main)));
            let changes = match prefix.strip_prefix(CHANGES_PREFIX).and_then(|id| id.parse::<usize>().ok()) {
                Some(id) => history.changes.all().get(id.wrapping_sub(1)..id).unwrap_or_default(),
                None if only_of.is_none() && CHANGES_PREFIX.starts_with(prefix) => history.changes.all(),
                None => &[],
            };
            // In a whole list, main stands for the changes that have landed.
            let listed = changes
                .iter()
                .filter(|change| changes.len() == 1 && prefix.len() > CHANGES_PREFIX.len() || !change.has_landed());
            refs.extend(listed.map(|change| (format!("{CHANGES_PREFIX}{}", change.id), change.work.commit)));
            refs
        };
        let mut refs = self.node.view(&self.pass.run, list).unwrap_or_default();
        let commits: Vec<_> = refs.iter().map(|(_, commit)| *commit).collect();
        if let Err(refusal) = self.runtime.block_on(self.node.obtain(&self.pass.run, &commits)) {
            tracing::warn!("some refs are not shown: {}", refusal.message);
            refs.retain(|(_, commit)| self.store.has(git_id(*commit)));
        }
        refs.sort();
        refs.into_iter().map(|(name, commit)| (name, git_id(commit))).collect()
    }

    /// Takes a push: validates and syncs its objects, copies them to a majority, and only then moves the refs.
    pub fn receive_pack(&self, mut body: impl Read, out: impl Write) -> Result<()> {
        let push = Push::read(&mut body).map_err(repo_failure)?;
        let update = |update: &http::RefUpdate| RefUpdate {
            name: update.name.clone(),
            old: update.old.map(oid),
            new: update.new.map(oid),
        };
        let updates: Vec<RefUpdate> = push.updates.iter().map(update).collect();
        let Pass { run, caller } = &self.pass;
        let allowed = self.node.view(run, |view| {
            view.run.phase.require_live()?;
            updates.iter().try_for_each(|update| view.run.may_push(&caller.name, update))
        })?;
        let outcome = match allowed {
            Ok(()) if !updates.is_empty() => push.import(&self.store, body).map_err(repo_failure).and_then(|()| {
                self.runtime.block_on(async {
                    starling_faults::crash_at("crash-push-stored");
                    self.node.spread(run, updates.iter().filter_map(|update| update.new).collect()).await?;
                    starling_faults::crash_at("crash-push-spread");
                    if !starling_faults::once("bug-lost-push") {
                        self.node.propose(run, RunOp::Act { by: caller.clone(), act: Act::Push(updates) }).await?;
                    }
                    starling_faults::crash_at("crash-push-recorded");
                    Ok(())
                })
            }),
            refused => push.discard(body).map_err(repo_failure).and(refused),
        };
        let hint = outcome.as_ref().err().map(|refusal| format!("Hint: {}", refusal.hint));
        let verdict = |_: &http::RefUpdate| outcome.clone().map_err(|refusal| refusal.message);
        push.report(verdict, hint.as_deref().as_slice(), out).map_err(repo_failure)
    }
}
