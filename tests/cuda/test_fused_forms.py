"""What one call does in place of several. These run on the stand-in, and on a real GPU."""

import fused_forms
import numpy as np
import pytest
from fused_forms import each_way, kinds_of
from graphs import assert_close, gradients_of, normal, run_reference

from nnrt.backends.cuda import tiles
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.cuda.products import channels_second
from nnrt.backends.cuda.program import CudaBackend
from nnrt.compiler.program import Computation
from nnrt.functions import activations, layers, normalization, pooling, recurrent
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.contraction import tensordot
from nnrt.graph.convolution import Convolve
from nnrt.graph.core import placeholder
from nnrt.graph.elementwise import cast, maximum, tanh, where
from nnrt.graph.reductions import reduce
from nnrt.graph.views import crop, narrow, reshape, transpose
from nnrt.graph.windows import Slide

pytestmark = pytest.mark.usefixtures("gpu", "compiled_by_nvrtc")


class Feeds(dict):
    def __call__(self, *shape, scale=1.0, shift=0.0):
        self[x := placeholder(shape)] = normal(*shape, seed=len(self)) * scale + np.float32(shift)
        return x


@pytest.fixture
def new():
    return Feeds()


def window(size, kernel, stride=1, dilation=1):
    reach = (kernel - 1) * dilation + 1
    return Slide(size, kernel, stride, dilation, reach // 2, (size - 1) // stride + 1)


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_a_convolution_is_one_library_call_with_its_epilogue(
    new, kernel, residual, relu, precision
):
    is_first = kernel > 1 and precision == "float32"

    def fed(*shape):
        """In the layout that the library is given."""
        return transpose(new(*channels_second(shape)), (0, 2, 3, 1)) if is_first else new(*shape)

    weights = transpose(fed(16, kernel, kernel, 8), (1, 2, 3, 0))
    y = Convolve((window(6, kernel),) * 2, 1)(fed(2, 6, 6, 8), weights) + new(1, 1, 1, 16)
    y = y + fed(*y.shape) if residual else y
    y = transpose(y, (0, 3, 1, 2)) if is_first else y
    call = "cuDNN convolution" if kernel > 1 else "cuBLAS product"
    expected = call + " + residual" * residual + " + bias" + " + relu" * relu
    tolerance = 1e-4 if precision == "float32" else 2e-3
    assert each_way(new, [activations.relu(y) if relu else y], precision, tolerance) == [expected]


@pytest.mark.parametrize("sizes", [(9,), (8, 6), (7, 5), (4, 5, 3)])
@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (2, 1), (3, 2)])
def test_convolutions_and_pooling_with_channels_first(new, sizes, groups, stride):
    ones, twos = (1,) * len(sizes), (2,) * len(sizes)
    x, w = new(2, 4 * groups, *sizes), new(6 * groups, 4, *(3,) * len(sizes), scale=0.2)
    geometry = {"pad": ones, "stride": (stride,) * len(sizes), "dilation": ones, "group": groups}
    y = layers.convolution(x, w, new(6 * groups), base_axis=1, **geometry)
    y = pooling.max_pooling(tanh(y), kernel=twos, stride=ones, pad=ones, declared=[])
    each_way(new, [y, *gradients_of([y], list(new))])


def convolved(x, w, bias=None, stride=1):
    """With channels first, as a file has it."""
    rank, pad = x.ndim - 2, tuple(n // 2 for n in w.shape[2:])
    geometry = {"pad": pad, "stride": (stride,) * rank, "dilation": (1,) * rank}
    return layers.convolution(x, w, bias, base_axis=1, **geometry)


def beside_a_larger_filter(new):
    """A result of one cuDNN call, which makes the whole graph take channels first."""
    return convolved(new(2, 8, 16, 16), new(8, 8, 3, 3))


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("ending", "call"),
    [
        ("", "cuBLAS product"),
        ("residual relu", "cuBLAS product + residual + relu"),
        ("bias residual relu", "tiled product"),  # cuBLASLt's bias runs along the pixels
    ],
)
def test_a_1x1_convolution_with_channels_first_is_one_product(new, rows, ending, call):
    bias = new(12) if "bias" in ending else None
    y = convolved(new(rows, 8, 3, 4), new(12, 8, 1, 1), bias)  # as many pixels as maps
    y = activations.relu(y + new(*y.shape)) if ending else y
    assert set(each_way(new, [y, beside_a_larger_filter(new)])) == {call, "cuDNN convolution"}


