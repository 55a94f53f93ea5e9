"""Puts pyOpenSSL behind the part of the `ssl` module's interface that event loops use.

`ssl` has the OpenSSL that Python was built with. That is often 3.0, whose handshake costs several
times that of the current one, which the `cryptography` wheel brings. Nor does `ssl` show the
certificates of a handshake that failed.
"""

import ipaddress
import ssl
from contextlib import suppress
from typing import Any, Self

from cryptography import x509
from cryptography.hazmat.bindings.openssl.binding import Binding
from OpenSSL import SSL, crypto

# For three calls that pyOpenSSL does not wrap.
_LIB: Any = Binding.lib
_FFI: Any = Binding.ffi

_RECORD_BYTES = 16 * 1024
_READ_BYTES = 64 * 1024
_CODES = SSL.X509VerificationCodes


class CertificateError(ssl.SSLCertVerificationError):
    """A certificate did not verify. The error has the chain that the server sent."""

    def __init__(self, code: int, depth: int, chain: list[crypto.X509]) -> None:
        message = _FFI.string(_LIB.X509_verify_cert_error_string(code)).decode()
        super().__init__(ssl.SSL_ERROR_SSL, message)
        self.verify_code, self.verify_message = code, message
        self.depth = depth  # 0 is the site's own certificate
        self.chain = chain


class TlsContext(ssl.SSLContext):
    """Passes for an `ssl.SSLContext`, none of whose own settings count."""

    def __new__(cls, *_: object, **__: object) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, context: SSL.Context, *, verifies: bool, groups: bytes) -> None:
        context.set_verify(SSL.VERIFY_PEER if verifies else SSL.VERIFY_NONE, _judge_certificate)
        _require(_LIB.SSL_CTX_set1_curves_list(context._context, groups))
        context.set_mode(SSL.MODE_RELEASE_BUFFERS)
        self._context = context

    @property
    def store(self) -> crypto.X509Store:
        store = self._context.get_cert_store()
        assert store
        return store

    def wrap_bio(  # type: ignore[override]
        self,
        incoming: ssl.MemoryBIO,
        outgoing: ssl.MemoryBIO,
        server_side: bool = False,
        server_hostname: str | None = None,
    ) -> "TlsObject":
        """Return a client's connection that checks the host's name, as `ssl.SSLContext` does."""
        connection = SSL.Connection(self._context)
        _expect_host(connection, (server_hostname or "").rstrip("."))
        connection.set_connect_state()
        return TlsObject(connection, incoming, outgoing)


