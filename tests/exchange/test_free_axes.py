"""On axes of symbolic size, a function gives what it does for numbers, from one program."""

import itertools

import numpy as np
import pytest
from graphs import assert_close, normal
from importing import expected_outputs
from variants import assert_general

from nnrt.builder import Builder, data, free_axis, grad
from nnrt.builder import functions as F
from nnrt.functions.resampling import ROUNDINGS, TRANSFORMS, scaled_size
from nnrt.graph.sizes import Assumptions, substituted

CHANNELS = 4
SIZES = [(2, 13, 9), (1, 5, 20), (3, 37, 7), (1, 6, 6)]
SMALL = [(2, 1, 3), (1, 2, 2), (1, 3, 1)]


def other(x):
    """The sides, swapped. So a side may grow, shrink, stay or become 1."""
    return x.shape[3], x.shape[2]


def doubled(x):
    return 2 * x.shape[2], 4 * x.shape[3]


def interpolating(sides, **settings):
    return lambda x: F.interpolate(x, output_size=sides(x), **settings)


def resizing(sides, **settings):
    return lambda x: F.onnx_resize(x, sizes=(*x.shape[:2], *sides(x)), **settings)


PLACINGS = {
    "corners": {},
    "asymmetric": {"align_corners": False},
    "half": {"align_corners": False, "half_pixel": True},
    "centres": {"align_corners": False, "half_pixel_for_nn": True},
}
KINDS = {name: {"nearest_mode": name} for name in ROUNDINGS} | {
    "linear": {"mode": "linear"},
    "cubic": {"mode": "cubic"},
    "inner": {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
}
CROP = {"roi": (0, 0, -0.2, 0.1, 1, 1, 0.9, 1.3), "extrapolation_value": 7.0}
RESAMPLING = {
    **{
        f"interpolate {mode} {name} {sides.__name__}": interpolating(sides, mode=mode, **placing)
        for (name, placing), mode in itertools.product(PLACINGS.items(), ("nearest", "linear"))
        for sides in (other, doubled)
    },
    **{
        f"resize {name} {how} {sides.__name__}": resizing(
            sides, coordinate_transformation_mode=how, **CROP, **kind
        )
        for (name, kind), how in itertools.product(KINDS.items(), TRANSFORMS)
        for sides in ((other, doubled) if name in (*ROUNDINGS, "linear") else (other,))
    },
}
AT_ANY_SIZE = {
    "nearest": interpolating(other, mode="nearest", align_corners=False),
    "doubling": interpolating(doubled, mode="nearest", align_corners=False),
    "linear": interpolating(other, mode="linear"),
    "bilinear doubling": interpolating(doubled, mode="linear", **PLACINGS["half"]),
    "cubic": lambda x: F.onnx_resize(x, scales=(1, 1, 1.5, 1.2), mode="cubic"),
    "reflect": lambda x: F.pad(x, pad_width=(2, 1, 9, 30), mode="reflect"),
    "repeat": lambda x: F.pad(x, pad_width=(0, x.shape[3] - 1, 2, 0), mode="repeat"),
    "shift": lambda x: F.shift(x, shifts=(2, -8)),
    "mirror": lambda x: F.shift(x, shifts=(-3, 17), border_mode="reflect"),
    "cumsum": lambda x: F.cumsum(x, axis=2, exclusive=True),
    "max": lambda x: F.max_pooling(x, kernel=(3, 2), stride=(2, 2), ignore_border=False),
    "trilu": lambda x: F.trilu(x, k=1),
    **{
        f"average {counted} {border}": lambda x, counted=counted, border=border: F.average_pooling(
            x, kernel=(3, 3), stride=(2, 1), pad=(1, 1), ignore_border=border, including_pad=counted
        )
        for counted, border in [(True, True), (False, True), (True, False)]
    },
}
UNLESS_SMALL = {
    "shrinking": lambda x: F.onnx_resize(x, scales=(1, 1, 0.3, 0.5), mode="linear"),
    "crop": lambda x: F.random_crop(x, shape=(5, 6), seed=1),
    "prod": lambda x: F.prod(x, axes=(2,)),
    "prune": lambda x: F.prune(x, rate=0.3),
    "search": lambda x: F.searchsorted(F.sort(x), x * 0.7),
    "fft": lambda x: F.fft(F.stack(x, -x, axis=4), signal_ndim=2, normalized=True),
    "stft": lambda x: F.stft(
        x.reshape((x.shape[0], CHANNELS * x.shape[2] * x.shape[3])),
        window_size=8,
        stride=4,
        fft_size=8,
    )[0],
    "warp": lambda x: F.warp_by_grid(x, x[:, :2].transpose((0, 2, 3, 1)), padding_mode="reflect"),
    "norm": lambda x: F.norm(x, axes=(2, 3)),
}


def model_of(apply, shape=None):
    free = free_axis("rows", 5), CHANNELS, free_axis("height", 12), free_axis("width", 10)
    builder = Builder()
    builder.executor({"y": apply(data("x", shape or free))})
    return builder.model()


def assert_as_numeric(apply, sizes, with_gradient):
    options = {"wrt": ("x",)} if with_gradient else {}
    free = model_of(apply).executor(ctx="cpu", seed=0, **options)
    for step, (batch, *sides) in enumerate(sizes):
        x = normal(batch, CHANNELS, *sides)
        fixed = model_of(apply, x.shape).executor(ctx="numpy", seed=0, **options)
        for _ in range(step + 1):  # random draws follow the number of the call
            y = fixed.forward({"x": x})["y"]
        assert_close(free.forward({"x": x})["y"], y)
        if with_gradient:
            dy = {"y": normal(*y.shape)}
            assert_close(free.backward(dy)["x"], fixed.backward(dy)["x"])
    return free


@pytest.mark.sampled
@pytest.mark.parametrize("name", RESAMPLING)
def test_resampling_reads_the_same_cells(name):
    assert_general(assert_as_numeric(RESAMPLING[name], SIZES + SMALL, with_gradient=False))


@pytest.mark.sampled
@pytest.mark.parametrize("name", AT_ANY_SIZE)
def test_values_and_gradients_at_any_size(name):
    assert_general(assert_as_numeric(AT_ANY_SIZE[name], SIZES + SMALL, with_gradient=True))


@pytest.mark.sampled
@pytest.mark.parametrize("name", UNLESS_SMALL)
def test_values_and_gradients_at_sizes_that_fit(name):
    assert_general(assert_as_numeric(UNLESS_SMALL[name], SIZES, with_gradient=name != "crop"))


@pytest.mark.parametrize("name", AT_ANY_SIZE)
def test_an_export_keeps_the_axes_free(name, tmp_path):
    model_of(AT_ANY_SIZE[name]).save(path := tmp_path / "free.onnx")
    for batch, *sides in SIZES:
        inputs = {"x": normal(batch, CHANNELS, *sides)}
        expected = (
            model_of(AT_ANY_SIZE[name], inputs["x"].shape).executor(ctx="numpy").forward(inputs)
        )
        assert_close(expected_outputs(path, inputs)["y"], expected["y"])


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["linear", "reflect", "mirror"])
def test_a_gradient_can_be_written_as_functions(name):
    def slope(x):
        return grad(F.tanh(AT_ANY_SIZE[name](x)), [x])[0]

    assert_general(assert_as_numeric(slope, SIZES, with_gradient=False))


@pytest.mark.parametrize("factor", [0.1, 0.3, 1 / 3, 0.6, 2 / 3, 0.7, 0.9, 1.1, 1.2, 1.5, 2.4])
def test_a_scaled_size_rounds_as_float32_does(factor):
    assumptions = Assumptions()
    size = scaled_size(assumptions.symbol("n", 10), np.float32(factor))
    for n in [*range(1, 2000), *range(100_000, 101_000)]:
        assert substituted(size, {"n": n}) == scaled_size(n, np.float32(factor))
