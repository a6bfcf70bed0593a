"""Running a computation node by node."""

from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import located
from nnrt.base.limits import check_memory
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.program import Computation
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import FLOAT32, Graph, Node, Value
from nnrt.graph.elementwise import cast
from nnrt.graph.evaluation import evaluate


class NumpyProgram:
    def __init__(self, computation: Computation, half: bool = False) -> None:
        graph = computation.graph()
        self._computation, self._graph = computation, round_products(graph) if half else graph
        for node in self._graph.nodes:
            with located(node.origin):
                check_memory(sum(value.size * value.dtype.itemsize for value in node.outputs))

    def run(self, feeds: Sequence[Array], *sizes: int) -> list[Array]:
        work = self._computation
        typed = [np.asarray(x, value.dtype) for x, value in zip(feeds, work.feeds, strict=True)]
        outputs = evaluate(self._graph, [*typed, *work.stored.values()])
        outputs = [np.array(output, order="C") for output in outputs]
        for value, output in zip(work.updates, outputs[len(work.results) :], strict=True):
            work.stored[value][...] = output
        return outputs[: len(work.results)]

    def refresh(self) -> None:
        """Nothing is derived from the stored arrays."""


class NumpyBackend:
    def __init__(self, half: bool = False) -> None:
        self._half = half

    def compile(self, computation: Computation) -> NumpyProgram:
        return NumpyProgram(computation, self._half)


def round_products(graph: Graph) -> Graph:
    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if isinstance(node.op, Contract | Convolutional) and node.output.dtype == FLOAT32:
            return _rounded(node.op(*map(_rounded, inputs)))
        return None

    return rewrite(graph, rule)


def _rounded(x: Value) -> Value:
    return cast(cast(x, "float16"), FLOAT32)
