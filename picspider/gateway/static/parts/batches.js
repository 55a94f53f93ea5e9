// What a batch's row and its own view share: its state, its progress and its controls.

import { timeLeft } from "../estimates.js";
import { count, counted } from "../format.js";
import { ask } from "../gateway.js";
import { html } from "../html.js";

const ENDINGS = ["succeeded", "failed", "cancelled"];
const DONE = { pause: "is paused", resume: "goes on", close: "is closed", cancel: "is cancelled", retry: "has its failures queued again" };

export const keyOf = ({ team, name }) => JSON.stringify([team, name]);

export function State({ batch }) {
  const isRunning = batch.pending > 0 && batch.state !== "paused";
  const word = batch.is_cancelled ? "cancelled" : isRunning ? "running" : batch.state;
  return html`<span class="pill ${word}">${word}</span>`;
}

export function Progress({ batch }) {
  const others = ENDINGS.slice(1).filter((ending) => batch[ending]).map((ending) => `, ${count(batch[ending])} ${ending}`);
  const done = batch.total - batch.pending;
  return html`
    <div class="progress" role="progressbar" aria-label="Progress" aria-valuenow=${done} aria-valuemax=${batch.total}>
      ${ENDINGS.map((ending) => html`<span class=${ending} style=${{ width: `${(100 * batch[ending]) / (batch.total || 1)}%` }} />`)}
    </div>
    <small>${count(done)} of ${count(batch.total)}${others}</small>`;
}

export function timeLeftOf(batch, now) {
  const left = batch.state === "paused" || batch.is_cancelled ? 0 : batch.pending;
  return timeLeft({ name: keyOf(batch), done: batch.succeeded + batch.failed, left, now });
}

export const change = ({ name, team }, request) => ask("dashboard/batch", { body: { name, ...request }, query: { team } });

// Each button has its place whether or not it applies, so that none moves.
export function Controls({ batch, action, withClose }) {
  const { name, state, pending, gone } = batch;
  const button = (label, applies, question) => {
    const verb = label.toLowerCase();
    const steer = () => change(batch, { action: verb }).then(() => `${name} ${DONE[verb]}.`);
    const onClick = () => (!question || confirm(question)) && action.run(steer);
    return html`<button disabled=${gone || !applies} onClick=${onClick}>${label}</button>`;
  };
  return html`
    <div class="buttons">
      ${button(state === "paused" ? "Resume" : "Pause", state !== "done" && !batch.is_cancelled)}
      ${withClose && button("Close", state === "open" || state === "paused")}
      ${button("Retry", batch.may_be_retried)}
      ${button("Cancel", pending && !batch.is_cancelled, `Cancel the ${counted(pending, "pending task")} of ${name}?`)}
    </div>`;
}
