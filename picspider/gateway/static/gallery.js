// The latest pictures of the chosen bucket.

import { address, element, note, show } from "./dom.js";

const choice = document.getElementById("gallery-bucket");
let galleries = [];
let chosen = null;
let loading = null; // the bucket whose pictures are on their way

export function picture({ bucket, key, path }) {
  const src = address(`dashboard/thumbnails/${path}`);
  return element(
    "a",
    { href: address(`save/${path}`), title: `${bucket} / ${key}`, target: "_blank" },
    element("img", { src, alt: "" }),
    element("span", {}, key),
  );
}

async function showChosen() {
  const gallery = galleries.find(({ bucket }) => bucket === chosen) ?? galleries[0];
  if (!gallery) return show("gallery", note("No pictures yet. Try a task below."));
  choice.value = chosen = gallery.bucket;
  if (loading === chosen) return;
  loading = chosen;
  // New pictures replace the old only once they have loaded, or a busy gallery would stay blank.
  const links = gallery.pictures.map(picture);
  await Promise.allSettled(links.map((link) => link.firstChild.decode()));
  if (loading === gallery.bucket) loading = null;
  if (chosen === gallery.bucket) show("gallery", ...links);
}

export function showGalleries(latest) {
  galleries = latest;
  const buckets = galleries.map(({ bucket }) => bucket).sort();
  show(choice.id, ...buckets.map((bucket) => element("option", { value: bucket }, bucket)));
  choice.hidden = !buckets.length;
  showChosen();
}

choice.onchange = () => {
  chosen = choice.value;
  showChosen();
};
