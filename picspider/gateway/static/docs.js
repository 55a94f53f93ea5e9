// The API page, made from openapi.json.

import { EXAMPLES } from "./docs-examples.js";
import { address, ask } from "./gateway.js";
import { html, render } from "./html.js";
import { Table } from "./parts/basics.js";

const SPIDERS = { PictureTask: "picture_download", HtmlTask: "html", InterfaceTask: "interface" };

const { paths, components } = await ask("openapi.json");

const withCode = (text = "") => text.split("`").map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));
const paragraphs = (text = "") => text.split("\n\n").map((part) => html`<p>${withCode(part)}</p>`);
const nameIn = (reference) => reference.split("/").at(-1);
const choicesOf = (schema) => (schema.anyOf ?? [schema]).filter((choice) => choice.type !== "null");
const anchorOf = (title) => title.replaceAll(/\W+/g, "-");
const table = (headings, rows) => rows.length > 0 && html`<${Table} headings=${headings} rows=${rows.map((cells) => ({ cells }))} />`;

function typeOf(schema) {
  const words = choicesOf(schema).map((choice) => {
    if (choice.$ref) return html`<a href="#${nameIn(choice.$ref)}">${nameIn(choice.$ref)}</a>`;
    if (choice.items) return ["an array of ", typeOf(choice.items)];
    return choice.const ?? choice.enum?.join(", ") ?? choice.type ?? "anything";
  });
  return words.map((word, at) => [at ? " or " : "", word]);
}

const fields = (heading, entries) =>
  table([heading, "Type", "Default", ""], entries.map(({ name, schema, required }) => [
    html`<code>${name}</code>`,
    typeOf(schema),
    required ? "required" : JSON.stringify(schema.default ?? null),
    withCode(schema.description),
  ]));

const propertiesOf = ({ properties = {}, required = [] }) =>
  Object.entries(properties).map(([name, schema]) => ({ name, schema, required: required.includes(name) }));

function commands(method, path, body) {
  const named = choicesOf(body).filter((choice) => choice.$ref).map((choice) => components.schemas[nameIn(choice.$ref)]);
  const filled = (schema) =>
    path.replace("{name}", "spring").replace("{pattern}", "example.org").replace("{spider}", SPIDERS[schema.title]);
  const lines = named.map((schema) => `curl -X ${method} ${address(`.${filled(schema)}`)} -d '${JSON.stringify(schema.examples[0])}'`);
  return html`<pre tabindex="0">${lines.join("\n\n")}</pre>`;
}

function route(path, method, { description, parameters = [], requestBody, responses }) {
  const { "application/json": json, "multipart/form-data": form } = requestBody?.content ?? {};
  const answers = Object.entries(responses).map(([status, { description: meaning, content = {} }]) => {
    const [[type, { schema } = {}] = []] = Object.entries(content);
    return [status, type === "application/json" ? typeOf(schema) : type, meaning];
  });
  const body = html`
    ${paragraphs(description)}
    ${json && html`<p>The body is ${typeOf(json.schema)}.</p>${commands(method, path, json.schema)}`}
    ${form && fields("Form field", propertiesOf(form.schema))}
    ${fields("Parameter", parameters)}
    ${table(["Status", "Body", ""], answers)}`;
  return { title: `${method} ${path}`, body };
}

const model = ([title, schema]) => ({
  title,
  body: html`
    ${paragraphs(schema.description)}${fields("Field", propertiesOf(schema))}
    ${schema.examples && html`<pre tabindex="0">${JSON.stringify(schema.examples[0])}</pre>`}`,
});

const example = ([id, { title, steps }]) => ({
  id,
  title,
  body: html`
    <ol>${steps.map(([words, command]) => html`<li><p>${withCode(words)}</p><pre tabindex="0">${command}</pre></li>`)}</ol>
    <p class="muted">If the gateway has a token, add <code>-H "Authorization: Bearer TOKEN"</code> to each call.</p>`,
});

const chapters = Object.entries({
  Examples: Object.entries(EXAMPLES).map(example),
  Routes: Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => route(path, method.toUpperCase(), operation)),
  ),
  Models: Object.entries(components.schemas).map(model),
});

render(html`
  <header>
    <a class="brand" href="./"><img src="static/icon.svg" alt="" />picspider API</a>
    <div class="account"><a href="./">Dashboard</a><a href="openapi.json">OpenAPI (openapi.json)</a></div>
  </header>
  <div class="manual">
    <nav aria-label="Contents">
      ${chapters.map(([chapter, parts]) => html`
        <h2>${chapter}</h2>${parts.map(({ title, id = anchorOf(title) }) => html`<a href="#${id}">${title}</a>`)}`)}
    </nav>
    <main>
      ${chapters.flatMap(([, parts]) => parts).map(({ title, id = anchorOf(title), body }) => html`
        <section id=${id}><h2>${title}</h2>${body}</section>`)}
    </main>
  </div>`, document.body);

// The section that the address names was not there when the browser looked for it.
document.getElementById(location.hash.slice(1))?.scrollIntoView();
