"""Finding what an operator means: a rule of ours, or a body of other operators."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnrt.base.errors import UnsupportedError, require
from nnrt.exchange.onnx_import.rules import RULES
from nnrt.exchange.onnx_import.schemas import body_versions
from nnrt.exchange.onnx_import.source import (
    FOUR_BITS,
    Function,
    Node,
    Opsets,
    operator_of,
    plain_domain,
    read_attribute,
    read_function,
    read_opsets,
    support,
)
from nnrt.exchange.onnx_import.standard import catalog, messages
from nnrt.exchange.onnx_import.tensors import Tensor
from nnrt.graph.sizes import is_symbolic

_PLAIN = (
    messages.AttributeProto.FLOAT,
    messages.AttributeProto.INT,
    messages.AttributeProto.STRING,
)
_REFUSED = {"SequenceMap"}  # it has a body, but that needs operators that have no rule
# These only read the values of 4-bit integers, which may therefore be held in a wider type.
_TAKE_FOUR_BITS = (
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    "com.microsoft.GatherBlockQuantized",
)
_BLOCKED_DOMAIN = "com.microsoft.nchwc."
_BLOCKED_CURE = (
    "; ONNX Runtime laid this file out for one processor, so import the original, or save it "
    "again from the original at the optimization level ORT_ENABLE_EXTENDED"
)


class Schema(NamedTuple):
    domain: str
    kind: str
    since_version: int
    has_body: bool
    defaults: dict[str, Any]


def require_operators(model: messages.ModelProto) -> None:
    """Refuse a model by all the operators and attributes that nnrt lacks."""
    opsets = read_opsets(model.opset_import) or {"": 1}
    newest = catalog().newest_opset
    require(
        opsets.get("", 1) <= newest,
        f"it uses opset {opsets.get('')}, and the installed onnx package knows them up to "
        f"{newest}; run pip install --upgrade onnx",
    )
    functions = {operator_of(f.domain, f.name, f.overload): f for f in model.functions}
    missing, pending = set[str](), [(model.graph.node, opsets)]
    unseen, narrow = dict(functions), set(_four_bit_tensors(model.graph))
    while pending:
        nodes, versions = pending.pop()
        for node in _with_inner(nodes):
            name, domain = operator_of(node.domain, node.op_type, node.overload), node.domain
            if name not in _TAKE_FOUR_BITS and not narrow.isdisjoint(node.input):
                missing.add(f"{name} with 4-bit integers")
            if function := unseen.pop(name, None):
                pending.append((function.node, opsets | read_opsets(function.opset_import)))
            elif name not in functions:
                schema = find_schema(plain_domain(domain), node.op_type, versions)
                if name in RULES:
                    stated = {x.name: x for x in node.attribute if not x.ref_attr_name}
                    for key in RULES[name].unknown(stated):
                        x = stated[key]
                        if x.type in _PLAIN and read_attribute(x) != defaults_of(schema).get(key):
                            missing.add(f"{name} with {key}")
                elif not schema or name in _REFUSED or not schema.has_body:
                    missing.add(name)
    if missing:
        cure = _BLOCKED_CURE * any(name.startswith(_BLOCKED_DOMAIN) for name in missing)
        error = UnsupportedError(f"unsupported ONNX operators: {', '.join(sorted(missing))}{cure}")
        error.operators = sorted(missing)
        raise error


def _four_bit_tensors(graph: messages.GraphProto) -> Iterator[str]:
    inner = (x.g for node in _with_inner(graph.node) for x in node.attribute if x.HasField("g"))
    for each in (graph, *inner):
        yield from (x.name for x in each.initializer if x.data_type in FOUR_BITS)


def _with_inner(nodes: Iterable[messages.NodeProto]) -> Iterator[messages.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _with_inner(attribute.g.node)


def find_schema(domain: str, kind: str, opsets: Opsets) -> Schema | None:
    return _schema(domain, kind, opsets.get(domain, 0))


@functools.lru_cache(maxsize=1024)
def _schema(domain: str, kind: str, opset: int) -> Schema | None:
    versions = catalog().versions.get(domain, {}).get(kind, [])
    known = [version for version in versions if version[0] <= opset]
    if not known and not domain and kind in RULES:
        known = versions  # exporters have used some before their opset, as LayerNormalization
    if not known:
        return None
    since, has_body, serialized = known[-1]
    stated = [messages.AttributeProto.FromString(bytes.fromhex(x)) for x in serialized]
    return Schema(domain, kind, since, has_body, {x.name: read_attribute(x) for x in stated})


def defaults_of(schema: Schema | None) -> dict[str, Any]:
    return schema.defaults if schema else {}


def standard_body(
    found: Schema | None,
    node: Node,
    attributes: Mapping[str, Any],
    inputs: Sequence[Any],
    opset: int,
) -> Function:
    """The standard's own definition of an operator, which may depend on how it is used."""
    import onnx

    support(found and found.has_body, "this operator")
    assert found
    schema: Any = onnx.defs.get_schema(found.kind, found.since_version, found.domain)
    versions = body_versions(schema)
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        message = onnx.helper.make_node(node.kind, node.inputs, node.outputs, domain=node.domain)
        for name, value in attributes.items():
            support(isinstance(value, int | float | str | tuple | np.ndarray), f"attribute {name}")
            value = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            kind = int(schema.attributes[name].type)
            message.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
        types = [_type_of(x) if isinstance(x, Tensor) else b"" for x in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, message.SerializeToString(), types
        )
    support(body, "this use of the operator")
    return read_function(messages.FunctionProto.FromString(body))._replace(defaults=found.defaults)


def _type_of(x: Tensor) -> bytes:
    import onnx

    code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    axes = [str(n) if is_symbolic(n) else n for n in x.shape]
    return onnx.helper.make_tensor_type_proto(code, axes).SerializeToString()
