"""Defines how a task can end: the result codes and the closed list of reasons."""

from enum import IntEnum, StrEnum


class Result(IntEnum):
    """Lists the values of a record's `task_result`."""

    ACCEPTED = 0
    SUCCESSFUL = 1000
    WRITE_ERROR = 1001
    STATUS_ERROR = 1002
    REQUEST_ERROR = 1003
    URL_UNIDENTIFIED = 1004
    PARAMETER_ERROR = 1005
    DECODE_ERROR = 1006
    SAVE_ERROR = 2001

    def message(self, http_code: int = 0) -> str:
        """Return the text that a record has in `message` for this result."""
        return _MESSAGES[self].format(status=http_code)


# Callers of the older services match on these spellings.
_MESSAGES = {
    Result.ACCEPTED: "accepted",
    Result.SUCCESSFUL: "successful",
    Result.WRITE_ERROR: "write error",
    Result.STATUS_ERROR: "status_code error: {status}",
    Result.REQUEST_ERROR: "request error",
    Result.URL_UNIDENTIFIED: "url unidentified",
    Result.PARAMETER_ERROR: "parame error",
    Result.DECODE_ERROR: "decode error",
    Result.SAVE_ERROR: "save error",
}


class Reason(StrEnum):
    """Says why a task failed. Each reason belongs to one result code."""

    result: Result

    def __new__(cls, value: str, result: Result) -> "Reason":
        member = str.__new__(cls, value)
        member._value_ = value
        member.result = result
        return member

    BACKUP = "backup", Result.WRITE_ERROR
    STATUS = "status", Result.STATUS_ERROR

    DNS = "dns", Result.REQUEST_ERROR
    CONNECTION = "connection", Result.REQUEST_ERROR
    TLS = "tls", Result.REQUEST_ERROR
    PROXY = "proxy", Result.REQUEST_ERROR
    TIMEOUT = "timeout", Result.REQUEST_ERROR
    CUT_OFF = "cut_off", Result.REQUEST_ERROR
    BAD_RESPONSE = "bad_response", Result.REQUEST_ERROR
    TOO_LARGE = "too_large", Result.REQUEST_ERROR
    ADDRESS_REFUSED = "address_refused", Result.REQUEST_ERROR
    TOO_MANY_REDIRECTS = "too_many_redirects", Result.REQUEST_ERROR
    ROBOTS = "robots", Result.REQUEST_ERROR
    CHALLENGE = "challenge", Result.REQUEST_ERROR
    MAYBE_DELIVERED = "maybe_delivered", Result.REQUEST_ERROR
    ACTION = "action", Result.REQUEST_ERROR
    BROWSER = "browser", Result.REQUEST_ERROR
    NO_BROWSER = "no_browser", Result.REQUEST_ERROR
    WORKER_DIED = "worker_died", Result.REQUEST_ERROR
    CANCELLED = "cancelled", Result.REQUEST_ERROR
    INTERNAL = "internal", Result.REQUEST_ERROR

    BAD_URL = "bad_url", Result.URL_UNIDENTIFIED

    NOT_JSON = "not_json", Result.PARAMETER_ERROR
    BAD_FIELD = "bad_field", Result.PARAMETER_ERROR
    FORBIDDEN = "forbidden", Result.PARAMETER_ERROR
    TASK_TOO_LARGE = "task_too_large", Result.PARAMETER_ERROR

    NOT_A_PICTURE = "not_a_picture", Result.DECODE_ERROR
    DAMAGED = "damaged", Result.DECODE_ERROR
    TOO_MANY_PIXELS = "too_many_pixels", Result.DECODE_ERROR
    TOO_MANY_SCANS = "too_many_scans", Result.DECODE_ERROR
    HASH_MISMATCH = "hash_mismatch", Result.DECODE_ERROR
    PLACEHOLDER = "placeholder", Result.DECODE_ERROR
    TOO_SMALL = "too_small", Result.DECODE_ERROR
    AREA = "area", Result.DECODE_ERROR
    ASPECT_RATIO = "aspect_ratio", Result.DECODE_ERROR
    OPTED_OUT = "opted_out", Result.DECODE_ERROR
    DROPPED = "dropped", Result.DECODE_ERROR

    STORE = "store", Result.SAVE_ERROR
    PIPELINE = "pipeline", Result.SAVE_ERROR


def is_gone(reason: str, http_code: int) -> bool:
    """Return whether a failure shows that a site no longer offers a picture."""
    is_missing = reason == Reason.STATUS and http_code in (404, 410)
    return is_missing or reason in (Reason.PLACEHOLDER, Reason.OPTED_OUT)


class TaskError(Exception):
    """A task has failed. `detail` goes into the record, so it holds no secret."""

    def __init__(self, reason: Reason, detail: str, *, http_code: int = 0) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.http_code = http_code

    def __reduce__(self) -> tuple[object, ...]:
        return TaskError, (self.reason, self.detail), {"http_code": self.http_code}

    def detached(self) -> "TaskError":
        """Drop its tracebacks, so that it can be kept, and return it."""
        # A traceback holds its frames, and the body that they were working on.
        link: BaseException | None = self
        while link:
            link = link.with_traceback(None).__context__
        self.__context__ = None
        return self
