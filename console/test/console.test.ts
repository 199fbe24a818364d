import assert from "node:assert/strict";
import { createServer } from "node:net";
import { after, before, test } from "node:test";
import type { Page } from "playwright-core";
import type { Chat, Piece } from "./model.ts";
import { listen, start, until, type World } from "./world.ts";

/** Where hostile text points. Not even a connection may reach it. */
const outside = createServer((socket) => socket.destroy(void connections++));
let connections = 0;
const OUTSIDE = `http://127.0.0.1:${await listen(outside)}`;
const HOSTILE_HTML = `<script>fetch("${OUTSIDE}/script"); console.log("RAN")</script>
<img src="${OUTSIDE}/img" onerror="console.log('RAN')"><svg onload="console.log('RAN')"></svg>
<link rel="preconnect" href="${OUTSIDE}"><link rel="stylesheet" href="${OUTSIDE}/css">
<style>@import "${OUTSIDE}/import"; body { background: url(${OUTSIDE}/background) }</style>
<meta http-equiv="refresh" content="0; url=${OUTSIDE}/refresh"><iframe src="${OUTSIDE}/frame"></iframe>
<h1>Harmless heading</h1>`;
const HOSTILE = `**Bold** ![leak](${OUTSIDE}/image) [click](javascript:console.log('RAN')) [data](data:text/html,x)\n\n${HOSTILE_HTML}`;

const [searched, killed] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];

async function* model({ model, messages }: Chat): AsyncGenerator<Piece> {
  const said = messages.at(-1)?.content ?? "";
  if (said === "Plan a trip") yield* [{ thinking: "Flights first." }, { tool: "search", with: { to: "Lisbon" } }];
  else if (said === "Make it the Aurora") yield { tool: "book", with: { hotel: "Aurora\u202e" } };
  else if (said.includes("confirmed")) {
    yield "Your **room** is booked, ";
    await killed.promise;
    yield "and the flight is at noon.";
  } else if (said === "Be hostile") {
    yield* [
      HOSTILE,
      { tool: "hostile", with: { text: HOSTILE } },
      { tool: "write_artifact", with: { name: "page.html", content: HOSTILE_HTML } },
    ];
  } else if (said === "Never finish") {
    yield "I was about to";
    await new Promise(() => {});
  } else yield `${model} heard ${messages.length} messages.`;
}

async function* tool(name: string) {
  yield { search: "flight 448 at 12:05\n", book: "confirmed" }[name] ?? HOSTILE;
  if (name === "search") await searched.promise;
}

let world: World;
before(async () => {
  world = await start(
    { model, tool },
    (url) => `
    tools.search = { url = "${url}/tools/search", replay = "safe" }
    tools.book = { url = "${url}/tools/book", approval = true }
    tools.hostile = { url = "${url}/tools/hostile" }
    agents.default = { model = "test/scripted", tools = ["search", "book", "hostile", "write_artifact"] }`,
  );
});
after(async () => {
  outside.close();
  await world?.stop();
});

const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });
const log = (page: Page) => page.getByRole("log");
const shows = (page: Page, text: string) => log(page).getByText(text).first().waitFor();
const message = (page: Page) => page.getByRole("textbox", { name: "Message" });

async function say(page: Page, text: string, key = "Enter") {
  await message(page).fill(text);
  await message(page).press(key);
  await until(async () => (await message(page).inputValue()) === "");
}

async function asAdministrator(session: string) {
  await world.client.session(session).create();
  return world.open(`${await world.balancer("1")}/#/session?id=${session}&token=${world.token}`);
}

test("hostile text runs no script and makes no request", async () => {
  const { page, seen } = await asAdministrator("hostile");
  const logged: string[] = [];
  page.on("console", (line) => logged.push(line.text()));
  await say(page, HOSTILE);
  await shows(page, "scripted heard");
  await say(page, "Be hostile");
  await log(page).getByText("scripted heard").nth(1).waitFor();
  await log(page).locator("summary", { hasText: "hostile" }).click();
  await log(page).locator(".output", { hasText: "<script>" }).waitFor();

  assert.equal(await log(page).locator("strong").textContent(), "Bold");
  assert.equal(await log(page).locator("script, img, iframe, link, style, meta, h1, [onload]").count(), 0);
  const links = await log(page)
    .locator("a")
    .evaluateAll((all) => all.map((link) => link.getAttribute("href")));
  assert.deepEqual(links, [`${OUTSIDE}/image`]);
  const { origin } = new URL(page.url());
  assert.deepEqual(
    seen.requests.filter((url) => !url.startsWith(origin)),
    [],
  );
  // The policy is a second wall, should markup ever be built from a string.
  await assert.rejects(
    page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")),
    /TrustedHTML/,
  );

  await page.getByRole("button", { name: "page.html" }).click();
  await page.frameLocator("iframe").getByRole("heading", { name: "Harmless heading" }).waitFor();
  await page.frames()[1]?.waitForLoadState();
  await page.close();
  assert.deepEqual([connections, logged.filter((line) => line === "RAN"), seen.errors], [0, [], []]);
});

