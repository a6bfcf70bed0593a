"""The memory that all frames of one program take turns in."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nnrt.backends.cuda.arranging import MOST_BRANCHES
from nnrt.backends.cuda.calls import Call, Counters
from nnrt.backends.cuda.device import Block, Device
from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.base.limits import fits_memory
from nnrt.compiler.arena import Arena, lay_out
from nnrt.compiler.memory import Buffer, View


class _Room:
    """A block that grows by doubling, so that rising sizes seldom move it."""

    def __init__(self, device: Device, is_staged: bool = False, is_cleared: bool = False) -> None:
        self._device, self._is_staged, self._is_cleared = device, is_staged, is_cleared
        self._release()

    def reserve(self, size: int, before_moving: Callable[[], None]) -> int:
        """Returns its address."""
        if self._block is None or size > self._size:
            before_moving()
            doubled = 2 * self._size
            self._release()
            if size < doubled and fits_memory(doubled):
                with suppress(NnrtError):  # the device may still have room for less
                    return self._allocate(doubled)
            return self._allocate(size)
        return self._block.ptr

    def _release(self) -> None:
        self._block: Block | None = None
        self._size, self.host = 0, np.empty(0, np.uint8)

    def _allocate(self, size: int) -> int:
        block = self._device.allocate(size)
        if self._is_staged:
            self.host = self._device.pinned(size)
        if self._is_cleared:
            self._device.fill(block.ptr, 0, size)
            self._device.synchronize()
        self._block, self._size = block, size
        return block.ptr


class _Stage(NamedTuple):
    views: Sequence[View]


class Layout(NamedTuple):
    """Where each buffer is in its room."""

    feeds: Arena
    results: Arena
    counters: Arena
    temporaries: Arena

    @classmethod
    def of(
        cls,
        stages: Sequence[Sequence[Call]],
        feeds: Sequence[View],
        results: Sequence[View],
        held: Sequence[Buffer],
    ) -> "Layout":
        steps = [_Stage([view for call in stage for view in call.views]) for stage in stages]
        buffers = dict.fromkeys(view.buffer for step in steps for view in step.views)
        lasting = (
            [view.buffer for view in feeds],
            [view.buffer for view in results],
            [buffer for buffer in buffers if isinstance(buffer, Counters)],
        )
        fed, given, counters = (lay_out([], group, [], ()) for group in lasting)
        return cls(fed, given, counters, lay_out(steps, [], [], set(held).union(*lasting)))

    @property
    def nbytes(self) -> int:
        return sum(arena.nbytes for arena in self)


class Staging(NamedTuple):
    """Arrays side by side in pinned memory and on the device, so that one copy moves them all."""

    host: Array
    address: int
    arrays: Sequence[Array]


class Rooms:
    """`before_moving` must drop all that holds an address in them."""

    def __init__(self, device: Device, before_moving: Callable[[], None]) -> None:
        self._before_moving = before_moving
        self._feeds, self._results = _Room(device, is_staged=True), _Room(device, is_staged=True)
        self._counters, self._temporaries = _Room(device, is_cleared=True), _Room(device)
        self._workspaces = [_Room(device) for _ in range(MOST_BRANCHES)]

    def addresses(self, layout: Layout) -> dict[Buffer, int]:
        found: dict[Buffer, int] = {}
        rooms = self._feeds, self._results, self._counters, self._temporaries
        for room, arena in zip(rooms, layout, strict=True):
            start = room.reserve(arena.nbytes, self._before_moving)
            found |= {buffer: start + offset for buffer, offset in arena.offsets.items()}
        return found

    def workspaces(self, sizes: Sequence[int]) -> list[int]:
        """One for each branch of a stage."""
        pairs = zip(self._workspaces, sizes, strict=True)
        return [room.reserve(size, self._before_moving) for room, size in pairs]

    def staging(
        self, layout: Layout, feeds: Sequence[View], results: Sequence[View]
    ) -> list[Staging]:
        """For the feeds, and for the results."""
        found = []
        for room, (size, starts), views in zip(
            (self._feeds, self._results), layout, (feeds, results), strict=False
        ):
            address, host = room.reserve(size, self._before_moving), room.host[:size]
            arrays: list[Array] = [
                np.ndarray(x.shape, x.buffer.dtype, host, starts[x.buffer]) for x in views
            ]
            found.append(Staging(host, address, arrays))
        return found
