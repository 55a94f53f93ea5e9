// The panels about the queues: each spider's figures, what is waited for, and the workers.

import { element, note, show, small, table } from "./dom.js";
import { timeLeft, waitingFor } from "./estimates.js";
import { count, duration, sum } from "./format.js";

export const finishedIn = (queue) => sum(queue.results.map((result) => result.count));

function warningAbout(queue) {
  if (!queue.backlog) return "";
  if (!queue.workers.length) return "Tasks are waiting, but no worker is running.";
  if (queue.waiting_for_proxies) return `${count(queue.waiting_for_proxies)} wait for a proxy.`;
  return waitingFor(queue.waiting_hosts);
}

export function showWarnings({ warnings }) {
  show("warnings", ...warnings.map((warning) => note(warning.replaceAll("`", '"'), "bad")));
}

export function showSpiders({ queues }) {
  const cards = Object.entries(queues).map(([spider, queue]) => {
    const figures = {
      "Backlog": count(queue.backlog),
      "A second": count(queue.per_second),
      "Time left": timeLeft(`spider ${spider}`, finishedIn(queue), queue.backlog + queue.in_flight),
      "In flight": count(queue.in_flight),
      "Finished": count(finishedIn(queue)),
      "Failed": count(sum(Object.values(queue.failure_reasons))),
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

const withoutSuffix = (workerId) => workerId.replace(/:\w+$/, "");

export function showWaiting({ queues }) {
  const rows = Object.entries(queues).flatMap(([spider, queue]) => [
    ...queue.workers.filter(({ offline }) => offline).map(({ id, offline }) => [
      [`The ${offline.part}`, small(`of ${withoutSuffix(id)}`)],
      "down",
      duration(offline.seconds),
      "all",
    ]),
    ...queue.waiting_hosts.map(({ host, why, tasks, seconds, seconds_left: left }) => [
      [host, small(spider)],
      [why, small(left && `giving up in ${duration(left)}`)],
      duration(seconds),
      count(tasks),
    ]),
  ]);
  show("waiting", rows.length ? table(["What", "Why", "#For", "#Tasks"], rows) : note("No host is waited for."));
}

export function showWorkers({ queues }) {
  const rows = Object.entries(queues).flatMap(([spider, queue]) =>
    queue.workers.toSorted((a, b) => a.id.localeCompare(b.id)).map((worker) => {
      const { held, proxies, healthy_proxies: healthy, paused_by: causes = [] } = worker;
      return [
        [withoutSuffix(worker.id), small(spider)],
        causes.length
          ? element("span", { className: "bad" }, `Paused: can't write to ${causes.join(" or ")}`)
          : element("span", { className: "good" }, held ? "Working" : "Idle"),
        count(held),
        proxies ? element("span", { className: healthy < proxies ? "bad" : "" }, `${healthy} of ${proxies}`) : "none",
      ];
    }),
  );
  const headings = ["Worker", "State", "#Tasks", "#Proxies"];
  show("workers", rows.length ? table(headings, rows) : note("No worker is running."));
}
