"""Recurrent layers.

Sequences are (steps, batch, features), and states (layers, directions, batch, units).
`training` changes no value, but nnabla runs backward only where a file sets it.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.activations import relu
from nnrt.functions.checks import expect_shape, require_mode
from nnrt.functions.registry import function
from nnrt.graph.contraction import tensordot
from nnrt.graph.core import Value
from nnrt.graph.elementwise import sigmoid, tanh
from nnrt.graph.loop import scan
from nnrt.graph.views import broadcast, concatenate, move_axis, narrow, pick, reshape, stack


class Cell(NamedTuple):
    """What tells one kind of layer from another."""

    gates: Shape  # the axis that a weight has for its gates, if any
    biases: Shape  # likewise; those past the gates are for `advance` to add
    # (the input's share of the gates, the state's share, states, bias) -> the next states
    advance: Callable[[Value, Value, list[Value], Value | None], list[Value]]


_NONLINEARITIES = {"tanh": tanh, "relu": relu}


@function("RNN")
def rnn(
    x: Value,
    h: Value,
    weight_l0: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    bidirectional: bool = False,
    training: bool = True,
) -> Sequence[Value]:
    """Elman layers over (steps, batch, features): the output sequence and the last `h`."""
    require_mode(nonlinearity, _NONLINEARITIES, "nonlinearity")
    activate = _NONLINEARITIES[nonlinearity]
    cell = Cell((), (), lambda driven, fed_back, states, bias: [activate(driven + fed_back)])
    return _layers(cell, x, [h], weight_l0, [weight, bias], num_layers, bidirectional)


@function("LSTM")
def lstm(
    x: Value,
    h: Value,
    c: Value,
    weight_l0: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    num_layers: int = 1,
    bidirectional: bool = False,
    training: bool = True,
) -> Sequence[Value]:
    """LSTM layers over (steps, batch, features): the output sequence, the last `h` and `c`."""
    cell = Cell((4,), (4,), _advance_lstm)
    return _layers(cell, x, [h, c], weight_l0, [weight, bias], num_layers, bidirectional)


@function("GRU")
def gru(
    x: Value,
    h: Value,
    weight_l0: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    num_layers: int = 1,
    bidirectional: bool = False,
    training: bool = True,
) -> Sequence[Value]:
    """GRU layers over (steps, batch, features): the output sequence and the last `h`."""
    cell = Cell((3,), (4,), _advance_gru)
    return _layers(cell, x, [h], weight_l0, [weight, bias], num_layers, bidirectional)


def _advance_lstm(
    driven: Value, fed_back: Value, states: list[Value], bias: Value | None
) -> list[Value]:
    # Divided first, the gates can be finished by the kernel that multiplies.
    entry, forget, candidate, release = map(operator.add, _by_gate(driven), _by_gate(fed_back))
    c = sigmoid(forget) * states[1] + sigmoid(entry) * tanh(candidate)
    return [sigmoid(release) * tanh(c), c]


def _advance_gru(
    driven: Value, fed_back: Value, states: list[Value], bias: Value | None
) -> list[Value]:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = _by_gate(driven), _by_gate(fed_back)
    if bias is not None:
        h_new = h_new + narrow(bias, 0, 3, 4)
    update = sigmoid(x_update + h_update)
    new = tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
    return [(1 - update) * new + update * states[0]]


def _by_gate(gates: Value) -> list[Value]:
    return [pick(gates, i, axis=1) for i in range(gates.shape[1])]


def _layers(
    cell: Cell,
    x: Value,
    states: list[Value],
    weight_l0: Value,
    optional: list[Value | None],
    num_layers: int,
    bidirectional: bool,
) -> Sequence[Value]:
    """With one layer a file has no `weight`, and the bias takes its place in `optional`."""
    h, rest = states[0], [value for value in optional if value is not None]
    require(
        x.ndim == 3 and h.ndim == 4,
        f"expected x of rank 3 and h of rank 4, found shapes {x.shape} and {h.shape}",
    )
    require(num_layers >= 1, f"num_layers must be at least 1, found {num_layers}")
    directions, units, deep = 1 + bidirectional, h.shape[-1], num_layers > 1
    for name, state in zip("hc", states, strict=False):
        expect_shape(state, (num_layers, directions, x.shape[1], units), name)
    fixed = 2 + len(states)
    require(
        deep <= len(rest) <= deep + 1,
        f"expected {fixed + deep} or {fixed + deep + 1} inputs, found {fixed + len(rest)}",
    )
    rows = (directions, *cell.gates, units)
    weights = [expect_shape(weight_l0, (*rows, x.shape[2] + units), "weight_l0")]
    if deep:
        expect_shape(rest[0], (num_layers - 1, *rows, (directions + 1) * units), "weight")
        weights += (pick(rest[0], i) for i in range(num_layers - 1))
    bias = None
    if len(rest) > deep:
        bias = expect_shape(rest[-1], (num_layers, directions, *cell.biases, units), "a bias")

    finals = []
    for layer, weight in enumerate(weights):
        sequences = []
        for direction in range(directions):
            first = [pick(pick(state, layer), direction) for state in states]
            offsets = None if bias is None else pick(pick(bias, layer), direction)
            final, sequence = _run(cell, x, first, pick(weight, direction), offsets, direction == 1)
            finals.append(final)
            sequences.append(sequence)
        x = concatenate(sequences, axis=2)
    return x, *(reshape(stack(parts), h.shape) for parts in zip(*finals, strict=True))


def _run(
    cell: Cell, x: Value, states: list[Value], weight: Value, bias: Value | None, reverse: bool
) -> tuple[list[Value], Value]:
    """One layer in one direction."""
    weight = move_axis(weight, -1, 0)  # (features + units, gate, units)
    features = x.shape[2]
    # The input's share needs no state, so all steps get theirs from one large product.
    driven = tensordot(x, narrow(weight, 0, 0, features))
    if bias is not None:
        driven = driven + broadcast(narrow(bias, 0, 0, weight.shape[1]), driven.shape)

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        fed_back = tensordot(states[0], narrow(weight, 0, features, weight.shape[0]))
        states = cell.advance(items[0], fed_back, states, bias)
        return states, states[:1]

    final, (sequence,) = scan(step, states, [driven], reverse=reverse)
    return final, sequence
