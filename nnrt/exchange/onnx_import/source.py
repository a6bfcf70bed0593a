"""An ONNX file as plain objects, so that its message and the weights in it need not be kept."""

import math
import os
import stat
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from nnrt.base.arrays import Array, DType, working_type
from nnrt.base.entries import PORTABLE, RECIPE
from nnrt.base.errors import NnrtError, UnsupportedError, expecting, located, require
from nnrt.base.limits import MAX_RANK, check_memory
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.base.stored import TYPES_IN_PLACE, Extent, HeldFile, Span
from nnrt.data.recipe import Recipe
from nnrt.exchange.onnx_import.payloads import LEAST_BYTES, MOST_HELD, hold
from nnrt.exchange.onnx_import.standard import messages

Opsets = Mapping[str, int]
_TYPES = {
    "FLOAT": "f4",
    "FLOAT16": "f2",
    "DOUBLE": "f8",
    "BOOL": "?",
    **{f"INT{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
}
_FIELDS = {  # that list a tensor's numbers, each with its own type
    "float32": ("float_data", "f4"),
    "float64": ("double_data", "f8"),
    "int64": ("int64_data", "i8"),
    "uint32": ("uint64_data", "u8"),
    "uint64": ("uint64_data", "u8"),
}
_SINGLE = {"FLOAT": "f", "INT": "i", "STRING": "s", "TENSOR": "t", "GRAPH": "g", "TYPE_PROTO": "tp"}
_ATTRIBUTES = {  # the field for each type
    code: _SINGLE.get(name, name.lower())
    for name, code in messages.AttributeProto.AttributeType.items()
    if code
}
FOUR_BITS = (messages.TensorProto.INT4, messages.TensorProto.UINT4)
_NAMES = {code: name for name, code in messages.TensorProto.DataType.items()}
# By the standard's Image.NominalPixelRange.
_RANGES = {
    "nominalrange_0_255": Recipe(scale=1.0),
    "normalized_0_1": Recipe(scale=1 / 255),
    "normalized_1_1": Recipe(scale=2 / 255, mean=1.0),
    "nominalrange_16_235": Recipe(scale=219 / 255, mean=-16.0),
}


class Reference(NamedTuple):
    """In a function's body, an attribute that its caller gives."""

    name: str


@dataclass(frozen=True)
class Node:
    domain: str
    kind: str
    name: str
    inputs: Sequence[str]  # "" stands for one that is left out
    outputs: Sequence[str]
    attributes: Mapping[str, Any]

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.kind}" if self.domain else self.kind

    @property
    def label(self) -> str:
        return self.name or next(filter(None, self.outputs), self.kind)


@dataclass(frozen=True)
class Graph:
    inputs: Sequence[str]
    outputs: Sequence[str]
    nodes: Sequence[Node]
    initializers: dict[str, Array]
    # The main graph's initializers, until `take_weights` parts them. Large ones may be unread.
    tensors: Mapping[str, Array | Extent] = field(default_factory=dict)

    def all_nodes(self) -> Iterator[Node]:
        """With those of the graphs inside."""
        for node in self.nodes:
            yield node
            for attribute in node.attributes.values():
                if isinstance(attribute, Graph):
                    yield from attribute.all_nodes()


class Function(NamedTuple):
    body: Graph
    opsets: Opsets
    defaults: Mapping[str, Any]


class Port(NamedTuple):
    """An axis is a size, or else a name, which may be empty. With no `axes`, any rank fits."""

    dtype: DType | None
    axes: tuple[int | str, ...] | None


class Source(NamedTuple):
    name: str
    graph: Graph
    opsets: Opsets
    functions: Mapping[str, Function]  # by operator
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]


def read_message(content: bytes) -> messages.ModelProto:
    refuse_lookalike(content)
    with expecting("an ONNX model", DecodeError, quoted=False):
        model = messages.ModelProto.FromString(content)
    require(model.graph.output, "expected an ONNX model, found no graph with outputs")
    require(
        model.opset_import or model.ir_version < 3,
        "expected an ONNX model that names its opset, found a truncated or damaged one",
    )
    return model


def read_source(
    model: messages.ModelProto, path: Path | None, payloads: Mapping[int, Span]
) -> Source:
    """`payloads` has the data that were cut from the initializers, by their index."""
    graph = _main_graph(model.graph, path, payloads)
    functions = {
        operator_of(f.domain, f.name, f.overload): read_function(f, path) for f in model.functions
    }
    inputs = {x.name: _port(x, "input") for x in model.graph.input if x.name in graph.inputs}
    for name, port in inputs.items():
        require(port.dtype, f"input {name!r} has no type")
    outputs = {y.name: _port(y, "output") for y in model.graph.output}
    names: list[object] = [model.graph.name, *inputs, *outputs, *graph.tensors]
    names += (name for node in graph.all_nodes() for name in (node.name, *node.outputs))
    names += (axis for port in (*inputs.values(), *outputs.values()) for axis in port.axes or ())
    for each in names:  # protobuf gives bytes for a string that is not UTF-8
        require(not isinstance(each, bytes), f"expected names in UTF-8, found {each!r}")
    opsets = read_opsets(model.opset_import) or {"": 1}
    return Source(model.graph.name or "network", graph, opsets, functions, inputs, outputs)


