"""The values that a network's form depends on: computed on import, or else measured in a run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.base.ordering import depth_first
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import Call, Tensor, ancestry, computed, constant
from nnrt.exchange.onnx_import.weights import Layout
from nnrt.factory.measuring import Measurer, UnmeasuredError
from nnrt.functions import FUNCTIONS
from nnrt.functions.registry import InternalType

_SMALL = 64  # elements, up to which an integer input is taken for a setting
_MOST_CELLS = 2**16  # of a tensor whose values decide a network's form


class Question(NamedTuple):
    """A tensor whose values, or else the count of whose function, give `symbols` theirs."""

    tensor: Tensor
    symbols: list[str]
    is_count: bool


class Answers:
    """With no `measurer` there are no data, and the first question ends the translation."""

    def __init__(self, measurer: Measurer | None, keeps_loops: bool = False) -> None:
        self.has_data, self.keeps_loops = measurer is not None, keeps_loops
        self.has_loops = False  # whether it has met one that is worth keeping
        self.slots: set[Tensor] = set()  # of the loops whose bodies are being translated
        self._measurer, self._known = measurer, dict[Tensor, Array]()
        self.questions: list[Question] = []
        self._numbers, self._counted = dict[object, int](), dict[int, Sequence[Tensor]]()

    def varies(self, x: Tensor) -> bool:
        """Whether it changes with the turn of a loop."""
        return bool(self.slots) and not self.slots.isdisjoint(ancestry([x]))

    def values(self, x: Tensor, are_sizes: bool) -> Array:
        """The values of `x`. If they `are_sizes`, whole numbers that come from data are symbols."""
        if x.array is not None:
            return x.array
        support(not self.varies(x), "a form that changes from turn to turn")
        steps = ancestry([x])
        is_size = are_sizes and x.dtype.kind in "iu" and any(map(_is_input, steps))
        if x not in self._known and (is_size or not all(map(_can_compute, steps))):
            self._known[x] = self._ask(x, are_sizes)
        for step in () if x in self._known else steps:
            if step not in self._known:
                self._compute(step)
        return self._known[x]

    def counted(self, x: Tensor, build: Callable[[int], Sequence[Tensor]]) -> Sequence[Tensor]:
        """The outputs of the function that has made `x`, at the size that data give it."""
        assert x.call
        support(not self.varies(x), "a size that changes from turn to turn")
        if (number := self._number(x)) in self._counted:  # exporters repeat a mask's NonZero
            return self._counted[number]
        self.questions.append(Question(x, [name := f"answer {len(self.questions)}"], True))
        if not self._measurer:
            raise UnmeasuredError
        outputs = build(self._measurer.count(name, x.call.guess))
        if outputs[0].call:  # an empty one is a constant, and `x` is then written only to be asked
            self.questions[-1] = Question(outputs[0], [name], True)
        else:
            x.call.count = 0
        return self._counted.setdefault(number, outputs)

    def _number(self, x: Tensor) -> int:
        """The same for tensors that the same functions make from the same values."""
        numbers = self._numbers
        for y in depth_first([x], lambda y: y.call.inputs if y.call and y not in numbers else ()):
            if y in numbers:
                continue
            recipe: object = y
            if y.call and _is_pure(y.call):
                inputs, position = (
                    [numbers[each] for each in y.call.inputs],
                    y.call.outputs.index(y),
                )
                recipe = repr((y.call.kind, y.call.arguments, inputs, position, y.shape, y.dtype))
            elif y.array is not None and y.array.size <= _SMALL:
                recipe = repr((y.array.tolist(), y.shape, y.dtype))
            numbers[y] = numbers.setdefault(recipe, len(numbers))
        return numbers[x]

    def _ask(self, x: Tensor, are_sizes: bool) -> Array:
        require(
            x.size <= _MOST_CELLS, f"its form depends on the data in a tensor of shape {x.shape}"
        )
        names = [f"answer {len(self.questions)}.{cell}" for cell in range(x.size)]
        self.questions.append(Question(x, names, False))
        if not self._measurer:
            raise UnmeasuredError
        cells = self._measurer.cells(names, x.dtype, are_sizes).reshape(x.shape)
        return constant(cells, x.dtype).array  # type: ignore[return-value]

    def _compute(self, x: Tensor) -> None:
        if x.array is not None:
            self._known[x] = x.array
        elif x.weight:
            x.weight.is_setting = True
            self._known[x] = x.weight.values(Layout(x.axes, x.shape)).astype(x.dtype)
        elif x.call:
            results = computed(x.call, [self._known[each] for each in x.call.inputs])
            self._known.update(zip(x.call.outputs, results, strict=True))
        else:
            self._known[x] = self._ask(x, are_sizes=False)


def _is_pure(made: Call) -> bool:
    """Whether its inputs and arguments alone give its results."""
    return not (isinstance(made.kind, InternalType) or FUNCTIONS[made.kind].uses("random"))


def _is_input(x: Tensor) -> bool:
    return x.array is None and not x.weight and not x.call


def _can_compute(x: Tensor) -> bool:
    """Whether it is better computed here than by a program of its own."""
    if x.call:
        return _is_pure(x.call)
    return not _is_input(x) or (x.dtype.kind != "f" and x.size <= _SMALL)
