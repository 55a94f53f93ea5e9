// The failures that are kept for a retry, in groups that open to their tasks.

import { act, Pager, steady } from "./controls.js";
import { button, buttons, element, note, show, small, table } from "./dom.js";
import { count, sum } from "./format.js";
import { address, ask } from "./gateway.js";

const pager = new Pager(showTasks, ["Earlier", "Later"]);
let opened = null; // the group whose tasks are shown
let largestHosts = {};

const nameOf = ({ reason, code }) => (code ? `${reason} ${code}` : reason);
const keyOf = (group) => `${group.spider} ${nameOf(group)}`;

// The first release did not keep a failure's status, so those are a group of their own.
function groupsOf(spider, queue) {
  const statuses = Object.entries(queue.failure_statuses);
  const unknown = (queue.failure_reasons.status ?? 0) - sum(statuses.map(([, tasks]) => tasks));
  const others = Object.entries(queue.failure_reasons).filter(([reason]) => reason !== "status");
  return [
    ...statuses.map(([code, tasks]) => ({ spider, reason: "status", code, tasks })),
    ...(unknown > 0 ? [{ spider, reason: "status", code: "", tasks: unknown }] : []),
    ...others.map(([reason, tasks]) => ({ spider, reason, tasks })),
  ];
}

const retry = (group) =>
  act("failures-outcome", async () => {
    const { retried = 0, delivered, invalid } = await ask("dashboard/retry", { body: group });
    toggle(null);
    return [
      `Queued again: ${count(retried)}.`,
      delivered && `Left alone, as they may have been delivered: ${count(delivered)}.`,
      invalid && `Left alone, as they are not valid tasks: ${count(invalid)}.`,
    ].filter(Boolean).join(" ");
  });

function dismiss(group) {
  if (!confirm(`Dismiss ${count(group.tasks)} failures? Their records stay, but they can't be retried.`)) return;
  act("failures-outcome", async () => {
    const { dismissed } = await ask("dashboard/dismiss", { body: group });
    toggle(null);
    return `Dismissed: ${count(dismissed)}.`;
  });
}

function toggle(group) {
  opened = group && opened && keyOf(group) === keyOf(opened) ? null : group;
  pager.reset();
  showTasks();
}

function hostChoice(group) {
  const hosts = largestHosts[group.spider].filter(({ reason, host }) => host && reason === group.reason);
  const options = hosts.map(({ host }) => element("option", { value: host, selected: host === group.host }, host));
  const onchange = ({ target }) => {
    opened = { ...opened, host: target.value || null };
    pager.reset();
    showTasks();
  };
  return element("select", { ariaLabel: "Host", onchange }, element("option", { value: "" }, "all hosts"), options);
}

async function showTasks() {
  const group = opened;
  if (!group) return show("failed-tasks");
  try {
    const { tasks, following } = await ask("dashboard/failures", { body: group, query: { after: pager.after } });
    if (group !== opened) return;
    const rows = tasks.map(({ url, key, bucket, record }) => [
      [url || "no URL", small(`${bucket} / ${key}`)],
      element("a", { href: address(record), target: "_blank" }, "Record"),
    ]);
    const title = element("h3", {}, `${nameOf(group)}, in ${group.spider}`);
    const heading = element("div", { className: "heading" }, title, buttons(hostChoice(group), button("Retry these", () => retry(group))));
    show("failed-tasks", heading, table(["URL", "#"], rows), pager.controls(following));
  } catch (error) {
    show("failed-tasks", note(error.message, "bad"));
  }
}

export function showFailures({ queues }) {
  largestHosts = Object.fromEntries(Object.entries(queues).map(([spider, queue]) => [spider, queue.failures]));
  const groups = Object.entries(queues).flatMap((entry) => groupsOf(...entry));
  groups.sort((a, b) => keyOf(a).localeCompare(keyOf(b)));
  const rows = steady("failures", groups, keyOf).map((group) => [
    [nameOf(group), small(group.spider)],
    count(group.gone ? 0 : group.tasks),
    buttons(
      button("Open", () => toggle(group), group.gone),
      button("Retry", () => retry(group), group.gone),
      button("Dismiss", () => dismiss(group), group.gone),
    ),
  ]);
  show("failures", rows.length ? table(["Reason", "#Tasks", ""], rows) : note("No failures are waiting for a retry."));
}
