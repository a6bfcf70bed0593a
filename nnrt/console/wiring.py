"""What follows from the links of a flattened network: order, loops and sizes that flow back."""

from collections import deque
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.limits import NESTING
from nnrt.base.ordering import depth_first
from nnrt.console.flattening import Node, Time

Loops = tuple[Node, ...]  # the layers that start them, the outermost first
_STARTS = {
    "RepeatEnd": "RepeatStart",
    "RecurrentOutput": "RecurrentInput",
    "Delay": "RecurrentInput",
}
_ENDS = ("RepeatEnd", "RecurrentOutput")


class Wiring:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._readers: dict[Node, list[tuple[int, Node]]] = {node: [] for node in nodes}
        for node in nodes:
            for pin, source in node.links:
                self._readers[source].append((pin, node))
        self.ends = [node for node in nodes if not self._readers[node]]
        needs = {node: _needs(node) for node in nodes}
        self.order = _ordered(needs)
        # For each Parameter without a size: the layer and the pin whose shape it takes.
        self.takers = self._takers()
        for parameter, (taker, _) in self.takers.items():
            needs[parameter] += taker.sources()
        self.order = _ordered(needs) if self.takers else self.order
        self.loops = self._loops()
        for node in self.order:
            with located(node):
                self._check_loops(node)

    def loop_of(self, node: Node) -> Node:
        """The start of the loop that a Delay or an end belongs to."""
        return self._outside(node)[-1]

    def _takers(self) -> dict[Node, tuple[Node, int]]:
        """The earliest layer that a Parameter reaches at a side pin, through first pins alone."""
        places = {node: place for place, node in enumerate(self.order)}
        reached: dict[Node, tuple[Node, int]] = {}
        for node in reversed(self.order):
            found = [
                (reader, pin) if pin else reached[reader]
                for pin, reader in self._readers[node]
                if pin or (reader in reached and len(reader.sources()) == 1)
            ]
            if found:
                reached[node] = min(found, key=lambda taker: places[taker[0]])
        takers = {}
        for node in self.order:
            if node.type == "Parameter" and node.properties.entry("Size").text == "*GraphOutput":
                require(node in reached, f"{node}: it needs a Size, as it leads to no side pin")
                takers[node] = reached[node]
        return takers

    def _outside(self, node: Node) -> Loops:
        """The loops that a node's inputs come from."""
        return max((self.loops[source] for _, source in node.links), key=len, default=())

    def _loops(self) -> dict[Node, Loops]:
        """A Delay is in the loop of a later layer, so changes are passed on until none is left."""
        self.loops = dict.fromkeys(self.order, ())
        pending = deque(self.order)
        while pending:
            loops = self._outside(node := pending.popleft())
            if node.type in _ENDS:
                loops = loops[:-1]
            elif node.type in _STARTS.values():
                with located(node):
                    require(node not in loops, "its loop is not closed before it comes round")
                    NESTING.check(len(loops) + 1, "loops nest")
                loops = (*loops, node)
            if len(loops) > len(self.loops[node]):
                self.loops[node] = loops
                pending += (reader for _, reader in self._readers[node])
        return self.loops

    def _check_loops(self, node: Node) -> None:
        outside = self._outside(node)
        for _, source in node.links:
            if (loops := self.loops[source]) != outside[: len(loops)]:
                names = listing([outside[-1].name, loops[-1].name])
                raise NnrtError(f"its inputs come from different loops, {names}")
        if start := _STARTS.get(node.type):
            is_inside = outside and outside[-1].type == start
            require(is_inside, f"the innermost loop round it must start with a {start}")
        if self.loops[node] and not self._readers[node]:
            raise NnrtError(f"it ends the network, but the loop of {self.loops[node][-1]} is open")


def in_console_order(sources: Sequence[Node]) -> list[Node]:
    """Console links a layer anew as it writes out a unit, which makes that input its last."""

    def joints(source: Node) -> list[Time]:
        found = []
        while source.joint:
            found.append(source.joint)
            source = source.links[0][1]
        return sorted(found, reverse=True)

    return sorted(sources, key=joints)


def _needs(node: Node) -> list[Node]:
    """The nodes whose shapes must be known first. A unit's arguments may use its input's."""
    is_sized = node.type == "Delay" and "Input" not in node.properties.entry("Size").text
    needs = [source for pin, source in node.links if pin or not is_sized]
    entry = node.units[-1].entry if node.units else None
    return [*needs, entry] if entry and entry is not node else needs


def _ordered(needs: Mapping[Node, Sequence[Node]]) -> list[Node]:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        first, *circle = error.args[1]
        raise NnrtError(
            f"{first}: the layers {listing(node.name for node in circle)} wait for each other in "
            "a circle; only a Delay with a Size of its own may close one"
        ) from error
    return list(depth_first(needs, needs.__getitem__))
