"""Tensors of a network being imported, and the calls of nnabla's functions that connect them.

A call on constants is computed at once, which is how shape arithmetic folds away. A constant may
hold symbolic sizes, as an array of objects.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import NnrtError, require
from nnrt.base.limits import check_memory
from nnrt.base.ordering import depth_first
from nnrt.exchange.onnx_import import size_arithmetic
from nnrt.exchange.onnx_import.weights import Weight
from nnrt.factory.graph import apply_function
from nnrt.functions import FUNCTIONS
from nnrt.functions.registry import Measure
from nnrt.graph.core import BOOL, FLOAT32, Graph, Value, placeholder
from nnrt.graph.evaluation import evaluate
from nnrt.graph.sizes import agree, hints, is_symbolic, larger, substituted, symbols_in

INT64: DType = np.dtype(np.int64)
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
# The function for a number as the second operand, and the one for a number as the first.
_WITH_NUMBER = {
    "Add2": ("AddScalar", "AddScalar"),
    "Mul2": ("MulScalar", "MulScalar"),
    "Sub2": (None, "RSubScalar"),
    "Div2": (None, "RDivScalar"),
    "Pow2": ("PowScalar", "RPowScalar"),
    "Maximum2": ("MaximumScalar", None),
    "Minimum2": ("MinimumScalar", None),
    **{kind: (f"{kind}Scalar", None) for kind in _COMPARISONS},
}


@dataclass(eq=False)
class Call:
    kind: str
    inputs: Sequence[Tensor]
    arguments: Mapping[str, Any]
    types: Sequence[DType]
    outputs: Sequence[Tensor] = ()
    count: int | None = None  # the size that data have given its first output
    guess: int = 1  # what its function takes that size for, where there are no data
    label: str = ""  # of the ONNX node that it stands for


@dataclass(eq=False)
class Tensor:
    """A constant (`array`), a view of a weight, the result of a call, or else an input."""

    shape: Shape
    dtype: DType
    array: Array | None = None
    weight: Weight | None = None
    axes: tuple[int, ...] = ()  # how the weight is transposed before it takes `shape`
    call: Call | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if 0 in self.shape:  # no function can take it, and nothing about it is unknown
            self.array, self.weight, self.call = np.empty(hints(self.shape), self.dtype), None, None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def number(self) -> Any:
        """The value of a constant with one element, else None."""
        is_number = self.array is not None and self.size == 1 and not self.has_sizes
        return self.array.item() if is_number else None  # type: ignore[union-attr]

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def has_sizes(self) -> bool:
        return self.array is not None and self.array.dtype == object

    def made_by(self, kind: str) -> Call | None:
        return self.call if self.call and self.call.kind == kind else None

    def __add__(self, other: Operand) -> Tensor:
        return binary("Add2", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return binary("Sub2", self, other)

    def __rsub__(self, other: float) -> Tensor:
        return binary("Sub2", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return binary("Mul2", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers must divide without a rest."""
        return binary("Div2", self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return binary("Div2", other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return binary("Pow2", self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return binary("Less", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return binary("Greater", self, other)


Operand = Tensor | float


def constant(data: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """With symbolic sizes in `data`, the type must be given."""
    if is_symbolic(data) or getattr(data, "dtype", None) == np.dtype(object):
        data = np.array(data, object)
        if is_symbolic(tuple(data.flat)):
            return Tensor(data.shape, np.dtype(dtype), data)
    array = np.asarray(data, dtype)
    return Tensor(array.shape, array.dtype, array)


def of_weight(weight: Weight) -> Tensor:
    return Tensor(weight.shape, weight.dtype, weight=weight, axes=weight.own_layout.axes)


def apply(kind: str, *inputs: Tensor, dtype: DType | None = None, **arguments: Any) -> Tensor:
    """The first output of a function, which has the first input's type unless `dtype` is given."""
    return call(kind, inputs, arguments, [inputs[0].dtype if dtype is None else dtype])[0]


def call(
    kind: str,
    inputs: Sequence[Tensor],
    arguments: Mapping[str, Any],
    types: Sequence[DType],
    count: int | None = None,
) -> Sequence[Tensor]:
    """One output for each of `types`. `count` is the size that depends on data, if one does."""
    function = FUNCTIONS[kind]
    given = function.with_defaults(arguments)
    made = Call(kind, inputs, given, types, count=count)
    known = (x for x in inputs if not (x.has_sizes or is_symbolic(x.shape)))
    arrays = [x.array for x in known if x.array is not None]
    if len(arrays) == len(inputs) > 0 and function.uses("measure"):
        return [constant(array) for array in computed(made, arrays)]
    slots = [placeholder(x.shape, x.dtype) for x in inputs]

    def measure(count: Value, guess: int) -> int:
        made.guess = guess
        return larger(1, guess) if made.count is None else made.count

    values = _build(made, slots, measure)
    if inputs and not is_symbolic((*given.values(), values[0].shape)) and values[0].size:
        if len(arrays) == len(inputs):
            return [constant(array) for array in computed(made, arrays)]
        if (sizes := _folded_sizes(made)) is not None:
            return [constant(sizes.reshape(values[0].shape), types[0])]
    made.outputs = [Tensor(y.shape, y.dtype, call=made) for y in values]
    return made.outputs


def _folded_sizes(made: Call) -> Array | None:
    """The result of a call on constants with symbolic sizes, if it can be written as such."""
    inputs, kind = made.inputs, made.kind
    inner = inputs[0].call if kind in ("Floor", "Ceil") else None
    if inner and all(x.array is not None for x in inner.inputs):
        return size_arithmetic.rounded(kind, inner.kind, _operands(inner))
    if any(x.array is None or is_symbolic(x.shape) for x in inputs):
        return None
    if kind not in size_arithmetic.MOVES or made.arguments.get("add"):
        return size_arithmetic.computed(kind, _operands(made), made.arguments, made.types[0])
    # The function moves the numbers of the cells instead.
    cells: list[object] = [0]
    arrays, selector = [], FUNCTIONS[kind].traits.selector
    for index, array in enumerate(_operands(made)):
        numbers = np.arange(len(cells), len(cells) + array.size).reshape(array.shape)
        if index == selector:  # the result holds while the same cells are chosen
            choices = tuple(array.flat)
            agree(choices, hints(choices))
            numbers = np.reshape(hints(choices), array.shape).astype(INT64)
        arrays.append(numbers)
        cells += array.ravel().tolist()
    (moved,) = computed(replace(made, inputs=list(map(constant, arrays)), types=[INT64]), arrays)
    return np.array(cells, object)[moved.ravel()]


def _operands(made: Call) -> list[Array]:
    arrays = [np.asarray(x.array) for x in made.inputs]
    return [*arrays, np.array(made.arguments["val"])] if "val" in made.arguments else arrays


def computed(made: Call, arrays: Sequence[Array]) -> list[Array]:
    """The outputs of a call for these inputs. Whatever symbols it has are pinned."""
    pairs = zip(arrays, made.inputs, strict=True)
    arrays = [array.astype(x.dtype, copy=False) for array, x in pairs]
    inputs = [placeholder(array.shape, array.dtype) for array in arrays]
    values = {name: int(x) for name, x in symbols_in(tuple(made.arguments.values())).items()}
    made = replace(made, arguments={n: substituted(x, values) for n, x in made.arguments.items()})

    def measure(count: Value, guess: int) -> int:
        return int(evaluate(Graph(inputs, [count]), arrays)[0].item())

    outputs = _build(made, inputs, measure)
    check_memory(sum(y.size * y.dtype.itemsize for y in outputs))
    return evaluate(Graph(inputs, outputs), arrays)


def _build(made: Call, inputs: Sequence[Value], measure: Measure) -> Sequence[Value]:
    given = {**made.arguments, "measure": measure}
    return apply_function(made.kind, inputs, given, made.types).outputs


def ancestry(roots: Iterable[Tensor]) -> list[Tensor]:
    """`roots` and all that they depend on, each after its inputs."""
    return list(depth_first(roots, lambda x: x.call.inputs if x.call else ()))


def reshape(x: Tensor, shape: Iterable[int]) -> Tensor:
    """One size may be -1, for whatever is left."""
    given = shape = tuple(size if is_symbolic(size) else int(size) for size in shape)
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) != 0:
        shape = tuple(x.size // rest if size == -1 else size for size in shape)
    require(
        min(hints(shape), default=0) >= 0 and agree(math.prod(shape), x.size),
        f"cannot reshape {x.shape} to {given}",
    )
    if shape == x.shape:
        return x
    if x.is_empty and 0 in shape:
        return Tensor(shape, x.dtype)
    if x.array is not None:
        return constant(x.array.reshape(shape), x.dtype)
    if x.weight:
        return Tensor(tuple(map(int, shape)), x.dtype, weight=x.weight, axes=x.axes)
    return apply("Reshape", x, shape=shape)


def with_rank(x: Tensor, rank: int) -> Tensor:
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def alike(*operands: Operand) -> list[Tensor]:
    """Numbers take the type of the tensors beside them, which must all have the same."""
    types = {x.dtype for x in operands if isinstance(x, Tensor)}
    if len(types) != 1:
        raise NnrtError(f"expected inputs of one type, found {sorted(map(str, types))}")
    (dtype,) = types
    return [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]


def binary(kind: str, first: Operand, second: Operand, **arguments: Any) -> Tensor:
    """An elementwise function of two operands, which broadcast as NumPy's do."""
    a, b = alike(first, second)
    rank, dtype = max(a.ndim, b.ndim), BOOL if kind in _COMPARISONS else a.dtype
    if a.dtype == FLOAT32 and kind in _WITH_NUMBER:
        for x, other, scalar in zip((a, b), (b, a), _WITH_NUMBER[kind], strict=True):
            if scalar and other.number is not None and math.isfinite(other.number):
                return apply(scalar, with_rank(x, rank), dtype=dtype, val=other.number)
    return apply(kind, with_rank(a, rank), with_rank(b, rank), dtype=dtype, **arguments)
