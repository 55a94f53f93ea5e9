"""Pictures of every format, depth, colour tag, transparency and orientation, made on the spot."""

import base64
import io
import struct
import subprocess
import tempfile
import zlib
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import imagecodecs
import numpy
import pillow_heif
from PIL import Image, ImageCms
from playwright.sync_api import sync_playwright

from picspider.transport.browser.chromium import find_program
from tests.support.pictures import png_chunk, saved

PATCH = 16
# Three by four patches, all different, so that any turn or mirroring shows.
COLOURS = numpy.array(
    [
        [(140, 90, 70), (200, 60, 50), (55, 55, 55), (204, 204, 204)],
        [(60, 150, 90), (70, 90, 190), (16, 16, 16), (128, 128, 128)],
        [(170, 160, 60), (100, 110, 120), (255, 255, 255), (0, 0, 0)],
    ],
    numpy.uint8,
)
RGB = COLOURS.repeat(PATCH, 0).repeat(PATCH, 1)
GREY = RGB[..., 0].copy()
ALPHA = numpy.array([[255, 128, 0, 200]] * 3, numpy.uint8).repeat(PATCH, 0).repeat(PATCH, 1)
RGBA, GREY_ALPHA = numpy.dstack([RGB, ALPHA]), numpy.dstack([GREY, ALPHA])
HEIGHT, WIDTH = GREY.shape

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
_WHITE = (0.3127, 0.3290)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
WIDE = imagecodecs.cms_profile("adobergb")
LINEAR_GREY = imagecodecs.cms_profile("gray", gamma=1.0)

_DRAW = """async source => {
    const image = new Image();
    image.src = source;
    try { await image.decode(); } catch { return null; }
    const canvas = document.createElement("canvas");
    [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
    const context = canvas.getContext("2d");
    context.fillStyle = "white";
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(image, 0, 0);
    return canvas.toDataURL();
}"""


@contextmanager
def chromium_drawing():
    """Give a function from a file to the RGB that Chromium draws on white, or None if it can't."""

    def draw(data):
        drawn = tab.evaluate(_DRAW, f"data:image/png;base64,{base64.b64encode(data).decode()}")
        return drawn and on_white(base64.b64decode(drawn.partition(",")[2]))

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=find_program("")).new_page()
        yield draw


def on_white(data):
    """Return a file's plain samples, heeding no tag, as a training loader would read them."""
    image = Image.open(io.BytesIO(data)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def at_depth(samples, bits):
    scaled = numpy.round(samples / 255 * (2**bits - 1))
    return scaled.astype("u1" if bits <= 8 else "u2" if bits <= 16 else "u4")


def exif_with(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def by_pillow(format, samples=RGB, mode=None, **options):
    image = Image.fromarray(samples)
    best = {
        "JPEG": {"quality": 100, "subsampling": 0},
        "WEBP": {"lossless": True},
        "AVIF": {"quality": 100, "subsampling": "4:4:4", "speed": 10},
    }
    if mode:
        image = image.convert(mode, palette=Image.Palette.ADAPTIVE)
    return saved(image, format, **best.get(format, {}) | options)


def _scanlines(samples, bits):
    rows = at_depth(samples, bits).reshape(len(samples), -1)
    if bits < 8:
        rows = numpy.packbits(
            numpy.unpackbits(rows[..., None], 2)[..., -bits:].reshape(len(rows), -1), 1
        )
    rows = rows.astype(">u2") if bits == 16 else rows
    return zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))


def png(samples=RGB, bits=8, after=b"", **tags):
    """Return a PNG of any depth, with these chunks before its pixels."""
    kind = (0, 4, 2, 6)[numpy.atleast_3d(samples).shape[2] - 1]
    chunks = {"IHDR": struct.pack(">IIBBxxx", WIDTH, HEIGHT, bits, kind), **tags}
    chunks["IDAT"] = _scanlines(samples, bits)
    body = b"".join(png_chunk(name.encode(), content) for name, content in chunks.items())
    return b"\x89PNG\r\n\x1a\n" + body + after + png_chunk(b"IEND", b"")


