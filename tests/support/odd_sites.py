"""The table of misbehaving servers that Chromium and picspider are both run against."""

import base64
import gzip
import ssl
import time
import uuid
import zlib
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import quote_from_bytes

import brotli
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509.oid import ExtendedKeyUsageOID

from picspider.transport.compression import zstd
from tests.support.certificates import Certified, SmallDheContext, issue, rsa_key, server_context
from tests.support.pictures import JPEG
from tests.support.processes import FORBIDDEN
from tests.support.site import raw, redirect, reply

OK, CLOSE = b"HTTP/1.1 200 OK", b"Connection: close"
LENGTH, CHUNKED = b"Content-Length: %d" % len(JPEG), b"Transfer-Encoding: chunked"
GZIP, HOME = gzip.compress(JPEG), "127.0.0.1"


class Case(NamedTuple):
    url: str
    refusal: str | None = None  # picspider's reason, where it does not store the picture
    differs: bool = False  # Chromium shows it all the same; docs/fetching.md says why
    is_named: bool = False  # only the tests' own DNS server knows its host
    is_about_tls: bool = False


def message(*lines, body=JPEG, end=b"\r\n"):
    return end.join([*lines, b"", body])


def sends(*lines, **options):
    return raw(message(*lines, **options))


def chunks(size=b"%x", end=b"\r\n", last=b"0\r\n\r\n", data=JPEG):
    return b"".join(size % len(part) + end + part + end for part in (data[:700], data[700:])) + last


def encoded(body, *names):
    return reply(body, headers=[("Content-Encoding", name) for name in names])


def in_pieces(data, size):
    def behave(handler):
        for start in range(0, 120, size):
            handler.wfile.write(data[start : start + size])
            time.sleep(0.002)
        raw(data[120:])(handler)

    return behave


def left_open(data):
    return lambda handler: handler.wfile.write(data)


def only_if(header, text, otherwise):
    return lambda handler: (reply(JPEG) if text in handler.headers.get(header, "") else otherwise)(
        handler
    )


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


STATUS_LINES = {
    "no reason phrase": sends(b"HTTP/1.1 200", LENGTH),
    "no status code": sends(b"HTTP/1.1", LENGTH),
    "a word for a status code": sends(b"HTTP/1.1 OK", LENGTH),
    "no space after the code": sends(b"HTTP/1.1 200OK", LENGTH),
    "two spaces before the code": sends(b"HTTP/1.1  200 OK", LENGTH),
    "a reason in Latin-1": sends(b"HTTP/1.1 200 Tr\xe8s bien", LENGTH),
    "the protocol in lower case": sends(b"http/1.1 200 OK", LENGTH),
    "HTTP/1.0": sends(b"HTTP/1.0 200 OK"),
    "HTTP/1.2": sends(b"HTTP/1.2 200 OK", LENGTH),
    "HTTP/2 in text": sends(b"HTTP/2 200", LENGTH),
    "HTTP/2.0 in text": sends(b"HTTP/2.0 200 OK", CHUNKED, body=chunks()),
    "no version": sends(b"HTTP 200 OK", LENGTH),
    "a line break before it": sends(b"\r\n" + OK, LENGTH),
    "a byte-order mark before it": sends(b"\xef\xbb\xbf" + OK, LENGTH),
    "203": reply(JPEG, 203),
    "299": sends(b"HTTP/1.1 299 Fine", LENGTH),
    "an unasked 206 of the whole": reply(JPEG, 206, {"Content-Range": f"bytes 0-{len(JPEG) - 1}/{len(JPEG)}"}),
    "an unasked 100": sends(b"HTTP/1.1 100 Continue\r\n\r\n" + OK, LENGTH),
    "103 and then an odd head": sends(b"HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n" + OK, b"no colon", LENGTH),
    "an odd 102, twice": sends(b"HTTP/1.1 102\r\nno colon\r\n\r\n" * 2 + OK, LENGTH),
}  # fmt: skip

