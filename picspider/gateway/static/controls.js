// What the panels' controls share: running an action once, paging, and rows that stay put.

import { button, buttons, note, show } from "./dom.js";

const REACHING_MS = 1500;

export const requestRefresh = () => dispatchEvent(new Event("refresh"));

// The second click of a double one would send a task again, or undo a pause.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button:not(.repeats)")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

const running = new Set();

// `work` gives a sentence, or nodes, to show in the element `output`. So does its failure.
export async function act(output, work) {
  if (running.has(output)) return;
  running.add(output);
  show(output, note("Waiting…"));
  const outcome = await work().catch((error) => [note(error.message, "bad")]);
  show(output, ...(typeof outcome === "string" ? [note(outcome)] : outcome));
  running.delete(output);
  requestRefresh();
}

// `answer` gets the fields that are shown and filled in. Its outcome goes under the form.
export function onSubmit(id, answer) {
  const form = document.getElementById(id);
  form.onsubmit = (event) => {
    event.preventDefault();
    const filled = [...form.querySelectorAll("input, select")].filter((one) => one.offsetParent && one.value);
    act(form.nextElementSibling.id, () => answer(Object.fromEntries(filled.map((one) => [one.name, one.value]))));
  };
}

// Remembers the way through a list whose pages each name only the following one.
export class Pager {
  #cursors = [];

  constructor(onTurn, labels = ["Newer", "Older"]) {
    Object.assign(this, { onTurn, labels });
  }

  get after() {
    return this.#cursors.at(-1);
  }

  reset() {
    this.#cursors = [];
  }

  controls(following) {
    if (!(following || this.after)) return null;
    const turn = (label, cursors, isPossible) => {
      const go = () => {
        this.#cursors = cursors;
        this.onTurn();
      };
      return Object.assign(button(label, go, !isPossible), { className: "repeats" });
    };
    return buttons(
      turn(this.labels[0], this.#cursors.slice(0, -1), this.after),
      turn(this.labels[1], [...this.#cursors, following], following),
    );
  }
}

let pointerMoved = -Infinity;
addEventListener("pointermove", () => (pointerMoved = performance.now()));

const lastRows = new Map();

// Under the pointer, rows keep their places: one that has left stays as `gone`, and new ones go
// last. While the pointer moves none comes or goes anywhere, since that would shift all below it.
export function steady(id, items, keyOf) {
  const isReaching = performance.now() - pointerMoved < REACHING_MS;
  const before = lastRows.get(id);
  let rows = items;
  if (before && (isReaching || document.getElementById(id).matches(":hover"))) {
    const [now, known] = [new Map(items.map((item) => [keyOf(item), item])), new Set(before.map(keyOf))];
    rows = before.map((item) => now.get(keyOf(item)) ?? { ...item, gone: true });
    if (!isReaching) rows.push(...items.filter((item) => !known.has(keyOf(item))));
  }
  lastRows.set(id, rows);
  return rows;
}

export const forgetRows = (id) => lastRows.delete(id);
