"""Files as cameras write them, made without the code that reads them."""

import struct
import zlib

from tests.runtime.player import record

FIXES = [b"$GPRMC,10150%d.00,A,5130.1,N,00007.2,W".ljust(100, b"\0") % second for second in range(3)]


def box(kind, body):
    return struct.pack(">I4s", 8 + len(body), kind) + body


def chunk(name, data):
    return struct.pack(">I4s", len(data), name) + data + struct.pack(">I", zlib.crc32(name + data))


def dashcam(path, *, listed=True, user=b"", outer=b""):
    """An MP4 with blocks of GPS at the end of its samples, and with more boxes in its user data or last."""
    data = record(path, frames=3).read_bytes()
    samples, index = data.index(b"mdat") - 4, data.rindex(b"moov") - 4
    blocks = [box(b"free", b"GPS " + fix) for fix in FIXES]
    places = b"".join(
        struct.pack(">II", index + at * len(block), len(block)) for at, block in enumerate(blocks)
    )
    gps = box(b"gps ", struct.pack(">II", 0x101, len(blocks)) + places) * listed
    tracks, tags = data[index + 8 : data.rindex(b"udta") - 4], data[data.rindex(b"udta") + 4 :]
    samples = data[:samples] + box(b"mdat", data[samples + 8 : index] + b"".join(blocks))
    path.write_bytes(samples + box(b"moov", tracks + box(b"udta", tags + user) + gps) + outer)
    return path
