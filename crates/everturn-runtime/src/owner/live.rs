//! A loaded session: decide, commit, and only then act.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use everturn_core::decide::Decision;
use everturn_core::record::{Change, Commit, TaskChange};
use everturn_core::{AttemptId, Env, Refusal, Session, SessionUid, Step, TaskId, Timestamp};
use everturn_journal::{Dropped, Write};
use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::actor::{Latest, Message, Responder, Seat};
use super::command::Decided;
use super::dispatch::Dispatcher;
use super::history::History;
use super::log::Log;
use super::serve::Answer;
use super::shed;
use crate::call::{Command, Reply, Scope};
use crate::error::Unserved;
use crate::limits;
use crate::workers::Staff;

/// A timer looks at the wall clock again after this long, in case that has been set meanwhile.
const LONGEST_TIMER: Duration = Duration::from_secs(10);

pub(super) struct Live {
    /// Ahead of the journal by `step`.
    pub session: Session,
    step: Step,
    /// Reporters that wait for `step` to be committed.
    reporters: Vec<(AttemptId, oneshot::Sender<u64>)>,
    /// Callers that do too.
    callers: Vec<(Result<Decided, Refusal>, Responder<Answer>)>,
    /// Of `step`.
    author: Option<String>,
    dropped: Option<Dropped>,
    /// Whether it waited for a person at its last commit.
    asked: bool,
    /// Each is dropped when its task ends.
    endings: Mutex<BTreeMap<TaskId, watch::Sender<()>>>,
    staff: Staff,
    log: Log,
    dispatcher: Dispatcher,
    timer: Option<(Timestamp, AbortOnDropHandle<()>)>,
    fresh_uid: SessionUid,
    pub seat: Arc<Seat>,
    actor: ActorRef<Message>,
}

impl Live {
    /// What an actor costs before it holds anything.
    pub const BASE_BYTES: usize = 32 << 10;

    /// Loads the session and attaches to its open attempts, wherever they are.
    pub async fn resume(seat: Arc<Seat>, actor: ActorRef<Message>) -> Result<Box<Self>, Unserved> {
        let (log, session) = Log::load(&seat.owner.tenure, &seat.key)?;
        let mailbox = actor.clone();
        let tick = move || drop(mailbox.send_message(Message::Tick));
        let mut live = Box::new(Self {
            dispatcher: Dispatcher::new(seat.clone(), actor.clone(), &session),
            asked: !session.asks.is_empty(),
            session,
            step: Step::default(),
            reporters: Vec::new(),
            callers: Vec::new(),
            author: None,
            dropped: None,
            endings: Mutex::default(),
            staff: Staff::new(seat.owner.node.roster.clone(), seat.key.namespace.clone(), tick),
            log,
            timer: None,
            fresh_uid: seat.owner.node.random_uid(),
            seat,
            actor,
        });
        if live.session.has_runnable_work() {
            let owner = live.seat.owner.node.journal.name().to_owned();
            live.decide(|decision| decision.take_over(&owner));
            live.commit().await?;
            live.dispatcher.attach(&live.session);
            live.seat.owner.node.observer.get().inspect(|observer| observer.taken_over(&live.seat.key));
            live.decide(|decision| decision.tick());
            live.commit().await?;
        }
        live.set_timer();
        Ok(live)
    }

    pub fn sequence(&self) -> u64 {
        self.log.sequence
    }

    /// `None` while anything runs or is about to.
    pub fn bytes_at_rest(&self) -> Option<usize> {
        let is_at_rest = self.step.records.is_empty() && self.callers.is_empty() && !self.session.has_runnable_work();
        is_at_rest.then(|| Self::BASE_BYTES + self.dispatcher.context_bytes())
    }

    /// Fails when the task ends, or the session is unloaded. `None` if it is not live.
    pub fn ending(&self, task: TaskId) -> Option<watch::Receiver<()>> {
        self.session.tasks.contains_key(&task).then(|| self.endings.lock().entry(task).or_default().subscribe())
    }

    /// Stops the attempts of a session that has been deleted.
    pub fn abandon(mut self) {
        self.dispatcher.release_all(&self.session);
    }

    /// After an error the session is ahead of its journal, and must be dropped.
    pub async fn handle(&mut self, message: Message) -> Result<(), Unserved> {
        let author = if let Message::Command(scope, ..) = &message { scope.author.clone() } else { None };
        if self.author != author {
            self.commit().await?;
            self.author = author;
        }
        let has_rung = matches!(message, Message::Tick);
        match message {
            Message::Report { task, attempt, report, committed } => {
                let is_alone = self.dispatcher.attempts() <= 1 || report.news.may_be_large();
                // A refused report still learns the attempt's cursor.
                let _ = self.decide(|decision| decision.report(task, attempt, *report));
                self.reporters.push((attempt, committed));
                if !is_alone && self.share_commit() {
                    return Ok(());
                }
            }
            Message::Command(scope, command, responder) => {
                let shares_commit = command.shares_commit();
                if !shares_commit {
                    self.commit().await?;
                }
                if let Command::Submit(submission) = &*command
                    && let Err(overloaded) = self.seat.owner.check_capacity(&self.seat.key, &scope, submission)
                {
                    let _ = responder.send(Err(overloaded));
                    return Ok(());
                }
                let uid = self.session.uid;
                let decided = self.decide_in(&scope, |decision| command.decide(decision, uid));
                self.callers.push((decided, responder));
                if shares_commit && self.share_commit() {
                    return Ok(());
                }
            }
            Message::Awaited { task, awaited, outcome } => self.decide(|it| it.resolve_wait(task, &awaited, outcome)),
            Message::Read(read) => {
                self.commit().await?;
                read(Ok(self));
            }
            Message::Lost { task, attempt, loss, probation } => {
                if self.decide(|decision| decision.lose(task, attempt, loss)).is_ok() {
                    tracing::info!(session = ?self.seat.key.id, %attempt, ?loss, "gave up an attempt");
                    self.dispatcher.probation = probation;
                }
            }
            Message::Tick => {
                self.timer = None;
                self.shed().await?;
                self.decide(|decision| decision.tick());
            }
            Message::Flush | Message::Unload | Message::Replace(..) => {}
        }
        self.commit().await?;
        // Otherwise only a commit moves the deadline, and finding it walks all tasks.
        if has_rung && self.timer.is_none() {
            self.set_timer();
        }
        Ok(())
    }

