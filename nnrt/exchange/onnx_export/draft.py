"""A model on its way to ONNX, and its messages, with the weights in a second file if need be."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnrt.base.arrays import Array, DType
from nnrt.base.names import Names

# A tensor's name, a constant that needs none, or "" for an input that is left out.
Operand = str | Array
MAX_INLINE_BYTES = 2**31 - 2**26  # a protobuf message ends at 2 GiB, and the nodes need room too
_SMALL_BYTES = 1024  # shape inference reads such tensors, so they stay in the model
_PAGE_BYTES = 2**16  # runtimes map external tensors that start on a page


@dataclass
class Step:
    name: str
    type: str
    inputs: list[Operand]
    outputs: list[str]
    attributes: Mapping[str, Any]


class Port(NamedTuple):
    dtype: DType
    axes: Sequence[int | str | None]  # None: it depends on data


@dataclass
class Draft:
    opset: int
    names: Names = field(default_factory=Names)
    steps: list[Step] = field(default_factory=list)
    initializers: dict[str, Array] = field(default_factory=dict)
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    # From the model's names to the tensors'. They differ only where ONNX forbids the first.
    input_tensors: dict[str, str] = field(default_factory=dict)
    output_tensors: dict[str, str] = field(default_factory=dict)
    variable_tensors: dict[str, str] = field(default_factory=dict)

    @property
    def is_random(self) -> bool:
        return any(step.type.startswith("Random") for step in self.steps)

    def fresh(self, wish: str) -> str:
        """Runtimes hold names as C strings, and an empty one means no tensor."""
        return self.names.fresh(wish.replace("\0", "_") or "unnamed")

    def add(
        self,
        scope: str,
        kind: str,
        inputs: Sequence[Operand],
        attributes: Mapping[str, Any],
        count: int = 1,
    ) -> Step:
        outputs = [self.fresh(f"{scope}/{kind}") for _ in range(count)]
        self.steps.append(Step(outputs[0], kind, list(inputs), outputs, attributes))
        return self.steps[-1]


def has_attributes(kind: str, attributes: frozenset[str], opset: int) -> bool:
    try:
        return attributes <= onnx.defs.get_schema(kind, opset).attributes.keys()
    except onnx.defs.SchemaError:
        return False


@functools.cache
def first_opset(kind: str, attributes: frozenset[str], least: int) -> int:
    """The first opset from `least` on that has this operator with these attributes."""
    opsets = range(least, onnx.defs.onnx_opset_version() + 1)
    return next(opset for opset in opsets if has_attributes(kind, attributes, opset))


def as_model(draft: Draft, name: str, data_path: Path) -> onnx.ModelProto:
    """`data_path` is written only if it is needed."""
    arrays = dict(draft.initializers)
    constants: dict[tuple[object, ...], str] = {}

    def tensor(x: Operand) -> str:
        if isinstance(x, str):
            return x
        if (key := (x.dtype, x.shape, x.tobytes())) not in constants:
            constants[key] = draft.fresh("constant")
            arrays[constants[key]] = x
        return constants[key]

    node_names = Names()
    nodes = [
        helper.make_node(
            step.type,
            list(map(tensor, step.inputs)),
            step.outputs,
            node_names.fresh(step.name.replace("\0", "_") or step.type),
            **step.attributes,
        )
        for step in draft.steps
    ]
    inputs, outputs = _value_infos(draft.inputs), _value_infos(draft.outputs)
    opsets = [helper.make_opsetid("", draft.opset)]
    model = helper.make_model(
        helper.make_graph(nodes, name or "network", inputs, outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),  # so that older runtimes read it
        producer_name="nnrt",
    )
    if sum(array.nbytes for array in arrays.values()) <= MAX_INLINE_BYTES:
        model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in arrays.items())
    else:
        with data_path.open("xb") as file:
            model.graph.initializer.extend(_external(x, n, file) for n, x in arrays.items())
    return model


def _value_infos(ports: Mapping[str, Port]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), axes)
        for name, (dtype, axes) in ports.items()
    ]


def _external(array: Array, name: str, file: BinaryIO) -> onnx.TensorProto:
    if array.nbytes < _SMALL_BYTES:
        return numpy_helper.from_array(array, name)
    if array.nbytes >= _PAGE_BYTES:
        file.write(bytes(-file.tell() % _PAGE_BYTES))
    tensor = onnx.TensorProto(
        name=name,
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
    )
    place = {"location": Path(file.name).name, "offset": file.tell(), "length": array.nbytes}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return tensor
