// Starting a job: give a list, check how it was understood, and start.

import { ask } from "../gateway.js";
import { html, useEffect, useState } from "../html.js";
import { useAction } from "../live.js";
import { Card, Empty, Field, Heading, Outcome, Problem, submitted, Table } from "../parts/basics.js";
import { bucketLike } from "../parts/buckets.js";
import { SOURCES } from "../parts/sources.js";
import { go } from "../route.js";

const TYPING_MS = 300;
const ROWS_SHOWN = 5;
const COLUMNS_SHOWN = 3;
const TAKES = { listed: "are pictures", main: "are pages: take their main pictures", all: "are pages: take all their pictures" };
// The readers name the flags of `picspider download`, which are fields here.
const FIELD_OF_FLAG = {
  "--url-column": "“Columns with links”", "--key-column": "“Key”", "--encoding": "“Encoding”", "--sheet": "“Sheet”", "--pages": "“The links”",
};

const inWords = (text) => text.replaceAll(/`?(--[a-z-]+)`?/g, (all, flag) => FIELD_OF_FLAG[flag] ?? all);
const problemOf = ({ error, columns }) =>
  error.detail.includes("--url-column") && columns.length > 1 ? "Which columns have the links? Tick them below." : inWords(error.detail);
const asText = (cell) => (typeof cell === "string" ? cell : JSON.stringify(cell ?? undefined));

function send(batch, { file, url }, { take, url_columns: urlColumns = [], ...fields }) {
  const body = new FormData();
  const pages = { pages: take === "main" || take === "all", all_pictures: take === "all" };
  for (const [name, value] of Object.entries({ file, url, ...pages, ...fields })) if (value) body.append(name, value);
  for (const column of urlColumns) body.append("url_column", column);
  return ask(`batches/${encodeURIComponent(batch)}/list`, { body });
}

