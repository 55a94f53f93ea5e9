// The form that runs one task and shows its answer.

import { ask } from "../gateway.js";
import { html, useRef, useState } from "../html.js";
import { useAction } from "../live.js";
import { Card, Empty, Field, Heading, headersIn, Problem, submitted } from "../parts/basics.js";
import { bucketLike } from "../parts/buckets.js";
import { Pictures, picturesIn } from "../parts/pictures.js";
import { Json, Verdict } from "../parts/records.js";
import { go, linkTo } from "../route.js";

const KINDS = { picture_download: "A picture", html: "A page", interface: "An API" };
// A quick answer comes between the two halves of a double click, and the second must not send the
// task again. So the form rests after an answer, until this long has passed or the task is edited.
const REST_MS = 1000;

const Choice = ({ name, among }) => html`<select name=${name}>${among.map((one) => html`<option>${one}</option>`)}</select>`;
const Tick = ({ name, label }) => html`<label class="tick"><input type="checkbox" name=${name} value="true" />${label}</label>`;

const OWN_FIELDS = {
  picture_download: html`<${Field} label="Key"><input name="key" required defaultValue="try" /><//>`,
  html: html`
    <${Field} label="Engine"><${Choice} name="engine" among=${["browser", "http", "auto"]} /><//>
    <${Field} label="Wait for"><input name="waitFor" placeholder="a CSS selector" /><//>
    <${Field} label="Pictures">
      <select name="pictures"><option value="">none</option><option value="main">its main ones</option><option value="all">all</option></select>
    <//>
    <div class="wide"><${Tick} name="scroll" label="Scroll to the end" /><${Tick} name="screenshot" label="Take a screenshot" /></div>`,
  interface: html`
    <${Field} label="Method"><${Choice} name="method" among=${["GET", "POST", "PUT", "PATCH", "DELETE"]} /><//>
    <${Field} label="Body" hint="It is sent exactly as it is written." wide><textarea name="data" rows="3" placeholder="JSON or text" /><//>`,
};

function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

async function send(spider, { headers, pictures, ...task }) {
  const header = headersIn(headers);
  if (isJson(task.data) && !Object.keys(header).some((name) => /^content-type$/i.test(name))) {
    header["Content-Type"] = "application/json";
  }
  if (pictures) task.pictures = { main: pictures === "main" };
  const reply = spider === "picture_download"
    ? await ask("picture_download", { body: { ...task, header, real: 1 } })
    : await ask("act", { body: { role: "crawler.plugin.downloader", cmd: spider, ...task, header } });
  return { task, reply };
}

function Answer({ task, reply: { responseBody, ...reply } }) {
  return html`
    <p><${Verdict} of=${reply} /><small>${task.url}</small></p>
    <${Pictures} pictures=${picturesIn(reply)} />
    ${task.pictures && !reply.error && html`<p>Its pictures go to the batch <a href=${linkTo("batch", { name: task.bucket })}>${task.bucket}</a>.</p>`}
    ${responseBody && html`<pre class="body" tabindex="0">${responseBody}</pre>`}
    <${Json} value=${reply} />`;
}

export function TryView({ query, team }) {
  const spider = Object.hasOwn(KINDS, query.spider) ? query.spider : "picture_download";
  const action = useAction();
  const [isResting, setResting] = useState(false);
  const answer = useRef();
  const restTimer = useRef();
  const endRest = () => setResting(false);
  const run = (fields) => action.run(() => {
    clearTimeout(restTimer.current);
    setResting(true);
    answer.current.focus({ preventScroll: true });
    return send(spider, fields).finally(() => (restTimer.current = setTimeout(endRest, REST_MS)));
  });
  const kinds = Object.entries(KINDS).map(([name, label]) => html`
    <button type="button" aria-pressed=${name === spider} onClick=${() => go("try", { spider: name }, { replace: true })}>${label}</button>`);
  return html`
    <${Heading} title="Try" about="Run one task, and see what comes back." />
    <div class="pair">
      <${Card} title="Task">
        <div class="tabs">${kinds}</div>
        <form onSubmit=${submitted(run)} onInput=${endRest}>
          <${Field} label="URL" wide><input name="url" required inputmode="url" placeholder="https://" /><//>
          <${Field} label="Bucket"><input name="bucket" required defaultValue=${bucketLike("demo", team)} /><//>
          <${Field} label="Time-out, in seconds"><input name="timeout" type="number" min="0.1" step="any" placeholder="the default" /><//>
          <div key=${spider} class="contents">${OWN_FIELDS[spider]}</div>
          <${Field} label="Headers" wide><textarea name="headers" rows="2" placeholder="Name: value" /><//>
          <div class="buttons wide start"><button class="primary" disabled=${action.isBusy || isResting}>Run</button></div>
        </form>
      <//>
      <${Card} title="Answer">
        <div class="answer" ref=${answer} tabindex="-1" aria-live="polite">
          <${Problem} error=${action.error} />
          ${action.result && html`<${Answer} ...${action.result} />`}
          ${!action.result && !action.error && html`<${Empty}>${action.isBusy ? "Waiting…" : "Nothing has been run yet."}<//>`}
        </div>
      <//>
    </div>`;
}