def read_function(function: messages.FunctionProto, path: Path | None = None) -> Function:
    nodes = [_node(node, path) for node in function.node]
    defaults = {entry.name: read_attribute(entry, path) for entry in function.attribute_proto}
    body = Graph(list(function.input), list(function.output), nodes, {})
    return Function(body, read_opsets(function.opset_import), defaults)


def read_opsets(entries: Iterable[messages.OperatorSetIdProto]) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in entries}


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def operator_of(domain: str, kind: str, overload: str) -> str:
    return ".".join(filter(None, (plain_domain(domain), kind, overload)))


def read_attribute(attribute: messages.AttributeProto, path: Path | None = None) -> Any:
    if attribute.ref_attr_name:
        return Reference(attribute.ref_attr_name)
    if not (name := _ATTRIBUTES.get(attribute.type)):
        return None
    match value := getattr(attribute, name):
        case messages.TensorProto():
            return read_array(value, path)
        case messages.SparseTensorProto():
            return read_sparse_array(value, path)
        case messages.GraphProto():
            return _graph(value, path)
        case bytes():
            return value.decode(errors="replace")
        case int() | float() | messages.TypeProto():
            return value
    return tuple([x.decode(errors="replace") if isinstance(x, bytes) else x for x in value])


def _main_graph(
    graph: messages.GraphProto, path: Path | None, payloads: Mapping[int, Span]
) -> Graph:
    held: dict[Path, HeldFile] = {}
    tensors = {
        tensor.name: _widened(tensor, path, payloads.get(index))
        if tensor.data_type in FOUR_BITS
        else _find_values(tensor, path, payloads.get(index), held)
        for index, tensor in enumerate(graph.initializer)
    }
    tensors |= _sparse_initializers(graph, path)
    return Graph(*_structure(graph, path, tensors), {}, tensors)


def _graph(graph: messages.GraphProto, path: Path | None) -> Graph:
    initializers = {
        x.name: _widened(x, path, None) if x.data_type in FOUR_BITS else read_array(x, path)
        for x in graph.initializer
    }
    initializers |= _sparse_initializers(graph, path)
    return Graph(*_structure(graph, path, initializers), initializers)


def _sparse_initializers(graph: messages.GraphProto, path: Path | None) -> dict[str, Array]:
    return {x.values.name: read_sparse_array(x, path) for x in graph.sparse_initializer}


def _structure(
    graph: messages.GraphProto, path: Path | None, initializers: Container[str]
) -> tuple[list[str], list[str], list[Node]]:
    # Old files list their weights among the inputs.
    inputs = [x.name for x in graph.input if x.name not in initializers]
    return inputs, [y.name for y in graph.output], [_node(node, path) for node in graph.node]


def _node(node: messages.NodeProto, path: Path | None) -> Node:
    with located(f"node {node.name or ', '.join(node.output)!r} ({node.op_type})"):
        attributes = {entry.name: read_attribute(entry, path) for entry in node.attribute}
    domain, kind = plain_domain(node.domain), operator_of("", node.op_type, node.overload)
    return Node(domain, kind, node.name, list(node.input), list(node.output), attributes)


def _port(info: messages.ValueInfoProto, role: str) -> Port:
    kind, tensor = info.type.WhichOneof("value") or "tensor_type", info.type.tensor_type
    with located(f"{role} {info.name!r}"):
        support(kind == "tensor_type", f"the type {kind.removesuffix('_type')}")
        dtype = element_type(tensor.elem_type) if tensor.elem_type else None
    axes = tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param
        for axis in tensor.shape.dim
    )
    return Port(dtype, axes if tensor.HasField("shape") else None)


def entries_of(model: messages.ModelProto) -> dict[str, bytes]:
    """nnrt's own entries or, in place of its recipe, the standard's facts about pictures."""
    stated = {x.key: x.value for x in model.metadata_props if isinstance(x.value, str)}
    entries = {name: stated[name].encode() for name in PORTABLE if name in stated}
    facts = {key.lower(): value.lower() for key, value in stated.items()}
    recipe = Recipe(pixels="unstated")
    if facts.get("image.colorspacegamma", "srgb") == "srgb":  # as picture files are
        recipe = _RANGES.get(facts.get("image.nominalpixelrange", ""), Recipe()).over(recipe)
    if facts.get("image.bitmappixelformat") in ("bgr8", "bgra8"):
        recipe = recipe._replace(bgr=True)
    return {RECIPE: recipe.serialized()} | entries


