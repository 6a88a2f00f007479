"""Signs of damage in H.264 and H.265 packets, over which FFmpeg's decoders pass without an error."""

import re

# A card loses whole sectors. No unit may hold even three zeros in a row, but padding may follow one.
_SECTOR = bytes(500)
_NOT_ZERO = re.compile(rb"[^\0]")
_H264_UNIT = re.compile(rb"\x00\x00\x01([\x01\x21\x41\x61\x25\x45\x65\x27\x47\x67])")
_H265_SKIPPABLE = re.compile(rb"\x00\x00\x01[\x10\x12]")  # RASL: it needs what came before its keyframe
_PLAIN_PROFILES = (66, 77, 88)


def has_wiped_sector(packet: bytes) -> bool:
    """Whether a long run of zeros ends in the middle of a unit."""
    if (start := packet.find(_SECTOR)) < 0 or not (after := _NOT_ZERO.search(packet, start)):
        return False
    if packet.startswith((b"\0\0\0\1", b"\0\0\1")):
        return after[0] != b"\1"
    unit = 0  # In an MP4 or Matroska file, each starts with its length.
    while unit + 4 <= after.start():
        unit += 4 + int.from_bytes(packet[unit : unit + 4], "big")
    return unit > after.start()


class RawStream:
    """A stream without a container has no times or index to show that pictures are missing."""

    def __init__(self, codec: str) -> None:
        self._codec = codec
        self.has_gap = False  # in H.264's numbers for its frames
        self.pictures_expected = 0  # H.265 packets that must give a picture
        self._width = 0  # of a frame's number in bits, or 0 if the numbers prove nothing
        self._last: int | None = None

    def add(self, packet: bytes, *, keyframe: bool) -> None:
        if self._codec == "hevc":
            started = self.pictures_expected > 0 or keyframe
            self.pictures_expected += started and not _H265_SKIPPABLE.search(packet)
            return
        for unit in _H264_UNIT.finditer(packet):
            bits = _Bits(packet[unit.end() : unit.end() + 32])
            if unit[1][0] & 31 == 7:
                self._width = _number_width(bits)
            elif self._width:
                bits.skip_codes(3)  # its first block, its type and its parameter set
                number = bits.take(self._width)
                if self._last is not None and not keyframe:
                    self.has_gap |= (number - self._last) % (1 << self._width) > 1
                self._last = number
                return


class _Bits:
    """Past its end, it reads ones."""

    def __init__(self, data: bytes) -> None:
        self._bits = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def take(self, count: int) -> int:
        head, self._bits = self._bits[:count], self._bits[count:]
        return int(head.ljust(count, "1"), 2)

    def code(self) -> int:
        """An Exp-Golomb code."""
        return self.take(2 * max(0, self._bits.find("1")) + 1) - 1

    def skip_codes(self, count: int) -> None:
        for _ in range(min(count, len(self._bits))):
            self.code()


def _number_width(bits: _Bits) -> int:
    """From a sequence parameter set (H.264, 7.3.2.1.1). 0 if it allows gaps, or has scaling lists."""
    profile = bits.take(24) >> 16
    bits.skip_codes(1)
    if profile not in _PLAIN_PROFILES:
        if bits.code() == 3 and bits.take(1):  # separate colour planes
            return 0
        bits.skip_codes(2)
        if bits.take(2) & 1:
            return 0
    width, order = bits.code() + 4, bits.code()
    if order == 1:
        bits.take(1)
        bits.skip_codes(2)
        bits.skip_codes(bits.code())
    bits.skip_codes(1 + (order == 0))
    return 0 if bits.take(1) or not 4 <= width <= 16 else width
