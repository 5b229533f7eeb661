//! Everything that can be asked of the ledger, and what it answers. These types are stored.

use serde::{Deserialize, Serialize};

use crate::{
    queue::{Finding, Job, Landing, Submission},
    run::{Beat, Overlap},
    *,
};

/// One entry of the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// Absent where repeating the command does no harm.
    pub request: Option<RequestId>,
    pub op: Op,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    /// Adds a node to the cluster's address book, or updates it.
    Register {
        id: NodeId,
        node: Node,
    },
    Forget {
        id: NodeId,
    },
    Create {
        run: RunId,
        spec: Box<Spec>,
        main: Oid,
        home: NodeId,
    },
    Remove {
        run: RunId,
    },
    Run {
        run: RunId,
        op: RunOp,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RunOp {
    /// What a member does with a tool or with git.
    Act {
        by: Caller,
        act: Act,
    },
    /// What the owner does with the command line.
    Control(Control),
    /// A node's sign of life, with its chatty facts.
    Beat(Beat),
    /// What the planners decided. A step that no longer fits the state is dropped.
    Steps(Vec<Step>),
    /// A runner's result.
    Checked {
        attempt: AttemptId,
        finding: Finding,
    },
    Land(Landing),
    /// The commit that undoes a landing which broke the full suite, if one could be made.
    Revert {
        culprit: ChangeId,
        commit: Option<Oid>,
        paths: Vec<String>,
    },
    /// Something a node wants a member to know.
    Tell {
        to: Name,
        notice: Notice,
    },
    /// A node that has a caller to answer takes over its inbox from a node that is out of reach.
    Adopt {
        name: Name,
        node: NodeId,
    },
}

/// Who acts. A superseded incarnation is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub name: Name,
    pub incarnation: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Act {
    /// `refutes` names the note and its author.
    Note {
        kind: NoteKind,
        text: String,
        detail: String,
        refutes: Option<(NoteId, Name)>,
    },
    Claim {
        scope: String,
        paths: Vec<String>,
        issue: Option<IssueId>,
    },
    Release {
        claim: NoteId,
        to: Option<Name>,
    },
    /// `reply_to` names the message and its sender.
    Send {
        to: String,
        text: String,
        reply_to: Option<(MessageId, Name)>,
    },
    Subscribe {
        channel: String,
        join: bool,
    },
    OpenIssue {
        title: String,
        body: String,
        labels: Vec<String>,
    },
    UpdateIssue {
        issue: IssueId,
        comment: String,
        labels: Option<Vec<String>>,
        close: bool,
    },
    Push(Vec<RefUpdate>),
    Submit(Submission),
    Withdraw {
        change: ChangeId,
    },
    Review {
        change: ChangeId,
        verdict: Verdict,
        comment: String,
    },
    /// `read` is the last letter that the caller has been shown.
    Done {
        reason: String,
        read: u64,
    },
}

/// A branch's move. `None` stands for a branch that does not exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefUpdate {
    pub name: String,
    pub old: Option<Oid>,
    pub new: Option<Oid>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Control {
    Pause(run::Pause),
    /// Goes on, with this much added to the run's budget and to each worker's.
    Resume {
        run: Budget,
        worker: Budget,
    },
    /// Lets the queue drain and ends the run. Asked twice, ends it at once.
    Finish,
    Scale(u32),
    /// Makes a guest, or gives an existing one a new token.
    Invite {
        name: Name,
        home: NodeId,
    },
    /// Ends a guest's token. Its queued changes go on.
    Revoke {
        name: Name,
    },
}

/// One decision of a planner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Starts or moves a member.
    Place {
        name: Name,
        node: NodeId,
    },
    /// Takes a node's members and checks from it. `beat` is the last one heard.
    Lose {
        node: NodeId,
        beat: u64,
    },
    ExpireClaims {
        holder: Name,
    },
    /// Holds a worker to its own budget.
    Ration {
        name: Name,
    },
    EndTurn {
        path: String,
    },
    Remind(run::Reminder),
    /// Ends the run if the team is still done.
    Conclude,
    /// Stops the workers, lets the queue drain and pauses.
    Drain(run::Pause),
    /// Leaves the draining phase if the queue is still idle.
    Stop,
    Check {
        node: NodeId,
        job: Job,
    },
    /// Passes a review that no peer has settled to the owner.
    AskOwner {
        change: ChangeId,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Ok,
    Note(NoteId),
    /// `label` and `holder` are the winner's.
    Claim {
        granted: bool,
        label: NoteId,
        holder: Name,
        overlaps: Vec<Overlap>,
    },
    /// `letter` is the recipient's sequence number of a direct message.
    Sent {
        message: MessageId,
        letter: Option<u64>,
    },
    Issue(IssueId),
    Change(ChangeId),
    Parked(bool),
    Incarnation(u32),
    /// What the node may spend before its next beat.
    Grant(Amount),
}
