# Generated from the function registry by `make generated`. Do not edit.
from collections.abc import Sequence
from typing import Any, Literal, overload

from nnrt.builder.variables import Variable

def acos(x: Variable) -> Variable:
    """The inverse cosine."""

def acosh(x: Variable) -> Variable:
    """The inverse hyperbolic cosine."""

def asin(x: Variable) -> Variable:
    """The inverse sine."""

def asinh(x: Variable) -> Variable:
    """The inverse hyperbolic sine."""

def atan(x: Variable) -> Variable:
    """The inverse tangent."""

def atan2(x0: Variable, x1: Variable) -> Variable:
    """The angle of the point at height `x0` and horizontal position `x1`, from -pi to pi."""

def atanh(x: Variable) -> Variable:
    """The inverse hyperbolic tangent."""

def abs(x: Variable) -> Variable:
    """The absolute value."""

def absolute_error(x0: Variable, x1: Variable) -> Variable:
    """`abs(x0 - x1)`."""

def adaptive_separable_convolution(
    x: Variable, vertical_kernel: Variable, horizontal_kernel: Variable
) -> Variable:
    """Filter each pixel with the outer product of its own vertical and horizontal kernels."""

def add2(x0: Variable, x1: Variable) -> Variable:
    """`x0 + x1`."""

def add_n(*x: Variable) -> Variable:
    """The sum of any number of inputs of one shape."""

def add_scalar(x: Variable, *, val: float = 1.0) -> Variable:
    """`x + val`."""

def affine(
    x: Variable, weight: Variable, bias: Variable | None = None, *, base_axis: int = 1
) -> Variable:
    """A dense layer: the axes from `base_axis` on, flattened, times `weight`, plus `bias`."""

def affine_grid(theta: Variable, *, size: Sequence[int], align_corners: bool = False) -> Variable:
    """The grid for `warp_by_grid` that the affine maps `theta` give an output of `size`."""

def arange(*, start: float, stop: float, step: float = 1.0) -> Variable:
    """The numbers from `start` in steps of `step`, up to but not including `stop`."""

def assign(dst: Variable, src: Variable) -> Variable:
    """Overwrite `dst` with `src` and return it. The gradient goes to `dst`."""

def average_pooling(
    x: Variable,
    *,
    kernel: Sequence[int],
    stride: Sequence[int] = ...,
    ignore_border: bool = True,
    pad: Sequence[int] = ...,
    channel_last: bool = False,
    including_pad: bool = True,
) -> Variable:
    """The mean of each window over the last axes."""

def batch_cholesky(x: Variable, *, upper: bool = False) -> Variable:
    """The Cholesky factor of each matrix, or NaN for one that is not positive definite."""

def batch_det(x: Variable) -> Variable:
    """The determinant of each matrix."""

def batch_inv(x: Variable) -> Variable:
    """The inverse of each matrix, or NaN for a singular one."""

def batch_logdet(x: Variable) -> Variable:
    """The logarithm of the magnitude of each matrix's determinant."""

def batch_matmul(
    a: Variable, b: Variable, *, transpose_a: bool = False, transpose_b: bool = False
) -> Variable:
    """Multiply the matrices in the last two axes; the axes before them broadcast."""

@overload
def batch_normalization(
    x: Variable,
    *parameters: Variable,
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[False] = False,
) -> Variable:
    """Standardizes each channel, by the batch or by running statistics, then scales and shifts."""

@overload
def batch_normalization(
    x: Variable,
    *parameters: Variable,
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[True],
) -> tuple[Variable, ...]:
    """Standardizes each channel, by the batch or by running statistics, then scales and shifts."""

def bc_add2(x0: Variable, x1: Variable) -> Variable:
    """`x0 + x1`."""

def binary_connect_affine(
    x: Variable,
    weight: Variable,
    binary_weight: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
) -> Variable:
    """A dense layer on the signs of `weight`, which it stores in `binary_weight`."""

def binary_connect_convolution(
    x: Variable,
    weight: Variable,
    binary_weight: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    group: int = 1,
    quantize_zero_to: float = 1.0,
) -> Variable:
    """A convolution on the signs of `weight`, which it stores in `binary_weight`."""

def binary_cross_entropy(x: Variable, target: Variable) -> Variable:
    """The cross entropy of the probabilities `x` against targets from 0 to 1."""

def binary_error(x: Variable, target: Variable) -> Variable:
    """1 where `x` and `target` lie on different sides of 0.5, else 0."""

def binary_sigmoid(x: Variable) -> Variable:
    """1 where `x` is positive, else 0. Half of the gradient passes between -1 and 1."""

def binary_tanh(x: Variable) -> Variable:
    """1 where `x` is positive, else -1. The gradient passes between -1 and 1."""

def binary_weight_affine(
    x: Variable,
    weight: Variable,
    binary_weight: Variable,
    alpha: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
) -> Variable:
    """A dense layer on the signs of `weight` times each output's mean magnitude, `alpha`."""

def binary_weight_convolution(
    x: Variable,
    weight: Variable,
    binary_weight: Variable,
    alpha: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    group: int = 1,
    quantize_zero_to: float = 1.0,
) -> Variable:
    """A convolution on the signs of `weight` times each output's mean magnitude, `alpha`."""

def bit_shift(x: Variable, shift: Variable, *, direction: str = "LEFT") -> Variable:
    """`x` moved `shift` bits to the "LEFT" or "RIGHT". All but unsigned types count as 32 bits."""

