"""Threads, cancellation and types, against a real node. The shared scenarios cover the protocol."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from pathlib import Path
from typing import assert_type

import grpc
import pytest
from local import PATIENCE_SECONDS, script, wait_for
from pydantic import BaseModel

import everturn
from everturn import Document, Extension, NewTask, Next, RefusedError, TaskFailedError, blocking, v1
from everturn.blocking import Client, Worker


class Stay(BaseModel):
    arrival: date


STAY = Stay(arrival=date(2030, 1, 2))


def test_plain_functions_run_side_by_side_beyond_any_pool(client: Client) -> None:
    extension, together = Extension("threads"), threading.Barrier(40, timeout=PATIENCE_SECONDS)

    @extension.workflow
    def meet(ctx: blocking.WorkflowContext, _: None) -> int:
        return together.wait()

    with Worker(client, [extension]):
        tasks = [client.queue("threads").spawn(meet.new(None)) for _ in range(together.parties)]
        assert sorted(task.result() for task in tasks) == list(range(together.parties))


def test_awkward_functions_fail_only_their_own_call(client: Client) -> None:
    extension = Extension("awkward")

    @extension.tool
    def exits() -> None:
        sys.exit("gone")

    @extension.tool
    def exhausts() -> None:
        next(iter(()))

    @extension.tool
    async def cancels() -> None:
        raise asyncio.CancelledError

    @extension.tool
    async def blocks() -> None:
        client.session("any").snapshot()

    @extension.tool
    def undecodable() -> str:
        return b"a\xffb".decode(errors="surrogateescape")

    @extension.tool
    def huge() -> everturn.ToolResult:
        return everturn.ToolResult(details="x" * (41 << 20))

    @extension.tool
    def forgets(ctx: blocking.ToolContext) -> None:
        ctx.spawn(NewTask.workflow("any"))

    @extension.tool(keep_tail=True, max_output_lines=1)
    async def floods(ctx: everturn.ToolContext) -> None:
        for line in range(1000):
            await ctx.output(f"{line:>4000}\n")

    expected = {
        "exits": "SystemExit: gone",
        "exhausts": "StopIteration",
        "cancels": "CancelledError",
        "blocks": "would wait for ever",
        "undecodable": "a?b",
        "huge": "too large to send",
        "forgets": "were not started",
        "floods": " 999",
    }
    with Worker(client, [extension]):
        answer = client.session().run(script(*((name, {}) for name in expected)), extensions=["awkward"])
    for result, part in zip(json.loads(answer), expected.values(), strict=True):
        assert part in result


def test_values_keep_their_types_and_a_wait_is_no_exception(client: Client) -> None:
    extension = Extension("typed")
    seen: list[object] = []

    def confirm(stay: Stay) -> Stay:
        return stay

    @extension.workflow
    def in_thread(ctx: blocking.WorkflowContext, stay: Stay) -> Stay:
        seen.append(ctx.step("confirm", confirm, stay))
        try:
            ctx.sleep_until(datetime.now(UTC))
        except Exception as error:
            seen.append(error)
        return stay

    @extension.workflow
    async def on_loop(ctx: everturn.WorkflowContext, stay: Stay) -> Stay:
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.sleep(0.01))
            confirmed = group.create_task(ctx.step("confirm", confirm, stay))
        child = await ctx.step("spawn", spawn_child, stay)
        assert await ctx.await_result(("typed", child)) == stay.model_dump(mode="json")
        return confirmed.result()

    def spawn_child(stay: Stay) -> int:
        return client.queue("typed").spawn(in_thread.new(stay), request_id="child").id

    with Worker(client, [extension]):
        assert assert_type(client.queue("typed").spawn(on_loop.new(STAY, max_attempts=1)).result(), Stay) == STAY
    assert seen == [STAY, STAY]


def test_a_phase_commits_its_documents(client: Client) -> None:
    extension, stay = Extension("phases"), Document("stay", Stay)
    task = extension.task("keep")

    @task.phase
    def store(ctx: blocking.TaskContext, state: Stay) -> Next:
        assert ctx.transaction.get(stay) is None
        ctx.transaction.put(stay, state)
        return ctx.goto(give_up)

    @task.phase
    async def give_up(ctx: everturn.TaskContext, state: None) -> Next:
        return ctx.fail(f"stored {await ctx.transaction.get(stay) == STAY}")

    with Worker(client, [extension]), pytest.raises(TaskFailedError, match="stored True"):
        client.queue("phases").spawn(task.new(STAY)).result()


def test_a_task_starts_from_a_bare_input_and_its_transaction_spawns_children(client: Client) -> None:
    extension = Extension("countdown")
    task = extension.task("count")

    @task.phase
    async def down(ctx: everturn.TaskContext, left: int) -> Next:
        if left == 0:
            return ctx.complete(0)
        ctx.transaction.spawn(task.new(left - 1))
        return ctx.wait(up)

    @task.phase
    async def up(ctx: everturn.TaskContext, _: None) -> Next:
        return ctx.complete(ctx.wake.results()[0] + 1)

    with Worker(client, [extension]):
        assert client.queue("countdown").spawn(NewTask(v1.NewTask(name="count", input="2"))).result() == 2


def test_a_parked_tool_makes_new_calls_after_each_wake(client: Client) -> None:
    extension, polls = Extension("polling"), iter(["no", "no", "yes"])

    @extension.tool
    def poll() -> str:
        return next(polls)

    @extension.tool
    def patient(ctx: blocking.ToolContext) -> str | Next:
        return "ready" if ctx.call("poll").output == "yes" else ctx.park(seconds=0.01)

    with Worker(client, [extension]):
        assert json.loads(client.session().run(script(("patient", {})), extensions=["polling"])) == ["ready"]


def test_a_tool_parks_on_a_child_that_a_signal_ends(client: Client) -> None:
    extension, children = Extension("family"), list[int]()
    child = extension.task("child", signals={"arrive": Stay})

    @child.phase
    async def listen(ctx: everturn.TaskContext, _: None) -> Next:
        children.append(ctx.task_id)
        return ctx.complete(ctx.wake.value) if ctx.wake.signal else ctx.sleep(listen, signals=[("arrive", "k")])

    @extension.tool
    async def parent(ctx: everturn.ToolContext) -> Stay | Next:
        if ctx.wake:
            return Stay(**ctx.wake.results()[0])
        ctx.spawn(child.new())
        return ctx.park_on_children()

    session = client.session()
    with Worker(client, [extension]):
        submission = session.submit(script(("parent", {})), extensions=["family"])
        wait_for(lambda: children)
        assert session.task(children[0]).signal("arrive", "k", 5).delivery == v1.DELIVERY_INVALID
        assert session.task(children[0]).signal("arrive", "k", STAY).delivery == v1.DELIVERY_DELIVERED
        assert json.loads(session.wait(submission.id).answer) == [STAY.model_dump_json()]


def test_a_stuck_thread_is_cut_off_and_its_work_goes_on_elsewhere(client: Client) -> None:
    extension = Extension("stuck")
    contexts: list[blocking.WorkflowContext] = []

    @extension.workflow
    def stuck(ctx: blocking.WorkflowContext, _: None) -> int:
        contexts.append(ctx)
        if len(contexts) == 1:
            ctx.wait_cancelled()
        return ctx.attempt

    with Worker(client, [extension], grace=0):
        task = client.queue("stuck").spawn(stuck.new(None))
        wait_for(lambda: contexts)
    assert contexts[0].cancelled
    with Worker(client, [extension]):
        assert task.result() == 1


def test_threads_share_a_client_and_migrate_documents(client: Client) -> None:
    session = client.session()
    session.create()
    session.transact(lambda it: it.put(Document("tally", dict[str, int]), {"old": 100}))
    tally = Document("tally", dict[str, int], version=1, migrate=lambda version, value: {"n": value["old"]})

    def increment(transaction: blocking.Transaction) -> None:
        transaction.put(tally, {"n": (transaction.get(tally) or {})["n"] + 1})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(session.transact, [increment] * 8))
    assert next(session.watch_document(tally)) == {"n": 108}


def test_the_rest_of_the_client_reaches_the_service(client: Client) -> None:
    extension = Extension("careful")
    extension.tool(lambda: "paid", name="pay", approval=True)
    session, queue = client.session(), client.queue("rest")
    watch_tasks = v1.WatchTasksRequest(session_id=session.id)
    with Worker(client, [extension]):
        submission = session.submit(script(("pay", {})), extensions=["careful"])
        client.approve(next(asks for asks in client.watch_asks(session.id) if asks)[0].id)
        assert session.wait(submission.id).answer == '["paid"]'
        submission = session.submit(script(("pay", {})))
        session.view().until(lambda snapshot: snapshot.asks)
        assert next(client.follow(lambda to: to.conversations.WatchTasks, watch_tasks)).tree.tasks
        assert session.withdraw(session.steer("never mind").id) == v1.WITHDRAWAL_ABORTED
        session.abort()
        assert session.wait(submission.id).failure.reason == v1.REASON_ABORTED
    assert not session.configure(clear=[v1.SETTING_EXTENSIONS]).HasField("extensions")
    assert session.run_as(list[int], script()) == []
    assert session.context()[-1].HasField("assistant")
    assert list(session.commits())[-1].sequence == session.snapshot().sequence
    session.publish("notes", b"text")
    assert session.artifact("notes") == b"text"
    assert list(session.fork().entries()) == list(session.entries())
    assert session.id in [summary.session_id for summary in client.sessions()]
    assert session.delete()
    with pytest.raises(RefusedError, match=session.id) as refusal:
        session.snapshot()
    assert refusal.value.reason == "SESSION_NOT_FOUND"

    assert queue.schedule("yearly", "0 0 1 1 *", NewTask.workflow("unknown")).month == 1
    assert (len(queue.schedules()), queue.unschedule("yearly")) == (1, True)
    ids = [queue.spawn(NewTask.workflow("unknown", retry_delay=2, backoff="fixed")).id for _ in range(101)]
    assert [task.id for task in queue.tasks()] == ids[::-1]
    with pytest.raises(TimeoutError):
        queue.task(ids[0]).result(timeout=0.01)
    queue.task(ids[0]).cancel()
    with pytest.raises(TaskFailedError):
        queue.task(ids[0]).result()
    assert queue.task(ids[0]).retry(fresh=True).get().task.id > ids[-1]
    queue.configure(retention=3600)
    assert (queue.emit("once", 1), queue.emit("once", 2)) == (True, False)
    assert [event.payload for event in queue.events()] == ["1"]


def test_a_stream_survives_a_cancelled_wait() -> None:
    async def follow() -> None:
        async with everturn.Client() as client:
            session = client.session()
            await session.create()
            view = await session.view()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(view.next(), 0.01)
            written = await session.submit(v1.Write(kind="note", data="{}"))
            assert (await view.until(lambda snapshot: snapshot.entries)).entries[0].id == written.entry_id

    asyncio.run(follow())


def test_a_worker_that_cannot_be_installed_says_why(client: Client) -> None:
    with pytest.raises(RefusedError, match="name"), Worker(client, [Extension("no spaces")]):
        pass


def test_the_token_comes_from_the_file_that_a_deployment_names(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def refuse(_request: bytes, context: grpc.ServicerContext) -> bytes:
        context.abort(grpc.StatusCode.PERMISSION_DENIED, str(dict(context.invocation_metadata())["authorization"]))

    class Echo(grpc.GenericRpcHandler):
        def service(self, _details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
            return grpc.unary_unary_rpc_method_handler(refuse)

    server = grpc.server(ThreadPoolExecutor(1), handlers=[Echo()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    monkeypatch.setenv("EVERTURN_TOKEN_FILE", str(tmp_path / "token"))
    try:
        with Client(f"127.0.0.1:{port}") as client, pytest.raises(RefusedError, match=r"Bearer s3cret$"):
            list(client.sessions())
    finally:
        server.stop(0)
