"""The cpu context against the numpy one, on seeded random problems."""

import math
import re
from unittest import mock

import numpy as np
import pytest
from graphs import assert_close, assert_contexts_agree, gradients_of, normal, run_guarded

from nnrt.backends.cpu import compiler, pipeline, toom_cook, winograd
from nnrt.backends.cpu.generation import whole_source
from nnrt.backends.cpu.lowering import Lowering
from nnrt.backends.cpu.pool_code import pool_source
from nnrt.backends.cpu.small_groups import LaneConvolve
from nnrt.backends.cpu.target import Target, host_target
from nnrt.builder import Builder, Solver
from nnrt.builder import data as fed
from nnrt.builder import functions as F
from nnrt.builder import layers as built
from nnrt.compiler.driver import OPTIONAL_PASSES
from nnrt.compiler.kernels import (
    CustomKernel,
    EpilogueKernel,
    HostStep,
    Repeat,
    RowChain,
    leaf_steps,
)
from nnrt.compiler.program import Computation
from nnrt.functions import activations, layers, normalization, pooling, recurrent
from nnrt.graph import elementwise as ops
from nnrt.graph import views
from nnrt.graph.contraction import contract, tensordot
from nnrt.graph.core import Graph, constant, placeholder
from nnrt.graph.evaluation import evaluate
from nnrt.graph.gathering import gather
from nnrt.graph.loop import scan
from nnrt.graph.reductions import reduce, total


def targets():
    """This processor, and its narrower ancestors."""
    host = host_target()
    older = {8: ("haswell", "+avx,+avx2,+fma"), 4: ("x86-64", "")} if host.is_x86 else {}
    return [host] + [
        host._replace(cpu=cpu, features=features)
        for lanes, (cpu, features) in older.items()
        if lanes < host.lanes
    ]


class Problem:
    def __init__(self, seed):
        self.random, self.feeds = np.random.default_rng(seed), {}
        self.options = {"threads": 1 + seed % 4, "target": targets()[seed % len(targets())]}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def several(self, count, *choices):
        return tuple(self.pick(*choices) for _ in range(count))

    def tensor(self, *shape):
        value = placeholder(shape)
        self.feeds[value] = self.random.standard_normal(shape).astype(np.float32)
        return value

    def check(self, *outputs):
        """With gradients, then as inference, where all inputs but the first are fixed weights."""
        results = [*outputs, *gradients_of(outputs, list(self.feeds))]
        assert_contexts_agree(self.feeds, results, **self.options)
        first, *rest = self.feeds.items()
        assert_contexts_agree(dict([first]), list(outputs), dict(rest), **self.options)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(48))
