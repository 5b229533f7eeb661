//! One member's actor. It owns the only cursor in the member's letters and, for a worker, the life of its agent.

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use futures::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde_json::json;
use starling_api::InboxItem;
use starling_core::{
    attention::{Attention, Item, POST_CHARS_SHOWN},
    mailbox::Mailbox,
    run::Kind,
    *,
};
use tokio::sync::oneshot;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::chore::attach;
use crate::{
    Node, Pass,
    inbox::{Ask, Told},
    replica::View,
    site::Site,
    worker,
};

const CATCH_UP_PAUSE: Duration = Duration::from_millis(100);

pub(crate) enum Mail {
    Ask(Ask, oneshot::Sender<Told>),
    /// The replica has a new letter.
    Poke,
    /// Its standing or the run's phase has changed.
    Stir,
    /// A letter that the replica may not have yet.
    Letter(u64, Notice),
    /// Stop the agent, save its work and end.
    Leave,
}

impl ractor::Message for Mail {}

pub(super) struct MemberActor {
    node: Arc<Node>,
    site: Arc<Site>,
    pass: Pass,
    /// The member's moves when it came here. After one more, its letters are another actor's to give out.
    moves: u32,
    was_open_here: bool,
}

pub(super) struct Inbox {
    mailbox: Mailbox,
    attention: Attention,
    /// Letters that came ahead of the replica.
    early: BTreeMap<u64, Notice>,
    waiting: Vec<oneshot::Sender<Told>>,
    leave: CancellationToken,
    life: Option<AbortOnDropHandle<()>>,
    _address: Address,
}

/// The actor's entry in the node's list of residents, which goes with it however it ends.
struct Address(Arc<Node>, (RunId, Name), ractor::ActorId);

impl Drop for Address {
    fn drop(&mut self) {
        let mut residents = self.0.replica.residents.lock();
        if residents.get(&self.1).is_some_and(|actor| actor.get_id() == self.2) {
            residents.remove(&self.1);
        }
    }
}

impl MemberActor {
    pub fn new(node: Arc<Node>, site: Arc<Site>, pass: Pass, moves: u32) -> Self {
        // The mark is a file, so that it outlasts a crash of which the ledger has not heard.
        let marks = site.dir.join("inboxes");
        let mark = fs::create_dir_all(&marks).and_then(|()| fs::File::create_new(marks.join(&*pass.caller.name)));
        Self { node, site, pass, moves, was_open_here: mark.is_err() }
    }

    fn name(&self) -> &Name {
        &self.pass.caller.name
    }

    /// The member's place in its letters, and in the notes and posts.
    fn cursors(&self, View { run, history, .. }: View) -> (Mailbox, Attention) {
        let member = &run.members[self.name()];
        (Mailbox::open(member, self.was_open_here), Attention::starting_now(run, history, member.is_new()))
    }

    /// The number of the last letter before any gap.
    fn newest(&self, inbox: &mut Inbox, view: View) -> u64 {
        let stored = view.history.letters(self.name()).len() as u64;
        inbox.early.retain(|seq, _| *seq > stored);
        (stored..).find(|seq| !inbox.early.contains_key(&(seq + 1))).unwrap_or(stored)
    }

    fn status(&self, inbox: &mut Inbox, request: Option<RequestId>, view: View) -> Told {
        let newest = self.newest(inbox, view);
        Told { items: Vec::new(), sent: inbox.mailbox.sent(), has_news: !inbox.mailbox.due(request, newest).is_empty() }
    }

    fn offer(&self, inbox: &mut Inbox, request: RequestId, view: View) -> Told {
        let newest = self.newest(inbox, view);
        let (due, stored) = (inbox.mailbox.due(Some(request), newest), view.history.letters(self.name()));
        let letter = |seq: u64| {
            let notice = stored.get(seq as usize - 1).unwrap_or_else(|| &inbox.early[&seq]);
            self.directed(seq, notice, inbox.mailbox.is_repeat(seq))
        };
        let mut items: Vec<InboxItem> = due.clone().map(letter).collect();
        inbox.mailbox.offer(request, *due.end());
        items.retain(|item| item.kind != "message" || !starling_faults::planted("bug-lost-message"));

        let delivery = inbox.attention.deliver(view.run, view.history, self.name());
        items.extend(delivery.items.iter().filter_map(|item| self.ambient(*item, view)));
        if delivery.passed_over > 0 {
            let text = self.site.words.say("results/passed_over", json!({ "count": delivery.passed_over }));
            items.push(item(String::new(), "passed_over", &Name::starling(), text, None));
        }
        Told { items, ..self.status(inbox, None, view) }
    }

    fn directed(&self, seq: u64, notice: &Notice, repeat: bool) -> InboxItem {
        let said = match notice {
            Notice::Message(message) => {
                item(message.id.to_string(), "message", &message.from, message.text.clone(), None)
            }
            Notice::Mention(post) => {
                item(post.id.to_string(), "mention", &post.from, post.text.clone(), Some(&post.to))
            }
            _ => {
                let (kind, text) = self.site.words.notice(notice);
                item(format!("e{seq}"), &kind, &notice.sender(), text, None)
            }
        };
        InboxItem { repeat, ..said }
    }

