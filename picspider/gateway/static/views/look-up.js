// Looking up a key, a URL or a task's id.

import { ask } from "../gateway.js";
import { html, useEffect, useState } from "../html.js";
import { Card, Empty, Field, Heading, Problem, submitted } from "../parts/basics.js";
import { Pictures } from "../parts/pictures.js";
import { Json, Verdict } from "../parts/records.js";
import { go, linkTo } from "../route.js";

const TASK_ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const RECORDS_SHOWN = 20;

// What is found is shown even if another search fails, as that of records does with no index.
async function search(text, bucket) {
  const problems = new Set();
  const asked = (path, query) => ask(path, { query: { bucket, ...query } }).catch((error) => problems.add(error.message) && {});
  const fields = ["key", ...(TASK_ID.test(text) ? ["task_id"] : []), ...(/^https?:/i.test(text) ? ["url"] : [])];
  // Pending first: a task that finishes in between then has its record.
  const { tasks = [], is_partial: hasMoreTasks } = await asked("dashboard/pending", { text });
  const state = TASK_ID.test(text) && (await ask(`tasks/${text}`).catch(() => null));
  const { pictures = [], is_partial: hasMorePictures } = await asked("dashboard/pictures", { key: text });
  const pages = await Promise.all(fields.map((field) => asked("records", { [field]: text, limit: RECORDS_SHOWN })));
  const records = pages.flatMap((page) => page.records ?? []);
  if (state?.task_result && !records.length) records.push(state);
  if (state?.task_result === 0 && !tasks.length) tasks.push({ reasons: [] });
  const isPartial = hasMoreTasks || hasMorePictures || pages.some((page) => page.next);
  return { tasks, pictures, records, problems, isPartial, isEmpty: !(tasks.length || pictures.length || records.length) };
}

// Spaces around a key may be part of it, but are more often from pasting.
async function searchLeniently(text, bucket = "") {
  const found = await search(text, bucket);
  const bare = [text.trim() || text, bucket.trim()];
  return found.isEmpty && (bare[0] !== text || bare[1] !== bucket) ? search(...bare) : found;
}

const Pending = ({ batch, team, url, reasons }) => html`
  <p class="waiting">
    Pending${batch && html` in the batch <a href=${linkTo("batch", { name: batch, team })}>${batch}</a>`}. ${reasons.join(" ")}
    <small>${url}</small>
  </p>`;

const Found = ({ tasks, pictures, records, problems, isPartial, isEmpty }) => html`
  ${[...problems].map((problem) => html`<${Problem} error=${problem} />`)}
  ${isEmpty && !problems.size && html`<${Empty}>Nothing is stored, recorded or pending under that.<//>`}
  ${tasks.map(Pending)}
  <${Pictures} pictures=${pictures} />
  ${records.map((record, at) => html`
    <details open=${at === 0}>
      <summary><${Verdict} of=${record} /> <span class="muted">${record["@timestamp"]}</span></summary>
      <${Json} value=${record} />
    </details>`)}
  ${isPartial && html`<p class="muted">There may be more than this search could cover.</p>`}`;

export function LookUpView({ query }) {
  const [found, setFound] = useState(null);
  useEffect(() => {
    let isWanted = true;
    setFound(null);
    if (query.text) searchLeniently(query.text, query.bucket).then((result) => isWanted && setFound(result));
    return () => (isWanted = false);
  }, [query]);
  return html`
    <${Heading} title="Look up" about="What became of a picture or a task." />
    <${Card}>
      <form class="inline" onSubmit=${submitted((fields) => go("look-up", fields))}>
        <${Field} label="Key, URL or task id" wide><input name="text" required defaultValue=${query.text} /><//>
        <${Field} label="Bucket"><input name="bucket" placeholder="any" defaultValue=${query.bucket} /><//>
        <button class="primary">Look up</button>
      </form>
      <div class="answer" aria-live="polite">
        ${found ? html`<${Found} ...${found} />` : query.text && html`<${Empty}>Looking…<//>`}
      </div>
    <//>`;
}
