// The only way that anything reaches a page. Strings become text nodes, never markup.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}

// A heading that starts with "#" is a column of numbers. On a phone each cell shows its own.
export function table(headings, rows) {
  const cell = (tag, content, column) => {
    const node = element(tag, { className: headings[column].startsWith("#") ? "number" : "" }, content);
    node.dataset.heading = headings[column].replace("#", "");
    return node;
  };
  const head = headings.map((text, column) => cell("th", text.replace("#", ""), column));
  const body = rows.map((row) => element("tr", {}, row.map((content, at) => cell("td", content, at))));
  return element("table", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body));
}

export const note = (text, kind = "") => element("p", { className: `note ${kind}` }, text);

export const small = (text) => (text ? element("small", {}, text) : null);

export const button = (text, onclick, disabled = false) =>
  element("button", { type: "button", onclick, disabled }, text);

export const buttons = (...all) => element("div", { className: "buttons" }, all);

// Changes only what differs, so that a refresh takes no focus, selection or click from a reader.
export function show(id, ...nodes) {
  update(document.getElementById(id), nodes.filter(Boolean));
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
