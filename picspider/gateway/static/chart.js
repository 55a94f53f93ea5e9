// Throughput over the last ten minutes: a line for each spider, and one for all their failures.

import { element } from "./dom.js";
import { count } from "./format.js";

const MARGIN = { top: 8, right: 8, bottom: 22, left: 48 };
const FEWEST_SLOTS = 24; // Idle time before the first task is left out, down to this many.
const chart = document.getElementById("chart");

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value);
}

// A slot of `pace` is [its start, tasks finished, tasks failed]. The last one is still filling.
function seriesOf(queues) {
  const starts = Object.values(queues).map(({ pace }) =>
    pace.findIndex(([, finished], at) => finished || at >= pace.length - FEWEST_SLOTS),
  );
  const from = Math.max(0, Math.min(...starts) - 1);
  const paces = Object.entries(queues).map(([name, { pace }]) => [name, pace.slice(from, -1)]);
  const times = paces[0][1].map(([start]) => start);
  const seconds = times[1] - times[0];
  const series = paces.map(([name, pace]) => [name, pace.map((slot) => slot[1] / seconds)]);
  const failed = times.map((_, at) => paces.reduce((sum, [, pace]) => sum + pace[at][2], 0));
  return { times, series: [...series, ["failed", failed.map((tasks) => tasks / seconds)]] };
}

export function drawChart({ queues }) {
  const { times, series } = seriesOf(queues);
  const { clientWidth: width, clientHeight: height } = chart;
  const top = roundedUp(Math.max(...series.flatMap(([, rates]) => rates)));
  const x = (at) => MARGIN.left + (at / (times.length - 1)) * (width - MARGIN.left - MARGIN.right);
  const y = (rate) => MARGIN.top + (1 - rate / top) * (height - MARGIN.top - MARGIN.bottom);

  const grid = [0, top / 2, top].flatMap((rate) => [
    shape("line", { x1: x(0), x2: x(times.length - 1), y1: y(rate), y2: y(rate) }),
    shape("text", { x: x(0) - 8, y: y(rate) + 4, "text-anchor": "end" }, count(rate)),
  ]);
  const tickSeconds = width / times.length < 6 ? 180 : 60;
  const clock = times.flatMap((time, at) => {
    if (time % tickSeconds || x(at) > width - 30) return [];
    const label = new Date(time * 1000).toLocaleTimeString([], { timeStyle: "short" });
    return shape("text", { x: x(at), y: height - 4, "text-anchor": "middle" }, label);
  });
  const lines = series.filter(([, rates]) => rates.some(Boolean)).map(([name, rates]) => {
    const points = rates.map((rate, at) => `${x(at)},${y(rate)}`).join(" ");
    const area = `${x(0)},${y(0)} ${points} ${x(times.length - 1)},${y(0)}`;
    return shape("g", { class: name }, shape("polygon", { points: area }), shape("polyline", { points }));
  });
  const label = "Tasks a second over the last ten minutes";
  chart.replaceChildren(shape("svg", { role: "img", "aria-label": label }, ...grid, ...clock, ...lines));
  document.getElementById("legend").replaceChildren(
    ...series.map(([name]) => element("span", { className: `keyed ${name}` }, name)),
  );
}
