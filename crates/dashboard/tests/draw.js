// Prints how long a dashboard takes to draw its graph, and how many requests that needs: node draw.js URL

import { launch } from "./browser.js";

const [url] = process.argv.slice(2);
if (!url) {
  console.error("usage: node draw.js URL");
  process.exit(2);
}

const browser = await launch();
try {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  let requests = 0;
  page.on("request", () => requests++);
  const { promise, resolve } = Promise.withResolvers();
  await page.exposeFunction("reportDrawn", (ms) => resolve({ ms: Math.round(ms), requests }));
  await page.addInitScript(() => {
    new MutationObserver((_, observer) => {
      if (!document.querySelector(".graph .node")) return;
      observer.disconnect();
      // A task that is queued from a frame's callback runs once that frame has been painted.
      requestAnimationFrame(() => setTimeout(() => window.reportDrawn(performance.now())));
    }).observe(document, { childList: true, subtree: true });
  });
  await page.goto(url);
  const drawn = await Promise.race([promise, page.waitForEvent("close", { timeout: 30_000 })]);
  console.log(JSON.stringify(drawn));
} finally {
  await browser.close();
}
