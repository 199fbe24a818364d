//! What can be asked of a session's owner. Every call is safe to repeat, since a takeover makes the router repeat it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use everturn_core::decide::{
    Delivery, Publication, Reach, Reconfigure, Submission, Transacted, Transaction, Withdrawal,
};
use everturn_core::document::{Address, Document};
use everturn_core::inspect::{Dossier, Page};
use everturn_core::state::{
    Artifact, Ask, Config, Conversation, Event, NewTask, Profile, Returned, Ruling, Schedule, SchedulePlan, SignalKey,
    Standing, Verdict,
};
use everturn_core::transcript::{Entry, Message};
use everturn_core::{
    AskId, AttemptId, ConversationId, EntryId, Json, Session, SessionUid, SubmissionId, TaskId, Timestamp,
};
use everturn_journal::{SessionKey, Stored};
use serde::{Deserialize, Serialize};

use crate::executor::AttemptKey;
use crate::listing::{Filter, Position, SessionPage};
use crate::owner::Replacement;
use crate::workers::{CallReply, JobCall};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ShardCall {
    Session(SessionKey, Scope, Box<Call>),
    /// A namespace's sessions that have any.
    Having(Having, String),
    List {
        filter: Box<Filter>,
        from: Position,
        limit: usize,
    },
}

impl ShardCall {
    pub fn is_submission(&self) -> bool {
        let Self::Session(.., call) = self else { return false };
        matches!(**call, Call::SubmitAndWait(_) | Call::Command(Command::Submit(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Having {
    Asks,
    Schedules,
}

/// Which conversation calls are about, and who makes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    pub conversation: ConversationId,
    pub author: Option<String>,
}

impl Default for Scope {
    fn default() -> Self {
        Self { conversation: ConversationId::ROOT, author: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    Command(Command),
    /// Submits, then waits for one poll.
    SubmitAndWait(Submission),
    /// These wait for one poll.
    Wait(SubmissionId),
    WaitForTask(TaskId),
    WaitForNested(TaskId),
    WaitForAbort,
    Query(Query),
    /// The commits after a sequence number. With `wait`, waits one poll for some.
    Follow {
        after: u64,
        wait: bool,
        /// Which session of that name the number counts in, if the caller knows.
        uid: Option<SessionUid>,
    },
    /// A page of the commits that are retained.
    Dump {
        after: u64,
    },
    Replace(Replacement),
    Entries(EntryQuery),
    Context {
        through: Option<EntryId>,
    },
    IsOpen(SessionUid, AttemptId),
}

/// A read of live state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Query {
    Snapshot,
    Asks,
    Conversations { after: ConversationId, limit: usize },
    Document { address: Address, as_of: Option<EntryId> },
    Documents { after: Address, limit: usize },
    Artifact { name: String, version: Option<u32> },
    Profile(TaskId),
    Dossier(TaskId),
    Returned(TaskId),
    Aborted,
    Tasks { before: Option<TaskId>, limit: usize },
    Events { after: String, limit: usize },
    Schedules,
}

/// A call that may change the session. Those that start with a string have a request id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Create {
        config: Reconfigure,
        metadata: BTreeMap<String, String>,
    },
    Submit(Submission),
    Withdraw(SubmissionId),
    Resume,
    Abort(Reach),
    Configure(Reconfigure),
    Rule(SessionUid, AskId, Verdict),
    Fork(String, Option<EntryId>),
    Transact(String, Transaction),
    Publish(String, Publication),
    Spawn(String, NewTask),
    /// With whether it is to be a fresh task.
    Retry(String, TaskId, bool),
    Signal {
        task: TaskId,
        key: SignalKey,
        version: u32,
        value: Json,
    },
    Cancel(TaskId),
    Emit {
        name: String,
        payload: Json,
    },
    Retain(Option<Duration>),
    Schedule(SchedulePlan),
    Unschedule {
        name: String,
    },
    ForJob(TaskId, AttemptKey, JobCall),
}

impl Command {
    pub fn may_create(&self) -> bool {
        let is_for_a_queue = matches!(self, Self::Spawn(..) | Self::Emit { .. } | Self::Retain(_) | Self::Schedule(_));
        is_for_a_queue || matches!(self, Self::Create { .. } | Self::Submit(_))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Whether the session was created, resumed or replaced.
    Changed(bool),
    Receipt(Receipt),
    Withdrawal(Withdrawal),
    /// The session's sequence, and whether every abort handler has ended.
    Aborted((u64, bool)),
    Snapshot(Box<Snapshot>),
    /// `None` if the next commit is not retained.
    Commits(Option<(SessionUid, Vec<Stored>)>),
    Dump(Dump),
    Entries(EntryPage),
    Context(Vec<Arc<Message>>),
    IsOpen(bool),
    Sessions(SessionPage),
    Config(Box<Config>),
    Forked(ConversationId),
    Conversations(Vec<(ConversationId, Conversation)>),
    Asks((SessionUid, Vec<Ask>)),
    Having(Vec<SessionKey>),
    Ruling(Ruling),
    Transacted(Transacted),
    Document(Option<Document>),
    Documents(DocumentPage),
    Published(Artifact),
    Artifact((Artifact, Bytes)),
    Spawned((TaskId, bool)),
    Profile(Box<Profile>),
    Dossier(Box<Dossier>),
    Tasks(Page<Profile, TaskId>),
    Events(Page<Event, String>),
    Delivery(Delivery),
    Scheduled(Timestamp),
    Schedules(Vec<Schedule>),
    ForJob(CallReply),
    Nested(TaskId),
    /// `None` while the call goes on.
    Returned(Option<Box<Returned>>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dump {
    pub uid: SessionUid,
    /// The session's, which may be beyond these commits.
    pub sequence: u64,
    pub commits: Vec<Stored>,
}

/// Awaits a routed call and unwraps the one kind of reply that it has.
macro_rules! reply {
    ($kind:ident, $call:expr) => {
        $call.await.and_then(|reply| match reply {
            $crate::call::Reply::$kind(value) => Ok(value),
            _ => Err($crate::Error::Internal(concat!("it did not reply with ", stringify!($kind)).into())),
        })
    };
}
pub(crate) use reply;

/// Where a submission has got to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub id: SubmissionId,
    pub standing: Standing,
    /// The text of its answer, once it has one.
    pub answer: Option<String>,
    /// The session's sequence at the time.
    pub sequence: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub sequence: u64,
    /// The owner's name.
    pub owner: String,
    /// It holds `conversation`, even if that is parked.
    pub session: Session,
    pub conversation: ConversationId,
    /// The conversation's newest, oldest first.
    pub entries: Vec<Arc<Entry>>,
    pub has_older_entries: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct EntryQuery {
    /// Itself left out.
    pub cursor: Option<EntryId>,
    pub newest_first: bool,
    pub interrupted_only: bool,
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EntryPage {
    pub entries: Vec<Arc<Entry>>,
    pub has_more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DocumentPage {
    pub documents: Vec<Document>,
    /// What the next page comes after, if there may be one.
    pub next: Option<Address>,
}

impl Receipt {
    pub fn is_settled(&self) -> bool {
        matches!(self.standing, Standing::Settled(_))
    }
}
