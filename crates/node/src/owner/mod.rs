//! What the owner asks of a node: starting, steering and removing runs.

mod feed;
mod report;
mod scene;
mod status;
mod watch;
pub(crate) mod webhook;

use std::{io::Read, sync::Arc};

use starling_api as api;
use starling_core::{run::Pause, *};
use starling_ledger::codec;
use starling_repo::CommitInfo;
pub(crate) use status::member_state;
pub use watch::Listing;

use crate::{
    Node, Pass, Result, blocking,
    files::File,
    internal,
    objects::{git_id, oid, repo_failure},
    settings::Settings,
    site::Charter,
    words::Words,
};

fn commit_id(text: &str) -> Result<Oid> {
    text.parse()
        .map_err(|_| Code::Invalid.because(format!("{text:?} is no SHA-1 commit id."), "Only SHA-1 repositories work."))
}

fn more(api::More { seconds, tokens, dollars }: api::More) -> Budget {
    Budget { time: (seconds * 1e3) as Millis, amount: Amount { tokens, micro_dollars: (dollars * 1e6).round() as u64 } }
}

impl Node {
    /// The runs, oldest first.
    pub async fn runs(&self) -> Vec<String> {
        self.catch_up_if_possible().await;
        let world = self.replica.world.read();
        let mut runs: Vec<_> = world.state.runs.iter().map(|(id, run)| (run.created, id.to_string())).collect();
        runs.sort();
        runs.into_iter().map(|(_, id)| id).collect()
    }

    /// The owner must be able to look even when there is no quorum. Returns whether there is one.
    async fn catch_up_if_possible(&self) -> bool {
        let passed = futures::FutureExt::boxed(self.ledger.barrier()).await;
        passed.inspect_err(|error| tracing::warn!("answering from this replica alone: {error}")).is_ok()
    }

    /// Takes in the owner's history up to `tip`, before the run is created: a pack's index, and then the pack.
    pub async fn import(
        self: &Arc<Self>,
        run: &str,
        tip: &str,
        index_bytes: u64,
        body: impl Read + Send + 'static,
    ) -> Result<()> {
        let (run, tip) = (RunId::from(run), commit_id(tip)?);
        let store = self.objects(&run)?.store.clone();
        blocking(move || store.adopt(body, index_bytes, git_id(tip))).await.map_err(repo_failure)?;
        self.spread(&run, vec![tip]).await
    }

    /// Takes in keys and copied files, before the run is created or resumed.
    pub async fn keep_secrets(self: &Arc<Self>, run: &str, secrets: api::Secrets) -> Result<()> {
        text::check_name("run", run)?;
        let (run, stamp) = (RunId::from(run), crate::now_ms());
        if let Some(files) = secrets.files.filter(|files| !files.is_empty()) {
            self.share_file(&run, File::Copies, stamp, codec::encode(&files)).await?;
        }
        if !secrets.keys.is_empty() {
            self.share_file(&run, File::Keys, stamp, codec::encode(&secrets.keys)).await?;
            self.forget_providers(&run);
        }
        Ok(())
    }

    /// Makes the next model call read the keys again.
    pub(crate) fn forget_providers(&self, run: &RunId) {
        self.sites.lock().get(run).iter().for_each(|site| site.meter.providers.lock().clear());
    }