def test_convolutions(seed):
    p = Problem(seed)
    rank, group, channel_last = (
        p.pick(1, 2, 2, 2, 3),
        p.pick(1, 1, 1, 2, 3, 19),
        p.pick(False, True),
    )
    inputs, outputs = p.several(2, 1, 1, 2) if group > 3 else p.several(2, 1, 3, 8, 16, 21, 40)
    kernel, dilation = p.several(rank, 1, 2, 3, 3, 5 - rank // 3), p.several(rank, 1, 1, 2)
    size = tuple(
        (k - 1) * d + p.pick(1, 2, 5, 14 // rank) for k, d in zip(kernel, dilation, strict=True)
    )
    settings = {"base_axis": 1, "stride": p.several(rank, 1, 1, 2, 3), "dilation": dilation}
    settings |= {"group": group, "channel_last": channel_last, "pad": p.several(rank, 0, 1, 2)}

    def tensor(first, channels, spatial):
        return (
            p.tensor(first, *spatial, channels)
            if channel_last
            else p.tensor(first, channels, *spatial)
        )

    x = tensor(p.pick(1, 2, 5), group * inputs, size)
    if seed % 4:
        y = layers.convolution(
            x, tensor(group * outputs, inputs, kernel), p.tensor(group * outputs), **settings
        )
    else:
        settings["pad"] = tuple(k // 2 * (n > 2) for k, n in zip(kernel, size, strict=True))
        y = layers.deconvolution(
            x, tensor(group * inputs, outputs, kernel), output_padding=(), **settings
        )
    p.check(ops.tanh(y * 0.1))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("batch", "channels", "size", "filters"), [(1, 300, 7, 70), (8, 16, 32, 16), (3, 40, 30, 130)]
)
def test_convolutions_past_the_cache_blocks(batch, channels, size, filters):
    p = Problem(batch)
    x, w = p.tensor(batch, channels, size, size), p.tensor(filters, channels, 3, 3)
    same = {"pad": (1, 1), "stride": (1, 1), "dilation": (1, 1)}
    p.check(layers.convolution(x, w, base_axis=1, group=1, channel_last=False, **same))


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(9))
def test_many_narrow_groups(seed):
    p = Problem(seed)
    groups, inputs, outputs = p.pick(16, 19, 32), p.pick(2, 3, 4), p.pick(1, 2, 4)
    kernel, stride = p.several(2, 1, 3, 3), p.several(2, 1, 2, 3)
    x, w = p.tensor(2, groups * inputs, 7, 9), p.tensor(groups * outputs, inputs, *kernel)
    settings = {"pad": p.several(2, 0, 1), "dilation": p.several(2, 1, 2), "group": groups}
    p.check(layers.convolution(x, w, stride=stride, **settings))


def test_an_infinity_stays_in_its_group():
    p = Problem(0)
    x, w = p.tensor(1, 64, 6, 6), p.tensor(64, 2, 3, 3)
    p.feeds[x][0, 5] = np.inf
    y = layers.convolution(x, w, pad=(1, 1), stride=(1, 1), dilation=(1, 1), group=32)
    (got,) = run_guarded(Computation([x, w], [y]), list(p.feeds.values()))
    assert list(np.flatnonzero(~np.isfinite(got).all(axis=(0, 2, 3)))) == [4, 5]


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(9))
def test_large_depthwise_filters(seed):
    p = Problem(seed)
    channels, kernel = p.pick(5, 16, 40), p.pick((5, 5), (7, 7), (3, 9), (31,))
    x = p.tensor(2, channels, *(k + p.pick(0, 4, 13, 22) for k in kernel))
    settings = {name: p.several(len(kernel), 1, 1, 2) for name in ("pad", "stride")}
    w = p.tensor(channels, 1, *kernel)
    p.check(layers.convolution(x, w, dilation=(1,) * len(kernel), group=channels, **settings))


WINOGRAD_FILTERS = [  # kernel, stride, dilation, the side of a tile
    ((3, 3), (1, 1), (1, 1), 4),
    ((3, 3), (1, 1), (1, 1), 6),
    ((3, 3), (1, 1), (2, 3), 6),
    ((5, 5), (1, 1), (1, 1), 6),
    ((5, 5), (1, 1), (1, 1), 8),
    ((1, 7), (1, 1), (1, 1), 8),
    ((2, 4), (1, 1), (1, 1), 6),
    ((7, 7), (2, 2), (1, 1), 8),
    ((4, 4), (2, 2), (1, 1), 6),
    ((3, 2), (1, 3), (2, 1), 4),
    ((3,), (1,), (8,), 6),
    ((9,), (3,), (1,), 6),
    ((3, 2, 3), (1, 1, 1), (1, 1, 1), 4),
]


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(2 * len(WINOGRAD_FILTERS)))
def test_winograd_convolutions(seed, monkeypatch):
    p = Problem(seed)
    kernel, stride, dilation, side = WINOGRAD_FILTERS[seed % len(WINOGRAD_FILTERS)]
    monkeypatch.setattr(winograd, "_direct_cycles", lambda *_: np.inf)
    monkeypatch.setattr(winograd, "_choose", winograd._choose.__wrapped__)
    monkeypatch.setattr(toom_cook, "_POINTS", {n: toom_cook._POINTS[n] for n in (1, side)})
    inputs, outputs = p.several(2, 1, 3, 16, 24, 70)
    size = [(k - 1) * d + p.pick(1, 2, 7, 20) for k, d in zip(kernel, dilation, strict=True)]
    x, w = p.tensor(p.pick(1, 3), inputs, *size), p.tensor(outputs, inputs, *kernel)
    pad = p.several(len(kernel), 0, 1, 2, 5)
    p.check(y := layers.convolution(x, w, pad=pad, stride=stride, dilation=dilation))

    graph = Graph(p.feeds, [y, *gradients_of([y], [x, w])])
    lowered = winograd.use_winograd(graph, [], p.options["target"])
    assert sum(isinstance(node.op, CustomKernel) for node in lowered.nodes) == 3
    for got, expected in zip(
        *(evaluate(g, list(p.feeds.values())) for g in (lowered, graph)), strict=True
    ):
        assert_close(got, expected, 1e-5)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(24))
