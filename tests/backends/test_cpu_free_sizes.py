"""Random networks, compiled once on cpu and run at many sizes, against the numpy context."""

import math
import re

import numpy as np
import pytest
from graphs import assert_close, normal, run_reference
from guard_pages import GuardPages
from test_cpu_kernels import targets

from nnrt.backends.cpu import compiler, pipeline
from nnrt.backends.cpu.generation import whole_source
from nnrt.backends.cpu.lowering import Lowering
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.target import Target
from nnrt.compiler.program import Computation
from nnrt.compiler.symbols import Symbol, assume_safe_sizes, generalized, own_names
from nnrt.factory.graph import apply_function
from nnrt.functions import FUNCTIONS
from nnrt.graph import elementwise as ops
from nnrt.graph import views
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.contraction import contract, tensordot
from nnrt.graph.core import FLOAT32, INT32, Graph, constant, placeholder
from nnrt.graph.formulas import guard_for
from nnrt.graph.gathering import take
from nnrt.graph.indices import Arange
from nnrt.graph.reductions import mean, reduce, total
from nnrt.graph.sizes import Assumptions
from nnrt.graph.spans import sliced

# Nothing, one, and each side of the edges of vectors, register tiles, panels and blocks.
EDGES = [
    0,
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    9,
    11,
    12,
    13,
    15,
    16,
    17,
    23,
    24,
    25,
    31,
    32,
    33,
    47,
    48,
    49,
    63,
    64,
    65,
]
TYPICAL = {"batch": 2, "a": 48, "b": 48}


class Network:
    """The same seed gives the same layers and weights, at any sizes."""

    def __init__(self, seed, sizes):
        self.random, self.sizes, self.inputs, self.weights = (
            np.random.default_rng(seed),
            sizes,
            [],
            {},
        )

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def input(self, *axes):
        self.inputs.append(placeholder(tuple(self.sizes.get(axis, axis) for axis in axes)))
        return self.inputs[-1]

    def weight(self, *shape, terms=1):
        values = self.random.standard_normal(shape) / math.sqrt(terms)
        self.weights[x := placeholder(shape)] = values.astype(np.float32)
        return x

    def dense(self, x, width):
        return tensordot(x, self.weight(x.shape[-1], width, terms=x.shape[-1]))


def call(kind, *inputs, **arguments):
    return apply_function(kind, inputs, FUNCTIONS[kind].with_defaults(arguments), ()).outputs[0]