def bool_fill(data: Variable, mask: Variable, *, value: float = 0.0) -> Variable:
    """Put `value` where `mask`, stretched from the last axes, is not zero."""

def bool_gather(input: Variable, mask: Variable) -> Variable:
    """The rows where `mask`, which covers the leading axes, is not zero; each is flattened."""

def bool_scatter(input: Variable, mask: Variable, output: Variable | None = None) -> Variable:
    """Spread the rows of `input` over the cells where `mask` is not zero, in `output` or zeros."""

def broadcast(x: Variable, *, shape: Sequence[int]) -> Variable:
    """Stretch axes of size 1, and add leading axes, to reach `shape`."""

def broadcast_to(x: Variable, y: Variable, *, axis: int = -1) -> Variable:
    """Stretch `y` to the shape of `x`, lined up from `axis`, or at the end if that is negative."""

def celu(x: Variable, *, alpha: float = 1.0, axis: int = 1) -> Variable:
    """ELU of `x` and of `-x`, joined along `axis`."""

def crelu(x: Variable, *, axis: int = 1) -> Variable:
    """ReLU of `x` and of `-x`, joined along `axis`."""

def categorical_cross_entropy(x: Variable, target: Variable, *, axis: int = -1) -> Variable:
    """Minus the logarithm of the probability `x` at each label. A negative label gives 0."""

def ceil(x: Variable) -> Variable:
    """`x`, rounded up. The gradient passes unchanged."""

def clip_grad_by_norm(
    x: Variable, *, clip_norm: float = 1.0, axes: Sequence[int] = ...
) -> Variable:
    """`x` unchanged. Its gradient is scaled, up or down, to the length `clip_norm` over `axes`."""

def clip_grad_by_value(x: Variable, min: Variable, max: Variable) -> Variable:
    """`x` unchanged. Its gradient is clipped to the range from `min` to `max`."""

def concatenate(first: Variable, *rest: Variable, axis: int = -1) -> Variable:
    """Join the inputs along an axis that they already have."""

def confusion_matrix(x: Variable, target: Variable, *, axis: int = -1) -> Variable:
    """Counts over the whole batch, with a row for each label and a column for each best class."""

def constant(*, val: float = 0.0, shape: Sequence[int] = ()) -> Variable:
    """A tensor with `val` in every cell."""

def convolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    group: int = 1,
    channel_last: bool = False,
) -> Variable:
    """Slide each filter of `weight` over the spatial axes of `x`, and add `bias`."""

def cos(x: Variable) -> Variable:
    """The cosine."""

def cosh(x: Variable) -> Variable:
    """The hyperbolic cosine."""

def cumprod(
    x: Variable, *, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Variable:
    """The running product along `axis`. `exclusive` leaves each cell out of its own result."""

def cumsum(
    x: Variable, *, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Variable:
    """The running sum along `axis`. `exclusive` leaves each cell out of its own result."""

def deconvolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Sequence[int] = ...,
) -> Variable:
    """The transposed convolution: each cell of `x` adds a scaled filter to the output."""

def deformable_convolution(
    x: Variable,
    weight: Variable,
    offset: Variable,
    mask: Variable | None = None,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    group: int = 1,
    deformable_group: int = 1,
    channel_last: bool = False,
) -> Variable:
    """A 2-D convolution whose taps are moved by `offset`, y before x, and scaled by `mask`."""

def depthwise_convolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    multiplier: int = 1,
) -> Variable:
    """Convolve each channel alone, with `multiplier` filters of its own."""

def depthwise_deconvolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    divisor: int = 1,
) -> Variable:
    """Deconvolve each channel alone, and add up each run of `divisor` channels."""

def dequantize_linear(x: Variable, scale: Variable, zero_point: Variable) -> Variable:
    """`(x - zero_point) * scale`, with a gradient for `x` alone."""

def div2(x0: Variable, x1: Variable) -> Variable:
    """`x0 / x1`."""

@overload
def dropout(
    x: Variable, *, p: float = 0.5, seed: int = -1, all_outputs: Literal[False] = False
) -> Variable:
    """Zero each cell with probability `p`, and scale the others by 1 / (1 - p)."""

@overload
def dropout(
    x: Variable, *, p: float = 0.5, seed: int = -1, all_outputs: Literal[True]
) -> tuple[Variable, ...]:
    """Zero each cell with probability `p`, and scale the others by 1 / (1 - p)."""

def elu(x: Variable, *, alpha: float = 1.0) -> Variable:
    """`alpha * (exp(x) - 1)` where `x` is negative, else `x`."""

def einsum(first: Variable, *rest: Variable, equation: str = "") -> Variable:
    """Multiply the inputs and sum over axes, by an equation in the grammar of NumPy's `einsum`."""

def embed(x0: Variable, w: Variable) -> Variable:
    """Look up each index of `x0` among the rows of `w`."""

def epsilon_insensitive_loss(x0: Variable, x1: Variable, *, epsilon: float) -> Variable:
    """How far `abs(x0 - x1)` is over `epsilon`, or 0."""

def equal(x0: Variable, x1: Variable) -> Variable:
    """1 where `x0 == x1`, else 0."""

def equal_scalar(x0: Variable, *, val: float = 1.0) -> Variable:
    """1 where `x0 == val`, else 0."""

