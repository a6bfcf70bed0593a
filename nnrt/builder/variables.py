"""Variables, and the calls that connect them. They belong to no builder and to no batch size."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, require
from nnrt.base.ordering import depth_first
from nnrt.factory.shape_arguments import resolve_shape, with_batch
from nnrt.format import model_pb2 as pb
from nnrt.functions import FUNCTIONS
from nnrt.functions.defaults import Derived
from nnrt.functions.shapes import OPEN
from nnrt.graph.core import FLOAT32, Value, placeholder
from nnrt.graph.random import RandomStream, key_placeholder
from nnrt.graph.views import Reshape

# Everything is built at these two batch sizes. An axis that differs follows the batch.
PROBES = (10007, 20011)


@dataclass(frozen=True, eq=False)
class Source:
    """An input, a generator or a parameter. One without a `name` is numbered after its `stem`."""

    kind: str
    name: str | None
    stem: str = ""
    initializer: pb.Initializer = field(default_factory=pb.Initializer)
    values: Array | None = None
    trainable: bool = False


@dataclass(eq=False)
class Call:
    kind: str
    inputs: Sequence[Variable]
    arguments: Mapping[str, Any]
    outputs: Sequence[Variable] = ()
    # What changes outside training: other arguments or, if None, that the call is left out.
    at_inference: Mapping[str, Any] | None = field(default_factory=dict)


class Variable:
    """A tensor of a network that is being written. Operators broadcast as NumPy's do."""

    __array_ufunc__ = None  # so that `np.float32(2) * x` comes to `__rmul__`

    def __init__(self, origin: Source | Call, values: Sequence[Value]) -> None:
        self._origin, self._values = origin, tuple(values)
        self._name: str | None = None

    @property
    def shape(self) -> Shape:
        """-1 marks an axis that follows the batch size."""
        return joint_shape(*(value.shape for value in self._values))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def named(self, name: str) -> Variable:
        """This variable under a name of your choice, by which an executor can return it."""
        result = apply("Identity", self)
        result._name = name
        return result

    def reshape(self, *shape: int) -> Variable:
        """One -1 takes what is left. Of two, the first is the batch size."""

        result = apply("Reshape", self, shape=shape)
        if result.shape[:1] == (-1,) and result._values[0].shape[0] != PROBES[0]:
            # nnabla reads a leading -1 as the batch size itself, never as a multiple of it.
            spare = apply("Reshape", self, shape=(1, *result.shape))
            return apply("Sum", spare, axes=(0,), keep_dims=False)
        return result

    def transpose(self, *axes: int) -> Variable:
        return apply("Transpose", self, axes=tuple(axis % max(1, self.ndim) for axis in axes))

    def __repr__(self) -> str:
        return f"<Variable {self.shape} from {self._origin.kind}>"

    def __bool__(self) -> bool:
        raise TypeError("a variable has no truth value while the network is written; use F.where")

    def __getitem__(
        self, index: int | slice | EllipsisType | tuple[int | slice | EllipsisType, ...]
    ) -> Variable:
        items = list(index) if isinstance(index, tuple) else [index]
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * (self.ndim - len(items) + (... in items))
        require(
            len(items) == self.ndim and ... not in items, f"too many indices for shape {self.shape}"
        )
        bounds = []
        for item, size in zip(items, self.shape, strict=True):
            if isinstance(item, slice):
                bounds.append(
                    [OPEN if n is None else n for n in (item.start, item.stop, item.step)]
                )
            elif isinstance(item, int):
                if size > 0 and not -size <= item < size:
                    raise IndexError(f"index {item} is outside an axis of size {size}")
                bounds.append([item, item + 1 or OPEN, 1])
        start, stop, step = zip(*bounds, strict=True)
        part = apply("Slice", self, start=start, stop=stop, step=step)
        kept = [
            size for size, item in zip(part.shape, items, strict=True) if isinstance(item, slice)
        ]
        return part.reshape(*kept) if len(kept) < self.ndim else part

    def _binary(self, other: Variable | float, pair: str, scalar: str) -> Variable:
        if not isinstance(other, Variable):
            return apply(scalar, self, val=float(other))
        rank = max(self.ndim, other.ndim)
        padded = (
            x.reshape(*(1,) * (rank - x.ndim), *x.shape) if x.ndim < rank else x
            for x in (self, other)
        )
        return apply(pair, *padded)

    def __add__(self, other: Variable | float) -> Variable:
        return self._binary(other, "Add2", "AddScalar")

    def __mul__(self, other: Variable | float) -> Variable:
        return self._binary(other, "Mul2", "MulScalar")

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Variable | float) -> Variable:
        return self._binary(other if isinstance(other, Variable) else -other, "Sub2", "AddScalar")

    def __rsub__(self, other: float) -> Variable:
        return apply("RSubScalar", self, val=other)

    def __truediv__(self, other: Variable | float) -> Variable:
        return self._binary(
            other if isinstance(other, Variable) else 1 / other, "Div2", "MulScalar"
        )

    def __rtruediv__(self, other: float) -> Variable:
        return apply("RDivScalar", self, val=other)

    def __pow__(self, other: Variable | float) -> Variable:
        return self._binary(other, "Pow2", "PowScalar")

    def __rpow__(self, other: float) -> Variable:
        return apply("RPowScalar", self, val=other)

    def __neg__(self) -> Variable:
        return self * -1

    def __abs__(self) -> Variable:
        return apply("Abs", self)

    def __matmul__(self, other: Variable) -> Variable:
        if other.ndim == 2 and self.ndim:
            return apply("Affine", self, other, base_axis=self.ndim - 1)
        return apply("BatchMatmul", self, other)

    def __lt__(self, other: Variable | float) -> Variable:
        return self._binary(other, "Less", "LessScalar")

    def __le__(self, other: Variable | float) -> Variable:
        return self._binary(other, "LessEqual", "LessEqualScalar")

    def __gt__(self, other: Variable | float) -> Variable:
        return self._binary(other, "Greater", "GreaterScalar")

    def __ge__(self, other: Variable | float) -> Variable:
        return self._binary(other, "GreaterEqual", "GreaterEqualScalar")


