"""A network with its units and imports written out, as one list of linked nodes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.limits import LOOP_COPIES, NESTING
from nnrt.base.names import Names
from nnrt.console.catalogue import NOTES
from nnrt.console.diagrams import Diagram, Diagrams, Layer, pass_over, require_short
from nnrt.console.ini import Entry
from nnrt.console.lstm import lstm_diagram
from nnrt.console.properties import Properties

Time = tuple[float, ...]
_INSERTING = ("Unit", "LSTM", "Import")


@dataclass(eq=False)
class Node:
    """A unit's node hands on the value of its last layer, and its Inputs those of its sources."""

    name: str
    properties: Properties
    units: tuple[Node, ...]  # that it is inside, the outermost first
    links: list[tuple[int, Node]] = field(default_factory=list)  # pins and sources
    entry: Node | None = None  # of a unit: the Input behind its first pin
    joint: Time = ()  # of a node that only hands on a value: when it came to do so

    @property
    def layer(self) -> Layer:
        return self.properties.layer

    @property
    def type(self) -> str:
        return self.layer.type

    def sources(self, pin: int = 0) -> list[Node]:
        return [source for each, source in self.links if each == pin]

    def __str__(self) -> str:
        lines = (node.layer.line for node in (self, *reversed(self.units)))
        return Entry("", next(filter(None, lines), 0)).place(f"layer {self.name!r}")


def require_room(diagrams: Diagrams, names: Iterable[str]) -> None:
    """Count the layers and links that these networks flatten to, before any is made."""
    counts: dict[Diagram, int] = {}

    def count(diagram: Diagram, path: tuple[str, ...]) -> int:
        if diagram not in counts:
            total = len(diagram.layers) + len(diagram.links)
            for layer in diagram.layers:
                if layer.type in _INSERTING:
                    place = located(f"network {diagram.name!r}: {layer}")
                    with place:
                        inner = _inserted(layer, diagrams)
                        is_circle = layer.type != "LSTM" and inner.name in path
                        require(not is_circle, f"the network {inner.name!r} contains itself")
                        NESTING.check(len(path), "units nest")
                    total += count(inner, (*path, inner.name))
                    with place:
                        LOOP_COPIES.check(total, "with it, the units expand to")
            counts[diagram] = total
        return counts[diagram]

    total = sum(count(diagrams[name], (name,)) for name in names)
    LOOP_COPIES.check(total, "the networks expand to")


def flattened(diagrams: Diagrams, name: str) -> list[Node]:
    names = Names()
    nodes = list(_nodes(diagrams[name], (), names).values())
    turns: dict[Node, int] = {}
    for turn, node in enumerate(nodes):  # which grows
        if node.type in _INSERTING:
            turns[node] = turn
            with located(node):
                diagram = _inserted(node.layer, diagrams)
                if node.type == "Import":
                    inner = _nodes(diagram, node.units, names)
                else:
                    inner = _nodes(diagram, (*node.units, node), names)
                    # Console writes out units in order, each after those inside it.
                    time = (*(turns[unit] for unit in (*node.units, node)), math.inf)
                    _connect(node, diagram, inner, time)
            nodes += inner.values()
    return nodes


def _inserted(layer: Layer, diagrams: Diagrams) -> Diagram:
    if layer.type == "LSTM":
        return lstm_diagram()
    return diagrams[layer.properties.get("Network", Entry("")).text]


def _nodes(diagram: Diagram, units: tuple[Node, ...], names: Names) -> dict[Layer, Node]:
    prefix, unit = (f"{units[-1].name}/", units[-1].properties) if units else ("", None)
    require_short(prefix, "its name, with those of the units round it,")
    arguments: dict[str, Properties] = {}
    nodes = {
        layer: Node(names.fresh(prefix + layer.name), Properties(layer, arguments, unit), units)
        for layer in diagram.layers
    }
    arguments |= {x.name: node.properties for x, node in nodes.items() if x.type == "Argument"}
    for link in diagram.links:
        nodes[link.target].links.append((link.pin, nodes[link.source]))
    return nodes


def _connect(unit: Node, diagram: Diagram, inner: Mapping[Layer, Node], time: Time) -> None:
    arguments = {x.name: node.properties for x, node in inner.items() if x.type == "Argument"}
    unit.properties.inner = arguments
    inputs = _inputs_by_pin([node for node in inner.values() if node.type == "Input"])
    if unit.type == "Unit":
        known = {*unit.layer.kind.defaults, *arguments}
        inside = tuple(f"{layer.name}." for layer in inner)
        stated = (key for key in unit.layer.properties if not key.startswith(inside))
        pass_over(unit.layer, [key for key in stated if key not in known], ())
    require(unit.sources(), "no link leads to its input")
    for pin, source in unit.links:
        if pin in diagram.side_pins:
            layer, inner_pin = diagram.side_pins[pin]
            inner[layer].links.append((inner_pin, source))
            continue
        require(pin in inputs, f"a link ends at pin {pin}, but no Input in it has that Order")
        require(not inputs[pin].links, f"several links end at its pin {pin}")
        inputs[pin].links, inputs[pin].joint = [(0, source)], (*time, pin)
    read = {link.source for link in diagram.links}
    ends = [layer for layer in diagram.layers if layer not in read and layer.type not in NOTES]
    require(
        len(ends) == 1,
        f"the network {diagram.name!r} must end in one layer to be a unit, "
        f"found {listing(layer.name for layer in ends)}",
    )
    unit.links, unit.entry, unit.joint = [(0, inner[ends[0]])], inputs[0], (*time, math.inf)


def _inputs_by_pin(inputs: list[Node]) -> dict[int, Node]:
    if len(inputs) == 1:
        return {0: inputs[0]}
    pins: dict[int, Node] = {}
    for node in inputs:
        with located(node):
            if (pin := node.properties.whole("Order")) >= 0:
                require(pin not in pins, f"another Input has the Order {pin} too")
                pins[pin] = node
    if 0 not in pins:
        raise NnrtError("the network of a unit needs one Input, or one whose Order is 0")
    return pins
