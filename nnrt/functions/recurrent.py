"""Recurrent layers.

Sequences are (steps, batch, features), and states (layers, directions, batch, units).
"""

from collections.abc import Sequence

from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape
from nnrt.functions.registry import function
from nnrt.graph.contraction import tensordot
from nnrt.graph.core import Value
from nnrt.graph.elementwise import sigmoid, tanh
from nnrt.graph.loop import scan
from nnrt.graph.views import broadcast, concatenate, move_axis, narrow, pick, reshape, stack


@function("LSTM")
def lstm(
    x: Value,
    h: Value,
    c: Value,
    weight_l0: Value,
    *rest: Value,
    num_layers: int = 1,
    bidirectional: bool = False,
) -> Sequence[Value]:
    """`rest` is the weight of the later layers, if there are any, then an optional bias."""
    require(
        x.ndim == 3 and h.ndim == 4,
        f"expected x of rank 3 and h of rank 4, found shapes {x.shape} and {h.shape}",
    )
    directions, units, deep = 1 + bidirectional, h.shape[-1], num_layers > 1
    for name, state in (("h", h), ("c", c)):
        expect_shape(state, (num_layers, directions, x.shape[1], units), name)
    require(
        deep <= len(rest) <= deep + 1,
        f"expected {4 + deep} or {5 + deep} inputs, found {4 + len(rest)}",
    )
    weights = [expect_shape(weight_l0, (directions, 4, units, x.shape[2] + units), "weight_l0")]
    if deep:
        shape = (num_layers - 1, directions, 4, units, (directions + 1) * units)
        weights += (pick(expect_shape(rest[0], shape, "weight"), i) for i in range(num_layers - 1))
    bias = None
    if len(rest) > deep:
        bias = expect_shape(rest[-1], (num_layers, directions, 4, units), "a bias")

    finals = []
    for layer, weight in enumerate(weights):
        sequences = []
        for direction in range(directions):
            states = [pick(pick(state, layer), direction) for state in (h, c)]
            offsets = None if bias is None else pick(pick(bias, layer), direction)
            final, sequence = _lstm_pass(
                x, states, pick(weight, direction), offsets, direction == 1
            )
            finals.append(final)
            sequences.append(sequence)
        x = concatenate(sequences, axis=2)
    return x, *(reshape(stack(states), h.shape) for states in zip(*finals, strict=True))


def _lstm_pass(
    x: Value, states: list[Value], weight: Value, bias: Value | None, reverse: bool
) -> tuple[list[Value], Value]:
    weight = move_axis(weight, -1, 0)  # (features + units, gate, units)
    features = x.shape[2]
    # The input's share needs no state, so all steps get theirs from one large product.
    driven = tensordot(x, narrow(weight, 0, 0, features))
    if bias is not None:
        driven = driven + broadcast(bias, driven.shape)

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        h, c = states
        gates = items[0] + tensordot(h, narrow(weight, 0, features, weight.shape[0]))
        entry, forget, candidate, release = (pick(gates, i, axis=1) for i in range(4))
        c = sigmoid(forget) * c + sigmoid(entry) * tanh(candidate)
        h = sigmoid(release) * tanh(c)
        return [h, c], [h]

    final, (sequence,) = scan(step, states, [driven], reverse=reverse)
    return final, sequence