test("signs in, and withdraws, aborts, changes the model, asks to compact and forks", async () => {
  const { page, seen } = await world.open(await world.balancer("2"));
  await page.getByLabel("Token").fill(world.token);
  await page.keyboard.press("Enter");
  await button(page, "New session").first().click();
  await page.getByRole("dialog").getByLabel("Name").fill("a/b?c#d");
  await page.keyboard.press("Enter");

  await say(page, "Never finish");
  await shows(page, "I was about to");
  await say(page, "An afterthought");
  await button(page, "Withdraw").click();
  await page.getByText("An afterthought").waitFor({ state: "detached" });
  await button(page, "Abort").click();
  await shows(page, "Aborted here");

  await page.getByTitle("Change the model").click();
  await page.getByRole("combobox", { name: "Model" }).fill("test/other");
  await button(page, "Save").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await say(page, "Hello");
  await shows(page, "other heard");

  await button(page, "Compact").click();
  await page.keyboard.press("Enter");
  await page
    .getByRole("dialog")
    .getByRole("alert")
    .getByText(/nothing/i)
    .waitFor();
  await page.keyboard.press("Escape");

  await button(page, "Fork from here").first().click();
  await page.getByRole("heading", { name: /Fork \d+/ }).waitFor();
  await shows(page, "Never finish");
  assert.equal(await log(page).getByText("Hello").count(), 0);
  assert.deepEqual(seen.errors, []);
  await page.close();
});

test("pages back to the first entry, shows each once, and keeps the reader's place", async () => {
  const texts = Array.from({ length: 250 }, (_, number) => `Line ${number}`);
  const { page } = await asAdministrator("long");
  const submissions = texts.map((text) => ({
    content: {
      case: "write" as const,
      value: { kind: "user", messages: [{ role: { case: "user" as const, value: { text } } }] },
    },
  }));
  await world.client.rpc.data.commit({ sessionId: "long", submissions });
  await shows(page, "Line 249");
  await until(async () => {
    await log(page).evaluate((scroller) => scroller.scrollTo(0, -scroller.scrollHeight));
    return (await button(page, "Show earlier entries").count()) === 0;
  });
  assert.deepEqual(await log(page).locator(".said").allTextContents(), texts);

  // A reader who has scrolled away stays where they are while more arrives.
  const reading = log(page).getByText("Line 200");
  const settledAt = () =>
    reading.evaluate(async (line) => {
      for (let frame = 0; frame < 10; frame++) await new Promise(requestAnimationFrame);
      return line.getBoundingClientRect().y;
    });
  await reading.scrollIntoViewIfNeeded();
  const before = await settledAt();
  await world.client.session("long").run("More");
  await log(page).getByText("scripted heard").waitFor({ state: "attached" });
  await page.getByText("Idle", { exact: true }).waitFor();
  const moved = (await settledAt()) - before;
  assert.ok(Math.abs(moved) < 4, `the line moved by ${moved} pixels`);
  await page.close();
});

// Last, since it leaves the cluster a node short.
test("two browsers end with one transcript when the owner is killed mid-answer", async () => {
  const admin = await asAdministrator("trip");
  const session = world.client.session("trip");
  // Both reach the cluster through the owner, so its death cuts their connections too.
  const front = await world.balancer((await session.snapshot()).owner);
  async function invite(name: string, role: RegExp) {
    await button(admin.page, "Share").click();
    await admin.page.getByLabel("Who is it for?").fill(name);
    await admin.page.getByRole("radio", { name: role }).check();
    await button(admin.page, "Create link").click();
    const link = new URL(await admin.page.getByRole("textbox", { name: "Link" }).inputValue());
    await button(admin.page, "Close").click();
    return world.open(`${front}/${link.hash}`);
  }
  const both = [await invite("ada", /approve/), await invite("grace", /View only/)] as const;
  const [{ page: ada }, { page: grace }] = both;
  const bothShow = (text: string) => Promise.all(both.map(({ page }) => shows(page, text)));
  await admin.page.close();

  await say(ada, "Plan a trip");
  await bothShow("flight 448 at 12:05");
  await say(ada, "Make it the Aurora", "Control+Enter");
  await grace.getByText("Make it the Aurora").waitFor();
  searched.resolve();

  await grace.getByText("Waiting for someone who may decide").waitFor();
  assert.deepEqual([await message(grace).count(), await button(grace, "Approve").count()], [0, 0]);
  await ada.locator(".ask pre", { hasText: '"Aurora\\u202e"' }).waitFor();
  await button(ada, "Approve").click();
  await bothShow("is booked,");

  const { owner } = await session.snapshot();
  await world.nodes.find(({ name }) => name === owner)?.kill();
  killed.resolve();
  await bothShow("and the flight is at noon.");

  const transcript = async (page: Page) => {
    await page.getByText("Idle", { exact: true }).waitFor();
    await shows(page, "took over");
    await shows(page, "Approved by");
    return log(page).locator("h3, .said, .markdown, summary, .badge, .mark").allTextContents();
  };
  const live = await transcript(ada);
  assert.deepEqual(await transcript(grace), live);
  assert.deepEqual(
    live.map((text) => text.trim().replace(/^Node \d/, "Node N")),
    [
      ...["ada", "Plan a trip"],
      "Instructions and tools",
      ...["Agent", "Thinking", 'searchto: "Lisbon"Done'],
      ...["ada", "Make it the Aurora"],
      ...["Agent", 'bookhotel: "Aurora\u202e"Approved by adaDone'],
      ...["Agent", "Your room is booked,", "Aborted here"],
      "Node N took over",
      ...["Agent", "Your room is booked, and the flight is at noon."],
    ],
  );
  for (const { page, seen } of both)
    assert.deepEqual([seen.loads, seen.errors, page.url().includes("token")], [1, [], false]);

  // Whoever comes later sees the same.
  await grace.reload();

  assert.deepEqual(await transcript(grace), live);
});
