"""Fourier transforms, whole and frame by frame."""

import math
from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import Array, DType, ceil_div
from nnrt.base.errors import require
from nnrt.functions import padding
from nnrt.functions.checks import MAX_TABLE, expect_shape, require_mode
from nnrt.functions.defaults import ISTFT_PADDING
from nnrt.functions.registry import function
from nnrt.functions.sliding import windows_along
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import Operand, Value, constant, placeholder
from nnrt.graph.elementwise import sqrt
from nnrt.graph.fourier import Fourier
from nnrt.graph.sizes import is_symbolic, smaller
from nnrt.graph.views import broadcast, narrow, pad, pick, reshape, stack, transpose
from nnrt.graph.windows import OverlapAdd, Slide

# Each window is `level - (1 - level) * cos(phase)`.
_LEVELS = {"hanning": 0.5, "hamming": 0.54, "rectangular": 1.0}
_LEAST_ENVELOPE = 1e-11


@function("FFT")
def fft(x: Value, *, signal_ndim: int, normalized: bool = False) -> Value:
    """The Fourier transform of the `signal_ndim` axes before the last, (real, imaginary)."""
    count = _signal_size(x, signal_ndim)
    y = Fourier(signal_ndim, inverse=False)(x)
    return y / _root(count, x.dtype) if normalized else y


@function("IFFT")
def ifft(x: Value, *, signal_ndim: int, normalized: bool = False) -> Value:
    """The inverse of `fft`."""
    count = _signal_size(x, signal_ndim)
    return Fourier(signal_ndim, inverse=True)(x) / (_root(count, x.dtype) if normalized else count)


def _root(count: int, dtype: DType) -> Operand:
    return sqrt(constant(count, dtype)) if is_symbolic(count) else math.sqrt(count)


def _signal_size(x: Value, signal_ndim: int) -> int:
    require(x.shape[-1:] == (2,), f"expected a last axis of (real, imaginary), found {x.shape}")
    require(
        1 <= signal_ndim < x.ndim,
        f"signal_ndim must be from 1 to {x.ndim - 1} for shape {x.shape}, found {signal_ndim}",
    )
    return math.prod(x.shape[-1 - signal_ndim : -1])


@function("STFT")
def stft(
    x: Value,
    *,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str = "hanning",
    center: bool = True,
    pad_mode: str = "reflect",
    as_istft_backward: bool = False,
) -> Sequence[Value]:
    """The real and imaginary spectra, each (batch, bins, frames), of signals (batch, time)."""
    require(x.ndim == 2, f"expected x of shape (batch, time), found {x.shape}")
    require_mode(pad_mode, ("constant", "reflect"), "pad_mode")
    frames = _Frames(window_size, stride, fft_size, window_type, center, x.dtype)
    if not as_istft_backward:
        return frames.analyse(x, pad_mode)
    envelope = frames.envelope(frames.count(x.shape[1]), x.shape[1])
    scaled = narrow(x, 1, 0, envelope.shape[1]) / envelope
    scaled = pad(scaled, [(0, 0), (0, x.shape[1] - scaled.shape[1])])
    return [part * frames.bin_weights() for part in frames.analyse(scaled, "constant")]


@function("ISTFT")
def istft(
    y_r: Value,
    y_i: Value,
    *,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str = "hanning",
    center: bool = True,
    pad_mode: str = ISTFT_PADDING,
    as_stft_backward: bool = False,
) -> Value:
    """The signals (batch, time) whose `stft` is `y_r` and `y_i`."""
    pad_mode = pad_mode or "constant"  # files from before nnabla 1.24 have none
    require_mode(pad_mode, ("constant", "reflect"), "pad_mode")
    frames = _Frames(window_size, stride, fft_size, window_type, center, y_r.dtype)
    require(
        y_r.ndim == 3 and y_r.shape[1] == frames.bins,
        f"expected y_r of shape (batch, {frames.bins}, frames), found {y_r.shape}",
    )
    spectra = [y_r, expect_shape(y_i, y_r.shape, "y_i")]
    batch, _, count = y_r.shape
    length = frames.slide(count).size - 2 * frames.margin
    require(length >= 1, f"center leaves nothing of {count} frame(s) of size {fft_size}")
    if not as_stft_backward:
        spectra = [part * frames.bin_weights() for part in spectra]
    # The transform is linear, so its gradient, the windowed overlap-add, never reads `signal`.
    signal = placeholder((batch, length), y_r.dtype)
    forward = frames.analyse(signal, pad_mode if as_stft_backward else "constant")
    (x,) = dense_gradients(list(zip(forward, spectra, strict=True)), [signal])
    return x if as_stft_backward else x / frames.envelope(count, length)


