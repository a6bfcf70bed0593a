"""From tensors to a network and its executor."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Array, DType
from nnrt.base.names import Names
from nnrt.base.ordering import depth_first
from nnrt.exchange.onnx_import.algebra import concatenate, is_plain, retyped, transpose
from nnrt.exchange.onnx_import.tensors import Call, Tensor, ancestry, apply, constant, reshape
from nnrt.exchange.onnx_import.weights import Layout, Weight
from nnrt.factory.measuring import UnmeasuredError
from nnrt.format.schema import new_function
from nnrt.graph.core import FLOAT32
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import inverse, permuted
from nnrt.network.description import Description, ExecutorSpec, Role
from nnrt.network.network import DeviceHint, Network


class Written:
    """`reserved` has the names that the file gives its values.

    The tensors that were `asked` about are written too, though no output may need them.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        outputs: Mapping[str, Tensor],
        reserved: Iterable[str],
        asked: Sequence[Tensor] = (),
    ) -> None:
        self.network = Network(name, has_types=True, has_exact_sizes=True)
        self._counts: dict[str, int] = {}  # the sizes that data give, by variable
        self._variables, self._functions = Names(reserved), Names()
        self._names: dict[Tensor, str] = {}
        self._constants: dict[str, bytes] = {}
        self._parameters: dict[str, Tensor] = {}
        self._stand_ins: dict[Tensor, Tensor] = {}
        for x in inputs:
            self._declare(x, x.name)
        for x in ancestry(
            [*outputs.values(), *asked]
        ):  # so that a weight's first reader picks its layout
            self._inputs_of(x)
        roots = {name: self._root(name, y) for name, y in outputs.items()}
        for x in depth_first([*asked, *roots.values()], self._inputs_of):
            if x not in self._names:
                self._write(x)
        self.asked = [self._names[x] for x in asked]
        self.executor = ExecutorSpec(
            name,
            name,
            inputs=[Role(x.name, x.name) for x in inputs],
            results=[Role(self._names[y], name) for name, y in roots.items()],
            parameters=list(map(Role, self._parameters)),
            evaluations=1,
            takes_raw_pixels=any(x.dtype == np.uint8 for x in inputs),
        )

    def count(self, variable: str, guess: int) -> int:
        if variable not in self._counts:
            raise UnmeasuredError
        return self._counts[variable]

    def description(self) -> Description:
        name, device = self.network.name, DeviceHint(["cpu:float"])
        return Description({name: self.network}, {name: self.executor}, device=device)

    def _root(self, name: str, y: Tensor) -> Tensor:
        """Each output is a variable of its own, though the file may only pass a value on."""
        y = _nothing(y) if y.is_empty else y
        if y.call and (y.name == name or not y.call.inputs):
            return y
        return apply("Identity", self._variable(y))

    def _inputs_of(self, x: Tensor) -> list[Tensor]:
        return [self._variable(each) for each in x.call.inputs] if x.call else []

    def _variable(self, x: Tensor) -> Tensor:
        """A constant or a view of a weight becomes a parameter, or functions that make it."""
        if x.array is None and not x.weight:
            return x
        if x not in self._stand_ins:
            if x.weight and x.weight.is_parameter:
                self._stand_ins[x] = self._weight(x, x.weight)
            elif is_symbolic(x.shape) and x.is_empty:
                self._stand_ins[x] = _nothing(x)
            elif x.array is not None and x.has_sizes:
                cells = [self._size(size, x.dtype) for size in x.array.flat]
                self._stand_ins[x] = reshape(concatenate(cells, 0), x.shape)
            else:
                array = x.weight.values(Layout(x.axes, x.shape)) if x.weight else x.array
                self._stand_ins[x] = self._constant(np.asarray(array, x.dtype))
        return self._stand_ins[x]

    def _weight(self, view: Tensor, weight: Weight) -> Tensor:
        layout = weight.place(Layout(view.axes, view.shape))
        stored = Tensor(layout.shape, FLOAT32, name=weight.name)
        x = self._parameters.setdefault(weight.name, stored)
        x = x if weight.is_trainable else apply("Unlink", x)
        if layout.axes != view.axes:
            x = reshape(x, permuted(weight.shape, layout.axes))
            x = transpose(x, permuted(inverse(layout.axes), view.axes))
        return retyped(reshape(x, view.shape), view.dtype)

    def _size(self, size: int, dtype: DType) -> Tensor:
        if is_symbolic(size):
            return apply("Constant", dtype=dtype, val=size, shape=(1,))
        return self._constant(np.array([size], dtype))

    def _constant(self, array: Array) -> Tensor:
        compact = _compact(array)
        if is_plain(constant(compact)) and not (compact.item() == 0 and any(compact.tobytes())):
            x = apply("Constant", dtype=array.dtype, val=float(compact.item()), shape=compact.shape)
        else:
            digest = hashlib.sha256(f"{compact.dtype}{compact.shape}".encode() + compact.tobytes())
            name = f"constant/{digest.hexdigest()[:24]}"
            self._constants[name] = compact.tobytes()
            x = self._parameters.setdefault(name, Tensor(compact.shape, array.dtype, name=name))
            x = apply("Unlink", x)  # which keeps training from changing it
        return x if x.shape == array.shape else apply("Broadcast", x, shape=array.shape)

    def _write(self, x: Tensor) -> None:
        if not (made := x.call):
            self._declare(x, x.name, is_parameter=True, values=self._constants.get(x.name))
            return
        for y in made.outputs:
            self._declare(y, y.name or self._variables.fresh(_helper_name(made)))
        is_main = made.label and any(y.name for y in made.outputs)
        name = self._functions.fresh(made.label if is_main else _helper_name(made))
        inputs = [self._names[each] for each in self._inputs_of(x)]
        outputs = [self._names[y] for y in made.outputs]
        function = new_function(made.kind, inputs, outputs, name, **made.arguments)
        self.network.functions.append(function)
        if made.count is not None:
            self._counts[outputs[0]] = made.count

    def _declare(self, x: Tensor, name: str, **settings: Any) -> None:
        self._names[x] = self.network.declare(name, x.shape, dtype=x.dtype, **settings)


def _nothing(empty: Tensor) -> Tensor:
    """It stands for a function that makes the tensor, which a `Tensor` of that shape cannot."""
    made = Call("Constant", [], {"val": 0, "shape": empty.shape}, [empty.dtype])
    made.outputs = [y := Tensor((), empty.dtype, call=made)]
    return y


def _helper_name(made: Call) -> str:
    return f"{made.label}/{made.kind}" if made.label else made.kind


def _compact(array: Array) -> Array:
    """Size 1 on each axis along which nothing changes, so that it fits any batch size."""
    bits = array.view(f"u{array.itemsize}")
    for axis in range(array.ndim):
        first = bits[(slice(None),) * axis + (slice(1),)]
        if not bits.strides[axis] or (bits == first).all():
            bits = first
    return np.array(bits, order="C").view(array.dtype)
