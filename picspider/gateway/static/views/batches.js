// All batches, the running ones first.

import { html } from "../html.js";
import { useAction, usePolled, useSteady } from "../live.js";
import { Card, Empty, Heading, Loaded, Outcome, Pages, Table } from "../parts/basics.js";
import { Controls, keyOf, Progress, State, timeLeftOf } from "../parts/batches.js";
import { go, linkTo, pageIn } from "../route.js";

function Rows({ batches, readAt, action, showsTeams }) {
  const [steady, place] = useSteady(batches, keyOf);
  const rows = steady.map((batch) => ({
    key: keyOf(batch),
    cells: [
      html`
        <a class="name" href=${linkTo("batch", { name: batch.name, team: showsTeams && batch.team })}>${batch.name}</a>
        <small><${State} batch=${batch} /> ${showsTeams && batch.team}</small>`,
      html`<${Progress} batch=${batch} />`,
      html`${timeLeftOf(batch, readAt)}<small>${batch.reasons[0]}</small>`,
      html`<${Controls} batch=${batch} action=${action} />`,
    ],
  }));
  return html`<${Table} headings=${["Batch", "Progress", "Time left", ""]} rows=${rows} place=${place} />`;
}

export function BatchesView({ query, team }) {
  const [search, page] = [query.search ?? "", pageIn(query)];
  const found = usePolled("dashboard/batches", { search, page });
  const action = useAction();
  const onInput = (event) => go("batches", { search: event.target.value }, { replace: true });
  const nothing = search ? "No batch has that in its name." : html`No batches yet. <a href=${linkTo("start")}>Start a job</a>.`;
  return html`
    <${Heading} title="Batches">
      <input type="search" aria-label="Search" placeholder="Search by name" value=${search} onInput=${onInput} />
      <a class="button primary" href=${linkTo("start")}>Start a job</a>
    <//>
    <${Card} class="batches">
      <${Loaded} from=${found}>${({ batches, count, page_size: size }) => html`
        ${batches.length
          ? html`<${Rows} key=${`${page} ${search}`} batches=${batches} readAt=${found.readAt} action=${action} showsTeams=${!team} />`
          : html`<${Empty}>${nothing}<//>`}
        <${Pages} page=${page} total=${count} size=${size} onTurn=${(to) => go("batches", { search, page: to })} />`}
      <//>
      <${Outcome} of=${action} />
    <//>`;
}
