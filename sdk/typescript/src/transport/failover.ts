import {
  create,
  type DescMessage,
  type DescMethodStreaming,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import { durationMs, DurationSchema } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError, type Transport } from "@connectrpc/connect";
import { createAsyncIterable } from "@connectrpc/connect/protocol";
import { SessionService, TaskService } from "../proto.js";
import { duration, randomId } from "../values.js";
import type { Link } from "./link.js";
import { isTransient, type Nodes, Retry } from "./retry.js";

export interface CallOptions {
  /** Stops the call. What it has started in the service goes on. */
  signal?: AbortSignal;
}

export interface WatchOptions extends CallOptions {
  /** Told when the node is lost, with the cause, and when another serves the watch. */
  onConnection?: (connected: boolean, cause?: unknown) => void;
}

const { listEntries, submit, waitSubmission, abort, watch } = SessionService.method;
const { waitTask } = TaskService.method;

/** A node holds these until something happens in the session, however long that takes. */
const HELD = new Set<unknown>([waitSubmission, abort, waitTask]);

/** A transport that makes up request ids, and tries node after node. */
export class Failover implements Nodes, Transport {
  current = 0;
  /** Private even at run time, so that logging a client does not show its token. */
  readonly #headers: Record<string, string>;
  readonly #closing = new AbortController();
  readonly closed = this.#closing.signal;

  constructor(
    readonly links: readonly Link[],
    readonly retryForMs: number,
    headers: Record<string, string>,
  ) {
    this.#headers = headers;
  }

  unary: Transport["unary"] = async (method, signal, timeoutMs, header, input, context) => {
    const fields = input as { sessionId?: string; requestId?: string; wait?: boolean };
    const request =
      "requestId" in method.input.field && !fields.requestId ? { ...input, requestId: randomId() } : input;
    const held = HELD.has(method) || ((method as unknown) === submit && fields.wait);
    const retry = new Retry(this, signal);
    const rest = (method as unknown) === waitTask ? countingDown(request) : () => request;
    for (;;) {
      try {
        return await using(retry, (it) => it.unary(method, signal, timeoutMs, this.#with(header), rest(), context));
      } catch (error) {
        await (held ? this.#dropped(retry, error, fields.sessionId) : retry.failed(error));
      }
    }
  };

  /** One try, on the node that last worked. A half-read stream cannot be repeated; watches use `follow`. */
  stream: Transport["stream"] = (method, signal, timeoutMs, header, input, context) =>
    new Retry(this, signal).link.connection.transport.stream(
      method,
      signal,
      timeoutMs,
      this.#with(header),
      input,
      context,
    );

  /** A watch that opens `request()` again whenever it breaks. It ends without an error when its signal aborts. */
  async *follow<I extends DescMessage, O extends DescMessage>(
    method: DescMethodStreaming<I, O>,
    request: () => MessageInitShape<I>,
    { signal, onConnection }: WatchOptions = {},
  ): AsyncGenerator<MessageShape<O>, void> {
    const retry = new Retry(this, signal);
    let connected = false;
    const report = (now: boolean, cause?: unknown) => {
      if (now !== connected) onConnection?.((connected = now), cause);
    };
    try {
      for (;;) {
        const input = request();
        try {
          for await (const message of this.open(retry, method, createAsyncIterable([input]))) {
            retry.served();
            report(true);
            yield message;
          }
        } catch (error) {
          if (!signal?.aborted) report(false, error);
          // The other watches send their whole state at once, which says that they are served.
          if ((method as unknown) !== watch) await retry.failed(error);
          else if (await this.#dropped(retry, error, (input as { sessionId?: string }).sessionId)) report(true);
        }
      }
    } catch (error) {
      if (!signal?.aborted) throw error;
    }
  }

  /** One try at a stream that should never end. Leaving the loop cancels it. */
  async *open<I extends DescMessage, O extends DescMessage>(
    { link, signal }: Pick<Retry, "link" | "signal">,
    method: DescMethodStreaming<I, O>,
    input: AsyncIterable<MessageInitShape<I>>,
  ): AsyncGenerator<MessageShape<O>, never> {
    const call = new AbortController();
    const cancel = () => {
      call.abort();
    };
    signal?.addEventListener("abort", cancel);
    try {
      const { message } = await link.acquire().stream(method, call.signal, undefined, this.#headers, input);
      for await (const response of message) yield response;
      throw new ConnectError("the node ended the stream", Code.Unavailable);
    } finally {
      link.release();
      signal?.removeEventListener("abort", cancel);
      cancel();
    }
  }

  close(): void {
    this.#closing.abort(new Error("the client is closed"));
    for (const link of this.links) link.connection.hangUp("the client is closed");
  }

  /**
   * A held call or a watch failed. Neither says when it is being served, so a small read does: that tells an outage
   * from a series of takeovers. True if a node has answered that read.
   */
  async #dropped(retry: Retry, error: unknown, sessionId?: string): Promise<boolean> {
    const overloaded = error instanceof ConnectError && error.code === Code.ResourceExhausted;
    // An overload before a long wait is no part of this outage.
    if (!overloaded) retry.served();
    await retry.failed(error);
    if (overloaded) return false;
    const probe = { sessionId, pageSize: 1, interruptedOnly: true };
    for (;;) {
      try {
        await using(retry, (it) => it.unary(listEntries, retry.signal, undefined, this.#headers, probe));
        break;
      } catch (error) {
        if (!isTransient(error)) break;
        await retry.failed(error);
      }
    }
    retry.served();
    return true;
  }

  #with(header: HeadersInit | undefined): HeadersInit {
    return header ? { ...this.#headers, ...Object.fromEntries(new Headers(header)) } : this.#headers;
  }
}

/** Gives the request with what is left of its timeout, so that another try does not start the wait afresh. */
function countingDown<T extends object>(request: T): () => T {
  const { timeout } = request as { timeout?: MessageInitShape<typeof DurationSchema> };
  if (!timeout) return () => request;
  const end = performance.now() + durationMs(create(DurationSchema, timeout));
  return () => ({ ...request, timeout: duration(Math.max(0, end - performance.now())) });
}

async function using<T>({ link }: Retry, call: (transport: Transport) => Promise<T>): Promise<T> {
  try {
    return await call(link.acquire());
  } finally {
    link.release();
  }
}
