"""Networks that are compiled once for the GPU and run at many sizes, against the numpy context."""

import gc
import itertools
from unittest import mock

import fake_cupy
import fused_forms
import numpy as np
import pytest
from descriptions import classifier, load
from graphs import assert_close, normal, run_reference
from test_cpu_free_sizes import TYPICAL, attention, built, call, images, recurrence, sequences

import nnrt
from nnrt.backends.cuda import cublas, cudnn, frames, printing, rooms, tuning
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.cuda.program import CudaBackend
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.builder import Builder, data, free_axis, layers
from nnrt.builder import functions as F
from nnrt.compiler.program import Computation
from nnrt.compiler.symbols import Symbol, assume_safe_sizes, generalized, own_names
from nnrt.graph import elementwise as ops
from nnrt.graph import views
from nnrt.graph.contraction import contract
from nnrt.graph.core import BOOL, INT32, Graph, constant, placeholder
from nnrt.graph.cumulative import cumulative
from nnrt.graph.formulas import guard_for
from nnrt.graph.gathering import argsort, take
from nnrt.graph.indices import checked
from nnrt.graph.loop import scan, trace_loop
from nnrt.graph.reductions import mean, total
from nnrt.graph.sizes import Assumptions

pytestmark = pytest.mark.usefixtures("gpu", "compiled_by_nvrtc")

# Nothing, one, and each side of the edges of packs, warps, tiles and blocks.
EDGES = [0, 1, 2, 3, 4, 5, 15, 16, 17, 31, 32, 33, 63, 64, 65]
LONG_EDGES = [*EDGES, 127, 128, 129, 255, 256, 257, 511, 512, 513]


class FreeProgram:
    """For all sizes that meet the conditions of its build. No size may be needed as a number."""

    def __init__(self, make, seed, sizes, trains, options, typical):
        assumptions = Assumptions(exhaustive=True)
        _, work = built(make, seed, assumptions.symbols(sizes, may_be_0=sizes), trains)
        assume_safe_sizes(Graph([], work.results))
        conditions = assumptions.conditions.values()
        free = {name: Symbol(typical[name], int(name == "batch" and trains)) for name in sizes}
        self.guard, self._names = guard_for(conditions, list(sizes)), own_names(free)
        self.work = generalized(work, conditions, free, {})
        self._program = CudaBackend(0, options).compile(self.work)
        fused_forms.sources.update(self._program._plan.sources)

    def run(self, arrays, sizes):
        return self._program.run(arrays, *(sizes[self._names[x]] for x in self.work.symbols))


def free_program(make, sizes, options=None):
    return FreeProgram(make, 0, sizes, False, options or Options(), TYPICAL)


def assert_agrees(make, all_sizes, seed=0, trains=False, options=None, typical=TYPICAL):
    """Only a program for new conditions may compile a kernel. Every third size is replayed."""
    programs, counts, options = [], fake_cupy.counts, options or Options()
    for number, sizes in enumerate(all_sizes):
        n, exact = built(make, seed, sizes, trains)
        feeds = {x: n.weights.get(x, normal(*x.shape)) for x in exact.feeds}
        program = next((x for x in programs if x.guard.holds(list(sizes.values()))), None)
        if not program:
            programs.append(program := FreeProgram(make, seed, sizes, trains, options, typical))
        compiles = counts["compiles"]
        expected = run_reference({**feeds, **exact.stored}, exact.results)
        for _ in range(1 + (number % 3 == 0)):
            results = program.run(list(feeds.values()), sizes)
            for got, reference in zip(results, expected, strict=True):
                assert_close(got, reference)
        assert counts["compiles"] == compiles
    assert len(programs) <= 3


def mixed(edges, seed=0, least_batch=0):
    random = np.random.default_rng(seed)
    batches = random.choice([1, 2, 3, least_batch], len(edges), p=[0.5, 0.25, 0.15, 0.1]).tolist()
    triples = [(1, 9, 9), *zip(batches, edges, random.permutation(edges).tolist(), strict=True)]
    return [{"batch": batch, "a": a, "b": b} for batch, a, b in triples]


