//! The ractor actor of one session: its mailbox, and what it does when the session fails.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use everturn_core::effect::{Loss, Report};
use everturn_core::state::{Awaited, Outcome};
use everturn_core::stored::{Status, Summary, decode};
use everturn_core::{AttemptId, Refusal, SessionUid, TaskId};
use everturn_journal::SessionKey;
use futures::FutureExt;
use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::live::Live;
use super::replace::Replacement;
use super::serve::Answer;
use super::suspects::Probation;
use super::{Owner, log};
use crate::call::{Command, Scope};
use crate::error::Unserved;
use crate::{Error, limits};

type Reader = Box<dyn FnOnce(Result<&Live, Unserved>) + Send>;
pub(super) type Responder<T> = oneshot::Sender<Result<T, Unserved>>;

pub(super) enum Message {
    Command(Scope, Box<Command>, Responder<Answer>),
    Replace(Replacement, Responder<bool>),
    /// Sees committed state only.
    Read(Reader),
    /// Answered after the commit with the attempt's cursor, unless the attempt is closed.
    Report {
        task: TaskId,
        attempt: AttemptId,
        report: Box<Report>,
        committed: oneshot::Sender<u64>,
    },
    Lost {
        task: TaskId,
        attempt: AttemptId,
        loss: Loss,
        probation: Option<Probation>,
    },
    /// The task that a workflow waits for has ended, or cannot be found.
    Awaited {
        task: TaskId,
        awaited: Awaited,
        outcome: Result<Outcome, String>,
    },
    /// Commits the reports and commands that came before it.
    Flush,
    /// Loads the session if need be, and wakes its due tasks.
    Tick,
    Unload,
}

/// Where an actor sits: what it shares with its tasks and its callers.
pub(super) struct Seat {
    pub owner: Arc<Owner>,
    pub key: SessionKey,
    pub commits: watch::Sender<Latest>,
    /// The last sequence at which this actor settled a submission.
    pub settlements: watch::Sender<u64>,
    /// The actor has gone with its session.
    pub deleted: CancellationToken,
    followed_at: Mutex<Option<Instant>>,
    rest: Mutex<Option<Rest>>,
}

/// The last commit that an actor made.
#[derive(Clone, Default)]
pub(super) struct Latest {
    pub sequence: u64,
    pub uid: SessionUid,
    /// Unless they are large.
    pub records: Option<Bytes>,
}

/// A session with nothing running.
#[derive(Clone, Copy)]
pub(super) struct Rest {
    pub since: Instant,
    /// Roughly what unloading it would free.
    pub bytes: usize,
}

impl Seat {
    fn is_retired(&self) -> bool {
        self.deleted.is_cancelled() || self.owner.retired.is_cancelled() || self.owner.tenure.is_over()
    }
    /// A feed is waiting, or is between two polls.
    pub fn is_watched(&self) -> bool {
        !self.commits.is_closed() || self.followed_at.lock().is_some_and(|at| at.elapsed() < limits::POLL)
    }
}

pub(super) struct Handle {
    actor: ActorRef<Message>,
    pub seat: Arc<Seat>,
    calls: Semaphore,
    asked_to_load: AtomicBool,
}

impl Handle {
    pub fn spawn(owner: Arc<Owner>, key: SessionKey) -> Self {
        let (commits, settlements) = (watch::Sender::default(), watch::Sender::new(0));
        let (deleted, rest) =
            (CancellationToken::new(), Mutex::new(Some(Rest { since: Instant::now(), bytes: Live::BASE_BYTES })));
        let seat = Arc::new(Seat { owner, key, commits, settlements, deleted, followed_at: Mutex::default(), rest });
        let (actor, _) = ActorRuntime::spawn_instant(None, SessionActor, seat.clone())
            .expect("only a named actor can fail to spawn");
        Self { actor, seat, calls: Semaphore::new(limits::SESSION_CALLS), asked_to_load: AtomicBool::new(false) }
    }

