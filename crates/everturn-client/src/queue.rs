//! Tasks, workflows, events and schedules.

use std::time::Duration;

use everturn_proto::v1::*;
use futures::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::error::required;
use crate::json::{decode, encode, span};
use crate::node::rpc;
use crate::pages::pages;
use crate::{Client, Error, Session, random_id};

/// A task to start. It has a random request id unless given one, so spawning it or its clones again starts it once.
#[must_use]
#[derive(Clone, Debug)]
pub struct Spawn {
    task: NewTask,
    request_id: String,
    /// Why its input is not JSON.
    problem: Option<String>,
}

impl Spawn {
    pub fn workflow(name: impl Into<String>, parameters: impl Serialize) -> Self {
        Self::task(name, parameters).policy(WorkflowPolicy::default())
    }

    /// A phased task.
    pub fn task(name: impl Into<String>, input: impl Serialize) -> Self {
        let input = serde_json::to_string(&input);
        let problem = input.as_ref().err().map(ToString::to_string);
        Self { problem, ..NewTask { name: name.into(), input: input.unwrap_or_default(), ..NewTask::default() }.into() }
    }

    /// A known id gives the first task and starts nothing. An empty one is ignored, as retries need an id.
    pub fn request_id(self, id: impl Into<String>) -> Self {
        let request_id = id.into();
        if request_id.is_empty() { self } else { Self { request_id, ..self } }
    }

    /// A workflow's attempts, deadlines and headers.
    pub fn policy(mut self, policy: WorkflowPolicy) -> Self {
        self.task.workflow = Some(policy);
        self
    }

    /// It is left alone when its conversation is aborted.
    pub fn background(mut self) -> Self {
        self.task.background = true;
        self
    }

    pub(crate) fn task_to_send(self) -> Result<NewTask, Error> {
        self.problem.map_or(Ok(self.task), |problem| Err(Error::Json(problem)))
    }
}

impl From<NewTask> for Spawn {
    fn from(task: NewTask) -> Self {
        Self { task, request_id: random_id(), problem: None }
    }
}

/// The tasks, events and schedules of a session.
#[derive(Clone, Debug)]
pub struct Queue(Session);

impl Client {
    /// A handle to a queue, which need not exist yet.
    pub fn queue(&self, name: impl Into<String>) -> Queue {
        Queue(self.session(name))
    }

    /// Those of the whole namespace.
    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        self.queue("").schedules().await
    }

    /// Those that are connected now.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, Error> {
        Ok(self.retry().call(ListWorkersRequest {}, rpc!(workers.list_workers)).await?.workers)
    }

    pub async fn extensions(&self) -> Result<Vec<ExtensionStatus>, Error> {
        Ok(self.retry().call(ListExtensionsRequest {}, rpc!(workers.list_extensions)).await?.extensions)
    }

    /// Conversations go on without the extension. False if it was not installed, which a retry can also find.
    pub async fn uninstall(&self, name: &str) -> Result<bool, Error> {
        let request = UninstallExtensionRequest { name: name.into() };
        Ok(self.retry().call(request, rpc!(workers.uninstall_extension)).await?.uninstalled)
    }
}

impl Session {
    /// What is spawned through it belongs to this conversation.
    pub fn queue(&self) -> Queue {
        Queue(self.clone())
    }
}

impl Queue {
    pub fn name(&self) -> &str {
        &self.0.id
    }

    pub async fn spawn(&self, spawn: impl Into<Spawn>) -> Result<SpawnTaskResponse, Error> {
        let spawn = spawn.into();
        let (request_id, task) = (spawn.request_id.clone(), Some(spawn.task_to_send()?));
        let request =
            SpawnTaskRequest { session_id: self.id(), conversation_id: self.0.conversation, request_id, task };
        self.0.retry().call(request, rpc!(tasks.spawn_task)).await
    }

    /// The task, with its steps and its failed attempts.
    pub async fn get(&self, task_id: u64) -> Result<GetTaskResponse, Error> {
        self.0.retry().call(GetTaskRequest { session_id: self.id(), task_id }, rpc!(tasks.get_task)).await
    }

