// The failures that are kept for a retry, by cause. Each cause has its own choice of host.

import { count, counted } from "../format.js";
import { ask } from "../gateway.js";
import { html, useState } from "../html.js";
import { useAction, usePolled, useSteady } from "../live.js";
import { linkTo } from "../route.js";
import { adviceOn } from "./advice.js";
import { Empty, Loaded, Outcome, Table } from "./basics.js";

const HOSTS_NAMED = 3;
const TASKS_REFRESH_MS = 10_000;

const nameOf = ({ reason, code }) => (code ? `${reason} ${code}` : reason);
const keyOf = (cause) => `${cause.spider} ${nameOf(cause)}`;

function hostsInWords({ hosts, host_count: total }) {
  const named = hosts.filter(([host]) => host).slice(0, HOSTS_NAMED).map(([host, tasks]) => `${host} (${count(tasks)})`);
  return named.join(", ") + (total > HOSTS_NAMED ? ` and ${count(total - HOSTS_NAMED)} more` : "");
}

function retriedInWords({ retried = 0, delivered, invalid }) {
  return [
    `Queued again: ${count(retried)}.`,
    delivered && `Left alone, as they may have been delivered: ${count(delivered)}.`,
    invalid && `Left alone, as they are not valid tasks: ${count(invalid)}.`,
  ].filter(Boolean).join(" ");
}

function Tasks({ choice, team }) {
  const [cursors, setCursors] = useState([]);
  const page = usePolled("dashboard/failures/tasks", { ...choice, team, after: cursors.at(-1) }, TASKS_REFRESH_MS);
  const rowOf = ({ task_id: id, url, key, bucket }) => ({
    key: id,
    cells: [html`${url || "no URL"}<small>${bucket} / ${key}</small>`, html`<a href=${linkTo("look-up", { text: id })}>Record</a>`],
  });
  return html`
    <${Loaded} from=${page}>${({ tasks, following }) => html`
      <${Table} headings=${["URL", "#"]} rows=${tasks.map(rowOf)} />
      ${(following || cursors.length > 0) && html`
        <div class="pages">
          <button class="repeats" disabled=${!cursors.length} onClick=${() => setCursors(cursors.slice(0, -1))}>Earlier</button>
          <button class="repeats" disabled=${!following} onClick=${() => setCursors([...cursors, following])}>Later</button>
        </div>`}`}
    <//>`;
}

function Cause({ cause, batch, team, action }) {
  const [isOpen, setOpen] = useState(false);
  const [host, setHost] = useState("");
  // A host whose failures have gone stays chosen, or the buttons would come to mean all hosts.
  const hosts = new Map([...(host ? [[host, 0]] : []), ...cause.hosts.filter(([name]) => name)]);
  const chosen = cause.gone ? 0 : host ? hosts.get(host) : cause.count;
  const choice = { spider: cause.spider, reason: cause.reason, code: cause.code, host: host || null, batch };
  const send = (what) => ask(`dashboard/failures/${what}`, { body: choice, query: { team } });
  const retry = () => action.run(async () => retriedInWords(await send("retry")));
  const dismiss = () =>
    confirm(`Dismiss ${counted(chosen, "failure")}? Their records stay, but they can't be retried.`) &&
    action.run(async () => `Dismissed: ${count((await send("dismiss")).dismissed)}.`);
  return html`
    <li class="cause" aria-label=${nameOf(cause)}>
      <div class="heading">
        <div>
          <h3>${nameOf(cause)} <span class="pill bad">${count(cause.gone ? 0 : cause.count)}</span>
            ${cause.spider !== "picture_download" && html` <span class="pill">${cause.spider}</span>`}</h3>
          <p>${adviceOn(cause)}</p>
          <small>${hostsInWords(cause)}</small>
        </div>
        <div class="buttons">
          ${(hosts.size > 1 || host) && html`
            <select aria-label="Host" value=${host} onChange=${(event) => setHost(event.target.value)}>
              <option value="">All hosts (${count(cause.count)})</option>
              ${[...hosts].sort().map(([name, tasks]) => html`<option key=${name} value=${name}>${name} (${count(tasks)})</option>`)}
            </select>`}
          <button aria-expanded=${isOpen} onClick=${() => setOpen(!isOpen)}>${isOpen ? "Hide" : "Show"}</button>
          <button disabled=${!chosen || !cause.may_be_retried} onClick=${retry}>Retry ${count(chosen)}</button>
          <button disabled=${!chosen} onClick=${dismiss}>Dismiss</button>
        </div>
      </div>
      ${isOpen && chosen > 0 && html`<${Tasks} key=${host} choice=${choice} team=${team} />`}
    </li>`;
}

function Causes({ causes, ...shared }) {
  const [steady, place] = useSteady(causes, keyOf);
  if (!steady.length) return html`<${Empty}>No failures are waiting for a retry.<//>`;
  return html`
    <ul class="causes" ref=${place}>
      ${steady.map((cause) => html`<${Cause} key=${keyOf(cause)} cause=${cause} ...${shared} />`)}
    </ul>`;
}

export function Failures({ batch, team }) {
  const action = useAction();
  return html`
    <${Loaded} from=${usePolled("dashboard/failures", { batch, team })}>
      ${(causes) => html`<${Causes} causes=${causes} batch=${batch} team=${team} action=${action} />`}
    <//>
    <${Outcome} of=${action} />`;
}
