"""Compiled kernels on disk. A damaged or read-only cache costs only time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from nnrt.base.errors import NnrtError
from nnrt.base.files import atomic_write

MOST_BYTES = 256 * 2**20
_DIGEST_SIZE = hashlib.sha256().digest_size


def fetch(key: str) -> bytes | None:
    try:
        path = _folder() / f"{key}.o"
        content = path.read_bytes()
    except (OSError, RuntimeError):
        return None
    checksum, code = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    if checksum != _checksum(key, code):
        return None
    with suppress(OSError):
        path.touch()  # the least recently used goes first
    return code


def keep(key: str, code: bytes) -> None:
    with suppress(OSError, RuntimeError, NnrtError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(folder / f"{key}.o") as file:
            file.write(_checksum(key, code) + code)
        total = 0
        entries = [(path.stat(), path) for path in folder.glob("*.o")]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > MOST_BYTES:
                path.unlink()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _folder() -> Path:
    if chosen := os.environ.get("NNRT_CACHE_DIR"):
        return Path(chosen) / "kernels"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nnrt" / "kernels"
