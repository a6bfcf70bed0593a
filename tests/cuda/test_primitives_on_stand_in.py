"""Every primitive on the device, with the results and the refusals of `numpy`."""

import importlib
import inspect
import pkgutil
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
from graphs import assert_close, gradients_of, normal
from stand_in import compile_for_real

import nnrt.graph
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.cuda.program import CudaBackend
from nnrt.backends.cuda.refusals import FLAGGED
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.base.errors import NnrtError
from nnrt.compiler.passes.recompute import Reread
from nnrt.compiler.program import Computation
from nnrt.graph.autodiff import stop_gradient
from nnrt.graph.boxes import BoxAverage, BoxSpread
from nnrt.graph.contraction import tensordot
from nnrt.graph.convolution import Convolve
from nnrt.graph.core import FLOAT32, INT32, Operation, Primitive, SizeValue, placeholder
from nnrt.graph.cumulative import cumulative
from nnrt.graph.distributions import Choose, Draw
from nnrt.graph.elementwise import RULES, cast, elementwise
from nnrt.graph.fourier import Fourier
from nnrt.graph.gathering import RowRanks, add_rows, argsort, take
from nnrt.graph.indices import checked, positions, required
from nnrt.graph.linear_algebra import Cholesky, Determinant, Inverse, transposed
from nnrt.graph.loop import scan
from nnrt.graph.reductions import total
from nnrt.graph.suppression import Survivors
from nnrt.graph.views import concatenate, crop, narrow, pad, reshape, transpose
from nnrt.graph.windows import OverlapAdd, Slide, windows

WORDS = np.uint32(0xDEADBEEF), np.uint32(7)
SLIDES = (Slide(5, 3, 1, 1, 0, 3),)
BOXES = np.array(
    [[0.2, 1, 4.5, 3.3], [-3, -2, 9, 12], [2, 2, 2, 2], [5, 4, 1, 1], [-40, 1, 900, 2]], "f4"
)


@pytest.fixture(scope="module")
def sources():
    """One run of NVRTC compiles all that the tests have launched."""
    found = {}
    yield found
    if found:
        compile_for_real(found, "80")


def computation(build, arrays):
    feeds = [placeholder(array.shape, array.dtype) for array in arrays]
    return Computation(feeds, build(*feeds))


@pytest.fixture
def agree(gpu, sources):
    """Compares both ways of running with `numpy`. Returns its results, or its refusal."""

    def outcome(program, arrays):
        try:
            return program.run(arrays)
        except NnrtError as error:
            return f"{error!r} in row {getattr(error, 'row', None)}"

    def check(build, *arrays, tolerance=1e-6):
        work = computation(build, arrays)
        expected = outcome(NumpyBackend().compile(work), arrays)
        plan, program = make_plan(work, Options()), CudaBackend(0, Options()).compile(work)
        sources.update(plan.sources)
        assert not plan.host_operations
        for got in (outcome(program, arrays), outcome(program, arrays)):
            if isinstance(expected, str):
                assert got == expected
                continue
            for array, reference in zip(got, expected, strict=True):
                assert array.dtype == reference.dtype
                if array.dtype.kind == "f":
                    assert_close(array, reference, tolerance)
                else:
                    np.testing.assert_array_equal(array, reference, strict=True)
        return expected

    return check


def subclasses(kind):
    return {kind}.union(*map(subclasses, kind.__subclasses__()))


def is_abstract(kind):
    return any(getattr(x, "__isabstractmethod__", False) for _, x in inspect.getmembers(kind))


