import { ProtocolError, reasonOf, required, UnansweredError } from "../errors.js";
import * as pb from "../proto.js";
import type { CallOptions, WatchOptions } from "../transport/failover.js";
import { type Init, pause } from "../values.js";
import type { BaseClient } from "./client.js";
import { addressOf, type DocumentType, Transaction, valueOf } from "./documents.js";
import { pages } from "./pages.js";
import { Queue } from "./queue.js";
import { applyCommit } from "./view.js";

/** The pause after a conflict is random up to a bound, which doubles up to this. */
const LONGEST_PAUSE_MS = 200;

/** A conversation's configuration. A list of extensions adds them to the agent's. */
export type Settings = Omit<Init<typeof pb.ConfigSchema>, "extensions"> & {
  extensions?: readonly (string | { name: string })[] | Init<typeof pb.ExtensionChoiceSchema>;
};

/** The settings, if any, change in the same commit. */
export interface SubmitOptions extends CallOptions, Settings {
  /** A known id gives the first submission and runs nothing. */
  requestId?: string;
  /** Join the run in progress after its next tool round, instead of waiting for its answer. */
  steer?: boolean;
}

/** A user's text, or any other submission: `{ case: "reset", value: {} }`. */
export type Content = string | NonNullable<Init<typeof pb.SubmitRequestSchema>["content"]>;

/** Where a watch goes on from. A snapshot will do. */
export interface Position {
  sequence: bigint;
  uid?: string;
}

export interface ViewUpdate {
  snapshot: pb.Snapshot;
  /** What changed. Unset when the snapshot replaces all that came before: at first, and after missed commits. */
  commit?: pb.Commit;
}

/** The calls on one session, and on one of its conversations: at first the root. */
export class Session {
  /** For requests that are made through `client.rpc`. */
  readonly ids: { readonly sessionId: string; readonly conversationId: bigint };
  readonly #rpc: BaseClient["rpc"];

  constructor(
    readonly client: BaseClient,
    readonly id: string,
    readonly conversationId = 0n,
  ) {
    this.ids = { sessionId: id, conversationId };
    this.#rpc = client.rpc;
  }

  /** A handle to a fork or a subagent of the same session. */
  conversation(id: bigint): Session {
    return new Session(this.client, this.id, id);
  }

  /** The session's own tasks and parked calls. */
  get tasks(): Queue {
    return new Queue(this.client, this.id, this.conversationId);
  }

  /** Submits, waits as long as the run takes, and gives the answer's text. Throws `UnansweredError` without one. */
  async run(content: Content, options: SubmitOptions = {}): Promise<string> {
    const { failure, answer } = await this.#submit(content, options, true);
    if (failure) throw new UnansweredError(failure);
    return answer;
  }

  /** Returns once the submission is on a quorum's disks. */
  submit(content: Content, options: SubmitOptions = {}): Promise<pb.Submission> {
    return this.#submit(content, options, false);
  }

  /** Returns once the submission is done or unanswered. */
  async wait(submissionId: bigint, options?: CallOptions): Promise<pb.Submission> {
    const reply = await this.#rpc.sessions.waitSubmission({ sessionId: this.id, submissionId }, options);
    return required(reply.submission, "submission");
  }

