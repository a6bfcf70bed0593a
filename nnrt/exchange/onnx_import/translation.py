"""Walking an ONNX graph node by node, for inputs whose sizes may be symbolic."""

import contextlib
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from nnrt.base.errors import SIGNS_OF_DAMAGE, NnrtError, listing, located, require
from nnrt.base.ordering import depth_first
from nnrt.exchange.onnx_import.answers import Answers
from nnrt.exchange.onnx_import.operators import defaults_of, find_schema, standard_body
from nnrt.exchange.onnx_import.rules import RULES
from nnrt.exchange.onnx_import.rules.registry import Scope
from nnrt.exchange.onnx_import.source import (
    Function,
    Graph,
    Node,
    Opsets,
    Reference,
    Source,
    support,
)
from nnrt.exchange.onnx_import.tensors import Tensor, constant
from nnrt.factory.measuring import UnmeasuredError
from nnrt.graph.sizes import Assumptions

MOST_NODES = 200_000  # once loops and functions are written out
_MOST_DEPTH = 40


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    """An invalid file can break any assumption about ranks, lengths and attributes' types."""
    try:
        yield
    except (*SIGNS_OF_DAMAGE, AssertionError) as error:
        raise NnrtError(f"it is not valid ONNX ({type(error).__name__}: {error})") from error


class _Frame(NamedTuple):
    values: MutableMapping[str, Any]  # tensors, and lists for sequences of them
    opsets: Opsets
    arguments: Mapping[str, Any]  # the attributes that the function in hand was called with
    depth: int


class Translation:
    def __init__(self, source: Source, answers: Answers, assumptions: Assumptions) -> None:
        self._assumptions = assumptions
        self._source, self._answers, self._count = source, answers, 0

    def run(self, given: Mapping[str, Tensor]) -> dict[str, Any]:
        """Every value of the main graph by name. `given` has its inputs and weights."""
        graph = self._source.graph
        values = {name: constant(array) for name, array in graph.initializers.items()} | dict(given)
        frame = _Frame(values, self._source.opsets, {}, 0)
        for node in _in_order(graph.nodes):
            try:
                self._translate(node, frame)
            except UnmeasuredError as stop:
                raise UnmeasuredError(f"node {node.label!r} ({node.operator})") from stop
            _name_results(node, values)
        return values

    def _translate(self, node: Node, frame: _Frame) -> None:
        self._count += 1
        require(
            self._count <= MOST_NODES, f"written out, it is past the limit of {MOST_NODES} nodes"
        )
        self._assumptions.place = f"node {node.label!r} ({node.operator})"
        with located(self._assumptions.place), refusing_damage():
            inputs = [_look_up(frame, name) if name else None for name in node.inputs]
            attributes = {
                name: frame.arguments[value.name] if isinstance(value, Reference) else value
                for name, value in node.attributes.items()
                if not isinstance(value, Reference) or value.name in frame.arguments
            }
            count = max((i + 1 for i, name in enumerate(node.outputs) if name), default=0)
            results = self._results(node, inputs, attributes, count, frame)
            support(len(results) >= count, f"output {count}")
            frame.values.update(zip(node.outputs, results, strict=False))

    def _results(
        self, node: Node, inputs: list[Any], attributes: dict[str, Any], count: int, frame: _Frame
    ) -> Sequence[Any]:
        if function := self._source.functions.get(node.operator):
            return self._call(function, node, inputs, attributes, frame)
        schema = find_schema(node.domain, node.kind, frame.opsets)
        opset, defaults = frame.opsets.get(node.domain, 1), defaults_of(schema)
        if not (rule := RULES.get(node.operator)):
            support(schema, "this operator")
            body = standard_body(schema, node, attributes, inputs, opset)
            return self._call(body, node, inputs, attributes, frame)
        while inputs and inputs[-1] is None:
            inputs.pop()
        scope = Scope(node.operator, opset, count, self._answers, partial(self._inner, frame))
        return rule.apply(scope, inputs, attributes, defaults)

    def _call(
        self,
        function: Function,
        node: Node,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        frame: _Frame,
    ) -> list[Any]:
        opsets, arguments = {**frame.opsets, **function.opsets}, {**function.defaults, **attributes}
        inputs = [*inputs, *[None] * (len(function.body.inputs) - len(inputs))]
        inner = self._enter(function.body, inputs, _Frame({}, opsets, arguments, frame.depth))
        pairs = zip(function.body.outputs, node.outputs, strict=False)
        return [_look_up(inner, name) if wanted else None for name, wanted in pairs]

    def _inner(self, frame: _Frame, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        inner = self._enter(graph, inputs, frame)
        return [_look_up(inner, name) for name in graph.outputs]

    def _enter(self, graph: Graph, inputs: Sequence[Any], outer: _Frame) -> _Frame:
        require(outer.depth < _MOST_DEPTH, f"graphs nest past the limit of {_MOST_DEPTH} levels")
        require(
            len(inputs) == len(graph.inputs),
            f"its body takes {len(graph.inputs)} inputs, found {len(inputs)}",
        )
        values: dict[str, Any] = {name: constant(x) for name, x in graph.initializers.items()}
        values.update(zip(graph.inputs, inputs, strict=True))
        frame = outer._replace(values=ChainMap(values, outer.values), depth=outer.depth + 1)
        for node in graph.nodes:
            self._translate(node, frame)
        return frame


def _look_up(frame: _Frame, name: str) -> Any:
    if name not in frame.values:
        raise NnrtError(f"nothing before it gives the value {listing([name])}")
    return frame.values[name]


def _in_order(nodes: Sequence[Node]) -> list[Node]:
    """The standard asks for this order, but tools that edit graphs do not always keep it."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}

    def feeders(index: int) -> list[int]:
        inner = Graph([], [], [nodes[index]], {}).all_nodes()
        return [producers[x] for node in inner for x in node.inputs if x in producers]

    return [nodes[index] for index in depth_first(range(len(nodes)), feeders)]


def _name_results(node: Node, values: Mapping[str, Any]) -> None:
    """Give the file's names to what a node has added."""
    pending = []
    for name in filter(None, node.outputs):
        if isinstance(y := values[name], Tensor) and y.call and not y.name:
            y.name = name
            pending.append(y.call)
    while pending:
        if not (made := pending.pop()).label:
            made.label = node.label
            pending += (x.call for x in made.inputs if x.call)