HEADER_SYNTAX = {
    "bare line feeds": sends(OK, LENGTH, end=b"\n"),
    "mixed line ends": raw(OK + b"\nA: b\r\n" + LENGTH + b"\n\r\n" + JPEG),
    "a bare carriage return": sends(OK, b"A: b\rC: d", LENGTH),
    "a line with no colon": sends(OK, b"no colon", LENGTH),
    "an empty name": sends(OK, b": value", LENGTH),
    "a space in a name": sends(OK, b"Odd Name: 1", LENGTH),
    "a space before the colon": left_open(message(OK, LENGTH.replace(b":", b" :"))),
    "a name that is not ASCII": sends(OK, b"Gr\xf6\xdfe: 1", LENGTH),
    "a folded value": sends(OK, b"A: b\r\n\tc", LENGTH),
    "a first line that is indented": sends(OK, b" A: b", LENGTH),
    "control characters in a value": sends(OK, b"A: b\x01\x7f\x0bc", LENGTH),
    "a value in GBK": sends(OK, b"Content-Disposition: inline; filename=\xcd\xbc.jpg", LENGTH),
    "an empty value": sends(OK, b"Content-Type:", LENGTH),
    "two content types": sends(OK, b"Content-Type: image/png", b"Content-Type: image/jpeg", LENGTH),
    "a header of 200 KB": sends(OK, b"A: " + b"x" * 200_000, LENGTH),
    "2,000 headers": sends(OK, *(b"H%d: v" % number for number in range(2000)), LENGTH),
    "a broken cookie": sends(OK, b'Set-Cookie: a b="c; =; Expires=never', LENGTH),
    "an unasked offer of HTTP/2": sends(OK, b"Upgrade: h2,h2c", b"Connection: Upgrade", LENGTH),
    "a head that comes three bytes at a time": in_pieces(message(OK, b"no colon", LENGTH), 3),
}

FRAMING = {
    "no length": sends(OK, CLOSE),
    "no length, and keep-alive": sends(OK, b"Connection: keep-alive"),
    "an empty length": sends(OK, b"Content-Length:"),
    "a negative length": sends(OK, b"Content-Length: -1"),
    "a length with a plus": sends(OK, b"Content-Length: +5"),
    "a length with a unit": sends(OK, LENGTH + b" bytes"),
    "a length past 64 bits": sends(OK, b"Content-Length: " + b"9" * 30),
    "a length with zeros and spaces": left_open(message(OK, b"Content-Length:  00%d \t" % len(JPEG))),
    "one length twice": left_open(message(OK, LENGTH, LENGTH)),
    "one length twice on a line": left_open(message(OK, LENGTH + b", %d" % len(JPEG))),
    "bytes beyond the length": sends(OK, LENGTH, body=JPEG + b"<!-- 0.02 s -->"),
    "a second response beyond the length": sends(OK, LENGTH, body=JPEG + message(OK, b"Content-Length: 2", body=b"no")),
    "a length and chunks": sends(OK, LENGTH, CHUNKED, body=chunks()),
    "chunks and a wrong length": sends(OK, CHUNKED, b"Content-Length: 5", body=chunks()),
    "chunks and two lengths": sends(OK, CHUNKED, LENGTH, b"Content-Length: 5", body=chunks()),
    "Chunked": sends(OK, b"transfer-encoding: Chunked", body=chunks(b"%X")),
    "chunked twice": sends(OK, CHUNKED, CHUNKED, body=chunks()),
    "chunked, and then another coding": sends(OK, CHUNKED + b", identity", body=chunks()),
    "an unknown transfer coding": left_open(message(OK, b"Transfer-Encoding: binary", LENGTH)),
    "HTTP/1.0 that says chunked and is not": sends(b"HTTP/1.0 200 OK", CHUNKED),
    "HTTP/1.0 that is chunked": sends(b"HTTP/1.0 200 OK", CHUNKED, body=chunks()),
    "chunk extensions": sends(OK, CHUNKED, body=chunks(b"%x;a=b")),
    "chunk extensions that are no tokens": sends(OK, CHUNKED, body=chunks(b'%x; a = "b c" ;')),
    "spaces after a chunk's size": sends(OK, CHUNKED, body=chunks(b"%x   ")),
    "zeros before a chunk's size": sends(OK, CHUNKED, body=chunks(b"%020x")),
    "chunks with bare line feeds": sends(OK, CHUNKED, body=chunks(end=b"\n", last=b"0\n\n")),
    "trailers": sends(OK, CHUNKED, body=chunks(last=b"0\r\nA: b\r\n\r\n")),
    "trailers that are no headers": sends(OK, CHUNKED, body=chunks(last=b"0\r\nno colon\r\n\r\n")),
    "bytes beyond the last chunk": sends(OK, CHUNKED, body=chunks() + b"<!-- 0.02 s -->"),
}  # fmt: skip

