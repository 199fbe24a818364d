/** What the shared scenarios leave out: the browser's client, and what is particular to JavaScript. */
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { createServer as createHttp2Server } from "node:http2";
import { connect, createServer, type Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { inspect } from "node:util";
import { equals, fromBinary } from "@bufbuild/protobuf";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { Code } from "@connectrpc/connect";
import { Client, Extension, pb, reasonOf, reply, Worker } from "everturn";
import { Client as BrowserClient } from "everturn/browser";
import { z } from "zod";
import { listen, startNode } from "./harness.ts";

const node = await startNode();
const client = new Client({ addresses: node.address, retryForMs: 60_000 });

/** Stands for a node that can freeze: its connections then stay open, and nothing comes through them. */
async function freezable() {
  const sockets: Socket[] = [];
  let frozen = false;
  const server = createServer((socket) => {
    const upstream = connect(Number(node.address.split(":")[1]), "127.0.0.1");
    for (const end of [socket, upstream]) sockets.push(end.unref().on("error", () => undefined));
    if (!frozen) socket.pipe(upstream).pipe(socket);
  });
  const freeze = () => {
    frozen = true;
    for (const socket of sockets) socket.unpipe();
  };
  return { address: await listen(server), freeze };
}

for (const [entry, EntryClient] of Object.entries({ node: Client, browser: BrowserClient })) {
  test(`${entry}: a view leaves a node that freezes, and ends equal to a snapshot`, async () => {
    node.script = () => "hello";
    const session = client.session();
    await session.create();
    const first = await freezable();
    const watcher = new EntryClient({ addresses: [first.address, node.address], silenceMs: 1_000, retryForMs: 60_000 });
    const states: boolean[] = [];
    let expected: pb.Snapshot | undefined;
    for await (const { snapshot } of watcher.session(session.id).view({ onConnection: (up) => states.push(up) })) {
      if (!expected) {
        first.freeze();
        await session.run("hi");
        expected = await session.snapshot();
      } else if (snapshot.sequence === expected.sequence) {
        assert.ok(equals(pb.SnapshotSchema, snapshot, expected));
        break;
      }
    }
    assert.equal(states.at(-1), true);
    await assert.rejects(watcher.session().snapshot(), (error) => reasonOf(error) === "SESSION_NOT_FOUND");
    watcher.close();
  });
}

test("a step beside a wait finishes once, and a wait inside a step is an error", async () => {
  const extension = new Extension("flows");
  let runs = 0;
  const beside = extension.workflow("beside", { input: z.null() }, async (_, context) => {
    const [value] = await Promise.all([context.step("slow", () => setTimeout(100, ++runs)), context.sleep("nap", 1)]);
    return value;
  });
  const inside = extension.workflow("inside", { input: z.null(), maxAttempts: 1 }, (_, context) =>
    context.step("outer", () => context.sleep("nap", 1)),
  );
  const worker = await new Worker(client, [extension]).start();
  const queue = client.queue("flows");
  assert.equal(await queue.result((await queue.spawn(beside, null)).id), 1);
  await assert.rejects(queue.result((await queue.spawn(inside, null)).id), /cannot wait inside a step/);
  await worker.stop();
});

test("a result that cannot be sent fails only its call", async () => {
  const extension = new Extension("odd")
    .tool("huge", { description: "" }, () => reply({ details: "x".repeat(41 << 20) }))
    .tool("bigint", { description: "" }, () => 1n)
    .tool("long", { description: "", keepTail: true }, () => `${"€\n".repeat(10 << 20)}end`)
    .tool("object", { description: "" }, () => ({ output: 1 }));
  const worker = await new Worker(client, [extension]).start();
  node.script = (results) =>
    results.length > 0 ? JSON.stringify(results) : ["huge", "bigint", "long", "object"].map((tool) => [tool, {}]);
  const results = JSON.parse(await client.session().run("go", { extensions: [extension] })) as string[];
  for (const [index, pattern] of [/the limit is/, /BigInt/, /€\nend/, /^\{"output":1\}$/].entries()) {
    assert.match(results[index] ?? "", pattern);
  }
  await worker.stop();
});

test("a guard whose answer means nothing blocks the call", async () => {
  const answers = [false, "no", { blocked: "a slip" }, new Error("returned, not thrown"), {}];
  const extension = new Extension("careless")
    .tool("act", { description: "", parameters: z.object({ n: z.number() }) }, () => "done")
    .hook("beforeTool", (call) => answers[Number(call.arguments.n)] as undefined);
  const worker = await new Worker(client, [extension]).start();
  node.script = (results) => (results.length > 0 ? JSON.stringify(results) : answers.map((_, n) => ["act", { n }]));
  const results = JSON.parse(await client.session().run("go", { extensions: [extension] })) as string[];
  assert.equal(results.pop(), "done");
  for (const result of results) assert.match(result, /beforeTool must return/);
  await worker.stop();
});

test("a wait that is tried again asks only for the time that is left", async () => {
  const timeouts: number[] = [];
  const failing = createHttp2Server((request, response) => {
    void buffer(request).then(async (body) => {
      const { timeout } = request.url.endsWith("WaitTask")
        ? fromBinary(pb.WaitTaskRequestSchema, body.subarray(5))
        : {};
      if (timeout) timeouts.push(durationMs(timeout));
      await setTimeout(20);
      const status = timeout && timeouts.length === 1 ? Code.Unavailable : Code.NotFound;
      response.writeHead(200, { "content-type": "application/grpc", "grpc-status": status }).end();
    });
  });
  const waiter = new Client({ addresses: await listen(failing), retryForMs: 60_000 });
  await assert.rejects(waiter.queue("q").wait(1n, { timeoutMs: 600_000 }));
  const [first = 0, second = Infinity] = timeouts;
  assert.ok(second < first - 10, String(timeouts));
  waiter.close();
});

test("a tool that parks between polls makes a new call each time", async () => {
  let polls = 0;
  const extension = new Extension("polling")
    .tool("poll", { description: "" }, () => ++polls)
    .tool("patient", { description: "" }, async (_, context) => {
      const seen = [...((context.checkpoint ?? []) as string[]), (await context.call("poll")).output];
      return seen.length < 3 ? context.park(seen, { sleep: { ms: 1 } }) : seen.join();
    });
  const worker = await new Worker(client, [extension]).start();
  node.script = ([result]) => result ?? [["patient", {}]];
  assert.equal(await client.session().run("go", { extensions: [extension] }), "1,2,3");
  await worker.stop();
});

test("an input that is more than text can steer", async () => {
  const extension = new Extension("slow").tool("hang", { description: "" }, () => new Promise(() => undefined));
  const worker = await new Worker(client, [extension]).start();
  node.script = () => [["hang", {}]];
  const session = client.session();
  await session.submit("go", { extensions: [extension] });
  await session.submit({ case: "input", value: { text: "left", data: "{}" } }, { steer: true });
  const content = (await session.snapshot()).queue[0]?.content;
  assert.equal(content?.case === "input" && content.value.whenBusy, pb.WhenBusy.STEER);
  await session.abort();
  await worker.stop();
});

test("the token is read from EVERTURN_TOKEN_FILE, and a logged client does not show it", async () => {
  const file = `${node.directory}/token`;
  writeFileSync(file, "s3cret\n");
  const echo = createHttp2Server(({ headers }, response) => {
    response
      .writeHead(200, { "content-type": "application/grpc", "grpc-status": 7, "grpc-message": headers.authorization })
      .end();
  });
  const addresses = await listen(echo);
  process.env.EVERTURN_TOKEN_FILE = file;
  const bearer = new Client({ addresses });
  delete process.env.EVERTURN_TOKEN_FILE;
  await assert.rejects(bearer.asks(), /Bearer s3cret$/);
  assert.doesNotMatch(inspect(bearer, { depth: null }), /s3cret/);
  bearer.close();
});
