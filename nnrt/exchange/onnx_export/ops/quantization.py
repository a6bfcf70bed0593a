"""nnabla's quantized tensors are whole numbers held as floats. Here they become true integers."""

from typing import Any

import numpy as np

from nnrt.base.arrays import Array, DType, limits
from nnrt.exchange.onnx_export.operators import Stored, known, operator
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.functions import quantization
from nnrt.graph.core import Graph, Value
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.evaluation import evaluate

_TYPES: dict[int, DType] = {1: np.dtype(np.int8), 2: np.dtype(np.uint8)}


def _holds(dtype: DType, numbers: Array) -> bool:
    return np.array_equal(numbers, np.clip(np.rint(numbers), *limits(dtype)))


def _grid(scale: Value, zero_point: Value, dtype: DType) -> tuple[list[Value], dict[str, Any]]:
    """The inputs and attributes. ONNX has one scale in all, or one for each index of one axis."""
    scales, zeros = known(scale), known(zero_point)
    only_if(scales and zeros and _holds(dtype, zeros.array) and (scales.array > 0).all())
    assert scales and zeros
    steps, offsets = np.broadcast_arrays(scales.array, zeros.array)
    axes = [axis for axis, size in enumerate(steps.shape) if size > 1]
    only_if(len(axes) <= 1)
    step = Stored(scales.name, steps.squeeze())()
    offset = Stored(zeros.name, offsets.squeeze().astype(dtype))()
    return [step, offset], {"axis": axes[0]} if axes else {}


@op_for("QuantizeLinear")
def quantize_linear(
    x: Value, scale: Value, zero_point: Value, *, round_mode: str, narrow_range: bool, dtype: int
) -> Value:
    grid, attributes = _grid(scale, zero_point, _TYPES[dtype])
    exact = quantization.quantize_linear(
        x, scale, zero_point, round_mode=round_mode, narrow_range=narrow_range, dtype=dtype
    )
    if weights := known(x):
        (levels,) = evaluate(Graph([], [exact]), [])
        only_if(np.isfinite(levels).all())
        return Stored(weights.name, levels.astype(_TYPES[dtype]))()
    if round_mode != "HALF_TO_EVEN" or narrow_range:
        # ONNX has neither, so it gets numbers that are already on the grid.
        x = quantization.dequantize_linear(exact, scale, zero_point)
    return operator("QuantizeLinear", x, *grid, dtype=_TYPES[dtype], **attributes)


@op_for("DequantizeLinear")
def dequantize_linear(x: Value, scale: Value, zero_point: Value) -> Value:
    levels = x
    if x.op == Elementwise("cast", x.dtype):
        (levels,) = x.node.inputs
    elif (weights := known(x)) and (zeros := known(zero_point)):
        for dtype in _TYPES.values():
            if _holds(dtype, weights.array) and _holds(dtype, zeros.array):
                levels = Stored(weights.name, weights.array.astype(dtype))()
                break
    only_if(levels.dtype in _TYPES.values())
    grid, attributes = _grid(scale, zero_point, levels.dtype)
    return operator("DequantizeLinear", levels, *grid, dtype=x.dtype, **attributes)
