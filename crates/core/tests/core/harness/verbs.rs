//! What members and the owner do, and what they can see of the result.

use super::*;

pub fn note(kind: NoteKind, text: &str) -> Act {
    Act::Note { kind, text: text.into(), detail: String::new(), refutes: None }
}

pub fn fact(text: &str) -> Act {
    note(NoteKind::Fact, text)
}

pub fn claim(scope: &str, paths: &[&str]) -> Act {
    Act::Claim { scope: scope.into(), paths: strings(paths), issue: None }
}

pub fn send(to: &str, text: &str) -> Act {
    Act::Send { to: to.into(), text: text.into(), reply_to: None }
}

pub fn review(change: ChangeId, verdict: Verdict) -> Act {
    Act::Review { change, verdict, comment: "I read it".into() }
}

pub fn open_issue(title: &str) -> Act {
    Act::OpenIssue { title: title.into(), body: String::new(), labels: Vec::new() }
}

pub fn resume() -> Control {
    Control::Resume { run: Budget::default(), worker: Budget::default() }
}

/// How many of a member's letters match a pattern.
macro_rules! told {
    ($team:expr, $name:expr, $pattern:pat $(if $guard:expr)?) => {
        $team.history.letters($name).iter().filter(|notice| matches!(notice, $pattern $(if $guard)?)).count()
    };
}
pub(crate) use told;

impl Team {
    /// An act under the member's present incarnation.
    pub fn by(&self, name: &str, act: Act) -> RunOp {
        RunOp::Act { by: Caller { name: name.into(), incarnation: self.member(name).incarnation }, act }
    }

    #[track_caller]
    pub fn act(&mut self, name: &str, act: Act) -> Reply {
        self.op(self.by(name, act))
    }

    #[track_caller]
    pub fn refused(&mut self, name: &str, act: Act) -> Refusal {
        self.refuse(self.by(name, act))
    }

    #[track_caller]
    pub fn control(&mut self, control: Control) -> Reply {
        self.op(RunOp::Control(control))
    }

    /// Writes a note or wins a claim, and returns its label.
    #[track_caller]
    pub fn write(&mut self, name: &str, act: Act) -> NoteId {
        match self.act(name, act) {
            Reply::Note(label) | Reply::Claim { granted: true, label, .. } => label,
            other => panic!("{other:?}"),
        }
    }

    /// Says `done` having read every letter.
    pub fn done(&mut self, name: &str) {
        let read = self.member(name).letters;
        assert_eq!(self.act(name, Act::Done { reason: "finished".into(), read }), Reply::Parked(true));
    }

    /// Commits an edit on these parents and describes it as a node would.
    pub fn prepare(&mut self, name: &str, parents: &[Oid], edit: Edit) -> Submission {
        let summary = format!("Edit {}", edit.path);
        let commit = self.git.commit(parents, Some(edit));
        let (tree, main) = (self.git.tree(commit), self.git.tree(self.run().main));
        let mut work = Submission { commit, summary, paths: self.git.paths(tree, main), ..Submission::default() };
        self.history.changes.trace(&mut work, &tree.difference(main).copied().collect::<Vec<_>>());
        self.history.changes.trace_rewritten(&mut work, &name.into(), self.history.letters(name));
        work
    }

    #[track_caller]
    pub fn offer(&mut self, name: &str, work: Submission) -> ChangeId {
        let Reply::Change(id) = self.act(name, Act::Submit(work)) else { panic!("no change was made") };
        id
    }

    #[track_caller]
    pub fn submit_on(&mut self, name: &str, parents: &[Oid], edit: Edit) -> ChangeId {
        let work = self.prepare(name, parents, edit);
        self.offer(name, work)
    }

    /// Submits an edit of today's main.
    #[track_caller]
    pub fn submit(&mut self, name: &str, edit: Edit) -> ChangeId {
        self.submit_on(name, &[self.run().main], edit)
    }

    /// Submits an edit on top of another change.
    #[track_caller]
    pub fn stack(&mut self, name: &str, on: ChangeId, edit: Edit) -> ChangeId {
        self.submit_on(name, &[self.log(on).work.commit], edit)
    }

    /// Merges main into a change and submits the result.
    #[track_caller]
    pub fn resolve(&mut self, change: ChangeId) -> ChangeId {
        let (author, commit) = (self.log(change).author.clone(), self.log(change).work.commit);
        let again = self.git.edit(commit).clone().that(Effect::Harmless);
        self.submit_on(&author, &[commit, self.run().main], again)
    }

    /// Submits an edit and sees it onto main.
    #[track_caller]
    pub fn land(&mut self, name: &str, edit: Edit) -> ChangeId {
        let change = self.submit(name, edit);
        self.settle();
        assert!(self.landed(change), "{:?}", self.fate(change));
        change
    }

    pub fn log(&self, change: ChangeId) -> &history::ChangeLog {
        self.history.changes.get(change).unwrap()
    }

    pub fn fate(&self, change: ChangeId) -> Option<&Fate> {
        self.log(change).end.as_ref().map(|(_, fate)| fate)
    }

    pub fn landed(&self, change: ChangeId) -> bool {
        self.log(change).has_landed()
    }

    /// Why a change came back, if it has.
    pub fn returned(&self, change: ChangeId) -> Option<&Reason> {
        if let Some(Fate::Returned(reason)) = self.fate(change) { Some(reason) } else { None }
    }

    pub fn stage(&self, change: ChangeId) -> &Stage {
        &self.run().queue.changes[&change].stage
    }
}
