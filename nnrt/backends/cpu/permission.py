"""Whether the system lets this process run code that it has generated.

LLVM does not report a refusal, so the first call of a kernel would end the process.
"""

import ctypes
import mmap
import os
import re
import sys

from nnrt.base.errors import NnrtError

# Either lets a program under the hardened runtime of macOS run code that is not signed.
# `allow-jit` does not: it covers only memory mapped with MAP_JIT, which llvmlite does not ask for.
_ENTITLEMENTS = (
    "com.apple.security.cs.allow-unsigned-executable-memory",
    "com.apple.security.cs.disable-executable-page-protection",
)
_STATUS, _ENTITLEMENTS_BLOB, _HARDENED_RUNTIME = 0, 7, 0x10000  # as XNU's headers number them
_MOST_BLOB_BYTES = 2**16


def why_code_cannot_run() -> str | None:
    """The cause and its cure, or None. It is never cached, as a process may confine itself."""
    if sys.platform == "darwin" and _lacks_entitlement():
        return (
            "macOS does not let this program run generated code; "
            f"sign it with the entitlement {_ENTITLEMENTS[0]}"
        )
    if not _may_become_executable():
        return (
            "this system does not let memory become executable, which generated kernels need; "
            "lift the restriction, such as systemd's MemoryDenyWriteExecute or SELinux's "
            "deny_execmem"
        )
    return None


def require_code_can_run() -> None:
    if reason := why_code_cannot_run():
        raise NnrtError(f"context 'cpu': {reason}, or use the numpy context")


def make_executable(memory: mmap.mmap) -> bool:
    """Whether the system agreed. The memory can then no longer be written."""
    if sys.platform == "win32":
        raise NotImplementedError
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
    protection = mmap.PROT_READ | mmap.PROT_EXEC
    return not ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(len(memory)), protection)


def _may_become_executable() -> bool:
    if sys.platform == "win32":
        import llvmlite.binding as llvm  # which links all code there anyway

        try:
            llvm.check_jit_execution()
        except OSError:
            return False
        return True
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        return make_executable(page)


def _lacks_entitlement() -> bool:
    """The hardened runtime may let a page become executable, and kill the process that runs it."""
    status = _signature(_STATUS, 4)
    if not status or not int.from_bytes(status, sys.byteorder) & _HARDENED_RUNTIME:
        return False
    if not (blob := _signature(_ENTITLEMENTS_BLOB, _MOST_BLOB_BYTES)):
        return False
    granted = re.findall(rb"<key>([^<]*)</key>\s*<true", blob)
    return not any(name.encode() in granted for name in _ENTITLEMENTS)


def _signature(part: int, size: int) -> bytes | None:
    """A part of this process's code signature, if macOS tells it."""
    answer = ctypes.create_string_buffer(size)
    failed = ctypes.CDLL(None).csops(os.getpid(), part, answer, ctypes.c_size_t(size))
    return None if failed else answer.raw
