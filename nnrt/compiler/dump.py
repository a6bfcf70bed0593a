"""`NNRT_DUMP=FOLDER` keeps the graph after each pass, and the generated code."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

from nnrt.base.errors import located
from nnrt.graph.core import Constant, Graph, Value, scalar_of
from nnrt.graph.loop import Loop

_numbers = itertools.count()


def dump(name: str, text: Callable[[], str]) -> None:
    """Files are numbered in the order that they come."""
    if folder := os.environ.get("NNRT_DUMP"):
        with located(f"NNRT_DUMP={folder}"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{next(_numbers):03d}-{name}").write_text(text(), encoding="utf-8")


def graph_text(graph: Graph) -> str:
    names: dict[Value, str] = {}

    def declared(value: Value) -> str:
        names[value] = f"%{len(names)}"
        return f"{names[value]}: {value.dtype}{list(value.shape)}"

    lines = [f"input {declared(value)}" for value in graph.inputs]
    for node in graph.nodes:
        op, body = str(node.op), []
        if isinstance(node.op, Loop):
            op, body = f"Loop({node.op.length} turns)", graph_text(node.op.body).splitlines()
        elif isinstance(node.op, Constant):
            op = "Constant" if scalar_of(node.output) is None else f"{scalar_of(node.output)}"
        operands = " ".join(names[value] for value in node.inputs)
        lines.append(f"{', '.join(map(declared, node.outputs))} = {op} {operands}  # {node.origin}")
        lines += (f"    {line}" for line in body)
    return "\n".join([*lines, f"output {' '.join(names[value] for value in graph.outputs)}\n"])
