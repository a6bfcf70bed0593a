"""The machinery that every pass shares."""

from collections.abc import Callable, Sequence

from nnrt.graph.core import Graph, Node, Operation, Placeholder, Value, attribute
from nnrt.graph.loop import Loop, trace_loop
from nnrt.graph.sizes import hints
from nnrt.graph.views import reshape

# (the old node, its inputs in the new graph) -> what replaces its output, or None to keep the node
Rule = Callable[[Node, Sequence[Value]], Value | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Rebuild `graph` node by node through `rule`, inside loops too. Placeholders stay the same."""
    return Graph(graph.inputs, _rebuild(graph, graph.inputs, rule))


def replace_all(graph: Graph, kind: type, form: Callable[..., Value]) -> Graph:
    """Write each operation of one `kind` as `form(op, *inputs)`."""
    return rewrite(
        graph, lambda node, xs: form(node.op, *xs) if isinstance(node.op, kind) else None
    )


def _rebuild(graph: Graph, inputs: Sequence[Value], rule: Rule) -> list[Value]:
    new = dict(zip(graph.inputs, inputs, strict=True))
    used = {value for node in graph.nodes for value in node.inputs}.union(graph.outputs)
    for node in graph.nodes:
        assert not isinstance(node.op, Placeholder), "an input is missing from the graph's list"
        operands = [new[value] for value in node.inputs]
        old: Sequence[Value] = node.outputs
        results: Sequence[Value]
        if isinstance(node.op, Loop):
            kept = [i for i, y in enumerate(old) if i < node.op.states or y in used]
            old, results = [old[i] for i in kept], _rebuild_loop(node.op, operands, kept, rule)
        elif (replacement := rule(node, operands)) is None:
            results = node.copy(operands)
        else:
            assert hints(replacement.shape) == hints(node.output.shape)
            assert replacement.dtype == node.output.dtype
            results = [reshape(replacement, node.output.shape)]  # a rule may have pinned a symbol
        attribute(results, node.origin)
        new.update(zip(old, results, strict=True))
    return [new[value] for value in graph.outputs]


def _rebuild_loop(
    loop: Loop, operands: Sequence[Value], kept: Sequence[int], rule: Rule
) -> Sequence[Value]:
    """Tracing the body again moves out whatever the rule adds that no step changes."""
    states, sequences, invariants = loop.split(operands)
    body = Graph(loop.body.inputs, [loop.body.outputs[i] for i in kept])
    return trace_loop(
        lambda slots: _rebuild(body, slots + invariants, rule),
        states,
        sequences,
        loop.reverse,
        loop.ends_early,
    )


def merge_repeats(graph: Graph) -> Graph:
    """Compute each distinct (operation, inputs) once."""
    seen: dict[tuple[Operation, tuple[Value, ...]], list[Value]] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if len(node.outputs) > 1:
            return None
        same = seen.setdefault((node.op, tuple(inputs)), [])
        if not same:
            same += node.copy(inputs)
        return same[0]

    return rewrite(graph, rule)