def support(condition: object, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"{what} is not supported")


def element_type(code: int) -> DType:
    name = _NAMES.get(code, f"number {code}")
    support(name in _TYPES, f"the type {name.lower()}")
    return np.dtype(_TYPES[name])


def read_array(tensor: messages.TensorProto, model: Path | None) -> Array:
    """`model` is the file that `tensor` is from."""
    values = _find_values(tensor, model, None, None)
    assert not isinstance(values, Extent)
    return values


def _find_values(
    tensor: messages.TensorProto,
    model: Path | None,
    payload: Span | None,
    held: dict[Path, HeldFile] | None,
) -> Array | Extent:
    """Weights stay in a `payload`, and in an external file that can be among those `held`."""
    with located(f"tensor {tensor.name!r}"):
        dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
        require(min(shape, default=0) >= 0, f"expected no negative size, found shape {shape}")
        try:
            if tensor.data_location == messages.TensorProto.EXTERNAL:
                if model is None:
                    raise NnrtError("its data are in another file, so load the model by its path")
                data = _find_external(tensor, dtype, model, held)
            elif tensor.HasField("segment"):
                raise ValueError("it is only a segment")
            else:
                data = payload or _inner_values(tensor, dtype)
            if isinstance(data, Span):
                is_whole = data.size == math.prod(shape) * dtype.itemsize
                if dtype in TYPES_IN_PLACE and is_whole and len(shape) <= MAX_RANK:
                    return Extent(data.file, data.start, shape, dtype=dtype)
                data.readinto(content := np.empty(data.size, np.uint8))
                data = content.view(dtype.newbyteorder("<"))
            return np.asarray(data.reshape(shape), working_type(dtype))
        except ValueError as error:
            raise NnrtError(f"its data are damaged, or do not fit shape {shape}") from error


def _widened(tensor: messages.TensorProto, model: Path | None, payload: Span | None) -> Array:
    """int4 and uint4 both become int8, so that no rule takes them for packed bytes."""
    shape, packed = tuple(tensor.dims), messages.TensorProto()
    with located(f"tensor {tensor.name!r}"):
        require(min(shape, default=0) >= 0, f"expected no negative size, found shape {shape}")
    packed.CopyFrom(tensor)
    packed.data_type, packed.dims[:] = messages.TensorProto.UINT8, [(math.prod(shape) + 1) // 2]
    pairs = _find_values(packed, model, payload, None)
    pairs = next(pairs.blocks(pairs.size)) if isinstance(pairs, Extent) else pairs
    high_ends = np.stack([pairs << 4, pairs], -1)
    is_signed = tensor.data_type == messages.TensorProto.INT4
    numbers = (high_ends.view(np.int8) if is_signed else high_ends) >> 4
    return numbers.view(np.int8).ravel()[: math.prod(shape)].reshape(shape)


def _inner_values(tensor: messages.TensorProto, dtype: DType) -> Array:
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype.newbyteorder("<"))
    if dtype.name in _FIELDS:
        name, listed = _FIELDS[dtype.name]
        return np.array(getattr(tensor, name), listed).astype(dtype, copy=False)
    # The other types have their bits at the low end of an int32.
    return np.array(tensor.int32_data, np.int32).astype(f"u{dtype.itemsize}").view(dtype)


def read_sparse_array(sparse: messages.SparseTensorProto, model: Path | None) -> Array:
    values, indices = read_array(sparse.values, model), read_array(sparse.indices, model)
    check_memory(math.prod(sparse.dims) * values.itemsize)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def _find_external(
    tensor: messages.TensorProto, dtype: DType, model: Path, held: dict[Path, HeldFile] | None
) -> Array | Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries.get("location", ""))
    path = Path(os.path.realpath(model.parent / location))
    # A download cache links both files into one folder of its own.
    is_beside = path.is_relative_to(model.parent.resolve()) or path.parent == model.resolve().parent
    require(
        is_beside and not location.is_absolute() and ".." not in location.parts,
        f"external data must be in the model's own folder, found {str(location)!r}",
    )
    with located(f"external data {str(location)!r}"):
        require(stat.S_ISREG(path.stat().st_mode), "expected a plain file")
        offset, count = int(entries.get("offset", 0)), math.prod(tensor.dims)
        size, length = count * dtype.itemsize, path.stat().st_size
        require(
            int(entries.get("length", size)) == size,
            f"expected a length of {size} bytes, found {entries.get('length')}",
        )
        require(
            0 <= offset <= length - size,
            f"expected {size} bytes from offset {offset}, found a file of {length}",
        )
        check_memory(size)
        if held is not None and dtype == np.float32 and size >= LEAST_BYTES:
            if path not in held and len(held) < MOST_HELD:
                with path.open("rb") as file:
                    if kept := hold(file):
                        held[path] = kept
            if path in held:
                return Span(held[path], offset, size)
        return np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset)
