// Throughput over the last ten minutes: a line for each spider, and one for all their failures.

import { count } from "../format.js";
import { html, useLayoutEffect, useRef, useState } from "../html.js";

const HEIGHT = 200;
const MARGIN = { top: 8, right: 8, bottom: 22, left: 48 };
const FEWEST_SLOTS = 24; // Idle time before the first task is left out, down to this many.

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

export function Chart({ queues }) {
  const place = useRef();
  const [width, setWidth] = useState(600);
  useLayoutEffect(() => setWidth(place.current.clientWidth));
  const { times, series } = seriesOf(queues);
  const top = roundedUp(Math.max(...series.flatMap(([, rates]) => rates)));
  const last = times.length - 1;
  const x = (at) => MARGIN.left + (at / last) * (width - MARGIN.left - MARGIN.right);
  const y = (rate) => MARGIN.top + (1 - rate / top) * (HEIGHT - MARGIN.top - MARGIN.bottom);

  const grid = [0, top / 2, top].map((rate) => html`
    <line x1=${x(0)} x2=${x(last)} y1=${y(rate)} y2=${y(rate)} />
    <text x=${x(0) - 8} y=${y(rate) + 4} text-anchor="end">${count(rate)}</text>`);
  const tickSeconds = width / times.length < 6 ? 180 : 60;
  const clock = times.map((time, at) => time % tickSeconds === 0 && x(at) < width - 30 && html`
    <text x=${x(at)} y=${HEIGHT - 4} text-anchor="middle">${new Date(time * 1000).toLocaleTimeString([], { timeStyle: "short" })}</text>`);
  const lines = series.filter(([, rates]) => rates.some(Boolean)).map(([name, rates]) => {
    const points = rates.map((rate, at) => `${x(at)},${y(rate)}`).join(" ");
    const area = `${x(0)},${y(0)} ${points} ${x(last)},${y(0)}`;
    return html`<g key=${name} class=${name}><polygon points=${area} /><polyline points=${points} /></g>`;
  });
  return html`
    <div class="chart" ref=${place}>
      <svg role="img" aria-label="Tasks a second over the last ten minutes" height=${HEIGHT}>${grid}${clock}${lines}</svg>
      <div class="legend">${series.map(([name]) => html`<span class="keyed ${name}">${name}</span>`)}</div>
    </div>`;
}
