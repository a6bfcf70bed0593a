"""Recurrent layers. The usual forms are nnabla's own; any other is a loop over its steps."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import concatenate, matmul, narrow, pick, stack, transpose
from nnrt.exchange.onnx_import.loops import repeat
from nnrt.exchange.onnx_import.rules.activations import (
    affine,
    elu,
    hard_sigmoid,
    leaky_relu,
    scaled_tanh,
    thresholded_relu,
)
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.rules.shapes import in_parts
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import Tensor, apply, call, reshape
from nnrt.functions.checks import require_mode

_PLAIN = ("Sigmoid", "Tanh", "ReLU", "SoftSign", "SoftPlus")
# Each activation, with the defaults of its alpha and its beta as far as it has them.
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    **{kind.lower(): (functools.partial(apply, kind), {}) for kind in _PLAIN},
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (affine, {"alpha": 1, "beta": 0}),
    "scaledtanh": (scaled_tanh, {"alpha": 1, "beta": 1}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (thresholded_relu, {"alpha": 1}),
    "elu": (elu, {"alpha": 1}),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}  # ONNX's, in nnabla's order

Product = Callable[[Tensor], Tensor]
# For each direction, what stands for the plain products with the weight and the recurrence.
Products = Sequence[tuple[Product, Product]]


@dataclass(frozen=True)
class _Layer:
    """Each tensor starts with an axis of directions."""

    kind: str
    weight: Tensor
    recurrence: Tensor
    bias: Tensor | None
    peepholes: Tensor | None
    activations: Sequence[str]
    settings: Sequence[dict[str, float]]  # of each activation
    clip: float | None
    resets_first: bool
    products: Products

    @property
    def is_native(self) -> bool:
        directions = self.weight.shape[0]
        is_relu = self.kind == "RNN" and list(self.activations) == ["relu"] * directions
        is_usual = is_relu or list(self.activations) == _USUAL[self.kind] * directions
        return is_usual and not (self.peepholes or self.clip or self.resets_first or self.products)


def recurrent(
    products: Products,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
    scope: Scope,
) -> tuple[Tensor, ...]:
    kind = scope.operator
    require_mode(direction, ("forward", "reverse", "bidirectional"), "direction")
    directions, units = 1 + (direction == "bidirectional"), recurrence.shape[-1]
    require(weight.shape[0] == directions, f"expected weights for {directions} direction(s)")
    names = [name.lower() for name in activations] or _USUAL[kind] * directions
    support(set(names) <= set(_FUNCTIONS), f"activations={activations}")
    names = names[: len(_USUAL[kind]) * directions]
    resets_first = kind == "GRU" and not linear_before_reset
    given = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    settings = [{key: next(given[key], x) for key, x in _FUNCTIONS[n][1].items()} for n in names]
    layer = _Layer(
        kind, weight, recurrence, bias, peepholes, names, settings, clip, resets_first, products
    )

    order = (1, 0, 2) if layout else (0, 1, 2)
    x = transpose(x, order)
    zeros = algebra.full((directions, x.shape[1], units), 0, x.dtype)
    states = [transpose(s, order) if s else zeros for s in ((h, c) if kind == "LSTM" else (h,))]
    if lengths and algebra.uniform(lengths) == x.shape[0]:
        lengths = None
    if layer.is_native and not lengths and direction != "reverse":
        y, *states = _native(layer, x, states)
    else:
        runs = []
        for i in range(directions):
            backward = i == 1 or direction == "reverse"
            runs.append(
                _stepped(layer, i, x, [pick(s, i) for s in states], lengths, backward, scope)
            )
        y = stack([run[0] for run in runs], 1)
        states = [stack(each) for each in zip(*(run[1:] for run in runs), strict=True)]
    return transpose(y, (2, 0, 1, 3)) if layout else y, *(transpose(s, order) for s in states)


rule(*_GATES)(functools.partial(recurrent, ()))


def _native(layer: _Layer, x: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    directions, batch, units = states[0].shape
    gates = _GATES[layer.kind]
    axis = () if layer.kind == "RNN" else (-1,)

    def by_gate(rows: Tensor) -> list[Tensor]:
        parts = in_parts(rows, 1, [units] * len(gates))
        return [parts[gate] for gate in gates]

    joined = concatenate(by_gate(concatenate([layer.weight, layer.recurrence], 2)), 1)
    inputs = [x, *(algebra.unsqueeze(s, 0) for s in states)]
    inputs.append(reshape(joined, (directions, *axis, units, x.shape[2] + units)))
    if layer.bias:
        own, fed_back = map(by_gate, in_parts(layer.bias, 1, [units * len(gates)] * 2))
        sums = [a + b for a, b in zip(own, fed_back, strict=True)]
        if layer.kind == "GRU":
            sums[2:] = own[2], fed_back[2]
        inputs.append(reshape(concatenate(sums, 1), (1, directions, *axis, units)))
    settings: dict[str, object] = {"bidirectional": directions == 2}
    if layer.kind == "RNN":
        settings["nonlinearity"] = layer.activations[0]
    y, *last = call(layer.kind, inputs, settings, [x.dtype] * (1 + len(states)))
    y = transpose(reshape(y, (x.shape[0], batch, directions, units)), (0, 2, 1, 3))
    return [y, *(reshape(s, s.shape[1:]) for s in last)]


def _stepped(
    layer: _Layer,
    index: int,
    x: Tensor,
    states: list[Tensor],
    lengths: Tensor | None,
    backward: bool,
    scope: Scope,
) -> list[Tensor]:
    """One direction: its outputs, and then its last states."""
    if layer.products:
        driven = layer.products[index][0](x)
    else:
        driven = matmul(x, transpose(pick(layer.weight, index), (1, 0)))
    recurrence = transpose(pick(layer.recurrence, index), (1, 0))
    offset = algebra.full(driven.shape[2:], 0, x.dtype)
    if layer.bias:
        own, offset = in_parts(pick(layer.bias, index), 0, [driven.shape[2]] * 2)
        driven = driven + own

    def step(states: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following = _advance(layer, index, items[0], recurrence, offset, states)
        if not lengths:
            return following, following[:1]
        kept = [algebra.where(items[1], *pair) for pair in zip(following, states, strict=True)]
        return kept, [algebra.where(items[1], following[0], 0)]

    sequences = [driven]
    if lengths:
        sequences.append(
            algebra.counting(x.shape[0], 0, 3, lengths.dtype) < algebra.along(lengths, 1, 3)
        )
    last, outputs = repeat(step, states, sequences, scope.answers, reverse=backward)
    return [*outputs, *last]


def _advance(
    layer: _Layer,
    index: int,
    driven: Tensor,
    recurrence: Tensor,
    offset: Tensor,
    states: list[Tensor],
) -> list[Tensor]:
    h, units = states[0], states[0].shape[1]

    def activate(which: int, x: Tensor, clip: float | None = layer.clip) -> Tensor:
        which += index * len(_USUAL[layer.kind])
        function, _ = _FUNCTIONS[layer.activations[which]]
        return function(algebra.clip(x, -clip, clip) if clip else x, **layer.settings[which])

    def split(gates: Tensor) -> list[Tensor]:
        return in_parts(gates, gates.ndim - 1, [units] * (gates.shape[-1] // units))

    fed_back = (layer.products[index][1](h) if layer.products else matmul(h, recurrence)) + offset
    if layer.kind == "RNN":
        return [activate(0, driven + fed_back)]
    if layer.kind == "GRU":
        update, reset = split(activate(0, narrow(driven + fed_back, 1, 0, 2 * units)))
        if layer.resets_first:
            new = matmul(reset * h, split(recurrence)[2]) + split(offset)[2]
        else:
            new = reset * split(fed_back)[2]
        return [(1 - update) * activate(1, split(driven)[2] + new) + update * h]
    (entry, release, forget, candidate), c = split(driven + fed_back), states[1]
    if peepholes := layer.peepholes and split(pick(layer.peepholes, index)):
        entry, forget = entry + peepholes[0] * c, forget + peepholes[2] * c
    c = activate(0, forget) * c + activate(0, entry) * activate(1, candidate)
    release = release + peepholes[1] * c if peepholes else release
    return [activate(0, release) * activate(2, c, None), c]
