//! The nodes, members and unreliable network around the ledger.

use std::sync::LazyLock;

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use super::judge::Judge;
use crate::harness::*;

const FAULTY_STEPS: usize = 240;
const HEALING_ROUNDS_MAX: usize = 600;
const BUDGET_TOKENS: u64 = 2_000;
const WORKERS: [&str; 4] = ["w1", "w2", "w3", "w4"];

/// Made once, since compiling its patterns takes longer than a whole run.
static SPEC: LazyLock<Spec> = LazyLock::new(|| Spec {
    protected: paths(&["guarded"]),
    review: paths(&["reviewed"]),
    regenerate: paths(&["lock"]),
    budget: tokens(BUDGET_TOKENS),
    ..spec(4)
});

#[derive(Default)]
struct Machine {
    boot: u64,
    beats: u64,
    is_cut_off: bool,
    /// Sent again unchanged until it is acknowledged.
    unacknowledged: Option<Beat>,
    may_spend: u64,
    unreported: u64,
}

pub struct World {
    pub team: Team,
    /// Every command applied, with its time.
    pub ledger: Vec<(Command, Millis)>,
    random: SmallRng,
    judge: Judge,
    machines: Vec<Machine>,
    network: Vec<Command>,
    requests: u128,
    is_faulty: bool,
    is_loud: bool,
}

