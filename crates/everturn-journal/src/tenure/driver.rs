//! Beginning a tenure, serving its queues, and deciding when it is over.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Epoch, Proposal, Shared, Tenure};
use crate::raft::{Batch, Group, Leadership, MAX_BATCH_BYTES, Refused};
use crate::storage::state::Outcome;
use crate::{Meter, ShardId};

/// Past this many waiting requests, callers wait to enqueue theirs.
const QUEUE_LENGTH: usize = 4096;

/// openraft refuses work while its lease has run out, which a busy machine can cause.
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// A tenure ends after this many checks without a word from the quorum. Counting checks rather
/// than time forgives a stall of our own.
const MAX_SILENT_CHECKS: u32 = 8;

/// A round costs every replica a sync, however little it carries. So when many sessions are
/// writing, rounds are spaced by this much for each, and carry more.
const SPACING_PER_WRITER: Duration = Duration::from_micros(500);
const MAX_SPACING: Duration = Duration::from_millis(6);

/// Below this many writers there is little to gain, and nobody is delayed.
const CROWD: usize = 4;

type Metering = Arc<OnceLock<Arc<dyn Meter>>>;

/// A shard's tenures on this node, one after another.
pub struct Tenures {
    shard: ShardId,
    pub group: Arc<Group>,
    /// How many there have been. Locked for as long as one can still propose.
    count: Arc<Mutex<u64>>,
    queue: parking_lot::Mutex<Option<mpsc::WeakSender<Proposal>>>,
    meter: Metering,
}

impl Tenures {
    pub fn new(shard: ShardId, group: Arc<Group>, meter: Metering) -> Self {
        Self { shard, group, count: Arc::default(), queue: Default::default(), meter }
    }

    /// Commits that wait for the next round.
    pub fn queued(&self) -> usize {
        let queue = self.queue.lock().as_ref().and_then(mpsc::WeakSender::upgrade);
        queue.filter(|queue| !queue.is_closed()).map_or(0, |queue| QUEUE_LENGTH - queue.capacity())
    }

    pub async fn next(&self) -> Tenure {
        let mut count = self.count.clone().lock_owned().await;
        let term = self.lead().await;
        *count += 1;
        let (proposals, mut proposed) = mpsc::channel(QUEUE_LENGTH);
        let (confirmations, mut unconfirmed) = mpsc::channel(QUEUE_LENGTH);
        *self.queue.lock() = Some(proposals.downgrade());
        if let Some(meter) = self.meter.get() {
            meter.tenure_started(self.shard);
        }
        let tasks = &self.group.transport.tasks;
        let over = tasks.token().child_token();
        let epoch = Epoch { term: term.number, tenure: *count };
        let ending = over.clone().drop_guard();
        tasks.spawn(async move {
            tokio::select! {
                biased;
                () = term.deposed() => {}
                () = term.cut_off() => {}
                _ = term.serve_proposals(&mut proposed) => {}
                _ = term.serve_confirmations(&mut unconfirmed) => {}
            }
            drop((ending, count));
        });
        let (shard, state) = (self.shard, self.group.state.clone());
        Tenure(Arc::new(Shared { shard, epoch, state, proposals, confirmations, over }))
    }

    /// Waits until this node leads and an empty proposal has been applied. That follows whatever
    /// earlier tenures proposed, so each of their commits has landed by now or never will.
    async fn lead(&self) -> Term {
        let (me, mut changes) = (self.group.transport.node, self.group.leaderships());
        loop {
            let Leadership { term, leader } = *changes.borrow_and_update();
            let term = Term { number: term, shard: self.shard, group: self.group.clone(), meter: self.meter.clone() };
            let barrier = async {
                let passed = leader == Some(me) && term.propose(Batch::default()).await.is_some();
                if !passed {
                    pending::<()>().await;
                }
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = barrier => return term,
            }
        }
    }
}

/// A term in which this node leads.
struct Term {
    number: u64,
    shard: ShardId,
    group: Arc<Group>,
    meter: Metering,
}

impl Term {
    async fn deposed(&self) {
        let ours = Leadership { term: self.number, leader: Some(self.group.transport.node) };
        let _ = self.group.leaderships().wait_for(|now| *now != ours).await;
    }

    /// openraft's leader never steps down by itself. This takes about as long as the others need
    /// to elect a new one.
    async fn cut_off(&self) {
        let (mut last_heard, mut silent_checks) = (None, 0);
        while silent_checks < MAX_SILENT_CHECKS {
            self.group.transport.tick(self.group.transport.settings.election_max / 3).await;
            let (heard, alone) = self
                .group
                .metrics(|now| (now.last_quorum_acked, now.membership_config.voter_ids().all(|voter| voter == now.id)));
            silent_checks = if alone || heard != last_heard { 0 } else { silent_checks + 1 };
            last_heard = heard;
        }
    }

    /// Keeps one proposal in flight, made of every command that waited meanwhile.
    async fn serve_proposals(&self, queue: &mut mpsc::Receiver<Proposal>) -> Option<()> {
        let mut held_over = None;
        loop {
            let first = match held_over.take() {
                Some(proposal) => proposal,
                None => queue.recv().await?,
            };
            let started = Instant::now();
            let (mut commands, mut waiting) = (Vec::from(first.command.0), vec![first.applied]);
            while let Ok(next) = queue.try_recv() {
                if commands.len() + next.command.0.len() > MAX_BATCH_BYTES {
                    held_over = Some(next);
                    break;
                }
                commands.extend_from_slice(&next.command.0);
                waiting.push(next.applied);
            }
            let outcomes = self.propose(Batch(commands.into())).await?;
            if let Some(meter) = self.meter.get() {
                meter.commit_round(self.shard, waiting.len(), started.elapsed());
            }
            let writers = waiting.len() + queue.len();
            for (applied, outcome) in waiting.into_iter().zip(outcomes) {
                let _ = applied.send(outcome);
            }
            if writers >= CROWD && held_over.is_none() {
                sleep_until(started + MAX_SPACING.min(SPACING_PER_WRITER * writers as u32)).await;
            }
        }
    }

    async fn serve_confirmations(&self, queue: &mut mpsc::Receiver<oneshot::Sender<()>>) -> Option<()> {
        let mut waiting = Vec::new();
        while queue.recv_many(&mut waiting, QUEUE_LENGTH).await > 0 {
            loop {
                match self.group.confirm().await {
                    Some((term, _)) if term == self.number => break,
                    Some(_) => return None,
                    None => sleep(RETRY_PAUSE).await,
                }
            }
            for confirmed in waiting.drain(..) {
                let _ = confirmed.send(());
            }
        }
        None
    }

    /// `None` if the outcome is unknown.
    async fn propose(&self, batch: Batch) -> Option<Vec<Outcome>> {
        loop {
            match self.group.propose(batch.clone(), self.number).await {
                Ok(outcomes) => return Some(outcomes),
                Err(Refused::NotAppended) => sleep(RETRY_PAUSE).await,
                Err(Refused::Unknown) => return None,
            }
        }
    }
}
