// Gives a function that writes a document as HTML, or returns null if that is over the limit.
// page.js makes it before the page's own scripts can replace XMLSerializer. A frame is sent it anew.
((XMLSerializer) => {
  function shadowRootsIn(root) {
    const own = [...root.querySelectorAll("*")].flatMap((element) => element.shadowRoot ?? []);
    return [...own, ...own.flatMap(shadowRootsIn)];
  }

  // `getHTML` leaves out the element's own tags.
  function outerHtml(element, shadowRoots) {
    if (!shadowRoots.length) return element.outerHTML;
    const tags = element.cloneNode(false).outerHTML;
    const end = tags.lastIndexOf("</");
    return tags.slice(0, end) + element.getHTML({ shadowRoots }) + tags.slice(end);
  }

  return ([withShadowRoots, limit]) => {
    const { doctype, documentElement } = document;
    const html =
      (doctype ? new XMLSerializer().serializeToString(doctype) : "") +
      (documentElement ? outerHtml(documentElement, withShadowRoots ? shadowRootsIn(document) : []) : "");
    // A script that cuts an emoji in half leaves text that UTF-8 can't hold.
    return html.length > limit ? null : html.toWellFormed();
  };
})(XMLSerializer)
