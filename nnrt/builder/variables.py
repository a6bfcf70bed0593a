"""Variables, and the calls that connect them. They belong to no builder and to no batch size."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnrt.base.arrays import Array, DType, Shape, working_type
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.ordering import depth_first
from nnrt.factory.graph import apply_function
from nnrt.factory.shape_arguments import resolve_shape, with_batch
from nnrt.functions import FUNCTIONS
from nnrt.functions.defaults import Derived
from nnrt.functions.shapes import OPEN
from nnrt.graph.core import FLOAT32, Value, placeholder
from nnrt.graph.sizes import Condition, Size, assumptions_of, hint_of, is_symbolic, large_symbol
from nnrt.graph.views import Reshape
from nnrt.network.network import Initializer

# A number that cuts the batch axis, as in `x[:4]`, is taken to lie within it.
BATCH = large_symbol("batch", least=2**14)

Operand: TypeAlias = "Variable | ArrayLike"
_Index: TypeAlias = int | slice | EllipsisType | None


class _BatchMark(int):
    """The -1 in a variable's shape. As a number, it would give wrong results with no sign of it."""

    def refuse(self, *_: object) -> NoReturn:
        raise NnrtError(
            "the -1 in a shape only marks the batch size, and is no number to compute with; "
            "F.mean divides by the batch size"
        )

    __float__ = __add__ = __radd__ = __sub__ = __rsub__ = refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = refuse

    def __mul__(self, other: Any) -> Any:
        """A multiple is a mark too, as in `x.reshape(rows * steps, 8)`."""
        is_size = isinstance(other, int | np.integer | Size) and hint_of(other) > 0
        return _BatchMark(int(self) * hint_of(other)) if is_size else self.refuse()

    __rmul__ = __mul__


@dataclass(frozen=True, eq=False)
class Source:
    """An input, a generator or a parameter. One without a `name` is numbered after its `stem`."""

    kind: str
    name: str | None
    stem: str = ""
    initializer: Initializer = field(default_factory=Initializer)
    values: Array | None = None
    trainable: bool = False
    exact: bytes | None = None  # of a constant that float32 does not hold
    inputs: ClassVar[Sequence[Variable]] = ()


@dataclass(eq=False)
class Call:
    kind: str
    inputs: Sequence[Variable]
    arguments: Mapping[str, Any]
    outputs: Sequence[Variable] = ()
    # What changes outside training: other arguments or, if None, that the call is left out.
    at_inference: Mapping[str, Any] | None = field(default_factory=dict)
    types: Sequence[DType] = ()  # of its outputs, if it is from a network with types
    conditions: Sequence[Condition] = ()
    is_exact: bool = False  # whether its arguments are right only for its inputs' present shapes


