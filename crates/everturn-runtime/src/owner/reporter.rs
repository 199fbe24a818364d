//! Follows one attempt on behalf of its session: polls its executor, paces its progress, and notices its loss.

use std::sync::Arc;
use std::time::Duration;

use everturn_core::effect::{Loss, News};
use everturn_core::state::Intent;
use everturn_core::{ExecutorId, NodeLife, TaskId, WorkerId};
use everturn_journal::{NodeId, PeerError};
use ractor::ActorRef;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::actor::{Message, Seat};
use super::suspects::Probation;
use crate::executor::{AttemptKey, Pace, Poll, Polled};
use crate::workers::{Order, Whereabouts, WorkerPoll};
use crate::{limits, peer};

/// Between tries at an executor that cannot be reached.
const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Reporter {
    pub seat: Arc<Seat>,
    pub actor: ActorRef<Message>,
    pub task: TaskId,
    pub attempt: AttemptKey,
    pub executor: ExecutorId,
    pub intent: Intent,
    /// The task's, so far.
    pub crashes: u32,
    pub cursor: u64,
    /// A worker's job, until it is sent.
    pub start: Option<Order>,
}

impl Reporter {
    /// Dropped when the attempt is closed.
    pub async fn run(mut self, probation: Option<Probation>) {
        let serve_probation = async {
            if let Some(probation) = probation {
                sleep(probation.time).await;
            }
            std::future::pending().await
        };
        let loss = tokio::select! {
            loss = self.relay() => loss,
            never = serve_probation => never,
        };
        if let Some(loss) = loss {
            Box::pin(self.give_up(loss)).await;
        }
    }

    /// Passes reports on, one commit at a time, until the attempt is lost or is no longer ours to follow.
    async fn relay(&mut self) -> Option<Loss> {
        let mut not_before =
            Instant::now() + if self.seat.is_watched() { Duration::ZERO } else { limits::MERGE_UNWATCHED };
        loop {
            let report = match self.poll(not_before.saturating_duration_since(Instant::now())).await {
                Some(Polled::Report(report)) => report,
                Some(Polled::Quiet) => continue,
                Some(Polled::Fenced) => return None,
                Some(Polled::Absent) => return Some(Loss::NeverStarted),
                Some(Polled::Lost(loss)) => return Some(loss),
                Some(Polled::Restarted | Polled::Detached) | None => return Some(Loss::ExecutorGone),
            };
            let (sent_at, pause) = (Instant::now(), self.pause_after(&report.news));
            let (committed, cursor) = oneshot::channel();
            self.actor
                .send_message(Message::Report {
                    task: self.task,
                    attempt: self.attempt.1,
                    report: report.into(),
                    committed,
                })
                .ok()?;
            self.cursor = cursor.await.ok()?;
            not_before = sent_at + pause;
        }
    }

    fn pause_after(&self, news: &News) -> Duration {
        let merge = if self.seat.is_watched() { self.merge_when_watched() } else { limits::MERGE_UNWATCHED };
        match news {
            News::Output { text, .. } => {
                merge.max(Duration::from_secs(text.len() as u64) / limits::OUTPUT_BYTES_PER_SECOND)
            }
            _ => merge,
        }
    }

    fn merge_when_watched(&self) -> Duration {
        let Seat { owner, key, .. } = &*self.seat;
        let to_commit = limits::MERGE_COMMITS * owner.strain.usual_commit(Instant::now());
        let to_deliver = limits::MERGE_PER_WATCHER * owner.node.feeds.watchers_of(key, self.attempt.0) as u32;
        to_commit.max(to_deliver).clamp(limits::MERGE_WATCHED, limits::MERGE_UNWATCHED)
    }

    /// `None` if the executor is dead, or has been silent for too long.
    async fn poll(&mut self, gather: Duration) -> Option<Polled> {
        let pace = Pace { cursor: self.cursor, gather, limit: limits::POLL };
        match self.executor {
            ExecutorId::Node(executor) => self.poll_node(executor, pace).await,
            ExecutorId::Worker(worker) => Box::pin(self.poll_worker(worker, pace)).await,
        }
    }

