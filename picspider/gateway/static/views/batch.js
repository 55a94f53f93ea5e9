// One batch: how far it is, why it waits, its pictures and failures, and its downloads.

import { count } from "../format.js";
import { address, respond } from "../gateway.js";
import { html, useState } from "../html.js";
import { useAction, usePolled } from "../live.js";
import { Card, Empty, Field, Figures, Heading, Loaded, Outcome, submitted } from "../parts/basics.js";
import { change, Controls, keyOf, Progress, State, timeLeftOf } from "../parts/batches.js";
import { Failures } from "../parts/failures.js";
import { Pictures } from "../parts/pictures.js";
import { linkTo } from "../route.js";

const BY_KEY = "{key}_{n}.{ext}";
const IDENTIFYING = /^(sku|id|handle|ean|gtin)$/i;

function Downloads({ batch, columns }) {
  const identifying = columns.find((column) => IDENTIFYING.test(column));
  const [template = identifying ? `{${identifying}}_{n}.{ext}` : BY_KEY, setTemplate] = useState();
  const action = useAction();
  const [path, team] = [`batches/${encodeURIComponent(batch.name)}`, batch.team];
  const choices = [[BY_KEY, "their keys"], ...columns.map((column) => [`{${column}}_{n}.{ext}`, column])];
  // A browser would save a refusal as if it were the archive, so ask first whether it starts.
  const download = () => action.run(async () => {
    const query = { name: template, team };
    await (await respond(`${path}/pictures.zip`, { query })).body.cancel();
    Object.assign(document.createElement("a"), { href: address(`${path}/pictures.zip`, query), download: "" }).click();
    return batch.pending ? "The archive has the pictures that are stored so far." : "";
  });
  const choose = (event) => setTemplate(event.target.value);
  return html`
    <${Card} title="Downloads">
      <form onSubmit=${submitted(download)}>
        <${Field} label="Name the files by">
          <select value=${template} onChange=${choose}>
            ${choices.map(([value, label]) => html`<option key=${value} value=${value}>${label}</option>`)}
            ${!choices.some(([value]) => value === template) && html`<option value=${template}>a template</option>`}
          </select>
        <//>
        <${Field} label="Template"><input required value=${template} onInput=${choose} /><//>
        <div class="buttons wide start">
          <button class="primary" disabled=${!batch.succeeded}>Pictures (.zip)</button>
          ${batch.failed > 0 && html`<a class="button" href=${address(`${path}/failures.csv`, { team })} download="">Failed rows (.csv)</a>`}
          <a class="button" href=${address(`${path}/records`, { team })} download=${`${batch.name}.jsonl`}>Records (.jsonl)</a>
        </div>
      </form>
      <${Outcome} of=${action} />
    <//>`;
}

function Batch({ batch, readAt }) {
  const { name, team } = batch;
  const action = useAction();
  const latest = usePolled("dashboard/batch/pictures", { name, team });
  const prioritise = ({ priority }) =>
    action.run(() => change(batch, { changes: { priority } }).then((changed) => `Its priority is ${changed.priority}.`));
  const figures = {
    "Succeeded": count(batch.succeeded),
    "Failed": count(batch.failed),
    "Pending": count(batch.pending),
    "Time left": timeLeftOf(batch, readAt),
  };
  const bucket = latest.data?.pictures[0]?.bucket;
  return html`
    <${Heading} title=${html`${name} <${State} batch=${batch} />`} about=${team && `Of the team ${team}`}>
      <${Controls} batch=${batch} action=${action} withClose />
    <//>
    <div class="pair">
      <${Card} title="Progress">
        <${Figures} of=${figures} />
        <${Progress} batch=${batch} />
        ${batch.reasons.map((reason) => html`<p key=${reason} class="waiting">${reason}</p>`)}
        ${batch.state !== "done" && html`
          <form class="inline" onSubmit=${submitted(prioritise)}>
            <${Field} label="Priority"><input key=${batch.priority} name="priority" type="number" required defaultValue=${batch.priority} /><//>
            <button>Set</button>
          </form>`}
        <${Outcome} of=${action} />
      <//>
      <${Downloads} batch=${batch} columns=${latest.data?.columns ?? []} />
    </div>
    ${batch.failed > 0 && html`<${Card} title="Failures"><${Failures} batch=${name} team=${team} /><//>`}
    <${Card} title="Latest pictures" aside=${bucket && html`<a href=${linkTo("gallery", { bucket })}>Open the gallery</a>`}>
      <${Loaded} from=${latest}>
        ${({ pictures }) => (pictures.length ? html`<${Pictures} pictures=${pictures} />` : html`<${Empty}>None yet.<//>`)}
      <//>
    <//>`;
}

export function BatchView({ query: { name, team } }) {
  const found = usePolled("dashboard/batch", { name, team });
  return html`<${Loaded} from=${found}>${(batch) => html`<${Batch} key=${keyOf(batch)} batch=${batch} readAt=${found.readAt} />`}<//>`;
}
