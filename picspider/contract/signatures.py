"""Takes the signature out of a URL, since a new signature names the same picture.

This removes less than secrets.py masks. A value such as `token` may be all that tells one picture
from another, and to remove it would make one sample of them all.
"""

import re

from picspider.contract.urls import without_password

_ALWAYS = re.compile(
    r"x-(amz|goog|oss|cos)-(algorithm|credential|date|expires|signedheaders|security-token"
    r"|signature(-version)?|content-sha256|additional-headers)"
    r"|q-(sign-algorithm|ak|sign-time|key-time|header-list|url-param-list|signature)"
    r"|(aws|oss)accesskeyid|googleaccessid|key-pair-id|security-token|signature"
    r"|temp_url_(sig|expires)|hdnts|hdnea|__token__|api[_-]?key|access[_-]?token"
)
_SIGNATURES = {"signature", "sig", "hmac"}
_EXPIRIES = {"expires", "exp", "expiry", "policy", "se", "sv"}
# The other terms of Azure's shared access signatures.
_AZURE = {"sp", "st", "sr", "spr", "sip", "si", "ss", "srt"}
_AZURE |= {"skoid", "sktid", "skt", "ske", "sks", "skv"}


def unsigned(url: str) -> str:
    """Return a URL without its password, its signature and that signature's terms."""
    url = without_password(url)
    if "?" not in url:
        return url
    address, _, query = url.partition("?")
    pairs = query.split("&")
    names = [pair.partition("=")[0].lower().removeprefix("amp;") for pair in pairs]
    unwanted = {name for name in names if _ALWAYS.fullmatch(name)}
    if _SIGNATURES.intersection(names) and _EXPIRIES.intersection(names):
        unwanted |= _SIGNATURES | _EXPIRIES | (_AZURE if "sv" in names else set())
    if not unwanted:
        return url
    kept = [pair for pair, name in zip(pairs, names, strict=True) if name not in unwanted]
    return f"{address}?{'&'.join(kept)}" if kept else address
