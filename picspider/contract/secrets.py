"""Decides what counts as a secret, and takes it out of everything that may be passed on.

Shards, cards, manifests, summaries and logs all go through `masked`.
"""

import logging
import re
from functools import lru_cache
from typing import Any

from picspider.contract.urls import with_readable_logins

HIDDEN = "(hidden)"

# These are matched against a name's letters and digits, in lower case.
_CREDENTIAL_HEADER = re.compile(
    r".*(auth(?!or)|authori[sz]ation|cookie|token|secret|passw|credential|signature|session|jwt"
    r"|bearer|apikey).*|.+key(id)?|key"
)
_HARMLESS_HEADERS = {"idempotencykey", "xidempotencykey", "secwebsocketkey", "xcachekey"}
_SECRET_PARAMETER = re.compile(
    r".*(signature|credentials?|token|secret|password|passwd|hmac|jwt|authorization)"
    r"|.*(api|app|access|auth|secret|private|subscription|client|consumer|license|user)key(id)?"
    r"|googleaccessid|keypairid|qak|tempurlsig|hdnts|hdnea|pwd|auth|sessionid|phpsessid|jsessionid"
)
# These also name a file, a cache breaker or a sign of the zodiac, so the value has to tell.
_DOUBTFUL_PARAMETERS = {
    "sig": re.compile(r"(?!\d{1,13}\Z).+"),
    "sign": re.compile(r"(?=.*\d).{8,}"),
    "policy": re.compile(r".{20,}"),
    "key": re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w-]{16,}"),
}
_SECRET_COLUMN = re.compile(
    r"cookies|(http|request)?headers?|proxyinfo|(proxy)?authorization|password|passwd"
    r"|x?(api|access|secret|auth|bearer)(key|token)|clientsecret"
)

_LOGIN = re.compile(
    r"(?P<start>(?:(?<![\w+.-])[A-Za-z][\w+.-]*+:(?:\\?/){1,2}|^\s*//))"
    r"(?P<user>[^\s/\\?#:\"<>]*?)(?::(?P<password>[^\s/\\?#\"<>]*))?@(?![^\s/\\?#\"<>,;|]*@)"
)
_ESCAPED_LOGIN = re.compile(r"(%3A%2F%2F(?:(?!%2F|%3A)[^\s&])*)%3A(?:(?!%2F)[^\s&])*(%40)", re.I)
# A proxy with no scheme: `user:password@host:port`, or `host:port:user:password`.
_BARE_PROXY = re.compile(
    r"\s*(?:[^\s:/@]+:\S+@([\w.-]+:\d{1,5})"
    r"|((?:\d+(?:\.\d+){3}|[\w.-]+\.[a-z]+):\d{1,5}):[^\s:]+:\S+)\s*"
)
# Each is a parameter's name and its value. The second is for a URL that is inside another's query,
# as image proxies take them.
_PARAMETER = (
    re.compile(r"(?:[?&;#]|\\u0026)([\w.\[\]-]{1,64})="),
    re.compile(r"[^\s&#\"'<>|\\]*"),
)
_ESCAPED_PARAMETER = (
    re.compile(r"%(?:3F|26)([\w.-]{1,64})%3D", re.IGNORECASE),
    re.compile(r"(?:(?!%26)[^\s&#\"'<>|\\])*"),
)
_NEXT_URL = re.compile(r"[,;](?=https?://)|[,.;)\]]+\Z", re.IGNORECASE)
# A header as a log or a cell of JSON writes it out. "Cookie: chocolate chip" is a caption.
_HEADER_LINE = re.compile(
    r"(?P<start>(?:authorization\W{1,8}(?:b\W)?(?:basic|bearer|token|digest) +"
    r"|cookie['\"]?: *\[?b?['\"]?(?=[\w.-]+=)|x-(?:api-key|auth-token)['\"]?: *\[?b?['\"]?))"
    r"[^'\"\r\n]+",
    re.IGNORECASE,
)
_LONGEST_USER_NAME = 19  # A longer one with no password is a token.


def masked(value: Any) -> Any:
    """Return a text or a JSON value without its secrets. What has none comes back equal."""
    if isinstance(value, str):
        return masked_text(value)
    if isinstance(value, dict):
        return {
            name: masked(item) for name, item in value.items() if not is_secret_column(name, item)
        }
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    return value


def masked_text(text: str) -> str:
    """Return the text without the passwords, signatures and keys of the URLs in it."""
    if "=" in text:
        text = _without_secret_values(text, *_PARAMETER)
    if "%" in text:
        text = _ESCAPED_LOGIN.sub(r"\1\2", _without_secret_values(text, *_ESCAPED_PARAMETER))
    if "@" in text and "/" in text:
        text = _LOGIN.sub(_without_password, with_readable_logins(text))
    if ": " in text or ':"' in text:
        text = _HEADER_LINE.sub(rf"\g<start>{HIDDEN}", text)
    if text.count(":") > 1 and (proxy := _BARE_PROXY.fullmatch(text)):
        text = proxy[1] or proxy[2]
    return text


def mask_logs() -> None:
    """Have every line that this process logs masked, whichever library and handler it is for."""
    logging.setLogRecordFactory(_MaskedLogRecord)


def is_secret_column(name: str, value: Any) -> bool:
    """Say whether a whole cell is left out. A bakery's `cookie` column is not."""
    kind = _kind_of_column(name)
    return kind == "secret" or (kind == "cookie" and (isinstance(value, dict) or "=" in str(value)))


def is_credential_header(name: str) -> bool:
    """Say whether a request header of this name carries a login, a key or a token."""
    letters = _letters_of(name)
    return letters not in _HARMLESS_HEADERS and bool(_CREDENTIAL_HEADER.fullmatch(letters))


class _MaskedLogRecord(logging.LogRecord):
    def getMessage(self) -> str:
        # A formatter asks for the message first, and takes the traceback's text if it finds one.
        if self.exc_info and not self.exc_text:
            self.exc_text = masked_text(logging.Formatter().formatException(self.exc_info))
        return masked_text(super().getMessage())


def _without_secret_values(text: str, names: re.Pattern[str], values: re.Pattern[str]) -> str:
    parts, copied, read = [], 0, 0
    for name in names.finditer(text):
        start = name.end()
        if start < read or not (shape := _shape_of_secret(name[1])):
            continue
        rest = values.match(text, start)
        value = _NEXT_URL.split(rest[0] if rest else "", maxsplit=1)[0]
        read = start + len(value)
        if shape.fullmatch(value) and not text.startswith(HIDDEN, start):
            parts += [text[copied:start], HIDDEN]
            copied = read
    return "".join([*parts, text[copied:]]) if parts else text


def _without_password(login: re.Match[str]) -> str:
    user = login["user"]
    is_token = len(user) > _LONGEST_USER_NAME and "@" not in user and "%40" not in user
    is_secret = user and (is_token or login["password"] == "")
    return f"{login['start']}{HIDDEN if is_secret else user}@"


@lru_cache(maxsize=4096)
def _shape_of_secret(parameter: str) -> re.Pattern[str] | None:
    letters = _letters_of(parameter.removeprefix("amp;"))
    if _SECRET_PARAMETER.fullmatch(letters):
        return re.compile(".+")
    return _DOUBTFUL_PARAMETERS.get(letters)


@lru_cache(maxsize=4096)
def _kind_of_column(name: str) -> str:
    letters = _letters_of(str(name))
    if _SECRET_COLUMN.fullmatch(letters):
        return "secret"
    return "cookie" if letters in ("cookie", "setcookie") else ""


def _letters_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