// Gives how the gateway understands a list, and whether that is of the present choices.
function usePreview(source, choices, bucket) {
  const [preview, setPreview] = useState({});
  useEffect(() => {
    let isWanted = true;
    const timer = setTimeout(async () => {
      const summary = await send("preview", source, { ...choices, bucket, preview: true }).catch(
        (error) => ({ columns: [], rows: [], notices: [], url_columns: [], ...error.answer, error: { detail: error.message } }),
      );
      if (isWanted) setPreview({ summary, source, choices, bucket });
    }, TYPING_MS);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [source, choices, bucket]);
  return [preview.summary, preview.source === source && preview.choices === choices && preview.bucket === bucket];
}

function Rows({ summary: { rows, columns, url_columns: urlColumns, error } }) {
  const others = columns.filter((name) => !urlColumns.includes(name)).slice(0, error ? 2 * COLUMNS_SHOWN : COLUMNS_SHOWN);
  const understood = (row) => (error ? [] : [
    row.error ? html`<span class="bad">${row.error}</span>` : row.url || html`<span class="muted">no link, so it is left out</span>`,
    row.key,
  ]);
  const drawn = rows.slice(0, ROWS_SHOWN).map((row, at) => ({ key: at, cells: [row.row, ...understood(row), ...others.map((name) => asText(row.cells[name]))] }));
  return rows.length > 0 && html`<div class="preview"><${Table} headings=${["Row", ...(error ? [] : ["Link", "Key"]), ...others]} rows=${drawn} /></div>`;
}

function Choices({ summary, choices, choose, isFile }) {
  const ticked = choices.url_columns ?? summary.url_columns;
  const tick = (column, isOn) => choose({ url_columns: summary.columns.filter((one) => (one === column ? isOn : ticked.includes(one))) });
  const bound = (name) => ({ value: choices[name] ?? "", onChange: (event) => choose({ [name]: event.target.value }) });
  const isAskedFor = (name) => isFile && (name in choices || [summary.error?.detail, ...summary.notices].some((text) => text?.includes(`--${name}`)));
  return html`
    <div class="fields">
      ${summary.columns.length > 1 && html`
        <fieldset class="wide">
          <legend>Columns with links</legend>
          ${summary.columns.map((column) => html`
            <label key=${column} class="tick">
              <input type="checkbox" checked=${ticked.includes(column)} onChange=${(event) => tick(column, event.target.checked)} />${column}
            </label>`)}
        </fieldset>
        <${Field} label="Key, to store a row under">
          <select ...${bound("key_column")}>
            <option value="">Automatic</option>${summary.columns.map((column) => html`<option key=${column} value=${column}>${column}</option>`)}
          </select>
        <//>`}
      <${Field} label="The links">
        <select ...${bound("take")} value=${choices.take ?? "listed"}>
          ${Object.entries(TAKES).map(([value, label]) => html`<option value=${value}>${label}</option>`)}
        </select>
      <//>
      ${isAskedFor("sheet") && html`<${Field} label="Sheet"><input ...${bound("sheet")} /><//>`}
      ${isAskedFor("encoding") && html`<${Field} label="Encoding"><input placeholder="such as cp1252 or gbk" ...${bound("encoding")} /><//>`}
    </div>`;
}

function Job({ source, team }) {
  const [choices, setChoices] = useState({});
  const [typed, setTyped] = useState({});
  const [began] = useState(() => new Date().toLocaleString("sv"));
  const { name = `${source.title} ${began}`, bucket = bucketLike(source.title, team) } = typed;
  const [summary, isCurrent] = usePreview(source, choices, bucket);
  const action = useAction();
  const choose = (changes) => setChoices({ ...choices, ...changes });
  useEffect(() => {
    if (!choices.take && summary?.error?.detail.includes("--pages")) choose({ take: "main" });
  }, [summary]);

  const start = () => action.run(async () => {
    await send(name, source, { ...choices, bucket, close: true });
    go("batch", { name });
  });
  const bound = (field, value) => ({ value, required: true, onInput: (event) => setTyped({ ...typed, [field]: event.target.value }) });
  if (!summary) return html`<${Card}><${Empty}>Reading it…<//><//>`;
  return html`
    <${Card} title="2. Check how it was understood" aria-busy=${!isCurrent}>
      <div role="status">
        <${Problem} error=${summary.error && problemOf(summary)} />
        ${summary.notices.map((text) => html`<p class="waiting">${inWords(text)}</p>`)}
      </div>
      <${Choices} summary=${summary} choices=${choices} choose=${choose} isFile=${Boolean(source.file)} />
      <${Rows} summary=${summary} />
    <//>
    <${Card} title="3. Start">
      <form class="inline" onSubmit=${submitted(start)}>
        <${Field} label="Name of the batch" wide><input ...${bound("name", name)} /><//>
        <${Field} label="Bucket"><input ...${bound("bucket", bucket)} /><//>
        <button class="primary" disabled=${!isCurrent || summary.error || action.isBusy}>${action.isBusy ? "Sending…" : "Start"}</button>
      </form>
      <${Outcome} of=${{ error: action.error && inWords(action.error.message) }} />
    <//>`;
}

function Steps({ kind, team }) {
  const [source, setSource] = useState(null);
  const { Source } = SOURCES[kind];
  const tabs = Object.entries(SOURCES).map(([from, { label }]) => html`
    <button key=${from} aria-pressed=${from === kind} onClick=${() => from === kind || (setSource(null), go("start", { from }, { replace: true }))}>
      ${label}
    </button>`);
  return html`
    <${Card} title="1. Give a list"><div class="tabs">${tabs}</div><${Source} onChange=${setSource} /><//>
    ${source && html`<${Job} key=${source.url ?? source.file.name} source=${source} team=${team} />`}`;
}

export const StartView = ({ query, team }) => html`
  <${Heading} title="Start a job" about="A list goes in, and its pictures come out." />
  <${Steps} kind=${Object.hasOwn(SOURCES, query.from) ? query.from : "file"} team=${team} />`;
