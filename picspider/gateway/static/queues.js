// The panels about the queues: each spider's figures, what is waited for, the failures and the workers.

import { ask, count, element, note, show, table } from "./dom.js";

const sum = (results) => results.reduce((total, result) => total + result.count, 0);

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([s]) => seconds >= 2 * s) ?? [1, "s"];
  return `${count(Math.ceil(seconds / size))} ${unit}`;
}

function timeLeft(queue) {
  const tasks = queue.backlog + queue.in_flight;
  return tasks && queue.per_second ? duration(tasks / queue.per_second) : "–";
}

function warningAbout(queue) {
  if (queue.backlog && !queue.workers.length) return "Tasks are waiting, but no worker is running.";
  if (queue.waiting_for_proxies) return `${count(queue.waiting_for_proxies)} wait for a proxy.`;
  return "";
}

export function showSpiders(queues) {
  const cards = Object.entries(queues).map(([spider, queue]) => {
    const figures = {
      "Backlog": count(queue.backlog),
      "A second": count(queue.per_second),
      "Time left": timeLeft(queue),
      "In flight": count(queue.in_flight),
      "Finished": count(sum(queue.results)),
      "Failed": count(sum(queue.results.filter((result) => result.reason))),
    };
    const terms = Object.entries(figures).map(([name, value]) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, value)),
    );
    return element(
      "section",
      { className: spider },
      element("h2", { className: "keyed" }, spider),
      element("dl", {}, terms),
      note(warningAbout(queue), "bad"),
    );
  });
  show("spiders", ...cards);
}

export function showWaiting(queues) {
  const rows = Object.entries(queues).flatMap(([spider, queue]) => [
    ...queue.workers.filter(({ offline }) => offline).map(({ id, offline }) => [
      [`The ${offline.part}`, element("small", {}, `of ${id.replace(/:\w+$/, "")}`)],
      "down",
      duration(offline.seconds),
      "all",
    ]),
    ...queue.waiting_hosts.map(({ host, why, tasks, seconds, seconds_left: left }) => [
      [host, element("small", {}, spider)],
      [why, left ? element("small", {}, `giving up in ${duration(left)}`) : null],
      duration(seconds),
      count(tasks),
    ]),
  ]);
  document.getElementById("waiting-panel").hidden = !rows.length;
  show("waiting", table(["What", "Why", "#For", "#Tasks"], rows));
}

async function retry(button, group) {
  button.disabled = true;
  let outcome;
  try {
    const { retried = 0, delivered, invalid } = await ask("dashboard/retry", { body: group });
    outcome = `Queued again: ${count(retried)}.`;
    if (delivered) outcome += ` Left alone, as they may have been delivered: ${count(delivered)}.`;
    if (invalid) outcome += ` Left alone, as they are not valid tasks: ${count(invalid)}.`;
  } catch (error) {
    outcome = error.message;
  }
  document.getElementById("retried").textContent = outcome;
  button.disabled = false;
}

// Redis names only the largest groups, so what is left of a reason gets a row of its own.
function failureGroups(spider, queue) {
  const rests = Object.entries(queue.failure_reasons).flatMap(([reason, total]) => {
    const named = sum(queue.failures.filter((group) => group.reason === reason));
    return total > named ? [{ reason, count: total }] : [];
  });
  return [...queue.failures, ...rests].map((group) => ({ spider, ...group }));
}

export function showFailures(queues) {
  const groups = Object.entries(queues).flatMap((entry) => failureGroups(...entry));
  const rows = groups.sort((a, b) => b.count - a.count).map(({ count: tasks, ...group }) => [
    [group.reason, element("small", {}, group.spider)],
    group.host ?? element("em", {}, "all hosts"),
    count(tasks),
    element("button", { onclick: (event) => retry(event.target, group) }, "Retry"),
  ]);
  const headings = ["Reason", "Host", "#Tasks", "#"];
  show("failures", rows.length ? table(headings, rows) : note("No failures are waiting for a retry."));
}

export function showWorkers(queues) {
  const rows = Object.entries(queues).flatMap(([spider, queue]) =>
    queue.workers.map(({ id, held, proxies, healthy_proxies: healthy, paused_by: causes = [] }) => [
      [id.replace(/:\w+$/, ""), element("small", {}, spider)],
      causes.length
        ? element("span", { className: "bad" }, `Paused: can't write to ${causes.join(" or ")}`)
        : element("span", { className: "good" }, held ? "Working" : "Idle"),
      count(held),
      proxies
        ? element("span", { className: healthy < proxies ? "bad" : "" }, `${healthy} of ${proxies}`)
        : "none",
    ]),
  );
  const headings = ["Worker", "State", "#Tasks", "#Proxies"];
  show("workers", rows.length ? table(headings, rows) : note("No worker is running."));
}
