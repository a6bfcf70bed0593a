"""The labels that a network's losses take, and the numbers that they may be."""

import numpy as np

from nnrt.base.arrays import Array
from nnrt.data.arrays import require_valid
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
            name = names[function.inputs[1]]
            found[name] = "classes" if function.type in CLASS_LOSSES else "binary"
    return found


def check_labels(name: str, kind: Labels, rows: Array) -> None:
    """The losses themselves would cut a fraction off, or go on to negative values."""
    valid = rows == np.trunc(rows) if kind == "classes" else (rows >= 0) & (rows <= 1)
    expected = "whole numbers" if kind == "classes" else "from 0 to 1"
    rule = f"the loss needs the labels in {name!r} to be {expected}"
    cure = "`loss` and `classes` choose another loss"
    require_valid(valid, rows, lambda label: f"{rule}, found {label:g}; {cure}")
