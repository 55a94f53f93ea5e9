// What the fields of a task ask of one document. It is sent with each call, so that the pages
// that need none of it don't pay for it.
([name, ...args]) => {
  const SCREEN = 0.9; // Screens overlap, so that nothing falls between two.
  const SMALLEST_SCROLLER = 50;
  const [MOST_WRAPPERS, MOST_IN_A_WRAPPER] = [4, 6];

  // Every element, those in open shadow roots too, in the page's order.
  function* elementsOf(root) {
    for (const element of root.querySelectorAll("*")) {
      yield element;
      if (element.shadowRoot) yield* elementsOf(element.shadowRoot);
    }
  }

  function isWithin(element, selector) {
    if (!selector || element.closest(selector)) return true;
    const host = element.getRootNode().host;
    return Boolean(host) && isWithin(host, selector);
  }

  function isInView(element) {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom >= 0 && top <= innerHeight;
  }

  const wellFormed = (text) => text.toWellFormed();
  const attributesOf = (element) =>
    Object.fromEntries([...element.attributes].map((one) => [wellFormed(one.name), wellFormed(one.value)]));

  // As `_wrappers_of` in pages/documents.py.
  function wrappersOf(image) {
    const wrappers = [];
    for (let outer = image.parentElement; outer && wrappers.length < MOST_WRAPPERS; outer = outer.parentElement) {
      if (outer === document.body || outer.children[MOST_IN_A_WRAPPER] || outer.getElementsByTagName("img")[1]) break;
      wrappers.push(linksOf(outer));
    }
    return wrappers;
  }

  // Classes and styles are left out, since a slider changes those as it moves.
  const linksOf = (element) =>
    Object.fromEntries(Object.entries(attributesOf(element)).filter(([name]) => name === "href" || name.startsWith("data-")));

  // As `Element` in pages/documents.py.
  function describe(element) {
    const tag = element.localName;
    const sources = tag === "img" ? [...(element.closest("picture")?.querySelectorAll("source") ?? [])] : [];
    const text = tag === "script" || tag === "noscript" ? element.textContent : "";
    return JSON.stringify([tag, attributesOf(element), sources.map(attributesOf), wellFormed(text), tag === "img" ? wrappersOf(element) : []]);
  }

  // A list that reuses its elements shows many pictures in each. But what an element held before it
  // came into view may have been a stand-in, so that is kept only if a step has replaced it, or if
  // the element is not seen again.
  const seen = (window[Symbol.for("picspider")] ??= { latest: new WeakMap(), all: [] });
  function notePictures([tags, pattern], selector, afterStep) {
    const address = new RegExp(pattern, "i");
    const holdsAnAddress = (element) =>
      element.getAttributeNames().some((name) => name.startsWith("data-") && address.test(element.getAttribute(name)));
    for (const element of elementsOf(document)) {
      if (!(element.matches(tags) || holdsAnAddress(element)) || !isWithin(element, selector)) continue;
      const description = describe(element);
      let entry = seen.latest.get(element);
      if (!entry || ((entry.wasShown || afterStep) && entry.description !== description)) {
        seen.latest.set(element, (entry = {}));
        seen.all.push(entry);
      }
      entry.description = description;
      entry.wasShown ||= isInView(element);
    }
  }

  const descriptions = () => new Set(seen.all.map((entry) => entry.description));

  function scrollers() {
    const scrolls = (element) => /auto|scroll/.test(getComputedStyle(element).overflowY);
    return [...elementsOf(document)].filter(
      (element) => element.clientHeight >= SMALLEST_SCROLLER && element !== document.scrollingElement && scrolls(element),
    );
  }

  function scrollDown(element) {
    const before = element.scrollTop;
    element.scrollTo({ top: before + Math.min(element.clientHeight, innerHeight) * SCREEN, behavior: "instant" });
    return element.scrollTop > before;
  }

  const tools = {
    isWithin,
    notePictures,

    isSelector(selector) {
      try {
        document.createDocumentFragment().querySelector(selector);
        return true;
      } catch {
        return false;
      }
    },

    // As `Document` in pages/documents.py.
    pictures(candidates, selector, limit) {
      notePictures(candidates, selector);
      const policies = [...document.querySelectorAll("meta[name=referrer i]")].map((meta) => meta.content);
      const elements = `[${[...descriptions()]}]`;
      return [location.href, document.baseURI, wellFormed(policies.join()), elements.length > limit ? null : elements];
    },

    // A panel that is in view goes first, and then the page. False if all are at their ends.
    scroll() {
      const [page, panels] = [document.scrollingElement ?? document.documentElement, scrollers()];
      if ([...panels.filter(isInView), page, ...panels].some(scrollDown)) return true;
      for (const target of [document, ...panels]) target.dispatchEvent(new Event("scroll", { bubbles: target === document }));
      window.__picspider?.showAgain();
      return false;
    },

    size: () => [[...elementsOf(document)].length, document.documentElement.scrollHeight, descriptions().size],

    identity: () => performance.timeOrigin,

    // Switches the linked stylesheets off, or those same ones on again. False if there are none.
    useStyles(isOn) {
      if (!isOn) {
        const links = [...elementsOf(document)].filter((element) => element.localName === "link");
        seen.sheets = links.map((link) => link.sheet).filter((sheet) => sheet && !sheet.disabled);
      }
      for (const sheet of seen.sheets ?? []) sheet.disabled = !isOn;
      return Boolean(seen.sheets?.length);
    },

    loadLazyPictures() {
      for (const element of elementsOf(document)) if (element.loading === "lazy") element.loading = "eager";
    },

    // Some frameworks copy what is typed into the markup.
    forget(typed) {
      for (const element of elementsOf(document)) {
        if (element.localName === "textarea" && typed.includes(element.textContent)) element.textContent = "";
        if (element.isContentEditable && typed.includes(element.textContent)) element.textContent = "";
        if (element.localName === "input" && typed.includes(element.getAttribute("value"))) element.removeAttribute("value");
      }
    },
  };
  return tools[name](...args);
}