class TlsObject:
    """Speaks one connection's TLS, in place of an `ssl.SSLObject`."""

    def __init__(
        self, connection: SSL.Connection, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO
    ) -> None:
        self._connection = connection
        self._incoming = incoming
        self._outgoing = outgoing
        self._plain = b""  # decrypted, and not yet read
        self._is_closed = False
        self._error: ssl.SSLError | None = None

    def do_handshake(self) -> None:
        """Take the handshake as far as the received bytes allow. Raises the `ssl` errors."""
        self._feed()
        try:
            self._connection.do_handshake()
        except SSL.WantReadError:
            raise ssl.SSLWantReadError from None
        except SSL.Error as error:
            if "certificate verify failed" in str(error):
                raise CertificateError(*self._connection.get_app_data()) from None
            raise _as_ssl_error(error) from None
        finally:
            self._flush()

    def read(self, size: int = 1024, buffer: memoryview | None = None) -> bytes | int:
        """Return some decrypted bytes, or put them in `buffer` and return their number."""
        if not self._plain:
            self._decrypt()
        if not self._plain and not self._is_closed:
            raise self._error or ssl.SSLWantReadError
        data, self._plain = self._plain[:size], self._plain[size:]
        if buffer is None:
            return data
        buffer[: len(data)] = data
        return len(data)

    def pending(self) -> int:
        """Return how many bytes can be read now. The stream's end counts as one."""
        # uvloop reads on only while something is pending, and must come to the end too.
        return len(self._plain) or self._is_closed

    def write(self, data: bytes) -> int:
        """Encrypt some bytes, and return how many were taken."""
        try:
            return self._connection.send(data)
        except SSL.WantReadError:
            raise ssl.SSLWantReadError from None
        except SSL.Error as error:
            raise _as_ssl_error(error) from None
        finally:
            self._flush()

    def unwrap(self) -> None:
        """Say goodbye, without waiting for the server's."""
        with suppress(SSL.Error):
            self._connection.shutdown()
        self._flush()

    def getpeercert(self) -> None:
        """Return nothing."""
        # Event loops ask for this and the next two, and only pass them on.

    cipher = compression = getpeercert

    def _decrypt(self) -> None:
        """Decrypt all that has come."""
        # The event loop can't see what waits inside the connection.
        records = []
        try:
            while not (self._is_closed or self._error):
                # A little at a time, since the connection's buffer never shrinks again.
                has_more = self._feed(_RECORD_BYTES)
                try:
                    records.append(self._connection.recv(_RECORD_BYTES))
                except SSL.WantReadError:
                    if not has_more:
                        break
        except SSL.ZeroReturnError:
            self._is_closed = True
        except SSL.Error as error:
            self._error = _as_ssl_error(error)
        self._plain = b"".join(records)
        self._flush()  # A server may ask for new keys.

    def _feed(self, most: int = -1) -> bool:
        """Pass some received bytes to OpenSSL, and return whether more are waiting."""
        if data := self._incoming.read(most):
            self._connection.bio_write(data)
        return self._incoming.pending > 0

    def _flush(self) -> None:
        with suppress(SSL.WantReadError):
            while True:
                self._outgoing.write(data := self._connection.bio_read(_READ_BYTES))
                if len(data) < _READ_BYTES:
                    return


def _expect_host(connection: SSL.Connection, hostname: str) -> None:
    # OpenSSL would check no name at all for the first, and take any subdomain for the second.
    _require(hostname and not hostname.startswith("."))
    parameters = _LIB.SSL_get0_param(connection._ssl)
    if ":" in hostname or hostname.replace(".", "").isdigit():
        address = ipaddress.ip_address(hostname).packed
        _require(_LIB.X509_VERIFY_PARAM_set1_ip(parameters, address, len(address)))
    else:
        name = hostname.encode()
        _LIB.X509_VERIFY_PARAM_set_hostflags(parameters, _LIB.X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS)
        _require(_LIB.X509_VERIFY_PARAM_set1_host(parameters, name, len(name)))
        connection.set_tlsext_host_name(name)


def _judge_certificate(
    connection: SSL.Connection, certificate: crypto.X509, code: int, depth: int, is_good: int
) -> bool:
    if is_good:
        return True
    if code == _CODES.ERR_HOSTNAME_MISMATCH and _is_under_wildcard(connection, certificate):
        return True
    connection.set_app_data((code, depth, connection.get_peer_cert_chain() or []))
    return False


def _is_under_wildcard(connection: SSL.Connection, certificate: crypto.X509) -> bool:
    """Return whether a wildcard in a certificate covers a name that has an underscore."""
    # OpenSSL's `*` does not stand for a label with an underscore, and a browser's does.
    label, _, parent = (connection.get_servername() or b"").decode().partition(".")
    if "_" in label and "." in parent:
        with suppress(x509.ExtensionNotFound, x509.DuplicateExtension, ValueError):
            extensions = certificate.to_cryptography().extensions
            names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            return f"*.{parent}" in map(str.lower, names.get_values_for_type(x509.DNSName))
    return False


def _require(success: object) -> None:
    if not success:
        _LIB.ERR_clear_error()
        raise ssl.SSLError(ssl.SSL_ERROR_SSL, "OpenSSL refused a setting, or the host's name")


def _as_ssl_error(error: SSL.Error) -> ssl.SSLError:
    return ssl.SSLError(ssl.SSL_ERROR_SSL, str(error))