impl World {
    pub fn new(seed: u64, is_loud: bool) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let gate = *[Gate::Exit, Gate::Exit, Gate::Ratchet, Gate::Unchecked].choose(&mut random).unwrap();
        let spec = Spec { gate, full: random.random_ratio(1, 3), ..SPEC.clone() };
        let (nodes, runners) = (random.random_range(1..=3), *[1, 2, 8, 16].choose(&mut random).unwrap());
        Self {
            team: Team::create(spec, nodes, runners).staffed(),
            ledger: Vec::new(),
            random,
            judge: Judge::default(),
            machines: (0..nodes).map(|_| Machine { boot: 1, beats: 1, ..Machine::default() }).collect(),
            network: Vec::new(),
            requests: 0,
            is_faulty: true,
            is_loud,
        }
    }

    pub fn live(mut self) -> Self {
        for _ in 0..FAULTY_STEPS {
            match self.random.random_range(0..100) {
                0..26 => self.lead(),
                26..58 => self.run_a_check(),
                58..68 => self.tick(CLOCK_STEP_MAX),
                68..83 => self.submit(),
                83..96 => self.meddle(),
                _ => self.fault(),
            }
            while !self.network.is_empty() && self.random.random_ratio(2, 3) {
                self.deliver();
            }
        }
        self.heal();
        self
    }

    /// Stops the faults, gives every approval, and requires that every change ends.
    fn heal(&mut self) {
        self.is_faulty = false;
        self.machines.iter_mut().for_each(|machine| machine.is_cut_off = false);
        for _ in 0..HEALING_ROUNDS_MAX {
            self.flush();
            let run = self.team.run();
            if run.queue.changes.is_empty() && run.queue.full.is_settled() {
                return self.judge.conclude(&self.team);
            }
            let held = run.queue.changes.iter().filter(|(_, change)| matches!(change.stage, Stage::Held(_)));
            let approvals: Vec<Act> = held.map(|(id, _)| review(*id, Verdict::Approve)).collect();
            if run.phase != Phase::Running {
                self.resume();
            }
            approvals.into_iter().for_each(|approval| self.ask(self.team.by("owner", approval)));
            self.tick(CLOCK_STEP_MAX);
            self.flush();
            self.lead();
            self.flush();
            self.team.running().into_iter().for_each(|attempt| self.answer(attempt));
        }
        panic!("some changes never end: {:?} {:#?}", self.team.run().phase, self.team.run().queue);
    }

    fn flush(&mut self) {
        while !self.network.is_empty() {
            self.deliver();
        }
    }

    fn happens(&mut self, one_in: u32) -> bool {
        self.is_faulty && self.random.random_ratio(1, one_in)
    }

    fn deliver(&mut self) {
        let command = self.network.swap_remove(self.random.random_range(0..self.network.len()));
        if self.happens(20) {
            return;
        }
        if self.happens(8) {
            self.network.push(command.clone());
        }
        let reply = self.judge.apply(&mut self.team, &command);
        if self.is_loud {
            println!("{:>7} {:?}\n        -> {reply:?}", self.team.run().clock, command.op);
        }
        if let (Op::Run { op: RunOp::Beat(beat), .. }, Ok(Reply::Grant(grant))) = (&command.op, reply)
            && !self.happens(10)
        {
            let machine = &mut self.machines[beat.node as usize - 1];
            if machine.unacknowledged.take_if(|sent| (sent.boot, sent.number) == (beat.boot, beat.number)).is_some() {
                machine.may_spend = grant.tokens;
            }
        }
        self.ledger.push((command, self.team.wall));
    }

    /// Sends a command that must take effect once.
    fn ask(&mut self, op: RunOp) {
        self.requests += 1;
        self.network.push(Command { request: Some(RequestId(self.requests.to_be_bytes())), ..command(op) });
    }

    fn lead(&mut self) {
        let steps = Some(self.team.planned()).filter(|steps| !steps.is_empty()).map(RunOp::Steps);
        let (run, git) = (&self.team.state.runs["r"], &mut self.team.git);
        self.network
            .extend([steps, git.landing(run).map(RunOp::Land), git.revert(run)].into_iter().flatten().map(command));
    }

    fn run_a_check(&mut self) {
        if let Some(attempt) = self.team.running().choose(&mut self.random) {
            self.answer(*attempt);
        }
    }

    fn answer(&mut self, attempt: AttemptId) {
        let flake = self.happens(12).then_some("lex");
        let op = if self.happens(25) {
            RunOp::Checked { attempt, finding: Finding::Unfinished { why: "killed".into(), log: String::new() } }
        } else {
            self.team.finding(attempt, flake).unwrap()
        };
        self.judge.saw(&self.team, &op);
        self.network.push(command(op));
    }

    /// Time passes, and each node spends what it may and beats.
    fn tick(&mut self, span: Millis) {
        self.team.wall += span;
        for (machine, node) in self.machines.iter_mut().zip(1..) {
            let used = if self.is_faulty { std::mem::take(&mut machine.may_spend) } else { 0 };
            machine.unreported += used;
            self.judge.really_spent += used;
            let beat = machine.unacknowledged.get_or_insert_with(|| {
                machine.beats += 1;
                let usage = spent("w1", std::mem::take(&mut machine.unreported));
                Beat { usage, wants_tokens: true, ..quiet_beat(node, machine.boot, machine.beats, self.team.runners) }
            });
            if !machine.is_cut_off {
                self.network.push(command(RunOp::Beat(beat.clone())));
            }
        }
    }

    /// Any change so far, most likely a recent one.
    fn some_change(&mut self) -> Option<ChangeId> {
        let all = self.team.history.changes.all();
        all[all.len().saturating_sub(6)..].choose(&mut self.random).map(|log| log.id)
    }

    fn submit(&mut self) {
        let mut author: Name = (*WORKERS.choose(&mut self.random).unwrap()).into();
        let own = format!("file{}", self.requests);
        let mut parents = vec![self.team.run().main];
        if let Some(earlier) = self.some_change().filter(|_| self.random.random_ratio(1, 3)) {
            let log = self.team.log(earlier);
            if self.random.random() {
                parents.clear();
            }
            parents.push(log.work.commit);
            if self.random.random_ratio(2, 3) && log.author != Name::starling() {
                author = log.author.clone();
            }
        }
        let edit = match self.random.random_range(0..24) {
            0..2 => edit(&own).that(Effect::Breaks("parse")),
            2..5 => edit(&own).that(Effect::Clashes(self.random.random_range(0..2))),
            5 => edit(&own).that(Effect::Hangs),
            6..8 => edit(&own).that(Effect::BreaksFullSuite),
            8..10 => edit("hot"),
            10..12 => edit("hot").at(self.random.random_range(0..4) * 8),
            12..14 => edit("lock"),
            14 => edit("guarded"),
            15 => edit("reviewed"),
            _ => edit(&own),
        };
        let work = self.team.prepare(&author, &parents, edit);
        self.ask(self.team.by(&author, Act::Submit(work)));
    }

    fn meddle(&mut self) {
        let (name, change) = (*WORKERS.choose(&mut self.random).unwrap(), self.some_change().unwrap_or_default());
        let verdict =
            *[Verdict::Approve, Verdict::Approve, Verdict::Object, Verdict::Withdraw].choose(&mut self.random).unwrap();
        let op = match self.random.random_range(0..9) {
            0 => self.team.by("owner", Act::Withdraw { change }),
            1 | 2 => self.team.by("owner", review(change, verdict)),
            3 | 4 => self.team.by(name, review(change, verdict)),
            5 => self.team.by(name, claim("the parser", &["hot"])),
            6 => self.team.by(name, send("w1", "hello")),
            _ if self.team.run().phase != Phase::Running => return self.resume(),
            _ => self.team.by(name, fact("the lexer is slow")),
        };
        self.ask(op);
    }

    fn resume(&mut self) {
        let run = self.team.run();
        let short = (run.spend.tokens() + BUDGET_TOKENS / 2).saturating_sub(run.spec.budget.amount.tokens);
        let more = Budget { time: 0, amount: Amount { tokens: short, micro_dollars: 0 } };
        self.ask(RunOp::Control(Control::Resume { run: more, worker: Budget::default() }));
    }

    fn fault(&mut self) {
        let node = self.random.random_range(0..self.machines.len());
        let machine = &mut self.machines[node];
        match self.random.random_range(0..8) {
            0 | 1 => *machine = Machine { boot: machine.boot + 1, ..Machine::default() },
            2 => self.ask(RunOp::Control(Control::Pause(Pause::Owner))),
            3 => self.team.wall = self.random.random_range(0..HOUR),
            _ if machine.is_cut_off => machine.is_cut_off = false,
            _ => {
                machine.is_cut_off = true;
                for _ in 0..self.random.random_range(0..8) {
                    self.tick(CLOCK_STEP_MAX);
                    self.network.push(command(RunOp::Steps(Vec::new())));
                    self.deliver();
                }
            }
        }
    }
}