def _keyed(samples, bits, **tags):
    return png(
        samples, bits, tRNS=at_depth(samples[0, PATCH], bits).astype(">u2").tobytes(), **tags
    )


def _hidden_default(frame, left=0, top=0):
    height, width = frame.shape[:2]
    control = struct.pack(">5I2H2B", 0, width, height, left, top, 1, 1, 0, 1)
    after = png_chunk(b"fcTL", control) + png_chunk(b"fdAT", b"\0\0\0\1" + _scanlines(frame, 8))
    black = numpy.where(numpy.arange(frame.shape[2]) == 3, 255, 0) + 0 * GREY[..., None]
    return png(black, after=after, acTL=struct.pack(">II", 1, 0))


def _fixed(*numbers):
    return b"".join(round(number * 100_000).to_bytes(4) for number in numbers)


def iccp(profile):
    return b"name\0\0" + zlib.compress(profile)


def cicp(primaries, transfer):
    return bytes([primaries, transfer, 0, 1])


def _with_cicp(profile, primaries, transfer):
    """Return the profile with a `cicp` tag in place of its copyright."""
    entry, tag = profile.index(b"cprt"), b"cicp" + bytes(4) + cicp(primaries, transfer)
    place = struct.pack(">4sII", b"cicp", len(profile), len(tag))
    return (
        (len(profile) + len(tag)).to_bytes(4)
        + profile[4:entry]
        + place
        + profile[entry + 12 :]
        + tag
    )


def _dull_inks():
    """Return a CMYK profile whose table gives a Lab colour for each mix of whole inks."""
    corners = b"".join(
        bytes(
            [255 - 50 * c - 60 * m - 10 * y - 90 * k, 128 - 20 * c + 30 * m, 128 - 20 * c + 30 * y]
        )
        for c, m, y, k in numpy.ndindex(2, 2, 2, 2)
    )
    identity = (numpy.eye(3) * 65_536).astype(">i4").tobytes()
    ramp = bytes(range(256))
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + corners + ramp * 3
    header = (144 + len(table)).to_bytes(4) + bytes(4) + b"\2\x10\0\0prtrCMYKLab " + SRGB[24:128]
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


def _encoded_by(command, sources, suffix):
    with tempfile.TemporaryDirectory() as folder:
        given = [Path(folder, f"{number}{suffix}") for number in range(len(sources))]
        for path, source in zip(given, sources, strict=True):
            path.write_bytes(source)
        made = Path(folder, "out")
        subprocess.run([*command, *given, made], check=True, capture_output=True)
        return made.read_bytes()


def cjxl(source, *flags, suffix=".png"):
    return _encoded_by(["cjxl", "-e", "3", *(flags or ["-d", "0"])], [source], suffix)


def avifenc(source, *flags):
    return _encoded_by(
        ["avifenc", "-s", "10", "--min", "0", "--max", "0", *flags], [source], ".png"
    )


def _avif_with_peak(nits):
    # Older encoders write no `clli`, so it takes the place of a box that is long enough.
    data = avifenc(png(), "--cicp", "9/16/9", "--pasp", "1,1")
    start = data.index(b"pasp")
    return data[:start] + b"clli" + struct.pack(">HH4x", nits, 50) + data[start + 12 :]


def jxl(samples, bits):
    return cjxl(png(samples, 16), "-d", "0", "--override_bitdepth", str(bits))


def _jxl_in(space):
    return cjxl(by_pillow("PPM"), "-d", "0", "-x", f"color_space={space}", suffix=".ppm")


def _icon(inner):
    return struct.pack("<3H4B2H2I", 0, 1, 1, WIDTH, HEIGHT, 0, 0, 1, 32, len(inner), 22) + inner


