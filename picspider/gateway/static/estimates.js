// Time left, from the pace that this page has seen. There is no figure until that pace is steady.

import { duration } from "./format.js";

const SHORTEST_SECONDS = 6;
const LONGEST_SECONDS = 60;
const MOST_UNEVEN = 1.5;

const samples = new Map();

const pace = ([began, doneThen], [ended, doneNow]) => (doneNow - doneThen) / (ended - began);

function steadyPace(seen) {
  if (seen.length < 3 || seen.at(-1)[0] - seen[0][0] < SHORTEST_SECONDS) return null;
  const middle = seen[seen.length >> 1];
  const halves = [pace(seen[0], middle), pace(middle, seen.at(-1))];
  if (Math.min(...halves) > 0 && Math.max(...halves) / Math.min(...halves) < MOST_UNEVEN) {
    return pace(seen[0], seen.at(-1));
  }
  // The pace has changed, so look at its later part alone.
  return steadyPace(seen.slice(Math.max(seen.length >> 2, 1)));
}

// `now` is when the counts were read, in seconds. `left` is 0 for work that is finished or held.
export function timeLeft({ name, done, left, now }) {
  const earlier = (samples.get(name) ?? []).filter(([time]) => time < now);
  const seen = left ? [...earlier, [now, done]] : [];
  samples.set(name, seen.filter(([time]) => now - time < LONGEST_SECONDS));
  const rate = steadyPace(samples.get(name));
  return rate ? duration(left / rate) : "–";
}
