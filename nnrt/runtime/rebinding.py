"""Running a model whose description is written anew for each size of its inputs."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, DType, Shape, as_numbers
from nnrt.base.errors import listing, located, require
from nnrt.base.limits import MOST_PROGRAMS
from nnrt.base.locks import Lock
from nnrt.format import model_pb2 as pb
from nnrt.runtime.bound_network import public_name
from nnrt.runtime.contexts import Context
from nnrt.runtime.executor import GraphExecutor, describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.shortcuts import Outline
from nnrt.runtime.templates import Binding

_MOST_QUESTIONS = 8 * MOST_PROGRAMS


class Runner(Protocol):
    @property
    def inputs(self) -> dict[str, Shape]: ...

    @property
    def outputs(self) -> dict[str, Shape]: ...

    def forward(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]: ...

    def backward(self, gradients: Mapping[str, ArrayLike]) -> dict[str, Array]: ...


class _Bound(NamedTuple):
    binding: Binding
    runner: Runner | None


class RebindingExecutor:
    """Keeps a runner for each of the latest bindings. Several threads may call it at once.

    `make_runner` takes a binding's contents, its batch size and `wrt`.
    """

    def __init__(
        self,
        model: ModelData,
        outputs: Sequence[str],
        ctx: str,
        batch_size: int | None,
        wrt: Sequence[str],
        make_runner: Callable[[ModelData, int | None, Sequence[str]], Runner],
    ) -> None:
        assert model.template
        self._template, self._model, self.ctx = model.template, model, ctx
        self._names, self._wrt, self._make_runner = list(outputs), wrt, make_runner
        self._whole: dict[object, _Bound] = {}
        self._questions: dict[object, _Bound] = {}
        self._lock, self._last = Lock(), threading.local()
        with located(model.label):
            self.inputs = self._template.input_shapes(batch_size)
        self.outputs = self._output_shapes()

    def outline(self) -> Outline:
        return Outline(self.ctx, self.inputs, self.outputs)

    def forward(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        self._last.runner, types = None, self._template.input_types
        with located(self._model.label):
            require(
                inputs.keys() == types.keys(),
                f"expected the inputs {listing(types)}, found {listing(inputs)}",
            )
            arrays = {name: _as_type(inputs[name], name, dtype) for name, dtype in types.items()}
        shapes, answers = {name: array.shape for name, array in arrays.items()}, list[Array]()
        while True:
            binding, runner = self._bound(shapes, answers)
            found = runner.forward({name: arrays[name] for name in runner.inputs}) if runner else {}
            if (question := binding.question) is None:
                break
            answer = (found or arrays)[question.name]
            answers.append(np.array(answer.shape if question.only_shape else answer))
        self._last.runner = runner
        return {
            name: found[name].astype(dtype, copy=False) if name in found else np.empty(shape, dtype)
            for name, (shape, dtype) in binding.outputs.items()
        }

    def backward(self, gradients: Mapping[str, ArrayLike]) -> dict[str, Array]:
        with located(self._model.label):
            require(self._wrt, "backward needs an executor made with wrt=")
            require(
                getattr(self._last, "runner", None),
                "backward must follow forward, in the same thread",
            )
        runner: Runner = self._last.runner
        return runner.backward(gradients)

    def _output_shapes(self) -> dict[str, Shape]:
        if self._template.problem:
            return self._template.declared_shapes(self._names)
        binding, runner = self._bound(self.inputs, [])
        if binding.question:
            return self._template.declared_shapes(self._names)
        shapes = {name: shape for name, (shape, _) in binding.outputs.items()}
        return shapes | (runner.outputs if runner else {})

    def _bound(self, shapes: Mapping[str, Shape], answers: Sequence[Array]) -> _Bound:
        key = (*shapes.values(), *[answer.tobytes() for answer in answers])
        with self._lock.exclusive():
            bound = self._whole.pop(key, None) or self._questions.pop(key, None)
            if bound is None:
                with located(self._model.label):
                    binding = self._template.bind(shapes, answers, self._names)
                wrt = () if binding.question else self._wrt
                model, rows = binding.model, binding.batch_size
                runner = self._make_runner(model, rows, wrt) if model else None
                bound = _Bound(binding, runner)
            is_question = bound.binding.question is not None
            kept = self._questions if is_question else self._whole
            kept[key] = bound  # the most recently used is last
            if len(kept) > (_MOST_QUESTIONS if is_question else MOST_PROGRAMS):
                del kept[next(iter(kept))]
        return bound


def open_executor(
    model: ModelData,
    description: pb.Executor,
    context: Context,
    batch_size: int | None,
    seed: int | None,
) -> GraphExecutor | RebindingExecutor:
    """An executor for forward passes of any model."""
    if not model.template:
        return GraphExecutor(model, description, context, batch_size, (), seed)

    def make_runner(bound: ModelData, rows: int | None, wrt: Sequence[str]) -> GraphExecutor:
        return GraphExecutor(bound, describe_executor(bound, None, None), context, rows, wrt, seed)

    outputs = [public_name(y) for y in description.output_variable]
    return RebindingExecutor(model, outputs, context.name, batch_size, (), make_runner)


def _as_type(data: ArrayLike, name: str, dtype: DType) -> Array:
    """Fractions are cut off, as from any index, but no integer may wrap around."""
    array = as_numbers(data, f"input {name!r}")
    if dtype.kind in "iu" and array.size and not np.can_cast(array.dtype, dtype):
        bounds = np.iinfo(dtype)
        for number in (array.min().item(), array.max().item()):
            require(
                bounds.min <= number <= bounds.max,
                f"input {name!r}: expected numbers that fit its type {dtype}, found {number}",
            )
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)