def test_every_primitive_has_a_device_form():
    def build(x, first, second):
        indices, image = checked(x, 5), reshape(x, (1, 5, 5))
        rows, square = reshape(narrow(indices, 0, 0, 1), (5,)), reshape(x, (1, 5, 5))
        corners = narrow(square, 2, 0, 2)
        boxed = BoxAverage((1, 5, 5, 1), (2, 2), 0)(
            reshape(x, (1, 5, 5, 1)), rows, narrow(x, 1, 0, 4)
        )
        smooth = [
            *(
                boxed,
                take(x, rows),
                tensordot(x, x),
                windows(image, SLIDES),
                Fourier(1, 0)(corners),
            ),
            Convolve(SLIDES, 1)(image, concatenate([square] * 3, 0)),
        ]
        return [
            *(*smooth, *gradients_of(smooth, [x]), stop_gradient(x), Reread()(x)),
            *(Determinant(False)(square), Inverse()(square), Cholesky()(transposed(square))),
            *(argsort(x, 0), RowRanks()(x), cumulative("sum", x, 0), total(x, [0])),
            *(required(x, x > 0, ""), positions((5, 5), [0]) + indices),
            *scan(lambda states, items: ([], [-items[0]]), [], [x])[1],
            Survivors(0.5, 2)(corners, corners + 1, square, square > 0),
            Draw("beta", (1.0, 1.0), (3,), FLOAT32)(first, second),
            Choose(2, True)(x, first, second),
            SizeValue(5, FLOAT32)(),
        ]

    for module in pkgutil.walk_packages(nnrt.graph.__path__, "nnrt.graph."):
        importlib.import_module(module.name)
    work = computation(build, [normal(5, 5), *WORDS])
    used = {type(node.op) for node in work.graph().nodes} | {type(work.feeds[0].op)}
    defined = {
        kind
        for kind in subclasses(Operation)
        if kind.__module__.startswith("nnrt.graph.") and not is_abstract(kind)
        if kind.__module__ != "nnrt.graph.collectives"  # MPI runs on the host
    }
    assert defined | {Reread} == used
    assert all(issubclass(kind, FLAGGED) for kind in defined if kind.may_refuse)
    for cudnn in (False, True):
        assert not make_plan(work, Options(cudnn)).host_operations


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "u1"])
def test_every_elementwise_rule_has_a_kernel(dtype):
    def build(x):
        bits = ("xor", "shift_left", "shift_right") if x.dtype.kind == "f" else ()
        counts = {name: len(rule.gradients) or 2 for name, rule in RULES.items()}
        names = [name for name in RULES if name not in ("where", *bits)]
        return [elementwise(name, *[x] * counts[name]) for name in names]

    plan = make_plan(computation(build, [np.ones(3, dtype)]), Options())
    assert plan.sources and not plan.host_operations


@dataclass(frozen=True)
class Reversed(Primitive):
    """It has only a NumPy form, as a message between processes does."""

    def infer(self, x):
        return x.shape, x.dtype

    def evaluate(self, x):
        return x[::-1]


def test_a_primitive_with_no_device_form_runs_between_two_graphs(gpu):
    x, array = placeholder((4, 90)), normal(4, 90)
    y = Reversed()(crop(x * x, (range(3, 0, -1), range(89, -1, -2)))) * 2
    program = CudaBackend(0, Options()).compile(Computation([x], [y]))
    for _ in range(2):
        assert_close(program.run([array])[0], 2 * array[1:, ::-2] ** 2)
    assert gpu["graph launches"] == 2


def test_a_refusal_does_not_repeat_a_step_on_the_host(gpu):
    x = placeholder((2,))
    work = Computation([x], [checked(Reversed()(x), 3), checked(x, 9)])
    program = CudaBackend(0, Options()).compile(work)
    for number, message in ((5, "out of range"), (9, "to 8, found 9")):
        spy = mock.patch.object(Reversed, "evaluate", side_effect=np.flip)
        with spy as evaluate, pytest.raises(NnrtError, match=message):
            program.run([np.array([0, number])])
        assert evaluate.call_count == 1


@pytest.mark.parametrize("length", [1, 256, 257, 700, 4500])
def test_sorts_and_running_sums_of_any_length(agree, length):
    ties = (3 * normal(length, 2)).round()
    ties[ties == 2], ties[ties == -2] = np.nan, -np.inf

    def build(x, y):
        backward = crop(x, (range(length - 1, -1, -1), range(2)))
        sums = [cumulative("sum", z, 0, reverse=r) for z in (y, cast(y, "i1")) for r in (0, 1)]
        return [argsort(backward, 0), RowRanks()(x), *sums]

    agree(build, ties, 9 * normal(length, 2))


@pytest.mark.parametrize(
    ("shape", "rank"), [((1,), 1), ((3, 97), 1), ((2, 360), 1), ((2, 12, 22), 2), ((4, 1, 9), 3)]
)
def test_fourier_transforms(agree, shape, rank):
    def build(x):
        turned = transpose(x, (*range(1, x.ndim), 0))
        return [Fourier(rank, False)(turned), Fourier(rank, True)(cast(turned, "f8"))]

    agree(build, normal(2, *shape))


@pytest.mark.parametrize("n", [1, 3, 40])
def test_linear_algebra(agree, n):
    def build(x):
        return [op(transposed(x)) for op in (Determinant(False), Determinant(True), Inverse())]

    x = normal(3, n, n) / np.float32(n**0.3)
    x[2, :, -1] = 0
    _, logarithms, inverses = agree(build, x)
    assert np.isnan(inverses[2]).all() and logarithms[2] == -np.inf
    positive = x @ x.swapaxes(1, 2) + np.triu(normal(3, n, n), 1)  # which is never read
    positive[2] -= np.eye(n, dtype="f4")
    (factors,) = agree(lambda x: [Cholesky()(x)], positive)
    assert np.isnan(factors[2]).all() and np.isfinite(factors[:2]).all()


