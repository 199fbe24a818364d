"""Tools: a function's signature is the schema, and its docstring the description."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from types import UnionType
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, Union, get_args, get_origin

import docstring_parser
from pydantic import Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from everturn import v1
from everturn._threads import blocking
from everturn._values import Seconds, adapter, dump, duration, hints, load
from everturn.worker.context import BlockingContext, Context, Spawns, Wake, context_for, handle, invoke, is_async
from everturn.worker.job import Job
from everturn.worker.phases import Next, WaitMode, declare_signals, sleep_on, wait_on
from everturn.worker.results import ToolResult, decode_result, encode_result


class _ToolFacts(Spawns):
    @property
    def wake(self) -> Wake | None:
        """Set if the call was parked."""
        tool = self._job.message.tool
        return Wake(tool.wake) if tool.HasField("checkpoint") else None

    @property
    def checkpoint(self) -> Any:
        """What the call was parked with."""
        return self._parked()["state"]

    def park(
        self,
        checkpoint: object = None,
        *,
        seconds: Seconds | None = None,
        until: datetime | None = None,
        signals: Iterable[tuple[str, str]] = (),
    ) -> Next:
        """Return this to free the worker. The tool is called again at the time, or on a signal's name and key."""
        return Next(v1.Phase(checkpoint=self._parking(checkpoint), sleep=sleep_on(seconds, until, signals)))

    def park_on_children(self, checkpoint: object = None, *, mode: WaitMode = "all") -> Next:
        """The same, until the tasks given to `spawn` have ended."""
        return Next(v1.Phase(checkpoint=self._parking(checkpoint), wait=wait_on(mode)))

    def _parking(self, checkpoint: object) -> str:
        """Numbering goes on after the wake, or new calls would be given the results of earlier ones."""
        return dump({"state": checkpoint, "calls": self._position()})

    def _parked(self) -> Any:
        return load(self._job.message.tool.checkpoint) or {"state": None, "calls": 0}

    def _position(self) -> int:
        return int(self._parked()["calls"]) + self._job.numbered_calls


class ToolContext(_ToolFacts, Context):
    async def output(self, text: str) -> None:
        """Streams more output. It is the result if the tool returns None."""
        await self._job.output(text)

    async def details(self, value: object) -> None:
        """Sets what user interfaces show of the call."""
        await self._job.call(details=dump(value))

    async def call(self, tool: str, arguments: object = None, *, key: str = "") -> ToolResult:
        """Calls another tool. A rerun finds the call again, by its key or else by its position."""
        text = "{}" if arguments is None else dump(arguments)
        self._job.numbered_calls += not key
        nested = v1.NestedCall(key=key or f"#{self._position()}", tool=tool, arguments=text)
        return decode_result((await self._job.call(nested=nested)).result)

    async def call_wrapped(self, arguments: object, *, key: str = "") -> ToolResult:
        """From a wrap, calls the tool that it wraps."""
        return await self.call("", arguments, key=key)

    async def tools(self) -> Sequence[v1.ToolDeclaration]:
        """Those that `call` can reach."""
        return (await self._job.call(list_tools=v1.ListTools())).tools.tools


class BlockingToolContext(BlockingContext[ToolContext], _ToolFacts):
    _of = ToolContext

    output = blocking(ToolContext.output)
    details = blocking(ToolContext.details)
    call = blocking(ToolContext.call)
    call_wrapped = blocking(ToolContext.call_wrapped)
    tools = blocking(ToolContext.tools)


# Takes the arguments as a dict.
RawFunction: TypeAlias = (
    Callable[[ToolContext, dict[str, Any]], Awaitable[object]] | Callable[[BlockingToolContext, dict[str, Any]], object]
)


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    # What becomes of a call whose worker is lost: it is reported as interrupted, runs again, or waits for an operator.
    replay: Literal["unsafe", "safe", "hold"]
    approval: bool
    approval_timeout: Seconds
    timeout: Seconds
    sequential: bool
    deferred: bool
    callers: Literal["both", "model", "tools"]
    max_output_bytes: int
    max_output_lines: int
    keep_tail: bool
    # The type of the structured output. By default the return type, unless that is text or a ToolResult.
    result: Any
    # The type of each signal that it can park on, by name.
    signals: Mapping[str, Any]
    # Called, with the arguments, when a parked call is aborted.
    on_cancel: RawFunction


