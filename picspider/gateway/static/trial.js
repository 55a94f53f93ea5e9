// The form that tries a task.

import { onSubmit } from "./controls.js";
import { element } from "./dom.js";
import { ask, parseExactly } from "./gateway.js";
import { asJson, pictureIn, pictures, verdict } from "./records.js";

function jsonOrText(text) {
  try {
    return /^\s*[[{]/.test(text) ? parseExactly(text) : text;
  } catch {
    return text;
  }
}

onSubmit("try", async ({ spider, data, ...task }) => {
  if (spider === "picture_download") {
    const record = await ask("picture_download", { body: { ...task, real: 1 } });
    return [verdict(record), pictures(pictureIn(record)), asJson(record)];
  }
  const body = { role: "crawler.plugin.downloader", cmd: spider, ...task, data: jsonOrText(data) };
  const { responseBody, ...reply } = await ask("act", { body });
  return [verdict(reply), responseBody && element("pre", { className: "body" }, responseBody), asJson(reply)];
});
