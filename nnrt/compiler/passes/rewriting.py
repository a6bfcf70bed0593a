"""The machinery that every pass shares."""

from collections.abc import Callable, Sequence

from nnrt.graph.core import Graph, Node, Operation, Placeholder, Value, attribute
from nnrt.graph.loop import Loop, trace_loop
from nnrt.graph.sizes import hints
from nnrt.graph.views import reshape

# (the old node, its inputs in the new graph) -> what replaces its output, or None to keep the node
Rule = Callable[[Node, Sequence[Value]], Value | None]


class Scratch(Graph):
    """A graph whose nodes are in no other, so that a rewrite may change them and spoil it.

    That spares copying every node in every pass. Its rules must not walk the old graph.
    """


def scratch_copy(graph: Graph) -> Scratch:
    return Scratch(graph.inputs, graph.interpret(graph.inputs, Node.copy))


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Rebuild `graph` node by node through `rule`, inside loops too. Placeholders stay the same."""
    if not (new := _rebuild(graph, graph.inputs, rule)):
        return graph
    return type(graph)(graph.inputs, [new.get(y, y) for y in graph.outputs])


def replace_all(graph: Graph, kind: type, form: Callable[..., Value | None]) -> Graph:
    """Write each operation of one `kind` as `form(op, *inputs)`, unless that is None."""
    return rewrite(
        graph, lambda node, xs: form(node.op, *xs) if isinstance(node.op, kind) else None
    )


def _rebuild(graph: Graph, inputs: Sequence[Value], rule: Rule) -> dict[Value, Value]:
    """The values that are replaced. From the first on, each node moves up, to keep the order."""
    new = {old: x for old, x in zip(graph.inputs, inputs, strict=True) if old is not x}
    used, is_scratch = set[Value](), isinstance(graph, Scratch)
    if any(type(node.op) is Loop for node in graph.nodes):
        used = {x for node in graph.nodes for x in node.inputs}.union(graph.outputs)
    for node in graph.nodes:
        operands = [new.get(x, x) for x in node.inputs] if new else node.inputs
        if type(op := node.op) is Loop:
            kept = [i for i, y in enumerate(node.outputs) if i < op.states or y in used]
            results = _rebuild_loop(op, operands, kept, rule)
            attribute(results, node.origin)
            new.update(zip((node.outputs[i] for i in kept), results, strict=True))
        elif (replacement := rule(node, operands)) is not None:
            old = node.output
            assert replacement.dtype == old.dtype
            if replacement.shape != old.shape:  # a rule may have pinned a symbol
                assert hints(replacement.shape) == hints(old.shape)
                replacement = reshape(replacement, old.shape)
            if replacement.node.origin is None:
                attribute([replacement], node.origin)
            new[old] = replacement
        else:
            assert type(op) is not Placeholder, "an input is missing from the graph's list"
            if new and is_scratch:
                node.move_to_end(operands)
            elif new:
                new.update(zip(node.outputs, node.copy(operands), strict=True))
    return new


def _rebuild_loop(
    loop: Loop, operands: Sequence[Value], kept: Sequence[int], rule: Rule
) -> Sequence[Value]:
    """Tracing the body again moves out whatever the rule adds that no step changes."""
    states, sequences, invariants = loop.split(operands)
    body = Graph(loop.body.inputs, [loop.body.outputs[i] for i in kept])

    def step(slots: list[Value]) -> list[Value]:
        new = _rebuild(body, slots + invariants, rule)
        return [new.get(y, y) for y in body.outputs]

    return trace_loop(step, states, sequences, loop.reverse, loop.ends_early)


def merge_repeats(graph: Graph) -> Graph:
    """Compute each distinct (operation, inputs) once."""
    seen: dict[tuple[Operation, tuple[Value, ...]], Value] = {}
    staying = set(graph.nodes) if isinstance(graph, Scratch) else ()

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if len(node.outputs) > 1:
            return None
        if (same := seen.get(key := (node.op, tuple(inputs)))) is not None:
            return same
        if node in staying:
            seen[key] = node.output
            return None
        return seen.setdefault(key, node.copy(inputs)[0])

    return rewrite(graph, rule)
