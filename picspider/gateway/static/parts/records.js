// Showing a record, or a reply.

import { html } from "../html.js";

export const Json = ({ value }) => html`<pre tabindex="0">${JSON.stringify(value, null, 2)}</pre>`;

export function Verdict({ of: { error, statusCode, message, data } }) {
  if (error) return html`<span class="bad">${error.reason}: ${error.detail}</span>`;
  if (data?.duplicate) return html`<span>duplicate: it was stored already, so it was not fetched again.</span>`;
  return html`<span class=${statusCode >= 400 ? "bad" : "good"}>${message ?? `The site answered ${statusCode}.`}</span>`;
}
