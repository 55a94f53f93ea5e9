"""Reads the colours in an AV1 sequence header, for an AVIF that has no other tag for them."""

from picspider.imaging.colours import ColourSpace

_SEQUENCE_HEADER = 1
_LONGEST_HEADER = 512


class _Bits:
    """Reads numbers of any width from bytes."""

    def __init__(self, data: bytes) -> None:
        self._number, self._left = int.from_bytes(data), 8 * len(data)

    def take(self, count: int = 1) -> int:
        self._left -= count
        if self._left < 0:
            raise EOFError
        return self._number >> self._left & (1 << count) - 1


def colours_of(stream: bytes) -> ColourSpace | None:
    """Return the colours that the start of an AV1 stream names, if any."""
    bits = _Bits(stream[:_LONGEST_HEADER])
    try:
        _find_sequence_header(bits)
        return _read_sequence_header(bits)
    except EOFError:
        return None


def _find_sequence_header(bits: _Bits) -> None:
    while True:
        kind, has_extension, has_size = bits.take(5), bits.take(), bits.take(2) >> 1
        bits.take(8 * has_extension)
        size = shift = 0
        while has_size:
            has_size = bits.take()
            size, shift = size | bits.take(7) << shift, shift + 7
        if kind == _SEQUENCE_HEADER:
            return
        bits.take(8 * size)


def _read_sequence_header(bits: _Bits) -> ColourSpace | None:
    """Follow section 5.5 of the AV1 specification as far as the colour description."""
    profile, is_reduced = bits.take(3), bits.take(2) & 1
    if is_reduced:
        bits.take(5)  # the level
    elif bits.take():  # Only video has timing, and its encoders write a colour box.
        return None
    else:
        has_delays = bits.take()
        for _ in range(bits.take(5) + 1):  # the operating points
            bits.take(12)
            bits.take(bits.take(5) > 7)  # the level, and a high one's tier
            bits.take(4 if has_delays and bits.take() else 0)
    bits.take(bits.take(4) + bits.take(4) + 2)  # the largest width and height
    bits.take(7 if not is_reduced and bits.take() else 0)  # the lengths of frames' ids
    bits.take(3)  # the superblock size, and two intra tools
    if not is_reduced:
        bits.take(4)  # four inter tools
        has_order_hints = bits.take()
        bits.take(2 * has_order_hints)
        if (bits.take() or bits.take()) and not bits.take():  # screen tools, and integer motion
            bits.take()
        bits.take(3 * has_order_hints)
    bits.take(3)  # three filters
    is_deep = bits.take()
    bits.take(profile == 2 and is_deep)  # whether it has 12 bits
    bits.take(profile != 1)  # whether it is grey
    return ColourSpace.numbered(bits.take(8), bits.take(8)) if bits.take() else None
