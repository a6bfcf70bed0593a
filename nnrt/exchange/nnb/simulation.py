"""What the C runtime computes from a network, with each of its truncations and overflows."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, DType, Shape, as_numbers
from nnrt.base.errors import listing, require
from nnrt.base.limits import check_memory
from nnrt.exchange.nnb.formats import FLOAT, Format
from nnrt.exchange.nnb.network import Function, Network
from nnrt.exchange.nnb.rules import CONVOLUTIONS, factor_format, on_integers
from nnrt.factory.graph import apply_function
from nnrt.graph.core import Graph, placeholder
from nnrt.graph.evaluation import evaluate

_WINDOW = ("base_axis", "pad", "stride", "dilation", "output_padding")
# Rounded from float64, these are as near to every C library's results as one answer can be.
_LIBM = ("Exp", "Log", "Tanh", "Pow2", "PowScalar", "RPowScalar")


class Simulator:
    """Values are floats that their formats hold exactly. `formats` must break no rule.

    With no formats, everything is float32, and the results give the ranges to calibrate by.
    """

    def __init__(self, network: Network, formats: Mapping[str, Format] | None = None) -> None:
        self._network = network
        self._formats = formats or dict.fromkeys(network.shapes, FLOAT)
        self._constants = {n: self._formats[n].rounded(x) for n, x in network.constants.items()}

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Every variable, by name. `inputs` too go by the names of their variables."""
        network, formats, values = self._network, self._formats, dict(self._constants)
        for name in network.inputs:
            require(name in inputs, f"expected {listing(network.inputs)}, found {listing(inputs)}")
            x = as_numbers(inputs[name], f"input {name!r}")
            require(
                x.shape == network.shapes[name],
                f"input {name!r}: expected shape {network.shapes[name]}, found {x.shape}",
            )
            values[name] = formats[name].rounded(x)
        for function in network.functions:
            results = compute(function, formats, [values[x] for x in function.inputs])
            for name, y in zip(function.outputs, results, strict=True):
                values[name] = y.reshape(network.shapes[name])
        return values


def compute(
    function: Function, formats: Mapping[str, Format], arrays: Sequence[Array]
) -> list[Array]:
    """One function's results, from `arrays` that their formats hold exactly."""
    given, target = [formats[name] for name in function.inputs], formats[function.outputs[0]]
    with np.errstate(all="ignore"):
        if on_integers(function, formats):
            integers = [f.integers(x) for f, x in zip(given, arrays, strict=True)]
            return [target.from_integers(_on_integers(function, integers, given, target))]
        results = _through_floats(function, arrays, target)
        return [formats[n].truncated(y) for n, y in zip(function.outputs, results, strict=True)]


def _on_integers(
    f: Function, arrays: Sequence[Array], formats: Sequence[Format], to: Format
) -> Array:
    x, position = arrays[0], formats[0].fp_pos
    if f.type in ("AddScalar", "MulScalar"):
        number = f.arguments["val"]
        held = formats[0] if f.type == "AddScalar" else factor_format(number, to.type)
        arrays, formats = [x, _round(np.array(number * 2**held.fp_pos))], [formats[0], held]
    # Only for a product: the bits that it has beyond those of the output.
    excess = sum(each.fp_pos for each in formats[:2]) - to.fp_pos
    match f.type:
        case "Affine":
            y = to.saturated(_shifted(_exact(f.type, arrays[:2], f.arguments), excess))
            return _added(y, arrays[2], to) if arrays[2:] else y
        case kind if kind in CONVOLUTIONS:
            y = np.zeros((), np.int64)
            for part in _by_input_channel(f, x.astype(np.float64), arrays[1].astype(np.float64)):
                y = to.saturated(y + _shifted(part.astype(np.int64), excess))
            return _added(y, _per_channel(f, arrays[2], y), to) if arrays[2:] else y
        case "Mul2" | "MulScalar":
            return to.saturated(_shifted(x * arrays[1].astype(np.int64), excess))
        case "Add2" | "AddScalar":
            y = _added(x, arrays[1].astype(np.int64), to)
        case "Sub2":
            y = _added(x, -arrays[1], to)
            y = np.where((x == 0) & (arrays[1] == -to.limit), -to.limit, y)
        case _:
            y = _exact(f.type, [x], f.arguments)
    y = _shifted(y, position - to.fp_pos)
    return _wrapped(y, to) if f.type == "AveragePooling" else to.saturated(y)


