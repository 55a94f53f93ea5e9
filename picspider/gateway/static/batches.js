// The batches, with their progress and their controls.

import { act, forgetRows, Pager, requestRefresh, steady } from "./controls.js";
import { button, buttons, element, note, show, small, table } from "./dom.js";
import { timeLeft, waitingFor } from "./estimates.js";
import { count } from "./format.js";
import { address, ask } from "./gateway.js";

const HEADINGS = ["Batch", "Progress", "Time left", "Priority", ""];
const ENDINGS = ["succeeded", "failed", "cancelled"];

export const batchPager = new Pager(requestRefresh);
let pageShown;

const change = (name, request) =>
  act("batches-outcome", async () => {
    const batch = await ask("dashboard/batch", { body: { name, ...request } });
    return `${name} is ${batch.state}, with ${count(batch.pending)} pending.`;
  });

function cancel({ name, pending }) {
  if (confirm(`Cancel the ${count(pending)} pending tasks of ${name}?`)) change(name, { action: "cancel" });
}

function prioritise({ name, priority }) {
  const answer = prompt(`The priority of ${name}. Higher goes first.`, priority);
  if (answer) change(name, { changes: { priority: answer } });
}

function progress(batch) {
  const parts = ENDINGS.map((ending) => {
    const part = element("span", { className: ending });
    part.style.width = `${(100 * batch[ending]) / (batch.total || 1)}%`;
    return part;
  });
  const rest = ENDINGS.slice(1).filter((ending) => batch[ending]).map((ending) => `, ${count(batch[ending])} ${ending}`);
  const words = `${count(batch.total - batch.pending)} of ${count(batch.total)}${rest.join("")}`;
  return [element("div", { className: "progress" }, parts), small(words)];
}

function outlook(batch, queues) {
  const isRunning = batch.state !== "paused" && batch.pending;
  const left = timeLeft(`batch ${batch.name}`, batch.total - batch.pending, isRunning ? batch.pending : 0);
  const all = Object.values(queues);
  const hosts = all.flatMap((queue) => queue.waiting_hosts).filter((host) => host.batches.includes(batch.name));
  const hasNoWorker = all.every((queue) => !(queue.backlog || queue.in_flight) || !queue.workers.length);
  return [left, small(isRunning && (hasNoWorker ? "waiting for a worker" : waitingFor(hosts)))];
}

// Each button has its place whether or not it applies, so that none moves.
function controls(batch) {
  const { name, state, pending, failed, gone } = batch;
  const action = (label, applies) =>
    button(label, () => change(name, { action: label.toLowerCase() }), gone || !applies);
  return buttons(
    action(state === "paused" ? "Resume" : "Pause", state !== "done"),
    action("Close", state === "open" || state === "paused"),
    action("Retry", failed),
    button("Cancel", () => cancel(batch), gone || !pending),
  );
}

export function showBatches({ batches, following, queues }, after) {
  if (after !== pageShown) forgetRows("batches");
  pageShown = after;
  const rows = steady("batches", batches, (batch) => batch.name).map((batch) => {
    const href = address(`batches/${encodeURIComponent(batch.name)}/records`);
    return [
      [element("a", { href, title: "Its records", download: `${batch.name}.jsonl` }, batch.name), small(batch.state)],
      progress(batch),
      outlook(batch, queues),
      Object.assign(button(String(batch.priority), () => prioritise(batch), batch.gone), { title: "Change the priority" }),
      controls(batch),
    ];
  });
  show("batches", rows.length ? table(HEADINGS, rows) : note("No batches yet."), batchPager.controls(following));
}