def test_contractions(seed):
    p = Problem(seed)
    sizes = [p.pick(1, 2, 3), *p.several(2, 1, 7, 64, 101), p.pick(1, 5, 48, 2100), p.pick(1, 3)]
    batch, row, column, summed, second = range(5)
    orders = [[batch, row, summed, second], [batch, summed, second, column], [batch, row, column]]
    left, right, result = (p.random.permutation(order).tolist() for order in orders)
    a, b = (p.tensor(*(sizes[label] for label in labels)) for labels in (left, right))
    p.check(contract(a, left, b, right, result))


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(20))
def test_pooling(seed):
    p = Problem(seed)
    kernel = p.several(p.pick(2, 2, 3), 1, 2, 3, 4)
    settings = {"kernel": kernel, "stride": p.several(len(kernel), 1, 2, 3), "declared": []}
    settings |= {
        "pad": tuple(p.pick(0, k // 2) for k in kernel),
        "ignore_border": p.pick(True, False),
    }
    shape = (p.pick(1, 3), p.pick(1, 5, 36), *p.several(len(kernel), 4, 9, 12))
    x = p.tensor(*shape)
    x = views.move_axis(x, 1, -1) if (last := p.pick(False, True)) else x
    # A floor makes ties, whose gradient goes to the first cell.
    tied = ops.maximum(x, 0.5)
    p.check(
        pooling.max_pooling(tied, channel_last=last, **settings),
        pooling.average_pooling(
            x, channel_last=last, including_pad=p.pick(True, False), **settings
        ),
    )


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    p = Problem(seed)
    values = [p.tensor(*p.several(p.pick(1, 2, 3, 4), 1, 2, 3, 6, 17, 20))]
    for _ in range(9):
        x = p.pick(*values[-3:])
        axis = p.random.integers(x.ndim)
        axes = [a for a in range(x.ndim) if p.pick(True, False)]
        match p.random.integers(10):
            case 0:
                y = p.pick(ops.tanh, ops.sigmoid, activations.gelu)(x)
            case 1:
                y = x * p.tensor(*(p.pick(1, size) for size in x.shape))
            case 2:
                y = x - p.pick(*(v for v in values if v.shape == x.shape)) * 0.5
            case 3:
                y = views.transpose(x, p.random.permutation(x.ndim).tolist())
            case 4:
                y = views.reshape(x, p.random.permutation(x.shape).tolist())
            case 5:
                y = reduce(p.pick("sum", "max"), x, axes) * 0.2 + (x if p.pick(True, False) else 1)
            case 6:
                y = views.crop(x, (range(size)[:: p.pick(1, 2, -1, -3)] for size in x.shape))
            case 7:
                y = views.concatenate([x, ops.tanh(x)], axis) if x.size < 5000 else x
            case 8:
                y = views.pad(x, [p.several(2, 0, 0, 1) for _ in x.shape], fill=0.5)
            case _:
                y = activations.softmax(x, axis=axis)
        values.append(y)
    p.check(values[-1], p.pick(*values))


@pytest.mark.parametrize("shape", [(1_000_003,), (70_001, 3), (2, 50_000), (40, 40, 40, 20)])
def test_long_sums_stay_accurate(shape):
    x, data = placeholder(shape), np.full(shape, 0.1, np.float32)
    for axes in ([0], range(len(shape)), range(max(1, len(shape) - 1))):
        (got,) = run_guarded(Computation([x], [total(x, axes)]), [data])
        np.testing.assert_allclose(got, data.sum(tuple(axes), np.float64, keepdims=True), rtol=2e-5)


@pytest.mark.parametrize("target", targets(), ids=lambda target: str(target.lanes))
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "sqrt"])
def test_vector_math_over_the_whole_range(name, target):
    magnitudes = np.concatenate(
        [np.geomspace(1e-44, 3e38, 20_000), np.linspace(0, 110, 20_000), [np.inf, np.nan]]
    )
    data = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    x = placeholder(data.shape)
    (got,) = run_guarded(Computation([x], [getattr(ops, name)(x)]), [data], target=target)
    with np.errstate(all="ignore"):
        expected = ops.RULES[name].evaluate(data.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(got, expected, rtol=5e-7, atol=2e-38)


def test_a_nan_survives_reductions():
    x, data = placeholder((3, 37)), normal(3, 37)
    data[0, 0] = data[1, 36] = np.nan
    results = [reduce(kind, x, [axis]) for kind in ("sum", "max", "min") for axis in (0, 1)]
    assert all(np.isnan(y).sum() == 2 for y in assert_contexts_agree({x: data}, results))


def test_loop_states_may_swap_and_nest():
    p = Problem(0)
    a, b, rows = p.tensor(3, 5), p.tensor(3, 5), p.tensor(4, 2, 3, 5)

    def outer(states, items):
        (inner,), _ = scan(
            lambda s, x: ([ops.tanh(s[0] * x[0] + b)], []), states[:1], items, reverse=True
        )
        return [states[1], inner], [inner * states[1]]

    finals, stacks = scan(outer, [a, b], [rows])
    p.check(*finals, *stacks)


@pytest.mark.parametrize("seed", range(12))
def test_gathers(seed):
    p = Problem(seed)
    shape = p.several(p.pick(1, 2, 3), 2, 5, 37)
    axis = p.random.integers(len(shape))
    x = p.tensor(*(size if i == axis else p.pick(1, size, size) for i, size in enumerate(shape)))
    layout = [p.pick(1, 21) if i == axis else p.pick(1, size) for i, size in enumerate(shape)]
    p.check(
        ops.tanh(gather(x, constant(p.random.integers(shape[axis], size=layout), np.int32), axis))
    )


@pytest.mark.slow
def test_recomputing_saves_memory_and_changes_no_bit():
    x = h = fed("x", (-1, 16, 12, 12))
    for _ in range(16):
        h = h + F.relu(built.dropout(built.batch_norm(built.convolution(h, 16, 3)), 0.1))
    builder = Builder(8)
    builder.optimizer((h - x) ** 2, Solver("Adam"))
    results, sizes, lay_out = [], [], pipeline.lay_out
    for recompute in (False, True):
        model = builder.model()
        trainer = model.trainer(ctx="cpu", seed=0, recompute=recompute)
        with mock.patch.object(
            pipeline, "lay_out", lambda *a: sizes.append(lay_out(*a)) or sizes[-1]
        ):
            losses = [trainer.step({"x": normal(8, 16, 12, 12, seed=i)}) for i in range(3)]
        results.append((losses, [array.tobytes() for array in model.parameters.values()]))
    assert results[0] == results[1]
    assert sizes[1].nbytes < 0.6 * sizes[0].nbytes


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma"), r"vfmadd\w+\s.*ymm"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), r"vfmadd\w+\s.*zmm"),
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), r"fmla\s+v\d+\.4s"),
        # On Windows, llvmlite writes ELF for every target, and so not in Apple's syntax.
        (Target("arm64-apple-darwin23.0.0", "apple-m1", "+dotprod"), r"fmla(\s+v\d+)?\.4s"),
    ],
    ids=["AVX2", "AVX-512", "NEON", "Apple"],
)
def test_kernels_compile_to_vector_code_for_each_processor(target, instruction):
    p = Problem(0)
    y = residual_block(p)
    plan = pipeline.make_plan(Computation(list(p.feeds), gradients_of([y], list(p.feeds))), target)
    source = whole_source(Lowering(plan, [], target).kernels, target)
    assert re.search(instruction, compiler.assembly(source, target))
    assert compiler.compile_object(pool_source(target), target)


