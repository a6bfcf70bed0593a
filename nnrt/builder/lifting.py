"""Writing a primitive graph back as the format's functions, so that a gradient can be saved.

Booleans and integers become floats, as they are in files.
"""

import math
import string
from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, located, require
from nnrt.builder.variables import BATCH, Variable, ancestry, apply, call, marked, table
from nnrt.compiler.passes.decomposition import decomposed
from nnrt.functions import FUNCTIONS
from nnrt.functions.shapes import OPEN
from nnrt.graph import gathering, linear_algebra, views
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolve, InputGradient
from nnrt.graph.core import Constant, Graph, Node, Placeholder, SizeValue, Value
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.fourier import Fourier
from nnrt.graph.indices import Arange, Checked, Required
from nnrt.graph.reductions import Reduce
from nnrt.graph.sizes import is_symbolic, larger

_TWO_INPUTS = {
    "add": "Add2",
    "subtract": "Sub2",
    "multiply": "Mul2",
    "divide": "Div2",
    "power": "Pow2",
    "maximum": "Maximum2",
    "minimum": "Minimum2",
    "fmod": "Mod2",
}


def lifted_gradients(y: Variable, wrt: Sequence[Variable]) -> list[Variable]:
    known = ancestry([y, *wrt])
    seed = views.full(y._value.shape, 1, y._value.dtype)
    found = dense_gradients([(y._value, seed)], [x._value for x in wrt])
    graph = Graph([x._value for x in known], found)
    require(
        not any(isinstance(node.op, Placeholder) for node in graph.nodes),
        "grad: a gradient cannot be saved through a random function other than Dropout, "
        "or through one with state of its own",
    )
    return lifted(graph, known)


def lifted(graph: Graph, inputs: Sequence[Variable]) -> list[Variable]:
    with located("grad"):
        graph = decomposed(graph)
        variables = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            variables[node.output] = _lift(node, [variables[x] for x in node.inputs])
    results = [call("Identity", [variables[value]], {}) for value in graph.outputs]
    for made in results:
        made.is_exact = True
    return [made.outputs[0] for made in results]


def _lift(node: Node, inputs: Sequence[Variable]) -> Variable:
    shape = marked(node.output.shape)
    match node.op:
        case Constant() as op:
            array = op.evaluate()
            if array.size == 1:
                return apply("Constant", val=float(array.item()), shape=shape)
            return table(array)
        case SizeValue(size):
            return _size(size)
        case Arange():
            return _counting(node.output.size)
        case Elementwise(name):
            return _elementwise(node, name, inputs, shape)
        case views.Reshape():
            return inputs[0].reshape(*shape)
        case views.Transpose(axes):
            return inputs[0].transpose(*axes)
        case views.Broadcast():
            return _broadcast(inputs[0], node.output)
        case views.Slice(region):
            return _slice(inputs[0], region, node.inputs[0].shape)
        case views.Place(full, (region,), fill):
            pairs = zip(region, full, strict=True)
            widths = [n for r, size in pairs for n in (r.start, size - r.stop)]
            return apply("Pad", *inputs, pad_width=widths, mode="constant", constant_value=fill)
        case Reduce(kind, axes):
            return apply(kind.title(), *inputs, axes=axes, keep_dims=True)
        case Contract(left, right, result):
            a, b, c = ("".join(string.ascii_letters[i] for i in x) for x in (left, right, result))
            return apply("Einsum", *inputs, equation=f"{a},{b}->{c}")
        case Convolve() | InputGradient() as op:
            return _convolution(op, *inputs)
        case Checked(limit, negative):
            return inputs[0] + _compare("less", inputs[0], 0) * (limit if negative == "wrap" else 0)
        case gathering.Gather(axis):
            return _gather(node, inputs[0], inputs[1], axis)
        case gathering.ScatterAdd(axis):
            zeros = _broadcast(apply("Constant", val=0, shape=()), node.output)
            indices = _broadcast(inputs[1], node.inputs[0])
            return apply("ScatterAdd", zeros, indices, inputs[0], axis=axis)
        case gathering.ArgSort(axis):
            return apply("Sort", *inputs, axis=axis, only_index=True)
        case Required():
            return inputs[0]
        case Cumulative(how, axis, reverse):
            running = "CumSum" if how == "sum" else "CumProd"
            return apply(running, *inputs, axis=axis, reverse=reverse)
        case Fourier(rank, inverse):
            scale = math.prod(shape[-rank - 1 : -1]) if inverse else 1
            return apply("IFFT" if inverse else "FFT", *inputs, signal_ndim=rank) * scale
        case linear_algebra.Determinant(logarithm):
            return apply("BatchLogdet" if logarithm else "BatchDet", *inputs)
        case linear_algebra.Inverse():
            return apply("BatchInv", *inputs)
        case linear_algebra.Cholesky():
            return apply("BatchCholesky", *inputs)
    raise _unwritable(type(node.op).__name__)


def _unwritable(what: str) -> NnrtError:
    return NnrtError(
        f"the gradient needs {what}, which cannot be written as the format's functions"
    )


