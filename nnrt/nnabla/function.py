"""Functions that are written in Python."""

from collections.abc import Sequence
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.context import Context, get_current_context
from nnrt.nnabla.engine.templates import Mask
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.graph import linking
from nnrt.nnabla.graph.nodes import Function as Function
from nnrt.nnabla.graph.nodes import Info as Info
from nnrt.nnabla.graph.nodes import Node, Storage


class PythonFunction:
    """Derive from it, with `name`, `min_outputs` and the three methods that end in `_impl`.

    Work on `NdArray`s inside them is compiled along with the rest of the step.
    """

    def __init__(self, ctx: Context | None = None) -> None:
        self.ctx = ctx or get_current_context()

    def __call__(self, *inputs: Any, outputs: Sequence[Any] | None = None) -> Any:
        results = linking.apply(_PythonCall(self), inputs, outputs)
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def name(self) -> str:
        return type(self).__name__

    def min_outputs(self) -> int:
        raise NotImplementedError(f"{self.name} must define min_outputs")

    def setup_impl(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        """Give each output its shape, with `reset_shape`."""
        raise NotImplementedError(f"{self.name} must define setup_impl")

    def forward_impl(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        raise NotImplementedError(f"{self.name} must define forward_impl")

    def backward_impl(
        self,
        inputs: list[Variable],
        outputs: list[Variable],
        propagate_down: list[bool],
        accum: list[bool],
    ) -> None:
        raise NotImplementedError(f"{self.name} must define backward_impl")

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return True

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        return True


class _PythonCall(Function):
    def __init__(self, own: PythonFunction) -> None:
        super().__init__(own.name, {})
        self._own, self._inputs, self._outputs = own, list[Shape](), list[Shape]()

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(getattr(self._own, "args", {}))

    def prepare(self, inputs: Sequence[Storage]) -> Sequence[Shape]:
        if (shapes := [x.shape for x in inputs]) != self._inputs or not self._outputs:
            outputs = [Variable() for _ in range(self._own.min_outputs())]
            self._own.setup_impl(_variables(inputs, self.wanted), outputs)
            self._inputs, self._outputs = shapes, [y.shape for y in outputs]
        return self._outputs

    def run(self, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> None:
        for y in outputs:
            if y.data.is_cleared:
                y.data.fill(0)
        self._own.forward_impl(_variables(inputs, self.wanted), _variables(outputs))

    def propagate(
        self, inputs: Sequence[Storage], outputs: Sequence[Storage], wanted: Mask, arriving: Mask
    ) -> None:
        for y, has_gradient in zip(outputs, arriving, strict=True):
            if not has_gradient:
                y.grad.fill(0)
        once = (inputs.count(x) == 1 for x in inputs)
        accum = [not (alone and x.grad.is_zero) for x, alone in zip(inputs, once, strict=True)]
        self._own.backward_impl(_variables(inputs, wanted), _variables(outputs), [*wanted], accum)


def _variables(storages: Sequence[Storage], wanted: Mask = ()) -> list[Variable]:
    needs = dict(enumerate(wanted))
    return [Variable._of(Node(x, need_grad=needs.get(n))) for n, x in enumerate(storages)]


__getattr__ = missing_names(__name__)
