"""Running a program with free sizes so that any access outside a buffer ends the process."""

import ctypes
import math
import mmap
import operator
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
from graphs import NO_CACHE, POISON

from nnrt.backends.cpu import frame, pipeline
from nnrt.backends.cpu.executable import ARENA
from nnrt.base.arrays import round_up
from nnrt.compiler.arena import Arena

PAGE = mmap.PAGESIZE


def fenced(size, fences):
    """Poisoned bytes, with no access to the page at each of `fences`."""
    block = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    block[...] = POISON
    for start in fences:
        address = ctypes.c_void_p(block.ctypes.data + start)
        if sys.platform == "win32":
            no_access, before = 1, ctypes.byref(ctypes.c_ulong())
            protect = ctypes.windll.kernel32.VirtualProtect
            assert protect(address, ctypes.c_size_t(PAGE), no_access, before)
        else:
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
    return block


class GuardPages:
    """Every temporary, feed and result touches the guard page after it, or the one before."""

    def __init__(self, at_end):
        self._at_end, self._fences = at_end, {}

    def array(self, shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        room = round_up(size, PAGE)
        start = PAGE + (room - size) * self._at_end
        block = fenced(room + 2 * PAGE, [0, PAGE + room])
        return block[start : start + size].view(dtype).reshape(shape)

    def copy(self, array):
        copy = self.array(array.shape, array.dtype)
        copy[...] = array
        return copy

    @contextmanager
    def compiling(self):
        """Yields a list, which gets the words that say where the arena's guard pages are."""
        fences, lay_out = [], pipeline.lay_out_in_words

        def spread(steps, elsewhere, writer):
            page, offsets = writer.word(PAGE), {}
            fences[:] = [writer.word(0)]
            for buffer in lay_out(steps, elsewhere, writer).offsets:
                start, size = (
                    writer.combine(operator.add, [fences[-1], page]),
                    writer.word(buffer.nbytes),
                )
                end = writer.combine(operator.add, [start, writer.combine(round_up, [size, page])])
                offsets[buffer] = (
                    writer.combine(operator.sub, [end, size]) if self._at_end else start
                )
                fences.append(end)
            return Arena(writer.combine(operator.add, [fences[-1], page]), offsets)

        with (
            mock.patch.object(pipeline, "lay_out_in_words", spread),
            mock.patch("nnrt.backends.cpu.program.cache", NO_CACHE),
        ):
            yield fences

    def run(self, program, fences, feeds, sizes):
        def reserve(spaces, size):
            words = program.layout(*sizes).words
            spaces.attach(ARENA, fenced(size, [words[word] for word in fences]))

        with (
            mock.patch.object(frame.Spaces, "reserve", reserve),
            mock.patch.object(frame, "np", SimpleNamespace(**vars(np) | {"empty": self.array})),
        ):
            return program.run(list(map(self.copy, feeds)), *sizes)