ENCODINGS = {
    "gzip": encoded(GZIP, "gzip"),
    "x-gzip": encoded(GZIP, "X-Gzip"),
    "deflate": encoded(zlib.compress(JPEG), "deflate"),
    "deflate with no header": encoded(raw_deflate(JPEG), "deflate"),
    "br": encoded(brotli.compress(JPEG), "br"),
    "br and then a line break": encoded(brotli.compress(JPEG) + b"\r\n", "br"),
    "zstd": encoded(zstd.compress(JPEG), "zstd"),
    "zstd in two frames": encoded(zstd.compress(JPEG[:700]) + zstd.compress(JPEG[700:]), "zstd"),
    "gzip, br": encoded(brotli.compress(GZIP), "gzip, br"),
    "gzip twice, on two lines": encoded(gzip.compress(GZIP), "gzip", "gzip"),
    "gzip once, said twice": encoded(GZIP, "gzip", "gzip"),
    "gzip in two members": encoded(gzip.compress(JPEG[:700]) + gzip.compress(JPEG[700:]), "gzip"),
    "gzip with no checksum": encoded(GZIP[:-8], "gzip"),
    "gzip with a wrong checksum": encoded(GZIP[:-8] + bytes(8), "gzip"),
    "gzip and then text": encoded(GZIP + b"<!-- 0.02 s -->", "gzip"),
    "deflate with no checksum": encoded(zlib.compress(JPEG)[:-4], "deflate"),
    "gzip in chunks": sends(OK, CHUNKED, b"Content-Encoding: gzip", body=chunks(data=GZIP)),
    "gzip with the length that it had before": sends(OK, LENGTH, b"Content-Encoding: gzip", body=GZIP),
    "identity": encoded(JPEG, "identity"),
    "a charset for an encoding": encoded(JPEG, "UTF-8"),
    "an empty encoding": encoded(JPEG, ""),
    "gzip beside an unknown encoding": encoded(JPEG, "gzip, aws-chunked"),
    "HTML unless pictures are accepted": only_if("Accept", "image/*", reply("<html>Look")),
    "a picture that is called HTML": reply(JPEG, headers={"Content-Type": "text/html"}),
    "an attachment": reply(JPEG, headers={"Content-Disposition": "attachment"}),
}  # fmt: skip

