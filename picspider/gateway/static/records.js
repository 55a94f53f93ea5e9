// Showing a record, or a reply.

import { element, note } from "./dom.js";
import { picture } from "./gallery.js";

export const pictures = (found) => element("div", { className: "pictures" }, found.map(picture));

export const asJson = (value) => element("pre", {}, JSON.stringify(value, null, 2));

export function pictureIn({ data }) {
  const path = data.src.split("/").slice(-3).join("/");
  return path ? [{ ...data, path, version: data.sha256 }] : [];
}

export function verdict({ error, statusCode, message, data }) {
  if (error) return note(`${error.reason}: ${error.detail}`, "bad");
  if (data?.duplicate) return note("duplicate: it was stored already, so it was not fetched again.");
  return note(message ?? `The site answered ${statusCode}.`, statusCode >= 400 ? "bad" : "good");
}
