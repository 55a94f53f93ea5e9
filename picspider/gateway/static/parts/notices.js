// What is wrong with the service. It stays in view however far the page is scrolled.

import { workerName } from "../format.js";
import { html, useRef, useState } from "../html.js";

export function Notices({ status: { data, error } }) {
  const seen = useRef(new Set());
  const [, redraw] = useState();
  const running = data?.workers ?? [];
  for (const id of running) seen.current.add(id);
  const stopped = [...seen.current].filter((id) => !running.includes(id));
  const forget = () => redraw((seen.current = new Set(running)));
  const sentences = error ? [`${error.message} What you see may be out of date.`] : data.notices;
  return html`
    <div class="notices" role="alert">
      ${sentences.map((text) => html`<p key=${text}>${text.replaceAll("`", '"')}</p>`)}
      ${stopped.length > 0 && html`
        <p>
          ${stopped.length > 1 ? `${stopped.length} workers have` : `The worker ${workerName(stopped[0])} has`} stopped.
          <button class="plain" onClick=${forget}>Hide</button>
        </p>`}
    </div>`;
}
