/** What each hook is shown and may answer. Answering `undefined` changes nothing. */
import type { NewTask } from "../client/tasks.js";
import { required } from "../errors.js";
import * as pb from "../proto.js";
import { decode, duration, encode, type Init } from "../values.js";
import type { Context } from "./context.js";
import { type CallResult, callResult, type ReplyFields, toolReturn } from "./tool.js";

// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- A hook with nothing to say needs no `return`.
type Optional<T> = T | undefined | void;
export type Hook<Subject, Answer> = (
  subject: Subject,
  context: Context,
) => Optional<Answer> | Promise<Optional<Answer>>;

export interface Call {
  tool: string;
  arguments: Record<string, unknown>;
  /** A person has approved it. */
  approved: boolean;
}

export interface Response {
  text: string;
  message: pb.AssistantMessage;
}

export interface Hooks {
  /** Rewrites or rejects a user's input before it is placed. */
  onInput: Hook<string, { text: string } | { reject: string }>;
  /** Replaces the messages, for one attempt. */
  beforeRequest: Hook<pb.Message[], (pb.Message | Init<typeof pb.MessageSchema>)[]>;
  /** Replaces the JSON body, for one attempt. */
  beforeProviderRequest: Hook<string, string>;
  /** Replaces a response's text. Watchers then see none of a response until it is whole. */
  afterResponse: Hook<Response, string>;
  /** Sees each response, which still streams. */
  observeResponse: Hook<Response, unknown>;
  /** Rewrites a call's arguments, blocks it, or has it wait for a person. Throwing blocks it. */
  beforeTool: Hook<Call, { arguments?: object; block?: string; approval?: boolean | { timeoutMs: number } }>;
  /** Replaces fields of a call's result. */
  afterTool: Hook<Call & { result: CallResult }, ReplyFields>;
  /** Starts tasks that the round waits for. One that completes with `{ end: true }` ends the run. */
  afterTools: Hook<pb.ToolResult[], NewTask[]>;
  /** Sees the answer, and continues the run with a message, or starts tasks that may complete with `{ continue }`. */
  onYield: Hook<string, { continue?: string; tasks?: NewTask[] }>;
  /** Sees the answer, and starts tasks that keep the conversation busy. */
  afterRun: Hook<string, NewTask[]>;
  /** Sees what the summariser would be sent, and supplies the summary or declines. */
  beforeCompact: Hook<string, { summary: string } | { decline: string }>;
}

export type HookReply = Init<typeof pb.HookReplySchema>;
export type Subject<Name> = Extract<pb.HookJob["subject"], { case: Name }>["value"];

interface Adapter<Name extends keyof Hooks> {
  point: pb.HookPoint;
  run(hook: Hooks[Name], subject: Subject<Name>, context: Context): Promise<HookReply>;
}

function adapt<Wire, Shown, Answer>(
  point: pb.HookPoint,
  show: (subject: Wire) => Shown,
  reply: (answer: Answer, shown: Shown) => HookReply,
) {
  const run = async (hook: Hook<Shown, Answer>, subject: Wire, context: Context) => {
    const shown = show(subject);
    const answer = (await hook(shown, context)) ?? undefined;
    return answer === undefined ? {} : reply(answer, shown);
  };
  return { point, run };
}

const asIs = (text: string) => text;
const text = (text: string) => ({ text });
const tasks = (tasks: NewTask[]) => ({ tasks });

const call = ({ tool, arguments: args, approved }: pb.CallHook): Call => ({
  tool,
  approved,
  arguments: parsed(args),
});

/** The after-tool hook also sees calls whose arguments were no JSON. */
function parsed(args: string): Call["arguments"] {
  try {
    return (decode(args) ?? {}) as Call["arguments"];
  } catch {
    return {};
  }
}

/** Plain JavaScript can return anything, and ignoring it would let a call past a guard that meant to stop it. */
function requireVerdict(answer: unknown): void {
  const isKnown = (key: string) => ["arguments", "block", "approval"].includes(key);
  if (typeof answer !== "object" || answer instanceof Error || !Object.keys(answer ?? {}).every(isKnown)) {
    throw new TypeError("beforeTool must return nothing, or an object with `arguments`, `block` or `approval`");
  }
}

const response = (message: pb.AssistantMessage): Response => ({
  message,
  text: message.blocks.map(({ kind }) => (kind.case === "text" ? kind.value : "")).join(""),
});

const { HookPoint: Point } = pb;

export const ADAPTERS: { [Name in keyof Hooks]: Adapter<Name> } = {
  onInput: adapt(Point.ON_INPUT, asIs, (answer) => ("reject" in answer ? { refusal: answer.reject } : answer)),
  beforeRequest: adapt(
    Point.BEFORE_REQUEST,
    ({ messages }) => messages,
    (messages) => ({ messages: { messages } }),
  ),
  beforeProviderRequest: adapt(Point.BEFORE_PROVIDER_REQUEST, asIs, text),
  afterResponse: adapt(Point.AFTER_RESPONSE, response, text),
  observeResponse: adapt(Point.OBSERVE_RESPONSE, response, () => ({})),
  beforeTool: adapt(Point.BEFORE_TOOL, call, (answer) => {
    requireVerdict(answer);
    const { arguments: args, block, approval } = answer;
    return {
      text: args && encode(args),
      refusal: block,
      approval: approval ? duration(approval === true ? 0 : approval.timeoutMs) : undefined,
    };
  }),
  afterTool: adapt(
    Point.AFTER_TOOL,
    (subject) => ({ ...call(subject), result: callResult(required(subject.result, "result")) }),
    (changes, { result }) => ({ result: toolReturn({ ...result, ...changes }) }),
  ),
  afterTools: adapt(
    Point.AFTER_TOOLS,
    ({ messages }) => messages.flatMap(({ role }) => (role.case === "toolResult" ? [role.value] : [])),
    tasks,
  ),
  onYield: adapt(Point.ON_YIELD, asIs, (answer) => ({ text: answer.continue, tasks: answer.tasks })),
  afterRun: adapt(Point.AFTER_RUN, asIs, tasks),
  beforeCompact: adapt(Point.BEFORE_COMPACT, asIs, (answer) =>
    "decline" in answer ? { refusal: answer.decline } : { text: answer.summary },
  ),
};