@pytest.mark.parametrize(("limit", "greedy"), [(2**40, True), (5, True), (300, False)])
def test_suppression(agree, limit, greedy):
    low, scores = 2 * normal(2, 300, 2), normal(2, 3, 300).round(1)
    high = low + abs(normal(2, 300, 2, seed=1)) + 1
    low[0, 3, 0], high[1, 5], scores[0, 0, :9] = np.nan, np.inf, np.nan
    op = Survivors(0.3, limit, greedy)
    (kept,) = agree(lambda *x: [op(*x)], low, high, scores, ~(scores < -1))
    assert 0 < kept.mean() < 0.5


def boxes_and_gradient(samples):
    def build(images, indices, boxes):
        y = BoxAverage(images.shape, (2, 3), samples)(images, indices, boxes)
        return [y, BoxSpread(images.shape, (2, 3), samples)(y, indices, boxes)]

    return build


@pytest.mark.parametrize("samples", [0, 3])
def test_boxes(agree, samples):
    images = normal(2, 6, 7, 3)
    images[1, 0, 0] = np.nan  # which only the boxes over it may see
    agree(boxes_and_gradient(samples), images, np.array([1, 0, 1, 1, 0], "i4"), BOXES)


@pytest.mark.parametrize("right", [np.nan, np.inf, 2**20, 3e38])
def test_bad_boxes_are_refused(agree, right):
    box = np.array([[0, 0, right, 1]], "f4")
    assert "a box" in agree(boxes_and_gradient(0), normal(2, 6, 7, 3), np.zeros(1, "i4"), box)


def test_draws(agree):
    cases = [("gamma", (0.05, 2.0)), ("gamma", (7.5, 0.5)), ("beta", (0.5, 3.0))]
    cases += [("binomial", pair) for pair in ((0, 0.5), (9, 0.3), (17, 1.0), (10**6, 0.02))]

    def build(*words):
        return [Draw(*case, (20, 30), FLOAT32)(*words) for case in cases]

    agree(build, *WORDS)


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("spoiled", [None, -1, np.nan, np.inf, 0])
def test_choices(agree, replace, spoiled):
    weights = np.maximum(normal(3, 600), 0)
    if spoiled is not None:
        weights[1] = spoiled
    found = agree(lambda *inputs: [Choose(50, replace)(*inputs)], weights, *WORDS)
    assert isinstance(found, str) == (spoiled is not None)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_integer_remainders_and_sums(agree, dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, 0, 7, limits.max - 3, -1, -5, 2, 3], object)
    x = (x % 2**64).astype("u8").astype(dtype)

    def build(x, indices):
        return [
            elementwise("fmod", reshape(x, (9, 1)), reshape(x, (1, 9))),
            add_rows(x, indices, 2),
            OverlapAdd(SLIDES)(reshape(x, (1, 3, 3, 1))),
        ]

    agree(build, x, np.arange(9, dtype="i4") % 2)


def test_float16_is_widened(agree):
    def build(x):
        return [
            add_rows(x, argsort(total(x, [1]), 0), 4),
            cumulative("sum", x, 1),
            Fourier(1, 0)(x),
        ]

    agree(build, normal(4, 2).astype("f2"), tolerance=1e-3)


@pytest.mark.parametrize("last", [4, 5, np.nan])
def test_indices_are_checked_inside_loops(agree, last):
    def build(table, numbers):
        def inner(states, items):
            return [states[0] + take(table, checked(items[0], 5))], []

        def outer(states, items):
            finals, _ = scan(inner, states, items)
            return finals, finals

        return scan(outer, [total(table, [0])], [numbers])[1]

    numbers = np.array([[[0], [1]], [[2], [last]], [[3], [3]]], "f4")
    assert isinstance(agree(build, normal(5), numbers), str) == (last != 4)


def test_empty_tensors(agree, gpu):
    def step(states, items):
        return [states[0] * 2 + total(items[0], [0])], []

    def build(x, none):
        rows = take(x, checked(none, 4))
        doubled, _ = scan(step, [x], [reshape(rows, (3, 0, 3))])
        unchanged, _ = scan(step, [x], [reshape(rows, (0, 2, 3))])
        return [
            *(rows, total(rows, [0]) + x, tensordot(transpose(rows, (1, 0)), rows)),
            *doubled,
            *unchanged,
            *(
                concatenate([rows, x], 0),
                pad(rows, [(1, 0), (0, 0)], 3),
                add_rows(rows, cast(none, INT32), 2),
            ),
        ]

    agree(build, normal(4, 3), np.zeros(0, "f4"))
    assert gpu["graph launches"] == 1
    refusal = agree(lambda x, at: [take(x, checked(at, 0))], np.zeros(0, "f4"), np.zeros(2, "f4"))
    assert "an index" in refusal