class _Frames:
    """How a signal is cut into windowed frames."""

    def __init__(
        self, window_size: int, stride: int, size: int, kind: str, center: bool, dtype: DType
    ) -> None:
        require_mode(kind, _LEVELS, "window_type")
        require(1 <= size <= MAX_TABLE, f"fft_size must be from 1 to {MAX_TABLE}, found {size}")
        require(
            1 <= window_size <= size, f"window_size must be from 1 to {size}, found {window_size}"
        )
        require(stride >= 1, f"stride must be at least 1, found {stride}")
        self.size, self.stride, self.dtype = size, stride, dtype
        self.bins, self.margin = size // 2 + 1, size // 2 if center else 0
        wave = np.cos(2 * np.pi * np.arange(window_size) / window_size)
        before = (size - window_size) // 2
        window = _LEVELS[kind] - (1 - _LEVELS[kind]) * wave
        self.window: Array = np.pad(window, (before, size - window_size - before))

    def count(self, length: int) -> int:
        slack = length + 2 * self.margin - self.size
        require(slack >= 0, f"a frame of {self.size} does not fit a signal of length {length}")
        return slack // self.stride + 1

    def slide(self, count: int) -> Slide:
        """Over exactly the cells that `count` frames cover."""
        stride = self.stride if is_symbolic(count) or count > 1 else 1
        return Slide((count - 1) * stride + self.size, self.size, stride, 1, 0, count)

    def analyse(self, x: Value, pad_mode: str) -> list[Value]:
        slide = self.slide(self.count(x.shape[1]))
        x = padding.pad(x, pad_width=(self.margin, self.margin), mode=pad_mode)
        frames = windows_along(narrow(x, 1, 0, slide.size), 1, slide)
        frames = frames * constant(self.window[None, None], self.dtype)
        numbers = pad(stack([frames], axis=3), [(0, 0), (0, 0), (0, 0), (0, 1)])
        spectra = narrow(Fourier(1, inverse=False)(numbers), 2, 0, self.bins)
        return [transpose(pick(spectra, part, axis=3), (0, 2, 1)) for part in range(2)]

    def bin_weights(self) -> Value:
        """The inverse transform's scale, doubled for the bins that stand for a mirrored pair."""
        index = np.arange(self.bins)
        weights = np.where((index == 0) | (2 * index == self.size), 1, 2) / self.size
        return constant(weights[None, :, None], self.dtype)

    def envelope(self, count: int, length: int) -> Value:
        """The summed squared window over a signal's first `length` cells, as far as frames go."""
        slide = self.slide(count)
        end = smaller(self.margin + length, slide.size)
        self._require_overlap(count, slide.size - end)
        squares = constant(self.window[:, None] ** 2, self.dtype)
        sums = OverlapAdd((slide,))(broadcast(squares, (1, count, self.size, 1)))
        return narrow(reshape(sums, (1, slide.size)), 1, self.margin, end)

    def _require_overlap(self, count: int, unused_tail: int) -> None:
        stride = min(self.stride, self.size + 1)
        rows = ceil_div(self.size, stride)
        count = int(min(count, 2 * rows + 1))  # further frames only repeat the middle
        shares = np.minimum(self.window**2 / _LEAST_ENVELOPE, 1)
        shares = np.pad(shares, (0, (rows + count - 1) * stride - self.size)).reshape(-1, stride)
        running = shares.cumsum(axis=0)
        sums = running - np.pad(running, [(count, 0), (0, 0)])[:-count]
        kept = sums.ravel()[self.margin : (count - 1) * stride + self.size - unused_tail]
        require(
            (kept > 1 - 1e-6).all(),
            f"the squared windows must add up to at least {_LEAST_ENVELOPE} everywhere, but with "
            f"stride {self.stride} and center {bool(self.margin)} they leave a gap",
        )
