// The API page, made from openapi.json.

import { element, table } from "./dom.js";
import { address, ask } from "./gateway.js";

const SPIDERS = { PictureTask: "picture_download", HtmlTask: "html", InterfaceTask: "interface" };

const { paths, components } = await ask("openapi.json");

const withCode = (text = "") => text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));
const paragraphs = (text = "") => text.split("\n\n").map((part) => element("p", {}, withCode(part)));
const nameIn = (reference) => reference.split("/").at(-1);
const choicesOf = (schema) => (schema.anyOf ?? [schema]).filter((choice) => choice.type !== "null");

function typeOf(schema) {
  const words = choicesOf(schema).map((choice) => {
    if (choice.$ref) return element("a", { href: `#${nameIn(choice.$ref)}` }, nameIn(choice.$ref));
    if (choice.items) return ["an array of ", typeOf(choice.items)].flat();
    return choice.const ?? choice.enum?.join(", ") ?? choice.type ?? "anything";
  });
  return words.flatMap((word, at) => (at ? [" or ", word].flat() : word));
}

function fields(heading, entries) {
  const rows = entries.map(({ name, schema, required }) => [
    element("code", {}, name),
    typeOf(schema),
    required ? "required" : JSON.stringify(schema.default ?? null),
    withCode(schema.description),
  ]);
  return rows.length ? table([heading, "Type", "Default", ""], rows) : null;
}

const propertiesOf = ({ properties = {}, required = [] }) =>
  Object.entries(properties).map(([name, schema]) => ({ name, schema, required: required.includes(name) }));

function examples(method, path, body) {
  const named = choicesOf(body).filter((choice) => choice.$ref).map((choice) => components.schemas[nameIn(choice.$ref)]);
  const filled = (schema) =>
    path.replace("{name}", "spring").replace("{pattern}", "example.org").replace("{spider}", SPIDERS[schema.title]);
  const commands = named.map(
    (schema) => `curl -X ${method} ${address(`.${filled(schema)}`)} -d '${JSON.stringify(schema.examples[0])}'`,
  );
  return element("pre", {}, commands.join("\n\n"));
}

function route(path, method, { description, parameters = [], requestBody, responses }) {
  const body = requestBody?.content["application/json"].schema;
  const answers = Object.entries(responses).map(([status, { description: meaning, content = {} }]) => {
    const [[type, { schema } = {}] = []] = Object.entries(content);
    return [status, type === "application/json" ? typeOf(schema) : type, meaning];
  });
  return element(
    "section",
    {},
    element("h2", {}, element("code", {}, `${method} ${path}`)),
    paragraphs(description),
    body ? [element("p", {}, "The body is ", typeOf(body), "."), examples(method, path, body)] : null,
    fields("Parameter", parameters),
    table(["Status", "Body", ""], answers),
  );
}

const model = ([name, schema]) =>
  element(
    "section",
    { id: name },
    element("h2", {}, name),
    paragraphs(schema.description),
    fields("Field", propertiesOf(schema)),
    schema.examples ? element("pre", {}, JSON.stringify(schema.examples[0])) : null,
  );

document.getElementById("routes").append(
  ...Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => route(path, method.toUpperCase(), operation)),
  ),
  ...Object.entries(components.schemas).map(model),
);
