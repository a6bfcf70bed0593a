"""The values that a network's form depends on: computed on import, or else asked of the data."""

from collections.abc import Sequence

from nnrt.base.arrays import Array
from nnrt.exchange.onnx_import.tensors import Tensor, ancestry, computed
from nnrt.exchange.onnx_import.weights import Layout
from nnrt.functions import FUNCTIONS

_SMALL = 64  # elements, up to which an integer input is taken for a setting


class UnansweredError(Exception):
    """Translation has stopped at something that only data can tell: a tensor, or its count."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.asker = tensor, ""


class Answers:
    """`given` has the values and counts that data have told, in the order that they are needed."""

    def __init__(self, given: Sequence[Array]) -> None:
        self._given, self._known = iter(given), dict[Tensor, Array]()

    def values(self, x: Tensor) -> Array:
        """The values of `x`. If they come from data, the network is built for each that occur."""
        if x.array is not None:
            return x.array
        steps = ancestry([x])
        if x not in self._known and not all(map(_can_compute, steps)):
            self._known[x] = self.next(x)
        for step in () if x in self._known else steps:
            if step not in self._known:
                self._compute(step)
        return self._known[x]

    def next(self, x: Tensor) -> Array:
        if (answer := next(self._given, None)) is None:
            raise UnansweredError(x)
        return answer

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
            self._known[x] = self.next(x)


def _can_compute(x: Tensor) -> bool:
    """Whether it is better computed here than by a program of its own."""
    if x.call:
        return not FUNCTIONS[x.call.kind].uses("random")
    return x.array is not None or bool(x.weight) or (x.dtype.kind != "f" and x.size <= _SMALL)
