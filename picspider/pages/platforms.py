"""Knows how well-known platforms put a size into a picture's address."""

import re
from typing import NamedTuple
from urllib.parse import parse_qs, urljoin, urlsplit


class Convention(NamedTuple):
    """Says how one platform's addresses are known, and how the size is taken off them."""

    sign: str  # a pattern that is found in the host and the path
    size: str = ""  # a pattern in the path
    instead: str = ""
    parameters: str = ""  # the names of those in the query that only resize


_ENDING = r"(?=\.\w{3,4}(?:\.webp)?$)"
_SHOPIFY_SIZES = "pico|icon|thumb|small|compact|medium|large|grande|original|master"
_CONVENTIONS = {
    "Shopify": Convention(
        sign=r"^cdn\.shopify\.com/|/cdn/shop/",
        size=rf"_(?:{_SHOPIFY_SIZES}|\d\d+x(?:\d\d+)?|x\d\d+)(?:_crop_[a-z]+)?(?:(?:@|%40)\dx)?"
        rf"(?:\.progressive)?{_ENDING}",
        parameters="width height crop pad_color",
    ),
    "WordPress": Convention(
        sign=r"/wp-content/uploads/|/app/uploads/|^[\w-]+\.files\.wordpress\.com/",
        size=rf"-\d\d+x\d\d+(?:@2x)?{_ENDING}",
        parameters="w h fit resize crop zoom",
    ),
    "Magento": Convention(
        sign=r"/media/catalog/product/",
        size=r"/cache/(?:\d+/\w+/(?:\d*x\d*/)?)?[0-9a-f]{32}(?=/)",
        parameters="width height canvas fit optimize quality bg-color",
    ),
    "BigCommerce": Convention(
        sign=r"/images/stencil/",
        size=r"(?<=/images/stencil/)(?:\d+x\d+|\d+w)(?=/)",
        instead="original",
    ),
    "PrestaShop": Convention(
        sign=r"/\d+-[a-z]+_default(?:_?2x)?/[^/]+$", size=r"-[a-z]+_default(?:_?2x)?(?=/[^/]+$)"
    ),
    "OpenCart": Convention(
        sign=r"/image/cache/(?:catalog|data)/",
        size=rf"/image/cache/(.+)-\d+x\d+[wh]?{_ENDING}",
        instead=r"/image/\1",
    ),
    "Shopware": Convention(
        sign=r"/thumbnail/(?:[0-9a-z]{2}/){3}",
        size=rf"/thumbnail/(.+)_\d+x\d+{_ENDING}",
        instead=r"/media/\1",
    ),
    "Salesforce Commerce": Convention(
        sign=r"/on/demandware\.static/", parameters="sw sh sm q sfrm bgcolor strip"
    ),
    "VTEX": Convention(
        sign=r"/arquivos/ids/\d",
        size=r"(?<=/ids/)(\d+)-(?:\d+|auto)-(?:\d+|auto)",
        instead=r"\1",
        parameters="width height aspect",
    ),
    "Wix": Convention(sign=r"^static\.wixstatic\.com/media/", size=r"/v1/(?:fill|fit|crop)/.*"),
    "Squarespace": Convention(
        sign=r"^(?:images\.squarespace-cdn|static\d*\.squarespace)\.com/", parameters="format"
    ),
    "Drupal": Convention(
        sign=r"/files/styles/[\w-]+/public/",
        size=r"/styles/[\w-]+/public(/.+?\.(?:jpe?g|png|gif|webp))(?:\.webp|\.avif)?$",
        instead=r"\1",
        parameters="itok h",
    ),
    "MediaWiki": Convention(
        sign=r"/thumb/[0-9a-f]/[0-9a-f]{2}/[^/]+\.(?:jpe?g|png|gif|webp)/\d+px-",
        size=r"/thumb(/[0-9a-f]/[0-9a-f]{2}/[^/]+)/[^/]+$",
        instead=r"\1",
    ),
    "Blogger": Convention(
        sign=r"^(?:\d\.bp\.blogspot|blogger\.googleusercontent)\.com/",
        size=r"/(?:s\d+|w\d+-h\d+)(?:-[a-z0-9-]+)?(?=/[^/]+$)",
        instead="/s0",
    ),
    "Cloudinary": Convention(
        sign=r"^res\.cloudinary\.com/[^/]+/image/upload/(?!s--)",
        size=r"(?<=/image/upload)(?:/(?:(?:[whcgqf]|ar|dpr|fl)_[\w.:]+,?)++(?=/))+",
    ),
    "imgix, Contentful and Sanity": Convention(
        sign=r"^(?:[\w-]+\.imgix\.net|images\.ctfassets\.net|cdn\.sanity\.io)/",
        parameters="w h fit crop dpr q auto fm",
    ),
}
_ANY_SIGN = re.compile(
    "|".join(f"({convention.sign})" for convention in _CONVENTIONS.values()), re.IGNORECASE
)
_BY_GROUP = dict(enumerate(_CONVENTIONS.values(), start=1))
_CLOUDFLARE = re.compile(r"/cdn-cgi/image/[^/]+/(.+)")
_RESIZERS_OF_FRAMEWORKS = ("/_next/image", "/_next/image/", "/_vercel/image")
# Any change would break the signature.
_SIGNED = re.compile(r"(?:^|&)(?:s|sig|signature|x-amz-signature|token)=", re.IGNORECASE)


def original_of(url: str) -> str:
    """Return the address of the original, if the URL follows a known platform's convention."""
    url = _within_resizer(url)
    location, _, query = url.partition("?")
    scheme, _, place = location.partition("://")
    if not (sign := _ANY_SIGN.search(place)) or _SIGNED.search(query):
        return url
    convention = _BY_GROUP[sign.lastindex or 0]
    if convention.size:
        place = re.sub(convention.size, convention.instead, place, count=1, flags=re.IGNORECASE)
    resizing = convention.parameters.split()
    query = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] not in resizing)
    return f"{scheme}://{place}?{query}" if query else f"{scheme}://{place}"


def _within_resizer(url: str) -> str:
    """Return the address that a site's own resizer is asked to fetch, or else the URL."""
    if "/image" not in url:
        return url
    parts, inner = urlsplit(url), ""
    if parts.path.endswith(_RESIZERS_OF_FRAMEWORKS):
        inner = parse_qs(parts.query).get("url", [""])[0]
    elif found := _CLOUDFLARE.match(parts.path):
        inner = found[1] + f"?{parts.query}" * bool(parts.query)
    try:
        inner = urljoin(f"{parts.scheme}://{parts.netloc}/", inner) if inner else url
    except ValueError:
        return url
    return inner if inner.startswith(("http://", "https://")) else url