    /// The task once it has ended, or as it is when `patience` runs out.
    pub async fn wait(&self, task_id: u64, patience: Option<Duration>) -> Result<TaskRecord, Error> {
        // Timed here, so that a takeover does not start the time again.
        let (request, mut retry) = (WaitTaskRequest { session_id: self.id(), task_id, timeout: None }, self.0.retry());
        let task = match timeout(patience.unwrap_or(Duration::MAX), retry.hold(request, rpc!(tasks.wait_task))).await {
            Ok(ended) => ended?.task,
            Err(_) => self.get(task_id).await?.task,
        };
        required(task, "task")
    }

    /// Waits as long as the task takes, and gives its value.
    pub async fn result<T: DeserializeOwned>(&self, task_id: u64) -> Result<T, Error> {
        match required(self.wait(task_id, None).await?.outcome, "outcome")? {
            outcome if outcome.kind() == OutcomeKind::Completed => decode(&outcome.value),
            outcome => Err(Error::Incomplete(outcome)),
        }
    }

    /// The tasks in that state, or in any if it is unspecified, newest first.
    pub fn list(&self, state: TaskState) -> impl Stream<Item = Result<TaskRecord, Error>> + Unpin + '_ {
        let request = ListTasksRequest { session_id: self.id(), state: state.into(), ..Default::default() };
        pages(
            self.0.retry(),
            request,
            rpc!(tasks.list_tasks),
            |it| &mut it.cursor,
            |page| (page.tasks, page.next_cursor),
        )
    }

    /// Sends a value to a task or a parked tool call.
    pub async fn signal(
        &self,
        task_id: u64,
        signal: SignalKey,
        version: u32,
        value: impl Serialize,
    ) -> Result<SignalTaskResponse, Error> {
        let (signal, value) = (Some(signal), encode(value)?);
        let request = SignalTaskRequest { session_id: self.id(), task_id, signal, version, value };
        self.0.retry().call(request, rpc!(tasks.signal_task)).await
    }

    pub async fn cancel(&self, task_id: u64) -> Result<(), Error> {
        let request = CancelTaskRequest { session_id: self.id(), task_id };
        self.0.retry().call(request, rpc!(tasks.cancel_task)).await.map(drop)
    }

    /// Runs a failed or cancelled workflow again: with its steps, or as a `fresh` task. Returns the task's id.
    pub async fn retry(&self, task_id: u64, fresh: bool) -> Result<u64, Error> {
        let request = RetryTaskRequest { session_id: self.id(), task_id, request_id: random_id(), fresh };
        Ok(self.0.retry().call(request, rpc!(tasks.retry_task)).await?.task_id)
    }

    /// False if the event had a payload already, which a retry can also find.
    pub async fn emit(&self, name: &str, payload: impl Serialize) -> Result<bool, Error> {
        let request = EmitEventRequest { session_id: self.id(), name: name.into(), payload: encode(payload)? };
        Ok(self.0.retry().call(request, rpc!(tasks.emit_event)).await?.created)
    }

    /// By name.
    pub fn events(&self) -> impl Stream<Item = Result<QueueEvent, Error>> + Unpin + '_ {
        let request = ListEventsRequest { session_id: self.id(), ..Default::default() };
        pages(
            self.0.retry(),
            request,
            rpc!(tasks.list_events),
            |it| &mut it.page_token,
            |page| (page.events, page.next_page_token),
        )
    }

    /// How long ended tasks and events are kept. `None` is for ever.
    pub async fn configure(&self, retention: Option<Duration>) -> Result<(), Error> {
        let request = ConfigureQueueRequest { session_id: self.id(), retention: retention.map(span) };
        self.0.retry().call(request, rpc!(tasks.configure_queue)).await.map(drop)
    }

    /// Adds a schedule, or replaces the one of that name.
    pub async fn schedule(&self, schedule: Schedule) -> Result<PutScheduleResponse, Error> {
        let request = PutScheduleRequest { session_id: self.id(), schedule: Some(schedule) };
        self.0.retry().call(request, rpc!(tasks.put_schedule)).await
    }

    /// False if there was none, which a retry can also find.
    pub async fn unschedule(&self, name: &str) -> Result<bool, Error> {
        let request = DeleteScheduleRequest { session_id: self.id(), name: name.into() };
        Ok(self.0.retry().call(request, rpc!(tasks.delete_schedule)).await?.deleted)
    }

    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        let request = ListSchedulesRequest { session_id: self.id() };
        Ok(self.0.retry().call(request, rpc!(tasks.list_schedules)).await?.schedules)
    }

    fn id(&self) -> String {
        self.0.id.clone()
    }
}
