// Asks for the overview every two seconds while the page is in view, and shows it.

import { drawChart } from "./chart.js";
import { ask } from "./dom.js";
import { showGalleries } from "./gallery.js";
import { showFailures, showSpiders, showWaiting, showWorkers } from "./queues.js";
import "./forms.js";

const REFRESH_MS = 2000;
const PANELS = [showSpiders, showWaiting, drawChart, showFailures, showWorkers];
const connection = document.getElementById("connection");

async function refresh() {
  try {
    const { queues, galleries } = await ask("dashboard/overview", { timeout: 10_000 });
    for (const show of PANELS) show(queues);
    showGalleries(galleries);
    Object.assign(connection, { textContent: "Live", className: "good" });
  } catch (error) {
    Object.assign(connection, { textContent: error.message, className: "bad" });
  }
  document.body.classList.toggle("stale", connection.className === "bad");
}

while (true) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, document.hidden ? 200 : REFRESH_MS));
}
