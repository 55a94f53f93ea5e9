"""Tells why an exchange failed, by turning the libraries' many exceptions into our few reasons."""

import errno
import os
import ssl

import aiodns.error
import aiohttp
import aiohttp_socks
from aiohttp.http_exceptions import BadHttpMessage, ContentEncodingError

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Proxy, Url

# RFC 1928, section 6: the network or host is unreachable, refused, or timed out.
_SOCKS_SITE_FAULTS = (3, 4, 5, 6)
_NO_ANSWER = (
    aiodns.error.ARES_ETIMEOUT,
    aiodns.error.ARES_ECONNREFUSED,
    aiodns.error.ARES_ESERVFAIL,
    aiodns.error.ARES_EREFUSED,
)


class FetchError(TaskError):
    """A fetch has failed in a way that another attempt might not meet."""

    # Of a direct connection that could not be made.
    is_unknown_name = False  # the resolver works, and says that there is no such host
    is_lookup_refused = False  # as dnsmasq does when it has too many queries, or no upstream
    is_refusal = False
    has_no_route = False
    # Of a TLS failure, most of which will be no better in a second's time.
    may_pass = False

    def __init__(
        self,
        reason: Reason,
        detail: str,
        *,
        http_code: int = 0,
        reached_site: bool = True,
    ) -> None:
        super().__init__(reason, detail, http_code=http_code)
        self.reached_site = reached_site  # False only if the request certainly never arrived


class ProxyFault(FetchError):
    """The proxy itself is at fault, whatever the site might have said."""

    def __init__(self, proxy: Proxy, what_happened: str) -> None:
        super().__init__(
            Reason.PROXY,
            f"The proxy {proxy} {what_happened}; check its address and credentials.",
            reached_site=False,
        )


class ProxyNotSet(TaskError):
    """A proxy was demanded, none is set, and the host is in no allowed network."""

    def __init__(self, host: str) -> None:
        super().__init__(
            Reason.PROXY,
            f"The task or its site's rule says `proxy: 1`, but no proxy is set and {host} is in no "
            "allowed network; set PICSPIDER_PROXIES to your proxies or to `direct`, or send "
            "`proxy: 0`.",
        )


def timed_out(host: str, seconds: float, *, http_code: int = 0) -> FetchError:
    """Return the error for an attempt that has run out of time."""
    return FetchError(
        Reason.TIMEOUT,
        f"{host} did not finish answering within {seconds:g} s; "
        "raise the task's `timeout` or DOWNLOAD_TIMEOUT.",
        http_code=http_code,
    )


def too_large(limit: int, *, http_code: int = 0) -> TaskError:
    """Return the error for a body over the size limit."""
    return TaskError(
        Reason.TOO_LARGE,
        f"The response is over {limit:,} bytes; raise DOWNLOAD_MAXSIZE if it is wanted.",
        http_code=http_code,
    )


def bad_certificate(url: Url, why: str) -> FetchError:
    """Return the error for an untrusted certificate, with the settings that would allow it."""
    if "too weak" in why:
        advice = "If it is an old server, name it in PICSPIDER_LEGACY_TLS_HOSTS."
    else:
        advice = (
            "Name its CA in SSL_CERT_FILE, or the host in PICSPIDER_UNVERIFIED_HOSTS, or allow "
            "any certificate with `-s DOWNLOAD_VERIFY_CERTIFICATES=false`."
        )
    detail = f"The certificate of {url.host} is not trusted ({why}). {advice}"
    return FetchError(Reason.TLS, detail, reached_site=False)