def _through_floats(f: Function, arrays: Sequence[Array], to: Format) -> list[Array]:
    """In the runtime's order of operations, since a last bit can decide a truncation.

    A function that keeps a running result in its output truncates it at each step.
    """
    x, given = arrays[0], f.arguments
    match f.type:
        case "BinarySigmoid" | "BinaryTanh":  # unlike nnabla's, these take 0 as positive
            y = np.where(x + 1 >= 1, 1.0, 0.0 if f.type == "BinarySigmoid" else -1.0)
        case "Dropout":
            y = x * (1 - np.float32(given["p"]))
        case kind if kind.endswith(("Affine", "Convolution", "Deconvolution")):
            y = _layer(f, arrays, to)
        case "BatchNormalization" if not given["batch_stat"]:
            axis = given["axes"][0]
            beta, gamma, mean, variance = (_along(axis, each, x) for each in arrays[1:])
            y = (x - mean) * gamma / np.sqrt(variance + np.float32(given["eps"])) + beta
        case "Softmax":
            powers = _exp(x - x.max(given["axis"], keepdims=True))
            y = to.truncated(powers) / powers.cumsum(given["axis"]).take([-1], given["axis"])
        case "Sigmoid" | "Swish":
            y = (x if f.type == "Swish" else 1) * (1 / (1 + _exp(-x)))
        case "ELU" | "SELU":
            scale = np.float32(given.get("scale", 1))
            y = np.where(x > 0, scale * x, np.float32(given["alpha"]) * scale * (_exp(x) - 1))
        case "Sum":
            terms = np.moveaxis(x, given["axes"], range(len(given["axes"])))
            y = _accumulated(terms.reshape(-1, *terms.shape[len(given["axes"]) :]), to)
        case "Reshape":
            y = x
        case kind if kind in _LIBM:
            (y,) = _apply(kind, [each.astype(np.float64) for each in arrays], given)
        case kind:
            return _apply(kind, arrays, given)
    return [np.asarray(y, np.float32)]


def _exp(x: Array) -> Array:
    return np.asarray(np.exp(x, dtype=np.float64), np.float32)


def _layer(f: Function, arrays: Sequence[Array], to: Format) -> Array:
    x, weight, *rest = [arrays[0], *arrays[2:]] if f.type.startswith("Binary") else arrays
    scale = rest.pop(0) if f.type.startswith("BinaryWeight") else None
    if f.type.endswith("Affine"):
        matrix = weight.reshape(len(weight), -1)
        y = np.stack([(row * matrix).cumsum(0)[-1] for row in x.reshape(-1, len(matrix), 1)])
        y = y if scale is None else y * scale.ravel()
        return to.truncated(y) + rest[0].ravel() if rest else y
    y = _accumulated(_by_input_channel(f, x, weight), to)
    y = y if scale is None else to.truncated(y * _per_channel(f, scale, y))
    return y + _per_channel(f, rest[0], y) if rest else y


def _by_input_channel(f: Function, x: Array, weight: Array) -> Array:
    """What each input channel of a group adds to the output, stacked in front."""
    axis, given = f.arguments["base_axis"], {n: x for n, x in f.arguments.items() if n in _WINDOW}
    channels, kind = x.shape[axis], "Deconvolution" if f.type == "Deconvolution" else "Convolution"
    groups = f.arguments.get("group", channels)
    if f.type == "DepthwiseConvolution":
        weight = weight[:, None]
    elif kind == "Convolution":
        kernel = weight.shape[2:]
        by_group = weight.reshape(groups, -1, *weight.shape[1:])
        weight = by_group.swapaxes(1, 2).reshape(-1, 1, *kernel)
    (y,) = _apply(kind, [x, weight], given | {"group": channels, "channel_last": False})
    before, after = y.shape[:axis], y.shape[axis + 1 :]
    y = np.moveaxis(y.reshape(*before, groups, channels // groups, -1, *after), axis + 1, 0)
    return y.reshape(len(y), *before, -1, *after)


def _per_channel(f: Function, vector: Array, like: Array) -> Array:
    return _along(f.arguments["base_axis"], vector, like)


def _along(axis: int, vector: Array, like: Array) -> Array:
    return vector.reshape(-1, *(1,) * (like.ndim - axis - 1))


def _accumulated(terms: Array, to: Format) -> Array:
    if not to.type.is_fixed:
        return np.asarray(terms.cumsum(0)[-1])
    return functools.reduce(lambda y, term: to.truncated(y + term), terms, np.zeros((), np.float32))


def _shifted(integers: Array, bits: int) -> Array:
    """Divided by `2 ** bits`, toward zero."""
    return np.asarray(
        np.sign(integers) * np.right_shift(abs(integers), bits) if bits > 0 else integers << -bits
    )


def _wrapped(integers: Array, like: Format) -> Array:
    return np.asarray((integers + like.limit) % (2 * like.limit) - like.limit)


def _added(a: Array, b: Array, like: Format) -> Array:
    """It saturates, except that a sum which wraps round to exactly 0 goes unnoticed."""
    return np.where(a + b == -2 * like.limit, 0, like.saturated(a + b))


def _round(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(0.5, x)))


def _exact(kind: str, integers: Sequence[Array], given: Mapping[str, Any]) -> Array:
    if kind == "Reshape":
        return integers[0]
    return _apply(kind, [x.astype(np.float64) for x in integers], given)[0].astype(np.int64)


def _apply(kind: str, arrays: Sequence[Array], given: Mapping[str, Any]) -> list[Array]:
    types = tuple((x.shape, x.dtype) for x in arrays)
    graph = graph_of(kind, types, tuple(given.items()))
    check_memory(
        max((y.size * y.dtype.itemsize for node in graph.nodes for y in node.outputs), default=0)
    )
    return evaluate(graph, arrays)


@functools.lru_cache(maxsize=1024)
def graph_of(
    kind: str, types: tuple[tuple[Shape, DType], ...], given: tuple[tuple[str, Any], ...]
) -> Graph:
    """The function as nnabla computes it."""
    inputs = [placeholder(*each) for each in types]
    outputs = apply_function(kind, inputs, dict(given), ()).outputs
    return Graph(inputs, outputs if kind == "Split" else outputs[:1])
