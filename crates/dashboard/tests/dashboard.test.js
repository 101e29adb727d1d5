// The page in Chromium, against real topologies. The tests share one job, so those that change it come last.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, suite, test } from "node:test";
import Ajv from "ajv/dist/2020.js";
import { launch } from "./browser.js";
import { cleanUp, hasFocus, home, open, startTracker, submit, tabTo } from "./harness.js";

const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";
const CLUSTER = "local/ads/prod";
const PAGES = ["Containers", "Checkpoints", "Failures", "Logs", "Dead letters", "Configuration", "Overview"];

let browser, clicks, viewerUrl, operatorUrl, trackerUrl;

const status = async () => JSON.parse(await clicks("status", "--json"));
const tokenOf = (url) => new URL(url).searchParams.get("token");
const button = (within, name) => within.getByRole("button", { name, exact: true });
const link = (within, name) => within.getByRole("link", { name, exact: true });
const node = (page, name) => page.getByRole("button", { name: new RegExp(`^${name}, `) });
const rows = (page, name) => page.getByRole("table", { name }).locator("tbody tr");
const hasState = (page, state) => page.locator(".title").getByText(state, { exact: true }).waitFor();

async function visit(page, title) {
  await link(page.getByRole("navigation", { name: "Pages" }), title).click();
  await page.waitForFunction((title) => document.title.includes(title) && !document.querySelector(".loading"), title);
}

async function showsAsText(page, text) {
  await page.getByText(text).first().waitFor();
  assert.equal(await page.locator("img, b:text-is('bold')").count(), 0);
}

