// A grid of stored pictures, each a link to its file.

import { address } from "../gateway.js";
import { html } from "../html.js";
import { useSteady } from "../live.js";

const SHOWN_BY_BROWSERS = /\.(jpg|png|gif|webp|avif|bmp|ico)$/;

function Picture({ bucket, key, path, version, width, height, label }) {
  const preview = (large) => address(`dashboard/thumbnails/${path}`, { version, large });
  const href = SHOWN_BY_BROWSERS.test(path) ? address(`save/${path}`) : preview(true);
  return html`
    <a key=${path} href=${href} title=${`${bucket} / ${key}`} target="_blank">
      <img src=${preview(false)} alt="" />
      <span>${label || key}</span>${width > 0 && html`<small>${width} × ${height}</small>`}
    </a>`;
}

export function Pictures({ pictures }) {
  const [steady, place] = useSteady(pictures, (picture) => picture.path);
  return html`<div class="pictures" ref=${place}>${steady.slice(0, pictures.length).map(Picture)}</div>`;
}

export function picturesIn({ data }) {
  const path = data?.src?.split("/").slice(-3).join("/");
  return path ? [{ ...data, path, version: data.sha256 }] : [];
}
