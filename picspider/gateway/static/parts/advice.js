// What each cause of failure means, and what to do about it.

const MEND = "Mend the link among the failed rows, and send them again.";
const LOGIN = "The site wants a login or a header. Give it one in a site rule, and retry.";
const GONE = `There is nothing at that address. ${MEND}`;

const BY_STATUS = {
  401: LOGIN,
  403: "The site refuses. It may want a Referer, a login or a slower pace: set that in a site rule, and retry.",
  404: GONE,
  410: GONE,
  429: "The site asks for a slower pace. Give it a rate in a site rule, and retry.",
};

const BY_REASON = {
  backup: "The backup could not be written. Retry once it can.",
  dns: `The host's name is unknown. ${MEND}`,
  connection: "The host did not take the connection. Retry when it is up.",
  tls: "The host's certificate is not valid. Tell its owner, or use another address.",
  proxy: "The proxy failed. Check the pool, and retry.",
  timeout: "The host was too slow. Retry later, or give it a lower concurrency in a site rule.",
  cut_off: "The download broke off. Retry.",
  too_large: "The file is over the size limit, which the operator can raise.",
  address_refused: "The address is on a private network, which the operator has not allowed.",
  too_many_redirects: `The address redirects in a loop. ${MEND}`,
  robots: "The site's robots.txt forbids it. Ask the site's owner.",
  challenge: "The site shows a check for bots. Ask its owner for access, or for a feed.",
  maybe_delivered: "The call may have reached the API. Check there before you send it again.",
  no_browser: "The page needs Chromium, which no worker has. Retry once one does.",
  bad_url: `That is not a web address. ${MEND}`,
  not_json: "The message is not a task. Mend the program that sent it.",
  bad_field: "A field is not valid; the record says which. Mend the row, and send it again.",
  forbidden: "The bucket is not the team's. Send the task to one that is.",
  not_a_picture: "The address gives something else, such as a page. If it is a page, start a job of pages.",
  damaged: "The file is broken at its source. Ask for a new one.",
  too_many_pixels: "The picture is over the limit of pixels, which the operator can raise.",
  hash_mismatch: "The file is not the one that the row's hash names. Check which is out of date.",
  placeholder: "The site gave a stand-in, such as “image not found”. The real picture is gone.",
  too_small: "The picture is smaller than was asked for.",
  opted_out: "Its owner has opted out of this use. Leave it out.",
};

export function adviceOn({ reason, code }) {
  if (code >= 500) return "The site had a fault of its own. Retry later.";
  return BY_STATUS[code] ?? BY_REASON[reason] ?? "Open a task's record for the details, and retry once that is mended.";
}
