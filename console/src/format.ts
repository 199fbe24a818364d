import type { Usage } from "everturn/proto";

type Time = { seconds: bigint; nanos: number } | undefined;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const UNITS = [
  ["day", 86_400],
  ["hour", 3_600],
  ["minute", 60],
] as const;

export const millis = (time: Time) => (time ? Number(time.seconds) * 1000 + time.nanos / 1e6 : 0);
export const count = (value: number | bigint) => compact.format(value);
export const plural = (value: number, noun: string) => `${value.toLocaleString("en")} ${noun}${value === 1 ? "" : "s"}`;
export const dollars = (value: number) => `$${value.toFixed(value < 0.1 ? 4 : 2).replace(/(\.\d\d)00$/, "$1")}`;
export const bytes = (size: bigint) => (size < 1000n ? `${size} B` : `${count(size).replace(/[KM]/, " $&")}B`);

export function clock(time: Time): string {
  const date = new Date(millis(time));
  return (date.toDateString() === new Date().toDateString() ? timeOfDay : dayAndTime).format(date);
}

export function fromNow(time: Time): string {
  const seconds = (millis(time) - Date.now()) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  if (unit) return relative.format(Math.round(seconds / unit[1]), unit[0]);
  return seconds > 1 ? `in ${Math.round(seconds)} s` : "just now";
}

/** An enum's name for people: BUDGET_EXHAUSTED is "Budget exhausted". */
export function words(name: string | undefined = "unknown"): string {
  return name.charAt(0).toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");
}

/** A string, an empty object or array, or punctuation, with the space around it. */
const JSON_TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*"|{}|\[]|[{}[\],:])\s*/g;
/** Deeper levels are indented no further, so that the text grows linearly. */
const MAX_INDENT = 20;

/** These would show what follows them in another order. */
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;

/** Changes only the spaces and escapes in JSON, since people approve what they see. Other text is left as it is. */
export function indented(json: string): string {
  let depth = 0;
  const line = (change: number) => {
    depth += change;
    return `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  };
  try {
    JSON.parse(json);
    const escaped = json.replace(REORDERING, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);
    return escaped.replace(JSON_TOKEN, (_, token: string) => {
      if (token === "{" || token === "[" || token === ",") return token + line(token === "," ? 0 : 1);
      return token === "}" || token === "]" ? line(-1) + token : token === ":" ? ": " : token;
    });
  } catch {
    return json;
  }
}

/** JSON, or the start of it, without the punctuation that crowds a single line. */
export const gist = (json: string) =>
  json
    .replace(/^{|}$/g, "")
    .replace(/"(\w+)":\s*/g, "$1: ")
    .replace(/,(?=\w+: )/g, ", ");

export type Spend = { tokens: number; usd: number; unpriced: boolean };

export function spend(...totals: Record<string, Usage>[]): Spend {
  const sum = { tokens: 0, usd: 0, unpriced: false };
  for (const usage of totals.flatMap((total) => Object.values(total))) {
    const tokens = Number(usage.inputTokens + usage.outputTokens + usage.cacheReadTokens + usage.cacheWriteTokens);
    sum.tokens += tokens;
    sum.usd += usage.costUsd ?? 0;
    sum.unpriced ||= tokens > 0 && usage.costUsd === undefined;
  }
  return sum;
}

/** An unknown price is never shown as zero. */
export const cost = ({ tokens, usd, unpriced }: Spend) => (unpriced ? `${count(tokens)} tokens` : dollars(usd));
