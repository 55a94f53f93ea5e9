import { address, element, table } from "./dom.js";

const withCode = (text = "") =>
  text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));

function typeOf(field) {
  const choices = (field.anyOf ?? [field]).filter((choice) => choice.type !== "null");
  return choices.map((choice) => choice.enum?.join(", ") ?? choice.type ?? "object").join(" or ");
}

function fields(schema) {
  const rows = Object.entries(schema.properties).map(([name, field]) => [
    element("code", {}, name),
    typeOf(field),
    schema.required?.includes(name) ? "required" : JSON.stringify(field.default ?? null),
    withCode(field.description),
  ]);
  return [element("h3", {}, schema.title), table(["Field", "Type", "Default", ""], rows)];
}

function route(path, method, operation) {
  const body = operation.requestBody?.content["application/json"].schema;
  const schemas = (body?.anyOf ?? [body]).filter((schema) => schema?.properties);
  return element(
    "section",
    {},
    element("h2", {}, element("code", {}, `${method.toUpperCase()} ${path}`)),
    element("p", {}, withCode(operation.description)),
    element("div", { className: "scrolls" }, schemas.flatMap(fields)),
  );
}

const { paths } = await (await fetch(address("openapi.json"))).json();
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    document.getElementById("routes").append(route(path, method, operation));
  }
}