@pytest.mark.parametrize(
    ("shape", "stride", "others"),
    [
        ((3, 8, 6, 5), 1, ["reduction"]),
        ((3, 8, 30), 1, ["reduction"]),
        ((2, 8, 3, 2, 4), 1, ["reduction"]),
        ((1, 8, 6, 5), 1, []),
        ((3, 8, 1, 1), 1, []),
        ((3, 8, 2, 2), 1, ["2 in one: copy"]),
        ((3, 8, 7, 6), 2, ["2 in one: copy", "reduction"]),
    ],
)
def test_the_gradients_of_1x1_convolutions_are_products_too(new, shape, stride, others):
    x, w = new(*shape), new(12, 8, *(1,) * (len(shape) - 2))
    y = convolved(x, w, stride=stride)
    gradients = dense_gradients([(y, new(*y.shape))], [x, w])
    kinds = each_way(new, [y, *gradients, beside_a_larger_filter(new)])
    products = ["cuBLAS product"] * 2 + ["cuBLAS product" if stride == 1 else "tiled product"]
    assert sorted(kinds) == sorted([*products, "cuDNN convolution", *others])


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize(
    "relu", [lambda x: maximum(x, 0), lambda x: maximum(0, x)], ids=["0", "nan"]
)
def test_a_fused_relu_does_with_nan_what_the_graph_says(new, kernel, precision, relu):
    x, weights = new(2, 6, 6, 8), new(kernel, kernel, 8, 16)
    new[x][0] = np.nan
    y = relu(Convolve((window(6, kernel),) * 2, 1)(x, weights) + new(1, 1, 1, 16))
    each_way(new, [y], precision, 1e-4 if precision == "float32" else 2e-3)