async function enterToken(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

before(async () => {
  const short = join(home, "short.yaml");
  writeFileSync(short, "components:\n  numbers: {use: generate, count: 3}\n  out: {use: stdout, from: numbers}\n");
  clicks = await submit(join(import.meta.dirname, "job.py"), "clicks", CLUSTER);
  await submit(short, "short", "local/web/test");
  trackerUrl = await startTracker();
  browser = await launch();
  viewerUrl = (await status()).dashboard;
  operatorUrl = new URL(`?token=${await clicks("token", "--operator")}`, viewerUrl).href;
});

after(async () => {
  await browser?.close();
  await cleanUp();
});

suite("looking at a topology", { concurrency: 3 }, () => {
  test("the page says when the server doesn't answer, and recovers", async (t) => {
    const page = await open(t, browser, viewerUrl, { expected: /ERR_INTERNET_DISCONNECTED/ });
    await hasState(page, "Running");
    await page.context().setOffline(true);
    await page.getByRole("alert").getByText("The server doesn't answer").waitFor();
    assert(await node(page, "slow").isVisible());
    await page.context().setOffline(false);
    await page.getByRole("alert").waitFor({ state: "detached" });
  });

  test("the page asks for a token, refuses a wrong one, and keeps a right one", async (t) => {
    const page = await open(t, browser, new URL("/", viewerUrl).href, { expected: /status of 401/ });
    await page.getByText("ardea token NAME").waitFor();
    await enterToken(page, "wrong");
    await page.getByRole("alert").waitFor();
    await enterToken(page, tokenOf(viewerUrl));
    await hasState(page, "Running");
    await page.reload();
    await hasState(page, "Running");

    await page.goto(new URL("?token=wrong", viewerUrl).href);
    await page.getByRole("heading", { name: "Sign in again" }).waitFor();
    assert.equal(new URL(page.url()).search, "");
  });

  test("a viewer can't act until they give an operator's token", async (t) => {
    const page = await open(t, browser, viewerUrl);
    for (const name of ["Deactivate", "Rescale", "Kill"]) assert(await button(page, name).isDisabled(), name);
    assert(!page.url().includes(tokenOf(viewerUrl)));
    await button(page, "Sign in as an operator").click();
    await enterToken(page, tokenOf(operatorUrl));
    await page.getByRole("button", { name: "Kill", disabled: false }).waitFor();
  });

  test("a change that the server forbids shows its reason", async (t) => {
    const page = await open(t, browser, operatorUrl, { expected: /status of 403/ });
    await page.route(/deactivate/, (route) =>
      route.continue({ headers: { ...route.request().headers(), authorization: `Bearer ${tokenOf(viewerUrl)}` } }));
    await button(page, "Deactivate").click();
    const [response] = await Promise.all([page.waitForResponse(/deactivate/), button(page.getByRole("dialog"), "Deactivate").click()]);
    assert.equal(response.status(), 403);
    await page.getByRole("dialog").getByText((await response.json()).error.replaceAll("`", "")).waitFor();
    assert.equal((await status()).state, "running");
  });

  test("the tracker lists topologies, filters them, and opens one that has ended", async (t) => {
    const page = await open(t, browser, trackerUrl);
    const names = rows(page, "Topologies").getByRole("link");
    await names.first().waitFor();
    assert.deepEqual(await names.allTextContents(), ["clicks", "short"]);
    await page.getByLabel("Role").selectOption("ads");
    await link(page, "short").waitFor({ state: "detached" });
    assert.deepEqual(await names.allTextContents(), ["clicks"]);
    await page.getByLabel("Environment").selectOption("test");
    await page.getByText("No topology has that role and environment").waitFor();
    await page.getByLabel("Role").selectOption("");
    await link(page, "short").click();
    await hasState(page, "Finished");
    await page.getByText("This topology has ended").waitFor();
    assert.equal(await button(page, "Kill").count(), 0);
    for (const title of PAGES) await visit(page, title);
  });

  test("markup in a tuple, a dead letter, a log and a failure stays text", async (t) => {
    const page = await open(t, browser, viewerUrl);
    await node(page, "numbers").click();
    await link(page, "Live tuples").click();
    await showsAsText(page, `"page":"${MARKUP}"`);
    await visit(page, "Dead letters");
    await showsAsText(page, `refused ${MARKUP}`);
    await showsAsText(page, `"page":"${MARKUP}"`);
    await visit(page, "Logs");
    await page.getByLabel("Log", { exact: true }).selectOption("check");
    await page.getByLabel("Filter lines").pressSequentially("saw <img");
    await showsAsText(page, `saw ${MARKUP}`);
    assert.equal(await page.getByText("crashed on").count(), 0);
    await visit(page, "Failures");
    await showsAsText(page, `check[0] failed: ValueError: crashed on ${MARKUP}`);
    await page.locator("summary").first().click();
    await page.getByText("Traceback").waitFor();
  });

  test("every page fits a narrow screen, under a proxy's prefix", async (t) => {
    const prefix = "/proxy/application_1";
    const strays = [];
    const route = (it) => {
      const url = new URL(it.request().url());
      if (!url.pathname.startsWith(prefix) || it.request().method() !== "GET") strays.push(url.href);
      url.pathname = url.pathname.replace(prefix, "");
      return it.continue({ url: url.href });
    };
    const url = new URL(`${prefix}?token=${tokenOf(viewerUrl)}`, viewerUrl).href;
    const page = await open(t, browser, url, { route, viewport: { width: 380, height: 700 } });
    for (const title of PAGES) {
      await visit(page, title);
      assert.equal(await page.getByRole("alert").count(), 0, title);
      assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), title);
    }
    assert.deepEqual(strays, []);
  });

  test("the theme follows the system until it is switched", async (t) => {
    const page = await open(t, browser, viewerUrl, { colorScheme: "dark", expected: /status of 401/ });
    const scheme = () => page.evaluate(() => getComputedStyle(document.documentElement).colorScheme);
    assert.equal(await scheme(), "dark");
    await button(page, "Light theme").click();
    await page.reload();
    assert.equal(await scheme(), "light");
  });

  test("every answer matches its description", async () => {
    const get = (base, path) => fetch(new URL(path, base), { headers: { Authorization: `Bearer ${tokenOf(base)}` } });
    const description = await (await get(viewerUrl, "api/v1/openapi.json")).json();
    const ajv = new Ajv({ strict: false, allErrors: true });
    const check = async (response, code, { content }) => {
      const body = await response.text();
      assert.equal(response.status, code, `${response.url}: ${body}`);
      if (!content) return;
      const schema = { ...content["application/json"].schema, components: description.components };
      assert(ajv.validate(schema, JSON.parse(body)), `${response.url}: ${ajv.errorsText()}`);
    };
    const gets = Object.entries(description.paths).filter(([, it]) => it.get);
    assert(gets.some(([path]) => path.endsWith("/history")));
    for (const [base, name] of [[viewerUrl, "clicks"], [trackerUrl, "clicks"], [trackerUrl, "short"]]) {
      for (const [template, { get: operation }] of gets) {
        const needsComponent = operation.parameters?.some((it) => it.name === "component" && it.required);
        if (name === "short" && /history|tuples|partitions|configuration/.test(template)) continue; // Only a master has these
        const path = template.replace("{name}", name) + (needsComponent ? "?component=numbers" : "");
        await check(await get(base, path), 200, operation.responses[200]);
      }
      await check(await get(base, "api/v1/topologies/unknown"), 404, description.components.responses.Error);
    }
  });
});

