"""The labels that a network's losses take, and the numbers that they may be."""

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import SampleError
from nnrt.data.sample_reader import Labels
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.recipes import BINARY_LOSSES, CLASS_LOSSES


def labels_of(bound: BoundNetwork) -> dict[str, Labels]:
    """By data name, the inputs that reach a loss unchanged."""
    names = {port.variable: port.name for port in bound.ports}
    found: dict[str, Labels] = {}
    for function in (call.function for call in bound.graph.calls):
        if function.type in ("Identity", "Reshape", "Unlink") and function.inputs[0] in names:
            names[function.outputs[0]] = names[function.inputs[0]]
        elif function.type in CLASS_LOSSES | BINARY_LOSSES and function.inputs[1] in names:
            found[names[function.inputs[1]]] = (
                "classes" if function.type in CLASS_LOSSES else "binary"
            )
    return found


def check_labels(name: str, kind: Labels, rows: Array) -> None:
    """The losses themselves would cut a fraction off, or go on to negative values."""
    valid = rows == np.trunc(rows) if kind == "classes" else (rows >= 0) & (rows <= 1)
    if not valid.all():
        position = np.unravel_index(np.argmin(valid), valid.shape)
        expected = "whole numbers" if kind == "classes" else "from 0 to 1"
        error = SampleError(
            f"the loss needs the labels in {name!r} to be {expected}, found {rows[position]:g}; "
            "`loss` and `classes` choose another loss"
        )
        error.row = int(position[0]) if position else 0
        raise error
