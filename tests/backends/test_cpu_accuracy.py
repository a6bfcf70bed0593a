"""Long sums do not drift, and a NaN spoils only what reads it."""

import numpy as np
import pytest
from graphs import assert_contexts_agree, normal
from test_cpu_kernels import Problem

import nnrt
from nnrt.backends.cpu import pipeline
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.target import host_target
from nnrt.backends.cpu.winograd_primitives import Winograd
from nnrt.builder import Builder, Solver, data
from nnrt.builder import functions as F
from nnrt.builder import layers as built
from nnrt.compiler.program import Computation
from nnrt.functions import layers
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.contraction import tensordot
from nnrt.graph.core import placeholder

PLAIN = {"pad": (0, 0), "stride": (1, 1), "dilation": (1, 1)}


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "group"),
    [
        ((8, 1, 512, 512), 2, 1, 1),
        ((3, 3, 401, 397), 16, 3, 1),
        ((4, 32, 258, 258), 32, 3, 1),
        ((7, 16, 251, 251), 16, 3, 16),
        ((100_003, 24, 1, 1), 40, 1, 1),
    ],
    ids=["pointwise", "direct", "Winograd", "depthwise", "dense"],
)
def test_a_weights_gradient_over_flat_images(shape, outputs, kernel, group):
    x, w = placeholder(shape), placeholder((outputs, shape[1] // group, kernel, kernel))
    bias = placeholder((outputs,))
    y = layers.convolution(x, w, bias, group=group, **PLAIN)
    work = Computation([x, dy := placeholder(y.shape)], dense_gradients([(y, dy)], [w, bias]))
    dw, db = CpuBackend().compile(work).run([np.full(shape, 0.8, "f"), np.full(y.shape, 0.3, "f")])
    np.testing.assert_allclose(dw, 0.24 * y.size / outputs, rtol=1e-5)
    np.testing.assert_allclose(db, 0.3 * y.size / outputs, rtol=1e-5)


def test_a_long_sum_keeps_an_infinity():
    a, b = placeholder((3, 20_000)), placeholder((20_000, 20))
    feeds = {a: normal(3, 20_000), b: abs(normal(20_000, 20))}
    feeds[a][1, 5] = np.inf
    (y,) = assert_contexts_agree(feeds, [tensordot(a, b)])
    assert np.isposinf(y[1]).all()


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("layer", "kernel", "stride", "dilation"),
    [
        (layers.convolution, 3, 1, 1),
        (layers.convolution, 3, 1, 2),
        (layers.convolution, 5, 1, 1),
        (layers.convolution, 7, 2, 1),
        (layers.deconvolution, 3, 1, 1),
        (layers.deconvolution, 7, 2, 1),
    ],
)
def test_winograd_keeps_what_is_not_finite_in_its_window(layer, kernel, stride, dilation, seed):
    p, more = Problem(seed), {"output_padding": (0, 0)} if layer is layers.deconvolution else {}
    x, w = p.tensor(2, 48, 41, 38), placeholder((48, 48, kernel, kernel))
    for number in (np.nan, np.inf, -np.inf) * 3:
        p.feeds[x][tuple(p.random.integers(x.shape))] = number
    p.feeds[x][0, 0, 0, 0] = p.feeds[x][-1, -1, -1, -1] = np.nan
    y = layer(x, w, pad=(1, 1), stride=(stride,) * 2, dilation=(dilation,) * 2, **more)
    stored = {w: normal(*w.shape)}
    steps = pipeline.make_plan(Computation([x], [y], stored), p.options["target"]).steps
    assert any(isinstance(getattr(step.kernel, "op", None), Winograd) for step in steps)
    (found,) = assert_contexts_agree(p.feeds, [y], stored, **p.options)
    assert np.isposinf(found).any() and np.isfinite(found).mean() > 0.8


def small_model():
    x = data("x", (-1, 8, 9, 9))
    y = built.dense(F.relu(built.convolution(x, 24, 1)), 30)
    builder = Builder(4)
    builder.optimizer(F.squared_error(y, data("t", (-1, 30))), Solver("Sgd", lr=0.1))
    builder.executor({"y": y})
    return builder.model()


@pytest.mark.skipif(not host_target().has("avx512bf16"), reason="needs AVX-512 BF16")
def test_bfloat16_rounds_only_the_factors():
    def nearest(x):
        fraction, exponent = np.frexp(x.astype(np.float64))
        return np.ldexp(np.rint(fraction * 256) / 256, exponent)

    a, b, x, w = placeholder((21, 300)), placeholder((300, 50)), normal(21, 300), normal(300, 50)
    x[2, 7], x[3, 9] = np.nan, np.inf
    program = CpuBackend(precision="bf16").compile(Computation([a], [tensordot(a, b)], {b: w}))
    np.testing.assert_allclose(*program.run([x]), nearest(x) @ nearest(w), atol=1e-4)

    model, inputs = small_model(), {"x": normal(4, 8, 9, 9)}
    exact, rough = (model.executor(ctx=ctx).forward(inputs)["y"] for ctx in ("cpu", "cpu:bf16"))
    assert 1e-4 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < 1e-2
    with pytest.raises(nnrt.NnrtError, match="train in float32"):
        model.trainer(ctx="cpu:bf16")


def test_bfloat16_is_refused_where_it_cannot_run(monkeypatch):
    older = host_target()._replace(features="")
    monkeypatch.setattr("nnrt.backends.cpu.program.host_target", lambda: older)
    for ctx, cause in (("cpu", "AVX-512 BF16"), ("numpy", "cpu context"), ("cuda", "cpu context")):
        with pytest.raises(nnrt.NnrtError, match=cause):
            small_model().executor(ctx=f"{ctx}:bf16")