    /// Follows the worker from one gateway to another.
    async fn poll_worker(&mut self, worker: WorkerId, pace: Pace) -> Option<Polled> {
        let (node, namespace) = (&self.seat.owner.node, &self.seat.key.namespace);
        let (pace, mut give_up_at) = (Pace { limit: limits::WORKER_SILENCE, ..pace }, None);
        loop {
            let (mut changes, start) = (node.roster.changes(), self.start.take());
            let is_start = start.is_some();
            match node.roster.locate(namespace, worker) {
                Whereabouts::At(gateway, connection) => {
                    let poll = WorkerPoll { namespace: namespace.clone(), worker, attempt: self.attempt, start, pace };
                    // The news that a connection has closed may come just ahead of its last answer.
                    let moved = async {
                        node.roster.moved(namespace, connection).await;
                        sleep(PAUSE).await;
                    };
                    tokio::select! {
                        biased;
                        polled = timeout(2 * pace.limit, peer::poll_worker(node, gateway, poll)) => match polled {
                            Ok(Ok(Polled::Absent)) if is_start => {
                                node.roster.doubt(worker);
                                return Some(Polled::Absent);
                            }
                            Ok(Ok(Polled::Detached) | Err(_)) | Err(_) => node.roster.doubt(connection),
                            Ok(Ok(polled)) => return Some(polled),
                        },
                        () = moved => {}
                    }
                }
                _ if is_start => return Some(Polled::Absent),
                Whereabouts::Replaced => return None,
                Whereabouts::Unknown => {}
            }
            let give_up_at = *give_up_at.get_or_insert_with(|| Instant::now() + limits::REATTACH);
            if Instant::now() >= give_up_at {
                return None;
            }
            let _ = timeout_at(give_up_at, changes.changed()).await;
        }
    }

    async fn poll_node(&self, executor: NodeLife, pace: Pace) -> Option<Polled> {
        let (node, fence) = (&self.seat.owner.node, self.seat.owner.fence());
        let poll = |limit| Poll { executor, fence, attempt: self.attempt, pace: Pace { limit, ..pace } };
        if executor.node == node.executor.id.node {
            return Some(node.executor.poll(poll(limits::POLL)).await);
        }
        let ask = async {
            loop {
                match peer::poll(node, poll(limits::ROUND_TRIP)).await {
                    Ok(polled) => return Some(polled),
                    Err(PeerError::Dead) => return None,
                    Err(PeerError::Unreachable) => sleep(PAUSE).await,
                }
            }
        };
        tokio::select! {
            biased;
            polled = Box::pin(ask) => polled,
            () = self.silence(executor) => None,
        }
    }

    /// Resolves once a poll that starts now has gone unanswered for too long.
    async fn silence(&self, executor: NodeLife) {
        if !self.intent.is_repeatable() {
            return sleep(limits::SILENCE_UNSAFE).await;
        }
        // A node that lost its shard by falling silent has already been waited for, all through the election.
        let journal = &self.seat.owner.node.journal;
        let (peers, patience) = (journal.peers(), journal.election_timeout());
        sleep(limits::ROUND_TRIP + PAUSE).await;
        if peers.silence(NodeId(executor.node)) < patience {
            sleep(patience).await;
        }
    }

    async fn give_up(&self, loss: Loss) {
        let node = &self.seat.owner.node;
        // What runs on a worker cannot take a node down.
        let is_on_node = matches!(self.executor, ExecutorId::Node(_)) && self.intent != Intent::Hooks;
        let is_repeated = loss == Loss::ExecutorGone && self.intent.is_repeatable() && is_on_node;
        let probation = if is_repeated { node.suspects.turn_to_run(self.crashes + 1).await } else { None };
        if self.intent.is_repeatable() && matches!(self.intent, Intent::Tool { .. }) {
            // The tool may have been declared unsafe since this node last heard.
            node.catalog.sync_eventually().await;
        }
        let _ = self.actor.send_message(Message::Lost { task: self.task, attempt: self.attempt.1, loss, probation });
    }
}