def erf(x: Variable) -> Variable:
    """The error function."""

def exp(x: Variable) -> Variable:
    """The exponential."""

def eye_like(x: Variable, *, k: int = 0) -> Variable:
    """A matrix of the shape of `x`, with ones on diagonal `k` and zeros elsewhere."""

def fft(x: Variable, *, signal_ndim: int, normalized: bool = False) -> Variable:
    """The Fourier transform of the `signal_ndim` axes before the last, (real, imaginary)."""

def fixed_point_quantize(
    x: Variable,
    *,
    sign: bool = True,
    n: int = 8,
    delta: float = 0.0625,
    ste_fine_grained: bool = True,
) -> Variable:
    """Round to the multiples of `delta` that `n` bits can hold."""

def flip(x: Variable, *, axes: Sequence[int] = ...) -> Variable:
    """Reverse the order of the cells along `axes`."""

def floor(x: Variable) -> Variable:
    """`x`, rounded down. The gradient passes unchanged."""

@overload
def fused_batch_normalization(
    x: Variable,
    beta: Variable,
    gamma: Variable,
    mean: Variable,
    variance: Variable,
    z: Variable | None = None,
    *,
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    all_outputs: Literal[False] = False,
) -> Variable:
    """Batch normalization, plus `z` if it is given, and then ReLU."""

@overload
def fused_batch_normalization(
    x: Variable,
    beta: Variable,
    gamma: Variable,
    mean: Variable,
    variance: Variable,
    z: Variable | None = None,
    *,
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    all_outputs: Literal[True],
) -> tuple[Variable, ...]:
    """Batch normalization, plus `z` if it is given, and then ReLU."""

def fused_convolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    beta: Variable | None = None,
    gamma: Variable | None = None,
    mean: Variable | None = None,
    variance: Variable | None = None,
    z: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    group: int = 1,
    channel_last: bool = False,
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    nonlinearity_args: Sequence[float] = (),
    pad_mode: str = "constant",
    constant_value: float = 0.0,
) -> Variable:
    """Pad, convolve, add `bias` or batch-normalize, add `z`, and apply `nonlinearity`."""

def gelu(x: Variable) -> Variable:
    """The Gaussian error linear unit, in its tanh form."""

def gru(
    x: Variable,
    h: Variable,
    weight_l0: Variable,
    weight: Variable | None = None,
    bias: Variable | None = None,
    *,
    num_layers: int = 1,
    bidirectional: bool = False,
    training: bool = True,
) -> tuple[Variable, ...]:
    """GRU layers over (steps, batch, features): the output sequence and the last `h`."""

def gather(x: Variable, indices: Variable, *, axis: int = 0, batch_dims: int = 0) -> Variable:
    """Take `indices` along `axis`, separately for each index of the first `batch_dims` axes."""

def gather_nd(x: Variable, indices: Variable) -> Variable:
    """NumPy's `x[tuple(indices)]`: the coordinates lie along the first axis of `indices`."""

def global_average_pooling(x: Variable) -> Variable:
    """The mean of each channel, with shape (batch, channels, 1, 1)."""

def greater(x0: Variable, x1: Variable) -> Variable:
    """1 where `x0 > x1`, else 0."""

def greater_equal(x0: Variable, x1: Variable) -> Variable:
    """1 where `x0 >= x1`, else 0."""

def greater_equal_scalar(x0: Variable, *, val: float = 1.0) -> Variable:
    """1 where `x0 >= val`, else 0."""

def greater_scalar(x0: Variable, *, val: float = 1.0) -> Variable:
    """1 where `x0 > val`, else 0."""

@overload
def group_normalization(
    x: Variable,
    *parameters: Variable,
    num_groups: int = 1,
    channel_axis: int = 1,
    batch_axis: Sequence[int] = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[False] = False,
) -> Variable:
    """Standardizes each run of channels of each sample, then applies `gamma` and `beta`."""

@overload
def group_normalization(
    x: Variable,
    *parameters: Variable,
    num_groups: int = 1,
    channel_axis: int = 1,
    batch_axis: Sequence[int] = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[True],
) -> tuple[Variable, ...]:
    """Standardizes each run of channels of each sample, then applies `gamma` and `beta`."""

def hard_sigmoid(x: Variable) -> Variable:
    """`0.2 * x + 0.5`, clipped to the range from 0 to 1."""

def hard_tanh(x: Variable) -> Variable:
    """`x`, clipped to the range from -1 to 1."""

def huber_loss(x0: Variable, x1: Variable, *, delta: float = 1.0) -> Variable:
    """`d ** 2` for a distance `d` under `delta`, else `delta * (2 * d - delta)`."""

def ifft(x: Variable, *, signal_ndim: int, normalized: bool = False) -> Variable:
    """The inverse of `fft`."""

def inq_affine(
    x: Variable,
    weight: Variable,
    indicator_fixedweights: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    num_bits: int = 4,
    inq_iterations: Sequence[int] = (),
    selection_algorithm: str = "largest_abs",
    seed: int = -1,
) -> Variable:
    """A dense layer that fixes more weights to powers of two at each of `inq_iterations`."""