def joint_shape(first: Shape, second: Shape) -> Shape:
    return tuple(a if a == b else -1 for a, b in zip(first, second, strict=True))


def source(origin: Source, shape: Sequence[int]) -> Variable:
    require(
        all(size > 0 or size == -1 for size in shape),
        f"sizes must be positive or -1, found {shape}",
    )
    return Variable(origin, [placeholder(with_batch(tuple(shape), size)) for size in PROBES])


def call(
    kind: str,
    inputs: Sequence[Variable],
    arguments: Mapping[str, Any],
    declared: Sequence[Shape] = (),
    count: int | None = None,
) -> Call:
    """Check and record a call. It keeps `count` outputs, by default those not optional."""
    function = FUNCTIONS[kind]
    for x in inputs:
        if not isinstance(x, Variable):
            raise TypeError(f"{kind} takes variables as inputs, found {type(x).__name__}")
    arguments = _completed(kind, inputs[0].shape if inputs else (), arguments)
    try:
        results = [_outputs_at(probe, kind, inputs, arguments, declared) for probe in range(2)]
    except NnrtError as error:
        raise NnrtError(re.sub(rf"\b{PROBES[0]}\b", "batch", str(error))).within(kind) from None
    require(
        len(results[0]) == len(results[1]), f"{kind}: its number of outputs follows the batch size"
    )
    made = Call(kind, list(inputs), arguments)
    outputs = [Variable(made, pair) for pair in zip(*results, strict=True)]
    made.outputs = outputs[: count or (1 if function.extra_outputs else None)]
    if kind == "Reshape":
        made.arguments = {**arguments, "shape": outputs[0].shape}
    return made


def apply(kind: str, *inputs: Variable, **arguments: Any) -> Variable:
    return call(kind, inputs, arguments).outputs[0]


def _completed(kind: str, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with the defaults of the function's definition."""
    arguments = {p.name: p.default for p in FUNCTIONS[kind].arguments if p.default is not p.empty}
    arguments |= {name: tuple(x) if isinstance(x, list | range) else x for name, x in given.items()}
    if kind == "Slice":
        shape = tuple(OPEN if size < 0 else size for size in shape)
    return {
        n: x.compute(shape, arguments) if isinstance(x, Derived) else x
        for n, x in arguments.items()
    }


def _outputs_at(
    probe: int,
    kind: str,
    inputs: Sequence[Variable],
    arguments: Mapping[str, Any],
    declared: Sequence[Shape],
) -> Sequence[Value]:
    values, size = [x._values[probe] for x in inputs], PROBES[probe]
    declared = [with_batch(shape, size) for shape in declared]
    given = dict(arguments)
    if "shape" in given:
        given["shape"] = resolve_shape(
            kind, given["shape"], size, values[0].shape if values else (), declared
        )
    services = {
        "declared": declared,
        "float_type": FLOAT32,
        "random": RandomStream(key_placeholder(), kind),
        "measure": lambda count, guess: max(1, guess),
        "state": lambda name, shape: placeholder(shape),
    }
    outputs = FUNCTIONS[kind].apply(values, given | services).outputs
    for output in outputs:
        require(
            0 not in output.shape, f"every axis needs at least one element, found {output.shape}"
        )
    # An output that is just its input must be a value of its own, for `grad` to tell them apart.
    return [Reshape(y.shape)(y) if y in values else y for y in outputs]


def ancestry(roots: Iterable[Variable]) -> list[Variable]:
    """`roots` and all that they depend on, each after its inputs."""
    return list(
        depth_first(roots, lambda x: x._origin.inputs if isinstance(x._origin, Call) else ())
    )
