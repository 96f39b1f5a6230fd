"""How samples and artifacts are packed."""

import functools
import struct
import zlib
from collections.abc import Callable, Sequence

from perfboard.store.location import StoreError

_FEW_SAMPLES = 32  # so few hardly compress


def pack_samples(samples: Sequence[float]) -> bytes:
    pack, start = _packing(len(samples))
    raw = pack(*samples)
    return start + raw + zlib.adler32(raw).to_bytes(4) if start else zlib.compress(raw)


@functools.lru_cache(256)
def _packing(count: int) -> tuple[Callable[..., bytes], bytes]:
    """With the start of a zlib stream of one stored block, if they are few: the compressor is slow to start."""
    start = struct.pack("<3sHH", b"\x78\x01\x01", 8 * count, ~(8 * count) & 0xFFFF) if count <= _FEW_SAMPLES else b""
    return struct.Struct(f"<{count}d").pack, start


def unpack_samples(data: bytes) -> tuple[float, ...]:
    raw = _unzipped(data)
    return struct.unpack(f"<{len(raw) // 8}d", raw)


def pack_text(text: str) -> bytes:
    return zlib.compress(text.encode())


def unpack_text(data: bytes) -> str:
    return _unzipped(data).decode()


def _unzipped(data: bytes) -> bytes:
    try:
        return zlib.decompress(data)
    except zlib.error:
        raise StoreError("the store has damaged samples or artifacts; run `perfboard db check`") from None
