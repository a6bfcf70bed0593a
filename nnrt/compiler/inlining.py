"""Which elementwise values are computed where they are used, and so never reach memory."""

from collections.abc import Callable
from typing import NamedTuple

from nnrt.compiler.kernels import CustomKernel
from nnrt.graph.core import Graph, Node, Value
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reduce

_LARGEST_TREE = 64
_COSTS = {"divide": 4, "erf": 16, "power": 32} | dict.fromkeys(
    ("sqrt", "exp", "log", "tanh", "sigmoid"), 8
)


class _Tree(NamedTuple):
    cost: int
    full_size_leaves: frozenset[Value]


def operation_cost(op: Elementwise) -> int:
    return _COSTS.get(op.name, 1)


def inlined_values(graph: Graph, supported: Callable[[Node], bool], cheap: int) -> set[Value]:
    """A value with one user is inlined. One with several is repeated in each if it is `cheap`."""
    users, outputs = graph.users(), set(graph.outputs)
    trees: dict[Value, _Tree] = {}
    for node in graph.nodes:
        if not (isinstance(node.op, Elementwise) and supported(node)):
            continue
        value = node.output
        cost, leaves = operation_cost(node.op), set[Value]()
        for operand in dict.fromkeys(node.inputs):
            if operand in trees:
                cost += trees[operand].cost
                leaves |= trees[operand].full_size_leaves
            elif operand.size == value.size:
                leaves.add(operand)
        if value in outputs or not all(supported(n) and _takes_in(n, value) for n in users[value]):
            continue
        # Work on what a custom kernel gives to nothing else is free in its epilogue.
        in_epilogue = any(isinstance(x.op, CustomKernel) and len(users[x]) == 1 for x in leaves)
        repeatable = cost <= cheap and len(leaves) <= 1 and not in_epilogue
        if repeatable or (len(users[value]) == 1 and cost <= _LARGEST_TREE):
            trees[value] = _Tree(cost, frozenset(leaves))
    return set(trees)


def _takes_in(user: Node, value: Value) -> bool:
    """A user that stretches the value would compute each element many times."""
    if isinstance(user.op, Elementwise):
        return user.output.size == value.size
    return isinstance(user.op, Reduce)