def test_updates_read_the_old_values():
    first, second, third = (placeholder((40, 40)) for _ in range(3))
    stored = {value: normal(40, 40, seed=i) for i, value in enumerate((first, second, third))}
    a, b, c = (array.copy() for array in stored.values())
    updates = {first: second, second: first + 1, third: views.transpose(third, (1, 0)) + third}
    (result,) = run_guarded(Computation([], [first * third], stored, updates), [])
    for got, expected in zip([result, *stored.values()], [a * c, b, a + 1, c.T + c], strict=True):
        assert_close(got, expected)


def residual_block(p):
    same = {"base_axis": 1, "pad": (1, 1), "stride": (1, 1), "dilation": (1, 1), "group": 1}
    x = h = views.move_axis(p.tensor(4, 12, 12, 16), -1, 1)
    for shortcut in (0, x):
        h = layers.convolution(h, p.tensor(16, 16, 3, 3), p.tensor(16), channel_last=False, **same)
        beta, gamma, mean, root = (p.tensor(1, 16, 1, 1) for _ in range(4))
        (h, *_), *_ = normalization.batch_normalization(
            h, beta, gamma, mean, root * root + 1, axes=[1], decay_rate=0.9, eps=1e-5,
            batch_stat=False, no_scale=False, no_bias=False,
        )  # fmt: skip
        h = activations.relu(h + shortcut)
    return views.move_axis(h, 1, -1)


