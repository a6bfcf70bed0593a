"""Sharing the runtime's buffers among variables whose lives do not overlap."""

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnrt.exchange.nnb.network import Network

_Life = tuple[int, int]  # the first and the last step that need a variable


class Buffers(NamedTuple):
    sizes: list[int]  # in bytes
    numbers: dict[str, int]  # by variable


def share_buffers(network: Network, sizes: Mapping[str, int]) -> Buffers:
    """The better of two greedy orders. `sizes` has the variables to place."""
    used = [network.inputs, *([*f.inputs, *f.outputs] for f in network.functions), network.outputs]
    lives: dict[str, _Life] = {}
    for time, names in enumerate(used):
        lives.update({name: (lives.get(name, (time,))[0], time) for name in names})

    largest_first = sorted(sizes, key=lambda name: (-sizes[name], lives[name]))
    earliest_first = sorted(largest_first, key=lambda name: lives[name][0])
    found = (_place(order, sizes, lives) for order in (largest_first, earliest_first))
    return min(found, key=lambda buffers: sum(buffers.sizes))


def _place(order: Sequence[str], sizes: Mapping[str, int], lives: Mapping[str, _Life]) -> Buffers:
    """Each takes the free buffer that has to grow least, and of those the smallest."""
    buffers = Buffers([], {})
    tenants: list[list[_Life]] = []  # the lives in each buffer, in order
    for name in order:
        free = [
            (max(0, sizes[name] - size), size, number)
            for number, size in enumerate(buffers.sizes)
            if _fits(lives[name], tenants[number])
        ]
        number = buffers.numbers[name] = min(free)[-1] if free else len(tenants)
        if not free:
            tenants.append([])
            buffers.sizes.append(0)
        buffers.sizes[number] = max(buffers.sizes[number], sizes[name])
        bisect.insort(tenants[number], lives[name])
    return buffers


def _fits(life: _Life, taken: list[_Life]) -> bool:
    at = bisect.bisect(taken, life)
    return (at == 0 or taken[at - 1][1] < life[0]) and (at == len(taken) or life[1] < taken[at][0])
