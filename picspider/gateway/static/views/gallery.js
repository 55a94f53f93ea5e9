// The pictures of one bucket, newest first, a page at a time.

import { counted } from "../format.js";
import { html, useEffect } from "../html.js";
import { usePolled } from "../live.js";
import { Card, Empty, Heading, Loaded, Pages } from "../parts/basics.js";
import { Pictures } from "../parts/pictures.js";
import { go, linkTo, pageIn } from "../route.js";

// Listing the buckets reads the store.
const BUCKETS_REFRESH_MS = 15_000;

export function GalleryView({ query }) {
  const buckets = usePolled("dashboard/buckets", {}, BUCKETS_REFRESH_MS);
  const [bucket, page] = [query.bucket, pageIn(query)];
  const found = usePolled(bucket && "dashboard/gallery", { bucket, page });
  const latest = buckets.data?.[0];
  useEffect(() => {
    if (!bucket && latest) go("gallery", { bucket: latest }, { replace: true });
  }, [bucket, latest]);

  const names = [...new Set([bucket, ...(buckets.data ?? [])])].filter(Boolean).sort();
  const about = found.data && `${found.data.has_more ? "Over " : ""}${counted(found.data.count, "picture")}`;
  const nothing = () => html`<${Empty}>No pictures yet. <a href=${linkTo("start")}>Start a job</a>.<//>`;
  const grid = ({ pictures, count, page_size: size }) => html`
    ${pictures.length ? html`<${Pictures} key=${`${page} ${bucket}`} pictures=${pictures} />` : html`<${Empty}>No pictures here.<//>`}
    <${Pages} page=${page} total=${count} size=${size} onTurn=${(to) => go("gallery", { bucket, page: to })} />`;
  return html`
    <${Heading} title="Gallery" about=${about}>
      ${bucket && html`
        <select aria-label="Bucket" value=${bucket} onChange=${(event) => go("gallery", { bucket: event.target.value })}>
          ${names.map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
        </select>`}
    <//>
    <${Card}><${Loaded} from=${bucket ? found : buckets}>${bucket ? grid : nothing}<//><//>`;
}
