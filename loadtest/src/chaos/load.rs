//! Runs the checker's workload on real sockets, and counts what a planned change must not cause.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use everturn_checker::{Action, CallError, Cluster, Options, Via, Workload};
use everturn_client::v1::{
    Commit, EmitEventRequest, Entry, ListEntriesRequest, Outcome, Snapshot, SpawnTaskRequest, Stop, Submission,
    SubmitRequest, WatchResponse, Withdrawal,
};
use everturn_client::{Client, ErrorReason, Session, Spawn};
use everturn_scripted::Scripted;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use crate::servers::Servers;

/// For a whole cluster to do a little work, even on a machine that is very busy.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(50);

pub struct Load {
    pub workload: Workload,
    pub sdk: Arc<Sdk>,
    scripted: Scripted,
    sessions: usize,
}

/// What clients and tools suffered, short of a broken promise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Disruption {
    /// The SDK gave up.
    pub failed_calls: u64,
    /// Model responses that were cut off, in sessions where no client aborted anything.
    pub interrupted_requests: u64,
    /// Unsafe calls that were reported interrupted or held, and safe ones that were run again.
    pub interrupted_tool_calls: u64,
}

impl Load {
    /// Starts the scripted model and tools.
    pub async fn serve(options: Options, listen: SocketAddr) -> Result<Self> {
        let (sessions, workload) = (options.clients, Workload::new(options));
        let (model, tools) = (workload.clone(), workload.clone());
        let scripted = Scripted::start_on(listen, move |asked| model.model(asked), move |asked| tools.tool(asked));
        let scripted =
            scripted.await.with_context(|| format!("cannot listen on {listen}; change --provider-listen"))?;
        Ok(Self { workload, sdk: Arc::default(), scripted, sessions })
    }

    /// The `everturn.toml` for nodes that reach the model and tools at `url`, or else at their own address.
    pub fn catalog(&self, url: Option<&str>) -> String {
        match url {
            Some(url) => everturn_checker::configuration(&format!("{url}/v1"), |tool| format!("{url}/tools/{tool}")),
            None => everturn_checker::configuration(&self.scripted.base_url(), |tool| self.scripted.tool_url(tool)),
        }
    }

    /// Where the tool of that name is, once the name is appended.
    pub fn tools_url(&self) -> String {
        self.scripted.tool_url("")
    }

    /// Spreads the calls over all nodes again: clients that have left a failed node do not go back by themselves.
    pub fn reconnect(&self, servers: &Servers) -> Result<()> {
        self.sdk.0.lock().clients = servers.clients()?;
        Ok(())
    }

    /// Waits for a new model request a session, so the load is in full flow and the last of them is in mid-turn.
    pub async fn await_turns(&self) -> Result<()> {
        self.pass_on_rejections();
        let asked = self.scripted.wait_until(|ledger| ledger.requests.len() >= self.sessions);
        timeout(PATIENCE, asked).await.map(drop).with_context(|| {
            format!("the model got almost no request in {PATIENCE:?}; the cluster is stuck, or cannot reach it")
        })
    }

    pub fn pass_on_rejections(&self) {
        self.scripted.drain().rejections.into_iter().for_each(|rejection| self.workload.rejected(rejection.reason));
    }

    /// Waits until the sessions now in progress have been judged, so that the count covers all that has happened.
    pub async fn settle(&self) -> Result<Disruption> {
        let deadline = Instant::now() + PATIENCE;
        let open: Vec<_> = self.sdk.0.lock().open.keys().cloned().collect();
        loop {
            {
                let seen = self.sdk.0.lock();
                if open.iter().all(|id| !seen.open.contains_key(id)) && self.workload.progress().0.sessions >= seen.read
                {
                    break;
                }
            }
            ensure!(Instant::now() < deadline, "sessions have not ended in {PATIENCE:?}");
            sleep(POLL).await;
        }
        Ok(self.disruption())
    }

    pub fn disruption(&self) -> Disruption {
        let (tally, seen) = (self.workload.progress().0, self.sdk.0.lock());
        Disruption {
            failed_calls: seen.failed_calls,
            interrupted_requests: seen.interrupted_requests,
            interrupted_tool_calls: tally.interrupted_calls + tally.held_calls + tally.safe_reruns,
        }
    }
}

impl Disruption {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            failed_calls: self.failed_calls - earlier.failed_calls,
            interrupted_requests: self.interrupted_requests - earlier.interrupted_requests,
            interrupted_tool_calls: self.interrupted_tool_calls - earlier.interrupted_tool_calls,
        }
    }
}