REDIRECTS = {
    **{f"a {status}": redirect("/a.jpg", status) for status in (301, 302, 303, 307, 308)},
    "a relative Location": redirect("../x/./../a.jpg"),
    "a Location with spaces": redirect("  /a b.jpg?c d "),
    "a Location with backslashes": redirect("\\x\\a.jpg"),
    "a Location in UTF-8": redirect("/图.jpg".encode().decode("latin-1")),
    "a Location in Latin-1": redirect("/é.jpg"),
    "a Location with a fragment and a stray %": redirect("/100%.jpg#top"),
    "a Location of 12 KB": redirect("/a.jpg?" + "x" * 12_000),
    "a Location of 40 KB": redirect("/a.jpg?" + "x" * 40_000),
    "a Location with no scheme": lambda handler: redirect(f"//{handler.server.host}/a")(handler),
    "a Location in upper case, with one slash too many": lambda handler: redirect(handler.server.url().upper().replace("//", "///"))(handler),
    "a Location with only a query": lambda handler: (reply(JPEG) if "?" in handler.path else redirect("?again"))(handler),
    "one Location twice": sends(b"HTTP/1.1 302 Found", b"Location: /a.jpg", b"Location: /a.jpg", body=b""),
    "a redirect whose body never comes": left_open(message(b"HTTP/1.1 302 Found", b"Location: /a.jpg", CLOSE, LENGTH, body=b"")),
    "a redirect whose body is not gzip": sends(b"HTTP/1.1 302 Found", b"Location: /a.jpg", b"Content-Encoding: gzip", LENGTH),
    "a redirect with broken chunks": sends(b"HTTP/1.1 302 Found", b"Location: /a.jpg", CHUNKED, body=b"Moved\r\n"),
    "a redirect whose head has no end": raw(b"HTTP/1.1 302 Found\r\nLocation: /a.jpg\r\n"),
    "a redirect to itself that sets a cookie": only_if("Cookie", "pass=1", redirect("#", headers={"Set-Cookie": "pass=1"})),
    "a cookie that is not a token": only_if("Cookie", "a[b]={c d}", redirect("#", headers={"Set-Cookie": "a[b]={c d}; Odd"})),
    "a Location on a 200": reply(JPEG, headers={"Location": "/elsewhere"}),
}  # fmt: skip

# With picspider's reason. Chromium shows no whole picture either.
BROKEN = {
    "two lengths": (sends(OK, LENGTH, b"Content-Length: 5"), "bad_response"),
    "a length that is too long": (sends(OK, LENGTH + b"0"), "cut_off"),
    "no last chunk": (sends(OK, CHUNKED, body=chunks(last=b"")), "cut_off"),
    "a chunk's size with 0x": (sends(OK, CHUNKED, body=chunks(b"0x%x")), "bad_response"),
    "chunked that is not": (left_open(message(OK, CHUNKED)), "bad_response"),
    "gzip that is not": (encoded(JPEG, "gzip"), "bad_response"),
    "gzip that is not declared": (reply(GZIP), "not_a_picture"),
    "a head of 300 KB": (sends(OK, b"A: " + b"x" * 300_000, LENGTH), "bad_response"),
    "no head": (raw(JPEG), "bad_response"),
    "204": (sends(b"HTTP/1.1 204 No Content", LENGTH), "not_a_picture"),
    "a redirect loop": (redirect("#"), "too_many_redirects"),
    "a redirect to data:": (redirect("data:image/jpeg;base64," + base64.b64encode(JPEG).decode()), "address_refused"),
}  # fmt: skip

# With picspider's reason. Chromium shows these.
REFUSED = {
    "a picture with a 404": (reply(JPEG, 404), "status"),
    "a picture with a 302 and no Location": (reply(JPEG, 302), "status"),
    "a picture that stops early": (reply(JPEG[:-300]), "damaged"),
    "an SVG drawing": (reply('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>', headers={"Content-Type": "image/svg+xml"}), "not_a_picture"),
}  # fmt: skip


def wire_cases(site):
    """What a server can get wrong once it is connected."""
    table = STATUS_LINES | HEADER_SYNTAX | FRAMING | ENCODINGS | REDIRECTS
    rows = {name: (behaviour, None) for name, behaviour in table.items()} | BROKEN | REFUSED
    return {
        name: Case(site.serve(f"/case/{number}", behaviour), refusal, name in REFUSED)
        for number, (name, (behaviour, refusal)) in enumerate(rows.items())
    }


