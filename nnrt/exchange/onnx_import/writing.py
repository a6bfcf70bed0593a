"""From tensors to a description, with the types and constants that make it exact."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nnrt.base.arrays import Array, DType
from nnrt.base.ordering import depth_first
from nnrt.exchange.names import Names
from nnrt.exchange.onnx_import.algebra import is_plain, retyped, transpose
from nnrt.exchange.onnx_import.tensors import Call, Tensor, ancestry, apply, constant, reshape
from nnrt.exchange.onnx_import.weights import Layout, Weight
from nnrt.factory.network import Typing
from nnrt.format import model_pb2 as pb
from nnrt.format.messages import set_arguments
from nnrt.graph.core import FLOAT32
from nnrt.graph.views import inverse, permuted


class Written:
    """One network and its executor. `reserved` has the names that the file gives its values."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        outputs: Mapping[str, Tensor],
        batch_size: int,
        reserved: Iterable[str],
    ) -> None:
        self.description = pb.NNablaProtoBuf()
        self.description.global_config.default_context.backends.append("cpu:float")
        self._network = self.description.network.add(name=name, batch_size=batch_size)
        self._variables, self._functions = Names(reserved), Names()
        self._names: dict[Tensor, str] = {}
        self._types: dict[str, DType] = {}
        self._constants: dict[str, Array] = {}
        self._parameters: dict[str, Tensor] = {}
        self._stand_ins: dict[Tensor, Tensor] = {}
        self.typing = Typing(self._types, self._constants)

        executor = self.description.executor.add(name=name, network_name=name, num_evaluations=1)
        executor.no_image_normalization = any(x.dtype == np.uint8 for x in inputs)
        for x in inputs:
            self._declare(x, x.name)
            executor.data_variable.add(variable_name=x.name, data_name=x.name)
        for x in ancestry(outputs.values()):  # so that a weight's first reader picks its layout
            self._inputs_of(x)
        roots = {name: self._root(name, y) for name, y in outputs.items()}
        for x in depth_first(roots.values(), self._inputs_of):
            if x not in self._names:
                self._write(x)
        for name, y in roots.items():
            executor.output_variable.add(variable_name=self._names[y], data_name=name)
        for name in self._parameters:
            executor.parameter_variable.add(variable_name=name)

    def _root(self, name: str, y: Tensor) -> Tensor:
        """Each output is a variable of its own, though the file may only pass a value on."""
        return y if y.call and y.name == name else apply("Identity", self._variable(y))

    def _inputs_of(self, x: Tensor) -> list[Tensor]:
        return [self._variable(each) for each in x.call.inputs] if x.call else []

    def _variable(self, x: Tensor) -> Tensor:
        """A constant or a view of a weight becomes a parameter, or functions that make it."""
        if x.array is None and not x.weight:
            return x
        if x not in self._stand_ins:
            if x.weight and x.weight.is_parameter:
                self._stand_ins[x] = self._weight(x, x.weight)
            else:
                array = x.weight.values(Layout(x.axes, x.shape)) if x.weight else x.array
                self._stand_ins[x] = self._constant(np.asarray(array, x.dtype))
        return self._stand_ins[x]

    def _weight(self, view: Tensor, weight: Weight) -> Tensor:
        layout = weight.place(Layout(view.axes, view.shape))
        x = self._parameters.setdefault(
            weight.name, Tensor(layout.shape, FLOAT32, name=weight.name)
        )
        x = x if weight.is_trainable else apply("Unlink", x)
        if layout.axes != view.axes:
            x = reshape(x, permuted(weight.shape, layout.axes))
            x = transpose(x, permuted(inverse(layout.axes), view.axes))
        return retyped(reshape(x, view.shape), view.dtype)

    def _constant(self, array: Array) -> Tensor:
        compact = _compact(array)
        if is_plain(constant(compact)) and not (compact.item() == 0 and any(compact.tobytes())):
            x = apply("Constant", dtype=array.dtype, val=float(compact.item()), shape=compact.shape)
        else:
            digest = hashlib.sha256(f"{compact.dtype}{compact.shape}".encode() + compact.tobytes())
            name = f"constant/{digest.hexdigest()[:24]}"
            self._constants[name] = compact
            x = self._parameters.setdefault(name, Tensor(compact.shape, array.dtype, name=name))
            x = apply("Unlink", x)  # which keeps training from changing it
        return x if x.shape == array.shape else apply("Broadcast", x, shape=array.shape)

    def _write(self, x: Tensor) -> None:
        if not (made := x.call):
            self._declare(x, x.name, "Parameter")
            return
        for y in made.outputs:
            self._declare(y, y.name or self._variables.fresh(_helper_name(made)))
        is_main = made.label and any(y.name for y in made.outputs)
        function = self._network.function.add(
            name=self._functions.fresh(made.label if is_main else _helper_name(made)),
            type=made.kind,
            input=[self._names[each] for each in self._inputs_of(x)],
            output=[self._names[y] for y in made.outputs],
        )
        set_arguments(function, made.arguments)

    def _declare(self, x: Tensor, name: str, kind: str = "Buffer") -> None:
        self._names[x] = name
        self._network.variable.add(name=name, type=kind, shape=pb.Shape(dim=x.shape))
        if x.dtype != FLOAT32:
            self._types[name] = x.dtype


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
