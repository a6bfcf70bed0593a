"""The seeded graphs that test the cpu context, and what is peculiar to a GPU's kernels."""

import graphs
import numpy as np
import pytest
from fused_forms import each_way
from graphs import assert_close, normal, run_reference
from stand_in import compile_for_real
from test_cpu_kernels import (  # noqa: F401
    test_a_nan_survives_reductions,
    test_contractions,
    test_convolutions,
    test_gathers,
    test_long_sums_stay_accurate,
    test_loop_states_may_swap_and_nest,
    test_pooling,
    test_random_graphs,
)

from nnrt.backends.cuda.along_axis import gather
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.cuda.program import CudaBackend
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.base.errors import SampleError
from nnrt.compiler.memory import View
from nnrt.compiler.program import Computation
from nnrt.graph.contraction import tensordot
from nnrt.graph.convolution import Convolve
from nnrt.graph.core import placeholder
from nnrt.graph.cumulative import cumulative
from nnrt.graph.elementwise import cast, elementwise
from nnrt.graph.gathering import Gather, argsort, take
from nnrt.graph.indices import checked
from nnrt.graph.loop import scan
from nnrt.graph.reductions import reduce
from nnrt.graph.views import crop, transpose
from nnrt.graph.windows import Slide


def run(computation, arrays, cudnn=True, precision="float32"):
    """Launch by launch, then as a CUDA graph."""
    program = CudaBackend(0, Options(cudnn, precision)).compile(computation)
    first, second = program.run(arrays), program.run(arrays)
    assert all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True))
    return second


@pytest.fixture(autouse=True)
def _instead_of_cpu(gpu, monkeypatch):
    monkeypatch.setattr(graphs, "run_guarded", lambda work, arrays, **_: run(work, arrays))


@pytest.mark.parametrize("shape", [(1, 700), (3, 33), (300, 130), (2000, 1), (70, 5)])
def test_threads_share_a_reduction(shape):
    x = placeholder(shape)
    results = [
        reduce(kind, cast(x * 9 + shift, dtype), [axis])
        for axis in (0, 1)
        for kind, shift in (("sum", 0), ("max", -99), ("min", 99))
        for dtype in ("f4", "i4", "f8")
    ]
    graphs.assert_contexts_agree({x: normal(*shape)}, results)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
def test_integers_wrap_and_shift_as_in_numpy(dtype):
    limits = np.iinfo(dtype)
    numbers = np.array([limits.min, limits.max, 0, 1, 7, 31, 32, 64, 100], dtype)
    a, b = placeholder((9, 1), dtype), placeholder((1, 9), dtype)
    names = ("add", "subtract", "multiply", "xor", "shift_left", "shift_right", "maximum", "less")
    results = [*(elementwise(name, a, b) for name in names), -a, a + limits.max, a - limits.min]
    feeds, work = {a: numbers[:, None], b: numbers[None]}, Computation([a, b], results)
    for got, expected in zip(
        run(work, [*feeds.values()]), run_reference(feeds, results), strict=True
    ):
        np.testing.assert_array_equal(got, expected, strict=True)
    compile_cubin_for_real(work)


def compile_cubin_for_real(work, *options):
    compile_for_real(make_plan(work, Options(*options)).sources, "80")


def test_offsets_past_32_bits():
    x = placeholder((2**17, 2**16))
    work = Computation([x], [transpose(x, (1, 0)) + 1, reduce("sum", x, [0])])
    assert "long long i = " in "".join(make_plan(work, Options()).sources.values())
    compile_cubin_for_real(work)
    views = map(View.fresh, (x, placeholder((1, 1), "i4"), placeholder((1, 2**16))))
    ((code, _),) = gather(Gather(0), *views)
    assert "long long at" in code.source


def test_a_loop_over_items_that_cublas_cannot_read():
    x, w = placeholder((3, 4, 5)), placeholder((3, 6))
    _, (y,) = scan(lambda _, items: ([], [tensordot(items[0], w)]), [], [transpose(x, (2, 1, 0))])
    each_way({x: normal(3, 4, 5), w: normal(3, 6)}, [y])


def test_a_reduction_reads_neighbouring_cells_in_neighbouring_threads():
    """As a depthwise weight gradient does, it sums a view whose channels are not its last axis."""
    x, scale = placeholder((4, 6, 6, 64)), placeholder((64, 1, 1, 1))
    y = reduce("sum", transpose(x, (3, 0, 1, 2)) * scale, [2, 3])
    source = "".join(make_plan(Computation([x, scale], [y]), Options()).sources.values())
    assert "i1 = (unsigned int)i / 1 % 64;" in source and "p0[i0 * 2304 + i1 * 1 + " in source


@pytest.mark.parametrize("axis", range(3))
def test_sorts_and_running_totals_stay_on_the_device(gpu, axis):
    x, ties = placeholder((5, 6, 7)), normal(5, 6, 7).round()
    ties[ties == 2], ties[ties == -2] = np.nan, -np.inf
    turned = crop(transpose(x, (2, 0, 1)), (range(6, -1, -1), range(5), range(6)))
    results = [argsort(turned, axis)] + [
        cumulative(kind, y, axis, reverse=reverse)
        for y in (turned, cast(turned < 1, "i4") * -3)
        for kind in ("sum", "product")
        for reverse in (False, True)
    ]
    graphs.assert_contexts_agree({x: ties}, results)
    assert not gpu["pageable bytes out"]


@pytest.mark.parametrize("negative", ["refuse", "wrap", "skip"])
@pytest.mark.parametrize("number", [-6, -5.5, -1, -0.5, 4.9, 5, 1e30, -1e30, np.nan, -np.inf])
def test_indices_are_checked_as_on_the_host(negative, number):
    x, table = placeholder((3,)), placeholder((5,))
    indices = checked(x, 5, negative)
    results = [indices] if negative == "skip" else [take(table, indices)]
    outcomes = []
    for backend in (NumpyBackend(), CudaBackend(0, Options())):
        try:
            program = backend.compile(Computation([x, table], results))
            outcomes.append(program.run([np.array([1, number, 2]), normal(5)])[0].tolist())
        except SampleError as error:
            outcomes.append((str(error), error.row))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("cudnn", [False, True])
def test_half_is_what_numpy_emulates(gpu, cudnn):
    x, w, v = placeholder((2, 6, 6, 8)), placeholder((3, 3, 8, 8)), placeholder((8, 16))
    y = tensordot(Convolve((Slide(6, 3, 1, 1, 1, 6),) * 2, 1)(x, w), v)
    work = Computation([x, w, v], [y, *graphs.gradients_of([y], [x, w, v])])
    arrays = [normal(*value.shape) for value in work.feeds]
    got, emulated = run(work, arrays, cudnn, "half"), NumpyBackend(True).compile(work).run(arrays)
    for array, expected in zip(got, emulated, strict=True):
        assert array.dtype == np.float32
        assert_close(array, expected, 2e-3)  # two steps of float16
    assert np.array_equal(got[0], got[0].astype(np.float16))
    assert gpu["f2 products"] and not gpu["f4 products"] and bool(gpu["convolutions"]) == cudnn
    compile_cubin_for_real(work, cudnn, "half")


def test_tf32_only_when_asked_for(gpu):
    x = placeholder((4, 4))
    for precision, kinds in (("float32", {"f4"}), ("tf32", {"f4", "tf32"})):
        run(Computation([x], [tensordot(x, x)]), [normal(4, 4)], precision=precision)
        assert {name.split()[0] for name in gpu if name.endswith("products")} == kinds
