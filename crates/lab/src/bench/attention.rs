//! What a worker is sent of the paper's notes. It drives the pure core, on a simulated clock.
//!
//! Each claim is a commit of a real repository, and each finding is about the commit that its author has claimed.
//! A note concerns a worker if its commit shares a file with the worker's claim, common files aside.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use rand::RngExt;
use starling_core::{
    attention::{Attention, Item, cost},
    limits::{HOUR, NOTE_CHARS_MAX, PATHS_PER_CLAIM_MAX, SECOND},
    *,
};

use super::{
    Bench, Report,
    measure::percent,
    stage::Stage,
    workload::{Commits, PAPER_CLAIMS, PAPER_FACTS, PAPER_NOTES, PAPER_WORKERS, random},
};

const ALLOWANCE: u64 = 32_000;
/// The workers whose reading is followed.
const READERS: usize = 64;
/// The time between a worker's tool results.
const READ_INTERVAL: Millis = 10 * SECOND;
/// A file in more than one commit in this many makes no note concern anyone.
const COMMON_FILE: usize = 100;

struct Commit {
    subject: String,
    paths: Vec<String>,
    uncommon: HashSet<String>,
}

#[derive(Default)]
struct Reader {
    attention: Attention,
    sent_chars: u64,
    sent: HashSet<NoteId>,
    /// The notes that concerned it, with their hours and costs.
    concerning: Vec<(u64, u64, NoteId)>,
}

struct Team {
    state: State,
    history: History,
    wall: Millis,
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let stage = Stage::with_given_or(bench, || Commits::repository(3_000, 1, bench.size(5_000, 300))).await?;
    let log = ["-c", "core.quotePath=false", "log", "--no-merges", "--no-renames", "--name-only", "--format=%x00%s"];
    let commits = read_log(&stage.rig.repo.git(&log).await?);
    ensure!(commits.len() >= COMMON_FILE, "the repository has fewer than {COMMON_FILE} commits");
    for (names_paths, what) in [(true, "with paths"), (false, "without paths")] {
        let (readers, all_chars) = play(&commits, bench.size(PAPER_NOTES, 2_000), names_paths)?;
        let sent = readers.iter().map(|reader| reader.sent_chars).sum::<u64>() as f64 / READERS as f64;
        let got = readers.iter().flat_map(|r| r.concerning.iter().filter(|(.., note)| r.sent.contains(note))).count();
        let recall = percent(got, readers.iter().map(Reader::oracle).sum());
        let pushed = report.figure(format!("{what}: sent to a worker"), sent.round(), "characters");
        pushed.beside("every note to everyone", all_chars as f64);
        if names_paths {
            pushed.ratio_at_most(0.02);
        }
        let found = report.figure(format!("{what}: concerning notes sent"), recall, "% of an oracle's");
        if names_paths {
            found.at_least(90.0);
        }
    }
    let source = if bench.options.repo.is_some() { "real" } else { "generated" };
    report.note(format!("{} {source} commits; the mean of {READERS} among {PAPER_WORKERS} workers.", commits.len()));
    report.note("What is sent includes warnings of overlapping claims.");
    Ok(())
}

fn read_log(log: &str) -> Vec<Commit> {
    let commit = |entry: &str| {
        let mut lines = entry.lines().map(str::to_owned);
        let (subject, paths) = (lines.next()?, lines.filter(|line| !line.is_empty()).collect::<Vec<_>>());
        (1..=PATHS_PER_CLAIM_MAX).contains(&paths.len()).then(|| Commit { subject, paths, uncommon: HashSet::new() })
    };
    let mut commits: Vec<Commit> = log.split('\0').filter_map(commit).collect();
    let (mut counts, total) = (HashMap::<String, usize>::new(), commits.len());
    commits.iter().flat_map(|commit| &commit.paths).for_each(|path| *counts.entry(path.clone()).or_default() += 1);
    for Commit { paths, uncommon, .. } in &mut commits {
        uncommon.extend(paths.iter().filter(|path| counts[*path] * COMMON_FILE <= total).cloned());
    }
    commits
}

