// The pictures of the chosen bucket, a page at a time.

import { Pager } from "./controls.js";
import { element, note, show } from "./dom.js";
import { address, ask } from "./gateway.js";
import { finishedIn } from "./queues.js";

const SHOWN_BY_BROWSERS = /\.(jpg|png|gif|webp|avif|bmp|ico)$/;
// Listing the buckets reads the store, and a deleted picture changes no count.
const BUSY_MS = 4000;
const IDLE_MS = 30_000;

const choice = document.getElementById("gallery-bucket");
const pager = new Pager(showPage);
let chosen = null;
let latestTurn = 0;
let looked = { at: -Infinity };

export function picture({ bucket, key, path, version }) {
  const preview = (large) => address(`dashboard/thumbnails/${path}`, { version, large });
  const href = SHOWN_BY_BROWSERS.test(path) ? address(`save/${path}`) : preview(true);
  return element(
    "a",
    { href, title: `${bucket} / ${key}`, target: "_blank" },
    element("img", { src: preview(false), alt: "" }),
    element("span", {}, key),
  );
}

async function showPage() {
  const turn = ++latestTurn;
  try {
    const { pictures, following } = await ask("dashboard/gallery", { query: { bucket: chosen, after: pager.after } });
    // New pictures replace the old only once they have loaded, or a busy gallery would stay blank.
    const links = pictures.map(picture);
    await Promise.allSettled(links.map((link) => link.firstChild.decode()));
    if (turn !== latestTurn) return;
    show("gallery", ...(links.length ? links : [note("No record names a picture in this bucket.")]));
    show("gallery-pages", pager.controls(following));
  } catch (error) {
    show("gallery", note(error.message, "bad"));
  }
}

async function showBuckets() {
  const buckets = await ask("dashboard/buckets");
  if (!buckets.includes(chosen)) {
    chosen = buckets[0];
    pager.reset();
  }
  show(choice.id, ...buckets.toSorted().map((bucket) => element("option", { value: bucket }, bucket)));
  Object.assign(choice, { value: chosen, hidden: !buckets.length });
  if (buckets.length) await showPage();
  else show("gallery", note("No pictures yet. Try a task below."));
}

export async function showGallery({ queues }) {
  const finished = finishedIn(queues.picture_download);
  if (performance.now() - looked.at < (finished === looked.finished ? IDLE_MS : BUSY_MS)) return;
  looked = { at: Infinity };
  await showBuckets().catch((error) => show("gallery", note(error.message, "bad")));
  looked = { at: performance.now(), finished };
}

choice.onchange = () => {
  chosen = choice.value;
  pager.reset();
  showPage();
};
