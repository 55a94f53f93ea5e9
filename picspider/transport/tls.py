"""Decides what TLS is spoken with each host: versions, ciphers, and whom to trust."""

import logging
import re
import ssl
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import TTLCache
from OpenSSL import SSL, crypto

from picspider.config import Config
from picspider.transport.tls_adapter import TlsContext

logger = logging.getLogger(__name__)

# Chromium's, which end in RSA key exchange and CBC with SHA-1, and DHE and CBC with SHA-2 besides.
_CIPHERS = (
    "ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM:ECDHE+AES:DHE+AES:kRSA+AESGCM:kRSA+AES"
    ":+SHA1:!aNULL:!aDSS:!PSK:!AESCCM:@SECLEVEL=2"
)
_TLS_13_CIPHERS = b"TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
_LEGACY_CIPHERS = "ALL:!aNULL:!eNULL:!PSK:!SRP:@SECLEVEL=0"
# No ML-KEM, whose key costs more CPU, and makes a hello that some old servers choke on.
_GROUPS = b"X25519:P-256:P-384:P-521:X448"
_HOSTS_REMEMBERED, _REMEMBERED_SECONDS = 10_000, 3600
_MAX_INTERMEDIATES = 1000


class TlsProfile(NamedTuple):
    """Says how a host's connections differ from the usual."""

    unverified: bool = False
    legacy: bool = False
    with_intermediates: bool = False  # its chain needs certificates that were fetched
    without_dhe: bool = False  # it prefers DHE, with a key too small


class TlsPolicy:
    """Gives each host its context, by the settings and by what its handshakes have shown."""

    def __init__(self, config: Config) -> None:
        self._unverified = _any_of(config.unverified_hosts if config.verify_certificates else "*")
        self._legacy = _any_of(config.legacy_tls_hosts)
        self._learned: TTLCache[tuple[str, int], TlsProfile] = TTLCache(
            _HOSTS_REMEMBERED, _REMEMBERED_SECONDS
        )
        # Loading the CA bundle takes tens of milliseconds, so hosts share a few contexts.
        self._contexts: dict[TlsProfile, TlsContext] = {}
        self._intermediates: dict[bytes, crypto.X509] = {}

    def context_for(self, hostname: str, port: int) -> TlsContext:
        """Return the TLS context that suits a host, by the settings and what was learnt of it."""
        return self._context(self._profile(hostname, port))

    def do_without_dhe(self, hostname: str, port: int) -> None:
        """Stop offering DHE ciphers to a host whose DH key is too small."""
        self._learned[hostname, port] = self._profile(hostname, port)._replace(without_dhe=True)

    def complete_chain(
        self, hostname: str, port: int, leaf: crypto.X509, candidates: list[crypto.X509]
    ) -> None:
        """Keep those that lead from the leaf to a trusted root, or raise X509StoreContextError."""
        roots = self._context(TlsProfile()).store
        intermediates = crypto.X509StoreContext(roots, leaf, candidates).get_verified_chain()[1:-1]
        if len(self._intermediates) > _MAX_INTERMEDIATES:
            self._intermediates.clear()
            self._contexts.clear()
        self._intermediates |= {one.digest("sha256"): one for one in intermediates}
        for profile, context in self._contexts.items():
            for certificate in intermediates if profile.with_intermediates else ():
                context.store.add_cert(certificate)
        profile = self._profile(hostname, port)
        self._learned[hostname, port] = profile._replace(with_intermediates=True)

    def _profile(self, hostname: str, port: int) -> TlsProfile:
        if self._learned and (learned := self._learned.get((hostname, port))):
            return learned
        name = f"[{hostname}]" if ":" in hostname else hostname.rstrip(".")
        return TlsProfile(
            unverified=bool(self._unverified.fullmatch(f"{name}:{port}")),
            legacy=bool(self._legacy.fullmatch(f"{name}:{port}")),
        )

    def _context(self, profile: TlsProfile) -> TlsContext:
        if profile not in self._contexts:
            self._contexts[profile] = self._build(profile)
        return self._contexts[profile]

    def _build(self, profile: TlsProfile) -> TlsContext:
        settings = SSL.Context(SSL.TLS_CLIENT_METHOD)
        settings.set_min_proto_version(SSL.TLS1_VERSION if profile.legacy else SSL.TLS1_2_VERSION)
        ciphers = _LEGACY_CIPHERS if profile.legacy else _CIPHERS
        settings.set_cipher_list(f"{ciphers}{':!DHE' * profile.without_dhe}".encode())
        settings.set_tls13_ciphersuites(_TLS_13_CIPHERS)
        # Browsers connect to a server that lacks RFC 5746, and work round the same bugs.
        settings.set_options(SSL.OP_ALL | SSL.OP_NO_COMPRESSION | SSL.OP_LEGACY_SERVER_CONNECT)
        settings.set_alpn_protos([b"http/1.1"])
        if not profile.unverified:
            _load_authorities(settings)
        context = TlsContext(settings, verifies=not profile.unverified, groups=_GROUPS)
        # With PARTIAL_CHAIN all that is in the store is an anchor, and without it only roots are.
        if profile.with_intermediates:
            for certificate in self._intermediates.values():
                context.store.add_cert(certificate)
        else:
            context.store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)
        return context


def _load_authorities(settings: SSL.Context) -> None:
    """Load the authorities that Python trusts, which SSL_CERT_FILE and SSL_CERT_DIR replace."""
    paths = ssl.get_default_verify_paths()
    if paths.capath:
        settings.load_verify_locations(None, paths.capath)
    try:
        if paths.cafile:
            settings.load_verify_locations(paths.cafile)
    except SSL.Error:
        logger.warning("%s is not a file of PEM certificates; check SSL_CERT_FILE.", paths.cafile)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for `host:port`. A host that is given with no port stands for all."""
    choices = "|".join(re.escape(pattern).replace(r"\*", ".*") for pattern in patterns)
    return re.compile(rf"(?:{choices or '(?!)'})(?::\d+)?")