def test_inference_fuses_everything_into_the_convolutions():
    p = Problem(0)
    y = residual_block(p)
    x, *weights = p.feeds
    plan = pipeline.make_plan(
        Computation([x], [y], {w: p.feeds[w] for w in weights}), host_target()
    )
    products = [step.kernel for step in plan.steps if hasattr(step.kernel, "op")]
    others = [step.kernel for step in plan.steps if step.kernel not in products]
    arithmetic = [[t.op.name for t in k.epilogue.terms if hasattr(t, "op")] for k in products]
    assert not any("multiply" in names for names in arithmetic)
    assert sum(names.count("maximum") for names in arithmetic) == 2
    assert all(len(kernel.body.terms) == 1 for kernel in others), "only padding may remain"
    assert plan.arena.nbytes < 6 * 4 * x.size


def test_an_input_in_the_files_layout_does_not_turn_the_network_back():
    p = Problem(0)
    x = p.tensor(2, 16, 12, 12)
    h = layers.convolution(x, p.tensor(16, 16, 1, 1), pad=(0, 0), stride=(1, 1), dilation=(1, 1))
    y = pooling.global_average_pooling(activations.relu(h + x))
    plan = pipeline.make_plan(Computation(list(p.feeds), [y]), host_target())
    images = [step.kernel.shape for step in plan.steps if 12 in step.kernel.shape]
    assert images == [(2, 12, 12, 16)] * 2
    assert len(plan.steps) == 3  # the third packs the weights


