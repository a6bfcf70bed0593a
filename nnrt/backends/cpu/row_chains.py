"""One kernel for a normalization or a softmax, with the elementwise work round it.

Each of their sums needs the one before, but only that of its own row. So a thread takes a row
through all of them while it is in the first-level cache, and waits for no other thread.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import KernelCode
from nnrt.backends.cpu.map_kernel import choose_blocking, coalesced, emit_whole_map
from nnrt.backends.cpu.target import Target
from nnrt.compiler.kernels import Access, Launch, MapKernel, Repeat, RowChain, Step
from nnrt.compiler.memory import View
from nnrt.graph.sizes import hint_of, is_surely_at_most

_FEWEST_ROWS, _LONGEST_ROW, _MOST_LINKS = 8, 2**13, 6


def chain_rows(steps: Sequence[Step], target: Target) -> list[Step]:
    chained: list[Step] = []
    links: list[Launch] = []  # of the last step, if more can join it
    for step in steps:
        if isinstance(step, Repeat):
            step.steps = chain_rows(step.steps, target)
        link = _by_rows(step, target)
        if link and 0 < len(links) < _MOST_LINKS and _continues(links, link):
            links.append(link)
            chained[-1] = _joined(links)
        else:
            links = [link] if link and _kernel(link).reductions else []
            chained.append(step)
    return chained


def emit_row_chain(code: KernelCode, chain: RowChain, target: Target) -> Work:
    starts, cycles = list(code.pointers), 0
    with code.loop(code.begin, code.end) as row:
        for link in chain.links:
            for x in link.accesses():
                distance = row * (x.strides[0] * x.dtype.itemsize)
                code.pointers[x.slot] = code.offset(starts[x.slot], distance, "i8")
            cycles += emit_whole_map(code, replace(link, shape=(1, link.shape[1])), target).cycles
    return Work(chain.shape[0], chain.shape[0] * cycles)


def _by_rows(step: Step, target: Target) -> Launch | None:
    """The step over (rows, cells), if it takes each row alone and its vectors run along them."""
    if not (isinstance(step, Launch) and isinstance(step.kernel, MapKernel)):
        return None
    kernel = coalesced(step.kernel)
    if len(kernel.shape) != 2 or kernel.axes != ((1,) if kernel.reductions else ()):
        return None
    rows, cells = map(hint_of, kernel.shape)
    if rows < _FEWEST_ROWS or not target.lanes <= cells <= _LONGEST_ROW:
        return None
    is_plain = all(x.strides[1] in (0, 1) for x in kernel.accesses())
    adds = any(store.accumulate for store in kernel.body.stores)
    fits = is_plain and not adds and choose_blocking(kernel, target).vector_axis == 1
    return Launch(kernel, step.views, step.origins) if fits else None


def _continues(links: Sequence[Launch], link: Launch) -> bool:
    """Whether it shares memory with the chain, and no row touches what another one writes."""
    if link.kernel.shape != links[0].kernel.shape:
        return False
    earlier = itertools.chain.from_iterable(map(_uses, links))
    shared = [
        (view, x, other, y)
        for (view, x, writes), (other, y, also) in itertools.product(earlier, _uses(link))
        if view.buffer.root is other.buffer.root and (writes or also)
    ]
    last = link.kernel.shape[1] - 1
    return bool(shared) and all(
        (view.buffer, view.offset, x.strides) == (other.buffer, other.offset, y.strides)
        and is_surely_at_most(last * x.strides[1] + 1, x.strides[0])
        for view, x, other, y in shared
    )


def _uses(link: Launch) -> Iterator[tuple[View, Access, bool]]:
    """Each access, with its view and whether it writes."""
    kernel = _kernel(link)
    for part in (kernel.body, kernel.epilogue):
        yield from ((link.views[x.slot], x, False) for x in part.loads())
        yield from ((link.views[x.slot], x, True) for _, x, _ in part.stores)


def _joined(links: Sequence[Launch]) -> Launch:
    slots: dict[View, int] = {}

    def renumbered(link: Launch) -> MapKernel:
        def moved(x: Access) -> Access:
            return replace(x, slot=slots.setdefault(link.views[x.slot], len(slots)))

        kernel = _kernel(link)
        body, epilogue = kernel.body.mapped(moved), kernel.epilogue.mapped(moved)
        return replace(kernel, body=body, epilogue=epilogue)

    chain = RowChain(tuple(map(renumbered, links)))
    return Launch(chain, list(slots), [origin for link in links for origin in link.origins])


def _kernel(link: Launch) -> MapKernel:
    assert isinstance(link.kernel, MapKernel)
    return link.kernel
