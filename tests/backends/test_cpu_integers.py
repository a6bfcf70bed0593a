"""Products of quantized tensors: exact on every instruction set, and found in every form."""

import numpy as np
import pytest
from graphs import assert_close, assert_contexts_agree, normal, run_guarded, run_reference
from test_cpu_free_sizes import FreeProgram, built

from nnrt.backends.cpu import compiler, dots, pipeline
from nnrt.backends.cpu.generation import whole_source
from nnrt.backends.cpu.lowering import Lowering
from nnrt.backends.cpu.target import Target, host_target
from nnrt.backends.cpu.tiled_product import TiledProduct
from nnrt.builder import Builder, data, parameter
from nnrt.builder import functions as F
from nnrt.compiler.kernels import HostStep
from nnrt.compiler.program import Computation
from nnrt.functions import layers, quantization
from nnrt.graph import views
from nnrt.graph.contraction import contract, tensordot
from nnrt.graph.core import FLOAT32, FLOAT64, INT32, constant, placeholder
from nnrt.graph.elementwise import cast, elementwise, maximum
from nnrt.graph.gathering import take

X86 = {
    "sse2": ("x86-64", []),
    "avx": ("sandybridge", ["avx"]),
    "avx2": ("haswell", ["avx", "avx2", "fma"]),
    "avx-vnni": ("haswell", ["avx", "avx2", "fma", "avxvnni"]),
    "avx512": ("skylake-avx512", ["avx", "avx2", "avx512f", "avx512bw"]),
}


def instruction_sets():
    """Each that this processor can run."""
    host = host_target()
    older = {
        name: host._replace(cpu=cpu, features=",".join(f"+{x}" for x in features))
        for name, (cpu, features) in X86.items()
        if host.is_x86 and all(map(host.has, features))
    }
    return {"host": host} | older


@pytest.fixture(params=list(instruction_sets()))
def target(request):
    return instruction_sets()[request.param]


class Problem:
    """Most levels lie at the ends of their range, where a saturating instruction would show."""

    def __init__(self, seed):
        self.random, self.feeds, self.stored = np.random.default_rng(seed), {}, {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def levels(self, shape, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends = self.random.choice([low, high], shape, p=self.pick([0.5, 0.5], [1, 0], [0, 1]))
        return np.where(
            self.random.random(shape) < 0.2, self.random.integers(low, high, shape), ends
        )

    def parameter(self, values):
        self.stored[x := placeholder(np.shape(values))] = np.array(values, np.float32, order="C")
        return x

    def activation(self, *shape):
        dtype = self.pick("u1", "i1")
        self.feeds[x := placeholder(shape, dtype)] = self.levels(shape, dtype).astype(dtype)
        zero = self.levels((1,) * len(shape), dtype)
        return cast(x, FLOAT32) - self.pick(0, zero.item(), self.parameter(zero))

    def weight(self, *shape, axis):
        dtype = self.pick("u1", "i1")
        zeros = self.levels([n if i == axis else 1 for i, n in enumerate(shape)], dtype)
        middle = 128 if dtype == "u1" else 0
        return self.parameter(self.levels(shape, dtype)) - self.pick(middle, self.parameter(zeros))

    def work(self, *results):
        return Computation(list(self.feeds), results, self.stored)

    def assert_exact(self, y, target):
        work = self.work(y := cast(y, INT32))
        assert not any(isinstance(x, HostStep) for x in pipeline.make_plan(work, target).steps)
        (found,) = run_guarded(work, list(self.feeds.values()), target=target)
        np.testing.assert_array_equal(found, *run_reference(self.feeds | self.stored, [y]))


def dots_of(work, target=None, **options):
    steps = pipeline.make_plan(work, target or host_target(), **options).steps
    products = (getattr(getattr(step, "kernel", None), "op", None) for step in steps)
    return [op.dot for op in products if isinstance(op, TiledProduct)]


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(8))
def test_products_are_exact(target, seed):
    p = Problem(seed)
    rows, depth, columns = (
        p.pick(1, 5, 37),
        (2, 7, 64, 255, 1000, 4099, 32768, 36)[seed],
        p.pick(3, 16, 70),
    )
    a, b = p.activation(rows, depth), p.weight(depth, columns, axis=1)
    y = tensordot(cast(a, FLOAT64), cast(b, FLOAT64))
    assert dots_of(p.work(y), target) == [dots.integer_dot(target)]
    p.assert_exact(y, target)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(12))
def test_convolutions_are_exact(target, seed):
    p = Problem(seed)
    groups, inputs, outputs = [
        (1, 3, 20),
        (1, 32, 17),
        (19, 1, 1),
        (8, 1, 2),
        (3, 6, 5),
        (2, 8, 16),
    ][seed % 6]
    rank = p.pick(1, 2, 2)
    kernel, stride, dilation, pad = (
        tuple(p.pick(*choices) for _ in range(rank))
        for choices in ((1, 3, 5), (1, 2), (1, 2), (0, 1, 2))
    )
    x = p.activation(2, groups * inputs, *(11,) * rank)
    w = p.weight(groups * outputs, inputs, *kernel, axis=0)
    geometry = {"pad": pad, "stride": stride, "dilation": dilation, "group": groups}
    p.assert_exact(layers.convolution(cast(x, FLOAT64), cast(w, FLOAT64), **geometry), target)


