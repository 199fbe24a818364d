//! Tasks that go from phase to phase, with a checkpoint between each two.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use everturn_proto::v1::{
    Outcome, OutcomeKind, Phase, SignalKey, Sleep, TaskDeclaration, Wait, WaitMode, WakeKind, job, job_result, phase,
};
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::extension::{MISFIT, Role};
use super::{Context, Extension, Result};
use crate::json::{decode, encode, instant, span};
use crate::{Spawn, Transaction};

type Run = Box<dyn Fn(Value, Context) -> Result<BoxFuture<'static, Result<Next>>> + Send + Sync>;
type Migrate = Box<dyn Fn(u32, Checkpoint) -> Result<Checkpoint> + Send + Sync>;

/// What every SDK stores between phases. An input of any other shape is the state of the first phase.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint<S = Value> {
    pub phase: String,
    pub state: S,
}

/// A task's definition. After a crash its current phase runs again from the start.
#[must_use]
pub struct Phased {
    declaration: TaskDeclaration,
    phases: Vec<(String, Run)>,
    abort: Option<Run>,
    migrate: Option<Migrate>,
}

impl Extension {
    pub fn task(mut self, task: Phased) -> Self {
        self.declaration.tasks.push(task.declaration.clone());
        let (role, task) = (Role::Task(task.declaration.name.clone()), Arc::new(task));
        self.handle(role, move |cx| Ok(task.clone().run(cx)), Ok)
    }
}

impl Phased {
    pub fn new(name: impl Into<String>) -> Self {
        let declaration = TaskDeclaration { name: name.into(), ..TaskDeclaration::default() };
        Self { declaration, phases: Vec::new(), abort: None, migrate: None }
    }

    pub fn phase<S: DeserializeOwned, F: Future<Output = Result<Next>> + Send + 'static>(
        mut self,
        name: &str,
        run: impl Fn(S, Context) -> F + Send + Sync + 'static,
    ) -> Self {
        self.phases.push((name.into(), erase(run)));
        self
    }

    /// Runs with the latest state when the task is aborted. It must finish, as with [`Next::aborted`].
    pub fn on_abort<S: DeserializeOwned, F: Future<Output = Result<Next>> + Send + 'static>(
        mut self,
        run: impl Fn(S, Context) -> F + Send + Sync + 'static,
    ) -> Self {
        self.declaration.has_abort_handler = true;
        Self { abort: Some(erase(run)), ..self }
    }

    /// Raise it when the state changes shape. `migrate` is given each older checkpoint, with its version.
    pub fn version(
        mut self,
        version: u32,
        migrate: impl Fn(u32, Checkpoint) -> Result<Checkpoint> + Send + Sync + 'static,
    ) -> Self {
        self.declaration.version = version;
        Self { migrate: Some(Box::new(migrate)), ..self }
    }

    /// A signal that it can sleep on.
    pub fn signal<T: JsonSchema>(mut self, name: &str, version: u32) -> Self {
        self.declaration.signals.push(super::tool::signal::<T>(name, version));
        self
    }

    /// It is aborted, with all that it owns, when any of that work loses its executor.
    pub fn abandon_on_restart(mut self) -> Self {
        self.declaration.abandon_on_restart = true;
        self
    }

    async fn run(self: Arc<Self>, cx: Context) -> Result<job_result::Result> {
        let Some(job::Kind::Task(job)) = &cx.job().kind else { return Err(MISFIT.into()) };
        let mut at = match decode(&job.checkpoint) {
            // serde would also take a pair for a struct.
            Ok(checkpoint) if job.checkpoint.trim_start().starts_with('{') => checkpoint,
            _ => {
                let (first, _) = self.phases.first().ok_or("the task has no phases")?;
                Checkpoint { phase: first.clone(), state: decode(&job.checkpoint)? }
            }
        };
        if let Some(migrate) = self.migrate.as_ref().filter(|_| job.version < self.declaration.version) {
            match migrate(job.version, at) {
                Ok(migrated) => at = migrated,
                Err(fault) => return Ok(job_result::Result::MigrationError(fault.0)),
            }
        }
        let run = match cx.wake().kind() {
            WakeKind::Abort => self.abort.as_ref(),
            _ => self.phases.iter().find(|(name, _)| *name == at.phase).map(|(_, run)| run),
        };
        let run = run.ok_or_else(|| format!("the task has no phase {:?}", at.phase))?;
        run(at.state, cx)?.await?.0.map(job_result::Result::Phase)
    }
}

