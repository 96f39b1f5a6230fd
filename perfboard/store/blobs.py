"""Packs samples and artifacts into the zlib streams that the database holds, and unpacks them."""

import functools
import struct
import zlib
from collections.abc import Callable, Sequence

from perfboard.store.errors import StoreError

_FEW_SAMPLES = 32  # up to this many are stored uncompressed, since compression would gain little


def pack_samples(samples: Sequence[float]) -> bytes:
    """Returns the samples as little-endian doubles in a zlib stream."""
    pack, header = _packer(len(samples))
    raw = pack(*samples)
    return header + raw + zlib.adler32(raw).to_bytes(4) if header else zlib.compress(raw)


@functools.lru_cache(256)
def _packer(count: int) -> tuple[Callable[..., bytes], bytes]:
    """Returns a function that packs `count` doubles, and the header of an uncompressed zlib stream if they are few.

    The compressor is slow to start, so a few samples are written as one "stored" block (RFC 1951) instead. For many
    samples the header is empty.
    """
    header = struct.pack("<3sHH", b"\x78\x01\x01", 8 * count, ~(8 * count) & 0xFFFF) if count <= _FEW_SAMPLES else b""
    return struct.Struct(f"<{count}d").pack, header


def unpack_samples(data: bytes) -> tuple[float, ...]:
    raw = _decompress(data)
    return struct.unpack(f"<{len(raw) // 8}d", raw)


def pack_text(text: str) -> bytes:
    return zlib.compress(text.encode())


def unpack_text(data: bytes) -> str:
    return _decompress(data).decode()


def _decompress(data: bytes) -> bytes:
    try:
        return zlib.decompress(data)
    except zlib.error:
        raise StoreError("the store has damaged samples or artifacts; run `perfboard db check`") from None
