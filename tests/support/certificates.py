"""Certificates with what trustme leaves out: "CA Issuers" addresses, and faults."""

import base64
import io
import ipaddress
import socket
import ssl
import tempfile
import uuid
import warnings
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import AuthorityInformationAccessOID, ExtendedKeyUsageOID, NameOID
from OpenSSL import SSL

# RFC 2409's second group, of 1,024 bits.
_SMALL_PRIME = """
    FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74020BBEA63B139B22514A08798E3404DD
    EF9519B3CD3A431B302B0A6DF25F14374FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7ED
    EE386BFB5A899FA5AE9F24117C4B1FE649286651ECE65381FFFFFFFFFFFFFFFF"""


@cache
def rsa_key(bits=2048):
    return rsa.generate_private_key(65537, bits)


class Certified(NamedTuple):
    certificate: x509.Certificate
    key: object

    @classmethod
    def of(cls, authority):
        key = forms.load_pem_private_key(authority.private_key_pem.bytes(), None)
        return cls(x509.load_pem_x509_certificate(authority.cert_pem.bytes()), key)

    @property
    def der(self):
        return self.certificate.public_bytes(forms.Encoding.DER)

    @property
    def pem(self):
        return self.certificate.public_bytes(forms.Encoding.PEM)


def issue(issuer, *hosts, ca=False, subject=None, key=None, issuers=(), days=30, extensions=()):
    """With no issuer it signs itself. `issuers` are its "CA Issuers" addresses."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    name = subject or x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, uuid.uuid4().hex)])
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder(
            issuer.certificate.subject if issuer else name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(30),
            now + timedelta(days),
        )
    ).add_extension(x509.BasicConstraints(ca, None), critical=True)
    added = list(extensions)
    if hosts:
        added.append(x509.SubjectAlternativeName(map(_general_name, hosts)))
    if issuers:
        method = AuthorityInformationAccessOID.CA_ISSUERS
        places = map(x509.UniformResourceIdentifier, issuers)
        added.append(
            x509.AuthorityInformationAccess(x509.AccessDescription(method, one) for one in places)
        )
    if not any(isinstance(one, x509.ExtendedKeyUsage) for one in added):
        added.append(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]))
    for extension in added:
        builder = builder.add_extension(extension, critical=False)
    return Certified(builder.sign(issuer.key if issuer else key, hashes.SHA256()), key)


def server_context(leaf, *others, ciphers="DEFAULT", version=None):
    """It sends these certificates, in this order."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers(f"{ciphers}:@SECLEVEL=0")
    if version:
        with warnings.catch_warnings(action="ignore"):
            context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
    key = leaf.key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    )
    with tempfile.NamedTemporaryFile() as file:
        file.write(key + b"".join(one.pem for one in (leaf, *others)))
        file.flush()
        context.load_cert_chain(file.name)
    return context


class SmallDheContext:
    """A server that prefers DHE, with a key of 1,024 bits. Not every Python's OpenSSL has DHE."""

    def __init__(self, leaf, ciphers):
        self._context = context = SSL.Context(SSL.TLS_SERVER_METHOD)
        context.set_max_proto_version(SSL.TLS1_2_VERSION)
        context.set_options(SSL.OP_CIPHER_SERVER_PREFERENCE)
        context.set_cipher_list(f"{ciphers}:@SECLEVEL=0".encode())
        context.use_certificate(leaf.certificate)
        context.use_privatekey(leaf.key)
        group = base64.encodebytes(bytes.fromhex(f"308187 028181 00 {_SMALL_PRIME} 020102"))
        with tempfile.NamedTemporaryFile() as file:
            file.write(b"-----BEGIN DH PARAMETERS-----\n%s-----END DH PARAMETERS-----\n" % group)
            file.flush()
            context.load_tmp_dh(file.name)

    @contextmanager
    def wrap_socket(self, plain, server_side):
        connection = SSL.Connection(self._context, plain)
        connection.set_accept_state()
        connection._decref_socketios = lambda: None
        connection.makefile = lambda *_: io.BufferedReader(socket.SocketIO(connection, "rb"))
        with suppress(SSL.Error):
            yield connection


def _general_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
