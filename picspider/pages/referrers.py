"""Works out the `Referer` that a browser would send."""

from collections.abc import Iterable

from scrapy.http import Response
from scrapy.spidermiddlewares import referer

_DEFAULT = referer.StrictOriginWhenCrossOriginPolicy()
_POLICIES: dict[str, referer.ReferrerPolicy] = {
    policy.name: policy
    for policy in (
        _DEFAULT,
        referer.NoReferrerPolicy(),
        referer.NoReferrerWhenDowngradePolicy(),
        referer.OriginPolicy(),
        referer.OriginWhenCrossOriginPolicy(),
        referer.SameOriginPolicy(),
        referer.StrictOriginPolicy(),
        referer.UnsafeUrlPolicy(),
    )
}
# Older spellings, which browsers still take in a `meta`.
_POLICIES |= {"never": _POLICIES["no-referrer"], "always": _POLICIES["unsafe-url"]}


def referrer_for(page_url: str, url: str, policies: Iterable[str] = ()) -> str | None:
    """Return the `Referer` that a page sends to a URL, under the last known of the policies."""
    if not url.startswith("http"):
        return None
    names = [name.strip().lower() for named in policies for name in named.split(",")]
    policy = next((_POLICIES[name] for name in reversed(names) if name in _POLICIES), _DEFAULT)
    return policy.referrer(page_url, url)


def referrer_policy_of(response: Response) -> str:
    """Return the policies that a response's headers name."""
    return b",".join(response.headers.getlist("Referrer-Policy")).decode("latin-1")
