"""Tells the purpose of a page's request from its address."""

import re
from urllib.parse import urlsplit

from picspider.contract.cookies import is_same_site
from picspider.contract.urls import Url

# Whole words of a host's name or of a path. On a page's own site they may well name its data.
_ADVERT_OR_TRACKER = re.compile(
    r"(?<![a-z])(?:ads?|adverts?|adserver|adsbygoogle|adservice|adsystem|adnxs|analytics|beacons?"
    r"|clarity\.ms|collect|criteo|doubleclick|fbevents|googlesyndication|googletagmanager"
    r"|googletagservices|gtag|gtm|hm\.baidu|hotjar|matomo|metrika|mixpanel|outbrain|pagead|piwik"
    r"|plausible\.io|prebid|scorecardresearch|sentry|taboola|telemetry|tracker)(?![a-z])"
)
_BEACON = re.compile(r"/(?:beacon|collect|heartbeat|ping|rum|telemetry)(?:\.\w+)?/?$")
_LONG_POLL_PATH = re.compile(
    r"long[-_]?poll|/(?:cometd?|engine\.io|signalr|sockjs[\w-]*|socket\.io)(?:/|$)"
    r"|/(?:listen|listen/channel|poll|polling|subscribe)(?:\.\w+)?/?$"
)
_LONG_POLL_QUERY = re.compile(r"long[-_]?poll|(?:^|&)(?:transport=polling|watch=(?:1|true))(?:&|$)")


def is_advert_or_analytics(url: Url, page_url: Url) -> bool:
    """Return whether an address that a page asks for is named as adverts and analytics are."""
    parts = urlsplit(url.href.lower())
    if _BEACON.search(parts.path):
        return True
    is_suspect = _ADVERT_OR_TRACKER.search(parts.netloc + parts.path)
    return bool(is_suspect) and not is_same_site(url, page_url)


def is_long_poll(url: Url) -> bool:
    """Return whether an address is named as one that answers only when there is news."""
    parts = urlsplit(url.href.lower())
    return bool(_LONG_POLL_PATH.search(parts.path) or _LONG_POLL_QUERY.search(parts.query))
