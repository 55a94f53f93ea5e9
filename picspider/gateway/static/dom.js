// The only way that anything reaches a page. Strings become text nodes, never markup.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}

// A heading that starts with "#" is a column of numbers.
export function table(headings, rows) {
  const style = (column) => ({ className: headings[column].startsWith("#") ? "number" : "" });
  const head = headings.map((text, column) => element("th", style(column), text.replace("#", "")));
  const body = rows.map((row) =>
    element("tr", {}, row.map((cell, column) => element("td", style(column), cell))),
  );
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, head)),
    element("tbody", {}, body),
  );
}

// fetch() refuses a relative address on a page that was opened as http://user:token@host/.
export function address(path) {
  return new URL(path, location.origin + location.pathname);
}

export const note = (text, kind = "") => element("p", { className: `note ${kind}` }, text);

export const count = (number) => number.toLocaleString([], { maximumFractionDigits: number < 100 ? 1 : 0 });

// Changes only what differs, so that a refresh takes no focus, selection or click from a reader.
export function show(id, ...nodes) {
  update(document.getElementById(id), nodes);
}

function update(parent, nodes) {
  nodes.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else {
      if (node.onclick) old.onclick = node.onclick;
      update(old, [...node.childNodes]);
    }
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

// The gateway's JSON answer. An error of the gateway's is thrown with its own words.
export async function ask(path, { body, timeout = 600_000 } = {}) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path), { ...post, signal: AbortSignal.timeout(timeout) }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Error(answer?.error?.detail ?? `The gateway answered ${response.status}.`);
}