def lengths(edges):
    return [{"a": a} for a in (9, *edges)]


@pytest.fixture(params=["end", "start"])
def fenced(request, monkeypatch):
    """Each temporary has memory of its own, next to a page that no kernel may touch."""
    addresses = rooms.Rooms.addresses

    def apart(self, layout):
        self._before_moving()
        for room in (self._feeds, self._results, self._counters):
            room._release()
        device = self._feeds._device
        self.blocks = {x: device.allocate(x.nbytes) for x in layout.temporaries.offsets}
        return addresses(self, layout) | {x: block.ptr for x, block in self.blocks.items()}

    monkeypatch.setattr(fake_cupy.machine, "fence", request.param)
    monkeypatch.setattr(rooms.Rooms, "addresses", apart)


@pytest.fixture(params=["libraries", "generated"])
def ways(request, monkeypatch):
    if request.param == "generated":
        for work in (cublas.Gemm, cudnn.CudnnConvolution):
            monkeypatch.setattr(work, "takes", lambda self, views: False)


def perceptron(n):
    x = ops.maximum(n.dense(n.input("a", 20), 36) + n.weight(1, 36), 0)
    return [call("Softmax", n.dense(x, 10), axis=1)]


def layer_normalization(n, x):
    centred = x - mean(x, [2])
    return centred / ops.sqrt(mean(centred * centred, [2]) + 0.1) * n.weight(1, 1, x.shape[2])


def transformer_layer(n):
    x = n.input("batch", "a", 16)
    q, k, v = (views.reshape(n.dense(x, 16), (*x.shape[:2], 2, 8)) for _ in range(3))
    weights = call("Softmax", contract(q, (0, 1, 2, 3), k, (0, 4, 2, 3), (0, 2, 1, 4)) / 3, axis=3)
    mixed = contract(weights, (0, 2, 1, 4), v, (0, 4, 2, 3), (0, 1, 2, 3))
    x = layer_normalization(n, x + views.reshape(mixed, x.shape))
    return [layer_normalization(n, x + n.dense(ops.erf(n.dense(x, 40)), 16))]


def decoder(n):
    return [attention(n, n.input("batch", "a", 16))]


def recurrent(n):
    return [recurrence(n, n.input("batch", "a", 6))]


@pytest.mark.usefixtures("fenced", "ways")
@pytest.mark.parametrize("trains", [False, True])
def test_a_perceptron(trains):
    assert_agrees(perceptron, lengths(LONG_EDGES), trains=trains)


@pytest.mark.usefixtures("fenced")
@pytest.mark.parametrize("trains", [False, True])
def test_a_transformer_layer(trains):
    assert_agrees(transformer_layer, mixed(EDGES, least_batch=int(trains)), trains=trains)


@pytest.mark.usefixtures("fenced")
def test_a_decoder_whose_cache_starts_empty_and_outgrows_the_fused_kernel():
    sizes = [{"batch": 1, "a": 1 + (b == 4), "b": b} for b in (9, *LONG_EDGES, 510)]
    assert_agrees(decoder, sizes, seed=1)


@pytest.mark.parametrize("with_cudnn", [False, True])
def test_half_is_what_numpy_emulates(with_cudnn):
    sliding = {"pad": [1, 1], "stride": [1, 1], "dilation": [1, 1]}

    def make(n):
        x = call("Convolution", n.input(2, 8, "a", 5), n.weight(8, 8, 3, 3, terms=72), **sliding)
        return [n.dense(x, 12)]

    program = free_program(make, {"a": 5}, Options(with_cudnn, "half"))
    for rows in EDGES[1:]:
        _, exact = built(make, 0, {"a": rows}, trains=False)
        x = [normal(2, 8, rows, 5)]
        (expected,) = NumpyBackend(True).compile(exact).run(x)
        assert_close(program.run(x, {"a": rows})[0], expected, 2e-3)  # two steps of float16


