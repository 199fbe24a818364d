"""A job as the worker holds it: all that has to be sent again on a new stream."""

import asyncio
import itertools
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from everturn import v1
from everturn._values import encodable
from everturn.client.cluster import Cluster
from everturn.errors import RefusedError

# Twice what the service keeps of any output.
KEPT_CHARACTERS = 2 << 20
# Keeps one job's output from delaying the others' messages.
CHUNK_CHARACTERS = 64 << 10
# Past this many unsent messages, a tool's output waits for the stream.
OUTBOX_MESSAGES = 256
# Below the 40 MiB at which a node ends the stream.
MESSAGE_BYTES = 32 << 20


class Outbox:
    """The messages for the current stream. Without a stream they are dropped, since a new one is sent them all."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[v1.WorkRequest] | None = None
        self.room = asyncio.Event()
        self.call_ids = itertools.count(1)
        self.replies: dict[int, asyncio.Future[v1.CallReply]] = {}

    def send(self, request: v1.WorkRequest) -> None:
        if self.queue is not None:
            self.queue.put_nowait(request)

    async def wait_for_room(self) -> None:
        while self.queue is not None and self.queue.qsize() >= OUTBOX_MESSAGES:
            self.room.clear()
            await self.room.wait()
        # A tool that does nothing but write must still let the stream be read.
        await asyncio.sleep(0)


class Job:
    def __init__(self, message: v1.Job, outbox: Outbox, cluster: Cluster) -> None:
        self.message = message
        self.cluster = cluster
        self.loop = asyncio.get_running_loop()
        self.task: asyncio.Task[None] | None = None
        self.cancelled = threading.Event()
        self.memos = dict(message.memos)
        self.numbered_calls = 0
        # What is committed with the result.
        self.children: list[v1.NewTask] = []
        self.commit = v1.CommitRequest()
        self._outbox = outbox
        self._output: deque[str] = deque()
        self._output_size = 0
        self._calls: dict[int, v1.WorkRequest] = {}
        self._result: v1.WorkRequest | None = None

    def check(self) -> None:
        if self._result is not None or self.cancelled.is_set():
            raise asyncio.CancelledError

    async def output(self, text: str) -> None:
        for start in range(0, len(text), CHUNK_CHARACTERS):
            await self._outbox.wait_for_room()
            self.check()
            chunk = encodable(text[start : start + CHUNK_CHARACTERS])
            self._keep(chunk)
            self._outbox.send(self._output_request(chunk))

    async def call(self, **request: Any) -> v1.CallReply:
        self.check()
        call_id = next(self._outbox.call_ids)
        message = v1.WorkRequest(call=v1.JobCall(job_id=self.message.job_id, call_id=call_id, **request))
        _check_size(message)
        self._calls[call_id] = message
        self._outbox.replies[call_id] = waiting = self.loop.create_future()
        self._outbox.send(message)
        try:
            reply: v1.CallReply = await waiting
        finally:
            del self._calls[call_id], self._outbox.replies[call_id]
        if reply.HasField("error"):
            raise RefusedError(reply.error)
        return reply

    def finish(self, result: v1.JobResult) -> None:
        """The first result stands."""
        if self._result is None and not self.cancelled.is_set():
            result.job_id = self.message.job_id
            request = v1.WorkRequest(result=result)
            _check_size(request)
            self._result = request
            self._outbox.send(request)

    def cancel(self) -> None:
        if self.cancelled.is_set():
            return
        self.cancelled.set()
        if self.task:
            self.task.cancel()
        # A thread's calls are tasks of their own.
        for call_id in self._calls:
            self._outbox.replies[call_id].cancel()

    def unacknowledged(self) -> Iterator[v1.WorkRequest]:
        if self._output:
            yield self._output_request("".join(self._output))
        yield from self._calls.values()
        if self._result is not None:
            yield self._result

    def _output_request(self, text: str) -> v1.WorkRequest:
        return v1.WorkRequest(output=v1.JobOutput(job_id=self.message.job_id, text=text))

    def _keep(self, chunk: str) -> None:
        if self.message.tool.keep_tail or self._output_size < KEPT_CHARACTERS:
            self._output.append(chunk)
            self._output_size += len(chunk)
            while self.message.tool.keep_tail and self._output_size - len(self._output[0]) >= KEPT_CHARACTERS:
                self._output_size -= len(self._output.popleft())


def _check_size(request: v1.WorkRequest) -> None:
    """One that a node cannot read would break every stream that it is sent on."""
    if (size := request.ByteSize()) > MESSAGE_BYTES:
        raise ValueError(f"a value of {size} bytes is too large to send; store it elsewhere and pass its name")
