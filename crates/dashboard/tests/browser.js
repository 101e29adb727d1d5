import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** Starts the Chromium on the path, and keeps it off the network. */
export function launch() {
  const executablePath = process.env.PATH.split(delimiter).map((it) => join(it, "chromium")).find(isExecutable);
  if (!executablePath) throw new Error("`chromium` isn't on the path");
  const args = ["gpu", "quic", "background-networking", "component-update", "sync"].map((it) => `--disable-${it}`);
  return chromium.launch({ executablePath, args });
}
