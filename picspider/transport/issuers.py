"""Fetches the certificates that a server left out, from the "CA Issuers" addresses in its own."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cachetools import TTLCache
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import pkcs7
from cryptography.x509.oid import AuthorityInformationAccessOID
from OpenSSL import SSL, crypto

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Proxy, Url, parse_url
from picspider.transport.attempt import Attempt, Route
from picspider.transport.failures import FetchError, bad_certificate, timed_out
from picspider.transport.hops import is_redirect, redirect_target
from picspider.transport.messages import HttpResponse
from picspider.transport.tls import TlsPolicy
from picspider.transport.tls_adapter import CertificateError

logger = logging.getLogger(__name__)

_MAX_FETCHES, _MAX_REDIRECTS, _MAX_BYTES, _SECONDS = 5, 3, 64 * 1024, 10
_FILES_KEPT, _KEPT_SECONDS = 256, 3600
_CODES = SSL.X509VerificationCodes
_NO_ISSUER = (
    _CODES.ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY,
    _CODES.ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE,
)
_UNREADABLE = (ValueError, x509.InvalidVersion, x509.DuplicateExtension, x509.ExtensionNotFound)

Certificates = list[x509.Certificate]


class IssuerFetcher:
    """Completes a chain as a browser does. What it fetches must lead to a root that is trusted."""

    def __init__(
        self, policy: TlsPolicy, get: Callable[[Url, Attempt], Awaitable[HttpResponse]]
    ) -> None:
        self._policy = policy
        self._get = get
        self._files: TTLCache[tuple[str, Proxy | None, bool], asyncio.Task[Certificates]] = (
            TTLCache(_FILES_KEPT, _KEPT_SECONDS)
        )

    async def complete(self, url: Url, error: CertificateError, route: Route) -> None:
        """Fetch a chain's missing issuers. Raises FetchError if that can't help."""
        failure = bad_certificate(url, error.verify_message)
        if not (error.chain and (error.depth or error.verify_code in _NO_ISSUER)):
            raise failure
        leaf, *candidates = error.chain
        # The last that was sent comes first: its issuer is most often the one that is missing.
        waiting, asked = [], set[str]()
        with suppress(*_UNREADABLE):
            waiting = [href for one in error.chain for href in _issuer_urls(one.to_cryptography())]
        while waiting and len(asked) < _MAX_FETCHES:
            if (href := waiting.pop()) in asked:
                continue
            asked.add(href)
            try:
                fetched = await asyncio.shield(self._file(href, route))
            except TaskError as cause:
                why = f"its issuer's is missing, and could not be fetched: {cause.detail}"
                failure = bad_certificate(url, why.rstrip("."))
                failure.may_pass = isinstance(cause, FetchError) and not cause.is_unknown_name
                continue
            candidates[:0] = map(crypto.X509.from_cryptography, fetched)
            waiting += [href for one in fetched for href in _issuer_urls(one)]
            try:
                return self._policy.complete_chain(url.hostname, url.port, leaf, candidates)
            except crypto.X509StoreContextError as cause:
                failure = failure if failure.may_pass else bad_certificate(url, str(cause))
        raise failure

    def _file(self, href: str, route: Route) -> asyncio.Task[Certificates]:
        # A caller's own proxy must not answer for everyone.
        key = (href, None if route.trusted else route.proxy, route.only_allowed)
        fetch = self._files.get(key)
        if not fetch or (fetch.done() and (fetch.cancelled() or fetch.exception())):
            fetch = self._files[key] = asyncio.create_task(self._fetch(parse_url(href), route))
            fetch.add_done_callback(lambda done: done.cancelled() or done.exception())
        return fetch

    async def _fetch(self, url: Url, route: Route) -> Certificates:
        logger.debug("Fetching a missing certificate from %s", url.href)
        attempt = Attempt(
            route=route, seconds=_SECONDS, max_size=_MAX_BYTES, deadline=asyncio.timeout(_SECONDS)
        )
        try:
            async with attempt.deadline:
                response = await self._get(url, attempt)
                for _ in range(_MAX_REDIRECTS):
                    # One over TLS could need an issuer of its own, without end.
                    if is_redirect(response) and not redirect_target(response, url, 0).is_secure:
                        url = redirect_target(response, url, 0)
                        response = await self._get(url, attempt)
        except TimeoutError:
            raise timed_out(url.host, _SECONDS) from None
        if response.status == 200 and (certificates := _certificates_in(response.body)):
            return certificates
        kind = FetchError if response.status >= 500 or response.status == 429 else TaskError
        raise kind(Reason.TLS, f"{url.href} answered {response.status}, with no certificate.")


def _issuer_urls(certificate: x509.Certificate) -> list[str]:
    with suppress(*_UNREADABLE, x509.UnsupportedGeneralNameType):
        access = certificate.extensions.get_extension_for_class(x509.AuthorityInformationAccess)
        return [
            one.access_location.value
            for one in reversed(list(access.value))
            if one.access_method == AuthorityInformationAccessOID.CA_ISSUERS
            and str(one.access_location.value).lower().startswith("http://")
        ]
    return []


def _certificates_in(data: bytes) -> Certificates:
    """Return the certificates in a file that an authority serves."""
    # RFC 5280 allows DER and PKCS #7, and some authorities serve PEM.
    with suppress(*_UNREADABLE):
        return [x509.load_der_x509_certificate(data)]
    with suppress(*_UNREADABLE):
        return x509.load_pem_x509_certificates(data)
    with suppress(*_UNREADABLE, UnsupportedAlgorithm):
        return pkcs7.load_der_pkcs7_certificates(data)
    return []
