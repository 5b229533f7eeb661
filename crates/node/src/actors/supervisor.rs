//! Keeps exactly the actors running that the state calls for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent};
use starling_core::{Caller, RunId};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::{
    beats, changed_or,
    chore::{Chore, Job},
    lander,
    member::{Mail, MemberActor},
    planner, upkeep,
};
use crate::{Node, Pass, runner};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A burst of changes to a large team causes one look.
const LOOK_GAP: Duration = Duration::from_millis(5);
const RESTART_DELAY: Duration = Duration::from_millis(500);
/// How long a stopping node gives its workers to save their work.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Post {
    Upkeep,
    Webhook,
    Beats(RunId),
    Runners(RunId),
    Planner(RunId),
    Lander(RunId),
    /// With its incarnation and its moves.
    Member(RunId, starling_core::Name, u32, u32),
}

struct Supervisor(Arc<Node>);

struct Staff {
    running: HashMap<Post, ActorCell>,
    failed_at: HashMap<Post, Instant>,
    stopping_since: Option<Instant>,
    _clock: AbortOnDropHandle<()>,
}

/// Starts the tree. The handle resolves once the node is stopping and every actor has ended.
pub(crate) async fn start(node: Arc<Node>) -> anyhow::Result<JoinHandle<()>> {
    Ok(Actor::spawn(None, Supervisor(node), ()).await?.1)
}

impl Supervisor {
    fn wanted(&self) -> HashSet<Post> {
        let node = &self.0;
        let mut posts = HashSet::from([Post::Upkeep, Post::Webhook]);
        let sites: Vec<_> = node.sites.lock().values().cloned().collect();
        // A call that was cut off by a pause may be metered after the run's last beat.
        let indebted: Vec<_> =
            sites.iter().filter(|site| site.meter.books.lock().has_debts()).map(|site| site.id.clone()).collect();
        let world = node.replica.world.read();
        let is_member = world.state.nodes.contains_key(&node.id());
        for (id, run) in world.state.runs.iter().filter(|_| is_member) {
            if run.phase.is_live() {
                posts.extend([Post::Beats, Post::Runners].map(|post| post(id.clone())));
                if node.ledger.leader() == Some(node.id()) {
                    posts.extend([Post::Planner, Post::Lander].map(|post| post(id.clone())));
                }
            } else if run.hosts.get(&node.id()).is_some_and(|host| host.busy) || indebted.contains(id) {
                posts.insert(Post::Beats(id.clone()));
            }
            let is_over = run.phase.is_over();
            let residents = run.members.iter().filter(|(_, member)| member.node == Some(node.id()) && !is_over);
            posts.extend(residents.map(|(name, m)| Post::Member(id.clone(), name.clone(), m.incarnation, m.moves)));
        }
        posts
    }

    async fn hire(&self, post: &Post, supervisor: ActorCell) -> anyhow::Result<ActorCell> {
        let node = self.0.clone();
        let job: Job = match post {
            Post::Upkeep => upkeep::run(node).boxed(),
            Post::Webhook => crate::owner::webhook::run(node).boxed(),
            Post::Beats(run) => beats::run(node.site(run)?, node).boxed(),
            Post::Runners(run) => runner::run(node.site(run)?, node).boxed(),
            Post::Planner(run) => planner::run(run.clone(), node).boxed(),
            Post::Lander(run) => lander::run(node.site(run)?, node).boxed(),
            Post::Member(run, name, incarnation, moves) => {
                let pass = Pass { run: run.clone(), caller: Caller { name: name.clone(), incarnation: *incarnation } };
                let actor = MemberActor::new(node.clone(), node.site(run)?, pass, *moves);
                return Ok(Actor::spawn_linked(None, actor, (), supervisor).await?.0.get_cell());
            }
        };
        Ok(Actor::spawn_linked(None, Chore(Some(job).into()), (), supervisor).await?.0.get_cell())
    }

    /// Beats, runners and members end by themselves, once they have put their affairs in order.
    fn dismiss(post: &Post, actor: &ActorCell) {
        match post {
            Post::Upkeep | Post::Webhook | Post::Planner(_) | Post::Lander(_) => actor.stop(None),
            Post::Member(..) => drop(ActorRef::<Mail>::from(actor.clone()).cast(Mail::Leave)),
            Post::Beats(_) | Post::Runners(_) => {}
        }
    }
}

impl Actor for Supervisor {
    type Msg = ();
    type State = Staff;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Result<Staff, ActorProcessingErr> {
        let (mut team, mut leader) = (self.0.replica.team_changed.subscribe(), self.0.ledger.watch_leader());
        let stopping = self.0.stopping.clone();
        let clock = tokio::spawn(async move {
            while myself.cast(()).is_ok() {
                tokio::time::sleep(LOOK_GAP).await;
                tokio::select! {
                    () = changed_or(&mut team, LOOK_INTERVAL) => {}
                    Ok(()) = leader.changed() => {}
                    () = stopping.cancelled() => {}
                }
            }
        });
        Ok(Staff {
            running: HashMap::new(),
            failed_at: HashMap::new(),
            stopping_since: None,
            _clock: AbortOnDropHandle::new(clock),
        })
    }

    async fn handle(&self, myself: ActorRef<()>, (): (), staff: &mut Staff) -> Result<(), ActorProcessingErr> {
        let wanted = if self.0.stopping.is_cancelled() { HashSet::new() } else { self.wanted() };
        if self.0.stopping.is_cancelled() {
            let since = *staff.stopping_since.get_or_insert_with(Instant::now);
            if staff.running.is_empty() || since.elapsed() > STOP_TIMEOUT {
                myself.stop(None);
            }
        }
        // A member's new incarnation waits until the old one has left the clone.
        let mut leaving = HashSet::new();
        for (post, actor) in staff.running.iter().filter(|(post, _)| !wanted.contains(post)) {
            Self::dismiss(post, actor);
            if let Post::Member(run, name, ..) = post {
                leaving.insert((run.clone(), name.clone()));
            }
        }
        staff.failed_at.retain(|_, at| at.elapsed() < RESTART_DELAY);
        for post in wanted {
            let must_wait =
                matches!(&post, Post::Member(run, name, ..) if leaving.contains(&(run.clone(), name.clone())));
            if must_wait || staff.running.contains_key(&post) || staff.failed_at.contains_key(&post) {
                continue;
            }
            match self.hire(&post, myself.get_cell()).await {
                Ok(actor) => drop(staff.running.insert(post, actor)),
                Err(error) => {
                    tracing::error!(?post, "cannot start: {error:#}");
                    staff.failed_at.insert(post, Instant::now());
                }
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<()>,
        event: SupervisionEvent,
        staff: &mut Staff,
    ) -> Result<(), ActorProcessingErr> {
        let (actor, failure) = match event {
            SupervisionEvent::ActorTerminated(actor, _, reason) => (actor, reason),
            SupervisionEvent::ActorFailed(actor, error) => (actor, Some(error.to_string())),
            _ => return Ok(()),
        };
        for (post, _) in staff.running.extract_if(|_, running| running.get_id() == actor.get_id()) {
            if let Some(failure) = &failure {
                tracing::error!(?post, "failed, and will start again: {failure}");
                staff.failed_at.insert(post, Instant::now());
            }
        }
        self.0.replica.team_changed.send_replace(());
        Ok(())
    }
}
