"""Keeps compiled kernels in memory and on disk, so that a kernel is compiled once for all processes of a user.

An entry is machine code that will be run, so only a directory that nobody else can write to is read, and only an entry
whose checksum holds. The cache is never needed: where the disk fails in any way, the kernel is built.
"""

import contextlib
import functools
import hashlib
import os
import platform
import stat
import sys
import tempfile
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import torch

MAX_DISK_BYTES = 256 << 20
MAX_MEMORY_BYTES = 64 << 20

# Entries lie in shards named by the key's first digit, so that a write has to list only its own shard to bound it.
_SHARDS = 16
_SUFFIX = ".kernel"
_BLOCK = 4096  # what even the smallest file takes
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def fetch(parts: Sequence[str], build: Callable[[], bytes], enabled: bool) -> bytes:
    """Returns the cached result of `build` for these `parts`, this toolchain and this compiler, or calls `build`.

    Unless `enabled`, it always calls `build`, and stores nothing.
    """
    if not enabled:
        return build()
    key = _digest(text.encode() for text in (_compiler_identity(), *parts))
    if (found := _memory.get(key)) is None:
        path = _entry_path(key)
        if path is None or (found := _read(path, key)) is None:
            found = build()
            if path is not None:
                _write(path, key, found)
        _memory.put(key, found)
    return found


def directory() -> Path:
    """Returns the folder of the cache on disk: `PERFBOARD_CACHE_DIR`, or one in the user's cache folder.

    It does not use platformdirs, because the compiler also runs where only its own dependencies are installed.
    """
    if chosen := os.environ.get("PERFBOARD_CACHE_DIR"):
        return Path(chosen).expanduser()
    usual = {"darwin": "Library/Caches", "win32": "AppData/Local"}.get(sys.platform, ".cache")
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / usual) / "perfboard"


class _MemoryCache:
    """Keeps up to `MAX_MEMORY_BYTES` of entries, and drops the least recently used first."""

    def __init__(self) -> None:
        self._entries = OrderedDict[str, bytes]()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: str, content: bytes) -> None:
        with self._lock:
            self._bytes += len(content) - len(self._entries.pop(key, b""))
            self._entries[key] = content
            while self._bytes > MAX_MEMORY_BYTES:
                self._bytes -= len(self._entries.popitem(last=False)[1])


_memory = _MemoryCache()


def _digest(pieces: Iterable[bytes]) -> str:
    """Hashes each piece on its own and then all hashes, so moving text from one to the next changes the result."""
    return hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in pieces)).hexdigest()


@functools.cache
def _compiler_identity() -> str:
    """Describes all that generated code depends on, apart from the kernel: versions, the system and our own source."""
    versions = llvmlite.__version__, llvm.llvm_version_info, torch.__version__, sys.version
    system = sys.platform, platform.machine(), platform.libc_ver()
    return repr((versions, system, _source_digest(Path(__file__).parent)))


def _source_digest(root: Path) -> str:
    files = sorted(path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return _digest(piece for path in files for piece in (path.relative_to(root).as_posix().encode(), path.read_bytes()))


def _entry_path(key: str) -> Path | None:
    """Returns the file for a key, or None if its folder cannot be made or other users can write to it."""
    try:
        root = directory()
        for folder in root, root / key[0]:
            with contextlib.suppress(OSError):  # one that is there already may still be read
                folder.mkdir(mode=0o700, parents=True)
            if not _is_private(folder.stat()):
                warnings.warn(f"compiled kernels are not cached in {root}: other users can write there", stacklevel=1)
                return None
    except (OSError, RuntimeError):  # the latter for a user without a home
        return None
    return root / key[0] / f"{key}{_SUFFIX}"


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return True  # modes mean nothing there
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _read(path: Path, key: str) -> bytes | None:
    """Returns an entry's content, or None if it is missing, damaged, or writable by other users."""
    try:
        with path.open("rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # so that it is dropped last
    return content


def _write(path: Path, key: str, content: bytes) -> None:
    """Stores an entry atomically, and then trims its shard. A failure of the disk is ignored."""
    with contextlib.suppress(OSError):
        descriptor, partial = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(path.parent)


def _trim(shard: Path) -> None:
    """Deletes a shard's least recently used entries, until the rest fit its share of `MAX_DISK_BYTES`."""
    entries = []
    for entry in os.scandir(shard):
        if entry.name.endswith(_SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another process was quicker
                entries.append((entry.stat().st_mtime_ns, max(entry.stat().st_size, _BLOCK), entry.path))
    room = MAX_DISK_BYTES // _SHARDS
    for _, size, name in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            Path(name).unlink(missing_ok=True)
