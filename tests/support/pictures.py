"""Pictures made on the spot."""

import io
import random
import struct
import zlib

from PIL import Image


def noise(width=64, height=48, mode="RGB", seed=0):
    pixels = random.Random(seed).randbytes(width * height * 3)
    return Image.frombytes("RGB", (width, height), pixels).convert(mode)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def jpeg(width=64, height=48, seed=0, **options):
    return saved(noise(width, height, seed=seed), "JPEG", **options)


def png(width=64, height=48, seed=0):
    return saved(noise(width, height, seed=seed), "PNG")


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def png_declaring(width, height):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(bytes(4096)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + png_chunk(b"IEND", b"")


def jpeg_declaring(width, height):
    data = jpeg()
    frame = data.index(b"\xff\xc0") + 5
    return data[:frame] + struct.pack(">HH", height, width) + data[frame + 4 :]


JPEG = jpeg()
