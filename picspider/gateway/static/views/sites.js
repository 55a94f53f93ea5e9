// The site rules, and the form that adds or edits one.

import { ask } from "../gateway.js";
import { html, useState } from "../html.js";
import { useAction, usePolled, useSteady } from "../live.js";
import { Card, Empty, Field, Heading, headersIn, Loaded, Outcome, submitted, Table } from "../parts/basics.js";

const EMPTY_FORM = { pattern: "", rate: "", concurrency: "", proxy: "", teams: "", headers: "", removed: [] };

const save = (pattern, rule, removed = []) => ask("dashboard/site", { body: { pattern, rule, removed_headers: removed } });

function inWords({ paused, rate, concurrency, header, proxy, teams }) {
  return [
    paused && "paused",
    rate && `${rate} a second`,
    concurrency && `${concurrency} at once`,
    header && `sends ${Object.keys(header).join(" and ")}`,
    teams?.length && `also for ${teams.join(" and ")}`,
    ["direct", "through proxies"][proxy],
  ].filter(Boolean).join(", ");
}

function Rules({ sites, onEdit }) {
  const action = useAction();
  const [steady, place] = useSteady(sites, (site) => site.pattern);
  const pause = ({ pattern, paused }) => action.run(() => save(pattern, { paused: !paused || null }).then(() => ""));
  const remove = ({ pattern }) =>
    confirm(`Remove the rule for ${pattern}?`) &&
    action.run(() => ask(`sites/${encodeURIComponent(pattern)}`, { method: "DELETE" }).then(() => ""));
  const rows = steady.map((site) => ({
    key: site.pattern,
    cells: [
      site.pattern,
      site.gone ? "removed" : inWords(site) || "no limits",
      html`
        <div class="buttons">
          <button disabled=${site.gone} onClick=${() => onEdit(site.pattern)}>Edit</button>
          <button disabled=${site.gone} onClick=${() => pause(site)}>${site.paused ? "Resume" : "Pause"}</button>
          <button disabled=${site.gone} onClick=${() => remove(site)}>Remove</button>
        </div>`,
    ],
  }));
  return html`
    ${rows.length ? html`<${Table} headings=${["Hosts", "Rule", ""]} rows=${rows} place=${place} />` : html`<${Empty}>No site has a rule.<//>`}
    <${Outcome} of=${action} />`;
}

export function SitesView() {
  const found = usePolled("sites");
  const action = useAction();
  // Only what has been typed is held and sent. The other fields show the rule as it is.
  const [typed, setTyped] = useState({});
  const rule = found.data?.sites.find((site) => site.pattern === typed.pattern?.trim().toLowerCase());
  const form = { ...EMPTY_FORM, ...rule, teams: rule?.teams?.join(", ") ?? "", ...typed };
  const bound = (name) => ({ name, value: form[name], onInput: (event) => setTyped({ ...typed, [name]: event.target.value }) });

  const submit = () => action.run(async () => {
    const changes = { header: headersIn(form.headers) };
    for (const name of ["rate", "concurrency", "proxy"]) if (name in typed) changes[name] = typed[name].trim() || null;
    if ("teams" in typed) changes.teams = typed.teams.match(/[^\s,]+/g);
    const saved = await save(form.pattern, changes, form.removed);
    setTyped({});
    return `Saved the rule for ${saved.pattern}.`;
  });
  function edit(pattern) {
    setTyped({ pattern });
    document.querySelector("[name=rate]").focus();
  }
  const kept = Object.keys(rule?.header ?? {}).filter((name) => !form.removed.includes(name)).map((name) => html`
    <button key=${name} type="button" aria-label="Stop sending ${name}" onClick=${() => setTyped({ ...typed, removed: [...form.removed, name] })}>
      ${name} ✕
    </button>`);
  return html`
    <${Heading} title="Sites" about="A rule holds for the whole fleet, from the moment that it is saved." />
    <${Card} title="Rules"><${Loaded} from=${found}>${({ sites }) => html`<${Rules} sites=${sites} onEdit=${edit} />`}<//><//>
    <${Card} title=${rule ? "Edit the rule" : "Add a rule"}>
      <form autocomplete="off" onSubmit=${submitted(submit)}>
        <${Field} label="Hosts"><input required placeholder="*.example.org" ...${bound("pattern")} /><//>
        <${Field} label="Requests a second"><input inputmode="decimal" placeholder="no limit" ...${bound("rate")} /><//>
        <${Field} label="At once"><input inputmode="numeric" placeholder="the default" ...${bound("concurrency")} /><//>
        <${Field} label="Proxy">
          <select ...${bound("proxy")}>
            <option value="">as each task says</option><option value="0">direct</option><option value="1">the pool</option>
          </select>
        <//>
        <${Field} label="Headers to add" hint="One on each line. Their values are never shown again." wide>
          <textarea rows="2" placeholder="Name: value" ...${bound("headers")} />
        <//>
        ${kept.length > 0 && html`<div class="buttons wide start">${kept}</div>`}
        <${Field} label="Teams that may use its credentials" wide><input placeholder="none" ...${bound("teams")} /><//>
        <div class="buttons wide start"><button class="primary">Save</button></div>
      </form>
      <${Outcome} of=${action} />
    <//>`;
}