  /** Takes a submission out of the queue. */
  async withdraw(submissionId: bigint): Promise<pb.Withdrawal> {
    return (await this.#rpc.sessions.withdraw({ sessionId: this.id, submissionId })).result;
  }

  /** Stops the run with its subagents, and withdraws queued inputs. Returns once they have ended. */
  async abort(reach: { runOnly?: boolean; includeBackground?: boolean } = {}): Promise<void> {
    await this.#rpc.sessions.abort({ ...this.ids, ...reach });
  }

  /** Creates the session, with `metadata` for its tools. False if it existed. */
  async create({ metadata, ...settings }: Settings & { metadata?: Record<string, string> } = {}): Promise<boolean> {
    return (await this.#rpc.sessions.createSession({ sessionId: this.id, metadata, config: config(settings) })).created;
  }

  /** Changes what is set, and puts what is in `clear` back to the agent's own. */
  async configure(set: Settings, clear: pb.Setting[] = []): Promise<pb.Config> {
    return required(
      (await this.#rpc.conversations.configure({ ...this.ids, set: config(set), clear })).config,
      "config",
    );
  }

  /** A new conversation with this one's history, up to an entry or all of it. */
  async fork(entryId?: bigint): Promise<Session> {
    return this.conversation((await this.#rpc.conversations.fork({ ...this.ids, entryId })).conversationId);
  }

  /** Stops the session's work and removes all that it holds. False if there was none. */
  async delete(): Promise<boolean> {
    return (await this.#rpc.sessions.deleteSession({ sessionId: this.id })).deleted;
  }

  async snapshot(options?: CallOptions): Promise<pb.Snapshot> {
    return required((await this.#rpc.sessions.getSession(this.ids, options)).snapshot, "snapshot");
  }

  async *entries(query: { newestFirst?: boolean; cursor?: bigint } = {}): AsyncGenerator<pb.Entry, void> {
    const fetch = (cursor = query.cursor) => this.#rpc.sessions.listEntries({ ...this.ids, ...query, cursor });
    for await (const page of pages(fetch, (page) => page.nextCursor)) yield* page.entries;
  }

  /** The messages that a model would be shown: now, or as of an entry. */
  async context(entryId?: bigint): Promise<pb.Message[]> {
    return (await this.#rpc.sessions.getContext({ ...this.ids, entryId })).messages;
  }

  /** The calls that wait for a person. Decide them with `client.approve` and `client.deny`. */
  asks(): Promise<pb.Ask[]> {
    return this.client.asks({ sessionId: this.id });
  }

  /** Every commit, once and in order, whichever nodes fail. A snapshot comes first unless `after` is still retained. */
  async *watch({ after, ...options }: WatchOptions & { after?: Position } = {}): AsyncGenerator<
    pb.WatchResponse,
    void
  > {
    let { sequence, uid }: Position = after ?? { sequence: 0n };
    const request = () => ({ ...this.ids, afterSequence: sequence, uid });
    for await (const response of this.client.transport.follow(pb.SessionService.method.watch, request, options)) {
      const { case: kind, value } = response.update;
      if (kind === "snapshot") ({ sequence, uid } = value);
      // A gap or a repeat would leave a view silently wrong.
      if (kind === "commit" && value.sequence !== ++sequence) {
        throw new ProtocolError(`the node sent commit ${value.sequence} after commit ${sequence - 1n}`);
      }
      yield response;
    }
  }

  /** The events of `watch`, one by one. A snapshot comes as one too, since it may stand in for missed events. */
  async *events(options?: WatchOptions & { after?: Position }): AsyncGenerator<SessionEvent, void> {
    for await (const { update } of this.watch(options)) {
      if (update.case === "snapshot") {
        yield { ...update, sequence: update.value.sequence, conversationId: update.value.conversationId };
      } else if (update.case === "commit") {
        const { sequence, events } = update.value;
        for (const { kind, conversationId } of events) yield { ...kind, sequence, conversationId };
      }
    }
  }

  /** The conversation as it is, and again after each commit. Snapshots are never changed in place. */
  async *view({ from, ...options }: WatchOptions & { from?: pb.Snapshot } = {}): AsyncGenerator<ViewUpdate, void> {
    let snapshot = from;
    if (snapshot) yield { snapshot };
    for await (const { update } of this.watch({ ...options, after: from })) {
      if (update.case === "snapshot") yield { snapshot: (snapshot = update.value) };
      if (update.case === "commit") {
        snapshot = applyCommit(required(snapshot, "snapshot"), update.value);
        yield { snapshot, commit: update.value };
      }
    }
  }

  /** Follows the conversation until `condition` holds, which may be at once. */
  async until(condition: (snapshot: pb.Snapshot) => unknown, options: WatchOptions = {}): Promise<pb.Snapshot> {
    for await (const { snapshot } of this.view(options)) if (condition(snapshot)) return snapshot;
    throw options.signal?.reason;
  }

  /** The live tasks of all of the session's conversations, and again whenever they change. */
  async *watchTasks(options?: WatchOptions): AsyncGenerator<pb.TaskTree, void> {
    const { watchTasks } = pb.ConversationService.method;
    for await (const { tree } of this.client.transport.follow(watchTasks, () => ({ sessionId: this.id }), options)) {
      yield required(tree, "tree");
    }
  }

  /** The document's value now, or as it was at an entry. */
  async document<T>(type: DocumentType<T>, entryId?: bigint): Promise<T | undefined> {
    const { document } = await this.#rpc.data.getDocument({ ...this.ids, address: addressOf(type), entryId });
    return valueOf(type, document);
  }

  /** The document's value now, and again whenever it changes. */
  async *watchDocument<T>(type: DocumentType<T>, options?: WatchOptions): AsyncGenerator<T | undefined, void> {
    const request = () => ({ ...this.ids, address: addressOf(type) });
    for await (const { document } of this.client.transport.follow(
      pb.DataService.method.watchDocument,
      request,
      options,
    )) {
      yield valueOf(type, document);
    }
  }

  /**
   * Runs `work` and commits all that it wrote, or nothing. If something that it read has changed meanwhile, it runs
   * again, for up to `retryForMs`; so it should do nothing else.
   */
  async transact<T>(work: (transaction: Transaction) => T | Promise<T>): Promise<T> {
    const deadline = performance.now() + this.client.transport.retryForMs;
    for (let bound = 2; ; bound = Math.min(bound * 2, LONGEST_PAUSE_MS)) {
      const transaction = new Transaction(this);
      const result = await work(transaction);
      try {
        await this.#rpc.data.commit({ ...transaction.request(), ...this.ids });
        return result;
      } catch (error) {
        if (reasonOf(error) !== "CONFLICT" || performance.now() >= deadline) throw error;
      }
      await pause(bound * Math.random());
    }
  }

  /** Adds a version of an artifact. */
  async publish(name: string, content: Uint8Array | string, mediaType?: string): Promise<pb.Artifact> {
    if (typeof content === "string") content = new TextEncoder().encode(content);
    const reply = await this.#rpc.data.publishArtifact({ ...this.ids, name, content, mediaType });
    return required(reply.artifact, "artifact");
  }

  /** An artifact and its content. Without a version, the newest. */
  artifact(name: string, version?: number): Promise<pb.GetArtifactResponse> {
    return this.#rpc.data.getArtifact({ ...this.ids, name, version });
  }

  async #submit(given: Content, { signal, requestId, steer, ...settings }: SubmitOptions, wait: boolean) {
    let content: Content = typeof given === "string" ? { case: "input", value: { text: given } } : given;
    if (steer && content.case === "input") {
      content = { case: "input", value: { ...content.value, whenBusy: pb.WhenBusy.STEER } };
    }
    const request = { ...this.ids, requestId, content, wait, config: config(settings) };
    return required((await this.#rpc.sessions.submit(request, { signal })).submission, "submission");
  }
}

export type SessionEvent = (pb.Event["kind"] | { case: "snapshot"; value: pb.Snapshot }) & {
  sequence: bigint;
  /** 0 if the event is the whole session's. */
  conversationId: bigint;
};

function config(settings: Settings): Init<typeof pb.ConfigSchema> | undefined {
  if (Object.keys(settings).length === 0) return undefined;
  const { extensions } = settings;
  if (!extensions || !("length" in extensions)) return { ...settings, extensions };
  return { ...settings, extensions: { add: extensions.map((it) => (typeof it === "string" ? it : it.name)) } };
}
