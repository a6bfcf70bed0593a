"""Comparing a context with `numpy`, and finding the first function in which they part."""

import math
from typing import Literal, NamedTuple, Unpack

import numpy as np

from nnrt.backends.numpy.program import NumpyBackend
from nnrt.base.arrays import Array
from nnrt.base.errors import located, require
from nnrt.compiler.program import Backend, Computation
from nnrt.exchange.reading import described
from nnrt.factory.graph import Call
from nnrt.graph.autodiff import gradients
from nnrt.graph.core import Value
from nnrt.graph.random import Keys, RandomStream
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.bound_network import BoundNetwork, random_inputs
from nnrt.runtime.contexts import Context
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.routine import Draw, Routine
from nnrt.tasks.options import Invocation, ModelLike, Running

Direction = Literal["forward", "backward"]

# Gradients get more room: a value that rounds to the other side of a ReLU changes them by a step.
TOLERANCES: dict[str, dict[Direction, float]] = {
    "float32": {"forward": 1e-3, "backward": 2e-2},
    "tf32": {"forward": 2e-2, "backward": 2e-1},
    "bf16": {"forward": 5e-2, "backward": 2e-1},
    "half": {"forward": 2e-2, "backward": 2e-1},
}
_NEGLIGIBLE = 1e-3  # of the largest gradient; a bias before batch normalization has only noise


class Difference(NamedTuple):
    function: str
    type: str
    variable: str  # the output that differs or, backward, the input whose gradient does
    error: float


class Comparison(NamedTuple):
    direction: Direction
    arrays: int
    error: float  # the largest, as a share of the reference's root mean square
    tolerance: float
    first: Difference | None  # None too if the functions differ only when they are fused
    agrees: bool


class CheckResult(NamedTuple):
    context: str
    executor: str
    forward: Comparison
    backward: Comparison


def check(
    model: ModelLike,
    *,
    executor: str | None = None,
    network: str | None = None,
    **options: Unpack[Running],
) -> CheckResult:
    """Compare a context with `numpy` on seeded random data, forward and backward."""
    task = Invocation(model, options, Running)
    data = described(task.read(to_change=True))
    job, context = describe_executor(data, executor, network), task.context(data)
    compare = _Comparer(task, data, job, context).compare
    return CheckResult(context.name, job.name, compare("forward"), compare("backward"))


class _Probe(NamedTuple):
    call: Call
    variable: str
    value: Value


class _Comparer:
    """Runs an executor on seeded random data. It changes no parameter that the model stores."""

    def __init__(
        self, task: Invocation, model: ModelData, job: ExecutorSpec, context: Context
    ) -> None:
        self._model, self._context, self._draw = model, context, Draw(Keys(task.seed), 0)
        self._outputs = job.roots
        with located(model.label):
            require(self._outputs, f"executor {job.name!r} has no output")
            self._bound = bound = BoundNetwork(model, job, self._outputs, task.batch_size)
            bound.require_stored(model.parameters)
            bound.initialize(model.parameters, task.seed)
        self._data = random_inputs(bound.inputs, task.seed)

    def compare(self, direction: Direction) -> Comparison:
        """First as it really runs. Only on a difference is every function's result kept."""
        tolerance = TOLERANCES[self._context.precision][direction]
        with located(self._model.label):
            errors = [each.error for each in self._differences(direction, everywhere=False)]
            error, first = max(errors, default=0.0), None
            if error > tolerance:
                found = self._differences(direction, everywhere=True)
                first = next((each for each in found if each.error > tolerance), None)
        return Comparison(direction, len(errors), error, tolerance, first, error <= tolerance)

    def _differences(self, direction: Direction, everywhere: bool) -> list[Difference]:
        probes: list[_Probe] = []

        def define(bound: BoundNetwork) -> Computation:
            choose = self._results if direction == "forward" else self._gradients
            probes[:] = choose(bound, everywhere)
            return Computation([], [probe.value for probe in probes])

        def run(backend: Backend) -> list[Array]:
            routine = Routine(
                self._bound,
                define,
                self._model.parameters,
                backend,
                is_exact=not self._bound.is_plain,
            )
            for _ in range(1 if isinstance(backend, NumpyBackend) else 2):  # a GPU then replays
                results = routine.run(self._data, self._draw)
            return results

        expected = run(NumpyBackend())
        if not expected:
            return []
        floor = _NEGLIGIBLE * max(map(_magnitude, expected)) if direction == "backward" else 0
        found = run(self._context.backend)
        errors = [_error(*pair, floor) for pair in zip(found, expected, strict=True)]
        return [
            Difference(call.function.name, call.function.type, variable, error)
            for (call, variable, _), error in zip(probes, errors, strict=True)
        ]

    def _results(self, bound: BoundNetwork, everywhere: bool) -> list[_Probe]:
        return [
            _Probe(call, name, value)
            for call in bound.graph.calls
            for name, value in zip(call.function.outputs, call.outputs, strict=False)
            if everywhere or name in self._outputs
        ]

    def _gradients(self, bound: BoundNetwork, everywhere: bool) -> list[_Probe]:
        """In the order of the backward pass. A gradient is whole at its variable's first user."""
        graph, inputs = bound.graph, dict[Value, _Probe]()
        for call in graph.calls:
            for name, value in zip(call.function.inputs, call.inputs, strict=False):
                if everywhere or name in graph.sources:
                    inputs.setdefault(value, _Probe(call, name, value))
        outputs = {name: graph.value(name) for name in self._outputs}
        seeds = [
            (y, RandomStream(graph.key, name).uniform(y.shape, y.dtype) - 0.5)
            for name, y in outputs.items()
            if y.dtype.kind == "f"
        ]
        found = zip(inputs.values(), gradients(seeds, list(inputs)), strict=True)
        return [probe._replace(value=g) for probe, g in found if g is not None][::-1]


def _magnitude(x: Array) -> float:
    finite = np.asarray(x, np.float64)[np.isfinite(x)]
    return math.sqrt(np.square(finite).mean()) if finite.size else 0.0


def _error(found: Array, expected: Array, floor: float) -> float:
    """Infinite unless the shapes, the NaNs and the infinities are the same."""
    if found.shape != expected.shape:
        return math.inf
    finite = np.isfinite(found) & np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    distance = _magnitude(found[finite].astype(np.float64) - expected[finite])
    return distance / (max(_magnitude(expected), floor) or 1)