    fn ambient(&self, which: Item, View { run, history, .. }: View) -> Option<InboxItem> {
        let (posted, member) = match which {
            Item::Note(id) => (history.board.get(id).ok()?, &run.members[self.name()]),
            Item::Post(id) => {
                let post = history.talk.get(self.name(), id).ok()?;
                return Some(item(
                    id.to_string(),
                    "post",
                    &post.from,
                    text::clip(&post.text, POST_CHARS_SHOWN),
                    Some(&post.to),
                ));
            }
        };
        let note = &posted.note;
        let claimed = || member.claims.iter().flat_map(|claim| &run.claims[*claim].paths);
        let is_mine = |path: &&String| member.edited.contains(path) || claimed().any(|claimed| claimed == *path);
        let yours: Vec<&String> =
            note.paths.iter().filter(|_| note.kind == NoteKind::PatchSummary).filter(is_mine).take(3).collect();
        let text = match (yours.is_empty(), posted.refuted_by) {
            (true, None) => note.text.clone(),
            (_, refuted_by) => self
                .site
                .words
                .say("results/marked", json!({ "text": note.text, "yours": yours, "refuted_by": refuted_by })),
        };
        Some(item(note.id.to_string(), "note", &note.author, text, Some(note.kind.name())))
    }

    fn heard(&self, inbox: &mut Inbox, request: Option<RequestId>) {
        let before = inbox.mailbox.received();
        inbox.mailbox.heard(request);
        let mut books = self.site.meter.books.lock();
        if inbox.mailbox.received() > before {
            books.read.insert(self.name().clone(), inbox.mailbox.received());
        }
        if request.is_some() {
            books.active.insert(self.name().clone());
        }
    }

    fn answer(&self, inbox: &mut Inbox, ask: Ask, reply: oneshot::Sender<Told>) -> crate::Result<()> {
        let request = match ask {
            Ask::Collect(request) | Ask::Offer(request) => Some(request),
            Ask::Await(request, _) | Ask::Look(request) => request,
            Ask::Confirm(_) | Ask::Rewind => None,
        };
        match ask {
            Ask::Confirm(request) => inbox.mailbox.confirm(request),
            Ask::Rewind => inbox.mailbox.rewind(),
            _ => self.heard(inbox, request),
        }
        let told = self.node.view(&self.pass.run, |view| match ask {
            _ if view.run.members[self.name()].moves != self.moves => None,
            Ask::Collect(request) | Ask::Offer(request) => Some(self.offer(inbox, request, view)),
            _ => Some(self.status(inbox, request, view)),
        })?;
        let Some(told) = told else { return Ok(()) };
        if matches!(ask, Ask::Await(..)) && !told.has_news {
            inbox.waiting.retain(|waiter| !waiter.is_closed());
            inbox.waiting.push(reply);
        } else if let (Ok(()), Ask::Collect(request)) = (reply.send(told), ask) {
            inbox.mailbox.confirm(request);
        }
        Ok(())
    }

    fn wake(&self, inbox: &mut Inbox) -> crate::Result<()> {
        if !inbox.waiting.is_empty() && self.node.view(&self.pass.run, |view| self.status(inbox, None, view))?.has_news
        {
            for waiter in inbox.waiting.drain(..) {
                let _ = waiter.send(Told { has_news: true, ..Told::default() });
            }
        }
        Ok(())
    }
}

fn item(id: String, kind: &str, from: &Name, text: String, about: Option<&str>) -> InboxItem {
    InboxItem { id, kind: kind.into(), from: from.to_string(), text, repeat: false, about: about.map(str::to_owned) }
}

impl Actor for MemberActor {
    type Msg = Mail;
    type State = Inbox;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Mail>, (): ()) -> Result<Inbox, ActorProcessingErr> {
        let (kind, (mailbox, attention)) =
            self.node.view(&self.pass.run, |view| (view.run.members[self.name()].kind, self.cursors(view)))?;
        let key = (self.pass.run.clone(), self.name().clone());
        self.node.replica.residents.lock().insert(key.clone(), myself.clone());
        let leave = CancellationToken::new();
        let life = (kind == Kind::Worker).then(|| {
            let life = worker::live(self.node.clone(), self.site.clone(), self.pass.clone(), leave.clone());
            attach(myself.get_cell(), life.boxed(), true)
        });
        let _address = Address(self.node.clone(), key, myself.get_id());
        Ok(Inbox { mailbox, attention, early: BTreeMap::new(), waiting: Vec::new(), leave, life, _address })
    }

    /// An earlier actor may have sent letters that this replica lacks as yet, as after a restart. Mail waits meanwhile.
    async fn post_start(&self, _: ActorRef<Mail>, inbox: &mut Inbox) -> Result<(), ActorProcessingErr> {
        let catch_up = async {
            while self.node.catch_up().await.is_err() {
                tokio::time::sleep(CATCH_UP_PAUSE).await;
            }
        };
        self.node.stopping.run_until_cancelled(catch_up).await;
        (inbox.mailbox, inbox.attention) = self.node.view(&self.pass.run, |view| self.cursors(view))?;
        Ok(())
    }

    async fn handle(&self, myself: ActorRef<Mail>, mail: Mail, inbox: &mut Inbox) -> Result<(), ActorProcessingErr> {
        starling_faults::panic_at("panic-member");
        match mail {
            Mail::Ask(ask, reply) => self.answer(inbox, ask, reply)?,
            Mail::Poke => self.wake(inbox)?,
            Mail::Stir => self.site.desks.lock().get(self.name()).iter().for_each(|desk| desk.stirred.notify_waiters()),
            Mail::Letter(seq, notice) => {
                inbox.early.insert(seq, notice);
                self.wake(inbox)?;
            }
            Mail::Leave if inbox.life.is_some() => inbox.leave.cancel(),
            Mail::Leave => myself.stop(None),
        }
        Ok(())
    }
}