class Tool:
    def __init__(self, function: Callable[..., object], options: ToolOptions) -> None:
        self._function = function
        self._context_name = ""
        self._on_cancel = options.get("on_cancel")
        settings: dict[str, Any] = {key: value for key, value in options.items() if key != "on_cancel"}
        settings["name"] = name = options.get("name") or function.__name__
        docstring, types = docstring_parser.parse(inspect.getdoc(function) or ""), hints(function)
        described = {parameter.arg_name: parameter.description for parameter in docstring.params}

        # Aliases let a parameter have a name that pydantic keeps for itself, such as `schema` or `_id`.
        fields: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        for parameter in inspect.signature(function).parameters.values():
            hint = types.get(parameter.name, Any)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the tool {name!r} has the parameter {parameter}; a model can pass only named ones")
            if hint in (ToolContext, BlockingToolContext):
                if (hint is ToolContext) != is_async(inspect.unwrap(function)):
                    raise TypeError(
                        f"the tool {name!r} has the wrong context: an `async def` takes everturn.ToolContext, "
                        "and a plain `def` everturn.blocking.ToolContext"
                    )
                self._context_name = parameter.name
                continue
            if description := described.get(parameter.name):
                hint = Annotated[hint, Field(description=description)]
            self._names[field := f"field{len(fields)}"] = parameter.name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = Annotated[hint, Field(alias=parameter.name)], default
        self._arguments = create_model(name, **fields)

        result = settings.pop("result", None) or _structured_type(types.get("return", Any))
        settings.setdefault("description", (docstring.description or "").strip())
        settings["replay"] = f"REPLAY_{options.get('replay', 'unsafe').upper()}"
        settings["callers"] = f"CALLERS_{options.get('callers', 'both').upper()}"
        settings["signals"] = declare_signals(options.get("signals"))
        for field in ("timeout", "approval_timeout"):
            settings[field] = duration(settings.get(field))
        self.declaration = v1.ToolDeclaration(
            **settings,
            parameters=dump(self._arguments.model_json_schema(schema_generator=_Untitled)),
            result_schema=result and dump(adapter(result).json_schema(mode="serialization")),
            has_cancel_handler=self._on_cancel is not None,
        )

    async def run(self, job: Job) -> v1.JobResult:
        if job.message.tool.wake.kind == v1.WAKE_KIND_ABORT:
            return await run_raw(self._on_cancel, job) if self._on_cancel else _result(None, job)
        values = self._arguments.model_validate_json(job.message.tool.arguments or "{}")
        arguments = {name: getattr(values, field) for field, name in self._names.items()}
        if self._context_name:
            arguments[self._context_name] = context_for(self._function, BlockingToolContext, job)
        return _result(await invoke(self._function, **arguments), job)


async def run_raw(function: RawFunction, job: Job) -> v1.JobResult:
    return _result(await handle(function, BlockingToolContext, job, load(job.message.tool.arguments)), job)


def _result(value: object, job: Job) -> v1.JobResult:
    if isinstance(value, Next):
        return value._result(job)
    if job.children:
        raise TypeError("the tool's tasks were not started: after ctx.spawn, return ctx.park_on_children() or ctx.park")
    return v1.JobResult(returned=encode_result(value, job.message.tool.keep_tail))


def _structured_type(hint: Any) -> Any:
    """None unless every result that the function can return has structured output."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kept = tuple(member for member in members if member is not Next)
    plain = (Any, object, str, type(None), ToolResult)
    if not kept or any(it in plain or get_origin(it) in (Literal, Annotated) for it in kept):
        return None
    return Union[kept]  # noqa: UP007


class _Untitled(GenerateJsonSchema):
    """A field's title repeats its name, in every request to the model."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
