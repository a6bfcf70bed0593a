"""Freeing the batch axis.

Shapes are static, so the network is drafted at several batch sizes. The drafts must be the same but
for some numbers. Two sizes give each of those as `slope * batch + offset`, and a third checks it.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from nnrt.base.arrays import Array, DType
from nnrt.base.errors import located, require
from nnrt.exchange.onnx_export.draft import Draft, Operand, Port, Step
from nnrt.exchange.onnx_export.operators import INT64
from nnrt.factory.network import NetworkGraph
from nnrt.functions import FUNCTIONS

BATCH = "batch"
_MOST_NUMBERS = 64  # in one operand that follows the batch size
_UNLIKE = "its form changes with the batch size"


def telling_sizes(graph: NetworkGraph) -> list[int]:
    """Batch sizes that no axis has by chance: small and large, odd and even."""
    sizes = {n for call in graph.calls for x in (*call.inputs, *call.outputs) for n in x.shape}
    primes = (n for n in itertools.count(7) if all(n % k for k in range(2, n)))
    unused: Iterator[int] = (p for p in primes if all(size % p for size in sizes))
    return [factor * next(unused) for factor in (1, 2, 30)]


def require_in_line(saved: NetworkGraph, others: Sequence[NetworkGraph]) -> None:
    """The shapes at the saved size must follow the rule that holds at the others."""
    graphs = [*others, saved]
    steps = [graph.batch_size - others[0].batch_size for graph in graphs]
    for calls in zip(*(graph.calls for graph in graphs), strict=True):
        function = calls[0].function
        if FUNCTIONS[function.type].uses("measure"):  # its shapes are guesses
            continue
        with located(repr(function.name)):
            for values in zip(*(call.outputs for call in calls), strict=True):
                require(len({value.ndim for value in values}) == 1, _UNLIKE)
                for a, b, c, own in zip(*(value.shape for value in values), strict=True):
                    linear = (c - a) * steps[1] == (b - a) * steps[2]
                    require(not linear or (own - a) * steps[1] == (b - a) * steps[3], _UNLIKE)


def with_free_batch(drafts: Sequence[Draft], sizes: Sequence[int]) -> Draft:
    """One draft for every batch size, or else a refusal that says what pins it."""
    return _Merge(drafts, sizes).draft


def _same(a: Operand, b: Operand) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return isinstance(a, str) and isinstance(b, str) and a == b
    return a.__array_interface__ == b.__array_interface__ or np.array_equal(a, b, equal_nan=True)


def _form(step: Step) -> object:
    inputs = [x if isinstance(x, str) else (x.shape, x.dtype) for x in step.inputs]
    return step.type, inputs, step.outputs, step.attributes


class _Merge:
    def __init__(self, drafts: Sequence[Draft], sizes: Sequence[int]) -> None:
        first, self._sizes = drafts[0], sizes
        self.draft = replace(
            first,
            steps=[],
            inputs={x: self._port([d.inputs[x] for d in drafts], x) for x in first.inputs},
            outputs={y: self._port([d.outputs[y] for d in drafts], y) for y in first.outputs},
        )
        self._terms: dict[tuple[DType, float, float], str] = {}
        for steps in itertools.zip_longest(*(draft.steps for draft in drafts)):
            step = next(filter(None, steps))
            with located(repr(step.name)):
                require(all(each and _form(each) == _form(step) for each in steps), _UNLIKE)
                columns = enumerate(zip(*(each.inputs for each in steps), strict=True))
                inputs = [self._operand(xs, (step.type, i) == ("Reshape", 1)) for i, xs in columns]
            self.draft.steps.append(replace(step, inputs=inputs))
        for name, array in first.initializers.items():
            same = all(_same(array, draft.initializers[name]) for draft in drafts[1:])
            require(same, f"the values of {name!r} depend on the batch size")

    def _port(self, ports: Sequence[Port], name: str) -> Port:
        require(len({len(port.axes) for port in ports}) == 1, f"{name!r}: {_UNLIKE}")
        axes = []
        for found in zip(*(port.axes for port in ports), strict=True):
            fixed = found[0] if len(set(found)) == 1 else None
            axes.append(BATCH if list(found) == list(self._sizes) else fixed)
        return Port(ports[0].dtype, axes)

    def _operand(self, operands: Sequence[Operand], is_new_shape: bool) -> Operand:
        first = operands[0]
        if isinstance(first, str) or all(_same(first, other) for other in operands[1:]):
            return first
        require(first.size <= _MOST_NUMBERS, _UNLIKE)
        numbers = np.stack(operands).reshape(len(operands), -1)
        varies = (numbers != numbers[0]).any(axis=0)
        if is_new_shape and varies.sum() == 1:
            return np.where(varies, -1, first)
        parts = [
            self._linear(column) if flag else column[:1]
            for column, flag in zip(numbers.T, varies, strict=True)
        ]
        joined = self._add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        if first.ndim == 1:
            return joined
        return self._add("Reshape", joined, np.array(first.shape, INT64))

    def _linear(self, numbers: Array) -> str:
        """A tensor with the one number that is `numbers` at the drafts' sizes."""
        (a, b, *_), (m, n, *_) = numbers.tolist(), self._sizes
        slope = (b - a) // (n - m) if numbers.dtype.kind in "iu" else (b - a) / (n - m)
        offset = a - slope * m
        precision = 1e-6 if numbers.dtype.kind == "f" else 0
        line = [slope * size + offset for size in self._sizes]
        require(np.allclose(line, numbers, rtol=precision, atol=0), _UNLIKE)
        return self._term(numbers.dtype, slope, offset)

    def _term(self, dtype: DType, slope: float, offset: float) -> str:
        if (key := (dtype, slope, offset)) in self._terms:
            return self._terms[key]
        if offset:
            term = self._add("Add", self._term(dtype, slope, 0), np.array([offset]).astype(dtype))
        elif slope != 1:
            term = self._add("Mul", self._term(dtype, 1, 0), np.array([slope]).astype(dtype))
        elif dtype != INT64:
            term = self._add("Cast", self._term(INT64, 1, 0), to=np_dtype_to_tensor_dtype(dtype))
        else:
            name, axes = next((x, p.axes) for x, p in self.draft.inputs.items() if BATCH in p.axes)
            term = self._add(
                "Gather", self._add("Shape", name), np.array([axes.index(BATCH)], INT64)
            )
        return self._terms.setdefault(key, term)

    def _add(self, kind: str, *inputs: Operand, **attributes: int) -> str:
        return self.draft.add(BATCH, kind, inputs, attributes).outputs[0]