    /// Once is enough: a loaded session keeps its own timer, and reloads itself after a fault.
    pub fn load(&self) {
        if !self.asked_to_load.swap(true, Ordering::Relaxed) {
            let _ = self.actor.send_message(Message::Tick);
        }
    }

    pub async fn replace(&self, replacement: Replacement) -> Result<bool, Unserved> {
        self.ask(|responder| Message::Replace(replacement, responder)).await
    }

    pub async fn command(&self, scope: Scope, command: Command) -> Result<Answer, Unserved> {
        self.ask(|responder| Message::Command(scope, Box::new(command), responder)).await
    }

    pub async fn read<T: Send + 'static>(&self, read: impl FnOnce(&Live) -> T + Send + 'static) -> Result<T, Unserved> {
        self.ask(|responder| Message::Read(Box::new(|live| drop(responder.send(live.map(read)))))).await
    }

    async fn ask<T>(&self, message: impl FnOnce(Responder<T>) -> Message) -> Result<T, Unserved> {
        let _permit =
            self.calls.try_acquire().map_err(|_| Error::Overloaded("calls to this session at once".into()))?;
        let (responder, response) = oneshot::channel();
        self.actor.send_message(message(responder)).map_err(|_| Unserved::NotOwner)?;
        match response.await {
            Ok(result) => result,
            Err(_) if self.seat.is_retired() => Err(Unserved::NotOwner),
            Err(_) => Err(Error::Internal("the session hit a bug; the owner's log has the details".into()).into()),
        }
    }

    pub fn follow(&self) -> watch::Receiver<Latest> {
        *self.seat.followed_at.lock() = Some(Instant::now());
        self.seat.commits.subscribe()
    }

    pub fn settlements(&self) -> watch::Receiver<u64> {
        self.seat.settlements.subscribe()
    }

    pub fn rest(&self) -> Option<Rest> {
        *self.seat.rest.lock()
    }

    pub fn ask_to_unload(&self) {
        let _ = self.actor.send_message(Message::Unload);
    }

    pub fn kill(&self) {
        self.actor.kill();
    }
}

struct SessionActor;

struct State {
    seat: Arc<Seat>,
    /// Taken out while a message is handled, so that any failure leaves the session to be loaded afresh.
    live: Option<Box<Live>>,
    faults: Vec<Instant>,
}

impl Actor for SessionActor {
    type Msg = Message;
    type State = State;
    type Arguments = Arc<Seat>;

    async fn pre_start(&self, _: ActorRef<Message>, seat: Arc<Seat>) -> Result<State, ActorProcessingErr> {
        Ok(State { seat, live: None, faults: Vec::new() })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        if let Message::Unload = message {
            if state.seat.rest.lock().is_some() && state.seat.owner.forget(&state.seat.key, false) {
                myself.stop(None);
            }
            return Ok(());
        }
        // A sleeping session's timer rings every few seconds, which must not keep it in memory.
        let rested_since = state.seat.rest.lock().filter(|_| matches!(message, Message::Tick)).map(|rest| rest.since);
        let handled = AssertUnwindSafe(state.handle(&myself, message)).catch_unwind().await;
        match handled.unwrap_or_else(|panic| Err(Error::Internal(describe(&*panic)).into())) {
            Ok(())
            | Err(Unserved::NotOwner | Unserved::Failed(Error::Stopped(_) | Error::Refused(Refusal::Exists))) => {}
            Err(Unserved::Failed(fault)) => drop(state.recover(&myself, &fault).await),
        }
        let bytes = state.live.as_ref().map_or(Some(Live::BASE_BYTES), |live| live.bytes_at_rest());
        *state.seat.rest.lock() = bytes.map(|bytes| Rest { since: rested_since.unwrap_or_else(Instant::now), bytes });
        Ok(())
    }
}

