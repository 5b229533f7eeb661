//! The model behind every worker: it follows the worker's agenda, and reacts to real tool results.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use rand::{RngExt, rngs::SmallRng};
use serde_json::json;

use super::agenda::{Agenda, FILES, Task, Work};
use crate::{
    bench::workload::{path, phrase, random, touched},
    model::{Conversation, Step, tool},
};

/// How often a worker looks whether the rest of the team has started.
const GATHER_SECONDS: u32 = 5;
/// A model that is silent for long keeps its worker from hearing of a returned change.
const THINKING_MAX: Duration = Duration::from_secs(2);
const TRIES_MAX: u32 = 8;

/// The whole team's part, and what has come of it.
pub struct Play {
    pub works: Vec<Work>,
    workers: Vec<Worker>,
    random: SmallRng,
    /// When the last worker had started.
    pub began: Option<Instant>,
    pub tally: Tally,
}

/// What the workers have been told.
#[derive(Default)]
pub struct Tally {
    pub started: usize,
    /// Acknowledged notes, by type.
    pub notes: HashMap<&'static str, usize>,
    pub posts: usize,
    pub sent: HashSet<usize>,
    pub received: HashSet<usize>,
    /// The changes that each work was submitted as.
    pub changes: HashMap<usize, Vec<usize>>,
    pub conflicts: usize,
    /// Calls made again because a starved cluster refused them or cut them off. The first may have taken effect too.
    pub retries: usize,
    /// How many seconds late each task began.
    pub delays: Vec<f64>,
    /// Results of calls that failed again and again.
    pub surprises: Vec<String>,
}

#[derive(Default)]
struct Worker {
    agenda: Agenda,
    has_started: bool,
    /// Steps that are due now.
    next: VecDeque<Move>,
    last: Option<Move>,
    /// How often in a row that has come to nothing.
    tries: u32,
    /// Whether its last submission was refused for a file that a killed command left behind.
    has_litter: bool,
    /// The latest result, by its words and its number.
    heard: Option<(&'static str, usize)>,
    /// The claim that no change has taken over.
    claim: Option<usize>,
    /// The work in each change whose fate it has not heard.
    queued: HashMap<usize, usize>,
}

#[derive(Clone, Copy)]
enum Move {
    Release(usize),
    Claim(Option<usize>),
    Note(&'static str),
    Message,
    Post,
    Edit(usize),
    Submit(usize),
}

/// Each number that stands between these two texts.
fn numbers<'a>(text: &'a str, before: &'a str, after: &'a str) -> impl Iterator<Item = usize> + 'a {
    text.split(before).skip(1).filter_map(move |rest| {
        let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        digits.parse().ok().filter(|_| rest.starts_with(after))
    })
}

/// What a worker does that has nothing left to do.
pub fn rest() -> Step {
    tool("wait", json!({ "seconds": 50 }))
}

impl Play {
    pub fn new(agendas: Vec<Agenda>, works: Vec<Work>) -> Self {
        // The first claim lets the next wave start.
        let worker = |agenda| Worker { agenda, next: [Move::Claim(None)].into(), ..Worker::default() };
        let workers = agendas.into_iter().map(worker).collect();
        Self { works, workers, random: random(8), began: None, tally: Tally::default() }
    }

    /// The tasks and changes that are still open, and the messages still on their way.
    pub fn open(&self) -> usize {
        let open = |w: &Worker| w.agenda.len() + w.next.len() + w.queued.len() + usize::from(w.last.is_some());
        self.workers.iter().map(open).sum::<usize>() + self.tally.sent.difference(&self.tally.received).count()
    }

    pub fn next(&mut self, conversation: &Conversation) -> Step {
        let number = numbers(&conversation.system, "You are w", ",").next();
        let Some(me) = number.map(|number| number - 1) else { return Step::Say("Who am I?".into()) };
        if !std::mem::replace(&mut self.workers[me].has_started, true) {
            self.tally.started += 1;
            self.began = (self.tally.started == self.workers.len()).then(Instant::now);
        }
        self.hear(me, &conversation.news());

        let (worker, mut thinking) = (&mut self.workers[me], Duration::ZERO);
        if worker.next.is_empty() {
            let Some(began) = self.began else { return tool("wait", json!({ "seconds": GATHER_SECONDS })) };
            let Some((due, task)) = worker.agenda.front().copied() else { return rest() };
            thinking = due.saturating_sub(began.elapsed());
            if thinking > THINKING_MAX && !worker.queued.is_empty() {
                return tool("wait", json!({ "seconds": thinking.as_secs().min(50) }));
            }
            worker.agenda.pop_front();
            self.tally.delays.push(began.elapsed().saturating_sub(due).as_secs_f64());
            if matches!(task, Task::Claim | Task::Change(_)) {
                worker.next.extend(worker.claim.take().map(Move::Release));
            }
            match task {
                Task::Claim => worker.next.push_back(Move::Claim(None)),
                Task::Change(work) => {
                    worker.next.extend([Move::Claim(Some(work)), Move::Edit(work), Move::Submit(work)])
                }
                Task::Note(kind) => worker.next.push_back(Move::Note(kind)),
                Task::Message => worker.next.push_back(Move::Message),
                Task::Post => worker.next.push_back(Move::Post),
            }
        }
        worker.last = worker.next.pop_front();
        let chosen = worker.last.expect("every task has a move");
        Step::After(thinking, self.step(me, chosen).into())
    }

