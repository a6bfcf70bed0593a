"""Rearranging and reducing."""

from collections.abc import Sequence
from operator import lt
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_export.operators import INT64, integers, operator, operators
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.functions.checks import axes_of
from nnrt.graph.core import Value
from nnrt.graph.elementwise import cast
from nnrt.graph.sizes import hints
from nnrt.graph.views import reshape


@op_for("Embed")
def embed(indices: Value, rows: Value, *, shapes: Sequence[Shape]) -> Value:
    return operator("Gather", rows, cast(indices, INT64), shape=shapes[0])


@op_for("Pad")
def pad(x: Value, *, pad_width: Shape, mode: str, shapes: Sequence[Shape]) -> Value:
    numbers = (0,) * (2 * x.ndim - len(pad_width)) + pad_width
    widths = numbers[::2] + numbers[1::2]
    only_if(set(widths) != {0} and mode != "constant")
    if mode == "reflect":  # the hints come first, as the function's own form needs no condition
        only_if(all(map(lt, hints(widths), hints(x.shape * 2))))
        only_if(all(map(lt, widths, x.shape * 2)))
    mode = "edge" if mode == "repeat" else mode
    return operator("Pad", x, integers(widths), shape=shapes[0], mode=mode)


@op_for("Tile")
def tile(x: Value, *, reps: Shape, shapes: Sequence[Shape]) -> Value:
    x = reshape(x, (1,) * (len(reps) - x.ndim) + x.shape)
    only_if(x.ndim)
    return operator("Tile", x, integers((1,) * (x.ndim - len(reps)) + reps), shape=shapes[0])


@op_for("Split")
def split(x: Value, *, axis: int, shapes: Sequence[Shape]) -> Sequence[Value]:
    axis %= x.ndim
    each = ((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    parts = operators("Split", [x, integers([1] * len(shapes))], [each] * len(shapes), axis=axis)
    return [reshape(part, shapes[0]) for part in parts]


@op_for("Trilu")
def trilu(x: Value, *, k: int, upper: bool, opset: int) -> Value:
    only_if(opset >= 14)
    return operator("Trilu", x, integers(k), upper=upper)


@op_for("Mean", "Prod", "Norm")
def reduction(
    x: Value, *, function: str, arguments: dict[str, Any], shapes: Sequence[Shape]
) -> Value:
    kind, axes = f"Reduce{function}", axes_of(x, arguments["axes"])
    only_if(axes)
    if function == "Norm":
        only_if(arguments["p"] in (1, 2))
        kind = f"ReduceL{arguments['p']:.0f}"
    return operator(kind, x, shape=shapes[0], axes=axes, keepdims=arguments["keep_dims"])
