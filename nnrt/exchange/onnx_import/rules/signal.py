"""Fourier transforms."""

from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, counting, move_axis, narrow
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, apply
from nnrt.graph.sizes import larger


def _transform(x: Tensor, axis: int, length: int, inverse: int, onesided: int) -> Tensor:
    """The last axis holds the real part and, if it has two cells, the imaginary one."""
    rows = move_axis(x, axis, -2)
    rows = algebra.pad(rows, [(0, length - rows.shape[-2]), (0, 2 - rows.shape[-1])])
    y = apply("IFFT" if inverse else "FFT", rows, signal_ndim=1)
    return move_axis(narrow(y, y.ndim - 2, 0, length // 2 + 1) if onesided else y, -2, axis)


@rule("DFT")
def dft(
    x: Tensor,
    length: Tensor | None = None,
    which: Tensor | None = None,
    *,
    axis: int = -2,
    inverse: int,
    onesided: int,
    scope: Scope,
) -> Tensor:
    support(not (inverse and onesided), "the inverse of a one-sided transform")
    axis = axis_in(x.ndim, scope.number(which) if which else axis)
    return _transform(x, axis, scope.size(length) if length else x.shape[axis], inverse, onesided)


@rule("STFT")
def stft(
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int,
    scope: Scope,
) -> Tensor:
    x = algebra.unsqueeze(x, 2) if x.ndim == 2 else x
    size = scope.size(length) if length else window.size if window else x.shape[1]
    stride = scope.number(step)
    require(stride >= 1, f"frame_step must be at least 1, found {stride}")
    starts = counting(larger(0, (x.shape[1] - size) // stride + 1), 0, 2, INT64) * stride
    frames = algebra.take(x, starts + counting(size, 1, 2, INT64), 1)
    frames = frames * algebra.unsqueeze(window, 1) if window else frames
    return _transform(frames, 2, size, inverse=0, onesided=onesided)
