"""Writing a lowered graph's nodes as ONNX operators."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.helper import np_dtype_to_tensor_dtype

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import NnrtError
from nnrt.exchange.onnx_export.draft import Draft, Operand, Port, Step, first_opset, has_attributes
from nnrt.exchange.onnx_export.elimination import MAX_ORDER
from nnrt.exchange.onnx_export.operators import INT64, VIEWS, Named, Operator, Stored, is_fixed
from nnrt.exchange.onnx_export.rewrites import lowered
from nnrt.exchange.onnx_export.translation import Translation
from nnrt.graph.core import BOOL, Constant, Node, Origin, SizeValue, Value
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.distributions import Choose, Draw
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.indices import Arange
from nnrt.graph.linear_algebra import Cholesky, Determinant, Inverse
from nnrt.graph.reductions import Reduce
from nnrt.graph.sizes import Condition, Factor, Size, assumptions_of, is_symbolic, larger, name_of
from nnrt.graph.spans import span
from nnrt.graph.views import Broadcast, Place, Reshape, Slice, Transpose

_OPERATORS = {"//": "Div", "min": "Min", "max": "Max"}
_RELATIONS = {"==": "Equal", "!=": "Equal", "<=": "LessOrEqual"}
# The others are their own names, capitalized.
_ELEMENTWISE = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
    "rint": "Round",
    "less_equal": "LessOrEqual",
    "xor": "BitwiseXor",
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_BEFORE_THE_START = np.iinfo(INT64).min


class SizeWriter:
    """Each size is a vector of one int64. `inputs` has the shapes of the draft's input tensors."""

    def __init__(self, draft: Draft, inputs: Mapping[str, Shape]) -> None:
        self._draft, self._inputs = draft, inputs
        self._written: dict[object, Operand] = {}

    def vector(self, sizes: Iterable[int]) -> Operand:
        if not is_symbolic(sizes := tuple(sizes)):
            return np.array(sizes, INT64)
        parts = list(map(self._size, sizes))
        return self._add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def guarded(self, tensor: Operand, condition: Condition) -> str:
        """`tensor`, unless the sizes break the condition. Then a node of that name fails."""
        holds = self._add(_RELATIONS[condition.relation], *map(self._size, condition[:3:2]))
        fails = holds if condition.relation == "!=" else self._add("Not", holds)
        index = self._add("Cast", fails, to=onnx.TensorProto.INT64)
        step = self._draft.add(f"needs {condition}", "Gather", [np.zeros(1, INT64), index], {})
        shape = self._add("Add", self._add("Shape", tensor), *step.outputs)
        return self._add("Reshape", tensor, shape)

    def _size(self, size: Any) -> Operand:
        if not isinstance(size, Size):
            return np.array([size], INT64)
        if size not in self._written:
            terms = (self._term(factors, n) for factors, n in size.terms.items())
            self._written[size] = self._joined("Add", terms)
        return self._written[size]

    def _term(self, factors: Sequence[Factor], coefficient: int) -> Operand:
        operands = list(map(self._factor, factors))
        if coefficient != 1 or not factors:
            operands.append(self._size(coefficient))
        return self._joined("Mul", operands)

    def _factor(self, factor: Factor) -> Operand:
        if factor in self._written:
            return self._written[factor]
        if factor.kind == "symbol":
            name, shape = next(item for item in self._inputs.items() if factor.size() in item[1])
            axis = self._size(shape.index(factor.size()))
            result = self._add("Gather", self._add("Shape", name), axis)
        else:
            a, b = map(self._size, factor.operands)
            if factor.kind == "//" and larger(factor.operands[0], 0) != factor.operands[0]:
                a = self._add("Sub", a, self._add("Mod", a, b))  # Div rounds toward zero
            result = self._add(_OPERATORS[factor.kind], a, b)
        return self._written.setdefault(factor, result)

    def _joined(self, kind: str, operands: Iterable[Operand]) -> Operand:
        return functools.reduce(functools.partial(self._add, kind), operands)

    def _add(self, kind: str, *inputs: Operand, **attributes: int) -> str:
        return self._draft.add("size", kind, inputs, attributes).outputs[0]


def _axes(shape: Shape, names: Sequence[str] = ()) -> list[int | str | None]:
    """A free axis keeps the name that the model had for it."""
    pairs = zip(shape, names or [""] * len(shape), strict=True)
    return [name or name_of(n) or str(n) if is_symbolic(n) else n for n, name in pairs]