    pub async fn create(self: &Arc<Self>, run: &str, new: api::NewRun, key: Option<&str>) -> Result<()> {
        let settings = Settings::from_resolved(new.settings)?;
        let mut spec = settings.spec()?;
        Words::new(&new.prompts)?;

        let run = RunId::from(run);
        let store = self.objects(&run)?.store.clone();
        let main = match &new.commit {
            Some(commit) => commit_id(commit)?,
            None => {
                let info = CommitInfo {
                    author_name: Name::starling().to_string(),
                    message: "Start\n".into(),
                    time_secs: crate::now_ms() / 1000,
                };
                let mut merger = store.merger(|_| false);
                let root =
                    oid(blocking(move || merger.empty_root(&info).and_then(|root| merger.persist().map(|()| root)))
                        .await
                        .map_err(internal)?);
                self.spread(&run, vec![root]).await?;
                root
            }
        };
        spec.empty_start = store.tree_of(git_id(main)).map_err(repo_failure)?.is_empty_tree();
        let charter = Charter {
            settings,
            prompts: new.prompts,
            repository: new.repository.into(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        spec.settings = serde_json::to_string(&charter).map_err(internal)?;
        let request = owner_request(&run, key, "create");
        self.write(Op::Create { run, spec: Box::new(spec), main, home: self.id() }, Some(request)).await.map(drop)
    }

    /// The settings that a run was started with, as JSON.
    pub async fn settings(&self, run: &str) -> Result<serde_json::Value> {
        self.catch_up_if_possible().await;
        serde_json::to_value(&self.site(&run.into())?.settings).map_err(internal)
    }

    pub async fn control(&self, run: &str, control: api::Control, key: Option<&str>) -> Result<()> {
        let request = owner_request(&run.into(), key, &format!("{control:?}"));
        let control = match control {
            api::Control::Pause => Control::Pause(Pause::Owner),
            api::Control::Resume { run: for_run, worker } => {
                self.catch_up_if_possible().await;
                self.require_keys(&run.into())?;
                Control::Resume { run: more(for_run), worker: more(worker) }
            }
            api::Control::Revoke(name) => Control::Revoke { name: name.as_str().into() },
            api::Control::Finish => Control::Finish,
            api::Control::Scale(workers) => {
                self.catch_up_if_possible().await;
                self.site(&run.into())?.settings.check_scale(workers)?;
                Control::Scale(workers)
            }
        };
        self.write(Op::Run { run: run.into(), op: RunOp::Control(control) }, Some(request)).await.map(drop)
    }

    /// A local node holds keys only in memory, so once it has stopped only the command line can bring them back.
    fn require_keys(&self, run: &RunId) -> Result<()> {
        let settings = &self.site(run)?.settings;
        let has_key = |name: &str| settings.providers.get(name).is_some_and(|provider| provider.key_env.is_some());
        let needs_keys =
            settings.assignments().iter().any(|work| work.subscribes || work.provider.is_some_and(has_key));
        if needs_keys && self.is_local() && !self.keys.lock().contains_key(run) {
            let message = "The node has stopped since it was given the providers' keys.";
            return Err(Code::Conflict.because(message, "Run `starling resume` in a terminal that has them."));
        }
        Ok(())
    }

    /// Makes a guest and returns its token. Inviting a name again replaces the token.
    pub async fn invite(&self, run: &str, name: &str, key: Option<&str>) -> Result<String> {
        let (run, name) = (RunId::from(run), Name::from(name));
        let (request, op) =
            (owner_request(&run, key, &name), RunOp::Control(Control::Invite { name: name.clone(), home: self.id() }));
        match self.write(Op::Run { run: run.clone(), op }, Some(request)).await? {
            Reply::Incarnation(incarnation) => {
                Ok(self.tokens.member(&Pass { run, caller: Caller { name, incarnation } }))
            }
            other => Err(internal(format!("unexpected reply {other:?}"))),
        }
    }

    /// Removes a stopped run and its history. Every node then frees its disk.
    pub async fn remove(&self, run: &str, key: Option<&str>) -> Result<()> {
        let run = RunId::from(run);
        self.write(Op::Remove { run: run.clone() }, Some(owner_request(&run, key, "remove"))).await?;
        self.clear_away(&run).await.map_err(internal)
    }
}

fn owner_request(run: &RunId, key: Option<&str>, request: &str) -> RequestId {
    key.map_or_else(|| RequestId(rand::random()), |key| Pass::owner(run).request_id(key, request))
}
