// A view's address is in the fragment, such as #/gallery?bucket=shoes&page=2, so it survives a reload.

import { useEffect, useState } from "./html.js";

export function linkTo(view, query = {}) {
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${view}${given && `?${given}`}`;
}

export function go(view, query, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(view, query));
  dispatchEvent(new Event("hashchange"));
}

function currentRoute() {
  const [, view = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function useRoute() {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const follow = () => setRoute(currentRoute());
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

export const pageIn = (query) => Math.max(Number.parseInt(query.page) || 1, 1);
