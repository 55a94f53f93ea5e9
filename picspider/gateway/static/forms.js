// The look-up, and the form that tries a task.

import { ask, element, note, show } from "./dom.js";
import { picture } from "./gallery.js";

const SHOWN_CHARACTERS = 20_000;
const TASK_ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

const pictures = (found) => element("div", { className: "pictures" }, found.map(picture));

function asJson(value) {
  const text = JSON.stringify(value, null, 2);
  return element("pre", {}, text.slice(0, SHOWN_CHARACTERS), text.length > SHOWN_CHARACTERS ? "…" : "");
}

// `answer` gets the fields that are filled in, and gives what to show under the form.
function onSubmit(form, answer) {
  const [button, output] = [form.querySelector("button"), form.nextElementSibling.id];
  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    show(output, note("Waiting…"));
    const fields = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
    show(output, ...(await answer(fields).catch((error) => [note(error.message, "bad")])));
    button.disabled = false;
  };
}

onSubmit(document.getElementById("look-up"), async (fields) => {
  const found = await ask(`dashboard/pictures?${new URLSearchParams(fields)}`);
  const caveat = note(found.is_partial ? "There may be more than this search could cover." : "");
  if (found.pictures.length) return [pictures(found.pictures), caveat];
  if (TASK_ID.test(fields.key.trim())) return [asJson(await ask(`tasks/${fields.key.trim()}`))];
  return [note("No picture is stored under that key."), caveat];
});

function jsonOrText(text) {
  try {
    const value = JSON.parse(text);
    return value && typeof value === "object" ? value : text;
  } catch {
    return text;
  }
}

function verdict({ error, statusCode, message }) {
  if (error) return note(`${error.reason}: ${error.detail}`, "bad");
  return note(message ?? `The site answered ${statusCode}.`, statusCode >= 400 ? "bad" : "good");
}

const trial = document.getElementById("try");

function showFieldsOfSpider() {
  for (const fields of trial.querySelectorAll("fieldset")) {
    fields.disabled = fields.name !== trial.elements.spider.value;
  }
}
trial.elements.spider.onchange = showFieldsOfSpider;
showFieldsOfSpider();

onSubmit(trial, async ({ spider, data, ...task }) => {
  if (spider !== "picture_download") {
    const body = { role: "crawler.plugin.downloader", cmd: spider, ...task, data: jsonOrText(data) };
    const reply = await ask("act", { body });
    return [verdict(reply), asJson(reply)];
  }
  const record = await ask("picture_download", { body: { ...task, real: 1 } });
  const path = record.data.src.split("/").slice(-3).join("/");
  return [verdict(record), pictures(path ? [{ ...task, path }] : []), asJson(record)];
});
