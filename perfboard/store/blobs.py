"""How samples and artifacts are packed."""

import struct
import zlib
from collections.abc import Sequence


def pack_samples(samples: Sequence[float]) -> bytes:
    return zlib.compress(struct.pack(f"<{len(samples)}d", *samples))


def unpack_samples(data: bytes) -> tuple[float, ...]:
    raw = zlib.decompress(data)
    return struct.unpack(f"<{len(raw) // 8}d", raw)


def pack_text(text: str) -> bytes:
    return zlib.compress(text.encode())


def unpack_text(data: bytes) -> str:
    return zlib.decompress(data).decode()
