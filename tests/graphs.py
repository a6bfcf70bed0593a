"""Running graphs and single functions, and comparing contexts and gradients."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
from descriptions import function, network, plain

from nnrt.backends.cpu import frame, pipeline
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.target import SCRATCH_BYTES
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.base.arrays import aligned_zeros, round_up
from nnrt.compiler.arena import Arena
from nnrt.compiler.program import Computation
from nnrt.factory.graph import NetworkGraph, Specialization
from nnrt.factory.measuring import UnmeasuredError
from nnrt.functions import FUNCTIONS
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import constant
from nnrt.graph.random import Keys
from nnrt.graph.reductions import total
from nnrt.graph.views import reshape

GUARD = 256
POISON = 0xFF  # a NaN in every float
NO_CACHE = SimpleNamespace(key_for=lambda *_: "", fetch=lambda _: None, keep=lambda *_: None)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(got, expected, tolerance=1e-4):
    """Relative to the largest finite magnitude, with NaN and infinity in the same places."""
    expected = np.asarray(expected, np.float64)
    assert np.shape(got) == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * largest + 1e-6)


def run_reference(feeds, results):
    """`feeds` maps placeholders to arrays."""
    return NumpyBackend().compile(Computation(list(feeds), results)).run(list(feeds.values()))


def run_guarded(computation, arrays, threads=2, target=None):
    """Run on cpu in a poisoned arena with guard bytes round every buffer, and check the guards."""
    lay_out, blocks, offsets = pipeline.lay_out, [], {}
    end = GUARD

    def spread(*arguments):
        """The plans of the program and of its weights' derivations get places of their own."""
        nonlocal end
        for buffer in (buffers := lay_out(*arguments).offsets):
            offsets[buffer], end = end, end + round_up(buffer.nbytes, 64) + GUARD
        return Arena(end, {buffer: offsets[buffer] for buffer in buffers})

    def poisoned(shape, dtype):
        block = aligned_zeros(shape, dtype)
        block[...] = POISON
        if block.size != SCRATCH_BYTES:
            blocks.append(block)
        return block

    with (
        mock.patch.object(pipeline, "lay_out", spread),
        mock.patch.object(frame, "aligned_zeros", poisoned),
        mock.patch("nnrt.backends.cpu.program.cache", NO_CACHE),
    ):
        program = CpuBackend(threads, target).compile(computation)
    results = program.run(arrays)
    untouched = np.ones(max([end, *(block.size for block in blocks)]), bool)
    for buffer, start in offsets.items():
        untouched[start : start + buffer.nbytes] = False
    for arena in blocks:
        assert (arena[untouched[: arena.size]] == POISON).all(), (
            "a kernel wrote outside its buffers"
        )
    return results


def assert_contexts_agree(feeds, results, stored=(), **options):
    """`stored` maps placeholders to arrays that the cpu context may fold and pack."""
    expected = run_reference({**feeds, **dict(stored)}, results)
    got = run_guarded(
        Computation(list(feeds), results, dict(stored)), list(feeds.values()), **options
    )
    for array, reference in zip(got, expected, strict=True):
        assert_close(array, reference)
    return got


def weighted_sum(values, seed=1):
    """A scalar that every element of `values` affects in its own way."""
    terms = [
        reshape(total(y * constant(normal(*y.shape, seed=seed + i), y.dtype), range(y.ndim)), ())
        for i, y in enumerate(values)
    ]
    return sum(terms[1:], start=terms[0])


def gradients_of(values, wrt, seed=1):
    loss = weighted_sum(values, seed)
    return dense_gradients([(loss, constant(1, loss.dtype))], wrt)


class Call:
    """One function, built as a file would have it. Inputs are arrays, in file order."""

    def __init__(self, kind, *inputs, outputs=1, **arguments):
        self._names = [f"x{i}" for i in range(len(inputs))]
        arrays = dict(zip(self._names, map(np.asarray, inputs), strict=True))
        exact = FUNCTIONS[kind].traits.keeps_integers if kind in FUNCTIONS else False
        self._integers = {n: x.dtype for n, x in arrays.items() if exact and x.dtype.kind in "iu"}
        self.inputs = [
            x if n in self._integers else x.astype(np.float64) for n, x in arrays.items()
        ]
        self._outputs = [f"y{i}" for i in range(outputs)]
        shapes = {name: x.shape for name, x in zip(self._names, self.inputs, strict=True)}
        self._network = plain(
            network([function(kind, self._names, self._outputs, "f", **arguments)], shapes)
        )
        self.kind = kind

    def __repr__(self):
        return self.kind

    def build(self, dtype=np.float32):
        """The feeds with their arrays, the input values and the output values."""
        measured = {}

        def measure(name, guess):
            if name not in measured:
                raise UnmeasuredError
            return measured[name]

        purpose = Specialization(1, {}, self._integers, measure, np.dtype(dtype))
        while (graph := NetworkGraph(self._network, self._outputs, purpose)).is_pending:
            name, count = graph.counts.popitem()
            measured[name] = int(run_reference(self._feeds(graph), [count])[0].item())
        inputs = [graph.sources[name] for name in self._names]
        return self._feeds(graph), inputs, [graph.value(name) for name in self._outputs]

    def _feeds(self, graph):
        feeds = {graph.sources[n]: x for n, x in zip(self._names, self.inputs, strict=True)}
        state = {value: np.zeros(value.shape) for value in graph.private.values()}
        return feeds | state | {graph.key: Keys(0).at(0)}

    def run(self):
        """The outputs, once both contexts have agreed on them. One output is given bare."""
        feeds, _, outputs = self.build()
        results = assert_contexts_agree(feeds, outputs)
        return results[0] if len(results) == 1 else results

    def check_gradients(self, wrt=None, step=1e-6):
        """First and second gradients against differences in float64, then cpu against numpy."""
        chosen = range(len(self.inputs)) if wrt is None else wrt
        feeds, inputs, values = self.build(np.float64)
        variables = [inputs[i] for i in chosen]
        directions = [
            normal(*x.shape, seed=7 + i).astype(np.float64) for i, x in enumerate(variables)
        ]
        for order in (1, 2):
            loss = weighted_sum(values, seed=order)
            values = gradients_of(values, variables, seed=order)
            for x, direction, found in zip(
                variables, directions, run_reference(feeds, values), strict=True
            ):
                up, down = (
                    run_reference(feeds | {x: feeds[x] + sign * step * direction}, [loss])[0]
                    for sign in (1, -1)
                )
                slope = (up - down) / (2 * step)
                np.testing.assert_allclose((found * direction).sum(), slope, rtol=1e-5, atol=1e-6)
        feeds, inputs, outputs = self.build()
        assert_contexts_agree(
            feeds, [*outputs, *gradients_of(outputs, [inputs[i] for i in chosen])]
        )
