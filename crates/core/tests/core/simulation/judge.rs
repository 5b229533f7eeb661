//! What must be true after every command.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::*;

#[derive(Default)]
pub struct Judge {
    /// Tokens that nodes have used, reported or not.
    pub really_spent: u64,
    replies: BTreeMap<RequestId, Reply>,
    /// Trees on which a check has come to a result, and those on which it passed.
    checked: BTreeSet<Oid>,
    passed: BTreeSet<Oid>,
    ended: BTreeSet<ChangeId>,
    approved_by_owner: BTreeSet<ChangeId>,
    /// The node on which each incarnation of a worker has lived.
    homes: BTreeMap<(Name, u32), NodeId>,
}

impl Judge {
    /// Notes what a runner found.
    pub fn saw(&mut self, team: &Team, op: &RunOp) {
        if let RunOp::Checked { attempt, finding: Finding::Ran(ran) } = op
            && team.run().queue.attempts[attempt].job.purpose != Purpose::Full
        {
            self.checked.insert(ran.tree);
            self.passed.extend(ran.passed.then_some(ran.tree));
        }
    }

    pub fn apply(&mut self, team: &mut Team, command: &Command) -> Result<Reply, Refusal> {
        let Op::Run { op, .. } = &command.op else { panic!("only the run is simulated") };
        let main = team.run().main;
        let is_superseded = matches!(op, RunOp::Act { by, .. } if by.incarnation != team.member(&by.name).incarnation);
        let Applied { reply, records, .. } = team.apply(command.clone());

        match command.request.and_then(|request| self.replies.get(&request)) {
            Some(first) => assert!(reply.as_ref() == Ok(first) && records.is_empty(), "promise 2: a retry took effect"),
            None => assert!(!is_superseded || reply.is_err(), "promise 5: a superseded worker was obeyed"),
        }
        self.replies.extend(command.request.zip(reply.clone().ok()));
        assert!(reply.is_ok() || records.is_empty(), "a refusal left events");

        if team.run().main != main {
            std::assert_matches!(op, RunOp::Land(_), "promise 3: main moved outside the queue");
            self.main_moved(team, main);
        }
        records.iter().for_each(|record| self.event(team, &record.event));
        let run = team.run();
        assert_eq!(run.queue.changes.len() + self.ended.len(), team.history.changes.all().len(), "promise 4");
        assert!(self.really_spent <= run.spec.budget.amount.tokens, "promise 7: the budget was overspent");
        assert!(run.spend.usage.total() <= self.really_spent, "promise 2: usage was counted twice");
        if !records.is_empty() || !matches!(op, RunOp::Beat(_)) {
            check_queue(run);
        }
        reply
    }

    fn main_moved(&self, team: &Team, from: Oid) {
        let (run, tree) = (team.run(), team.git.tree(team.run().main));
        assert!(tree.is_superset(team.git.tree(from)), "promise 3: main went back");
        let holds = match run.spec.gate {
            Gate::Unchecked => true,
            Gate::Exit => self.passed.contains(&tree_id(tree)),
            Gate::Ratchet => self.checked.contains(&tree_id(tree)) && team.git.report(tree).iter().all(|test| test.1),
        };
        assert!(holds, "promise 3: the check did not accept main's tree");
    }

    fn event(&mut self, team: &Team, event: &Event) {
        match event {
            Event::Reviewed { change, by, verdict, .. } if *by == Name::owner() => {
                self.approved_by_owner.remove(change);
                self.approved_by_owner.extend((*verdict == Verdict::Approve).then_some(change));
            }
            Event::Ended { change, fate } => {
                assert!(self.ended.insert(*change), "promise 4: change {change} ended twice");
                if let Fate::Returned(Reason::Check { .. } | Reason::Unfinished { .. } | Reason::Conflict(_)) = fate {
                    let bases = &team.log(*change).work.contains;
                    assert!(bases.iter().all(|base| self.ended.contains(base)), "{change} was blamed before its base");
                }
                if let Fate::Landed { commit, paths, .. } = fate {
                    let work = team.git.tree(team.log(*change).work.commit);
                    assert!(team.git.tree(*commit).is_superset(work), "promise 4: the merge dropped something");
                    let is_guarded = paths.iter().any(|path| path == "guarded");
                    assert!(!is_guarded || self.approved_by_owner.contains(change), "{change} landed unapproved");
                }
            }
            Event::Member { name, kind: Kind::Worker, node: Some(node), .. } => {
                let home = self.homes.entry((name.clone(), team.member(name).incarnation)).or_insert(*node);
                assert_eq!(home, node, "promise 5: one incarnation of {name} lived in two places");
            }
            _ => {}
        }
    }

    /// Every author has heard of each landing and return.
    pub fn conclude(&self, team: &Team) {
        for log in team.history.changes.all().iter().filter(|log| log.author != Name::starling()) {
            let letters = told!(team, &log.author,
                Notice::Landed { change, .. } | Notice::Returned { change, .. } if *change == log.id);
            assert_eq!(letters, usize::from(!matches!(team.fate(log.id).unwrap(), Fate::Withdrawn { .. })));
        }
    }
}

fn check_queue(run: &Run) {
    let queue = &run.queue;
    let (mut covered, mut with_runners) = (0, Vec::new());
    for Attempt { job, ran, node } in queue.attempts.values() {
        assert!(ran.is_some() || run.hosts.contains_key(node), "an attempt waits for a lost node");
        if job.purpose == Purpose::Land {
            assert!(job.base == run.main && !job.changes.is_empty() && queue.train.starts_with(&job.changes));
            covered = covered.max(job.changes.len());
        } else {
            with_runners.extend(&job.changes);
        }
    }
    assert_eq!(covered, queue.train.len(), "no attempt covers the end of the train");
    assert!(queue.train.iter().chain(&with_runners).all(|id| queue.changes.contains_key(id)));
    for (id, change) in &queue.changes {
        let place = queue.train.iter().position(|other| other == id);
        assert_eq!(place.is_some(), change.stage == Stage::InTrain, "{id}");
        let runners = with_runners.iter().filter(|other| *other == id).count();
        assert_eq!(runners, usize::from(change.stage == Stage::Screening), "{id}");
        for need in change.needs.iter().filter(|need| queue.changes.contains_key(need)) {
            assert!(need < id && place.is_none_or(|place| queue.train[..place].contains(need)), "{id} needs {need}");
        }
        assert!(run.members.get(&change.author).is_none_or(|author| author.changes.contains(id)));
    }
}
