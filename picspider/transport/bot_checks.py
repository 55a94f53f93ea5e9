"""Tells a bot check from an ordinary refusal, so that a failure's `detail` can say which."""

import re

from scrapy.http import Response

# The statuses whose body is worth a look, even where it is not wanted.
STATUSES = frozenset({401, 403, 405, 429, 503})

_LOOKED_AT_BYTES = 32 * 1024
_BY_HEADER = {
    "cf-mitigated": "Cloudflare",
    "x-amzn-waf-action": "AWS WAF",
    "x-vercel-mitigated": "Vercel",
    "sg-captcha": "SiteGround",
}
# Only what is on the check's own page: the vendors' scripts are on the pages that they guard too.
_BY_TEXT = {
    "Cloudflare": re.compile(rb"_cf_chl_opt|cf-browser-verification"),
    "DataDome": re.compile(rb"captcha-delivery\.com"),
    "HUMAN": re.compile(rb"px-captcha"),
    "Imperva": re.compile(rb"Incapsula incident ID"),
    "Sucuri": re.compile(rb"sucuri_cloudproxy_js"),
    "DDoS-Guard": re.compile(rb"/\.well-known/ddos-guard/js-challenge"),
    "Anubis": re.compile(rb"anubis_challenge"),
}
_IS_HTML = re.compile(rb"<(?:!doctype\s+)?html|<head|<body", re.IGNORECASE)
_TITLE_OF_A_CHECK = re.compile(
    rb"<title[^>]*>\s*(?:just a moment|one moment, please|attention required|checking your browser"
    rb"|access to this page has been denied|pardon our interruption|(?:human|bot) verification"
    rb"|verifying you are human|robot check|are you a (?:robot|human)|making sure you)"
    rb"[^<\w]{0,12}(?:[^<]{0,20}(?:cloudflare|not a bot!?|hellip;|#8230;))?\s*<",
    re.IGNORECASE,
)
_WORDS_OF_A_CHECK = re.compile(
    rb"your (?:browser|connection)|you(?: are|'re) (?:a )?(?:human|not a)|javascript and cookies"
    rb"|captcha|challenge",
    re.IGNORECASE,
)
_NOT_TEXT = re.compile(rb"<(script|style|svg)\b.*?(?:</\1>|\Z)|<[^<>]*>", re.DOTALL | re.IGNORECASE)
_MOST_WORDS_OF_A_CHECK = 150
_SHOWS_CONTENT = re.compile(rb"<img\b|og:image|ld\+json", re.IGNORECASE)


def bot_check_for_a_page(response: Response) -> str | None:
    """Return a failure's `detail`, if a bot check has come in the place of a page."""
    start = response.body[:_LOOKED_AT_BYTES]
    is_titled_so = _TITLE_OF_A_CHECK.search(start)
    named = describe_bot_check(response)
    if not (named or is_titled_so):
        return None
    if named and (response.status >= 300 or any(name in response.headers for name in _BY_HEADER)):
        return named
    # A real page may quote a vendor's script, carry its form, or have such a title.
    words = len(_NOT_TEXT.sub(b" ", response.body[: 16 * _LOOKED_AT_BYTES]).split())
    if words > _MOST_WORDS_OF_A_CHECK or not (_IS_HTML.search(start) or start.startswith(b"<t")):
        return None
    has_two_signs = is_titled_so and (named or _WORDS_OF_A_CHECK.search(start))
    if _SHOWS_CONTENT.search(response.body) and not has_two_signs:
        return None
    return named or _detail(response, "of no known make")


def describe_bot_check(response: Response) -> str | None:
    """Return a failure's `detail` if the response is plainly a check for bots."""
    start = response.body[:_LOOKED_AT_BYTES]
    vendors = [vendor for name, vendor in _BY_HEADER.items() if name in response.headers]
    vendors += [vendor for vendor, sign in _BY_TEXT.items() if sign.search(start)]
    return _detail(response, vendors[0]) if vendors else None


def _detail(response: Response, vendor: str) -> str:
    return (
        f"The site answered {response.status} with a bot check ({vendor}), which picspider "
        "does not try to pass; ask the site's owner to let it in."
    )