def test_training_needs_no_numpy_step():
    p = Problem(0)
    y = residual_block(p)
    plan = pipeline.make_plan(
        Computation(list(p.feeds), gradients_of([y], list(p.feeds))), host_target()
    )
    assert not any(isinstance(step, HostStep) for step in leaf_steps(plan.steps))


@pytest.mark.sampled
@pytest.mark.parametrize("skipped", OPTIONAL_PASSES)
def test_each_pass_can_be_switched_off(skipped, monkeypatch):
    monkeypatch.setenv("NNRT_SKIP_PASSES", skipped)
    p = Problem(0)
    p.check(residual_block(p))


def test_the_thread_count_changes_no_bit():
    p = Problem(0)
    y = residual_block(p)
    work = Computation(list(p.feeds), gradients_of([y], list(p.feeds)))
    single, *others = (run_guarded(work, list(p.feeds.values()), threads) for threads in (1, 2, 7))
    for results in others:
        assert all(np.array_equal(a, b) for a, b in zip(single, results, strict=True))


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(9))
def test_recurrent_layers(seed):
    p = Problem(seed)
    layer, gates, states = [
        (recurrent.lstm, (4,), 2), (recurrent.gru, (3,), 1), (recurrent.rnn, (), 1)
    ][seed // 3]  # fmt: skip
    batch, units, ways = p.pick(1, 3, 17), p.pick(5, 32, 70), p.pick(1, 2)
    x, first = p.tensor(3, batch, 6), [p.tensor(1, ways, batch, units) for _ in range(states)]
    weights = p.tensor(ways, *gates, units, 6 + units) * 0.2
    p.check(*layer(x, *first, weights, bidirectional=ways == 2))


def test_a_turn_of_an_lstm_is_one_kernel():
    p = Problem(0)
    x, h, c = p.tensor(5, 2, 6), p.tensor(1, 1, 2, 20), p.tensor(1, 1, 2, 20)
    results = recurrent.lstm(x, h, c, p.tensor(1, 4, 20, 26))
    plan = pipeline.make_plan(Computation(list(p.feeds), results), host_target())
    assert [len(step.steps) for step in plan.steps if isinstance(step, Repeat)] == [1]


@pytest.mark.parametrize(("rows", "depth", "sections"), [(1, 9, 2), (30, 2500, 3), (9, 40, 4)])
def test_products_in_sections(rows, depth, sections):
    p = Problem(rows)
    y = tensordot(p.tensor(rows, depth), p.tensor(depth, sections * 50))
    first, *rest = (views.narrow(y, 1, 50 * i, 50 * i + 50) for i in range(sections))
    p.check(first * rest[0], *rest[1:])
    p.check(first * rest[0], *rest[1:], y)


def steps_of(results, feeds, stored=(), updates=()):
    work = Computation(feeds, results, dict(stored), dict(updates))
    return [step.kernel for step in pipeline.make_plan(work, host_target()).steps]


def test_a_small_batch_goes_backwards_through_weights_without_copying_them():
    p = Problem(0)
    dy, w = p.tensor(8, 512), p.tensor(640, 512)
    dx = contract(dy, (0, 1), w, (2, 1), (0, 2))
    assert max(math.prod(kernel.shape) for kernel in steps_of([dx], [dy, w])) < w.size / 10
    p.check(dx)


def test_a_pointwise_filter_is_updated_by_the_kernel_that_finds_its_gradient():
    p = Problem(0)
    x, w = p.tensor(2, 6, 6, 32), p.tensor(64, 32, 1, 1)
    y = layers.convolution(views.move_axis(x, -1, 1), w, pad=(0, 0), stride=(1, 1), dilation=(1, 1))
    new = w - 0.1 * gradients_of([ops.tanh(y)], [w])[0]
    last = steps_of([], [x], {w: p.feeds[w]}, {w: new})[-1]
    assert isinstance(last, EpilogueKernel)
    p.check(new)


def test_a_padded_activation_is_stored_once():
    p = Problem(0)
    h = ops.tanh(x := p.tensor(2, 9, 9, 16))
    padded = views.pad(h, [(0, 0), (1, 1), (1, 1), (0, 0)])
    y = total(padded, [1, 2]) * h
    (first,) = (k for k in steps_of([y], [x]) if "tanh" in str(k))
    assert len(first.body.stores) == 1
    p.check(y, views.reshape(h, (18, 144)))


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(9))
def test_products_that_sum_down_the_left_inputs_columns(seed):
    p = Problem(seed)
    batch, depth, rows = p.pick((), (), (2,)), p.pick(33, 100, 1100), p.pick(132, 139, 256, 385)
    a, b = p.tensor(*batch, depth, rows), p.tensor(*batch, depth, p.pick(192, 200, 257))
    shared = tuple(range(3, 3 + len(batch)))
    p.check(contract(a, (*shared, 0, 1), b, (*shared, 0, 2), (*shared, 1, 2)))