def _bmp(space=b"BGRs", profile=b"", samples=RGBA):
    pixels = samples[::-1, :, [2, 1, 0, 3]].tobytes()
    header = struct.pack("<3i2H2I16x", 124, WIDTH, HEIGHT, 1, 32, 3, len(pixels))
    header += struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000) + space + bytes(48)
    header += struct.pack("<4I", 4, 124 + len(pixels), len(profile), 0)
    return b"BM" + struct.pack("<I4xI", 138 + len(pixels), 138) + header + pixels + profile


def _gif_on_a_larger_canvas():
    data = by_pillow("GIF", RGB[: 2 * PATCH, : 2 * PATCH], "P")
    frame = 13 + 3 * 2 ** ((data[10] & 7) + 1)
    place = struct.pack("<HH", PATCH, PATCH)
    return (
        data[:6]
        + struct.pack("<HH", WIDTH, HEIGHT)
        + data[10 : frame + 1]
        + place
        + data[frame + 5 :]
    )


@cache
def browser_table():
    """Return, by name, a function that makes each picture that Chromium is to judge."""
    table = {}

    def add(name, make, *arguments, **options):
        table[name] = partial(make, *arguments, **options)

    for bits in (1, 2, 4, 8, 16):
        add(f"png grey {bits}", png, GREY, bits)
        add(f"png grey {bits} key", _keyed, GREY, bits)
    for bits in (8, 16):
        for name, samples in (("rgb", RGB), ("rgba", RGBA), ("grey alpha", GREY_ALPHA)):
            add(f"png {name} {bits}", png, samples, bits)
        add(f"png rgb {bits} key", _keyed, RGB, bits)
        add(f"png rgb {bits} key, gamma 1", _keyed, RGB, bits, gAMA=_fixed(1))
        add(f"png grey {bits} gamma 1", png, GREY, bits, gAMA=_fixed(1))
        add(f"png rgba {bits} icc", png, RGBA, bits, iCCP=iccp(WIDE))
        add(f"png grey {bits} icc", png, GREY, bits, iCCP=iccp(LINEAR_GREY))
        add(f"png {bits} pq", png, RGB, bits, cICP=cicp(9, 16))
        add(f"png {bits} hlg", png, RGB, bits, cICP=cicp(9, 18))
    add("png palette", by_pillow, "PNG", RGB, "P")
    add("png palette alpha", by_pillow, "PNG", RGB, "P", transparency=bytes(range(0, 240, 20)))
    add("png palette icc", by_pillow, "PNG", RGB, "P", icc_profile=WIDE)
    for gamma in (0.25, 0.43, 0.45, 0.45455, 0.47, 0.5, 0.55556, 2.5, 0):
        add(f"png gamma {gamma}", png, gAMA=_fixed(gamma))
    p3, usual = _fixed(*_WHITE, *_P3), _fixed(*_WHITE, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
    add("png cHRM and gamma", png, gAMA=_fixed(0.45455), cHRM=p3)
    add("png usual cHRM and gamma", png, gAMA=_fixed(0.45455), cHRM=usual)
    add("png cHRM alone", png, cHRM=p3)
    add("png cHRM of zeros", png, gAMA=_fixed(1), cHRM=bytes(32))
    add("png cHRM with another white", png, gAMA=_fixed(0.5), cHRM=_fixed(0.3457, 0.3585, *_P3))
    add("png sRGB before gamma", png, sRGB=b"\0", gAMA=_fixed(1))
    add("png icc before gamma", png, iCCP=iccp(WIDE), gAMA=_fixed(1))
    add("png broken icc, and gamma", png, iCCP=iccp(b"broken" * 30), gAMA=_fixed(1))
    add("png cICP before icc", png, cICP=cicp(12, 13), iCCP=iccp(WIDE))
    add("png gamma after the pixels", png, after=png_chunk(b"gAMA", _fixed(1)))
    add("png grey with an rgb profile", png, GREY, iCCP=iccp(WIDE))
    add("png rgb with a grey profile", png, iCCP=iccp(LINEAR_GREY))
    for primaries in (1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 22):
        add(f"png primaries {primaries}", png, cICP=cicp(primaries, 13))
    for transfer in (1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 15, 17):
        add(f"png transfer {transfer}", png, cICP=cicp(1, transfer))
    for transfer in (1, 4, 5, 6, 7, 8, 14, 15, 17):
        add(f"avif transfer {transfer}", avifenc, png(), "--cicp", f"1/{transfer}/6")
    for nits in (100, 400, 4000):
        add(f"png pq to {nits}", png, cICP=cicp(9, 16), cLLI=struct.pack(">II", nits * 10_000, 0))
        add(f"avif pq to {nits}", _avif_with_peak, nits)
    display = struct.pack(
        ">8H2I", 35400, 14600, 8500, 39850, 6550, 2300, 15635, 16450, 4000 * 10_000, 1
    )
    add("png pq mastered at 4000", png, cICP=cicp(9, 16), mDCV=display)
    add("png hidden default", _hidden_default, RGB)
    add("png hidden default, alpha", _hidden_default, RGBA)
    add("png hidden default, small frame", _hidden_default, RGB[:PATCH, : 2 * PATCH], PATCH, PATCH)
    add("png exif after the pixels", png, after=png_chunk(b"eXIf", exif_with(6).tobytes()[6:]))

    later = {"save_all": True, "append_images": [Image.fromarray(255 - RGB)], "duration": 9000}
    for format in ("PNG", "GIF", "WEBP"):
        add(f"{format.lower()} animated", by_pillow, format, **later)
    for format in ("JPEG", "WEBP", "AVIF"):
        name = format.lower()
        add(f"{name} plain", by_pillow, format)
        add(f"{name} grey", by_pillow, format, GREY)
        add(f"{name} icc", by_pillow, format, icc_profile=WIDE)
    for format in ("JPEG", "WEBP"):
        name = format.lower()
        add(f"{name} broken icc", by_pillow, format, icc_profile=b"broken" * 30)
        add(f"{name} grey icc", by_pillow, format, GREY, icc_profile=LINEAR_GREY)
    for orientation in range(1, 9):
        for format in ("JPEG", "PNG", "WEBP", "AVIF"):
            name = f"{format.lower()} orientation {orientation}"
            add(name, by_pillow, format, exif=exif_with(orientation))
        turned = by_pillow("JPEG", exif=exif_with(orientation))
        add(f"jxl orientation {orientation}", cjxl, turned, suffix=".jpg")
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    add("jpeg orientation in xmp", by_pillow, "JPEG", xmp=xmp)
    add("jpeg orientation 9", by_pillow, "JPEG", exif=exif_with(9))
    add("jpeg progressive", by_pillow, "JPEG", progressive=True)
    add("jpeg rgb", by_pillow, "JPEG", keep_rgb=True)
    add("jpeg cmyk", by_pillow, "JPEG", RGB, "CMYK")
    add("jpeg cmyk icc", by_pillow, "JPEG", RGB, "CMYK", icc_profile=_dull_inks())
    add("jpeg pq in its profile", by_pillow, "JPEG", icc_profile=_with_cicp(WIDE, 9, 16))
    add("jpeg cmyk turned", by_pillow, "JPEG", RGB, "CMYK", exif=exif_with(6))
    add("jpeg rgb with a grey profile", by_pillow, "JPEG", icc_profile=LINEAR_GREY)
    add("jpeg grey with an rgb profile", by_pillow, "JPEG", GREY, icc_profile=WIDE)
    add("webp alpha", by_pillow, "WEBP", RGBA)
    add("webp lossy alpha", by_pillow, "WEBP", RGBA, lossless=False, quality=100)
    add("webp animated icc", by_pillow, "WEBP", icc_profile=WIDE, **later)
    add("gif transparent", by_pillow, "GIF", RGB, "P", transparency=3)
    add("gif on a larger canvas", _gif_on_a_larger_canvas)

    deep = png(RGB, 16)
    for bits in ("8", "10", "12"):
        add(f"avif {bits}", avifenc, deep, "-d", bits)
        add(f"avif {bits} limited range", avifenc, deep, "-d", bits, "-r", "limited")
        for name, numbers in (("pq", "9/16/9"), ("hlg", "9/18/9"), ("p3", "12/13/6")):
            add(f"avif {bits} {name}", avifenc, deep, "-d", bits, "--cicp", numbers)
    add("avif grey pq", avifenc, png(GREY, 16), "-d", "10", "-y", "400", "--cicp", "9/16/9")
    add(
        "avif pq turned",
        avifenc,
        deep,
        "-d",
        "10",
        "--cicp",
        "9/16/9",
        "--irot",
        "1",
        "--imir",
        "1",
    )
    add(
        "avif with colours in its bitstream alone",
        lambda: avifenc(deep, "--cicp", "12/13/6").replace(b"colr", b"free"),
    )
    add(
        "avif pq in its bitstream alone",
        lambda: avifenc(deep, "-d", "10", "--cicp", "9/16/9").replace(b"colr", b"free"),
    )
    add(
        "avif pq in tiles",
        avifenc,
        by_pillow("PNG", RGB.repeat(2, 0).repeat(2, 1)),
        "-d",
        "10",
        "--cicp",
        "9/16/9",
        "--grid",
        "2x1",
    )
    add(
        "avif sequence pq in its bitstream alone",
        lambda: _encoded_by(
            [
                "avifenc",
                "-s",
                "10",
                "--min",
                "0",
                "--max",
                "0",
                "--cicp",
                "9/16/9",
                "-r",
                "limited",
            ],
            [png(), png(255 - RGB)],
            ".png",
        ).replace(b"colr", b"free"),
    )
    add("avif unspecified", avifenc, png(), "--cicp", "2/2/2")
    add("avif cropped at the corner", avifenc, png(), "--crop", "0,0,48,32")
    add("avif cropped and turned", avifenc, png(), "--crop", "0,0,48,32", "--irot", "1")
    add("avif cropped inside", avifenc, png(), "--crop", "16,16,48,32")

    for bits in (1, 4, 8, 10, 12, 16):
        add(f"jxl grey {bits}", jxl, GREY, bits)
        add(f"jxl rgba {bits}", jxl, RGBA, bits)
    # imagecodecs tags all that is deeper than 8 bits as linear.
    add(
        "jxl linear 12",
        imagecodecs.jpegxl_encode,
        at_depth(RGB, 12),
        lossless=True,
        bitspersample=12,
    )
    add(
        "jxl float",
        lambda: bytes(imagecodecs.jpegxl_encode((RGB / 255).astype("f4"), lossless=True)),
    )
    for name, distance in (("lossless", "0"), ("lossy", "0.1")):
        add(f"jxl {name} icc", cjxl, png(iCCP=iccp(WIDE)), "-d", distance)
        add(f"jxl {name} grey icc", cjxl, png(GREY, iCCP=iccp(LINEAR_GREY)), "-d", distance)
        add(f"jxl {name} gamma", cjxl, png(gAMA=_fixed(0.7)), "-d", distance)
        add(f"jxl {name} p3", cjxl, png(cICP=cicp(12, 13)), "-d", distance)
        add(f"jxl {name} pq", cjxl, png(RGB, 16, cICP=cicp(9, 16)), "-d", distance)
        add(f"jxl {name} hlg", cjxl, png(RGB, 16, cICP=cicp(9, 18)), "-d", distance)
    add("jxl 709", _jxl_in, "RGB_D65_SRG_Rel_709")
    add("jxl dci", _jxl_in, "RGB_DCI_DCI_Rel_DCI")
    add("jxl linear", _jxl_in, "RGB_D65_SRG_Rel_Lin")
    add("jxl grey alpha", jxl, GREY_ALPHA, 8)
    add("jxl from a jpeg with icc", cjxl, by_pillow("JPEG", icc_profile=WIDE), suffix=".jpg")
    add("jxl premultiplied", cjxl, png(RGBA), "-d", "0", "--premultiply", "1")
    add("jxl animated", cjxl, by_pillow("PNG", **later))

    for mode in ("1", "L", "P", "RGB"):
        add(f"bmp {mode}", by_pillow, "BMP", RGB // 255 * 255 if mode == "1" else RGB, mode)
    add("bmp 32 bits", by_pillow, "BMP", RGBA)
    add("bmp alpha", _bmp)
    add("bmp alpha of zeros", _bmp, samples=RGBA * numpy.array([1, 1, 1, 0], "u1"))
    add("bmp icc", _bmp, b"DEBM", profile=WIDE)
    add("ico bitmap", by_pillow, "ICO", RGBA, sizes=[(WIDTH, HEIGHT)], bitmap_format="bmp")
    add("ico of two sizes", by_pillow, "ICO", RGBA, sizes=[(16, 12), (WIDTH, HEIGHT)])
    add("ico png key", _icon, _keyed(GREY, 4))
    add("ico png alpha", _icon, png(RGBA))
    return table


def _tiff(samples, bits=None, **options):
    samples = at_depth(samples, bits) if bits else samples
    options = {
        "photometric": "rgb" if samples.ndim == 3 and samples.shape[2] > 2 else "minisblack"
    } | options
    return bytes(imagecodecs.tiff_encode(samples, bitspersample=bits, **options))


def _heic(samples=RGB, bits=8, **options):
    mode = {2: "L", 3: "RGB", 4: "RGBA"}[samples.shape[2] if samples.ndim == 3 else 2]
    if options.pop("premultiplied", False):
        mode, samples = "RGBa", _premultiplied(samples)
    pixels = at_depth(samples, bits).tobytes()
    picture = pillow_heif.from_bytes(
        mode if bits == 8 else f"{mode};{bits}", (WIDTH, HEIGHT), pixels
    )
    picture.info.update(
        {name: options.pop(name) for name in ("icc_profile", "exif") if name in options}
    )
    picture.save(
        file := io.BytesIO(), quality=-1, chroma=444, enc_params={"preset": "ultrafast"}, **options
    )
    return file.getvalue()


def _premultiplied(samples):
    return numpy.dstack(
        [samples[..., :3] * (samples[..., 3:] / 255) + 0.5, samples[..., 3]]
    ).astype("u1")


@cache
def twin_table():
    """Return the pictures that Chromium can't judge, each with a PNG that must look the same."""
    table = {}

    def add(name, twin, make, *arguments, **options):
        table[name] = partial(make, *arguments, **options), twin

    plain, grey, clear, wide = png(), png(GREY), png(RGBA), png(iCCP=iccp(WIDE))
    for bits in (8, 10, 12, 14, 16):
        add(f"tiff grey {bits}", grey, _tiff, GREY, bits)
        add(f"tiff rgb {bits}", plain, _tiff, RGB, bits)
    for bits in (1, 2, 4):
        add(f"tiff grey {bits}", png(GREY, bits), _tiff, GREY, bits)
    for bits in (8, 16):
        add(f"tiff white is zero {bits}", grey, _tiff, 255 - GREY, bits, photometric="miniswhite")
        add(f"tiff alpha {bits}", clear, _tiff, RGBA, bits, extrasample="unassalpha")
        add(
            f"tiff grey alpha {bits}",
            png(GREY_ALPHA),
            _tiff,
            GREY_ALPHA,
            bits,
            extrasample="unassalpha",
            planarconfig="contig",
        )
        add(
            f"tiff premultiplied {bits}",
            clear,
            _tiff,
            _premultiplied(RGBA),
            bits,
            extrasample="assocalpha",
        )
        add(f"tiff fourth channel {bits}", plain, _tiff, RGBA, bits, extrasample="unspecified")
        add(
            f"tiff planes {bits}",
            plain,
            _tiff,
            numpy.moveaxis(RGB, 2, 0),
            bits,
            planarconfig="separate",
        )
        add(f"tiff icc {bits}", wide, _tiff, RGB, bits, iccprofile=WIDE)
        add(
            f"tiff grey icc {bits}",
            png(GREY, gAMA=_fixed(1)),
            _tiff,
            GREY,
            bits,
            iccprofile=LINEAR_GREY,
        )
    add("tiff big-endian", plain, _tiff, RGB, 16, byteorder=">")
    add("tiff big", plain, _tiff, RGB, 16, bigtiff=True)
    for kind in ("f2", "f4", "f8"):
        add(f"tiff grey {kind}", grey, _tiff, (GREY / 255).astype(kind))
        add(f"tiff rgb {kind}", plain, _tiff, (RGB / 255).astype(kind))
    add("tiff grey 32", grey, _tiff, GREY, 32)
    for mode in ("P", "CMYK", "LAB"):
        add(f"tiff {mode}", plain, by_pillow, "TIFF", RGB, mode)
    add(
        "tiff pages",
        plain,
        by_pillow,
        "TIFF",
        save_all=True,
        append_images=[Image.new("L", (9, 9))],
    )
    for orientation in range(1, 9):
        exif = exif_with(orientation)
        turned = partial(png, eXIf=exif.tobytes()[6:])
        add(f"tiff orientation {orientation}", turned(), by_pillow, "TIFF", exif=exif)
        add(
            f"tiff 16 orientation {orientation}",
            turned(GREY),
            by_pillow,
            "TIFF",
            at_depth(GREY, 16),
            exif=exif,
        )
        add(f"heic orientation {orientation}", turned(), _heic, exif=exif.tobytes())
    for bits in (8, 10, 12):
        add(f"heic {bits}", plain, _heic, RGB, bits)
        add(f"heic alpha {bits}", clear, _heic, RGBA, bits)
        for name, (primaries, transfer) in {"p3": (12, 13), "pq": (9, 16), "hlg": (9, 18)}.items():
            twin = png(RGB, 16, cICP=cicp(primaries, transfer))
            add(
                f"heic {name} {bits}",
                twin,
                _heic,
                RGB,
                bits,
                color_primaries=primaries,
                transfer_characteristics=transfer,
            )
        # Debian's Chromium takes the range of an AVIF's alpha, and of its animations, to be limited.
        add(f"avif alpha {bits}", clear, avifenc, clear, "-d", str(bits))
        add(f"avif premultiplied {bits}", clear, avifenc, clear, "-d", str(bits), "--premultiply")
    add("heic grey", grey, _heic, GREY)
    add("heic icc", wide, _heic, icc_profile=WIDE)
    add("heic premultiplied", clear, _heic, RGBA, premultiplied=True)
    bright = png(RGBA, 16, cICP=cicp(9, 16))
    add("avif pq alpha", bright, avifenc, png(RGBA, 16), "-d", "12", "--cicp", "9/16/9")
    add(
        "avif pq premultiplied",
        bright,
        avifenc,
        png(RGBA, 16),
        "-d",
        "12",
        "--cicp",
        "9/16/9",
        "--premultiply",
    )
    add(
        "avif animated",
        plain,
        by_pillow,
        "AVIF",
        save_all=True,
        append_images=[Image.fromarray(255 - RGB)],
    )
    # It draws nothing for this.
    add("ico png gamma", png(gAMA=_fixed(1)), _icon, png(gAMA=_fixed(1)))
    return table