    /// One step towards dropping a queue's expired commits. The timer brings the next.
    async fn shed(&mut self) -> Result<(), Unserved> {
        if self.session.held || self.session.shed_at().is_none_or(|at| at > self.seat.owner.node.now()) {
            return Ok(());
        }
        self.commit().await?;
        let (sequence, doomed) = (self.sequence() + 1, self.session.shedding.doomed.clone());
        if doomed.is_empty() {
            self.decide(|decision| decision.shed(sequence));
        } else {
            let dropped = shed::newest(&self.seat, doomed)?;
            self.decide(|decision| decision.dropped(dropped.sequences.start));
            self.dropped = Some(dropped);
        }
        self.commit().await
    }

    /// Whether the commit can wait for a flush, which goes behind the messages that are in the mailbox already.
    fn share_commit(&self) -> bool {
        if self.reporters.len() + self.callers.len() == 1 {
            let _ = self.actor.send_message(Message::Flush);
        }
        self.reporters.len() < limits::REPORTS_PER_COMMIT && self.callers.len() < limits::COMMANDS_PER_COMMIT
    }

    fn reply(&self, decided: Decided) -> Result<Reply, Refusal> {
        match decided {
            Decided::Reply(reply) => Ok(*reply),
            Decided::Submitted(id) => self.receipt(id).map(Reply::Receipt),
            Decided::Aborted => {
                Ok(Reply::Aborted((self.sequence(), self.session.tasks.values().all(|it| !it.aborting))))
            }
        }
    }

    fn decide<T>(&mut self, rule: impl FnOnce(Decision) -> T) -> T {
        self.decide_in(&Scope::default(), rule)
    }

    fn decide_in<T>(&mut self, scope: &Scope, rule: impl FnOnce(Decision) -> T) -> T {
        let node = &self.seat.owner.node;
        self.staff.begin();
        let (catalog, archive) = (&node.catalog.of(&self.seat.key.namespace), &self.seat.history());
        let env = Env {
            now: node.now(),
            executor: node.executor.open(),
            workers: &self.staff,
            namespace: &self.seat.key.namespace,
            conversation: scope.conversation,
            author: scope.author.as_deref(),
            fresh_uid: self.fresh_uid,
            catalog,
            archive,
        };
        rule(self.session.decide(env, &mut self.step))
    }

    async fn commit(&mut self) -> Result<(), Unserved> {
        let current = !self.step.records.is_empty();
        if current {
            let Step { records, effects, finished } = std::mem::take(&mut self.step);
            let Seat { owner, key, commits, settlements, .. } = &*self.seat;
            let commit = Commit { at: owner.node.now(), records, author: self.author.clone() };
            self.dispatcher.announce(&self.session, &effects);
            let write = Write { dropped: self.dropped.take(), ..self.log.next(&self.session, &commit) };
            let kept = (write.records.len() <= limits::KEPT_COMMIT_BYTES).then(|| write.records.clone());
            let began = Instant::now();
            owner.tenure.commit(key, write).await?;
            owner.strain.note_commit(began, Instant::now());

            let asks = !self.session.asks.is_empty();
            if std::mem::replace(&mut self.asked, asks) || asks {
                owner.note_asks(key)?;
            }
            commits.send_replace(Latest { sequence: self.log.sequence, uid: self.session.uid, records: kept });
            if commit.changes().any(|change| matches!(change, Change::Settled { .. })) {
                settlements.send_replace(self.log.sequence);
            }
            for change in commit.changes() {
                if let Change::Task { id, change: TaskChange::Ended(_), .. } = change {
                    self.endings.get_mut().remove(id);
                }
            }
            if let Some(observer) = owner.node.observer.get() {
                finished.iter().for_each(|finished| observer.finished(key, self.session.uid, finished));
            }
            self.dispatcher.carry_out(&self.session, &commit, effects)?;
            self.set_timer();
        }
        self.staff.settle();
        for (decided, responder) in std::mem::take(&mut self.callers) {
            let reply = decided.and_then(|decided| self.reply(decided));
            let _ = responder.send(reply.map(|reply| Answer { reply, current }).map_err(Unserved::from));
        }
        for (attempt, reporter) in self.reporters.drain(..) {
            if let Some((_, open)) = self.session.open_attempts().find(|(_, open)| open.id == attempt) {
                let _ = reporter.send(open.cursor);
            }
        }
        Ok(())
    }

    fn set_timer(&mut self) {
        let deadline = self.session.next_deadline();
        if deadline == self.timer.as_ref().map(|(at, _)| *at) {
            return;
        }
        self.timer = deadline.map(|at| {
            let wait = self.seat.owner.node.now().until(at).min(LONGEST_TIMER);
            let actor = self.actor.clone();
            let ring = async move {
                tokio::time::sleep(wait).await;
                let _ = actor.send_message(Message::Tick);
            };
            (at, AbortOnDropHandle::new(tokio::spawn(ring)))
        });
    }
}

impl Seat {
    pub fn history(&self) -> History<'_> {
        History { tenure: &self.owner.tenure, session: &self.key }
    }
}
