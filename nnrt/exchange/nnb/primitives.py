"""Primitives as the runtime's functions. This serves every function that the runtime lacks."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.exchange.nnb.network import Builder, InexpressibleError
from nnrt.graph.contraction import Contract
from nnrt.graph.core import Node
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.evaluation import run_node
from nnrt.graph.gathering import Gather
from nnrt.graph.loop import Loop
from nnrt.graph.reductions import Reduce
from nnrt.graph.views import Broadcast, Place, Reshape, Slice, Transpose, whole

Operand = str | Array  # a variable, or a value that is known at export

LACKING = "nnabla-c-runtime lacks it, and has no functions that add up to it exactly"
_MOST_SLICES = 512
_UNARY = {"exp": "Exp", "log": "Log", "tanh": "Tanh", "sigmoid": "Sigmoid"}
# Of two tensors; with a number on the right; with a number on the left.
_BINARY = {
    "add": ("Add2", "AddScalar", "AddScalar"),
    "subtract": ("Sub2", None, "RSubScalar"),
    "multiply": ("Mul2", "MulScalar", "MulScalar"),
    "divide": ("Div2", None, "RDivScalar"),
    "power": ("Pow2", "PowScalar", "RPowScalar"),
    "maximum": ("Maximum2", "MaximumScalar", "MaximumScalar"),
    "minimum": ("Minimum2", "MinimumScalar", "MinimumScalar"),
}


def write_node(builder: Builder, node: Node, operands: Sequence[Operand]) -> Sequence[Operand]:
    known = [x for x in operands if not isinstance(x, str)]
    if len(known) == len(operands):
        return run_node(node, known)
    if any(y.dtype != "float32" for y in node.outputs):
        raise InexpressibleError(LACKING)
    if isinstance(node.op, Loop):
        return _unrolled(builder, node.op, operands)
    return [_primitive(builder, node, operands)]


def as_variable(builder: Builder, x: Operand) -> str:
    return x if isinstance(x, str) else builder.constant(x)


def _primitive(builder: Builder, node: Node, operands: Sequence[Operand]) -> str:
    op, shape, x = node.op, node.output.shape, operands[0]
    match op:
        case Elementwise(name):
            return _elementwise(builder, name, operands, shape)
        case Contract():
            return _product(builder, op, *(as_variable(builder, each) for each in operands))
        case Place():
            return _place(builder, op, [as_variable(builder, each) for each in operands])
        case Reshape() if isinstance(x, str):
            return builder.reshape(x, shape)
        case Transpose(axes) if isinstance(x, str):
            return builder.transpose(x, axes)
        case Slice(region) if isinstance(x, str):
            return builder.crop(x, region)
        case Broadcast() if isinstance(x, str):
            return _broadcast(builder, x, shape)
        case Reduce() if isinstance(x, str):
            return write_reduction(builder, op, x, shape)
        case Gather(axis) if isinstance(x, str) and not isinstance(indices := operands[1], str):
            if indices.size == indices.shape[axis]:
                return _take(builder, x, indices.ravel().tolist(), axis)
    raise InexpressibleError(LACKING)


def _elementwise(builder: Builder, name: str, operands: Sequence[Operand], shape: Shape) -> str:
    def aligned(x: Operand) -> str:
        x = as_variable(builder, x)
        return builder.reshape(x, builder.shape(x) or (1,) * len(shape))

    if name in _UNARY:
        return builder.call(_UNARY[name], [aligned(operands[0])], shape)
    if name == "negative":
        return builder.call("MulScalar", [aligned(operands[0])], shape, val=-1.0)
    if name == "sqrt":
        return builder.call("PowScalar", [aligned(operands[0])], shape, val=0.5)
    if name not in _BINARY:
        raise InexpressibleError(LACKING)
    general, *with_number = _BINARY[name]
    for kind, (x, number) in zip(with_number, (operands, operands[::-1]), strict=True):
        if kind and not isinstance(number, str) and number.size == 1:
            return builder.call(kind, [aligned(x)], shape, val=float(number.item()))
    return builder.call(general, [aligned(x) for x in operands], shape)


def _broadcast(builder: Builder, x: str, shape: Shape) -> str:
    """An axis at a time, so that the ones to multiply by take little room."""
    x = builder.reshape(x, builder.shape(x) or (1,) * len(shape))
    for axis, size in enumerate(shape):
        if builder.shape(x)[axis] != size:
            ones = np.ones(_resized((1,) * len(shape), axis, size))
            x = builder.call(
                "Mul2", [x, builder.constant(ones)], _resized(builder.shape(x), axis, size)
            )
    return x


def write_reduction(builder: Builder, op: Reduce, x: str, shape: Shape) -> str:
    if op.kind == "sum":
        return builder.call("Sum", [x], shape, axes=op.axes, keep_dims=True)
    sizes = builder.shape(x)
    if op.kind == "min":
        x = builder.call("MulScalar", [x], sizes, val=-1.0)
    for axis in op.axes:
        before, length, after = math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])
        window = {"kernel": (length, 1), "stride": (1, 1), "pad": (0, 0), "ignore_border": True}
        rows = builder.reshape(x, (before, length, after))
        x = builder.call("MaxPooling", [rows], (before, 1, after), **window)
        sizes = _resized(sizes, axis, 1)
    x = builder.reshape(x, shape)
    return builder.call("MulScalar", [x], shape, val=-1.0) if op.kind == "min" else x


def _product(builder: Builder, op: Contract, a: str, b: str) -> str:
    sizes = op.sizes(builder.shape(a), builder.shape(b))

    def grouped(*groups: Sequence[int]) -> Shape:
        return tuple(math.prod(sizes[label] for label in group) for group in groups)

    def matrices(x: str, labels: Sequence[int], *groups: Sequence[int]) -> str:
        x = builder.transpose(x, [labels.index(label) for group in groups for label in group])
        return builder.reshape(x, grouped(*groups))

    if b in builder.network.constants and grouped(op.batch) == (1,):
        a = matrices(a, op.left, op.batch + op.rows, op.summed)
        b = matrices(b, op.right, op.batch + op.summed, op.columns)
        y = builder.call("Affine", [a, b], grouped(op.rows, op.columns), base_axis=1)
    else:
        a = matrices(a, op.left, op.batch, op.rows, op.summed)
        b = matrices(b, op.right, op.batch, op.summed, op.columns)
        # The runtime's BatchMatmul adds to whatever its output holds, so that is cleared first.
        shape, zero = grouped(op.batch, op.rows, op.columns), builder.constant(np.zeros((1, 1, 1)))
        widths = tuple(width for size in shape for width in (0, size - 1))
        y = builder.call("Pad", [zero], shape, pad_width=widths, mode="constant")
        builder.add("BatchMatmul", [a, b], [y])
    order = op.batch + op.rows + op.columns
    y = builder.reshape(y, tuple(sizes[label] for label in order))
    return builder.transpose(y, [order.index(label) for label in op.result])


def _place(builder: Builder, op: Place, parts: Sequence[str]) -> str:
    if any(cells.step != 1 and len(cells) > 1 for region in op.regions for cells in region):
        raise InexpressibleError(LACKING)
    if len(parts) == 1:
        pairs = zip(op.regions[0], op.shape, strict=True)
        widths = tuple(width for cells, size in pairs for width in (cells[0], size - 1 - cells[-1]))
        filling = {"pad_width": widths, "mode": "constant", "constant_value": float(op.fill)}
        return builder.call("Pad", parts, op.shape, **filling) if any(widths) else parts[0]
    if (axis := op.joined_axis()) is None:
        raise InexpressibleError(LACKING)
    return builder.call("Concatenate", parts, op.shape, axis=axis)


def _take(builder: Builder, x: str, indices: Sequence[int], axis: int) -> str:
    """A slice for each run of neighbours."""
    groups = itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    runs = [range(run[0][1], run[-1][1] + 1) for run in (list(group) for _, group in groups)]
    if len(runs) > _MOST_SLICES:
        raise InexpressibleError(f"it would take more than {_MOST_SLICES} slices")
    parts = {run: _cut(builder, x, axis, run) for run in dict.fromkeys(runs)}
    if len(runs) == 1:
        return parts[runs[0]]
    shape = _resized(builder.shape(x), axis, len(indices))
    return builder.call("Concatenate", [parts[run] for run in runs], shape, axis=axis)


def _unrolled(builder: Builder, loop: Loop, operands: Sequence[Operand]) -> list[Operand]:
    def item(sequence: Operand, turn: int) -> Operand:
        if not isinstance(sequence, str):
            return sequence[turn, ...]
        row = _cut(builder, sequence, 0, range(turn, turn + 1))
        return builder.reshape(row, builder.shape(sequence)[1:])

    def stack(column: Sequence[Operand]) -> Operand:
        parts = [as_variable(builder, part) for part in column]
        return builder.call("Stack", parts, (loop.length, *builder.shape(parts[0])), axis=0)

    return loop.unroll(operands, partial(write_node, builder), item, stack)


def _cut(builder: Builder, x: str, axis: int, cells: range) -> str:
    region = whole(builder.shape(x))
    return builder.crop(x, (*region[:axis], cells, *region[axis + 1 :]))


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