class Variable:
    """A tensor of a network that is being written. Its operators do what NumPy's do.

    A comparison gives 1 or 0, and `& | ^ ~` combine such masks.
    """

    __array_ufunc__ = None  # so that `np.float32(2) * x` comes to `__rmul__`

    def __init__(self, origin: Source | Call, value: Value, dtype: DType | None = None) -> None:
        self._origin, self._value = origin, value
        self._name: str | None = None
        self._dtype = value.dtype if dtype is None else dtype  # to callers, it may be float16

    @property
    def shape(self) -> Shape:
        """-1 marks an axis that follows the batch size. One from `free_axis` is symbolic."""
        return tuple(_BatchMark(n) if n == -1 else n for n in marked(self._value.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def named(self, name: str) -> Variable:
        """This variable under a name of your choice, by which an executor can return it."""
        types = [self._dtype] * (self._dtype != FLOAT32)
        (result,) = call("Identity", [self], {}, types=types).outputs
        result._name = name
        return result

    def reshape(self, *sizes: int | Sequence[int]) -> Variable:
        """One -1 takes what is left. Of two, the first is the batch size."""
        shape = _integers(sizes)
        result = apply("Reshape", self, shape=shape)
        if result.shape[:1] == (-1,) and result._value.shape[0] != BATCH:
            # nnabla reads a leading -1 as the batch size itself, never as a multiple of it.
            spare = apply("Reshape", self, shape=(1, *result.shape))
            return apply("Sum", spare, axes=(0,), keep_dims=False)
        return result

    def transpose(self, *order: int | Sequence[int]) -> Variable:
        """With no `order`, the axes are reversed."""
        axes = _integers(order) or tuple(range(self.ndim))[::-1]
        require(
            all(-self.ndim <= axis < self.ndim for axis in axes),
            f"expected axes of shape {self.shape}, found {axes}",
        )
        return apply("Transpose", self, axes=tuple(axis % self.ndim for axis in axes))

    @property
    def T(self) -> Variable:  # noqa: N802 - as NumPy spells it
        return self.transpose()

    def __repr__(self) -> str:
        return f"<Variable {self.shape} from {self._origin.kind}>"

    def __bool__(self) -> bool:
        raise TypeError("a variable has no truth value while the network is written; use F.where")

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> Variable:
        items = [_as_index(item) for item in (index if isinstance(index, tuple) else [index])]
        at = items.index(...) if ... in items else len(items)
        named = sum(item is not None and item is not ... for item in items)
        items[at : at + 1] = [slice(None)] * (self.ndim - named)
        require(named <= self.ndim and ... not in items, f"too many indices for shape {self.shape}")
        bounds = []
        for item, size in zip((x for x in items if x is not None), self.shape, strict=True):
            if isinstance(item, slice):
                limits = item.start, item.stop, item.step
                bounds.append([OPEN if n is None else _integers([n])[0] for n in limits])
            elif isinstance(item, int):
                if size != -1 and not -size <= item < size:
                    raise IndexError(f"index {item} is outside an axis of size {size}")
                bounds.append([item, item + 1 or OPEN, 1])
        part = self
        if bounds:
            start, stop, step = zip(*bounds, strict=True)
            part = apply("Slice", self, start=start, stop=stop, step=step)
        sizes = iter(part.shape)
        pairs = [(item, 1 if item is None else next(sizes)) for item in items]
        kept = tuple(size for item, size in pairs if not isinstance(item, int))
        return part if kept == part.shape else part.reshape(kept)

    def __iter__(self) -> Iterator[Variable]:
        if self.shape[:1] in ((), (-1,)):
            raise TypeError(f"cannot go through the first axis of shape {self.shape}")
        return (self[index] for index in range(self.shape[0]))

    def _binary(self, other: Operand, pair: str, scalar: str, reflected: bool = False) -> Variable:
        if (number := _as_number(other)) is not None:
            return apply(scalar, self, val=number)
        operands = (_as_variable(other), self) if reflected else (self, _as_variable(other))
        return apply(pair, *_of_one_rank(*operands))

    def _pairwise(self, other: Operand, kind: str) -> Variable:
        """For a function that has no form with a number."""
        return apply(kind, *_of_one_rank(self, _as_variable(other, self.ndim)))

    def __add__(self, other: Operand) -> Variable:
        return self._binary(other, "Add2", "AddScalar")

    def __mul__(self, other: Operand) -> Variable:
        return self._binary(other, "Mul2", "MulScalar")

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Variable:
        number = _as_number(other)
        return self._binary(other if number is None else -number, "Sub2", "AddScalar")

    def __rsub__(self, other: Operand) -> Variable:
        return self._binary(other, "Sub2", "RSubScalar", reflected=True)

    def __truediv__(self, other: Operand) -> Variable:
        # A product with the reciprocal is the quotient only for a power of two.
        if (number := _as_number(other)) and abs(math.frexp(number)[0]) == 0.5:
            return self * (1 / number)
        return self._pairwise(other, "Div2")

    def __rtruediv__(self, other: Operand) -> Variable:
        return self._binary(other, "Div2", "RDivScalar", reflected=True)

    def __mod__(self, other: Operand) -> Variable:
        """The result has the divisor's sign, which `Mod2` does not give floats."""
        # A product is a float, even of an input that is fed as integers.
        x, divisor = (x * 1 for x in _of_one_rank(self, _as_variable(other, self.ndim)))
        rest = apply("Mod2", x, divisor, fmod=True)
        rest = apply("Unlink", rest + divisor * ((rest != 0) & ((rest < 0) != (divisor < 0))))
        # `Mod2` has no gradient, so one comes from a term that is zero.
        smooth = x - divisor * apply("Unlink", apply("Round", (x - rest) / divisor))
        return rest + (smooth - apply("Unlink", smooth))

    def __rmod__(self, other: Operand) -> Variable:
        return _as_variable(other, self.ndim) % self

    def __floordiv__(self, other: Operand) -> Variable:
        return apply("Unlink", apply("Round", (self - self % other) / other))

    def __rfloordiv__(self, other: Operand) -> Variable:
        return _as_variable(other, self.ndim) // self

    def __pow__(self, other: Operand) -> Variable:
        return self._binary(other, "Pow2", "PowScalar")

    def __rpow__(self, other: Operand) -> Variable:
        return self._binary(other, "Pow2", "RPowScalar", reflected=True)

    def __neg__(self) -> Variable:
        return self * -1

    def __pos__(self) -> Variable:
        return self

    def __abs__(self) -> Variable:
        return apply("Abs", self)

    def __matmul__(self, other: Variable | ArrayLike) -> Variable:
        right = _as_variable(other)
        require(
            self.ndim and right.ndim, f"@ needs axes, found shapes {self.shape} and {right.shape}"
        )
        if right.ndim == 1:
            return (self @ right[:, None])[..., 0]
        if self.ndim == 1:
            return (self[None] @ right)[..., 0, :]
        if right.ndim == 2:
            return apply("Affine", self, right, base_axis=self.ndim - 1)
        return apply("BatchMatmul", *_of_one_rank(self, right))

    def __rmatmul__(self, other: ArrayLike) -> Variable:
        return _as_variable(other) @ self

    def __eq__(self, other: Operand) -> Variable:  # type: ignore[override]
        return self._binary(other, "Equal", "EqualScalar")

    def __ne__(self, other: Operand) -> Variable:  # type: ignore[override]
        return self._binary(other, "NotEqual", "NotEqualScalar")

    __hash__ = object.__hash__

    def __lt__(self, other: Operand) -> Variable:
        return self._binary(other, "Less", "LessScalar")

    def __le__(self, other: Operand) -> Variable:
        return self._binary(other, "LessEqual", "LessEqualScalar")

    def __gt__(self, other: Operand) -> Variable:
        return self._binary(other, "Greater", "GreaterScalar")

    def __ge__(self, other: Operand) -> Variable:
        return self._binary(other, "GreaterEqual", "GreaterEqualScalar")

    def __and__(self, other: Operand) -> Variable:
        return self._pairwise(other, "LogicalAnd")

    def __or__(self, other: Operand) -> Variable:
        return self._pairwise(other, "LogicalOr")

    def __xor__(self, other: Operand) -> Variable:
        return self._pairwise(other, "LogicalXor")

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Variable:
        return apply("LogicalNot", self)


def _integers(given: Sequence[Any]) -> Shape:
    """NumPy takes sizes and axes one by one, or as one sequence."""
    listed = given[0] if len(given) == 1 and isinstance(given[0], Iterable) else given
    return tuple(n if is_symbolic(n) else operator.index(n) for n in listed)


def _as_index(item: Any) -> _Index:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise TypeError(
            f"an index is an integer, a slice, None or ..., found {type(item).__name__}; "
            "F.gather and F.bool_gather take arrays of indices and masks"
        )
    return int(item)


def _numbers(operand: Any) -> Array:
    if (values := np.asarray(operand)).dtype.kind not in "fiub":
        raise TypeError(f"expected a variable or numbers, found {type(operand).__name__}")
    return values


def _as_number(operand: Operand) -> float | None:
    if isinstance(operand, Variable | Size):
        return None
    if isinstance(operand, _BatchMark):
        operand.refuse()
    return None if (values := _numbers(operand)).ndim else float(values)


def _as_variable(operand: Operand, rank: int = 0) -> Variable:
    """An array becomes a parameter that is never trained. A number gets `rank` axes."""
    if isinstance(operand, Variable):
        return operand
    if (number := operand if is_symbolic(operand) else _as_number(operand)) is not None:
        return apply("Constant", val=number, shape=(1,) * rank)
    return table(operand)


def _of_one_rank(*variables: Variable) -> list[Variable]:
    rank = max(x.ndim for x in variables)
    return [x.reshape(*(1,) * (rank - x.ndim), *x.shape) if x.ndim < rank else x for x in variables]


def marked(shape: Shape) -> Shape:
    """With -1 for each size that follows the batch size alone."""
    return tuple(-1 if is_symbolic(size) and not assumptions_of(size) else size for size in shape)


def source(origin: Source, shape: Sequence[int], dtype: DTypeLike = FLOAT32) -> Variable:
    require(
        all(size == -1 or size > 0 for size in shape),
        f"sizes must be positive or -1, found {shape}",
    )
    value = placeholder(with_batch(tuple(shape), BATCH), working_type(np.dtype(dtype)))
    return Variable(origin, value, np.dtype(dtype))


def table(values: ArrayLike) -> Variable:
    """Fixed numbers. A file can hold them only as a parameter that is never trained."""
    stored = _numbers(values).astype(np.float32)
    return source(Source("parameter", None, "Table", values=stored), stored.shape)


def call(
    kind: str,
    inputs: Sequence[Variable],
    arguments: Mapping[str, Any],
    declared: Sequence[Shape] = (),
    count: int | None = None,
    types: Sequence[DType] = (),
) -> Call:
    """Check and record a call. It keeps `count` outputs, by default those not optional."""
    for x in inputs:
        if not isinstance(x, Variable):
            raise TypeError(f"{kind} takes variables as inputs, found {type(x).__name__}")
    if not types:
        inputs = [retyped(x, FLOAT32) for x in inputs]
    plain = {name: _unmarked(x) for name, x in arguments.items()}
    arguments = _completed(kind, marked(inputs[0]._value.shape) if inputs else (), plain)
    made = Call(kind, list(inputs), arguments, types=types)
    # What a call assumes of free axes holds only for the networks that have the call.
    owners = assumptions_of((*(x._value.shape for x in inputs), *arguments.values()))
    earlier = [dict(owner.conditions) for owner in owners]
    try:
        with located(kind):
            values = _outputs(made, [with_batch(shape, BATCH) for shape in declared])
    finally:
        for owner, kept in zip(owners, earlier, strict=True):
            new = (x._replace(place=kind) for key, x in owner.conditions.items() if key not in kept)
            made.conditions, owner.conditions = [*made.conditions, *new], kept
    count = count or (1 if FUNCTIONS[kind].traits.extra_outputs else None)
    made.outputs = [Variable(made, y) for y in values[:count]]
    for y, dtype in zip(made.outputs, types, strict=False):
        y._dtype = dtype
    if kind == "Reshape" and not types:
        made.arguments = {**arguments, "shape": marked(made.outputs[0]._value.shape)}
    return made


def retyped(x: Variable, dtype: DType) -> Variable:
    return x if x._value.dtype == dtype else call("Identity", [x], {}, types=[dtype]).outputs[0]


def apply(kind: str, *inputs: Variable, **arguments: Any) -> Variable:
    return call(kind, inputs, arguments).outputs[0]


def _unmarked(argument: Any) -> Any:
    if isinstance(argument, _BatchMark):
        argument.refuse()
    if isinstance(argument, tuple | list) and any(isinstance(n, _BatchMark) for n in argument):
        return tuple(int(n) if isinstance(n, _BatchMark) else n for n in argument)
    return argument


def _completed(kind: str, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with the defaults of the function's definition."""
    arguments = FUNCTIONS[kind].with_defaults(given)
    if kind == "Slice":
        shape = tuple(OPEN if size == -1 or is_symbolic(size) else size for size in shape)
    return {
        n: x.compute(shape, arguments) if isinstance(x, Derived) else x
        for n, x in arguments.items()
    }


def _outputs(made: Call, declared: Sequence[Shape]) -> Sequence[Value]:
    values, given = [x._value for x in made.inputs], {**made.arguments, "declared": declared}
    if "shape" in given:
        first = values[0].shape if values else ()
        given["shape"] = resolve_shape(made.kind, given["shape"], BATCH, first, declared)
    outputs = apply_function(made.kind, values, given, list(map(working_type, made.types))).outputs
    for y in outputs:
        require(0 not in y.shape, f"every axis needs at least one element, found {y.shape}")
    # An output that is just its input must be a value of its own, for `grad` to tell them apart.
    return [Reshape(y.shape)(y) if y in values else y for y in outputs]


def ancestry(roots: Iterable[Variable]) -> list[Variable]:
    """`roots` and all that they depend on, each after its inputs."""
    return list(depth_first(roots, lambda x: x._origin.inputs))