def inq_convolution(
    x: Variable,
    weight: Variable,
    indicator_fixedweights: Variable,
    bias: Variable | None = None,
    *,
    base_axis: int = 1,
    pad: Sequence[int] = ...,
    stride: Sequence[int] = ...,
    dilation: Sequence[int] = ...,
    group: int = 1,
    num_bits: int = 4,
    inq_iterations: Sequence[int] = (),
    selection_algorithm: str = "largest_abs",
    seed: int = -1,
) -> Variable:
    """A convolution that fixes more weights to powers of two at each of `inq_iterations`."""

def istft(
    y_r: Variable,
    y_i: Variable,
    *,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str = "hanning",
    center: bool = True,
    pad_mode: str = ...,
    as_stft_backward: bool = False,
) -> Variable:
    """The signals (batch, time) whose `stft` is `y_r` and `y_i`."""

def identity(x: Variable) -> Variable:
    """The input, unchanged."""

def image_augmentation(
    x: Variable,
    *,
    shape: Sequence[int] = ...,
    pad: Sequence[int] = (0, 0),
    min_scale: float = 1.0,
    max_scale: float = 1.0,
    angle: float = 0.0,
    aspect_ratio: float = 1.0,
    distortion: float = 0.0,
    flip_lr: bool = False,
    flip_ud: bool = False,
    brightness: float = 0.0,
    brightness_each: bool = False,
    contrast: float = 1.0,
    contrast_center: float = 0.0,
    contrast_each: bool = False,
    noise: float = 0.0,
    seed: int = -1,
) -> Variable:
    """Scale, crop, distort, rotate and flip each image at random, then vary its tone."""

@overload
def instance_normalization(
    x: Variable,
    *parameters: Variable,
    channel_axis: int = 1,
    batch_axis: Sequence[int] = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[False] = False,
) -> Variable:
    """Standardizes each channel of each sample, then applies `gamma` and `beta`."""

@overload
def instance_normalization(
    x: Variable,
    *parameters: Variable,
    channel_axis: int = 1,
    batch_axis: Sequence[int] = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[True],
) -> tuple[Variable, ...]:
    """Standardizes each channel of each sample, then applies `gamma` and `beta`."""

def interpolate(
    x: Variable,
    *,
    output_size: Sequence[int],
    mode: str,
    align_corners: bool = True,
    half_pixel: bool = False,
    half_pixel_for_nn: bool = False,
    channel_last: bool = False,
) -> Variable:
    """Resize the last axes to `output_size`; `mode` is "linear" or "nearest"."""

def isinf(x0: Variable) -> Variable:
    """1 where `x0` is infinite, else 0."""

def isnan(x0: Variable) -> Variable:
    """1 where `x0` is NaN, else 0."""

def kl_multinomial(p: Variable, q: Variable, *, base_axis: int = 1) -> Variable:
    """The Kullback-Leibler divergence of `p` from `q`, over the axes from `base_axis` on."""

def lstm(
    x: Variable,
    h: Variable,
    c: Variable,
    weight_l0: Variable,
    weight: Variable | None = None,
    bias: Variable | None = None,
    *,
    num_layers: int = 1,
    bidirectional: bool = False,
    training: bool = True,
) -> tuple[Variable, ...]:
    """LSTM layers over (steps, batch, features): the output sequence, the last `h` and `c`."""

@overload
def layer_normalization(
    x: Variable,
    *parameters: Variable,
    batch_axis: Sequence[int] = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[False] = False,
) -> Variable:
    """Standardizes each sample, then applies `gamma` and `beta`."""

@overload
def layer_normalization(
    x: Variable,
    *parameters: Variable,
    batch_axis: Sequence[int] = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[True],
) -> tuple[Variable, ...]:
    """Standardizes each sample, then applies `gamma` and `beta`."""

def leaky_relu(x: Variable, *, alpha: float = 0.1) -> Variable:
    """`x` where it is positive, else `alpha * x`."""

def less(x0: Variable, x1: Variable) -> Variable:
    """1 where `x0 < x1`, else 0."""

def less_equal(x0: Variable, x1: Variable) -> Variable:
    """1 where `x0 <= x1`, else 0."""

def less_equal_scalar(x0: Variable, *, val: float = 1.0) -> Variable:
    """1 where `x0 <= val`, else 0."""

def less_scalar(x0: Variable, *, val: float = 1.0) -> Variable:
    """1 where `x0 < val`, else 0."""

def linspace(*, start: float, stop: float, num: int) -> Variable:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""

def log(x: Variable) -> Variable:
    """The natural logarithm."""

def log_sigmoid(x: Variable) -> Variable:
    """`log(sigmoid(x))`, without overflow."""

def log_softmax(x: Variable, *, axis: int = -1) -> Variable:
    """The logarithm of the softmax along `axis`, without overflow."""

def logical_and(x0: Variable, x1: Variable) -> Variable:
    """1 where both `x0` and `x1` are true, else 0."""

def logical_and_scalar(x0: Variable, *, val: bool) -> Variable:
    """1 where both `x0` and `val` are true, else 0."""

def logical_not(x0: Variable) -> Variable:
    """1 where `x0` is 0, else 0."""

def logical_or(x0: Variable, x1: Variable) -> Variable:
    """1 where at least one of `x0` and `x1` is true, else 0."""

def logical_or_scalar(x0: Variable, *, val: bool) -> Variable:
    """1 where at least one of `x0` and `val` is true, else 0."""

def logical_xor(x0: Variable, x1: Variable) -> Variable:
    """1 where exactly one of `x0` and `x1` is true, else 0."""