def address_cases(make_site, nameserver):
    site, six = make_site(), make_site("::1")
    names = ["my_shop.web.test", "-a-.web.test", "xn--bcher-kva.web.test", "xn--fa-hia.web.test"]
    nameserver.names |= {name: [HOME] for name in (*names, "plain.web.test")}
    login = "Basic " + base64.b64encode(b"me:a@b").decode()
    site.serve(
        "/login", only_if("Authorization", login, reply("", 401, {"WWW-Authenticate": "Basic"}))
    )
    hosts = {
        "a name with an underscore": "my_shop.web.test",
        "a name with hyphens at its ends": "-a-.web.test",
        "a name in Unicode": "Bücher.web.test",
        "a name with a sharp s": "faß.web.test",
        "a name in upper case, with a final dot": "PLAIN.Web.Test.",
        "a name with escapes and a wide dot": "pl%61in。web.test",
        "an address as one number": "2130706433",
        "an address in hexadecimal, with parts left out": "0x7f.1",
        "a dead IPv6 address first": "both.localhost",
    }
    digits = base64.b64encode(JPEG + b"\0" * (len(JPEG) % 3 == 0)).decode()
    assert base64.b64decode(digits) == JPEG
    return {
        **{name: Case(f"http://{host}:{site.port}/", is_named=True) for name, host in hosts.items()},
        "an IPv6 address": Case(six.url(), is_named=True),
        "a dead IPv4 address": Case(f"http://both.localhost:{six.port}/", is_named=True),
        "a URL with tabs, backslashes and spaces": Case(f" http:\\\\{site.host}\\a\t b.jpg\n"),
        "a redirect with a login": Case(site.serve("/to-login", redirect(f"http://me:a%40b@{site.host}/login"))),
        "data:": Case(f"data:image/jpeg;base64,{digits}"),
        "data: with spaces and no padding": Case(f"DATA:image/png; Base64,{digits[:70]}\n %0A{digits[70:].rstrip('=')}"),
        "data: with escapes": Case(f"data:image/jpeg,{quote_from_bytes(JPEG)}#top"),
        "data: with no picture type": Case(f"data:application/octet-stream;base64,{digits}"),
        "data: that is not base64": Case(f"data:image/jpeg;base64,{digits[:70]}!{digits[70:]}", "bad_url"),
        "a private address": Case(make_site(FORBIDDEN).url(), "address_refused", differs=True),
    }  # fmt: skip


