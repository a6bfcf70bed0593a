"""Recurrent layers: one operator for each layer, with the gates in ONNX's order."""

from collections.abc import Sequence
from typing import Any

from nnrt.exchange.onnx_export.operators import operators
from nnrt.exchange.onnx_export.ops.registry import op_for
from nnrt.graph.core import Value
from nnrt.graph.views import concatenate, narrow, pad, pick, reshape, stack, transpose

_GATES = {"RNN": (0,), "LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


@op_for("RNN")
def rnn(x: Value, h: Value, *weights: Value, nonlinearity: str) -> Sequence[Value]:
    return _layers("RNN", x, [h], weights, activations=[nonlinearity.title()] * h.shape[1])


@op_for("LSTM")
def lstm(x: Value, h: Value, c: Value, *weights: Value) -> Sequence[Value]:
    return _layers("LSTM", x, [h, c], weights)


@op_for("GRU")
def gru(x: Value, h: Value, *weights: Value) -> Sequence[Value]:
    return _layers("GRU", x, [h], weights, linear_before_reset=1)


def _layers(
    kind: str, x: Value, states: list[Value], parameters: Sequence[Value], **attributes: Any
) -> Sequence[Value]:
    depth, directions, batch, units = states[0].shape
    weights = [parameters[0], *(pick(parameters[1], i) for i in range(depth - 1))]
    biases = parameters[1 + (depth > 1) :]
    finals = []
    for layer, weight in enumerate(weights):
        steps, _, features = x.shape
        weight = reshape(weight, (directions, len(_GATES[kind]) * units, features + units))
        weight = _reordered(kind, weight, units)
        halves = narrow(weight, 2, 0, features), narrow(weight, 2, features, features + units)
        bias = _bias(kind, pick(biases[0], layer), units) if biases else None
        first = [pick(state, layer) for state in states]
        y, *final = operators(
            kind,
            [x, *halves, bias, None, *first],
            [((steps, directions, batch, units), x.dtype), *((h.shape, h.dtype) for h in first)],
            hidden_size=units,
            direction="bidirectional" if directions == 2 else "forward",
            **attributes,
        )
        x = reshape(transpose(y, (0, 2, 1, 3)), (steps, batch, directions * units))
        finals.append(final)
    return x, *map(stack, zip(*finals, strict=True))


def _reordered(kind: str, x: Value, units: int) -> Value:
    return concatenate([narrow(x, 1, i * units, (i + 1) * units) for i in _GATES[kind]], 1)


def _bias(kind: str, bias: Value, units: int) -> Value:
    """The input's biases and then the state's, of which nnabla has only the GRU's last."""
    bias = reshape(bias, (bias.shape[0], bias.size // bias.shape[0]))
    own = _reordered(kind, bias, units)
    if kind == "GRU":
        last = pad(narrow(bias, 1, 3 * units, 4 * units), [(0, 0), (2 * units, 0)])
        return concatenate([own, last], 1)
    return pad(own, [(0, 0), (0, own.shape[1])])
