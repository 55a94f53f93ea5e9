// What keeps a view true: asking again and again, acting once, and rows that stay put.

import { ask } from "./gateway.js";
import { useEffect, useRef, useState } from "./html.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 15_000;

export const refreshAll = () => dispatchEvent(new Event("refresh"));

// Gives {data, error, readAt} of a route. It is asked again while the page is in view, and after any action.
export function usePolled(path, query = {}, everyMs = REFRESH_MS) {
  const question = JSON.stringify([path, query]);
  const [state, setState] = useState({});
  useEffect(() => {
    let timer;
    let latest = 0;
    async function refresh() {
      clearTimeout(timer);
      const turn = ++latest;
      const found = await ask(path, { query, signal: AbortSignal.timeout(PATIENCE_MS) }).then(
        (data) => ({ data, error: null, readAt: performance.now() / 1000 }),
        (error) => ({ error }),
      );
      if (turn !== latest) return;
      setState((before) => ({ ...(before.question === question && before), ...found, question }));
      if (!document.hidden) timer = setTimeout(refresh, everyMs);
    }
    if (!path) return;
    refresh();
    const events = ["refresh", "visibilitychange"];
    for (const name of events) addEventListener(name, refresh);
    return () => {
      latest++;
      clearTimeout(timer);
      for (const name of events) removeEventListener(name, refresh);
    };
  }, [question, everyMs]);
  return state.question === question ? state : {};
}

// Gives {run, result, error, isBusy}. `run(work)` does nothing while earlier work is running.
export function useAction() {
  const [state, setState] = useState({});
  const isRunning = useRef(false);
  async function run(work) {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true });
    try {
      setState({ result: await work() });
    } catch (error) {
      setState({ error });
    }
    isRunning.current = false;
    refreshAll();
  }
  return { ...state, run };
}

// Under the pointer or the keyboard, rows keep their places: one that has left stays as `gone`, and
// new ones go last. Gives the rows, and a ref for the element that holds them.
export function useSteady(items, keyOf) {
  const [place, shown] = [useRef(), useRef([])];
  if (place.current?.matches(":hover, :has(:focus-visible)")) {
    const now = new Map(items.map((item) => [keyOf(item), item]));
    const known = new Set(shown.current.map(keyOf));
    shown.current = [
      ...shown.current.map((item) => now.get(keyOf(item)) ?? { ...item, gone: true }),
      ...items.filter((item) => !known.has(keyOf(item))),
    ];
  } else {
    shown.current = items;
  }
  return [shown.current, place];
}

// The second click of a double one would send a task again, or undo a pause.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button:not(.repeats)")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