def tls_cases(make_site, nameserver, authority):
    root, files = Certified.of(authority), make_site()
    nameserver.names |= {name: [HOME] for name in ("my_shop.web.test", "a.my_shop.web.test")}

    def serving(leaf, *others, refusal=None, host=None, change=None, **options):
        site = make_site(tls=server_context(leaf, *others, **options))
        if change:
            change(site.tls)
        url = site.url().replace(HOME, host or HOME)
        return Case(url, refusal, is_named=bool(host))

    def published(issuer, form=lambda one: one.der):
        return [files.serve(f"/{uuid.uuid4()}.crt", form(issuer))]

    def missing(form=lambda one: one.der, *, under=root, refusal=None, **traits):
        issuer = issue(under, **{"ca": True} | traits)
        return serving(issue(issuer, HOME, issuers=published(issuer, form)), refusal=refusal)

    def old(ciphers, version="TLSv1_2", **options):
        return serving(
            issue(root, HOME, key=rsa_key()), ciphers=ciphers, version=version, **options
        )

    def small_dhe(others="", refusal=None):
        tls = SmallDheContext(issue(root, HOME, key=rsa_key()), f"DHE-RSA-AES128-SHA{others}")
        return Case(make_site(tls=tls).url(), refusal)

    def as_pkcs7(issuer):
        return pkcs7.serialize_certificates([root.certificate, issuer.certificate], Encoding.DER)

    def asks_for_certificate(context):
        context.verify_mode = ssl.CERT_OPTIONAL

    upper = issue(root, ca=True)
    lower = issue(upper, ca=True)
    high, far = issue(root, ca=True), issue(root, ca=True)
    low = issue(high, ca=True, issuers=published(high))
    near = issue(far, ca=True, issuers=published(far))
    renewed = issue(root, ca=True)
    expired = issue(root, ca=True, subject=renewed.certificate.subject, key=renewed.key, days=-1)
    stranger = issue(None, ca=True)
    crossed = issue(stranger, ca=True, subject=root.certificate.subject, key=root.key, days=-1)
    wildcard = issue(root, "*.web.test")
    second = issue(root, ca=True)
    only_others = x509.NameConstraints([x509.IPAddress(ip_network("127.0.0.64/26"))], None)
    for_clients = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    return {
        "a whole chain": serving(issue(lower, HOME), lower, upper),
        "a chain in the wrong order, with its root and a stranger": serving(issue(lower, HOME), root, upper, stranger, lower),
        "an expired cross-signature on the root": serving(issue(upper, HOME), upper, crossed),
        "a missing intermediate": missing(),
        "a missing intermediate, served as PEM": missing(lambda one: one.pem),
        "a missing intermediate, served as PKCS #7": missing(as_pkcs7),
        "a missing intermediate, behind a redirect": missing(lambda one: redirect(*published(one))),
        "two missing intermediates": serving(issue(low, HOME, issuers=published(low))),
        "the upper of two intermediates missing": serving(issue(near, HOME), near),
        "a dead issuer's address, and a live one": serving(issue(second, HOME, issuers=["ldap://a.test/x", *published(second, lambda _: reply(status=404)), *published(second)])),
        "an expired intermediate, whose successor is served": serving(issue(renewed, HOME, issuers=published(renewed)), expired),
        "an underscore under a wildcard": serving(wildcard, host="my_shop.web.test"),
        "a final dot under a wildcard": serving(wildcard, host="my_shop.web.test."),
        "only RSA key exchange": old("AES128-GCM-SHA256"),
        "only RSA key exchange, with CBC and SHA-1": old("AES256-SHA"),
        "only CBC with SHA-1": old("ECDHE-RSA-AES128-SHA"),
        "only ChaCha20": old("ECDHE-RSA-CHACHA20-POLY1305"),
        "only CBC with SHA-2": old("ECDHE-RSA-AES128-SHA256"),
        "a small DHE key before all else": small_dhe(":AES128-SHA"),
        "only P-384": serving(issue(root, HOME), change=lambda tls: tls.set_ecdh_curve("secp384r1")),
        "a request for the client's certificate": serving(issue(root, HOME), change=asks_for_certificate),
        "a key of 1,024 bits": serving(issue(root, HOME, key=rsa_key(1024)), refusal="tls")._replace(differs=True),
        "only TLS 1.0": old("DEFAULT", "TLSv1", refusal="tls"),
        "only TLS 1.1": old("DEFAULT", "TLSv1_1", refusal="tls"),
        "only a small DHE key": small_dhe(refusal="tls"),
        "no encryption": old("NULL-SHA256", refusal="tls"),
        "a certificate that signs itself": serving(issue(None, HOME), refusal="tls"),
        "an expired certificate": serving(issue(root, HOME, days=-1), refusal="tls"),
        "another address's certificate": serving(issue(root, "127.0.0.2"), refusal="tls"),
        "a client's certificate": serving(issue(root, HOME, extensions=[for_clients]), refusal="tls"),
        "two labels under a wildcard": serving(wildcard, host="a.my_shop.web.test", refusal="tls"),
        "an underscore under another's wildcard": serving(issue(root, "*.other.test"), host="my_shop.web.test", refusal="tls"),
        "an underscore under an expired wildcard": serving(issue(root, "*.web.test", days=-1), host="my_shop.web.test", refusal="tls"),
        "an underscore under a stranger's wildcard": serving(issue(stranger, "*.web.test"), stranger, host="my_shop.web.test", refusal="tls"),
        "a missing intermediate with no address": serving(issue(issue(root, ca=True), HOME), refusal="tls"),
        "a missing issuer that is a strange root": missing(under=None, refusal="tls"),
        "a missing issuer under a strange root": missing(under=stranger, refusal="tls"),
        "a missing issuer that is no authority": missing(ca=False, refusal="tls"),
        "a missing issuer that has expired": missing(days=-1, refusal="tls"),
        "a missing issuer for other addresses only": missing(extensions=[only_others], refusal="tls"),
        "a missing issuer for clients only": missing(extensions=[for_clients], refusal="tls"),
        "a missing issuer that is served as HTML": missing(lambda _: "<html>", refusal="tls"),
    }  # fmt: skip
