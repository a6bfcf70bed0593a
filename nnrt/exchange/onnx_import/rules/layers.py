"""Dense layers, matrix products and convolutions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnrt.base.errors import require
from nnrt.base.limits import check_memory
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import along, matmul, transpose
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.rules.windows import (
    Numbers,
    Window,
    padded,
    stated_windows,
    with_padding,
)
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import Tensor, alike, apply, constant, reshape
from nnrt.graph.sizes import larger

rule("MatMul")(matmul)


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,  # noqa: N803
    transB: int,  # noqa: N803
    broadcast: int = 0,
) -> Tensor:
    require(b.ndim == 2, f"expected a matrix as the second input, found shape {b.shape}")
    a = algebra.move_axis(a, -1, -2) if transA and a.ndim > 1 else a
    b = transpose(b, (1, 0)) if transB else b
    y = matmul(a, b)
    support(y.dtype.kind == "f" or (alpha == 1 and beta in (0, 1)), "scaling integers")
    if c is None or beta == 0:
        return y if alpha == 1 else y * alpha
    if alpha == beta == 1 and y.made_by("Affine") and c.shape in (b.shape[1:], (1, b.shape[1])):
        return apply("Affine", *alike(a, b, reshape(c, (-1,))), base_axis=a.ndim - 1)
    return (y if alpha == 1 else y * alpha) + (c if beta == 1 else c * beta)


@rule("Einsum")
def einsum(first: Tensor, *rest: Tensor, equation: str) -> Tensor:
    return apply("Einsum", *alike(first, *rest), equation=equation.replace(" ", ""))


@rule("Det")
def determinant(x: Tensor) -> Tensor:
    return reshape(apply("BatchDet", reshape(x, (-1, *x.shape[-2:]))), x.shape[:-2])


def _settings(windows: Sequence[Window], group: int) -> dict[str, Any]:
    return {
        "pad": [w.before for w in windows],
        "stride": [w.stride for w in windows],
        "dilation": [w.dilation for w in windows],
        "group": group,
    }


def _windows(
    x: Tensor,
    weight: Tensor,
    *,
    dilations: Numbers = None,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> list[Window]:
    require(
        not kernel_shape or tuple(kernel_shape) == weight.shape[2:],
        f"kernel_shape {kernel_shape} does not fit a weight of shape {weight.shape}",
    )
    return stated_windows(x.shape[2:], weight.shape[2:], strides, dilations, pads)


@rule("Conv", like=_windows)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    **placing: Any,
) -> Tensor:
    windows = padded(_windows(x, weight, **placing), auto_pad)
    if not all(w.is_symmetric for w in windows):
        x = algebra.pad(x, [(w.before, w.after) for w in windows])
        windows = [replace(w, before=0) for w in windows]
    inputs = [x, weight, bias] if bias else [x, weight]
    return apply("Convolution", *inputs, **_settings(windows, group))


@rule("ConvTranspose", like=_windows)
def deconvolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    **placing: Any,
) -> Tensor:
    windows = _windows(x, weight, **placing)
    extras, rank = list(output_padding or [0] * len(windows)), len(windows)
    if output_shape or auto_pad.startswith("SAME"):
        sizes = output_shape[-rank:] if output_shape else [w.size * w.stride for w in windows]
        for axis, (w, size) in enumerate(zip(windows, sizes, strict=True)):
            spare = (w.size - 1) * w.stride + w.reach + extras[axis] - size
            windows[axis] = with_padding(w, larger(0, spare), auto_pad)
            extras[axis] += larger(0, -spare)
    extras = [extra + w.before - w.after for w, extra in zip(windows, extras, strict=True)]
    if all(0 <= extra < w.stride for w, extra in zip(windows, extras, strict=True)):
        inputs = [x, weight, bias] if bias else [x, weight]
        return apply("Deconvolution", *inputs, output_padding=extras, **_settings(windows, group))
    settings = _settings(windows, group)
    settings.update(pad=[0] * rank, output_padding=[0] * rank)
    ends = [(-w.before, extra - w.before) for w, extra in zip(windows, extras, strict=True)]
    y = algebra.pad(apply("Deconvolution", x, weight, **settings), ends)
    return y + along(bias, 1, y.ndim) if bias else y


@rule("Col2Im")
def fold(
    x: Tensor,
    image: Tensor,
    block: Tensor,
    *,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    scope: Scope,
) -> Tensor:
    """A transposed convolution, in which each cell of a block has a filter that only places it."""
    sizes, kernel = scope.sizes(image), scope.numbers(block)
    windows, cells = stated_windows(sizes, kernel, strides, dilations, pads), math.prod(kernel)
    check_memory(8 * cells**2)
    y = deconvolution(
        reshape(x, (x.shape[0] * (x.shape[1] // cells), cells, *(w.count for w in windows))),
        constant(np.eye(cells).reshape(cells, 1, *kernel), x.dtype),
        auto_pad="NOTSET",
        dilations=dilations,
        group=1,
        strides=strides,
    )
    y = algebra.pad(y, [(-w.before, -w.overhang) for w in windows])
    return reshape(y, (x.shape[0], -1, *sizes))


@rule("DeformConv", like=_windows)
def deformable_convolution(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    **placing: Any,
) -> Tensor:
    support(x.ndim == 4, "an input that is not 2-D")
    windows = _windows(x, weight, **placing)
    x = algebra.pad(x, [(w.before, w.after) for w in windows])
    mask = mask or algebra.full((x.shape[0], offset.shape[1] // 2, *offset.shape[2:]), 1, x.dtype)

    def at_inputs(maps: Tensor) -> Tensor:
        """nnabla's maps have the size of the input, and are read where each window starts."""
        maps = apply("Unpooling", maps, kernel=[w.stride for w in windows])
        pairs = zip(x.shape[2:], maps.shape[2:], strict=True)
        return algebra.pad(maps, [(0, wanted - size) for wanted, size in pairs])

    inputs = [x, weight, at_inputs(offset), at_inputs(mask), *([bias] if bias else [])]
    settings = _settings([replace(w, before=0) for w in windows], group)
    return apply("DeformableConvolution", *inputs, deformable_group=offset_group, **settings)
