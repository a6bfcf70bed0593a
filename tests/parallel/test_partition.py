"""A graph that is split among threads gives what it gives whole."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import normal
from threads import groups, in_each

from nnrt import NnrtError
from nnrt.backends.cpu.pipeline import make_plan
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.target import host_target
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.compiler.kernels import HostStep
from nnrt.compiler.program import Computation
from nnrt.functions.layers import affine, convolution, deconvolution
from nnrt.functions.normalization import group_normalization, standardize
from nnrt.functions.pooling import average_pooling, global_average_pooling, max_pooling
from nnrt.functions.resampling import Taps, repeated, resample
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.collectives import AllGather, AllReduce, Begin, Exchange, Finish, ReduceScatter
from nnrt.graph.core import Graph, Origin, attribute, placeholder
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.elementwise import sin, tanh
from nnrt.graph.evaluation import evaluate
from nnrt.graph.reductions import mean_of_all, reduce
from nnrt.graph.views import concatenate, crop, pad, reshape, transpose, whole
from nnrt.parallel.backend import SplitBackend
from nnrt.parallel.rows import average


def conv(x, w, stride=1, dilation=1, pad=1, layer=convolution, **more):
    return layer(x, w, pad=(pad, 1), stride=(stride, 1), dilation=(dilation, 1), **more)


def pool(function, x, kernel, stride, pad=0, **more):
    return function(x, kernel=(kernel, 2), stride=(stride, 2), pad=(pad, 0), declared=[], **more)


def rows(x, indices):
    return crop(x, (*whole(x.shape[:2]), indices, *whole(x.shape[3:])))


def check_tiled(network, size, height=13, backend=NumpyBackend, channels=2):
    """`network` follows a convolution, so its input is in tiles. Returns the members."""
    arrays = [normal(2, channels, height, 6), normal(channels, channels, 3, 3) / channels / 2]
    x, w = (placeholder(array.shape) for array in arrays)
    y = network(tanh(conv(x, w)), w)
    work = Computation([x, w], [y, *dense_gradients([(y, sin(y))], [x, w])])
    expected, members = NumpyBackend().compile(work).run(arrays), groups(size)
    programs = [SplitBackend(backend(), group, True, False).compile(work) for group in members]
    for results in in_each(programs, lambda program: program.run(arrays)):
        for found, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=2e-5 * np.nanmax([1, *abs(wanted).flat]))
    return members


IRREGULAR = np.random.default_rng(0).integers(0, 13, (2, 40))
NETWORKS = {
    "strided": lambda x, w: conv(x, w, stride=2),
    "dilated beyond a tile": lambda x, w: conv(x, w, dilation=5, pad=5),
    "stride beyond the kernel": lambda x, w: conv(x, w, stride=4, pad=0),
    "tiles of only padding": lambda x, w: conv(x, w, pad=12),
    "transposed": lambda x, w: conv(x, w, 2, layer=deconvolution, output_padding=(1, 0)),
    "transposed with gaps": lambda x, w: conv(x, w, 5, layer=deconvolution, output_padding=()),
    "overlapping max": lambda x, w: pool(max_pooling, x, 3, 2, 1),
    "ragged average": lambda x, w: pool(average_pooling, x, 3, 3, ignore_border=False),
    "shrunk and grown": lambda x, w: conv(repeated(pool(max_pooling, x, 6, 6), 2, 6), w),
    "skip connection": lambda x, w: concatenate([rows(x, range(1, 12)), conv(x, w, pad=0)], 1),
    "stacked": lambda x, w: concatenate([x, conv(x, w, stride=2)], 2),
    "flipped": lambda x, w: conv(rows(x, range(12, -1, -2)), w),
    "padded": lambda x, w: pad(x, [(0, 0), (0, 0), (9, 2), (0, 1)], 0.5),
    "turned": lambda x, w: conv(transpose(x, (0, 1, 3, 2)), w, stride=2),
    "resampled": lambda x, w: resample(x, 2, Taps(IRREGULAR, normal(2, 40))),
    "batch norm": lambda x, w: conv(standardize(x, (0, 2, 3), 1e-5)[0], w),
    "group norm": lambda x, w: group_normalization(x, no_scale=True, no_bias=True)[0] * x,
    "squeezed and excited": lambda x, w: x * global_average_pooling(x),
    "largest": lambda x, w: reduce("max", x, (2, 3)),
    "rows merged": lambda x, w: tanh(reshape(tanh(reshape(x, (2, 2, 78))), (2, 2, 6, 13))),
    "flattened": lambda x, w: affine(x / 20, transpose(reshape(x, (2, x.size // 2)), (1, 0))),
}


@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize("name", NETWORKS)
def test_tiles_give_the_whole_result_and_its_gradients(name, size):
    check_tiled(NETWORKS[name], size)


def test_random_windows_on_tiles():
    random = np.random.default_rng(1)
    for _ in range(40):
        size, height, *window = map(int, random.integers([2, 9, 1, 1, 0], [7, 30, 5, 4, 6]))
        check_tiled(lambda x, w, window=window: conv(x, w, *window), size, height)


def test_tiles_on_generated_kernels():
    def network(x, w):
        x = standardize(conv(conv(x, w), w, stride=2), (0, 2, 3), 1e-5)[0]
        return conv(pool(max_pooling, x, 3, 2, 1), w, dilation=2, pad=2)

    check_tiled(network, 3, 29, lambda: CpuBackend(1), channels=16)


def test_only_halos_travel():
    middle = check_tiled(lambda x, w: global_average_pooling(conv(x, w)), 3, height=300)[1]
    row = 2 * 2 * 6
    assert [count for call, count in middle.calls if call == "exchange"] == [2 * row] * 2


def test_a_nan_in_one_tile_is_the_largest_everywhere():
    widths = [(0, 0), (0, 0), (0, 1), (0, 0)]
    check_tiled(lambda x, w: reduce("max", pad(x, widths, np.nan), [2]), 3)


def test_a_function_that_needs_the_whole_image_is_named():
    def network(x, w):
        attribute([x], Origin("first", "Convolution"))
        attribute([y := Cumulative("sum", 2, False)(x)], Origin("running", "CumSum"))
        return y

    with pytest.raises(NnrtError, match=r"function 'running' \(CumSum\): cannot be split"):
        check_tiled(network, 2)


TRANSFERS = [(((1, 2), (2, 1)), ()), ((), ((0, 2),)), ((), ((0, 1),))]


@pytest.mark.parametrize(
    ("collective", "rows"),
    [
        (AllReduce, (2, 2, 2)),
        (lambda group: AllGather(group, (1, 3, 2)), (1, 3, 2)),
        (lambda group: ReduceScatter(group, (1, 3, 2)), (6, 6, 6)),
        (lambda group: Exchange(group, *TRANSFERS[group.rank]), (3, 1, 1)),
    ],
)
def test_the_gradient_of_a_collective_is_its_adjoint(collective, rows):
    def products(group):
        random, x = np.random.default_rng(group.rank), placeholder((rows[group.rank], 4))
        dy = placeholder((y := collective(group)(x)).shape)
        given = [random.random(value.shape, np.float32) for value in (x, dy)]
        found = evaluate(Graph([x, dy], [y, *dense_gradients([(y, dy)], [x])]), given)
        return np.vdot(found[0], given[1]), np.vdot(given[0], found[1])

    forward, backward = np.sum(in_each(groups(3), products), axis=0)
    assert forward == pytest.approx(backward) and forward > 1


def test_buckets_leave_while_the_backward_pass_still_runs():
    group, x = groups(2)[0], placeholder((4096, 256))
    weights, y = {placeholder((256, 256)): np.zeros((256, 256), np.float32) for _ in range(16)}, x
    for w in weights:
        y = tanh(affine(y, w))
    found = dense_gradients([(loss := mean_of_all(y), loss)], list(weights))
    updates = {w: w - average(g, group) for w, g in zip(weights, found, strict=True)}
    sizes = []
    for recompute in (False, True):
        planner = SimpleNamespace(
            compile=partial(make_plan, target=host_target(), recompute=recompute)
        )
        plan = (
            SplitBackend(planner, group, False, False)
            .compile(Computation([x], [loss], weights, updates))
            .program
        )
        kinds = [type(s.node.op) if isinstance(s, HostStep) else None for s in plan.steps]
        begun = [position for position, kind in enumerate(kinds) if kind is Begin]
        assert len(begun) == kinds.count(Finish) == 8
        assert kinds.index(Finish) > begun[-1] and min(np.diff(begun)) > 4
        sizes.append(plan.arena.nbytes)
    assert sizes[1] < 0.75 * sizes[0]