@pytest.mark.parametrize(("cpu", "copies"), [("skylake-avx512", 1), ("znver4", 0)])
def test_a_left_input_is_packed_where_the_processor_would_wait_for_it(cpu, copies):
    x, gradient, weight = placeholder((256, 384)), placeholder((256, 192)), placeholder((384, 192))
    step = weight - 0.1 * contract(x, (0, 1), gradient, (0, 2), (1, 2))
    work = Computation([x, gradient], [], {weight: np.zeros(weight.shape, "f4")}, {weight: step})
    plan = pipeline.make_plan(work, Target("x86_64-unknown-linux-gnu", cpu, "+avx512f"))
    *earlier, last = (step.kernel for step in plan.steps)
    assert isinstance(last, EpilogueKernel)  # the update is its epilogue
    assert [math.prod(kernel.shape) for kernel in earlier].count(x.size) == copies


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(15))
def test_groups_that_fit_a_vector(seed):
    p = Problem(seed)
    size = min((1, 1, 2, 4, 16)[seed % 5], p.options["target"].lanes)
    kernel = (p.pick(5, 7), p.pick(3, 7)) if size == 1 else p.several(2, 1, 3, 3)
    x = p.tensor(p.pick(1, 2), 48, p.pick(13, 20), p.pick(13, 17, 37))
    geometry = {
        "pad": p.several(2, 0, 2),
        "stride": p.several(2, 1, 2),
        "dilation": p.several(2, 1, 2),
    }
    y = layers.convolution(
        x, p.tensor(48, size, *kernel), p.tensor(48), group=48 // size, **geometry
    )
    work = Computation(list(p.feeds), [y])
    kernels = [step.kernel for step in pipeline.make_plan(work, p.options["target"]).steps]
    assert any(isinstance(getattr(each, "op", None), LaneConvolve) for each in kernels)
    p.check(ops.maximum(y, 0))


@pytest.mark.parametrize("cells", [16, 50, 384])
def test_a_layer_normalization_with_its_residual_and_activation_is_one_kernel(cells):
    p = Problem(cells)
    x, residual = p.tensor(3, 11, cells), p.tensor(3, 11, cells)
    beta, gamma = p.tensor(1, 1, cells), p.tensor(1, 1, cells)
    y, *_ = normalization.layer_normalization(x + residual, beta, gamma, batch_axis=(0, 1))
    is_short = cells == 16 and host_target().lanes == 4  # such vectors run across the rows instead
    assert len(steps_of([ops.tanh(y)], list(p.feeds))) == (3 if is_short else 1)
    p.check(ops.tanh(y))


def test_a_row_waits_for_sums_that_other_rows_make():
    p = Problem(1)
    x = p.tensor(64, 64)
    sums = total(x, [1])
    for other in (views.reshape(sums, (1, 64)), views.crop(sums, [range(63, -1, -1), range(1)])):
        assert not any(isinstance(step, RowChain) for step in steps_of([x * other], [x]))
        p.check(x * other)
