//! Sessions that take turns, in a closed or an open loop.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use futures::stream::StreamExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, Failure, Updates};
use super::model::Model;
use super::plan::{Level, Plan};
use super::tally::Tally;
use super::text;
use super::watcher::Watcher;
use crate::servers::Servers;

/// Keeps a closed loop from spinning on a cluster that fails every call.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
/// For the watchers of a session to see its last answer. One that was resynced cannot tell when it has.
const WATCHERS_PATIENCE: Duration = Duration::from_secs(10);
/// For the turns in flight when the load stops, beyond what the model takes.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Clients {
    pub tally: Mutex<Tally>,
    plan: Plan,
    model: Arc<Model>,
    connections: Vec<Connection>,
    stalling: Connection,
    /// Begins the ids of this run's sessions.
    prefix: String,
    sessions_begun: AtomicUsize,
    /// The open loop's sessions between turns.
    idle: Mutex<VecDeque<Session>>,
    in_flight: TaskTracker,
    stopping: CancellationToken,
    abandoned: CancellationToken,
}

struct Session {
    id: String,
    number: usize,
    turns_taken: u32,
    /// Of the next turn. A refused turn is sent again as it was.
    key: u64,
    watchers: JoinSet<()>,
    stalled: Vec<Updates>,
}

impl Clients {
    pub fn new(servers: &Servers, model: Arc<Model>, plan: Plan, level: Level) -> Result<Arc<Self>> {
        // In an open loop, a retry would hide a refusal and add to the rate.
        let connect = |number| Connection::new(servers, number, plan.via, matches!(level, Level::Sessions(_)));
        let connections = plan.connections.map_or(servers.addresses.len(), |count| count as usize);
        Ok(Arc::new(Self {
            tally: Mutex::default(),
            plan,
            model,
            connections: (0..connections).map(connect).collect::<Result<_>>()?,
            stalling: Connection::for_stalling(servers)?,
            prefix: format!("load-{:08x}", rand::random::<u32>()),
            sessions_begun: AtomicUsize::new(0),
            idle: Mutex::default(),
            in_flight: TaskTracker::new(),
            stopping: CancellationToken::new(),
            abandoned: CancellationToken::new(),
        }))
    }

    /// Returns once the load is at its level. Sessions begin over the length of a turn, so as not to go in step.
    pub async fn start(self: &Arc<Self>, level: Level) {
        let (began, turn) = (Instant::now(), self.model.pace.turn());
        match level {
            Level::Sessions(count) => {
                for number in 0..count {
                    if !turn.is_zero() {
                        sleep_until(began + turn * number / count).await;
                    }
                    self.spawn(self.clone().closed_loop());
                }
            }
            Level::Rate(rate) => {
                tokio::spawn(self.stopping.clone().run_until_cancelled_owned(self.clone().open_loop(rate)));
                sleep(turn).await;
            }
        }
    }

