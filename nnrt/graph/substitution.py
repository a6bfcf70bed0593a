"""The same graph with other sizes in place of its symbolic ones."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from nnrt.graph.core import Graph, Node, Value, placeholder
from nnrt.graph.sizes import Size, substituted
from nnrt.graph.spans import Span, span

Change = Callable[[Any], int]  # from one symbolic size to what replaces it


def resized(item: Any, change: Change) -> Any:
    """A size, a graph, or an operation or tuple that may hold such. With no symbol, it stays."""
    if isinstance(item, Size):
        return change(item)
    if isinstance(item, tuple):
        parts = [resized(each, change) for each in item]
        if _are_same(parts, item):
            return item
        return item._make(parts) if hasattr(item, "_make") else tuple(parts)
    if isinstance(item, Span):
        return span(*resized((item.start, item.count, item.step), change))
    if isinstance(item, Graph):
        return _resized_graph(item, change)
    if is_dataclass(item) and not isinstance(item, type):
        names = [field.name for field in fields(item)]
        old = tuple(getattr(item, name) for name in names)
        if (new := resized(old, change)) is not old:
            return replace(item, **dict(zip(names, new, strict=True)))
    return item


def at_sizes(item: Any, values: Mapping[str, int]) -> Any:
    return resized(item, functools.partial(substituted, values=values))


def sizes_in(item: Any) -> tuple[int, ...]:
    """The distinct symbolic sizes in all that `resized` takes."""
    found: dict[int, None] = {}

    def note(size: int) -> int:
        found[size] = None
        return size

    resized(item, note)
    return tuple(found)


def _resized_graph(graph: Graph, change: Change) -> Graph:
    new: dict[Value, Value] = {}
    for x in graph.inputs:
        if (shape := resized(x.shape, change)) is not x.shape:
            new[x] = placeholder(shape, x.dtype)
    has_changed = bool(new)
    for node in graph.nodes:
        old = node.op, tuple(y.shape for y in node.outputs)
        op, shapes = parts = resized(old, change)
        # From the first change on, every node is made again, so that their order stays.
        if has_changed := has_changed or parts is not old:
            types = [(shape, y.dtype) for shape, y in zip(shapes, node.outputs, strict=True)]
            copy = Node(op, [new.get(x, x) for x in node.inputs], types)
            copy.origin = node.origin
            new.update(zip(node.outputs, copy.outputs, strict=True))
    ends = ([new.get(x, x) for x in values] for values in (graph.inputs, graph.outputs))
    return Graph(*ends) if has_changed else graph


def _are_same(new: Iterable[object], old: Iterable[object]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