    fn step(&mut self, me: usize, chosen: Move) -> Step {
        let random = &mut self.random;
        match chosen {
            Move::Release(label) => tool("release", json!({ "label": label })),
            Move::Claim(work) => {
                let any = || touched(random, FILES).into_iter().map(path).collect();
                let paths = work.map_or_else(any, |work| self.works[work].paths.clone());
                tool("claim", json!({ "scope": phrase(random, 8), "paths": paths }))
            }
            Move::Note(kind) => {
                let text = format!("{}: {}", path(random.random_range(0..FILES)), phrase(random, 9));
                tool("board_write", json!({ "type": kind, "text": text }))
            }
            Move::Message => {
                let to = (me + random.random_range(1..self.workers.len())) % self.workers.len();
                tool("send", json!({ "to": format!("w{}", to + 1), "text": phrase(random, 20) }))
            }
            Move::Post => tool("send", json!({ "to": "#team", "text": phrase(random, 20) })),
            Move::Edit(work) => {
                let tidy = if self.workers[me].has_litter { "git clean -fdq && " } else { "" };
                Step::Shell(format!("{tidy}{}", self.works[work].command(work)))
            }
            Move::Submit(work) => tool(
                "submit",
                json!({ "summary": format!("Work {work}"), "claim": self.workers[me].claim.filter(|_| self.workers[me].tries == 0) }),
            ),
        }
    }

    /// Takes in the result of the last move, and the inbox that came with it.
    fn hear(&mut self, me: usize, news: &str) {
        let (worker, tally) = (&mut self.workers[me], &mut self.tally);
        if let Some(last) = worker.last.take() {
            // A model call that was cut off is made again, with the result before it.
            let mut fresh = |before: &'static str, after| {
                let number = numbers(news, before, after).next()?;
                (worker.heard.replace((before, number)) != Some((before, number))).then_some(number)
            };
            let understood = match last {
                Move::Release(_) if news.contains("no live claim") && worker.tries > 0 => Some(()),
                Move::Release(_) => fresh("Released n", ".").map(drop),
                Move::Claim(_) => fresh("Granted as n", ".").map(|label| {
                    worker.claim = Some(label);
                    *tally.notes.entry("CLAIM").or_default() += 1;
                }),
                Move::Note(kind) => fresh("Written as n", ".").map(|_| *tally.notes.entry(kind).or_default() += 1),
                Move::Message => fresh(" as m", ".").map(|id| _ = tally.sent.insert(id)),
                Move::Post => fresh(" as m", ".").map(|_| tally.posts += 1),
                Move::Edit(_) => news.contains("(no output)").then_some(()),
                Move::Submit(work) => fresh("Change ", " is ").map(|change| {
                    (worker.claim, worker.has_litter) = (None, false);
                    if !news.contains(&format!("Change {change} is landed")) {
                        worker.queued.insert(change, work);
                    }
                    tally.changes.entry(work).or_default().push(change);
                }),
            };
            worker.tries = if understood.is_some() { 0 } else { worker.tries + 1 };
            if worker.tries > TRIES_MAX {
                tally.surprises.push(news.chars().take(300).collect());
            } else if understood.is_none() {
                worker.next.push_front(last);
                if let Move::Submit(work) = last
                    && news.contains("uncommitted edits")
                    && !std::mem::replace(&mut worker.has_litter, true)
                {
                    worker.next.push_front(Move::Edit(work));
                }
                tally.retries += 1;
            }
        }
        tally.received.extend(numbers(news, "[m", "] peer"));
        for change in numbers(news, "Change ", " was returned. It conflicts") {
            if let Some(work) = worker.queued.remove(&change) {
                tally.conflicts += 1;
                worker.next.extend([Move::Edit(work), Move::Submit(work)]);
            }
        }
        for change in numbers(news, "Change ", " landed").chain(numbers(news, "Change ", " was returned")) {
            worker.queued.remove(&change);
        }
    }
}