impl State {
    async fn handle(&mut self, myself: &ActorRef<Message>, message: Message) -> Result<(), Unserved> {
        if let Message::Replace(replacement, responder) = message {
            let _ = responder.send(Box::pin(self.replace(myself, replacement)).await);
            return Ok(());
        }
        let mut live = match self.live.take() {
            Some(live) => live,
            None => match Box::pin(self.load(myself, message.is_abort())).await {
                Ok(live) => live,
                Err(error) => return Err(message.fail(error)),
            },
        };
        live.handle(message).await?;
        self.live = Some(live);
        Ok(())
    }

    async fn replace(&mut self, myself: &ActorRef<Message>, replacement: Replacement) -> Result<bool, Unserved> {
        let deletes = matches!(replacement, Replacement::Delete { .. });
        let changed = replacement.make(&self.seat).await?;
        self.seat.owner.note_asks(&self.seat.key)?;
        let replaced = self.live.take_if(|_| changed);
        if changed && deletes {
            replaced.into_iter().for_each(|live| live.abandon());
            // A later session of this name gets an actor of its own, and none of this one's waiters.
            self.seat.owner.forget(&self.seat.key, true);
            self.seat.deleted.cancel();
            myself.stop(None);
        }
        Ok(changed)
    }

    async fn load(&self, myself: &ActorRef<Message>, even_if_stopped: bool) -> Result<Box<Live>, Unserved> {
        let Seat { owner, key, .. } = &*self.seat;
        let mut _turn = None;
        if let Some(head) = owner.tenure.head(key)? {
            let mut summary: Summary = decode(&head.summary)?;
            if summary.status == Status::Importing {
                return Err(Refusal::Exists.into());
            } else if let Status::Stopped { reason } = summary.status {
                if !even_if_stopped {
                    return Err(Error::Stopped(reason).into());
                }
            } else if log::is_running(&head) {
                // Counted first, so that a session which kills the node as it loads cannot do so for ever.
                summary.crashes += 1;
                if summary.crashes > limits::LOAD_CRASHES {
                    return Err(self.stop("its owner kept dying while loading it".into()).await?.into());
                }
                _turn = owner.node.suspects.turn_to_load(summary.crashes).await;
                log::amend(&owner.tenure, key, &head, &summary, head.due_at).await?;
            }
        }
        Live::resume(self.seat.clone(), myself.clone()).await
    }

    /// Open work is resumed from the journal, unless it keeps failing.
    async fn recover(&mut self, myself: &ActorRef<Message>, fault: &Error) -> Result<(), Unserved> {
        let Seat { owner, key, .. } = &*self.seat;
        tracing::error!(session = ?key.id, %fault, "a session failed");
        if owner.tenure.head(key)?.is_none_or(|head| head.due_at.is_none()) {
            return Ok(());
        }
        self.faults.retain(|at| at.elapsed() < limits::FAULT_WINDOW);
        self.faults.push(Instant::now());
        if self.faults.len() >= limits::FAULTS {
            self.stop(format!("it kept failing ({fault})")).await?;
        } else {
            let _ = myself.send_message(Message::Tick);
        }
        Ok(())
    }

    /// Takes the session out of the open-work index. Returns the error that its callers get from now on.
    async fn stop(&self, reason: String) -> Result<Error, Unserved> {
        let Seat { owner, key, .. } = &*self.seat;
        if let Some(head) = owner.tenure.head(key)? {
            let status = Status::Stopped { reason: reason.clone() };
            let summary = Summary { status, crashes: 0, ..decode(&head.summary).unwrap_or_default() };
            log::amend(&owner.tenure, key, &head, &summary, None).await?;
        }
        tracing::error!(session = ?key.id, reason, "stopped a session");
        Ok(Error::Stopped(reason))
    }
}

impl Message {
    fn is_abort(&self) -> bool {
        matches!(self, Self::Command(_, command, _) if matches!(**command, Command::Abort(_)))
    }

    /// Tells the caller, if there is one.
    fn fail(self, error: Unserved) -> Unserved {
        match self {
            Self::Command(.., responder) => drop(responder.send(Err(error.clone()))),
            Self::Read(read) => read(Err(error.clone())),
            _ => {}
        }
        error
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic").into()
}