/// The cluster as users reach it.
#[derive(Default)]
pub struct Sdk(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    clients: Vec<Client>,
    /// The sessions in progress, and whether an abort was sent to each.
    open: BTreeMap<String, bool>,
    /// Sessions whose entries have been read, which is the last that their clients do.
    read: u64,
    failed_calls: u64,
    interrupted_requests: u64,
}

impl Sdk {
    fn client(&self, via: Via) -> Client {
        let clients = &self.0.lock().clients;
        clients[via.among(clients.len())].clone()
    }

    fn session(&self, via: Via, id: &str) -> Session {
        self.client(via).session(id)
    }

    fn failure(&self) -> impl Fn(everturn_client::Error) -> CallError + use<> {
        let seen = self.0.clone();
        move |error| {
            // A decision may come after its ask has expired or been aborted.
            seen.lock().failed_calls += u64::from(error.reason() != Some(ErrorReason::AlreadyDecided));
            error.into()
        }
    }
}

impl Cluster for Sdk {
    async fn submit(&self, via: Via, request: SubmitRequest) -> Result<Submission, CallError> {
        let session = self.session(via, &request.session_id).conversation(request.conversation_id);
        self.0.lock().open.entry(request.session_id.clone()).or_default();
        session.submit(request).await.map_err(self.failure())
    }

    async fn wait(&self, via: Via, session: &str, id: u64) -> Result<Submission, CallError> {
        self.session(via, session).wait(id).await.map_err(self.failure())
    }

    async fn withdraw(&self, via: Via, session: &str, id: u64) -> Result<Withdrawal, CallError> {
        self.session(via, session).withdraw(id).await.map_err(self.failure())
    }

    async fn abort(&self, via: Via, session: &str, run_only: bool) -> Result<(), CallError> {
        self.0.lock().open.insert(session.into(), true);
        let session = self.session(via, session);
        if run_only { session.abort_run().await } else { session.abort().await }.map_err(self.failure())
    }

    async fn snapshot(&self, via: Via, session: &str) -> Result<Snapshot, CallError> {
        self.session(via, session).snapshot().await.map_err(self.failure())
    }

    async fn perform(&self, via: Via, action: Action) -> Result<u64, CallError> {
        let session = |id: &str| self.session(via, id);
        let performed = match action {
            Action::Decide(ask) => self.client(via).decide(&ask.ask_id, ask.verdict(), &ask.text).await.map(|_| 0),
            Action::Fork(fork) => {
                session(&fork.session_id).fork_once(None, fork.request_id).await.map(|fork| fork.conversation_id())
            }
            Action::Commit(commit) => session(&commit.session_id).commit(commit).await.map(|done| done.revisions[0]),
            Action::Spawn(SpawnTaskRequest { session_id, request_id, task, .. }) => {
                let spawn = Spawn::from(task.unwrap_or_default()).request_id(request_id);
                session(&session_id).queue().spawn(spawn).await.map(|spawned| spawned.task_id)
            }
            Action::Emit(EmitEventRequest { session_id, name, payload }) => {
                session(&session_id).queue().emit(&name, payload.parse::<u64>().unwrap_or_default()).await.map(|_| 0)
            }
            Action::Publish(file) => session(&file.session_id).publish(file).await.map(|file| file.version.into()),
        };
        performed.map_err(self.failure())
    }

    async fn outcome(&self, via: Via, session: &str, task: u64) -> Result<Outcome, CallError> {
        let ended = self.session(via, session).queue().wait(task, None).await.map_err(self.failure())?;
        Ok(ended.outcome.unwrap_or_default())
    }

    async fn commits(&self, via: Via, session: &str) -> Result<Vec<Commit>, CallError> {
        self.session(via, session).commits(0).try_collect().await.map_err(self.failure())
    }

    async fn entries(&self, via: Via, id: &str) -> Result<Vec<Entry>, CallError> {
        let session = self.session(via, id);
        let entries: Vec<_> =
            session.entries(ListEntriesRequest::default()).try_collect().await.map_err(self.failure())?;
        let mut seen = self.0.lock();
        seen.read += 1;
        if seen.open.remove(id) == Some(false) {
            let responses = entries.iter().filter_map(Entry::assistant);
            seen.interrupted_requests += responses.filter(|response| response.stop() == Stop::Aborted).count() as u64;
        }
        Ok(entries)
    }

    fn watch(&self, via: Via, session: &str, after: u64) -> BoxStream<'static, Result<WatchResponse, CallError>> {
        self.session(via, session).watch(after).map_err(self.failure()).boxed()
    }
}
