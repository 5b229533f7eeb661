//! Reaching a member's actor, on whichever node it lives, for the inbox that goes with each result.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use starling_api::InboxItem;
use starling_core::{Code, Name, Notice, RequestId, RunId, RunOp, run::Kind};

use crate::{
    Node, Pass, Result,
    actors::member::Mail,
    peers::{QUICK, Request},
};

/// How long a member's actor may take to appear after the ledger has placed it.
const ARRIVAL: Duration = Duration::from_millis(500);
const ARRIVAL_POLL: Duration = Duration::from_millis(5);

/// The key of a request says whether it is a retry, and so whether the reply before it was lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Take what is due.
    Collect(RequestId),
    /// The same from another node, which the answer may never reach. So the letters stay due until it confirms.
    Offer(RequestId),
    Confirm(RequestId),
    /// Answer once a letter is due, or after this many milliseconds. It takes nothing, so a caller that hangs up
    /// meanwhile loses nothing.
    Await(Option<RequestId>, u64),
    /// Only tell the cursor.
    Look(Option<RequestId>),
    /// What was sent last may not have arrived.
    Rewind,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Told {
    pub items: Vec<InboxItem>,
    /// The last letter sent.
    pub sent: u64,
    /// Whether a letter is due.
    pub has_news: bool,
}

impl Node {
    pub(crate) async fn ask_member(&self, pass: &Pass, ask: Ask) -> Result<Told> {
        let (run, name) = (pass.run.clone(), pass.caller.name.clone());
        let (home, is_over) = self.view(&run, |view| (view.run.members[&name].node, view.run.phase.is_over()))?;
        match home {
            _ if is_over => Ok(Told::default()),
            Some(home) if home != self.id() => {
                let wait = if let Ask::Await(_, millis) = ask { Duration::from_millis(millis) } else { Duration::ZERO };
                self.ask(home, &Request::Member { run, name, ask }, wait + QUICK).await
            }
            _ => self.ask_resident(&run, &name, ask).await,
        }
    }

    pub(crate) async fn ask_resident(&self, run: &RunId, name: &Name, ask: Ask) -> Result<Told> {
        let moving =
            || Code::Unavailable.because(format!("{name}'s inbox is moving to another node."), "Try again shortly.");
        let arrival = async {
            loop {
                match self.replica.resident(run, name) {
                    Some(actor) => return actor,
                    None => tokio::time::sleep(ARRIVAL_POLL).await,
                }
            }
        };
        let actor = tokio::time::timeout(ARRIVAL, arrival).await.map_err(|_| moving())?;
        let (reply, replied) = tokio::sync::oneshot::channel();
        let patience = if let Ask::Await(_, millis) = ask { Duration::from_millis(millis) } else { QUICK };
        let is_await = matches!(ask, Ask::Await(..));
        actor.cast(Mail::Ask(ask, reply)).map_err(|_| moving())?;
        match tokio::time::timeout(patience, replied).await {
            Ok(Ok(told)) => Ok(told),
            Err(_) if is_await => Ok(Told::default()),
            _ => Err(moving()),
        }
    }

    /// Asks the caller's actor. If that is a guest's or the owner's and out of reach, takes over and asks `instead`.
    ///
    /// Doing without it would lose letters: having missed a retry, it would take the next request for a receipt.
    pub(crate) async fn ask_or_adopt(&self, pass: &Pass, ask: Ask, instead: Ask) -> Result<Told> {
        let (name, was_elsewhere) = (&pass.caller.name, self.is_elsewhere(pass)?);
        match self.ask_member(pass, ask).await {
            Err(_) if was_elsewhere && self.view(&pass.run, |view| view.run.members[name].kind != Kind::Worker)? => {
                self.propose(&pass.run, RunOp::Adopt { name: name.clone(), node: self.id() }).await?;
                self.ask_member(pass, instead).await
            }
            told => told,
        }
    }

    fn is_elsewhere(&self, pass: &Pass) -> Result<bool> {
        self.view(&pass.run, |view| view.run.members[&pass.caller.name].node.is_some_and(|home| home != self.id()))
    }

    /// Takes the caller's inbox. If its actor is not ready, the letters stay for a later result.
    pub(crate) async fn collect(&self, pass: &Pass, request: RequestId) -> Result<Vec<InboxItem>> {
        if !self.is_elsewhere(pass)? {
            return Ok(self.ask_member(pass, Ask::Collect(request)).await.unwrap_or_default().items);
        }
        let told = match self.ask_or_adopt(pass, Ask::Offer(request), Ask::Offer(request)).await {
            Err(_) if !self.is_elsewhere(pass)? => Told::default(),
            told => told?,
        };
        if told.has_news {
            // If this fails, the letters repeat.
            self.ask_member(pass, Ask::Confirm(request)).await.ok();
        }
        Ok(told.items)
    }

    /// Returns once this node has the caller's own writes, and knows where its inbox is. A worker at home needs no
    /// barrier: all its writes go through this node, and its lease fences a move.
    pub(crate) async fn catch_up_with(&self, pass: &Pass) -> Result<()> {
        let is_at_home = self.view(&pass.run, |view| {
            let member = view.run.authenticate(&pass.caller)?;
            Result::<_>::Ok(member.kind == Kind::Worker && member.node == Some(self.id()))
        })??;
        if is_at_home { Ok(()) } else { self.catch_up().await }
    }

    /// Casts a committed direct message to its recipient's actor. One on this node has been woken by the replica.
    pub(crate) fn send_ahead(&self, run: &RunId, to: &str, seq: u64) {
        let letter = self.view(run, |view| {
            let home = view.run.members.get(to)?.node.filter(|home| *home != self.id())?;
            Some((home, view.history.letters(to).get(seq as usize - 1)?.clone()))
        });
        if let Ok(Some((home, notice))) = letter {
            self.cast(home, &Request::Letter { run: run.clone(), to: to.into(), seq, notice });
        }
    }

    pub(crate) fn hand_letter(&self, run: &RunId, to: &Name, seq: u64, notice: Notice) -> bool {
        self.replica.resident(run, to).is_some_and(|actor| actor.cast(Mail::Letter(seq, notice)).is_ok())
    }
}
