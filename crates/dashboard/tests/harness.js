// A home of its own for the real `ardea`, and pages that note whatever goes wrong in them.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";

const { ARDEA, ARDEA_PYTHON } = process.env;
assert(ARDEA && ARDEA_PYTHON, "set ARDEA to the command, and ARDEA_PYTHON to a Python that has the `ardea` package");

export const home = mkdtempSync(join(tmpdir(), "ardea-dashboard-"));
const env = { ...process.env, ARDEA_HOME: home };
const cleanups = new AsyncDisposableStack();
cleanups.defer(() => rmSync(home, { recursive: true, force: true, maxRetries: 5 }));

export const cleanUp = () => cleanups.disposeAsync();

export async function ardea(...args) {
  const { stdout } = await promisify(execFile)(ARDEA, args, { env, cwd: home });
  return stdout.trim();
}

/** Submits a file, and gives a function that runs commands on that topology. */
export async function submit(file, name, cluster) {
  const command = (verb, ...args) => ardea(verb, name, "--cluster", cluster, ...args);
  await ardea("submit", file, "--name", name, "--cluster", cluster);
  cleanups.defer(() => command("kill", "--purge"));
  return command;
}

/** Starts `ardea ui`, and gives its address. */
export async function startTracker() {
  const tracker = spawn(ARDEA, ["ui", "--port", "0"], { env, stdio: ["ignore", "pipe", "pipe"] });
  const said = text(tracker.stderr);
  const exited = once(tracker, "exit");
  cleanups.defer(() => tracker.kill() && exited);
  for await (const line of createInterface(tracker.stdout)) return line;
  throw new Error(`\`ardea ui\` ended without an address: ${await said}`);
}

/**
 * Opens an address in a new session. The test then fails on an exception, a breach of the content policy, a request
 * to another origin, or a console error that `expected` doesn't match. `route` handles every request.
 */
export async function open(test, browser, url, { expected, route, ...options } = {}) {
  const page = await browser.newPage(options);
  const faults = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (it) => it.type() === "error" && !expected?.test(it.text()) && faults.push(it.text()));
  page.on("request", (it) => new URL(it.url()).origin !== new URL(url).origin && faults.push(`asked for ${it.url()}`));
  await page.addInitScript(() => {
    addEventListener("securitypolicyviolation", (it) => console.error(`${it.violatedDirective} blocked ${it.blockedURI}`));
  });
  if (route) await page.route("**", route);
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** Presses Tab until the focus is on an element. */
export async function tabTo(page, locator) {
  await locator.waitFor();
  for (let presses = 0; presses < 60; presses++) {
    if (await hasFocus(locator)) return;
    await page.keyboard.press("Tab");
  }
  assert.fail(`Tab doesn't reach ${locator}`);
}

export const hasFocus = (locator) => locator.evaluate((it) => it === document.activeElement);
