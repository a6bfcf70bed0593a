"""Writing results straight into their targets, wherever nothing still needs the old content."""

from collections.abc import Sequence
from dataclasses import replace

from nnrt.compiler.kernels import (
    Access,
    Expression,
    HostStep,
    Launch,
    MapKernel,
    Step,
    Store,
    leaf_steps,
)
from nnrt.compiler.memory import Alias, Buffer, View


def deliver(steps: list[Step], sources: Sequence[Buffer], targets: Sequence[Buffer]) -> list[Step]:
    """Make each source an alias of its target, or else copy it there at the end."""
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    last_refusal = -1  # a host step may refuse the data, and state must then be as it was
    for position, step in enumerate(steps):
        for view in step.views:
            for buffer in _owners(view.buffer):
                first_use.setdefault(buffer, position)
                last_use[buffer] = position
        if any(isinstance(s, HostStep) and s.node.op.may_refuse for s in leaf_steps([step])):
            last_refusal = position

    copies: list[Step] = []
    for source, target in zip(sources, targets, strict=True):
        written, read = first_use[source], last_use.get(target, -1)
        free = read < written or (read == written and _in_step(steps[written], source, target))
        if free and (target not in last_use or written > last_refusal):
            source.alias = Alias(target)
        else:
            copies.append(_copy(source, target))
    return steps + copies


def _owners(buffer: Buffer) -> list[Buffer]:
    return [buffer] if buffer.alias is None else [buffer, *_owners(buffer.alias.buffer)]


def _in_step(step: Step, source: Buffer, target: Buffer) -> bool:
    """Whether a kernel reads each cell of `target` only where it writes that cell of `source`."""
    if not isinstance(step, Launch):
        return False
    kernel, views = step.kernel, step.views
    reads = {slot for slot, view in enumerate(views) if target in _owners(view.buffer)}
    writes = [slot for slot, view in enumerate(views) if view.buffer is source]
    if len(reads) > 1 or len(writes) > 1:
        return False
    (read,), (write,) = reads, writes
    if isinstance(kernel, MapKernel):
        stages = [kernel.body, kernel.epilogue]
    else:
        stages = [Expression(tuple(access for _, access in kernel.operands)), kernel.epilogue]
    for stage in stages:
        loads = any(access.slot == read for access in stage.loads())
        stores = any(s.access.slot == write and not s.accumulate for s in stage.stores)
        if loads != stores:
            return False
    return views[read] == replace(views[write], buffer=target)


def _copy(source: Buffer, target: Buffer) -> Launch:
    load, store = (Access(slot, (1,), source.dtype) for slot in range(2))
    kernel = MapKernel((source.size,), Expression((load,), (Store(0, store),)))
    return Launch(kernel, [View(buffer, (source.size,), (1,)) for buffer in (source, target)])
