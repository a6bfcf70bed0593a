"""The registered functions, and their gradients, as functions in a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnrt.base.arrays import DType, Shape
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import FLOAT32
from nnrt.nnabla.engine.buffers import Buffer
from nnrt.nnabla.engine.templates import Mask
from nnrt.nnabla.engine.terms import Step, Term
from nnrt.nnabla.graph.nodes import Function, Storage
from nnrt.nnabla.graph.operations import FED, Operation, measured, operation
from nnrt.nnabla.random import next_key


class Call(Function):
    """A function that is one template."""

    operation: Operation
    scalars: Sequence[float] = ()
    types: Sequence[DType] | None = None  # of its inputs, unless all are float32
    step: Step | None = None  # its last, if a backward pass may follow
    # The tensors of its last step that a backward pass cannot read from the inputs, by position.
    bygone: Mapping[int, Term] = {}

    def tensors(self, inputs: Sequence[Storage]) -> list[Term]:
        if self.types:
            return [x.term(dtype) for x, dtype in zip(inputs, self.types, strict=True)]
        return [x.data.term(x.shape) for x in inputs]

    def emit(self, tensors: Sequence[Term], outputs: Sequence[Storage]) -> Step:
        step = self._step(tensors)
        for number, y in enumerate(outputs):
            y.data.assign(step.result(number))
        self.step = step if True in self.wanted else None
        return step

    def propagate(
        self, inputs: Sequence[Storage], outputs: Sequence[Storage], wanted: Mask, arriving: Mask
    ) -> None:
        op, step, bygone = self.operation, self.step, self.bygone
        own = op.template
        if spare := len(own.tensors) - len(inputs) + len(own.graph.outputs) - len(outputs):
            wanted += (False,) * (len(own.tensors) - len(inputs))
            arriving += (False,) * (len(own.graph.outputs) - len(outputs))
        template, reached, numbers, results = own.pullback(wanted, arriving)
        terms = [y.grad.term(y.shape) for y, has in zip(outputs, arriving, strict=False) if has]
        for slot, capture in op.captures:
            inputs[slot].data.assign(Step(capture, [terms[0], *self.tensors(inputs)]).result(0))
        if not reached:
            return
        # As in nnabla, inputs and outputs are read as they are now.
        if spare or self.types:
            tensors = self._tensors_again(inputs)
            terms += [tensors[n] for n in numbers]
        else:
            terms += [bygone.get(n) or inputs[n].term() for n in numbers]
        for number in results:
            if number < len(outputs):
                terms.append(outputs[number].term(own.values[number].dtype))
            else:
                step = step or self._step(self._tensors_again(inputs))
                terms.append(step.result(number))
        backward = Step(template, terms, self.scalars)
        for number, position in enumerate(reached):
            inputs[position].grad.add(backward.result(number))

    def release(self) -> None:
        self.step, self.bygone = None, {}

    def _step(self, tensors: Sequence[Term]) -> Step:
        wanted = self.wanted + (False,) * (len(tensors) - len(self.wanted))
        return Step(self.operation.template, tensors, self.scalars, wanted)

    def _tensors_again(self, inputs: Sequence[Storage]) -> list[Term]:
        present = dict(enumerate(self.tensors(inputs))) | dict(self.bygone)
        zeros = (
            (n, Buffer(x.shape).term(x.shape, x.dtype))
            for n, x in enumerate(self.operation.template.tensors)
            if n not in present  # no forward pass has run
        )
        present.update(list(zeros))
        return [present[n] for n in range(len(present))]


class BuiltIn(Call):
    """It keeps `count` outputs, by default all."""

    def __init__(self, name: str, settings: Mapping[str, Any], count: int | None = None) -> None:
        super().__init__(name, settings)
        self._count, self._runs, self._shapes = count, 0, list[Shape]()
        self._definition, self._state = FUNCTIONS[name], list[Storage]()
        self._is_prepared = False
        if name in FED:
            self.scalars = (settings["val"],)
            self._settings = tuple([x for x in settings.items() if x[0] != "val"])
        else:
            self._settings = tuple(settings.items())

    def prepare(self, inputs: Sequence[Storage]) -> Sequence[Shape]:
        shapes, definition, sizes = [x.shape for x in inputs], self._definition, tuple[int, ...]()
        if self._is_prepared and shapes == self._shapes:
            return self.operation.shapes
        self._is_prepared, self._shapes, self.step = True, shapes, None
        if definition.traits.keeps_integers:
            found = (x.data.dtype for x in inputs)
            self.types = [FLOAT32 if x is None or x.kind not in "iu" else x for x in found]
            self._is_prepared = False
        elif definition.uses("measure"):
            arrays = [x.data.read().astype(FLOAT32).reshape(x.shape) for x in inputs]
            sizes, self._is_prepared = measured(self.name, self._settings, arrays), False
        types = tuple(zip(shapes, self.types or [FLOAT32] * len(shapes), strict=True))
        is_half = self.context.backend[0] == "cpu:half"  # a GPU rounds by itself
        self.operation = op = operation(
            self.name, self._settings, types, self._count, sizes, is_half
        )
        if op.state:
            self._state = list(map(Storage, op.state))
            for storage in self._state:
                storage.make_state()
        return op.shapes

    def run(self, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> None:
        op, tensors = self.operation, self.tensors(inputs)
        if not (op.draws or op.writes):
            self.emit(tensors, outputs)
            return
        tensors += (x.term() for x in self._state)
        if op.draws:
            tensors.append(Term.of(next_key(self._runs)))
            self._runs += 1
        step, targets = self.emit(tensors, outputs), [*inputs, *self._state]
        self.bygone = {n: tensors[n] for n in (*op.writes, *range(len(inputs), len(tensors)))}
        for number, slot in enumerate(op.writes, len(op.shapes)):
            targets[slot].data.assign(step.result(number))


class SharedReshape(BuiltIn):
    """Its output is a view of its input's data."""

    def run(self, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> None:
        outputs[0].data = inputs[0].data


class Sink(BuiltIn):
    """Running it is a way to ask for all of its inputs."""

    def run(self, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> None:
        for x in inputs:
            x.data.keep()
        outputs[0].data.fill(0)


class Gradient(Call):
    """It takes the `arriving` gradients of `source`, and then the inputs of that."""

    def __init__(self, source: Call, wanted: Mask, arriving: Mask) -> None:
        super().__init__(f"{source.name}Backward", source.settings)
        self.source, self._masks, self.scalars = source, (wanted, arriving), source.scalars
        self.reached: Sequence[int] = ()  # the input of `source` that each output belongs to

    def prepare(self, inputs: Sequence[Storage]) -> Sequence[Shape]:
        own, (wanted, arriving) = self.source.operation.template, self._masks
        wanted += (False,) * (len(own.tensors) - len(wanted))
        arriving += (False,) * (len(own.graph.outputs) - len(arriving))
        template, self.reached = own.derivative(wanted, arriving)
        shapes = [y.shape for y in template.values[: len(self.reached)]]
        self.operation = Operation(template, shapes, (), (), False, ())
        self.types = self.source.types and [x.dtype for x in template.tensors[: len(inputs)]]
        return shapes

    def run(self, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> None:
        seeds = sum(self._masks[1])
        self.bygone = {seeds + n: term for n, term in self.source.bygone.items()}
        self.emit(self._tensors_again(inputs), outputs)