class Emission:
    """`draft` is whole only if there are no `refusals`."""

    def __init__(self, translation: Translation) -> None:
        graph = lowered(translation.graph, translation.opset)
        self.draft = draft = Draft(translation.opset)
        self.refusals = dict(translation.refusals)
        self._origin = Origin("", "")
        self._needs: dict[Origin, int] = {}  # the opsets that would do, where this one does not
        self._tensors: dict[Value, str] = {}
        self._arrays: dict[Value, tuple[Array, str | None]] = {}  # with the parameter's name
        self._makers: dict[str, Step] = {}  # of the tensors that have no lasting name yet
        self._renamed: dict[str, str] = {}

        # The model's own names are taken first, the public ones before all others.
        for name, value in translation.inputs.items():
            draft.input_tensors[name] = self._tensors[value] = draft.fresh(name)
            draft.inputs[self._tensors[value]] = Port(value.dtype, _axes(value.shape))
        shapes = {self._tensors[x]: x.shape for x in translation.inputs.values()}
        self._sizes = SizeWriter(draft, shapes)
        draft.output_tensors = {name: draft.fresh(name) for name in translation.outputs}
        marked = (node.op.name for node in graph.nodes if isinstance(node.op, Stored | Named))
        self._reserved = {name: draft.fresh(name) for name in dict.fromkeys(marked)}

        owners = assumptions_of(tuple(shapes.values()))
        for node in graph.nodes:
            self._origin = node.origin or self._origin
            for owner in owners:
                owner.place = str(self._origin)
            try:
                self._emit(node)
            except NnrtError as error:
                self.refusals.setdefault(self._origin, str(error))
                self._tensors.update((y, "refused") for y in node.outputs)
        for origin, needed in self._needs.items():
            self.refusals.setdefault(origin, f"it needs opset {needed} or later")
        for condition in [x for owner in owners for x in owner.conditions.values()]:
            first = graph.outputs[0]
            self._tensors[first] = self._sizes.guarded(self._operand(first), condition)
        for (name, variable), value in zip(translation.outputs.items(), graph.outputs, strict=True):
            axes = _axes(value.shape, variable.axis_names)
            axes = [None] * value.ndim if variable.name in translation.unsized else axes
            self._publish(value, draft.output_tensors[name], Port(value.dtype, axes))
        self._apply_names()

    def _publish(self, value: Value, name: str, port: Port) -> None:
        self._origin, tensor = Origin(name, "Identity"), self._operand(value)
        if (
            not isinstance(tensor, str)
            or tensor in self.draft.inputs | self.draft.initializers
            or self._renamed.get(tensor) in self.draft.outputs
        ):
            tensor = self._add("Identity", tensor)
        self._renamed[tensor], self.draft.outputs[name] = name, port

    def _apply_names(self) -> None:
        def final(tensor: str) -> str:
            return self._renamed.get(tensor, tensor)

        for step in self.draft.steps:
            step.inputs = [final(x) if isinstance(x, str) else x for x in step.inputs]
            step.outputs = list(map(final, step.outputs))
        variables = self.draft.variable_tensors
        variables.update({name: final(tensor) for name, tensor in variables.items()})

    def _claim(self, name: str) -> str:
        """A parameter that is needed in two forms can lend its name to only one."""
        return self._reserved.pop(name) if name in self._reserved else self.draft.fresh(name)

    def _operand(self, value: Value) -> Operand:
        if value not in self._tensors:
            array, name = self._arrays[value]
            if name is None:
                return array
            self._tensors[value] = self._claim(name)
            self.draft.initializers[self._tensors[value]] = array
        return self._tensors[value]

    def _step(
        self, kind: str, inputs: Sequence[Operand], attributes: Mapping[str, Any], count: int = 1
    ) -> list[str]:
        if "axes" in attributes and not has_attributes(kind, frozenset(["axes"]), self.draft.opset):
            attributes = dict(attributes)  # reductions took them as an input one by one
            inputs = [*inputs, self._sizes.vector(attributes.pop("axes"))]
        if (opset := first_opset(kind, frozenset(attributes), self.draft.opset)) > self.draft.opset:
            self._needs[self._origin] = max(opset, self._needs.get(self._origin, 0))
        step = self.draft.add(self._origin.name, kind, inputs, attributes, count)
        self._makers.update((tensor, step) for tensor in step.outputs)
        return step.outputs

    def _add(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self._step(kind, inputs, attributes)[0]

    def _cast(self, x: Operand, dtype: DType) -> str:
        return self._add("Cast", x, to=np_dtype_to_tensor_dtype(dtype))

    def _emit(self, node: Node) -> None:
        if known := self._folded(node):
            self._arrays[node.output] = known
            return
        op, inputs = node.op, list(map(self._operand, node.inputs))
        if isinstance(op, Operator):
            given = iter(inputs)
            inputs = [next(given) if present else "" for present in op.present]
            while isinstance(inputs[-1], str) and not inputs[-1]:
                inputs.pop()
            tensors = self._step(op.type, inputs, op.attributes, len(node.outputs))
            self._tensors.update(zip(node.outputs, tensors, strict=True))
        elif isinstance(op, Named):
            self._tensors[node.output] = self._name(op.name, inputs[0])
        else:
            self._tensors[node.output] = self._primitive(node, inputs)

    def _folded(self, node: Node) -> tuple[Array, str | None] | None:
        """Weights are rearranged here, so that operators get them straight from initializers."""
        op = node.op
        if isinstance(op, Stored | Constant):
            return op.evaluate(), op.name if isinstance(op, Stored) else None
        if (
            isinstance(op, (*VIEWS, Named, Place))
            and is_fixed(node.output)
            and all(x in self._arrays for x in node.inputs)
        ):
            arrays, names = zip(*(self._arrays[x] for x in node.inputs), strict=True)
            name = next((name for name in names if name is not None), None)
            if name is not None or not isinstance(op, Place):
                return op.run(arrays)[0], name
        return None

    def _name(self, variable: str, x: Operand) -> str:
        if not isinstance(x, str) or x not in self._makers:
            x = self._add("Identity", x)
        self._makers.pop(x).name = self._origin.name
        self._renamed[x] = self._claim(variable)
        self.draft.variable_tensors[variable] = x
        return x

    def _primitive(self, node: Node, inputs: Sequence[Operand]) -> str:
        y = node.output
        match node.op:
            case Elementwise(name, _):
                return self._elementwise(name, y.dtype, inputs)
            case Reshape(shape):
                if sum(map(is_symbolic, shape)) == 1:
                    shape = tuple(-1 if is_symbolic(size) else size for size in shape)
                # A length of 0, as of a cache that is still empty, must not mean the input's.
                zeros = {"allowzero": 1} if is_symbolic(shape) and self.draft.opset >= 14 else {}
                return self._add("Reshape", *inputs, self._sizes.vector(shape), **zeros)
            case SizeValue(size, dtype):
                return self._cast(self._add("Squeeze", self._sizes.vector([size])), dtype)
            case Transpose(axes):
                return self._add("Transpose", *inputs, perm=axes)
            case Broadcast(shape):
                had = node.inputs[0].shape or (1,) * len(shape)
                stretched = (1 if m == n else n for m, n in zip(had, shape, strict=True))
                return self._add("Expand", *inputs, self._sizes.vector(stretched))
            case Slice(region):
                cut = {i: r for i, r in enumerate(region) if r != span(0, node.inputs[0].shape[i])}
                starts, steps = [r.start for r in cut.values()], [r.step for r in cut.values()]
                stops = [r.stop if r.stop >= 0 else _BEFORE_THE_START for r in cut.values()]
                bounds = map(self._sizes.vector, (starts, stops, cut, steps))
                return self._add("Slice", *inputs, *bounds)
            case Place(shape, (region,), fill):
                after = [size - r.stop for size, r in zip(shape, region, strict=True)]
                widths = self._sizes.vector([*(r.start for r in region), *after])
                return self._add("Pad", *inputs, widths, np.array(fill, y.dtype))
            case Place() as place:
                return self._add("Concat", *inputs, axis=place.joined_axis())
            case Reduce(kind, axes):
                return self._add(f"Reduce{kind.title()}", *inputs, axes=axes)
            case Cumulative("sum", axis, reverse):
                return self._add("CumSum", *inputs, np.array(axis, INT64), reverse=reverse)
            case Arange(count, dtype):
                end = self._add("Squeeze", self._sizes.vector([count]))
                cells = self._add("Range", np.zeros((), INT64), end, np.ones((), INT64))
                return self._cast(cells, dtype)
            case Determinant(logarithm=False):
                return self._add("Det", *inputs)
            case Determinant() | Inverse() | Cholesky():
                raise NnrtError(f"ONNX has no such operator; nnrt writes one to order {MAX_ORDER}")
            case Draw() | Choose():
                raise NnrtError("ONNX cannot draw from this distribution")
        raise NnrtError("ONNX has no such operator")

    def _elementwise(self, name: str, dtype: DType, inputs: Sequence[Operand]) -> str:
        if name == "cast":
            return self._cast(inputs[0], dtype)
        if name == "fmod":
            return self._add("Mod", *inputs, fmod=1)
        if name.startswith("shift_"):
            return self._add("BitShift", *inputs, direction=name.removeprefix("shift_").upper())
        if name == "xor" and dtype == BOOL:
            return self._add("Xor", *inputs)
        return self._add(_ELEMENTWISE.get(name, name.title()), *inputs)
