"""Digests that are equal for graphs that compute the same, in this process or another."""

import hashlib
from dataclasses import fields, is_dataclass

from nnrt.graph.core import Graph, Operation
from nnrt.graph.views import Place


def digest_of(graph: Graph, with_origins: bool = False) -> str:
    """`with_origins` also tells apart graphs whose refusals would name other functions."""
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    digest = hashlib.sha256(repr([(x.shape, x.dtype.str) for x in graph.inputs]).encode())
    texts: dict[Operation, str] = {}  # a graph has few distinct operations
    for node in graph.nodes:
        if (text := texts.get(node.op)) is None or isinstance(node.op, Place):  # as 0.0 == -0.0
            text = texts[node.op] = repr(described(node.op, with_origins))
        origin = tuple(node.origin or ()) if with_origins else None
        digest.update(f"{text}{[numbers[x] for x in node.inputs]}{origin}".encode())
        for value in node.outputs:
            numbers[value] = len(numbers)
    digest.update(repr([numbers[value] for value in graph.outputs]).encode())
    return digest.hexdigest()


def described(op: Operation, with_origins: bool = False) -> list[object]:
    """Leaves out functions, which say only how to differentiate."""
    assert is_dataclass(op)
    parts: list[object] = [type(op).__module__, type(op).__name__]
    for field in fields(op):
        if isinstance(part := getattr(op, field.name), Graph):
            parts.append(digest_of(part, with_origins))
        elif isinstance(part, bytes):
            parts.append(hashlib.sha256(part).hexdigest())
        elif not callable(part):
            parts.append(part)
    return parts
