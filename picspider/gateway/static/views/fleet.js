// The fleet: each spider's figures, its pace, what is waited for, the workers and the teams.

import { timeLeft } from "../estimates.js";
import { count, duration, sum, workerName } from "../format.js";
import { html } from "../html.js";
import { usePolled } from "../live.js";
import { Card, Empty, Figures, Heading, Loaded, Table } from "../parts/basics.js";
import { Chart } from "../parts/chart.js";
import { linkTo } from "../route.js";

const Listed = ({ title, headings, rows, nothing }) => html`
  <${Card} title=${title}>${rows.length ? html`<${Table} headings=${headings} rows=${rows} />` : html`<${Empty}>${nothing}<//>`}<//>`;

function Spider({ name, queue, oldest, readAt }) {
  const done = sum(queue.results.filter(({ reason }) => reason !== "cancelled").map((result) => result.count));
  const left = queue.backlog + queue.in_flight;
  const figures = {
    "Backlog": count(queue.backlog),
    "In flight": count(queue.in_flight),
    "A second": count(queue.per_second),
    "Finished": count(done),
    "Oldest task": left && oldest ? duration(oldest) : "–",
    "Time left": timeLeft({ name, done, left, now: readAt }),
  };
  return html`<${Card} title=${name} class="spider ${name}"><${Figures} of=${figures} /><//>`;
}

function waits({ queues, pauses }) {
  const paused = pauses.map(({ spider, kind, name, team, tasks }) => ({
    key: [spider, kind, team, name].join(),
    cells: [
      html`<a href=${kind === "site" ? linkTo("sites") : linkTo("batch", { name, team })}>${name}</a><small>${spider}</small>`,
      `The ${kind} is paused.`,
      count(tasks),
    ],
  }));
  const others = Object.entries(queues).flatMap(([spider, queue]) => [
    ...queue.workers.filter(({ offline }) => offline).map(({ id, offline }) => ({
      key: id,
      cells: [html`The ${offline.part}<small>of ${workerName(id)}</small>`, `down for ${duration(offline.seconds)}`, "all"],
    })),
    ...(queue.waiting_for_proxies ? [{ key: spider, cells: ["A proxy", "None is working.", count(queue.waiting_for_proxies)] }] : []),
    ...queue.waiting_hosts.map(({ host, why, tasks, seconds, seconds_left: left }) => ({
      key: [spider, host].join(),
      cells: [
        html`${host}<small>${spider}</small>`,
        html`${why}<small>for ${duration(seconds)}${left > 0 && `, giving up in ${duration(left)}`}</small>`,
        count(tasks),
      ],
    })),
  ]);
  return [...paused, ...others];
}

function workerRow(spider, { id, held, proxies, healthy_proxies: healthy, paused_by: causes = [] }) {
  const state = causes.length ? `Paused: can't write to ${causes.join(" or ")}` : held ? "Working" : "Idle";
  return {
    key: id,
    cells: [
      html`${workerName(id)}<small>${spider}</small>`,
      html`<span class=${causes.length ? "bad" : "good"}>${state}</span>`,
      count(held),
      proxies ? html`<span class=${healthy < proxies ? "bad" : null}>${healthy} of ${proxies}</span>` : "none",
    ],
  };
}

function Fleet({ fleet, readAt }) {
  const queues = Object.entries(fleet.queues);
  const workers = queues.flatMap(([spider, queue]) =>
    queue.workers.toSorted((a, b) => a.id.localeCompare(b.id)).map((worker) => workerRow(spider, worker)),
  );
  const teams = fleet.teams.map(({ name, buckets, pending, max_pending: most }) => ({
    key: name,
    cells: [name, buckets.join(", "), count(pending), most ? count(most) : "none"],
  }));
  return html`
    <div class="spiders">
      ${queues.map(([name, queue]) => html`<${Spider} key=${name} name=${name} queue=${queue} oldest=${fleet.oldest[name]} readAt=${readAt} />`)}
    </div>
    <${Card} title="Tasks a second"><${Chart} queues=${fleet.queues} /><//>
    <div class="pair">
      <${Listed} title="Waiting for" headings=${["What", "Why", "#Tasks"]} rows=${waits(fleet)} nothing="Nothing is waited for." />
      <${Listed} title="Workers" headings=${["Worker", "State", "#Tasks", "#Proxies"]} rows=${workers} nothing="No worker is running." />
    </div>
    ${teams.length > 0 && html`<${Listed} title="Teams" headings=${["Team", "Buckets", "#Pending", "#Limit"]} rows=${teams} />`}`;
}

export function FleetView() {
  const found = usePolled("dashboard/fleet");
  return html`
    <${Heading} title="Fleet"><a class="button" href="metrics">Metrics</a><//>
    <${Loaded} from=${found}>${(fleet) => html`<${Fleet} fleet=${fleet} readAt=${found.readAt} />`}<//>`;
}