def classify(error: Exception, url: Url, proxy: Proxy | None, http_code: int) -> TaskError:
    """Return a library's exception as a task's error."""
    # The libraries' own messages are used with care: some quote headers or a proxy's password.
    if proxy and (proxys_fault := _through_proxy(error, url, proxy)):
        return proxys_fault
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=cause):
            return bad_certificate(url, getattr(cause, "verify_message", "verification failed"))
        case aiohttp.ClientSSLError() | ssl.SSLError() if not http_code:
            return FetchError(
                Reason.TLS,
                f"The TLS handshake with {url.host} failed; check that it speaks https there. If "
                "it is an old server, with TLS 1.0 or weak keys, name it in "
                "PICSPIDER_LEGACY_TLS_HOSTS.",
                reached_site=not isinstance(error, aiohttp.ClientSSLError),
            )
        case aiohttp.ClientConnectorDNSError(os_error=cause):
            fault = _unreached(
                Reason.DNS, f"{url.hostname} could not be resolved ({cause.strerror})"
            )
            fault.is_unknown_name = is_answer_of_resolver(cause)
            fault.is_lookup_refused = lookup_code(cause) == aiodns.error.ARES_EREFUSED
            return fault
        case aiohttp.ConnectionTimeoutError() | aiohttp_socks.ProxyTimeoutError():
            return _unreached(Reason.TIMEOUT, f"Connecting to {url.host} timed out")
        case aiohttp.ClientConnectorError(os_error=cause):
            fault = _unreached(
                Reason.CONNECTION, f"Connecting to {url.host} failed ({_why(cause)})"
            )
            fault.is_refusal = cause.errno not in (errno.ENETUNREACH, errno.EHOSTUNREACH)
            # Many machines have no route for IPv6 alone.
            fault.has_no_route = cause.errno == errno.ENETUNREACH and ":" not in url.hostname
            return fault
        case aiohttp.ClientResponseError() | aiohttp.InvalidURL():
            reason, what = Reason.BAD_RESPONSE, "sent something that is not valid HTTP"
        case ContentEncodingError():
            reason, what = Reason.BAD_RESPONSE, "sent a body that its Content-Encoding can't decode"
        case BadHttpMessage():
            reason, what = Reason.BAD_RESPONSE, "sent a body whose chunks are not valid HTTP"
        case _ if http_code:
            reason, what = Reason.CUT_OFF, "closed the connection before the body was complete"
        case _:
            reason, what = Reason.CONNECTION, "closed the connection without answering"
    return FetchError(reason, f"{url.host} {what}; try again later.", http_code=http_code)


def handshake_error(error: Exception, url: Url) -> Exception | None:
    """Return the TLS error inside a failure to connect, if it is the site's and not its proxy's."""
    if isinstance(error, aiohttp.ClientSSLError):
        cause = getattr(error, "certificate_error", None) or error.os_error
        return cause if (error.host, error.port) == (url.hostname, url.port) else None
    return None


def is_answer_of_resolver(error: OSError) -> bool:
    """Return whether a lookup failed with a plain no, rather than for want of an answer."""
    return lookup_code(error) not in _NO_ANSWER


def lookup_code(error: OSError) -> int | None:
    """Return c-ares's code for why a lookup failed."""
    cause = error.__cause__
    return cause.args[0] if isinstance(cause, aiodns.error.DNSError) else None


def _through_proxy(error: Exception, url: Url, proxy: Proxy) -> TaskError | None:
    match error:
        case aiohttp.ClientHttpProxyError(status=401 | 407):
            return ProxyFault(proxy, "refused the credentials")
        case aiohttp.ClientHttpProxyError(status=status):
            reason = Reason.CONNECTION if status >= 500 else Reason.PROXY
            return _unreached(reason, f"The proxy {proxy} answered {status} for {url.host}")
        case aiohttp_socks.ProxyError(error_code=int(code)):
            reason = Reason.CONNECTION if code in _SOCKS_SITE_FAULTS else Reason.PROXY
            return _unreached(reason, f"The proxy {proxy} could not reach {url.host} ({error})")
        case aiohttp_socks.ProxyError():
            return ProxyFault(proxy, "refused the credentials or does not speak SOCKS5")
        case aiohttp_socks.ProxyConnectionError() | aiohttp.ClientConnectorDNSError():
            return ProxyFault(proxy, "could not be reached")
        case aiohttp.ClientConnectorError() if (error.host, error.port) == proxy[1:3]:
            failed_tls = isinstance(error, aiohttp.ClientSSLError)
            return ProxyFault(
                proxy, "failed its TLS check" if failed_tls else "could not be reached"
            )
    return None


def _unreached(reason: Reason, what_happened: str) -> FetchError:
    return FetchError(
        reason, f"{what_happened}; check the URL, or try again later.", reached_site=False
    )


def _why(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else "no address answered"
