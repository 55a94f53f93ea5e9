// Runs in every document before its own scripts. It keeps track of the work that a page has put
// off, so that settling.py can tell a settled page from one that is merely between two steps.
// `loaded` lists the kinds of resource that are let through. It stands in for the others.
// `toHtml` is from markup.js.
(loaded, toHtml) => {
  // Taken now, because pages replace them.
  const { setTimeout, Promise, Map, Event } = window;
  const now = performance.now.bind(performance);
  const postTask = scheduler.postTask.bind(scheduler);

  // A sandboxed document calls nothing back, not even a timer. There settling.py does the waiting.
  const isSandboxed = matchMedia("(scripting: none)").matches;
  const whenIdle = () => isSandboxed || postTask(() => {}, { priority: "background" });
  const pause = (ms) =>
    isSandboxed ? Promise.reject("ask again") : new Promise((resolve) => setTimeout(resolve, ms));

  const FRAMES_WAITED_FOR = 10; // More than that is an animation.
  const LOADS_PER_IMAGE = 5; // More than that is a slide show.
  const pending = new Map(); // a piece of work -> when it is due
  let frames = 0;
  let loadedAt = Infinity;

  function wrap(owner, name, around) {
    owner[name] = new Proxy(owner[name], {
      apply: (original, self, args) => around((...given) => original.apply(self, given), args, self),
    });
  }

  function track(schedule, cancel, kind, delayOf) {
    wrap(window, schedule, (original, [callback, ...rest]) => {
      const id = original(function (...args) {
        pending.delete(kind + id);
        return typeof callback === "function" ? callback.apply(this, args) : (0, eval)(callback);
      }, ...rest);
      pending.set(kind + id, now() + delayOf(rest[0]));
      return id;
    });
    wrap(window, cancel, (original, [id]) => {
      pending.delete(kind + id);
      return original(id);
    });
  }

  function trackPromise(promise) {
    pending.set(promise, 0);
    const forget = () => pending.delete(promise);
    promise.then(forget, forget);
    return promise;
  }

  track("setTimeout", "clearTimeout", "timer", (ms) => Number(ms) || 0);
  track("setInterval", "clearInterval", "timer", (ms) => Number(ms) || 0);
  track("requestIdleCallback", "cancelIdleCallback", "idle", () => 0);
  track("requestAnimationFrame", "cancelAnimationFrame", "frame", () =>
    frames++ < FRAMES_WAITED_FOR ? 0 : Infinity,
  );
  let bodiesBeingRead = 0;
  for (const reader of ["json", "text", "blob", "arrayBuffer"]) {
    wrap(Response.prototype, reader, (original, args) => {
      const body = trackPromise(original(...args));
      const ended = () => bodiesBeingRead--;
      bodiesBeingRead++;
      body.then(ended, ended);
      return body;
    });
  }
  // The browser hears of a navigation a moment after the page has asked for it.
  navigation.addEventListener("navigate", (event) => {
    if (!event.destination.sameDocument) trackPromise(pause(500));
  });
  addEventListener("load", () => (loadedAt = now()));

  // Who made each request that is under way, and whether anyone is waiting for its answer.
  const { Error, URL, Request, Set, origin } = window;
  const parseUrl = URL.parse.bind(URL);
  const underWay = new Set();
  function noteRequest(address, isAwaited) {
    const request = { address: String(address), base: document.baseURI, stack: new Error().stack, isAwaited };
    underWay.add(request);
    return request;
  }
  const { then } = Promise.prototype;
  // `await`, `then` and `Promise.all` each look up a promise's constructor. A `catch` alone is no wait.
  function watch(promise, onAwaited) {
    let isCatching = false;
    return Object.defineProperties(promise, {
      constructor: {
        get() {
          if (!isCatching) onAwaited();
          return Promise;
        },
        configurable: true,
      },
      catch: {
        value(onError) {
          isCatching = true;
          const next = then.call(promise, undefined, onError);
          isCatching = false;
          return watch(next, onAwaited);
        },
        writable: true,
        configurable: true,
      },
    });
  }
  wrap(window, "fetch", (original, args) => {
    const [target, options] = args;
    const request = noteRequest(target instanceof Request ? target.url : target, false);
    const isOpaque = options?.mode === "no-cors" && parseUrl(request.address, request.base)?.origin !== origin;
    // The page gets a promise of its own, so that a rejection that it ignores is still reported.
    const answer = then.call(
      original(...args),
      (response) => (underWay.delete(request), response),
      (error) => {
        underWay.delete(request);
        throw error;
      },
    );
    return isOpaque ? answer : watch(answer, () => (request.isAwaited = true));
  });
  wrap(XMLHttpRequest.prototype, "open", (original, args, xhr) => {
    original(...args);
    const request = noteRequest(args[1], true);
    xhr.addEventListener("loadend", () => underWay.delete(request));
  });

  // An observer is told nothing until the browser next draws, which an idle one may put off.
  const { IntersectionObserver } = window;
  const { observe, unobserve, disconnect } = IntersectionObserver.prototype;
  const observed = new Map(); // observer -> its targets
  let sightings = 0;
  let needsFrame = false;
  window.IntersectionObserver = new Proxy(IntersectionObserver, {
    construct(original, [callback, ...rest], subclass) {
      function counted(...args) {
        sightings++;
        return callback.apply(this, args);
      }
      return Reflect.construct(original, [counted, ...rest], subclass);
    },
  });
  wrap(IntersectionObserver.prototype, "observe", (original, [target], observer) => {
    original(target);
    observed.set(observer, (observed.get(observer) ?? new Set()).add(target));
  });
  wrap(IntersectionObserver.prototype, "unobserve", (original, [target], observer) => {
    original(target);
    observed.get(observer)?.delete(target);
  });
  wrap(IntersectionObserver.prototype, "disconnect", (original, _, observer) => {
    original();
    observed.delete(observer);
  });

  // True if the next frame showed the page's observers nothing new.
  async function drawsNothingNew() {
    if (isSandboxed || !document.documentElement || !(needsFrame || observed.size)) return true;
    const before = sightings;
    needsFrame = false;
    await new Promise((resolve) => {
      const own = new IntersectionObserver(() => resolve(disconnect.call(own)));
      observe.call(own, document.documentElement);
    });
    await whenIdle();
    return sightings === before;
  }

  // Pages wait for their fonts before they draw, and a blocked one would end that with an error.
  function standInForFonts() {
    const faceLoaded = Object.getOwnPropertyDescriptor(FontFace.prototype, "loaded").get;
    const fonts = Object.getPrototypeOf(document.fonts);
    const named = (set, font) => [...set].filter((face) => font.includes(face.family.replaceAll('"', "")));
    wrap(fonts, "load", (original, args, set) => trackPromise(original(...args).catch(() => named(set, args[0]))));
    wrap(fonts, "check", () => true);
    wrap(FontFace.prototype, "load", (original, _, face) => trackPromise(original().catch(() => face)));
    Object.defineProperty(FontFace.prototype, "loaded", {
      get() {
        return faceLoaded.call(this).catch(() => this);
      },
    });
  }
  if (!loaded.includes("font")) standInForFonts();

  // With images off an <img> gets no event at all, and pages wait for `load` to go on.
  const announced = new WeakMap(); // image -> the addresses that it has had a `load` for
  const unannounced = [];
  const SEEMING_SIDE = 800;
  function announce(image) {
    const addresses = announced.get(image) ?? [];
    const address = image.getAttribute("src") || image.getAttribute("srcset");
    if (!address || addresses.at(-1) === address || addresses.length >= LOADS_PER_IMAGE) return;
    announced.set(image, [...addresses, address]);
    // One timer serves all that come together, since a page may have tens of thousands.
    if (unannounced.push(image) > 1) return;
    trackPromise(pause(0).then(() => unannounced.splice(0).forEach((one) => one.dispatchEvent(new Event("load")))));
  }
  // A page takes an image with no size for a broken one, and puts its own stand-in in that place.
  const seemingSide = (name) => ({
    get() {
      const hasSource = this.getAttribute("src") || this.getAttribute("srcset");
      return hasSource ? parseInt(this.getAttribute(name)) || SEEMING_SIDE : 0;
    },
  });
  function standInForImages() {
    const source = Object.getOwnPropertyDescriptor(HTMLImageElement.prototype, "src");
    Object.defineProperties(HTMLImageElement.prototype, {
      src: {
        ...source,
        set(address) {
          source.set.call(this, address);
          announce(this);
        },
      },
      complete: { get: () => true },
      naturalWidth: seemingSide("width"),
      naturalHeight: seemingSide("height"),
      decode: { value: () => Promise.resolve() },
    });
    new MutationObserver((changes) => {
      for (const change of changes) {
        for (const node of change.type === "attributes" ? [change.target] : change.addedNodes) {
          if (node.localName === "img") announce(node);
          else if (node.firstElementChild) node.querySelectorAll("img").forEach(announce);
        }
      }
    }).observe(document, { subtree: true, childList: true, attributeFilter: ["src", "srcset"] });
  }
  if (!loaded.includes("image")) standInForImages();

  function refreshesSoon() {
    const content = document.querySelector("meta[http-equiv=refresh i]")?.content ?? "";
    return /^\s*[01](\.\d*)?\s*[;,]\s*\S/.test(content);
  }

  function isBusy(horizon, hasRefreshHeader) {
    if (document.readyState !== "complete") return true;
    if ((hasRefreshHeader || refreshesSoon()) && now() < horizon) return true;
    for (const due of pending.values()) if (due <= horizon) return true;
    return false;
  }

  Object.defineProperty(window, "__picspider", {
    value: {
      async parsed() {
        while (document.readyState === "loading") await pause(10);
      },

      async settled(horizonMs, compileMs, hasRefreshHeader) {
        const [horizon, compiled] = [now() + horizonMs, now() + compileMs];
        // `load` waits for the scripts that came before it, so only later ones need the allowance.
        if (compileMs > 0 && loadedAt < compiled - 50) await pause(compileMs);
        for (;;) {
          await whenIdle();
          const isQuiet = () => !isBusy(horizon, hasRefreshHeader);
          if (isQuiet() && (await drawsNothingNew()) && isQuiet()) return;
          await pause(10);
        }
      },

      // Maps the URLs that may not be the page's own content to the script behind each, or to "" if
      // nobody waits for the answer. Adverts and analytics come as async scripts, from origins that
      // the page has no other script from. A page that shows nothing yet may need any of them.
      asides() {
        const scripts = [...document.scripts].filter((script) => parseUrl(script.src));
        const originOf = (script) => parseUrl(script.src).origin;
        const needed = new Set(scripts.filter((script) => !script.async).map(originOf));
        const isBlank = !document.body?.innerText.trim();
        const guests = isBlank ? [] : scripts.filter((script) => !needed.has(originOf(script)));
        const askers = new Map(guests.map((script) => [script.src, script.src]));
        const wanted = [];
        for (const { address, base, stack, isAwaited } of underWay) {
          const url = parseUrl(address, base)?.href.split("#")[0];
          // The outermost caller, since analytics also wrap `fetch` for the page's own calls.
          const caller = String(stack).split("\n").findLast((line) => line.includes("://")) ?? "";
          const asker = isAwaited ? guests.find((script) => caller.includes(script.src))?.src : "";
          if (asker === undefined) wanted.push(url);
          else askers.set(url, asker);
        }
        for (const url of wanted) askers.delete(url);
        return Object.fromEntries(askers);
      },

      awaitsWholeBody: () => bodiesBeingRead > 0,

      hasLoaded: () => document.readyState === "complete",

      // A click or a scroll has given it more to do.
      expectWork() {
        [frames, needsFrame] = [0, true];
      },

      // Without its styles a page may be so short that its end never leaves the screen.
      showAgain() {
        for (const [observer, targets] of observed) {
          for (const target of targets) {
            unobserve.call(observer, target);
            observe.call(observer, target);
          }
        }
      },

      async snapshot(withShadowRoots, limit) {
        await this.parsed();
        return [location.href, toHtml([withShadowRoots, limit])];
      },
    },
  });
}
