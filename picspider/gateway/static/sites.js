// The site rules, and the form that sets one.

import { act, forgetRows, onSubmit, steady } from "./controls.js";
import { button, buttons, note, show, table } from "./dom.js";
import { ask } from "./gateway.js";

const send = (method, pattern, body) => ask(`sites/${encodeURIComponent(pattern.trim())}`, { method, body });

const change = (...request) => act("sites-outcome", () => send(...request).then(() => ""));

function inWords({ rate, concurrency, header, proxy, paused }) {
  return [
    paused && "paused",
    rate && `${rate} a second`,
    concurrency && `${concurrency} at once`,
    header && `sends ${Object.keys(header).join(" and ")}`,
    ["direct", "through proxies"][proxy],
  ].filter(Boolean).join(", ");
}

export function showSites({ sites }) {
  const rows = steady("sites", sites, (site) => site.pattern).map((site) => [
    site.pattern,
    site.gone ? "removed" : inWords(site) || "no limits",
    buttons(
      button(site.paused ? "Resume" : "Pause", () => change("PATCH", site.pattern, { paused: !site.paused || null }), site.gone),
      button("Remove", () => confirm(`Remove the rule for ${site.pattern}?`) && change("DELETE", site.pattern), site.gone),
    ),
  ]);
  show("sites", rows.length ? table(["Hosts", "Rule", ""], rows) : note("No site has a rule."));
}

onSubmit("site-rule", async ({ pattern, header, ...rule }) => {
  if (header) {
    const [, name, value] = header.match(/^([^:]+):(.*)$/) ?? [];
    if (!name) throw new Error("A header is written as Name: value.");
    rule.header = { [name.trim()]: value.trim() };
  }
  const saved = await send("PATCH", pattern, rule);
  document.getElementById("site-rule").reset();
  forgetRows("sites");
  return `Saved the rule for ${saved.pattern}.`;
});
