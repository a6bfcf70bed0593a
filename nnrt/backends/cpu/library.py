"""From object code to functions that can be called.

Importing LLVM only to place finished code would take a third of a warm start, and 50 MB. On x86-64
Linux that code needs just absolute addresses filled in, which is done here.
"""

import ctypes
import mmap
import struct
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnrt.backends.cpu.permission import make_executable, require_code_can_run
from nnrt.backends.cpu.target import Target

_HEADER = struct.Struct("<40xQ12xH")  # the sections' offset and count
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
_PROGRAM_DATA, _SYMBOLS, _RELOCATIONS = 1, 2, 4  # kinds of section
_WRITABLE, _ALLOCATED = 1, 2
_ABSOLUTE_64 = 1


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _UnusualError(Exception):
    """This object needs a real linker."""


class Library:
    """Machine code, which stays loaded as long as this object lives."""

    def __init__(self, objects: Sequence[bytes], target: Target) -> None:
        self._memory: list[mmap.mmap] = []
        self._symbols: dict[str, int] = {}
        self._find: Callable[[str], int] = self._symbols.__getitem__
        try:
            for code in objects:
                self._place(code, target)
        except _UnusualError:
            self._find = _linked_by_llvm(objects, target)

    def address(self, name: str) -> int:
        address = self._find(name)
        assert address, name
        return address

    def _place(self, code: bytes, target: Target) -> None:
        if sys.platform != "linux" or not target.is_x86:
            raise _UnusualError
        start, count = _HEADER.unpack_from(code)
        table = code[start : start + count * _SECTION.size]
        sections = [_Section(*row) for row in _SECTION.iter_unpack(table)]

        def content(section: _Section) -> bytes:
            return code[section.offset : section.offset + section.size]

        # The file aligns each section as it must be in memory, so the whole of it is the image.
        memory = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE)
        memory.write(code)
        base, system = ctypes.addressof(ctypes.c_char.from_buffer(memory)), ctypes.CDLL(None)
        placed = {i for i, s in enumerate(sections) if s.kind == _PROGRAM_DATA and _is_read_only(s)}
        (symbols,) = (section for section in sections if section.kind == _SYMBOLS)
        names, addresses = content(sections[symbols.link]), []
        for at, _, _, home, offset, _ in _SYMBOL.iter_unpack(content(symbols)):
            name, address = names[at : names.index(0, at)].decode(), 0
            if home in placed:
                self._symbols[name] = address = base + sections[home].offset + offset
            elif name and not home and hasattr(system, name):
                address = ctypes.cast(getattr(system, name), ctypes.c_void_p).value or 0
            addresses.append(address)
        for section in sections:
            if section.kind == _RELOCATIONS and section.info in placed:
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(content(section)):
                    if kind != _ABSOLUTE_64 or not addresses[symbol]:
                        raise _UnusualError
                    place = sections[section.info].offset + offset
                    struct.pack_into("<Q", memory, place, addresses[symbol] + addend)
        if not make_executable(memory):
            raise _UnusualError
        self._memory.append(memory)


def _is_read_only(section: _Section) -> bool:
    is_aligned = section.offset % max(1, section.alignment) == 0
    return section.flags & (_ALLOCATED | _WRITABLE) == _ALLOCATED and is_aligned


def _linked_by_llvm(objects: Sequence[bytes], target: Target) -> Callable[[str], int]:
    require_code_can_run()
    from nnrt.backends.cpu import compiler

    with compiler.LLVM_LOCK:
        llvm = compiler.binding()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler.machine(target))
        for code in objects:
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
    find: Callable[[str], int] = engine.get_function_address
    return find
