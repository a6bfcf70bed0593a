"""Scaling data and weights by their norms, and subtracting a running mean."""

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, require
from nnrt.functions.checks import axis_of, expect_shape, finite, other_axes
from nnrt.functions.defaults import ALL_AXES
from nnrt.functions.reductions import norm
from nnrt.functions.registry import Stateful, function
from nnrt.graph.autodiff import stop_gradient, with_gradient
from nnrt.graph.contraction import tensordot
from nnrt.graph.core import Value
from nnrt.graph.elementwise import equal, sqrt, where
from nnrt.graph.reductions import mean, total
from nnrt.graph.views import move_axis, reshape

_MOST_ITERATIONS = 256  # each one adds to the graph


@function("NormNormalization")
def norm_normalization(x: Value, *, p: float = 2.0, axes: Shape = ALL_AXES) -> Value:
    """`x` over its `p`-norm along `axes`. A zero vector stays zero."""
    length = norm(x, p=p, axes=axes, keep_dims=True)
    return x / where(equal(length, 0), 1, length)


@function("WeightNormalization")
def weight_normalization(w: Value, g: Value, *, dim: int = 0, eps: float = 1e-12) -> Value:
    """`w`, with each index of axis `dim` scaled to the length that `g` gives it."""
    axis = axis_of(w, dim, "dim")
    length = _length(w, other_axes(w, [axis]), eps)
    return w * (reshape(expect_shape(g, (w.shape[axis],), "g"), length.shape) / length)


@function("SpectralNorm", state=slice(1, None), at_inference=lambda _: {"test": True})
def spectral_norm(
    w: Value,
    u: Value,
    *,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    output_u: bool = False,
) -> Stateful:
    """`w` over its largest singular value, estimated by `itr` power iterations from `u`."""
    require(1 <= itr <= _MOST_ITERATIONS, f"itr must be from 1 to {_MOST_ITERATIONS}, found {itr}")
    axis = axis_of(w, dim, "dim")
    rows = w.shape[axis]
    matrix = reshape(move_axis(w, axis, 0), (rows, w.size // rows))
    left = expect_shape(u, (rows,), "u")
    for _ in range(itr):
        right = tensordot(left, matrix)
        image = tensordot(matrix, stop_gradient(right / _length(right, (0,), eps)))
        left = stop_gradient(image / _length(image, (0,), eps))
    y = w / reshape(total(left * image, [0]), ())
    return Stateful([y, stop_gradient(u)] if output_u else [y], {} if test else {u: left})


@function(
    "MeanSubtraction", state=slice(1, None), at_inference=lambda _: {"update_running_mean": False}
)
def mean_subtraction(
    x: Value,
    rmean: Value,
    t: Value | None = None,
    *,
    base_axis: int = 1,
    update_running_mean: bool = True,
) -> Stateful:
    """`x` less the running mean `rmean` of the `t` batches so far, which this batch may join."""
    axis = axis_of(x, base_axis, "base_axis")
    old = reshape(expect_shape(rmean, x.shape[axis:], "rmean"), (1,) * axis + rmean.shape)
    if not update_running_mean:
        return Stateful([x - old], {})
    if t is None or t.size != 1:
        found = "none" if t is None else f"shape {t.shape}"
        raise NnrtError(f"update_running_mean needs a counter t of one element, found {found}")
    count, rows = reshape(t, ()) + 1, x.size // rmean.size
    new = stop_gradient(old + (mean(x, range(axis)) - old) / count)
    y = with_gradient(
        x - new, [x, count], lambda dy, y, x, count: [dy * (1 - 1 / (count * rows)), None]
    )
    return Stateful([y], {rmean: reshape(new, rmean.shape), t: reshape(count, t.shape)})


def _length(x: Value, axes: Shape, eps: float) -> Value:
    return sqrt(total(x * x, axes) + finite(eps, "eps", least=0))
