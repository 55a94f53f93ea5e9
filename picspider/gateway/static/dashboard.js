// The dashboard's frame: signing in, the menu, the notices, and the view that the address names.

import { ask } from "./gateway.js";
import { html, render, useEffect, useRef } from "./html.js";
import { usePolled } from "./live.js";
import { Notices } from "./parts/notices.js";
import { linkTo, useRoute } from "./route.js";
import { BatchView } from "./views/batch.js";
import { BatchesView } from "./views/batches.js";
import { FailuresView } from "./views/failures.js";
import { FleetView } from "./views/fleet.js";
import { GalleryView } from "./views/gallery.js";
import { LookUpView } from "./views/look-up.js";
import { SignInView } from "./views/sign-in.js";
import { SitesView } from "./views/sites.js";
import { StartView } from "./views/start.js";
import { TryView } from "./views/try.js";

const VIEWS = {
  start: { title: "Start a job", View: StartView },
  batches: { title: "Batches", View: BatchesView },
  batch: { title: "Batch", View: BatchView, under: "batches" },
  failures: { title: "Failures", View: FailuresView },
  gallery: { title: "Gallery", View: GalleryView },
  sites: { title: "Sites", View: SitesView, isForOperator: true },
  fleet: { title: "Fleet", View: FleetView, isForOperator: true },
  try: { title: "Try", View: TryView },
  "look-up": { title: "Look up", View: LookUpView },
};

async function signOut() {
  await ask("dashboard/session", { method: "DELETE" });
  location.reload();
}

function Dashboard() {
  const status = usePolled("dashboard/status");
  const route = useRoute();
  const main = useRef();
  const team = status.data?.team;
  const views = Object.entries(VIEWS).filter(([, view]) => !(team && view.isForOperator));
  const [name, { title, View, under = name }] = views.find(([one]) => one === route.view) ?? ["batches", VIEWS.batches];

  useEffect(() => {
    document.title = `${title} · picspider`;
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [name]);

  if (status.error?.status === 401) return html`<${SignInView} />`;
  if (!status.data && !status.error) return null;
  const menu = views.filter(([, view]) => !view.under).map(
    ([one, view]) => html`<a key=${one} href=${linkTo(one)} aria-current=${one === under ? "page" : null}>${view.title}</a>`,
  );
  return html`
    <header>
      <a class="brand" href=${linkTo("batches")}><img src="static/icon.svg" alt="" />picspider</a>
      <nav aria-label="Views">${menu}</nav>
      <div class="account">
        <a href="docs">API</a>
        ${team && html`<span class="pill">${team.name}</span>`}
        ${status.data?.has_token && html`<button class="plain" onClick=${signOut}>Sign out</button>`}
      </div>
    </header>
    <${Notices} status=${status} />
    <main ref=${main} tabindex="-1"><${View} key=${name} query=${route.query} team=${team} /></main>`;
}

render(html`<${Dashboard} />`, document.body);