test("a slow bolt is found and rescaled by keyboard", async (t) => {
  const page = await open(t, browser, operatorUrl);
  await page.getByRole("heading", { name: "slow has too few instances" }).waitFor();
  await page.getByRole("button", { name: /^slow, .*Full.*Bottleneck$/ }).waitFor();
  await page.getByRole("button", { name: /^check, .*Waiting/ }).waitFor();
  assert.match(await page.locator(".command code").first().textContent(), /^ardea update clicks .*--parallelism slow=\d+/);
  assert.match(await page.locator(".graph .rate").first().textContent(), /^[1-9][\d.]*\/s$/);

  await tabTo(page, node(page, "slow"));
  await page.keyboard.press("ArrowLeft");
  assert(await hasFocus(node(page, "check")));
  await page.keyboard.press("ArrowRight");
  await page.keyboard.press("Enter");
  await page.getByRole("figure", { name: "Execute latency" }).getByText(/Median [\d.]+ ms/).waitFor();

  await page.getByRole("heading", { name: "slow", exact: true }).evaluate((it) => getSelection().selectAllChildren(it));
  const executed = page.locator(".stats dd").first();
  await executed.filter({ hasNotText: await executed.textContent() }).waitFor();
  assert(await hasFocus(node(page, "slow")), "the focus survives a refresh");
  assert.equal(await page.evaluate(() => String(getSelection())), "slow");

  await tabTo(page, button(page, "Rescale"));
  await page.keyboard.press("Enter");
  assert.equal(await page.getByRole("dialog").getByLabel("Component").inputValue(), "slow");
  await page.keyboard.type("4");
  await page.keyboard.press("Enter");
  await page.getByText("slow now has 4 instances").waitFor();
  assert(await hasFocus(button(page, "Rescale")), "the focus comes back from the dialog");
  await link(page, "Instances").press("Enter");
  await rows(page, "Instances").nth(3).waitFor();
  assert.equal((await status()).instances.filter((it) => it.component === "slow").length, 4);
});

test("deactivate, activate and kill each wait for a confirmation", async (t) => {
  const page = await open(t, browser, operatorUrl, { expected: /net::ERR_(CONNECTION|EMPTY)/ });
  const dialog = page.getByRole("dialog");
  const posts = [];
  page.on("request", (it) => it.method() === "POST" && posts.push(new URL(it.url()).pathname.split("/").at(-1)));
  await button(page, "Kill").click();
  assert(await hasFocus(button(dialog, "Cancel")));
  await page.keyboard.press("Escape");
  for (const [action, state] of [["Deactivate", "Paused"], ["Activate", "Running"], ["Kill", "Stopped"]]) {
    await dialog.waitFor({ state: "detached" });
    await button(page, action).click();
    await button(dialog, action).click();
    await hasState(page, state);
    assert.equal((await status()).state, state.toLowerCase());
  }
  await page.getByText("This topology has ended").waitFor();
  assert.deepEqual(posts, ["deactivate", "activate", "kill"]);
});
