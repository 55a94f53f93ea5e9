// The three ways to give a list: a file, pasted links, or an address.

import { html, useState } from "../html.js";
import { Field } from "./basics.js";

function FileSource({ onChange }) {
  const [name, setName] = useState("");
  const take = ([file]) => {
    if (!file) return;
    setName(file.name);
    onChange({ file, title: file.name.replace(/(\.\w{1,8}){1,2}$/, "") });
  };
  // The input lies over the whole area, unseen, so that a file that is dropped anywhere there is its.
  return html`
    <label class="drop">
      <input type="file" aria-label="File" onChange=${(event) => take(event.target.files)} onClick=${(event) => (event.target.value = "")} />
      <strong>${name || "Drop a spreadsheet here, or choose one"}</strong>
      <span class="muted">Excel, CSV, JSON, Parquet, a feed, or plain links</span>
    </label>`;
}

function LinksSource({ onChange }) {
  const onInput = ({ target: { value } }) => onChange(value.trim() ? { file: new File([value], "links"), title: "links" } : null);
  return html`
    <${Field} label="Links" hint="One on each line. Cells that are copied from a spreadsheet work too." wide>
      <textarea rows="6" placeholder="https://" onInput=${onInput} />
    <//>`;
}

// Reading an address fetches it, so that waits until the typing has ended.
function AddressSource({ onChange }) {
  const take = ({ target: { value } }) => onChange(value.trim() ? { url: value.trim(), title: URL.parse(value)?.hostname ?? "pages" } : null);
  return html`
    <div class="inline">
      <${Field} label="Address" wide><input inputmode="url" placeholder="https://shop.example/feed.xml" onChange=${take} /><//>
      <button type="button">Read it</button>
    </div>`;
}

export const SOURCES = {
  file: { label: "A spreadsheet", Source: FileSource },
  links: { label: "Links", Source: LinksSource },
  address: { label: "A page, feed or sitemap", Source: AddressSource },
};
