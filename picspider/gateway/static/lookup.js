// Looking up a key, a URL or a task's id.

import { onSubmit } from "./controls.js";
import { element, note } from "./dom.js";
import { ask } from "./gateway.js";
import { asJson, pictures, verdict } from "./records.js";

const TASK_ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const RECORDS_SHOWN = 20;

const folded = (record, at) =>
  element("details", { open: at === 0 }, element("summary", {}, verdict(record), record["@timestamp"]), asJson(record));

// What is found is shown even if another search fails, as that of records does with no index.
async function search(key, bucket) {
  const problems = [];
  const found = (path, query) =>
    ask(path, { query: { bucket, ...query } }).catch((error) => problems.push(error.message) && {});
  const fields = ["key", ...(TASK_ID.test(key) ? ["task_id"] : []), ...(/^https?:/i.test(key) ? ["url"] : [])];
  // Pending first: a task that finishes in between then has its record.
  const pending = await found("dashboard/pending", { key });
  const state = TASK_ID.test(key) && (await ask(`tasks/${key}`).catch(() => null));
  const stored = await found("dashboard/pictures", { key });
  const pages = await Promise.all(fields.map((field) => found("records", { [field]: key, limit: RECORDS_SHOWN })));
  const records = pages.flatMap((page) => page.records ?? []);
  if (state?.task_result && !records.length) records.push(state);
  const nodes = [
    ...(state?.task_result === 0 ? [note("That task is pending.")] : []),
    ...(pending.tasks ?? []).map(({ spider, url }) => note(`Pending in ${spider}: ${url}`)),
    ...(stored.pictures?.length ? [pictures(stored.pictures)] : []),
    ...records.map(folded),
  ];
  const isPartial = pending.is_partial || stored.is_partial || pages.some((page) => page.next);
  return { nodes, caveats: [...new Set(problems), ...(isPartial ? ["There may be more than this search could cover."] : [])] };
}

onSubmit("look-up", async ({ key, bucket = "" }) => {
  // Spaces around a key may be part of it, but are more often from pasting.
  let found = await search(key, bucket);
  const [bareKey, bareBucket] = [key.trim() || key, bucket.trim()];
  if (!found.nodes.length && (bareKey !== key || bareBucket !== bucket)) found = await search(bareKey, bareBucket);
  const nodes = found.nodes.length ? found.nodes : [note("Nothing is stored, recorded or pending under that.")];
  return [...nodes, ...found.caveats.map((text) => note(text))];
});