def convolution(n, x):
    rank, channels = x.ndim - 2, x.shape[1]
    kernel, group = n.pick(1, 3, 3, 3, 5), n.pick(1, 1, 1, channels)
    stride, dilation = n.pick((1, 1), (1, 1), (2, 1), (1, 2))
    maps = channels if group > 1 else n.pick(3, 16, 40)
    w = n.weight(maps, channels // group, *[kernel] * rank, terms=channels // group * kernel**rank)
    sliding = {
        "pad": [kernel // 2 * dilation] * rank,
        "stride": [stride] * rank,
        "dilation": [dilation] * rank,
    }
    return ops.tanh(call("Convolution", x, w, n.weight(maps), group=group, **sliding))


def deconvolution(n, x):
    rank, kernel = x.ndim - 2, n.pick(2, 3, 4)
    w = n.weight(x.shape[1], n.pick(2, 16), *[kernel] * rank, terms=x.shape[1] * kernel)
    ones, zeros = [1] * rank, [0] * rank
    return call(
        "Deconvolution", x, w, stride=[2] * rank, pad=zeros, dilation=ones, output_padding=zeros
    )


def pooling(n, x):
    rank, kernel = x.ndim - 2, n.pick(2, 3)
    kind = n.pick("MaxPooling", "SumPooling")
    return call(kind, x, kernel=[kernel] * rank, stride=[n.pick(1, 2)] * rank, pad=[1] * rank)


def centring(n, x):
    return x - mean(x, n.pick([1], range(2, x.ndim), [0, *range(2, x.ndim)]))


def rearranging(n, x):
    axis, step = n.pick(*range(2, x.ndim)), n.pick(-1, 2, 3)
    part = views.crop(x, views.slab(x.shape, axis, sliced(x.shape[axis], None, None, step)))
    padded = views.pad(part, [(i == axis, 2 * (i == axis)) for i in range(x.ndim)], 0.5)
    return views.concatenate([x, padded], axis)


def images(n):
    x = n.input(
        "batch", n.pick(1, 3, 16, 24), *n.pick(["a"], ["a", "b"], ["a", "b"], [7, 7], [4, "b"])
    )
    x = convolution(n, x)
    for _ in range(2):
        x = n.pick(convolution, convolution, deconvolution, pooling, centring, rearranging)(n, x)
    return [x]


def attention(n, x):
    """Over a cache, which is also a result."""
    heads, depth = n.pick(1, 3), n.pick(5, 16, 36)
    q, k, v = (
        views.reshape(n.dense(x, heads * depth), (*x.shape[:2], heads, depth)) for _ in range(3)
    )
    caches = [
        views.concatenate([n.input("batch", heads, "b", depth), views.move_axis(y, 2, 1)], 2)
        for y in (k, v)
    ]
    scores = contract(q, (0, 1, 2, 3), caches[0], (0, 2, 4, 3), (0, 2, 1, 4)) / depth
    y = contract(
        call("Softmax", scores, axis=3), (0, 2, 1, 4), caches[1], (0, 2, 4, 3), (0, 1, 2, 3)
    )
    return views.reshape(y, (*x.shape[:2], heads * depth))


def recurrence(n, x):
    kind, gates = n.pick(("LSTM", 4), ("GRU", 3))
    units, directions = n.pick(5, 24), n.pick(1, 2)
    states = [views.full((1, directions, x.shape[0], units), 0.1, FLOAT32)] * (gates - 2)
    w = n.weight(1 * directions, gates, units, x.shape[2] + units, terms=x.shape[2] + units)
    return views.move_axis(
        call(kind, views.move_axis(x, 1, 0), *states, w, bidirectional=directions == 2), 0, 1
    )


def gram(n, x):
    """Products whose rows, columns and sums are all free."""
    other = n.input("batch", "b", x.shape[2])
    pairs = ops.tanh(contract(x, (0, 1, 3), other, (0, 2, 3), (0, 1, 2)) / x.shape[2])
    square = contract(pairs, (0, 1, 3), pairs, (0, 2, 3), (0, 1, 2)) / 32
    return contract(square, (0, 1, 2), x, (0, 2, 3), (0, 1, 3)) / 8


def reversal(n, x):
    backward = constant(x.shape[1], INT32) - 1 - Arange(x.shape[1], INT32)()
    y = views.move_axis(x, 1, n.pick(1, 2))
    return x + views.move_axis(take(y, backward, axis := 1 if y is x else 2), axis, 1)


def normalizing(n, x):
    axes = n.pick([2], [1], [0, 1], [1, 2])
    return ops.tanh(x - total(x, axes) / 64 - ops.maximum(reduce("max", x, axes), 0))


def sequences(n):
    x = n.input("batch", "a", n.pick(3, 16, 50))
    for _ in range(2):
        x = n.pick(attention, recurrence, gram, reversal, normalizing)(n, x)
        x = n.pick(ops.tanh, ops.erf)(n.dense(x, n.pick(1, 10, 24, 100)))
    return [n.pick(x, views.move_axis(x, 2, 1))]


def built(make, seed, sizes, trains):
    """The feeds, and a computation that has the weights as more feeds if it `trains`."""
    n = Network(seed, sizes)
    results = make(n)
    if not trains:
        return n, Computation(n.inputs, results, n.weights)
    wrt = [*n.inputs, *n.weights]
    return n, Computation(wrt, [*results, *dense_gradients([(y, y) for y in results], wrt)])


class FreeProgram:
    """For all sizes that meet the conditions of its build."""

    def __init__(self, make, seed, sizes, trains):
        assumptions = Assumptions(exhaustive=True)
        _, work = built(make, seed, assumptions.symbols(sizes, may_be_0=sizes), trains)
        assume_safe_sizes(Graph([], work.results))
        conditions, free = (
            assumptions.conditions.values(),
            {x: Symbol(TYPICAL[x], 0) for x in sizes},
        )
        self.guard, self._names = guard_for(conditions, list(sizes)), own_names(free)
        self.work, self._pages = (
            generalized(work, conditions, free, {}),
            GuardPages(at_end=seed % 4 > 0),
        )
        with self._pages.compiling() as self._fences:
            self._program = CpuBackend(1 + seed % 3, targets()[seed % len(targets())]).compile(
                self.work
            )

    def run(self, arrays, sizes):
        values = [sizes[self._names[name]] for name in self.work.symbols]
        return self._pages.run(self._program, self._fences, arrays, values)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("make", [images, sequences])
def test_a_random_network_at_random_sizes(make, seed):
    random, trains, programs = np.random.default_rng(seed), seed % 2 == 1, []
    batches = random.choice([1, 2, 3, 0], len(EDGES), p=[0.5, 0.25, 0.2, 0.05]).tolist()
    others = random.permutation(EDGES).tolist()
    for batch, a, b in [(1, 9, 9), *zip(batches, EDGES, others, strict=True)]:
        sizes = {"batch": batch, "a": a, "b": b}
        if make is images and 0 in (a, b):  # a window needs a cell, but a batch needs no image
            sizes = {"batch": 0, "a": a or 1, "b": b or 1}
        n, exact = built(make, seed, sizes, trains)
        feeds = {x: n.weights.get(x, normal(*x.shape)) for x in exact.feeds}
        program = next((x for x in programs if x.guard.holds(list(sizes.values()))), None)
        if not program:
            programs.append(program := FreeProgram(make, seed, sizes, trains))
        results = program.run(list(feeds.values()), sizes)
        expected = run_reference({**feeds, **exact.stored}, exact.results)
        for got, reference in zip(results, expected, strict=True):
            assert_close(got, reference)
    assert len(programs) <= 3


def test_a_sum_of_free_length_stays_accurate():
    def make(n):
        x = n.input("a", 3)
        return [total(x, [0]), total(views.reshape(x, (x.size,)), [0])]

    program = FreeProgram(make, 0, {"a": 5}, trains=False)
    columns, everything = program.run([np.full((3_000_001, 3), 0.1, np.float32)], {"a": 3_000_001})
    np.testing.assert_allclose([*columns[0], *everything / 3], 300_000.1, rtol=1e-4)


def test_a_row_has_the_same_bits_among_any_number_of_others():
    program = FreeProgram(lambda n: [ops.tanh(n.dense(n.input("a", 3000), 50))], 0, {"a": 5}, False)
    x = normal(30, 3000)
    (whole,) = program.run([x], {"a": 30})
    for rows in range(30):
        np.testing.assert_array_equal(program.run([x[:rows]], {"a": rows})[0], whole[:rows])


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), r"zmm\d+.*\{%k\d\}"),
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), r"fmla\s+v\d+\.4s"),
    ],
    ids=["AVX-512", "NEON"],
)
def test_free_sizes_compile_for_other_processors(target, instruction):
    def make(n):
        return [attention(n, n.input("batch", "a", 16))]

    work = FreeProgram(make, 0, TYPICAL, trains=False).work
    plan = pipeline.make_plan(work, target)
    source = whole_source(Lowering(plan, list(work.stored), target).kernels, target)
    assert re.search(instruction, compiler.assembly(source, target))