def _size(size: int) -> Variable:
    """The count of a mean over the batch, or its like. nnabla can compute a multiple of that."""
    if is_symbolic(times := size // BATCH) or times * BATCH != size:
        return apply("Constant", val=size, shape=())
    return apply("ReduceSum", _ones(BATCH)) * times


def _ones(size: int) -> Variable:
    if is_symbolic(size) and not is_symbolic(times := size // BATCH) and times * BATCH == size:
        return apply("Constant", val=1, shape=(-1, times)).reshape(-1)
    return apply("Constant", val=1, shape=(size,))


def _counting(size: int) -> Variable:
    return apply("CumSum", _ones(size), axis=0, exclusive=True)


def _along(vector: Variable, axis: int, rank: int) -> Variable:
    return vector.reshape(*(vector.shape[0] if i == axis else 1 for i in range(rank)))


def _elementwise(node: Node, name: str, inputs: Sequence[Variable], shape: Shape) -> Variable:
    inputs = [x if x.ndim == len(shape) else x.reshape(*(1,) * len(shape)) for x in inputs]
    x = inputs[0]
    if name == "cast":
        if node.output.dtype.kind == "b":
            return _compare("xor", x, 0)
        truncates = node.output.dtype.kind != "f" and node.inputs[0].dtype.kind == "f"
        return apply("Unlink", apply("Floor", abs(x)) * apply("Sign", x)) if truncates else x
    if node.output.dtype.kind == "b" and name != "where":
        return _compare(name, *inputs)
    if name == "where":
        return apply("Where", *(_broadcast(x, node.output) for x in inputs))
    if name == "negative":
        return -x
    if name == "rint":  # Round sends halves away from zero, and this to the even number
        is_half = _compare("equal", x - apply("Floor", x), 0.5)
        rounded = apply("Where", is_half, apply("Round", x / 2) * 2, apply("Round", x))
        return apply("Unlink", rounded)
    if name == "sqrt":
        return x**0.5
    plain = name.replace("arc", "a").replace("_", "")
    kind = _TWO_INPUTS.get(name) or next((k for k in FUNCTIONS if k.lower() == plain), None)
    if kind is None:
        raise _unwritable(name)
    y = apply(kind, *inputs)
    return apply("Unlink", y) if name in ("floor", "ceil") else y  # theirs pass a gradient


def _compare(name: str, a: Variable, b: Variable | float) -> Variable:
    """By signs, as nnabla refuses to run backward through its own comparisons."""
    sign = apply("Sign", b - a, alpha=float(name == "less_equal"))
    if name in ("equal", "xor"):
        return apply("Unlink", 1 - abs(sign) if name == "equal" else abs(sign))
    return apply("Unlink", apply("ReLU", sign))


def _broadcast(x: Variable, like: Value) -> Variable:
    """nnabla's Broadcast knows the batch size only as a whole first axis, so this avoids it."""
    x = x if x.ndim == like.ndim else x.reshape(*(1,) * like.ndim)
    growing = {axis: size for axis, size in enumerate(like.shape) if x.shape[axis] == 1 != size}
    sizes = [growing.get(axis, 1) for axis in range(x.ndim)]
    repeats = [1 if is_symbolic(size) else size for size in sizes]
    x = apply("Tile", x, reps=repeats) if max(repeats, default=1) > 1 else x
    for axis, size in growing.items():
        if is_symbolic(size):
            x = x * _along(_ones(size), axis, x.ndim)
    return x


def _slice(x: Variable, region: views.Region, shape: Shape) -> Variable:
    stops = [
        OPEN if r.stop == size or not 0 <= r.stop < size else r.stop
        for r, size in zip(region, shape, strict=True)
    ]
    starts, steps = [r.start for r in region], [r.step for r in region]
    return apply("Slice", x, start=starts, stop=stops, step=steps)


def _gather(node: Node, x: Variable, indices: Variable, axis: int) -> Variable:
    if all(size == 1 for i, size in enumerate(indices.shape) if i != axis):
        return apply("Gather", x, indices.reshape(indices.shape[axis]), axis=axis)
    coordinates = [
        _broadcast(indices if i == axis else _along(_counting(size), i, x.ndim), node.output)
        for i, size in enumerate(node.inputs[0].shape)
    ]
    return apply("GatherNd", x, apply("Stack", *coordinates, axis=0))


def _convolution(op: Convolve | InputGradient, x: Variable, w: Variable) -> Variable:
    """nnabla convolves on the CPU only with channels first."""
    spatial, slides = range(1, x.ndim - 1), op.slides
    x, w = x.transpose(0, -1, *spatial), w.transpose(-1, -2, *range(len(slides)))
    settings = {
        "base_axis": 1,
        "pad": [slide.before for slide in slides],
        "stride": [slide.stride for slide in slides],
        "dilation": [slide.dilation for slide in slides],
        "group": op.groups,
    }
    if isinstance(op, Convolve):
        y = apply("Convolution", x, w, **settings)
    else:
        spare = [s.size + 2 * s.before - (s.count - 1) * s.stride - s.reach for s in slides]
        y = apply("Deconvolution", x, w, output_padding=[larger(0, n) for n in spare], **settings)
        if any(n < 0 for n in spare):
            y = y[:, :, *(slice(slide.size) for slide in slides)]
    return y.transpose(0, *(axis + 1 for axis in spatial), 1)
