"""Phased tasks: state machines whose every step is one commit."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias, TypeVar

from everturn import v1
from everturn._values import Seconds, dump, duration, instant, load, parameter_hint, schema
from everturn.client.blocking import Transaction as BlockingTransaction
from everturn.client.queue import NewTask
from everturn.client.transaction import Transaction
from everturn.worker.context import BlockingContext, Context, Spawns, Wake, handle, invoke
from everturn.worker.job import Job


@dataclass(frozen=True)
class Next:
    """What a phase, or a tool that parks, returns. Its context makes one."""

    message: v1.Phase

    def _result(self, job: Job) -> v1.JobResult:
        result = v1.JobResult(phase=self.message)
        result.phase.children.extend([*job.children, *job.commit.tasks])
        if job.commit.ByteSize():
            result.phase.commit.CopyFrom(job.commit)
            result.phase.commit.ClearField("tasks")
        return result


@dataclass(frozen=True)
class Signal:
    """A signal's type, with a version other than 1. Otherwise the type alone declares it."""

    shape: Any
    version: int


def declare_signals(signals: Mapping[str, Any] | None) -> list[v1.SignalDeclaration]:
    versioned = {name: it if isinstance(it, Signal) else Signal(it, 1) for name, it in (signals or {}).items()}
    return [
        v1.SignalDeclaration(name=name, version=it.version, schema=schema(it.shape)) for name, it in versioned.items()
    ]


def sleep_on(seconds: Seconds | None, until: datetime | None, signals: Iterable[tuple[str, str]]) -> v1.Sleep:
    keys = [v1.SignalKey(name=name, key=key) for name, key in signals]
    return v1.Sleep(duration=duration(seconds), wake_time=instant(until), signals=keys)


WaitMode: TypeAlias = Literal["all", "any", "fail_fast"]
PhaseName: TypeAlias = str | Callable[..., object]


def wait_on(mode: WaitMode, task_ids: Sequence[int] = ()) -> v1.Wait:
    return v1.Wait(mode=v1.WaitMode.Value(f"WAIT_MODE_{mode.upper()}"), task_ids=task_ids)


def _checkpoint(phase: PhaseName, state: object) -> str:
    return dump({"phase": phase if isinstance(phase, str) else phase.__name__, "state": state})


class _TaskFacts(Spawns):
    @property
    def wake(self) -> Wake:
        return Wake(self._job.message.task.wake)

    def goto(self, phase: PhaseName, state: object = None) -> Next:
        return Next(v1.Phase(checkpoint=_checkpoint(phase, state)))

    def sleep(
        self,
        then: PhaseName,
        state: object = None,
        *,
        seconds: Seconds | None = None,
        until: datetime | None = None,
        signals: Iterable[tuple[str, str]] = (),
    ) -> Next:
        """Holds no worker until the time, or one of the signals, given by name and key."""
        return Next(v1.Phase(checkpoint=_checkpoint(then, state), sleep=sleep_on(seconds, until, signals)))

    def wait(self, then: PhaseName, state: object = None, *, mode: WaitMode = "all", tasks: Sequence[int] = ()) -> Next:
        """Waits for the children that this phase spawned, and for those tasks."""
        return Next(v1.Phase(checkpoint=_checkpoint(then, state), wait=wait_on(mode, tasks)))

    def complete(self, value: object = None) -> Next:
        return completed(value)

    def fail(self, error: str) -> Next:
        return Next(v1.Phase(finish=v1.Outcome(kind=v1.OUTCOME_KIND_FAILED, error=error)))


def completed(value: object) -> Next:
    return Next(v1.Phase(finish=v1.Outcome(kind=v1.OUTCOME_KIND_COMPLETED, value=dump(value))))


ABORTED = Next(v1.Phase(finish=v1.Outcome(kind=v1.OUTCOME_KIND_ABORTED)))


class TaskContext(_TaskFacts, Context):
    @property
    def transaction(self) -> Transaction:
        """Committed with the phase, which runs again if something that it read has changed. It spawns children."""
        return Transaction(self._job.commit, self.session._stored)


class BlockingTaskContext(BlockingContext[TaskContext], _TaskFacts):
    _of = TaskContext

    @property
    def transaction(self) -> BlockingTransaction:
        return BlockingTransaction(self._inner.transaction, self._loop)


PhaseFunction = TypeVar(
    "PhaseFunction", bound=Callable[[TaskContext, Any], Awaitable[Next]] | Callable[[BlockingTaskContext, Any], Next]
)
AbortFunction = TypeVar(
    "AbortFunction",
    bound=Callable[[TaskContext, Any], Awaitable[Next | None]] | Callable[[BlockingTaskContext, Any], Next | None],
)
Migration = TypeVar("Migration", bound=Callable[[int, str, Any], tuple[str, Any] | Awaitable[tuple[str, Any]]])


class PhasedTask:
    def __init__(self, declaration: v1.TaskDeclaration) -> None:
        self._declaration = declaration
        self._phases: dict[str, tuple[Callable[..., Any], Any]] = {}
        self._abort: tuple[Callable[..., Any], Any] | None = None
        self._migration: Callable[..., Any] | None = None

    def phase(self, function: PhaseFunction) -> PhaseFunction:
        """Adds `function(ctx, state)` under its name. The first that is added starts the task."""
        self._phases[function.__name__] = function, parameter_hint(function, 1)
        return function

    def on_abort(self, function: AbortFunction) -> AbortFunction:
        """`function(ctx, state)` cleans up. The task then ends as aborted, unless it returns another end."""
        self._declaration.has_abort_handler = True
        self._abort = function, parameter_hint(function, 1)
        return function

    def migration(self, function: Migration) -> Migration:
        """`function(version, phase, state)` returns an older checkpoint's phase and state as of this version."""
        self._migration = function
        return function

    def new(self, state: object = None, *, background: bool = False) -> NewTask[Any]:
        if not self._phases:
            raise ValueError(f"the task {self._declaration.name!r} has no phase; add one with @task.phase")
        return NewTask.phased(self._declaration.name, next(iter(self._phases)), state, background=background)

    async def _run(self, job: Job) -> v1.JobResult:
        task = job.message.task
        checkpoint = load(task.checkpoint)
        if not isinstance(checkpoint, dict) or "phase" not in checkpoint:
            # The command line and the other SDKs spawn a task by name with its input alone.
            checkpoint = {"phase": next(iter(self._phases), ""), "state": checkpoint}
        phase, state = checkpoint["phase"], checkpoint.get("state")
        if task.version < self._declaration.version:
            if not self._migration:
                return v1.JobResult(migration_error=f"no migration from version {task.version}; add @task.migration")
            try:
                phase, state = await invoke(self._migration, task.version, phase, state)
            except Exception as error:
                return v1.JobResult(migration_error=repr(error))

        aborting = task.wake.kind == v1.WAKE_KIND_ABORT
        handler = self._abort if aborting else self._phases.get(phase)
        if not handler:
            if aborting:
                return ABORTED._result(job)
            raise LookupError(f"{task.name!r} has no phase {phase!r}; it has {', '.join(self._phases)}")
        function, hint = handler
        following = await handle(function, BlockingTaskContext, job, load(dump(state), hint))
        if following is None and aborting:
            following = ABORTED
        if not isinstance(following, Next):
            raise TypeError(f"the phase {phase!r} must return ctx.goto, sleep, wait, complete or fail")
        return following._result(job)