/// The readers at the end, and the characters of all notes.
fn play(commits: &[Commit], notes: usize, names_paths: bool) -> Result<(Vec<Reader>, u64)> {
    let (mut team, random) = (Team::new()?, &mut random(6));
    let mut readers: Vec<Reader> = (0..READERS).map(|_| Reader::default()).collect();
    let mut claims: Vec<Option<(NoteId, &Commit)>> = vec![None; PAPER_WORKERS];
    let mut read_at = 0;
    for number in 0..notes {
        team.wall = 6 * HOUR * number as u64 / PAPER_NOTES as u64;
        let (author, draw) = (random.random_range(0..PAPER_WORKERS), random.random_range(0..PAPER_NOTES));
        let kept = claims[author].filter(|_| draw >= PAPER_CLAIMS).map(|(_, commit)| commit);
        let commit = kept.unwrap_or_else(|| &commits[random.random_range(0..commits.len())]);
        let paths = if names_paths { commit.paths.clone() } else { Vec::new() };
        // The number keeps a commit that comes up again from being a repeat or a held claim.
        let named = paths.first().filter(|_| kept.is_some()).map(|path| format!("{path}: ")).unwrap_or_default();
        let text = text::clip(&format!("#{number} {named}{}", commit.subject), NOTE_CHARS_MAX - 1);
        let price = cost(&name(author), &text);
        let note = if kept.is_some() {
            let kind = if draw < PAPER_CLAIMS + PAPER_FACTS { NoteKind::Fact } else { NoteKind::Fail };
            team.write(author, Act::Note { kind, text, detail: String::new(), refutes: None })?
        } else {
            if let Some((claim, _)) = claims[author] {
                team.act(author, Act::Release { claim, to: None })?;
            }
            claims[author].insert((team.write(author, Act::Claim { scope: text, paths, issue: None })?, commit)).0
        };
        for (number, reader) in readers.iter_mut().enumerate() {
            if number != author && claims[number].is_some_and(|(_, own)| !own.uncommon.is_disjoint(&commit.uncommon)) {
                reader.concerning.push((team.wall / HOUR, price, note));
            }
            if team.wall >= read_at || number == author {
                reader.read(&team, &name(number))?;
            }
        }
        read_at = (team.wall / READ_INTERVAL + 1) * READ_INTERVAL;
    }
    for (number, reader) in readers.iter_mut().enumerate() {
        for letter in team.history.letters(&name(number)) {
            if let Notice::Overlap { with, claim, scope } = letter {
                reader.sent_chars += cost(with, scope);
                reader.sent.insert(*claim);
            }
        }
    }
    Ok((readers, team.history.ambient_chars_since(0)))
}

fn name(worker: usize) -> Name {
    format!("g{worker}").as_str().into()
}

impl Reader {
    fn read(&mut self, team: &Team, name: &Name) -> Result<()> {
        for item in self.attention.deliver(team.state.run("bench")?, &team.history, name).items {
            let Item::Note(id) = item else { continue };
            let note = &team.history.board.get(id)?.note;
            self.sent_chars += cost(&note.author, &note.text);
            self.sent.insert(id);
        }
        Ok(())
    }

    /// How many concerning notes fit in each hour's allowance, shortest first.
    fn oracle(&self) -> usize {
        let (mut notes, mut spent) = (self.concerning.clone(), HashMap::<u64, u64>::new());
        notes.sort();
        notes.retain(|(hour, cost, _)| {
            *spent.entry(*hour).and_modify(|spent| *spent += cost).or_insert(*cost) <= ALLOWANCE
        });
        notes.len()
    }
}

impl Team {
    fn new() -> Result<Self> {
        let spec = Spec {
            goal: "Reach the goal.".into(),
            workers: 0,
            start: Start::Waves,
            plan_first: false,
            fixed_length: false,
            claim_lease: HOUR,
            allowance: ALLOWANCE,
            budget: Budget::UNLIMITED,
            worker_budget: Budget::UNLIMITED,
            providers: Vec::new(),
            stall: Millis::MAX,
            gate: Gate::Unchecked,
            full: false,
            red_start: false,
            empty_start: true,
            protected: PathSet::default(),
            review: PathSet::default(),
            union: PathSet::default(),
            regenerate: PathSet::default(),
            roles: Vec::new(),
            setup: false,
            settings: String::new(),
        };
        let mut team = Self { state: State::default(), history: History::default(), wall: 0 };
        team.apply(Op::Create { run: "bench".into(), spec: Box::new(spec), main: Oid::default(), home: 1 })?;
        for name in (0..PAPER_WORKERS).map(name) {
            team.apply(Op::Run { run: "bench".into(), op: RunOp::Control(Control::Invite { name, home: 1 }) })?;
        }
        Ok(team)
    }

    fn apply(&mut self, op: Op) -> Result<Reply> {
        let applied = self.state.apply(Command { request: None, op }, self.wall);
        applied.records.into_iter().for_each(|record| self.history.absorb(record));
        Ok(applied.reply?)
    }

    fn act(&mut self, worker: usize, act: Act) -> Result<Reply> {
        let by = Caller { name: name(worker), incarnation: 1 };
        self.apply(Op::Run { run: "bench".into(), op: RunOp::Act { by, act } })
    }

    fn write(&mut self, worker: usize, act: Act) -> Result<NoteId> {
        match self.act(worker, act)? {
            Reply::Note(label) | Reply::Claim { granted: true, label, .. } => Ok(label),
            other => bail!("no note was written: {other:?}"),
        }
    }
}