def test_weights_may_stand_on_the_left_and_in_a_batch():
    p = Problem(1)
    w, x = p.weight(3, 20, 12, axis=1), p.activation(3, 12, 9)
    y = contract(cast(w, FLOAT64), (0, 1, 2), cast(x, FLOAT64), (0, 2, 3), (0, 1, 3))
    p.assert_exact(y, host_target())


def test_two_activations_are_multiplied_exactly_too():
    p = Problem(2)
    a, b = (cast(p.activation(*shape), FLOAT64) for shape in ((5, 900), (900, 7)))
    (found,) = run_guarded(p.work(y := cast(tensordot(a, b), INT32)), list(p.feeds.values()))
    np.testing.assert_array_equal(found, *run_reference(p.feeds | p.stored, [y]))


def rounded(x, scale, zero, dtype=2):
    scale, zero = (constant(np.full((1,) * x.ndim, n), FLOAT32) for n in (scale, zero))
    steps = quantization.quantize_linear(x, scale, zero, dtype=dtype)
    return quantization.dequantize_linear(steps, scale, zero)


def residual_network(n, size=("a", "b")):
    """Its scales are powers of two, so floats are exact too, and no level can fall either way."""

    def layer(x, outputs, kernel, group=1):
        w = rounded(n.weight(outputs, x.shape[1] // group, kernel, kernel), 2**-5, 0, 1)
        geometry = {"pad": (kernel // 2,) * 2, "stride": (1, 1), "dilation": (1, 1), "group": group}
        return layers.convolution(x, w * 2**-3, **geometry)

    x = rounded(layer(rounded(n.input("batch", 3, *size), 2**-5, 120), 24, 3), 2**-5, -7, 1)
    h = rounded(maximum(layer(x, 24, 3, group=24), 0), 2**-6, 0)
    return [views.move_axis(layer(rounded(layer(h, 24, 1) + x, 2**-4, 131), 10, 1), 1, -1)]


@pytest.mark.parametrize("seed", range(3))
def test_a_quantized_network_runs_at_any_size(seed):
    program = FreeProgram(residual_network, seed, {"batch": 1, "a": 9, "b": 9}, trains=False)
    for batch, a, b in [(1, 9, 9), (2, 1, 17), (0, 3, 3), (3, 16, 5)]:
        n, exact = built(residual_network, seed, sizes := {"batch": batch, "a": a, "b": b}, False)
        feeds = {x: normal(*x.shape) for x in exact.feeds}
        (found,) = program.run(list(feeds.values()), sizes)
        np.testing.assert_array_equal(found, *run_reference(feeds | n.weights, exact.results))


def test_a_quantized_network_keeps_no_floats_between_its_layers():
    _, work = built(residual_network, 0, {"batch": 1, "a": 20, "b": 20}, False)
    plan = pipeline.make_plan(work, host_target())
    temporaries = [x for x in plan.used() if x not in plan.outside()]
    assert temporaries and all(x.dtype.itemsize < 4 for x in temporaries)
    weights = [x for x in plan.used() if x in plan.resident.values() and x.size > 24 * 9]
    assert len(weights) >= 2 and all(x.dtype == np.int8 for x in weights)


def test_fixed_point_layers_run_in_integers():
    p = Problem(0)
    p.feeds[x := placeholder((9, 40))] = 4 * normal(9, 40)
    a = quantization.fixed_point_quantize(x, sign=False, delta=0.03)
    y = tensordot(a, quantization.fixed_point_quantize(p.parameter(normal(40, 20)), n=6))
    assert dots_of(p.work(y)) == [dots.integer_dot(host_target())]
    assert_contexts_agree(p.feeds, [y], p.stored)


@pytest.mark.parametrize("flaw", ["a scale on the sum", "nine bits", "half a level", "a long sum"])
def test_what_integers_cannot_hold_stays_in_floats(flaw):
    p, depth = Problem(0), 40_000 if flaw == "a long sum" else 40
    levels = p.levels((depth, 8), "u1") + {"nine bits": 1, "half a level": 0.5}.get(flaw, 0)
    levels[0] += 255 - levels[0].max() + (flaw == "nine bits")
    scale = p.parameter(normal(depth, 1) if flaw == "a scale on the sum" else normal(1, 8))
    y = tensordot(p.activation(3, depth) * 0.1, (p.parameter(levels) - 3) * scale)
    assert all(dot.result == FLOAT32 for dot in dots_of(p.work(y)))
    assert_contexts_agree(p.feeds, [y], p.stored)


@pytest.mark.parametrize(("name", "value"), [("w", 0.5), ("w", 300), ("w_zero", 3), ("zero", 2.5)])
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_parameter_may_stop_being_a_level(name, value, is_warm):
    def grid(prefix, zero):
        return (
            parameter(prefix + x, (1, 1), np.full((1, 1), n))
            for x, n in (("scale", 0.25), ("zero", zero))
        )

    steps, own = parameter("w", (8, 20), np.rint(20 * normal(8, 20))), list(grid("", 9))
    x = F.dequantize_linear(F.quantize_linear(data("x", (4, 8)), *own), *own)
    builder = Builder(4)
    builder.executor({"y": F.affine(x, F.dequantize_linear(steps, *grid("w_", 0)))})
    model, inputs = builder.model(), {"x": 9 * normal(4, 8)}
    (executor := model.executor(ctx="cpu")).forward(inputs)
    model.parameters[name][0, 0] = value
    executor = model.executor(ctx="cpu") if is_warm else executor
    assert_close(
        executor.forward(inputs)["y"], model.executor(ctx="numpy").forward(inputs)["y"], 1e-6
    )


@pytest.mark.sampled
@pytest.mark.parametrize("rows", [1, 29])
@pytest.mark.parametrize(
    ("low", "high", "block", "zero", "dot"),
    [
        (-128, 127, 384, 0, dots.Bytes()),
        (0, 255, 64, None, dots.Bytes()),
        (0, 15, 32, 8, dots.Nibbles()),
        (0, 15, 128, None, dots.Nibbles()),
        (-8, 7, 16, 0, dots.Nibbles()),
    ],
)
def test_floats_times_levels_leave_the_weights_narrow(target, rows, low, high, block, zero, dot):
    p, blocks = Problem(0), (200, 384 // block)
    p.feeds[x := placeholder((rows, 384))] = normal(rows, 384)
    steps = p.parameter(p.random.integers(low, high + 1, (*blocks, block)))
    zero = p.parameter(p.random.integers(low, high + 1, (*blocks, 1))) if zero is None else zero
    w = views.reshape((steps - zero) * p.parameter(normal(*blocks, 1)), (200, 384))
    y = tensordot(x, views.transpose(w, (1, 0)))
    assert dots_of(p.work(y), target) == [dot]
    assert_contexts_agree(p.feeds, [y], p.stored, target=target)


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "instruction"),
    [
        ("x86_64", "cascadelake", "+avx512f,+avx512bw,+avx512vnni", "vpdpbusd"),
        ("x86_64", "haswell", "+avx,+avx2", "vpmaddwd"),
        ("aarch64", "neoverse-n1", "+neon,+dotprod", "sdot"),
        ("aarch64", "cortex-a72", "+neon", "smull"),
    ],
)
def test_each_processor_gets_its_instruction(triple, cpu, features, instruction):
    target = Target(f"{triple}-unknown-linux-gnu", cpu, features)
    _, work = built(residual_network, 0, {"batch": 1, "a": 8, "b": 8}, False)
    kernels = Lowering(pipeline.make_plan(work, target), list(work.stored), target).kernels
    text = compiler.assembly(whole_source(kernels, target), target)
    assert instruction in text and "pmaddubsw" not in text


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
def test_narrow_integers_have_kernels(dtype):
    cells = np.random.default_rng(0).integers(
        np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 7, 37), dtype
    )
    a, b, rows = placeholder((7, 37), dtype), placeholder((7, 37), dtype), placeholder((3,), INT32)
    results = [
        a + b,
        maximum(a, b),
        cast(a < b, dtype),
        cast(cast(a, FLOAT32) * 0.5, dtype),
        a >> 3,
    ]
    results += [take(a, rows), take(a, rows, 1)] * (a.dtype.itemsize == 1)
    results += [elementwise("fmod", a, maximum(b, 1))] * (a.dtype.kind == "u")
    feeds = {a: cells[0], b: cells[1], rows: np.array([6, 0, 2], INT32)}
    work = Computation(list(feeds), results)
    assert not any(isinstance(x, HostStep) for x in pipeline.make_plan(work, host_target()).steps)
    for found, expected in zip(
        run_guarded(work, list(feeds.values())), run_reference(feeds, results), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("first", [F.identity, F.log], ids=["in the data", "made on the way"])
def test_a_nan_passes_through_quantized_layers(first):
    h = first(data("x", (-1, 8)))
    for number in range(2):
        w = F.fixed_point_quantize(parameter(f"w{number}", (8, 8), normal(8, 8, seed=number)))
        h = F.affine(F.fixed_point_quantize(h), w)
    builder = Builder(3)
    builder.executor({"y": h})
    model, x = builder.model(), 1 + abs(normal(3, 8))
    spoiled = x.copy()
    spoiled[1, 2] = np.nan if first is F.identity else -1
    for executor in (model.executor(ctx="cpu"), model.executor(ctx="cpu")):
        clean, y = (executor.forward({"x": each})["y"] for each in (x, spoiled))
        assert np.isnan(y[1]).all() and np.array_equal(y[::2], clean[::2])
        (variant,) = executor._programs._variants
        assert variant.plain.reader.program.executable.has_alarm
