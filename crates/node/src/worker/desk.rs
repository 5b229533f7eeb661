//! What the rest of the node can see of a worker, and tell it.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use starling_agents::Activity;
use starling_core::{Name, Oid, run::Doing};
use starling_gateway::{Outcome, Progress};
use tokio::sync::Notify;

use super::{transcript::Transcript, workspace::Workspace};
use crate::site::Site;

/// A command may be quiet for this long and still count as live. A busy one always does.
const QUIET_COMMAND_MAX: Duration = Duration::from_secs(60 * 60);

pub(crate) struct Desk {
    name: Name,
    site: Weak<Site>,
    pub transcript: Transcript,
    /// Its standing or the run's phase has changed.
    pub stirred: Notify,
    /// Present while its agent may run.
    pub workspace: Mutex<Option<Arc<Workspace>>>,
    pub signs: Mutex<Signs>,
}

pub(crate) struct Signs {
    doing: Doing,
    reported: Option<Doing>,
    last_alive: Instant,
    calls_waiting: u32,
    calls_streaming: u32,
    tools_open: u32,
    /// Whether it has failed and done no work since. Its turns then renew no claim, or restarts would keep them for good.
    pub failing: bool,
    /// How the turn's last model call ended.
    pub last_call: Option<Outcome>,
    pub unsaved: Option<Unsaved>,
    /// Whether the tool in progress is one that can edit files.
    may_edit: bool,
    /// Whether the last checkpoint that began has yet to succeed. It may have failed, or been cancelled.
    pub is_saving: bool,
    /// Whether its conversation was compacted, so that the next result must restore its brief.
    pub brief_due: bool,
}

/// What may have happened to a clone since its last checkpoint.
#[derive(Clone, Copy)]
pub(crate) enum Unsaved {
    Anything,
    /// It holds this commit and no more, and a majority of the nodes have that.
    Submitted(Oid),
}

impl Desk {
    pub(super) fn open(site: &Arc<Site>, name: &Name) -> Arc<Self> {
        let signs = Signs {
            doing: Doing::Starting,
            reported: None,
            last_alive: Instant::now(),
            calls_waiting: 0,
            calls_streaming: 0,
            tools_open: 0,
            failing: false,
            last_call: None,
            unsaved: None,
            may_edit: false,
            is_saving: false,
            brief_due: false,
        };
        let desk = Arc::new(Self {
            name: name.clone(),
            site: Arc::downgrade(site),
            transcript: Transcript::of(&site.dir, name),
            stirred: Notify::new(),
            workspace: Mutex::default(),
            signs: Mutex::new(signs),
        });
        site.desks.lock().insert(name.clone(), desk.clone());
        desk
    }

    pub fn set_doing(&self, doing: Doing) {
        self.signs.lock().doing = doing;
    }

    pub(super) fn begin_turn(&self) {
        let mut signs = self.signs.lock();
        (signs.doing, signs.last_alive, signs.tools_open, signs.last_call) = (Doing::Working, Instant::now(), 0, None);
    }

    /// Adds what the worker is doing to the next beat. Waiting for a provider keeps its claims, as work does.
    pub fn report(&self) {
        let Some(site) = self.site.upgrade() else { return };
        let (news, is_active) = {
            let mut signs = self.signs.lock();
            let doing =
                if signs.calls_waiting > 0 && signs.calls_streaming == 0 { Doing::Throttled } else { signs.doing };
            let is_active =
                matches!(doing, Doing::Throttled | Doing::Blocked) || (doing == Doing::Working && !signs.failing);
            ((signs.reported.replace(doing) != Some(doing)).then_some(doing), is_active)
        };
        let mut books = site.meter.books.lock();
        books.doing.extend(news.map(|doing| (self.name.clone(), doing)));
        books.active.extend(is_active.then(|| self.name.clone()));
    }

    /// Whether the turn has shown no sign of life for this long. Waiting for a model is no silence.
    pub(super) fn is_silent_for(&self, span: Duration) -> bool {
        let signs = self.signs.lock();
        let span = if signs.tools_open > 0 { span.max(QUIET_COMMAND_MAX) } else { span };
        signs.calls_waiting + signs.calls_streaming == 0 && signs.last_alive.elapsed() > span
    }

    /// What a checkpoint that begins now has to save.
    pub(super) fn take_unsaved(&self) -> Option<Unsaved> {
        let mut signs = self.signs.lock();
        let known = signs.unsaved.take();
        let unsaved = if signs.may_edit || signs.is_saving { Some(Unsaved::Anything) } else { known };
        signs.is_saving = unsaved.is_some();
        unsaved
    }

    pub fn alive(&self) {
        let mut signs = self.signs.lock();
        (signs.last_alive, signs.failing) = (Instant::now(), false);
    }

    pub fn call_moved(&self, from: Option<Progress>, to: Progress) {
        let mut signs = self.signs.lock();
        signs.last_alive = Instant::now();
        for (state, step) in [(from, -1), (Some(to), 1)] {
            match state {
                Some(Progress::Waiting) => signs.calls_waiting = signs.calls_waiting.saturating_add_signed(step),
                Some(Progress::Streaming) => signs.calls_streaming = signs.calls_streaming.saturating_add_signed(step),
                _ => {}
            }
        }
    }

    pub fn call_ended(&self, outcome: Outcome) {
        let mut signs = self.signs.lock();
        signs.failing &= outcome != Outcome::Ok;
        signs.last_call = Some(outcome);
    }

    pub(super) fn observe(&self, activity: &Activity, restores_brief: bool) {
        let mut signs = self.signs.lock();
        match activity {
            // A program that only complains is not working.
            Activity::Log(_) => {}
            _ => signs.last_alive = Instant::now(),
        }
        match activity {
            Activity::ToolStarted { name, .. } => {
                signs.tools_open += 1;
                signs.failing = false;
                signs.may_edit = !starling_api::tools::NAMES.contains(&name.as_str());
            }
            Activity::ToolEnded { .. } => {
                signs.tools_open = signs.tools_open.saturating_sub(1);
                if std::mem::take(&mut signs.may_edit) {
                    signs.unsaved = Some(Unsaved::Anything);
                }
            }
            Activity::Compacted => signs.brief_due = !restores_brief,
            _ => {}
        }
        drop(signs);
        self.transcript.record(activity);
    }
}