    /// Begins no more turns, and waits for those in flight. One that does not end is an error.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.in_flight.close();
        let patience = self.model.pace.turn() + PATIENCE;
        if timeout(patience, self.in_flight.wait()).await.is_err() {
            let error = format!("no answer within {patience:.0?} of the end");
            self.tally.lock().fail(self.in_flight.len() as u64, error);
        }
        self.abandoned.cancel();
        self.idle.lock().clear();
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.in_flight.spawn(self.abandoned.clone().run_until_cancelled_owned(work));
    }

    async fn closed_loop(self: Arc<Self>) {
        let mut session = None;
        while !self.stopping.is_cancelled() {
            if !self.take_turn(&mut session, Instant::now()).await {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    /// A turn is timed from when it was due, so a generator or a cluster that falls behind hides no waiting.
    async fn open_loop(self: Arc<Self>, rate: u32) {
        let began = Instant::now();
        for number in 0_u64.. {
            let due = began + Duration::from_secs_f64(number as f64 / f64::from(rate));
            // Even a sleep that is over would yield, and the turns behind this one would queue for the CPU unseen.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            if self.in_flight() >= self.plan.max_in_flight as usize {
                self.tally.lock().not_sent += 1;
                continue;
            }
            let clients = self.clone();
            self.spawn(async move {
                clients.tally.lock().generator_lag.record(due.elapsed());
                let mut session = clients.idle.lock().pop_front();
                // Boxed, so that a turn which has yet to begin takes no memory.
                Box::pin(clients.take_turn(&mut session, due)).await;
                clients.idle.lock().extend(session);
            });
        }
    }

    /// Begins a session if `slot` has none, and leaves none there after its last turn or an error.
    async fn take_turn(self: &Arc<Self>, slot: &mut Option<Session>, due: Instant) -> bool {
        let session = slot.get_or_insert_with(|| self.new_session());
        let mut outcome = self.ask(session).await;
        let answered = outcome.is_ok();
        if answered {
            self.tally.lock().answered.record(due.elapsed());
        }
        if let Some(session) = slot.take_if(|session| session.turns_taken == self.plan.turns) {
            outcome = self.end(session).await;
        }
        match outcome {
            Ok(()) => {}
            Err(Failure::Refused) => self.tally.lock().refused.record(due.elapsed()),
            Err(Failure::Failed(error)) => {
                *slot = None;
                self.tally.lock().fail(1, error);
            }
        }
        answered
    }

    fn new_session(&self) -> Session {
        let number = self.sessions_begun.fetch_add(1, Ordering::Relaxed);
        let id = format!("{}-{number}", self.prefix);
        Session { id, number, turns_taken: 0, key: rand::random(), watchers: JoinSet::new(), stalled: Vec::new() }
    }

    async fn ask(self: &Arc<Self>, session: &mut Session) -> Result<(), Failure> {
        let Session { turns_taken, key, .. } = *session;
        if turns_taken == 0 && self.plan.watchers.max(self.plan.stalled) > 0 {
            Box::pin(self.watch(session)).await?;
        }
        let answer = self.connection(session.number).run(&session.id, turns_taken, text::input(key)).await?;
        if !self.model.said(&answer, key, turns_taken) {
            return Err(Failure::Failed(anyhow!("a wrong answer to turn {} of {}", turns_taken + 1, session.id)));
        }
        (session.turns_taken, session.key) = (turns_taken + 1, rand::random());
        Ok(())
    }

    /// Returns once every watcher has its snapshot.
    async fn watch(self: &Arc<Self>, session: &mut Session) -> Result<(), Failure> {
        let Session { ref id, number, .. } = *session;
        self.connection(number).create(id).await?;
        session.stalled = try_join_all((0..self.plan.stalled).map(|_| self.stalling.watch(id))).await?;
        let open = async |watcher| {
            let mut updates = self.connection(number + watcher).watch(id).await?;
            updates.next().await.transpose().map(|_| updates)
        };
        let watchers = try_join_all((0..self.plan.watchers as usize).map(open)).await?;
        session.watchers = watchers.into_iter().map(|updates| self.clone().follow(updates)).collect();
        Ok(())
    }

    async fn follow(self: Arc<Self>, mut updates: Updates) {
        let mut watcher = Watcher::default();
        while watcher.runs_ended < self.plan.turns {
            let seen = match updates.next().await {
                Some(Ok(update)) => watcher.see(update, &mut self.tally.lock()),
                Some(Err(Failure::Failed(error))) => Err(error),
                Some(Err(Failure::Refused)) | None => Err(anyhow!("a watch was cut off")),
            };
            if let Err(error) = seen {
                return self.tally.lock().fail(1, error);
            }
        }
    }

    async fn end(&self, session: Session) -> Result<(), Failure> {
        let _ = timeout(WATCHERS_PATIENCE, session.watchers.join_all()).await;
        if self.plan.delete { self.connection(session.number).delete(&session.id).await } else { Ok(()) }
    }

    fn connection(&self, number: usize) -> &Connection {
        &self.connections[number % self.connections.len()]
    }
}
