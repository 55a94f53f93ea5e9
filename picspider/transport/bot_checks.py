"""Telling a bot check from an ordinary refusal, so that a failure's `detail` can say which."""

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


def describe_bot_check(response: Response) -> str | None:
    """A failure's `detail`, if the response is plainly such a check."""
    start = response.body[:_LOOKED_AT_BYTES]
    vendors = [vendor for name, vendor in _BY_HEADER.items() if name in response.headers]
    vendors += [vendor for vendor, sign in _BY_TEXT.items() if sign.search(start)]
    if not vendors:
        return None
    return (
        f"The site answered {response.status} with a bot check ({vendors[0]}), which picspider "
        "does not try to pass; ask the site's owner to let it in."
    )
