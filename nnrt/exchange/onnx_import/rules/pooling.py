"""Pooling."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import reduce, retyped
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.rules.windows import Numbers, Window, padded, stated_windows
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, apply, reshape, with_rank
from nnrt.graph.core import FLOAT32
from nnrt.graph.sizes import larger

_MOST_TAPS = 4096  # of a window whose cells are read one by one


def _windows(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    kernel_shape: Sequence[int],
    pads: Numbers = None,
    strides: Numbers = None,
) -> list[Window]:
    stated = stated_windows(x.shape[2:], kernel_shape, strides, dilations, pads)
    return padded(stated, auto_pad, ceil_mode)


@rule("MaxPool", like=_windows)
def max_pool(
    x: Tensor, *, storage_order: int = 0, scope: Scope, **placing: Any
) -> tuple[Tensor, ...]:
    windows = _windows(x, **placing)
    floats = x if x.dtype.kind == "f" else retyped(x, FLOAT32)
    y = retyped(_pool("Max", floats, windows), x.dtype)
    if scope.outputs < 2:
        return (y,)
    planes = _numbered((*x.shape[:2], *[1] * len(windows)))
    cells = _numbered(x.shape[:1:-1] if storage_order else x.shape[2:])
    cells = algebra.transpose(cells, range(cells.ndim)[:: -1 if storage_order else 1])
    taps = _taps(floats, windows, -math.inf)
    best = apply("Max", taps, dtype=INT64, axes=[x.ndim], keep_dims=True, only_index=True)
    numbers = _taps(with_rank(cells, x.ndim), windows, 0)
    found = algebra.take_along(algebra.broadcast(numbers, taps.shape), best, x.ndim)
    return y, reshape(found, y.shape) + planes * cells.size


def _numbered(shape: Shape) -> Tensor:
    return reshape(algebra.counting(math.prod(shape), 0, 1, INT64), shape)


@rule("AveragePool", like=_windows)
def average_pool(x: Tensor, *, count_include_pad: int = 0, **placing: Any) -> Tensor:
    windows = _windows(x, **placing)
    if all(_is_native(w) and w.overhang <= w.after for w in windows):
        return _native("Average", x, windows, including_pad=bool(count_include_pad))
    # There the standard's reference and ONNX Runtime divide by different counts.
    support(
        not (count_include_pad and any(w.dilation > 1 and w.overhang > w.after for w in windows)),
        "count_include_pad with dilated windows that ceil_mode takes past the padding",
    )
    y, ones = _pool("Sum", x, windows), algebra.full((1, 1, *x.shape[2:]), 1, x.dtype)
    if count_include_pad:
        ones = algebra.pad(ones, [(w.before, w.after) for w in windows], 1)
        pairs = zip(windows, ones.shape[2:], strict=True)
        windows = [replace(w, size=n, before=0, after=0) for w, n in pairs]
    counts = _pool("Sum", ones, windows)
    return y / algebra.crop(counts, dict(enumerate(map(slice, y.shape[2:]), 2)))


@rule("LpPool", like=_windows)
def lp_pool(x: Tensor, *, p: float, **placing: Any) -> Tensor:
    return _pool("Sum", apply("Abs", x) ** p, _windows(x, **placing)) ** (1 / p)


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return apply("GlobalAveragePooling", x) if x.ndim == 4 else reduce("Mean", x, range(2, x.ndim))


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce("Max", x, range(2, x.ndim))


@rule("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return apply("Norm", x, p=float(p), axes=range(2, x.ndim), keep_dims=True)


@rule("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Numbers = None,
    strides: Numbers = None,
    scope: Scope,
) -> Tensor:
    windows = stated_windows(x.shape[2:], kernel_shape, strides, None, pads)
    sizes = [(w.size - 1) * w.stride + w.kernel - w.before - w.after for w in windows]
    shape = (*x.shape[:2], *sizes)
    # The standard and ONNX Runtime disagree on which of the two shapes the indices count in.
    support(not output_shape or tuple(scope.sizes(output_shape)) == shape, "another output_shape")
    values, cells = reshape(x, (-1,)), reshape(indices, (1, -1))
    flat = apply("ScatterNd", values, cells, shape=[math.prod(shape)])
    return reshape(flat, shape)


def _is_native(w: Window) -> bool:
    return w.dilation == 1 and w.is_symmetric and w.before < w.kernel


def _native(kind: str, x: Tensor, windows: Sequence[Window], **settings: bool) -> Tensor:
    if len(windows) == 1:  # nnabla pools over two or three axes
        y = _native(kind, algebra.unsqueeze(x, 2), [Window(1, 1, 1, 1, 0, 0), *windows], **settings)
        return reshape(y, y.shape[:2] + y.shape[3:])
    kernel, stride = [w.kernel for w in windows], [w.stride for w in windows]
    pad = [w.before for w in windows]
    return apply(f"{kind}Pooling", x, kernel=kernel, stride=stride, pad=pad, dtype=None, **settings)


def _pool(kind: str, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """`kind` is Max or Sum."""
    fill = -math.inf if kind == "Max" else 0
    if any(w.dilation > 1 for w in windows):
        for axis, w in enumerate(windows):  # one axis at a time takes the fewest taps
            others = [Window(size, 1, 1, 1, 0, 0) for size in x.shape[2:]]
            taps = _taps(x, [*others[:axis], w, *others[axis + 1 :]], fill)
            x = reduce(kind, taps, [x.ndim], keep_dims=False)
        return x
    if all(map(_is_native, windows)):
        return _native(kind, x, windows)
    x = algebra.pad(x, [(w.before, larger(0, w.overhang)) for w in windows], fill)
    return _native(kind, x, [replace(w, before=0) for w in windows])


def _taps(x: Tensor, windows: Sequence[Window], fill: float) -> Tensor:
    """The cells of each window, along a new last axis."""
    count = math.prod(w.kernel for w in windows)
    support(count <= _MOST_TAPS, f"such a window of more than {_MOST_TAPS} cells")
    x = algebra.pad(x, [(w.before, larger(0, w.overhang)) for w in windows], fill)
    slices = []
    for w in windows:
        span = (w.count - 1) * w.stride + 1
        slices.append([slice(i, i + span, w.stride) for i in range(0, w.reach, w.dilation)])
    taps = [algebra.crop(x, dict(enumerate(each, 2))) for each in itertools.product(*slices)]
    return algebra.stack(taps, x.ndim)
