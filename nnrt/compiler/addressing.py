"""Where a plan's views are in each turn of its loops."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnrt.base.arrays import Array
from nnrt.compiler.kernels import HostStep, Launch, Repeat, Step
from nnrt.compiler.memory import View
from nnrt.graph.sizes import Size, is_surely_at_most, is_symbolic

Turns = Mapping[object, int]  # the turn that each enclosing loop is in
_MOST_TRIES = 1000


def unrolled(steps: Sequence[Step], turns: Turns) -> Iterator[tuple[Launch | HostStep, Turns]]:
    """A loop's turns share their code and differ only in addresses."""
    for step in steps:
        if isinstance(step, Repeat):
            for turn in range(step.count):
                yield from unrolled(step.steps, {**turns, step: turn})
        else:
            yield step, turns


def in_root(view: View, turns: Turns) -> View:
    """The same cells, as a view of the buffer that owns them."""
    buffer = view.buffer
    offset = sum(
        alias.offset + alias.advance * turns.get(alias.loop, 0) for alias in buffer.aliases
    )
    return View(buffer.root, view.shape, view.strides, view.offset + offset)


def unaliased(view: View) -> View:
    """As `in_root`, as far as that is the same in every turn."""
    while (alias := view.buffer.alias) and alias.loop is None:
        view = replace(view, buffer=alias.buffer, offset=view.offset + alias.offset)
    return view


def alignment(view: View) -> int:
    """A number of cells that divides the view's offset in every turn. It is 0 if any does."""
    moves = (common_factor(x.offset, x.advance) for x in view.buffer.aliases)
    return common_factor(view.offset, *moves)


def common_factor(*sizes: int | Size) -> int:
    """A number that divides all of `sizes`, at any values of their symbols."""
    return math.gcd(*(math.gcd(*x.terms.values()) if isinstance(x, Size) else x for x in sizes))


def may_overlap(a: View, b: View) -> bool:
    """False if they surely share no cell within one turn of their loops."""
    if a.buffer.root is not b.buffer.root:
        return False
    if advances(a) != advances(b):
        return True
    a, b = in_root(a, {}), in_root(b, {})
    if any(is_symbolic((x.shape, x.strides, x.offset)) for x in (a, b)):
        return not (_ends_before(a, b) or _ends_before(b, a))
    base = np.zeros(1, np.uint8)

    def pattern(view: View) -> Array:
        """A byte for each cell, which is never read."""
        shape, strides = (2, *view.shape), (view.offset, *view.strides)
        return np.lib.stride_tricks.as_strided(base, shape, strides, writeable=False)[1:]

    tries: Any = _MOST_TRIES  # NumPy's annotations allow only its two special values
    return bool(np.may_share_memory(pattern(a), pattern(b), max_work=tries))


def _ends_before(a: View, b: View) -> bool:
    if not all(is_surely_at_most(0, step) for step in (*a.strides, *b.strides)):
        return False
    last = a.offset + sum((size - 1) * step for size, step in zip(a.shape, a.strides, strict=True))
    return is_surely_at_most(last + 1, b.offset)


def advances(view: View) -> Counter[object]:
    """How many cells it moves in each turn of each loop."""
    found = Counter[object]()
    for alias in view.buffer.aliases:
        found[alias.loop] += alias.advance
    return found