def logical_xor_scalar(x0: Variable, *, val: bool) -> Variable:
    """1 where exactly one of `x0` and `val` is true, else 0."""

def matrix_diag(x: Variable) -> Variable:
    """Square matrices that have the last axis of `x` on their diagonals."""

def matrix_diag_part(x: Variable) -> Variable:
    """The diagonals of the square matrices on the last two axes."""

def max(
    x: Variable,
    *,
    axes: Sequence[int] = ...,
    keep_dims: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    """The largest value over `axes`, skipping NaN. The flags give its first flat position there."""

def max_pooling(
    x: Variable,
    *,
    kernel: Sequence[int],
    stride: Sequence[int] = ...,
    ignore_border: bool = True,
    pad: Sequence[int] = ...,
    channel_last: bool = False,
) -> Variable:
    """The largest cell of each window over the last axes."""

def max_pooling_backward(
    dy: Variable,
    x: Variable,
    *,
    kernel: Sequence[int],
    stride: Sequence[int] = ...,
    ignore_border: bool = True,
    pad: Sequence[int] = ...,
    channel_last: bool = False,
) -> Variable:
    """Add each cell of `dy` at the place where max pooling finds its window's largest `x`."""

def maximum2(x0: Variable, x1: Variable) -> Variable:
    """The larger input; `x1` on a tie or a NaN."""

def maximum_scalar(x: Variable, *, val: float = 1.0) -> Variable:
    """`x` where it is over `val`, else `val`."""

def mean(x: Variable, *, axes: Sequence[int] = ..., keep_dims: bool = False) -> Variable:
    """The mean over `axes`."""

def mean_subtraction(
    x: Variable,
    rmean: Variable,
    t: Variable | None = None,
    *,
    base_axis: int = 1,
    update_running_mean: bool = True,
) -> Variable:
    """`x` less the running mean `rmean` of the `t` batches so far, which this batch may join."""

def meshgrid(first: Variable, *rest: Variable, ij_indexing: bool = False) -> tuple[Variable, ...]:
    """Coordinate grids from vectors. The first two axes are swapped, unless `ij_indexing`."""

def min(
    x: Variable,
    *,
    axes: Sequence[int] = ...,
    keep_dims: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    """The least value over `axes`, skipping NaN. The flags give its first flat position there."""

def min_max_quantize(
    x: Variable,
    qr_min: Variable,
    qr_max: Variable,
    ql_min: Variable,
    ql_max: Variable,
    *,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
) -> Variable:
    """Round to the levels `ql_min` to `ql_max`, spread over the range `qr_min` to `qr_max`."""

def minimum2(x0: Variable, x1: Variable) -> Variable:
    """The smaller input; `x1` on a tie or a NaN."""

def minimum_scalar(x: Variable, *, val: float = 1.0) -> Variable:
    """`x` where it is under `val`, else `val`."""

def mish(x: Variable) -> Variable:
    """`x * tanh(softplus(x))`."""

def mod2(x0: Variable, x1: Variable, *, fmod: bool = False) -> Variable:
    """The remainder of `x0 / x1`: with the sign of `x0` for floats or `fmod`, else that of `x1`."""

def mul2(x0: Variable, x1: Variable) -> Variable:
    """`x0 * x1`."""

def mul_n(*x: Variable) -> Variable:
    """The product of any number of inputs of one shape."""

def mul_scalar(x: Variable, *, val: float = 1.0) -> Variable:
    """`x * val`."""

def nms_detection2d(
    x: Variable, *, thresh: float = 0.5, nms: float = 0.45, nms_per_class: bool = True
) -> Variable:
    """Zero the weak and the overlapped scores in rows of (x, y, w, h, objectness, classes...)."""

def nonzero(x: Variable) -> Variable:
    """The coordinates of the cells that are not zero, with a row for each axis."""

def norm(
    x: Variable, *, p: float = 2.0, axes: Sequence[int] = ..., keep_dims: bool = False
) -> Variable:
    """The `p`-norm over `axes`."""

def norm_normalization(x: Variable, *, p: float = 2.0, axes: Sequence[int] = ...) -> Variable:
    """`x` over its `p`-norm along `axes`. A zero vector stays zero."""

def not_equal(x0: Variable, x1: Variable) -> Variable:
    """1 where `x0 != x1`, else 0."""

def not_equal_scalar(x0: Variable, *, val: float = 1.0) -> Variable:
    """1 where `x0 != val`, else 0."""

def onnx_non_max_suppression(
    boxes: Variable,
    scores: Variable,
    *,
    center_point_box: int = 0,
    max_output_boxes_per_class: int = 0,
    iou_threshold: float = 0.0,
    score_threshold: float = 0.0,
) -> Variable:
    """A row of (batch, class, box) for each box that greedy suppression keeps, best first."""

def onnx_resize(
    x: Variable,
    *,
    roi: Sequence[float] = (),
    scales: Sequence[float] = (),
    sizes: Sequence[int] = (),
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    nearest_mode: str = "round_prefer_floor",
) -> Variable:
    """ONNX's Resize, to `sizes` or by `scales`, which have an entry for each axis."""

def one_hot(x: Variable, *, shape: Sequence[int]) -> Variable:
    """Replace the coordinates on the last axis by zeros of `shape` with a 1 at that place."""

def prelu(x0: Variable, x1: Variable, *, base_axis: int = 1) -> Variable:
    """`x0`, times the slope `x1` where negative: one slope, or one per index of `base_axis`."""

def pack_padded_sequence(
    padded_sequence: Variable, lengths: Variable, *, batch_first: bool = False
) -> tuple[Variable, ...]:
    """The steps within `lengths`, step by step, and how many sequences are left at each step."""

def pad(
    x: Variable, *, pad_width: Sequence[int], mode: str = "constant", constant_value: float = 0.0
) -> Variable:
    """Add cells to the last axes; `pad_width` holds a (before, after) pair for each."""

def pad_packed_sequence(
    packed_sequence: Variable,
    batch_sizes: Variable,
    *,
    batch_first: bool = False,
    total_length: int = -1,
) -> tuple[Variable, ...]:
    """Undo `pack_padded_sequence`: the sequences, padded with zeros, and their lengths."""

def patch_correlation(
    x1: Variable,
    x2: Variable,
    *,
    patch: Sequence[int] = (1, 1),
    shift: Sequence[int] = (0, 0),
    patch_step: Sequence[int] = (1, 1),
    shift_step: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0, 0, 0),
) -> Variable:
    """For channels-last images, the sum of `x1` times `x2` over each patch, at each shift."""

def pow2(x0: Variable, x1: Variable) -> Variable:
    """`x0 ** x1`."""

def pow2_quantize(
    x: Variable,
    *,
    sign: bool = True,
    with_zero: bool = True,
    n: int = 8,
    m: int = 1,
    ste_fine_grained: bool = True,
) -> Variable:
    """Round to the powers of two, up to `2 ** m`, that `n` bits can hold."""

def pow_scalar(x: Variable, *, val: float = 1.0) -> Variable:
    """`x ** val`."""

def prod(x: Variable, *, axes: Sequence[int] = ..., keep_dims: bool = False) -> Variable:
    """The product over `axes`."""

def prune(x: Variable, *, rate: float = 0.9) -> Variable:
    """Zero the share `rate` of the cells, those of the smallest magnitude."""

def quantize_linear(
    x: Variable,
    scale: Variable,
    zero_point: Variable,
    *,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    dtype: int = 1,
) -> Variable:
    """`round(x / scale) + zero_point`, clipped to int8 (`dtype` 1) or uint8 (`dtype` 2)."""

def r_div_scalar(x: Variable, *, val: float = 1.0) -> Variable:
    """`val / x`."""

def rnn(
    x: Variable,
    h: Variable,
    weight_l0: Variable,
    weight: Variable | None = None,
    bias: Variable | None = None,
    *,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    bidirectional: bool = False,
    training: bool = True,
) -> tuple[Variable, ...]:
    """Elman layers over (steps, batch, features): the output sequence and the last `h`."""

def r_pow_scalar(x: Variable, *, val: float = 1.0) -> Variable:
    """`val ** x`."""

def r_sub_scalar(x: Variable, *, val: float = 1.0) -> Variable:
    """`val - x`."""

def rand(
    *, low: float = 0.0, high: float = 1.0, shape: Sequence[int] = (), seed: int = -1
) -> Variable:
    """Uniform numbers from `low` up to, but not including, `high`."""

def rand_beta(
    *, alpha: float = 0.5, beta: float = 0.5, shape: Sequence[int] = (), seed: int = -1
) -> Variable:
    """Numbers from the beta distribution."""

def rand_binomial(
    *, n: int = 1, p: float = 0.5, shape: Sequence[int] = (), seed: int = -1
) -> Variable:
    """The number of successes in `n` tries, each with probability `p`."""

def rand_gamma(
    *, k: float = 0.5, theta: float = 1.0, shape: Sequence[int] = (), seed: int = -1
) -> Variable:
    """Numbers from the gamma distribution with shape `k` and scale `theta`."""

def randint(*, low: int = 0, high: int = 1, shape: Sequence[int] = (), seed: int = -1) -> Variable:
    """Uniform whole numbers from `low` up to, but not including, `high`."""

def randn(
    *, mu: float = 0.0, sigma: float = 1.0, shape: Sequence[int] = (), seed: int = -1
) -> Variable:
    """Normal numbers with mean `mu` and standard deviation `sigma`."""

def random_choice(
    x: Variable, w: Variable, *, shape: Sequence[int] = (), replace: bool = True, seed: int = -1
) -> Variable:
    """Draw from the last axis of `x` with weights `w`; that axis becomes `shape`."""

def random_crop(
    x: Variable, *, shape: Sequence[int] = ..., base_axis: int = 1, seed: int = -1
) -> Variable:
    """Cut the last axes down to `shape`, at a random place for each sample."""

def random_erase(
    x: Variable,
    *,
    prob: float = 0.5,
    area_ratios: Sequence[float] = (0.02, 0.4),
    aspect_ratios: Sequence[float] = (0.3, 3.3333),
    replacements: Sequence[float] = (0.0, 255.0),
    n: int = 1,
    share: bool = True,
    base_axis: int = 1,
    seed: int = -1,
    channel_last: bool = False,
    ste_fine_grained: bool = True,
) -> Variable:
    """Fill up to `n` random boxes of each image with uniform noise."""

def random_flip(
    x: Variable, *, axes: Sequence[int] = ..., base_axis: int = 1, seed: int = -1
) -> Variable:
    """Reverse each of `axes` with probability 0.5, for each sample."""

def random_shift(
    x: Variable,
    *,
    shifts: Sequence[int] = ...,
    border_mode: str = "nearest",
    constant_value: float = 0.0,
    base_axis: int = 1,
    seed: int = -1,
) -> Variable:
    """Move each sample along the last axes by up to `shifts` cells either way."""

def relu(x: Variable) -> Variable:
    """`x` where it is positive, else 0."""

def relu6(x: Variable) -> Variable:
    """`x`, clipped to the range from 0 to 6."""

def reduce_mean(x: Variable) -> Variable:
    """The mean of all elements, as a scalar."""

def reduce_sum(x: Variable) -> Variable:
    """The sum of all elements, as a scalar."""

def reset_inf(x0: Variable, *, val: float = 0.0) -> Variable:
    """`x0`, with `val` in place of each infinity."""

def reset_nan(x0: Variable, *, val: float = 0.0) -> Variable:
    """`x0`, with `val` in place of each NaN."""

def reshape(x: Variable, *, shape: Sequence[int]) -> Variable:
    """The same cells, in row-major order, in another shape."""

def roi_align(
    input: Variable,
    boxes: Variable,
    *,
    output_size: Sequence[int],
    spatial_scale: Sequence[float] = (1.0, 1.0),
    sampling_ratio: int = -1,
    channel_last: bool = False,
) -> Variable:
    """Average each box (image index, x1, y1, x2, y2) into a map of `output_size`."""

def round(x: Variable) -> Variable:
    """The nearest integer, with halves going away from zero. The gradient passes unchanged."""

def selu(
    x: Variable, *, scale: float = 1.05070098735548, alpha: float = 1.673263242354377
) -> Variable:
    """`scale` times ELU, with defaults that keep the mean at 0 and the variance at 1."""

def stft(
    x: Variable,
    *,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str = "hanning",
    center: bool = True,
    pad_mode: str = "reflect",
    as_istft_backward: bool = False,
) -> tuple[Variable, ...]:
    """The real and imaginary spectra, each (batch, bins, frames), of signals (batch, time)."""

def scatter_add(x0: Variable, indices: Variable, x1: Variable, *, axis: int = 0) -> Variable:
    """Add each cell of `x1` to `x0`, at the position along `axis` that `indices` gives for it."""

def scatter_nd(
    data: Variable,
    indices: Variable,
    out: Variable | None = None,
    *,
    shape: Sequence[int],
    add: bool = False,
) -> Variable:
    """Write or `add` `data` at the coordinates `tuple(indices)` of `out`, or of zeros."""

def searchsorted(sorted_sequence: Variable, values: Variable, *, right: bool = False) -> Variable:
    """Where each value fits in the sorted last axis: before its equals, or after with `right`."""

def shape(x: Variable, *, start: int = 0, end: int = 0) -> Variable:
    """The sizes of the axes from `start` up to `end`, where an `end` of 0 means all the rest."""

def shift(x: Variable, *, shifts: Sequence[int] = ..., border_mode: str = "nearest") -> Variable:
    """Move the cells of the last axes toward higher indices, filling in from the border."""

def sigmoid(x: Variable) -> Variable:
    """`1 / (1 + exp(-x))`."""

def sigmoid_cross_entropy(x: Variable, target: Variable) -> Variable:
    """The cross entropy of the logits `x` against targets from 0 to 1."""

def sign(x: Variable, *, alpha: float = 1.0) -> Variable:
    """1 for a positive `x`, -1 for a negative one, else `alpha`. The gradient passes unchanged."""

def sin(x: Variable) -> Variable:
    """The sine."""

def sinc(x: Variable) -> Variable:
    """`sin(x) / x`, and 1 at 0."""

def sinh(x: Variable) -> Variable:
    """The hyperbolic sine."""

def sink(first: Variable, *rest: Variable, one_input_grad: bool = True) -> Variable:
    """Join the inputs into one 0. With `one_input_grad`, each gets a gradient of ones."""

def slice(
    x: Variable, *, start: Sequence[int] = ..., stop: Sequence[int] = ..., step: Sequence[int] = ...
) -> Variable:
    """Cut each axis by Python's slicing rules; short lists apply to the last axes."""

def softplus(x: Variable, *, beta: float = 1.0) -> Variable:
    """`log(1 + exp(beta * x)) / beta`. A `beta` of 0, as in old files, means 1."""

def softsign(x: Variable) -> Variable:
    """`x / (1 + abs(x))`."""

def softmax(x: Variable, *, axis: int = -1) -> Variable:
    """`exp(x)`, scaled to sum to 1 along `axis`."""

def softmax_cross_entropy(x: Variable, target: Variable, *, axis: int = -1) -> Variable:
    """Minus the log-softmax of `x` at each label. A negative label gives 0."""

def sort(
    x: Variable,
    *,
    axis: int = -1,
    reverse: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    """Sort along `axis`, upward unless `reverse`. Flags add the indices, or give them alone."""

def spectral_norm(
    w: Variable,
    u: Variable,
    *,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    output_u: bool = False,
) -> Any:
    """`w` over its largest singular value, estimated by `itr` power iterations from `u`."""

def split(x: Variable, *, axis: int = 0) -> tuple[Variable, ...]:
    """One output for each index of `axis`, which is removed."""

def squared_error(x0: Variable, x1: Variable) -> Variable:
    """`(x0 - x1) ** 2`."""

def stack(first: Variable, *rest: Variable, axis: int = 0) -> Variable:
    """Join inputs of one shape along a new axis."""

def sub2(x0: Variable, x1: Variable) -> Variable:
    """`x0 - x1`."""

def sum(x: Variable, *, axes: Sequence[int] = ..., keep_dims: bool = False) -> Variable:
    """The sum over `axes`."""

def sum_pooling(
    x: Variable,
    *,
    kernel: Sequence[int],
    stride: Sequence[int] = ...,
    ignore_border: bool = True,
    pad: Sequence[int] = ...,
    channel_last: bool = False,
) -> Variable:
    """The sum of each window over the last axes."""

def swish(x: Variable) -> Variable:
    """`x * sigmoid(x)`."""

@overload
def sync_batch_normalization(
    x: Variable,
    beta: Variable,
    gamma: Variable,
    mean: Variable,
    variance: Variable,
    *,
    group: str = "world",
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    all_outputs: Literal[False] = False,
) -> Variable:
    """Batch normalization for training in several processes. In one, it is the plain kind."""

@overload
def sync_batch_normalization(
    x: Variable,
    beta: Variable,
    gamma: Variable,
    mean: Variable,
    variance: Variable,
    *,
    group: str = "world",
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    all_outputs: Literal[True],
) -> tuple[Variable, ...]:
    """Batch normalization for training in several processes. In one, it is the plain kind."""

def tan(x: Variable) -> Variable:
    """The tangent."""

def tanh(x: Variable) -> Variable:
    """The hyperbolic tangent."""

def tanh_shrink(x: Variable) -> Variable:
    """`x - tanh(x)`."""

@overload
def tensor_normalization(
    x: Variable,
    *parameters: Variable,
    axes: Sequence[int] = (1,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[False] = False,
) -> Variable:
    """Standardizes over all axes but `axes`, then applies `gamma` and `beta`."""

@overload
def tensor_normalization(
    x: Variable,
    *parameters: Variable,
    axes: Sequence[int] = (1,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
    all_outputs: Literal[True],
) -> tuple[Variable, ...]:
    """Standardizes over all axes but `axes`, then applies `gamma` and `beta`."""

def tile(x: Variable, *, reps: Sequence[int]) -> Variable:
    """Repeat the whole of `x` along the last axes, as NumPy's `tile` does."""

def top_k_data(
    x: Variable,
    *,
    k: int,
    abs: bool = False,
    reduce: bool = True,
    base_axis: int = 1,
    largest: bool = True,
    with_index: bool = False,
) -> Any:
    """The `k` best values of each sample: best first with `reduce`, else in place among zeros."""

def top_k_grad(x: Variable, *, k: int, abs: bool = False, base_axis: int = 1) -> Variable:
    """The input, with only the `k` largest values of each sample's gradient passing back."""

def top_n_error(x: Variable, target: Variable, *, axis: int = -1, n: int = 1) -> Variable:
    """1 where the label is not among the `n` best scores. A tie or a NaN counts against it."""

def transpose(x: Variable, *, axes: Sequence[int]) -> Variable:
    """Reorder the axes: axis `i` of the result is axis `axes[i]` of the input."""

def trilu(x: Variable, *, k: int = 0, upper: bool = True) -> Variable:
    """Keep the upper or lower triangle of the last two axes, as far as diagonal `k`."""

def unique(
    x: Variable,
    *,
    flatten: bool = True,
    axis: int = 0,
    sorted: bool = True,
    with_index: bool = False,
    with_inverse: bool = False,
    with_counts: bool = False,
) -> Any:
    """The distinct cells or slices; flags add their first indices, the inverse and the counts."""

def unlink(x: Variable) -> Variable:
    """The input, with no gradient passing back."""

def unpooling(x: Variable, *, kernel: Sequence[int], channel_last: bool = False) -> Variable:
    """Repeat each cell `kernel` times along the last axes."""

def vat_noise(x: Variable, w: Variable, *, base_axis: int = 1, eps: float = 1.0) -> Variable:
    """Scale each sample to length `eps`. A backward pass stores `eps` times its gradient in `w`."""

def warp_by_flow(data: Variable, flow: Variable) -> Variable:
    """Read `data` at each pixel plus its `flow`, x first: bilinear, clamped to the edge."""

def warp_by_grid(
    x: Variable,
    grid: Variable,
    *,
    mode: str = "linear",
    padding_mode: str = "zero",
    align_corners: bool = False,
    channel_last: bool = False,
) -> Variable:
    """Read `x` at the points of `grid`, whose coordinates span the image from -1 to 1, x first."""

def weight_normalization(w: Variable, g: Variable, *, dim: int = 0, eps: float = 1e-12) -> Variable:
    """`w`, with each index of axis `dim` scaled to the length that `g` gives it."""

@overload
def weight_standardization(
    w: Variable, *, channel_axis: int = 0, eps: float = 1e-05, all_outputs: Literal[False] = False
) -> Variable:
    """Gives each channel of `w` mean 0 and variance 1."""

@overload
def weight_standardization(
    w: Variable, *, channel_axis: int = 0, eps: float = 1e-05, all_outputs: Literal[True]
) -> tuple[Variable, ...]:
    """Gives each channel of `w` mean 0 and variance 1."""

def where(condition: Variable, x_true: Variable, x_false: Variable) -> Variable:
    """`x_true` where `condition` is true, else `x_false`. `condition` matches the leading axes."""
