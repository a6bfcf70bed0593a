"""What is slow to make, on disk. A damaged or read-only cache costs only time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from nnrt.base.errors import NnrtError
from nnrt.base.files import atomic_write
from nnrt.base.installation import code_stamp

MOST_BYTES = 256 * 2**20
_DIGEST_SIZE = hashlib.sha256().digest_size
_TRIMS = 256  # for each `MOST_BYTES` that a process writes
_untrimmed: int | None = None  # the bytes written since this process last trimmed the cache


def key_for(*parts: object) -> str:
    """Names an entry that this nnrt makes from `parts`, which are bytes or have an exact repr."""
    digest = hashlib.sha256(code_stamp())
    for part in parts:
        content = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(b"%d:" % len(content))
        digest.update(content)
    return digest.hexdigest()


def fetch(key: str) -> bytes | None:
    try:
        path = _folder() / f"{key}.o"
        entry = path.read_bytes()
    except (OSError, RuntimeError):
        return None
    checksum, content = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    if checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        path.touch()  # the least recently used goes first
    return content


def keep(key: str, content: bytes) -> None:
    global _untrimmed
    with suppress(OSError, RuntimeError, NnrtError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(folder / f"{key}.o", durable=False) as file:
            file.write(_checksum(key, content) + content)
        _untrimmed = MOST_BYTES if _untrimmed is None else _untrimmed + len(content)
        if _untrimmed >= MOST_BYTES // _TRIMS:
            _untrimmed = 0
            _trim(folder)


def _trim(folder: Path) -> None:
    total = 0
    entries = [(path.stat(), path) for path in folder.glob("*.o")]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _folder() -> Path:
    if chosen := os.environ.get("NNRT_CACHE_DIR"):
        return Path(chosen) / "kernels"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nnrt" / "kernels"
