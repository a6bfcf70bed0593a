"""Paired products are as accurate as plain ones, whatever the data."""

import numpy as np
import pytest
from graphs import (
    assert_close,
    assert_contexts_agree,
    gradients_of,
    normal,
    run_guarded,
)
from test_cpu_integers import dots_of

from nnrt.backends.cpu import dots, pipeline
from nnrt.backends.cpu.target import Target, host_target
from nnrt.compiler.driver import run_passes
from nnrt.compiler.program import Computation
from nnrt.functions import layers
from nnrt.graph.contraction import tensordot
from nnrt.graph.core import FLOAT32, placeholder
from nnrt.graph.elementwise import cast
from nnrt.graph.evaluation import evaluate


@pytest.fixture(autouse=True)
def _on_any_processor(monkeypatch):
    monkeypatch.setattr(Target, "has_spare_adders", property(lambda target: target.lanes >= 8))
    if host_target().lanes < 8:
        pytest.skip("a tile of paired sums needs wide vectors")


def product(x, w):
    a, b = placeholder(x.shape), placeholder(w.shape)
    work = Computation([a], [tensordot(a, b)], {b: np.ascontiguousarray(w, np.float32)})
    assert dots_of(work) == [dots.Paired()]
    return run_guarded(work, [x.astype(np.float32)])[0]


@pytest.mark.parametrize(
    "shape", [(16, 256, 256), (49, 301, 1000), (197, 2050, 384), (23, 8192, 160)]
)
def test_any_shape(shape):
    rows, terms, columns = shape
    x, w = normal(rows, terms), normal(terms, columns)
    assert_close(product(x, w), x.astype(float) @ w, 3e-6)


def hard_cases():
    x, w, random = normal(24, 512), normal(512, 256), np.random.default_rng(0)
    spread, halves = 10 ** random.uniform(-8, 8, 512), np.arange(512) < 256
    yield "rows and columns of any size", x * spread[:24, None], w * spread[:256]
    yield "terms of any size, and weights that undo it", x * spread, w / spread[:, None]
    yield "positive", abs(x) + 5, w
    yield "sparse", x * (random.random(x.shape) < 0.02), w * (random.random(w.shape) < 0.5)
    yield (
        "two large neighbours",
        x * np.where(np.arange(512) < 2, 1e5, 1),
        w * (np.arange(512) > 1)[:, None],
    )
    yield "blocks", x * np.where(halves, 1e7, 1), w * (halves[:, None] == (np.arange(256) < 128))
    yield "tiny", x * 1e-25, w * 1e-5
    yield "huge", x * 1e25, w * 1e5


@pytest.mark.parametrize(("x", "w"), [pytest.param(*case, id=name) for name, *case in hard_cases()])
def test_errors_stay_small_beside_the_terms(x, w):
    x, w = (each.astype(np.float32).astype(float) for each in (x, w))
    error, size = abs(product(x, w) - x @ w), np.sqrt(np.square(x) @ np.square(w))
    scale = np.sqrt(np.square(w).mean(0))  # of each column
    assert (error / scale <= 2e-5 * (size / scale).reshape(24, -1, 32).max(-1).repeat(32, 1)).all()


def test_zeros_nan_and_infinity_stay_where_they_are():
    x, w = normal(24, 512), normal(512, 256)
    x[3], w[:, 7], w[:, 64:96] = 0, 0, 0
    y = product(x, w)
    assert not (y[3].any() or y[:, 7].any() or y[:, 64:96].any())
    x[5, 0], x[6, 1], x[8, 2], w[4, 40], w[9, 130] = np.nan, np.inf, -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_close(product(x, w), (x[:, :, None].astype(float) * w).sum(1))


def test_whole_numbers_are_not_paired():
    a, b = placeholder((32, 512), "i2"), placeholder((512, 256))
    work = Computation([a], [tensordot(cast(a, FLOAT32), b)], {b: normal(512, 256)})
    assert dots_of(work) == [dots.Dot()]


def test_a_layer_with_its_gradients():
    feeds = {placeholder(shape): normal(*shape) for shape in ((4, 256, 512), (512, 768))}
    y = tensordot(*feeds)
    results = [y, *gradients_of([y], list(feeds))]
    assert dots_of(Computation(list(feeds), results)) == [dots.Paired()] * 3
    assert_contexts_agree(feeds, results)


def test_a_strided_convolution_and_the_numpy_forms():
    x, w = placeholder((1, 15, 15, 40)), placeholder((500, 3, 3, 40))
    geometry = {"pad": (1, 1), "stride": (3, 3), "dilation": (1, 1), "channel_last": True}
    y, arrays = layers.convolution(x, w, **geometry), [normal(*x.shape), normal(*w.shape)]
    work = Computation([x], [y], {w: arrays[1]})
    assert dots_of(work) == [dots.Paired()]
    (found,) = assert_contexts_agree({x: arrays[0]}, [y], work.stored)
    learned = pipeline.Learned(dict(zip(work.stored, work.holders(), strict=True)))
    passes = pipeline._passes(learned, 0, host_target(), "float32")
    assert_close(*evaluate(run_passes(work.graph(), passes), arrays), found)
