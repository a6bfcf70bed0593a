"""Functions that steer what a pass writes and which gradients it sends."""

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import axes_of, axis_of, expect_shape, finite
from nnrt.functions.defaults import ALL_AXES
from nnrt.functions.registry import Stateful, function
from nnrt.functions.rescaling import norm_normalization
from nnrt.graph.autodiff import stop_gradient, straight_through, with_gradient
from nnrt.graph.core import Value, constant
from nnrt.graph.elementwise import maximum, sqrt, where
from nnrt.graph.reductions import total
from nnrt.graph.views import full


@function("Assign")
def assign(dst: Value, src: Value) -> Stateful:
    """Overwrite `dst` with `src` and return it. The gradient goes to `dst`."""
    y = straight_through(expect_shape(src, dst.shape, "src"), dst)
    return Stateful([y], {dst: y})


@function("Sink")
def sink(first: Value, *rest: Value, one_input_grad: bool = True) -> Value:
    """Join the inputs into one 0. With `one_input_grad`, each gets a gradient of ones."""

    def gradient(dy: Value, y: Value, *inputs: Value) -> list[Value | None]:
        return [full(x.shape, 1, x.dtype) if one_input_grad else None for x in inputs]

    return with_gradient(constant(0, first.dtype), [first, *rest], gradient)


@function("VATNoise")
def vat_noise(x: Value, w: Value, *, base_axis: int = 1, eps: float = 1.0) -> Stateful:
    """Scale each sample to length `eps`. A backward pass stores `eps` times its gradient in `w`."""
    axis = axis_of(x, base_axis, "base_axis")
    require(axis > 0, f"base_axis must leave a batch axis, found {base_axis}")
    finite(eps, "eps")
    direction = stop_gradient(x / sqrt(total(x * x, range(axis, x.ndim)) + 1e-8))
    return Stateful([direction * eps], {}, {expect_shape(w, x.shape, "w"): direction})


@function("ClipGradByValue", sees_gradient_size=True)
def clip_grad_by_value(x: Value, min: Value, max: Value) -> Value:
    """`x` unchanged. Its gradient is clipped to the range from `min` to `max`."""
    inputs = [x, expect_shape(min, x.shape, "min"), expect_shape(max, x.shape, "max")]

    def gradient(dy: Value, y: Value, x: Value, low: Value, high: Value) -> list[Value | None]:
        return [where(dy > high, high, maximum(low, dy)), None, None]  # `low` may exceed `high`

    return with_gradient(x, inputs, gradient)


@function("ClipGradByNorm", sees_gradient_size=True)
def clip_grad_by_norm(x: Value, *, clip_norm: float = 1.0, axes: Shape = ALL_AXES) -> Value:
    """`x` unchanged. Its gradient is scaled, up or down, to the length `clip_norm` over `axes`."""
    finite(clip_norm, "clip_norm")
    axes = axes_of(x, axes)
    return with_gradient(x, [x], lambda dy, y, x: [clip_norm * norm_normalization(dy, axes=axes)])
