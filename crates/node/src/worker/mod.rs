//! A worker's life on one node: its clone, its agent, and one turn after another.

mod desk;
pub(crate) mod furnish;
mod launch;
pub(crate) mod reference;
mod tally;
mod team;
pub(crate) mod transcript;
mod turns;
pub(crate) mod workspace;

use std::{sync::Arc, time::Duration};

pub(crate) use desk::{Desk, Unsaved};
use starling_core::run::{Doing, Phase, Standing, Trouble};
use tokio_util::sync::CancellationToken;

use crate::{Node, Pass, actors::changed_or, site::Site};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// What the state and the node's lease allow a worker now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Leave {
    Work,
    /// It has said that it is done.
    Parked,
    /// Its provider takes no calls.
    Blocked,
    /// The run has stopped, or the worker must leave this node.
    Stop,
}

/// One incarnation of a worker.
struct Worker {
    node: Arc<Node>,
    site: Arc<Site>,
    pass: Pass,
    desk: Arc<Desk>,
    dismissed: CancellationToken,
}

/// Runs until `dismissed`, with the agent stopped and the work saved.
#[tracing::instrument(name = "worker", skip_all, fields(run = %pass.run, name = %pass.caller.name))]
pub(crate) async fn live(
    node: Arc<Node>,
    site: Arc<Site>,
    pass: Pass,
    dismissed: CancellationToken,
) -> anyhow::Result<()> {
    let desk = Desk::open(&site, &pass.caller.name);
    let worker = Worker { node, site, pass, desk, dismissed };
    let mut turns = turns::Turns::new(&worker);
    loop {
        let may_start = worker.until(|leave| {
            if leave == Leave::Blocked {
                worker.desk.set_doing(Doing::Blocked);
            }
            leave == Leave::Work
        });
        if worker.dismissed.run_until_cancelled(may_start).await.is_none() {
            return Ok(());
        }
        let _busy = worker.site.occupy();
        turns.shift().await?;
    }
}

impl Worker {
    fn leave(&self) -> Leave {
        let name = &self.pass.caller.name;
        let by_state = self.node.view(&self.pass.run, |view| {
            let member = view.run.authenticate(&self.pass.caller).ok().filter(|_| view.run.phase == Phase::Running)?;
            let trouble = self.site.settings.assignment(name).provider.and_then(|provider| view.run.trouble(provider));
            match (member.standing, trouble) {
                (Standing::Working, Some(Trouble::BadKey | Trouble::Limited(_))) => Some(Leave::Blocked),
                (Standing::Working, _) => Some(Leave::Work),
                (Standing::Done, _) => Some(Leave::Parked),
                _ => None,
            }
        });
        let may_stay = !self.dismissed.is_cancelled() && self.site.meter.books.lock().has_lease();
        by_state.ok().flatten().filter(|_| may_stay).unwrap_or(Leave::Stop)
    }

    async fn until(&self, holds: impl Fn(Leave) -> bool) -> Leave {
        loop {
            let woken = self.desk.stirred.notified();
            let mut beat = self.site.meter.acknowledged.subscribe();
            let leave = self.leave();
            if holds(leave) {
                return leave;
            }
            // The lease lapses with no event, and a first one comes with a beat.
            let has_lease = self.site.meter.books.lock().has_lease();
            tokio::select! {
                () = woken => {}
                () = self.dismissed.cancelled(), if !self.dismissed.is_cancelled() => {}
                () = changed_or(&mut beat, LOOK_INTERVAL), if !has_lease => {}
                () = tokio::time::sleep(LOOK_INTERVAL) => {}
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.site.desks.lock().retain(|_, desk| !Arc::ptr_eq(desk, &self.desk));
    }
}
