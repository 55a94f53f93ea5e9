// Asks for the overview every two seconds while the page is in view, and shows it.

import { batchPager, showBatches } from "./batches.js";
import { drawChart } from "./chart.js";
import { showFailures } from "./failures.js";
import { showGallery } from "./gallery.js";
import { ask } from "./gateway.js";
import { showSpiders, showWaiting, showWarnings, showWorkers } from "./queues.js";
import { showSites } from "./sites.js";
import "./lookup.js";
import "./trial.js";

const REFRESH_MS = 2000;
const PANELS = [showWarnings, showSpiders, showBatches, showFailures, showSites, showWaiting, showWorkers, drawChart, showGallery];
const connection = document.getElementById("connection");

async function refresh() {
  try {
    const after = batchPager.after;
    const overview = await ask("dashboard/overview", { query: { batches_after: after }, timeout: 10_000 });
    for (const show of PANELS) show(overview, after);
    Object.assign(connection, { textContent: "Live", className: "good" });
  } catch (error) {
    Object.assign(connection, { textContent: error.message, className: "bad" });
  }
  document.body.classList.toggle("stale", connection.className === "bad");
}

let wake;
addEventListener("refresh", () => wake());

while (true) {
  const woken = new Promise((resolve) => (wake = resolve));
  if (!document.hidden) await refresh();
  const timer = setTimeout(wake, document.hidden ? 200 : REFRESH_MS);
  await woken;
  clearTimeout(timer);
}
