// The failures of all batches.

import { html } from "../html.js";
import { Card, Heading } from "../parts/basics.js";
import { Failures } from "../parts/failures.js";

export const FailuresView = () => html`
  <${Heading} title="Failures" about="Of all batches, by cause. They are kept until they are retried or dismissed." />
  <${Card}><${Failures} /><//>`;