def with_1x1_layers(n):
    def layer(x, maps, kernel, stride):
        weights = n.weight(maps, x.shape[1], kernel, kernel, terms=x.shape[1] * kernel**2)
        sliding = {"pad": [kernel // 2] * 2, "stride": [stride] * 2, "dilation": [1, 1]}
        return call("Convolution", x, weights, **sliding)

    x = layer(layer(n.input("batch", 8, "a", "b"), 8, 3, 1), 8, 3, 1)
    return [layer(ops.tanh(layer(x, 4, 1, 1) + n.weight(1, 4, 1, 1)), 6, 1, 2)]


@pytest.mark.usefixtures("ways")
@pytest.mark.parametrize(
    ("trains", "fenced"), [(False, "start"), (True, "end")], indirect=["fenced"]
)
def test_1x1_convolutions_with_channels_first(trains, fenced):
    options, sizes = Options(cudnn=True), mixed(EDGES[1:10], least_batch=int(trains))
    assert_agrees(with_1x1_layers, sizes, trains=trains, options=options)
    plan = make_plan(free_program(with_1x1_layers, sizes[0], options).work, options)
    assert fused_forms.kinds_of(plan.calls()).count("cuDNN convolution") == 2


def test_attention_is_one_kernel():
    work = free_program(transformer_layer, {"batch": 2, "a": 9}).work
    assert "attention" in fused_forms.kinds_of(make_plan(work, Options()).calls())


@pytest.mark.usefixtures("fenced")
@pytest.mark.parametrize(("seed", "trains"), [(0, False), (1, True), (2, True)])
def test_a_recurrent_layer(seed, trains):
    assert_agrees(recurrent, mixed(EDGES[:9], seed, least_batch=int(trains)), seed, trains)


@pytest.mark.usefixtures("ways")
@pytest.mark.parametrize(
    ("seed", "fenced"),
    list(zip(range(12), itertools.cycle(["end"] * 3 + ["start"]))),
    indirect=["fenced"],
)
@pytest.mark.parametrize("make", [images, sequences])
@pytest.mark.sampled
def test_a_random_network(make, seed, fenced):
    trains = seed % 2 == 1
    all_sizes = mixed(EDGES[make is images : 12], seed, least_batch=int(trains))
    assert_agrees(make, all_sizes, seed, trains, Options(cudnn=seed % 3 > 0))


@pytest.mark.usefixtures("fenced")
def test_statistics_that_blocks_share():
    def make(n):
        x = n.input("batch", 3, "a", "b") + 5
        centred = x - mean(x, [0, 2, 3])
        return [total(centred * centred, [0, 2, 3]), total(x, [2, 3])]

    typical = {"batch": 8, "a": 200, "b": 200}
    assert_agrees(make, mixed(EDGES, least_batch=1), typical=typical)


@pytest.mark.usefixtures("fenced")
def test_sorts_and_running_totals():
    def make(n):
        x = n.input(2, "a")
        return [argsort(x, 1), cumulative("sum", x, 1), cumulative("sum", x, 1, reverse=True)]

    assert_agrees(make, lengths([*LONG_EDGES, 1024, 1025, 2049, 4100]))
    assert_agrees(lambda n: [cumulative("sum", n.input("a"), 0)], lengths([65536, 65793, 200_001]))


def test_offsets_widen_where_the_sizes_need_it(gpu, monkeypatch):
    program = free_program(transformer_layer, {"batch": 2, "a": 9})
    x, sizes = normal(2, 33, 16), {"batch": 2, "a": 33}
    (narrow,) = program.run([x], sizes)
    monkeypatch.setattr(printing, "_NARROW_CELLS", 1)
    program._program._frames._recent.clear()
    np.testing.assert_array_equal(program.run([x], sizes)[0], narrow)
    calls = itertools.chain.from_iterable(program._program._frames.at((2, 33)).stages)
    codes = [call.work for call in calls if isinstance(call.work, printing.Code)]
    assert codes and all(x.is_wide and "(int)size" not in x.source for x in codes)
    fused_forms.sources.update({code.name: code.source for code in codes})


def test_a_sum_of_free_length_stays_accurate():
    program = free_program(lambda n: [total(n.input("a", 3), [0])], {"a": 5})
    (columns,) = program.run([np.full((3_000_001, 3), 0.1, np.float32)], {"a": 3_000_001})
    np.testing.assert_allclose(columns, 300_000.1, rtol=1e-4)


def test_an_index_is_checked_against_the_size_of_its_call():
    def make(n):
        table = n.input("a", 2)
        return [take(table, checked(n.input("b"), table.shape[0], "wrap"))]

    program = free_program(make, {"a": 5, "b": 2})
    for rows in (5, 3, 40):
        table, sizes = normal(rows, 2), {"a": rows, "b": 2}
        (found,) = program.run([table, np.array([rows - 1, -rows])], sizes)
        np.testing.assert_array_equal(found, table[[-1, 0]])
        with pytest.raises(nnrt.NnrtError, match=f"from -{rows} to {rows - 1}, found {rows}"):
            program.run([table, np.array([0, rows])], sizes)
        assert program.run([table, np.empty(0)], {"a": rows, "b": 0})[0].shape == (0, 2)


def test_loops_of_free_and_fixed_length_nest():
    def make(n):
        def walk(x):
            if x.ndim == 1:
                return ops.tanh(x)
            first = views.full(x.shape[-1:], 0.5, x.dtype)
            return scan(lambda s, items: ([s[0] / 2 + walk(items[0])], []), [first], [x])[0][0]

        return [walk(n.input("a", 2, "b", 3))]

    assert_agrees(make, [{"a": a, "b": b} for a, b in [(2, 3), (0, 2), (2, 0), (1, 1), (5, 4)]])


def test_a_loop_ends_on_its_flag_or_at_a_refusal():
    """It follows links until it comes to 0."""
    links, start = placeholder((6,)), placeholder((1,))

    def step(slots):
        at = take(links, checked(slots[1], 6))
        return [views.reshape(at > 0, ()), at, slots[2] + 1]

    states = [constant(True, BOOL), start, constant(0, INT32)]
    *_, turns = trace_loop(step, states, [views.full((2**40,), 0, BOOL)], False, ends_early=True)
    program = CudaBackend(0, Options()).compile(Computation([links, start], [turns]))
    table = np.array([3, 0, 1, 9, 2, 4])
    assert [program.run([table, np.array([at])])[0] for at in (5, 1, 2)] == [4, 1, 2]
    with pytest.raises(nnrt.NnrtError, match="from 0 to 5, found 9"):
        program.run([table, np.array([0])])


def test_memory_and_graphs_stay_bounded(gpu, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_REMEMBERED", 32)
    program = free_program(lambda n: [n.dense(n.input("a", 4), 4) * 2], {"a": 5})

    def run(rows):
        program.run([np.ones((rows, 4), np.float32)], {"a": rows})

    run(1)
    gpu.clear()
    for rows in range(2, 500):
        run(rows)
    assert not gpu["captures"] and not gpu["pageable bytes in"] and gpu["allocations"] <= 3 * 10
    run(500)
    gc.collect()
    free, _ = fake_cupy.mem_get_info()
    for rows in np.random.default_rng(0).integers(0, 500, 1500).tolist():
        run(rows)
    assert fake_cupy.mem_get_info()[0] >= free and 0 < gpu["captures"] < 100
    assert len(program._program._frames._recent) == frames.MOST_FRAMES
    assert len(program._program._frames._setting.gpu.quick_tuner._outcomes) <= 33


def test_a_graph_is_dropped_when_memory_moves(gpu):
    program = free_program(perceptron, {"a": 5})
    (first,), _ = (program.run([normal(5, 20)], {"a": 5}) for _ in range(2))
    program.run([normal(300, 20)], {"a": 300})
    gpu.clear()
    for launches in (0, 1, 2):
        np.testing.assert_array_equal(program.run([normal(5, 20)], {"a": 5})[0], first)
        assert gpu["graph launches"] == launches


def test_the_memory_limit_is_checked_before_any_kernel(gpu, monkeypatch):
    def make(n):
        x = n.input("a", 8)
        return [total(contract(x, (0, 2), x, (1, 2), (0, 1)), [1])]

    program = free_program(make, {"a": 5}, Options(cudnn=True))
    monkeypatch.setenv("NNRT_MAX_MEMORY", "1MiB")
    gpu.clear()
    with pytest.raises(nnrt.NnrtError, match="NNRT_MAX_MEMORY"):
        program.run([normal(1024, 8)], {"a": 1024})
    assert not +gpu
    assert program.run([normal(3, 8)], {"a": 3})[0].shape == (3, 1)


def test_a_size_that_the_device_cannot_hold_spoils_no_other(monkeypatch):
    program = free_program(perceptron, {"a": 5})
    (first,) = program.run([normal(5, 20)], {"a": 5})
    gc.collect()
    used = sum(fake_cupy._sizes.values())
    monkeypatch.setattr(fake_cupy.machine, "bytes", used + 2**20)
    with pytest.raises(nnrt.NnrtError, match="out of memory"):
        program.run([normal(9000, 20)], {"a": 9000})
    np.testing.assert_array_equal(program.run([normal(5, 20)], {"a": 5})[0], first)


@pytest.fixture
def compiled():
    with mock.patch.object(
        CudaBackend, "compile", autospec=True, side_effect=CudaBackend.compile
    ) as spy:
        yield spy


def assert_three_sizes_compile_all(gpu, compiled, run, sizes):
    for size in sizes[:3]:
        run(size)
    before = gpu["compiles"], compiled.call_count
    for size in sizes[3:]:
        run(size)
    assert (gpu["compiles"], compiled.call_count) == before


@pytest.mark.parametrize("ctx", ["cuda", "cudnn"])
def test_training_steps_on_batches_of_any_size(gpu, compiled, tmp_path, ctx):
    message = classifier(trained=True, solver="Momentum", lr=0.1, momentum=0.9)
    models = [load(tmp_path, message) for _ in range(2)]
    trainer, reference = models[0].trainer(ctx=ctx), models[1].trainer(ctx="numpy")

    def step(rows):
        batch = {"x": normal(rows, 4), "y": np.arange(rows)[:, None] % 3}
        assert trainer.step(batch) == pytest.approx(reference.step(batch), rel=1e-4)

    assert_three_sizes_compile_all(gpu, compiled, step, [4, 5, 1, *LONG_EDGES[1:], 5, 5])
    for name in "Wb":
        assert_close(*(model.parameters[name] for model in models))


def selections():
    x = F.relu(data("x", (2, free_axis("columns", 6))))
    return {"places": F.nonzero(x), "distinct": F.unique(x)}


def picture_classifier():
    x = data("x", (-1, 3, free_axis("height", 12), free_axis("width", 12)))
    h = F.relu(layers.batch_norm(layers.convolution(x, 4, 3, stride=2)))
    h = layers.convolution(F.max_pooling(h, kernel=(3, 3), stride=(2, 2), pad=(1, 1)), 8, 3)
    return {"y": layers.dense(F.global_average_pooling(h), 5)}


@pytest.mark.filterwarnings("ignore:.*no trained weights:nnrt.NnrtWarning")
@pytest.mark.parametrize("ctx", ["cuda", "cudnn", "cuda:tf32", "cudnn:tf32"])
@pytest.mark.parametrize("outputs", [selections, picture_classifier])
def test_an_executor_with_free_axes(gpu, compiled, outputs, ctx):
    builder = Builder()
    builder.executor(outputs())
    model = builder.model()
    executor, reference = model.executor(ctx=ctx), model.executor(ctx="numpy")

    def run(size):
        shape = (
            (2, size or 1) if outputs is selections else (1 + size % 2, 3, size or 1, 7 + size % 5)
        )
        given = {"x": -abs(normal(*shape)) if size == 4 else normal(*shape)}
        found = executor.forward(given)
        for output, expected in reference.forward(given).items():
            assert_close(found[output], expected)

    assert_three_sizes_compile_all(gpu, compiled, run, [9, 0, 1, *EDGES, 100])
