"""Operators in the types that ONNX defines them for, and that ONNX Runtime implements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnrt.exchange.onnx_export.operators import INT64, VIEWS, Named, Operator
from nnrt.graph.core import BOOL, FLOAT32, FLOAT64, INT32, Node, Value
from nnrt.graph.elementwise import Elementwise, cast, elementwise
from nnrt.graph.reductions import Reduce


def in_supported_types(node: Node, inputs: Sequence[Value]) -> Value | None:
    dtype = node.outputs[0].dtype
    is_rare = dtype.kind != "f" and dtype not in (INT32, INT64)
    wide = INT32 if dtype.itemsize < 4 else INT64
    match node.op:
        case Elementwise("where") if is_rare:
            choices = (cast(x, wide) for x in inputs[1:])
            return cast(elementwise("where", inputs[0], *choices), dtype)
        case Elementwise("less" | "less_equal" as name) if inputs[0].dtype == BOOL:
            return elementwise(name, *(cast(x, INT32) for x in inputs))
        case Elementwise("shift_left" | "shift_right" as name) if dtype.kind == "i":
            # Flipping the bits of a negative number before and after fills in its sign.
            x, distance = cast(inputs[0], INT64), cast(inputs[1], np.uint64)
            flips = cast(x < 0, INT64) * (name == "shift_right")
            moved = elementwise(name, cast(x - flips * (2 * x + 1), np.uint64), distance)
            return cast((y := cast(moved, INT64)) - flips * (2 * y + 1), dtype)
        case Reduce() as op if is_rare:
            return cast(op(cast(inputs[0], wide)), dtype)
        case Operator("Conv") as op if _was_widened(inputs[0]):  # as `ConvInteger` is on import
            narrow = replace(op, types=[(node.output.shape, FLOAT32)])
            return cast(Node(narrow, [cast(x, FLOAT32) for x in inputs]).output, dtype)
    return None


def _was_widened(x: Value) -> bool:
    while isinstance(x.op, (Named, *VIEWS)):
        (x,) = x.node.inputs
    return x.op == Elementwise("cast", FLOAT64)
