// The small pieces that every view is made of.

import { count } from "../format.js";
import { html } from "../html.js";

export const Heading = ({ title, about, children }) => html`
  <div class="heading">
    <div><h1>${title}</h1>${about && html`<p class="muted">${about}</p>`}</div>
    ${children && html`<div class="buttons">${children}</div>`}
  </div>`;

export const Card = ({ title, aside, children, ...attributes }) => html`
  <section aria-label=${title} ...${attributes}>
    ${title && html`<div class="heading"><h2>${title}</h2>${aside}</div>`}${children}
  </section>`;

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

export const Problem = ({ error }) => error && html`<p class="problem">${error.message ?? error}</p>`;

// Shows what a polled route gave, or why there is nothing to show.
export const Loaded = ({ from: { data, error }, children: draw }) =>
  html`<${Problem} error=${error} />${data ? draw(data) : !error && html`<${Empty}>Loading…<//>`}`;

// Says what came of an action whose result is a sentence.
export const Outcome = ({ of: { result, error } }) => html`
  <div class="outcome" role="status"><${Problem} error=${error} />${result && html`<p>${result}</p>`}</div>`;

export const Field = ({ label, hint, wide, children }) => html`
  <label class=${wide ? "wide" : null}><span>${label}</span>${children}${hint && html`<small>${hint}</small>`}</label>`;

export const Figures = ({ of }) => html`
  <dl class="figures">
    ${Object.entries(of).map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;

// A row is {key, cells}. A heading that starts with "#" is over numbers. On a phone each cell shows its own.
export function Table({ headings, rows, place }) {
  const names = headings.map((heading) => heading.replace(/^#/, ""));
  const kinds = headings.map((heading) => (heading.startsWith("#") ? "number" : null));
  const drawn = rows.map(({ key, cells }) => html`
    <tr key=${key}>${cells.map((cell, at) => html`<td class=${kinds[at]} data-heading=${names[at]}>${cell}</td>`)}</tr>`);
  return html`
    <table ref=${place}>
      <thead><tr>${names.map((name, at) => html`<th class=${kinds[at]}>${name}</th>`)}</tr></thead>
      <tbody>${drawn}</tbody>
    </table>`;
}

export function Pages({ page, total, size, onTurn }) {
  const last = Math.max(Math.ceil(total / size), 1);
  return (last > 1 || page > 1) && html`
    <div class="pages">
      <button class="repeats" disabled=${page <= 1} onClick=${() => onTurn(Math.min(page - 1, last))}>Previous</button>
      <span class="muted">Page ${count(page)} of ${count(last)}</span>
      <button class="repeats" disabled=${page >= last} onClick=${() => onTurn(page + 1)}>Next</button>
    </div>`;
}

// Makes a form's `onSubmit` of a function that takes its filled fields.
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value)));
};

// Reads lines of "Name: value".
export function headersIn(text = "") {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(lines.map((line) => {
    const [, name, value] = line.match(/^([^:]+):([^]*)$/) ?? [];
    if (!name) throw new Error("A header is written as Name: value, one on each line.");
    return [name.trim(), value.trim()];
  }));
}