def test_a_strided_1x1_convolution_with_channels_last_copies_its_cells_once(new):
    x, w = new(3, 7, 6, 8), new(12, 8, 1, 1)
    y = Convolve((window(7, 1, 2), window(6, 1, 3)), 1)(x, transpose(w, (2, 3, 1, 0)))
    results = [y, *dense_gradients([(y, new(*y.shape))], [w])]
    assert each_way(new, results) == ["copy", "cuBLAS product", "cuBLAS product"]


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("tile", tiles.SHAPES, ids=lambda tile: "x".join(map(str, tile[:5])))
def test_every_tile_multiplies(new, monkeypatch, tile, parts):
    monkeypatch.setattr(tiles, "best_tile", lambda *_: tile._replace(parts=parts))
    x, w = new(2, 9, 9, 12), new(3, 3, 12, 20, scale=0.1)
    y = tanh(Convolve((window(9, 3, 2), window(9, 3, 1, 2)), 1)(x, w))
    z = tanh(tensordot(new(133, 70), new(70, 131, scale=0.1)))
    results = [y, z, *gradients_of([y], [x, w])]
    work = Computation(list(new), results)
    fused_forms.sources.update(make_plan(work, Options()).sources)
    running = CudaBackend(0, Options()).compile(work)
    assert sum(kind.startswith("tiled") for kind in fused_forms.kinds_run(running)) == 4
    for _ in range(2):
        got = running.run(list(new.values()))
        for array, reference in zip(got, run_reference(new, results), strict=True):
            assert_close(array, reference)


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(3, 4, 8), (2, 3, 5), (6, 1, 1), (4, 1, 3)]
)
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_groups_and_their_gradients(new, groups, inputs, outputs, stride):
    x, w = new(2, 7, 8, groups * inputs), new(3, 2, inputs, groups * outputs)
    uneven = Slide(8, 2, stride, 2, 4, 9 // stride + 1)
    y = Convolve((window(7, 3, stride), uneven), groups)(x, w)
    each_way(new, [y, *gradients_of([y], [x, w])])


@pytest.mark.parametrize("shape", [(1, 10), (70, 10), (5, 3, 384), (3, 1000), (2, 8000)])
@pytest.mark.parametrize("function", ["softmax", "log_softmax", "layer_normalization"])
def test_rows_are_one_kernel(new, shape, function):
    x, outer = new(*shape, scale=3, shift=5), tuple(range(len(shape) - 1))
    if function == "layer_normalization":
        parameters = (new(*(1,) * len(outer), shape[-1]) for _ in range(2))
        y, _, _ = normalization.layer_normalization(x, *parameters, batch_axis=outer)
    else:
        y = getattr(activations, function)(x)
    assert each_way(new, [y]) == ["rows"]
    each_way(new, gradients_of([y], list(new)))


def test_long_rows_pass_through_memory_in_one_kernel(new):
    x = new(260, 8200)
    assert each_way(new, [activations.softmax(x), tanh(x)]) == ["rows"]


def batch_normalized(new, x):
    """With channels first between two transposes, as a convolution leaves them."""
    parameters = [new(1, x.shape[-1], 1, 1) for _ in range(4)]
    y, *rest = normalization.batch_normalization(transpose(x, (0, 3, 1, 2)), *parameters).outputs
    return transpose(y, (0, 2, 3, 1)), *rest


@pytest.mark.parametrize(("shape", "kernels"), [((4, 5, 5, 24), 1), ((8, 16, 16, 40), 2)])
def test_batch_normalization_is_at_most_two_kernels(new, shape, kernels):
    y, mean, variance = batch_normalized(new, new(*shape))
    assert len(each_way(new, [activations.relu(y), mean, variance])) == kernels
    assert len(each_way(new, [y, *gradients_of([y], list(new)[:3])])) <= 2 * kernels


@pytest.mark.parametrize("trouble", ["far from zero", "outlier first", "constant", "infinite"])
def test_a_variance_from_one_pass_is_as_exact_as_from_two(new, trouble):
    x = new(8, 32, 32, 4, shift=3000 * (trouble == "far from zero"))
    new[x][0, 0, 0] += {"outlier first": 1e4, "infinite": np.inf}.get(trouble, 0)
    if trouble == "constant":
        new[x][...] = 1024
    _, _, variance = batch_normalized(new, x)
    assert each_way(new, [variance], tolerance=1e-5) == ["reduction"]


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i4", "u1"])
@pytest.mark.parametrize("shape", [(1, 40_000), (9000, 3), (3000, 70)])
def test_blocks_share_a_long_reduction(new, shape, dtype):
    x, axis = cast(new(*shape) * new(*shape) > 2, dtype), int(np.argmax(shape))
    assert each_way(new, [reduce(kind, x, [axis]) for kind in ("sum", "max")]) == ["reduction"]


@pytest.mark.parametrize("start", [0, 1, 4])
def test_wide_elementwise_kernels_load_packs_only_where_they_are_aligned(new, start):
    x = crop(new(260, 264), (range(260), range(start, start + 256)))
    y = x * new(1, 256) + transpose(new(256, 260), (1, 0)) * new(260, 1)
    each_way(new, [y, cast(y, "f2"), y > 0], tolerance=1e-3)


def attention(new, queries, keys, size, masked=False):
    def heads(count):
        return transpose(reshape(new(2, count, 3 * size), (2, count, 3, size)), (0, 2, 1, 3))

    q, k, v = heads(queries), heads(keys), heads(keys)
    scores = layers.batch_matmul(q, k, transpose_b=True) * size**-0.5
    if masked:
        scores = where(new(2, 1, queries, keys) < 1, scores, -1e9)
    y = layers.batch_matmul(activations.softmax(scores), v)
    return reshape(transpose(y, (0, 2, 1, 3)), (2, queries, 3 * size))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("sizes", [(32, 64, 16), (5, 70, 6), (17, 200, 72), (3, 512, 128)])
def test_attention_is_one_kernel(new, sizes, masked):
    y = attention(new, *sizes, masked)
    assert [kind for kind in each_way(new, [y]) if kind != "elementwise"] == ["attention"]
    assert each_way(new, [y, *gradients_of([y], list(new)[:3])]).count("attention") == 2


def test_attention_keeps_its_scores_out_of_memory(new):
    y = attention(new, 64, 256, 8)
    (call,) = make_plan(Computation(list(new), [y]), Options()).calls()
    assert call.nbytes < sum(x.nbytes for x in new.values()) + 4 * y.size + 64


def test_attention_over_more_keys_than_registers_hold(new):
    assert "attention" not in each_way(new, [attention(new, 4, 520, 8)])


def test_attention_in_half(new):
    assert "attention" in each_way(new, [attention(new, 20, 40, 16)], "half", 2e-3)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_recurrent_turn_is_one_kernel(kind):
    counts = []
    for steps in (3, 5):
        new, gates = Feeds(), 4 if kind == "lstm" else 3
        states = [new(1, 1, 2, 24) for _ in range(gates - 2)]
        parameters = new(1, gates, 24, 34, scale=0.3), new(1, 1, 4, 24)
        y, *_ = getattr(recurrent, kind)(new(steps, 2, 10), *states, *parameters)
        counts.append(len(each_way(new, [y])))
    assert counts[1] - counts[0] == 2
    each_way(new, gradients_of([y], list(new)))


@pytest.mark.parametrize("count", [5, 100])
def test_all_updates_are_one_launch(count):
    x, weights = placeholder((7,)), [placeholder((n % 7 + 1,)) for n in range(count)]
    stored = {w: normal(*w.shape, seed=n) for n, w in enumerate(weights)}
    expected = [array * 0.5 * 0.5 - 1.5 * normal(7)[: array.size] for array in stored.values()]
    work = Computation([x], [], stored, {w: w * 0.5 - narrow(x, 0, 0, w.size) for w in weights})
    plan = make_plan(work, Options())
    fused_forms.sources.update(plan.sources)
    assert len(kinds_of(plan.calls())) == 1
    backend = CudaBackend(0, Options())
    running = backend.compile(work)
    for _ in range(2):
        running.run([normal(7)])
    backend.copies.write_back()
    for array, reference in zip(stored.values(), expected, strict=True):
        assert_close(array, reference)
