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