fn erase<S: DeserializeOwned, F: Future<Output = Result<Next>> + Send + 'static>(
    run: impl Fn(S, Context) -> F + Send + Sync + 'static,
) -> Run {
    Box::new(move |state, cx| Ok(Box::pin(run(serde_json::from_value(state)?, cx))))
}

/// How a phase ends, or how a tool call parks. All of it is committed together.
#[must_use]
#[derive(Clone, Debug)]
pub struct Next(pub(super) Result<Phase>);

impl Next {
    /// That phase runs at once, unless a sleep or a wait is added.
    pub fn phase(name: &str, state: impl Serialize) -> Self {
        Self::park(Checkpoint { phase: name.into(), state })
    }

    /// For a tool, which adds a sleep or a wait. It is then run again, with this [checkpoint](super::ToolContext::checkpoint).
    pub fn park(checkpoint: impl Serialize) -> Self {
        Self(encode(checkpoint).map(|text| Phase { checkpoint: Some(text), ..Phase::default() }).map_err(Into::into))
    }

    pub fn complete(value: impl Serialize) -> Self {
        match encode(value) {
            Ok(value) => Self::finish(OutcomeKind::Completed, value, String::new()),
            Err(error) => Self(Err(error.into())),
        }
    }

    pub fn fail(error: impl Into<String>) -> Self {
        Self::finish(OutcomeKind::Failed, String::new(), error.into())
    }

    pub fn aborted() -> Self {
        Self::finish(OutcomeKind::Aborted, String::new(), String::new())
    }

    pub fn child(self, task: impl Into<Spawn>) -> Self {
        match task.into().task_to_send() {
            Ok(task) => self.with(|phase| phase.children.push(task)),
            Err(error) => Self(Err(error.into())),
        }
    }

    /// If something that the [transaction](Context::transaction) read has changed, the phase runs again. The tasks that
    /// it spawns are [children](Self::child).
    pub fn commit(self, mut transaction: Transaction) -> Self {
        self.with(|phase| {
            phase.children.append(&mut transaction.request.tasks);
            phase.commit = Some(transaction.request);
        })
    }

    /// Waits on the children, and on these other tasks.
    pub fn wait(self, mode: WaitMode, task_ids: &[u64]) -> Self {
        self.with(|phase| phase.next = Some(phase::Next::Wait(Wait { mode: mode.into(), task_ids: task_ids.into() })))
    }

    pub fn sleep(self, duration: Duration) -> Self {
        self.with_sleep(|sleep| sleep.duration = Some(span(duration)))
    }

    pub fn sleep_until(self, time: SystemTime) -> Self {
        self.with_sleep(|sleep| sleep.wake_time = Some(instant(time)))
    }

    /// Sleeps until this signal, another one, or the time. A key serves one sleep.
    pub fn on_signal(self, name: &str, key: &str) -> Self {
        self.with_sleep(|sleep| sleep.signals.push(SignalKey { name: name.into(), key: key.into() }))
    }

    fn finish(kind: OutcomeKind, value: String, error: String) -> Self {
        let next = Some(phase::Next::Finish(Outcome { kind: kind.into(), value, error }));
        Self(Ok(Phase { next, ..Phase::default() }))
    }

    fn with(mut self, change: impl FnOnce(&mut Phase)) -> Self {
        if let Ok(phase) = &mut self.0 {
            change(phase);
        }
        self
    }

    fn with_sleep(self, change: impl FnOnce(&mut Sleep)) -> Self {
        self.with(|phase| {
            let mut sleep =
                if let Some(phase::Next::Sleep(sleep)) = phase.next.take() { sleep } else { <_>::default() };
            change(&mut sleep);
            phase.next = Some(phase::Next::Sleep(sleep));
        })
    }
}
