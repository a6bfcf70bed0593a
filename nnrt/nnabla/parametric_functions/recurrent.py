"""Recurrent layers.

A sequence is (steps, batch, features), and a state is (layers, directions, batch, size). The first
layer has `weight_l0`, the others have `weight`, and all have `bias`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.functions import layers
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.initializer import UniformInitializer, calc_uniform_lim_glorot
from nnrt.nnabla.parameter import get_parameter
from nnrt.nnabla.parametric_functions.linear import affine
from nnrt.nnabla.parametric_functions.scoping import parametric_function_api
from nnrt.nnabla.parametric_functions.weights import ZEROS, Init, Rng, or_default, trained

__all__ = ["LSTMCell", "gru", "lstm", "lstm_cell", "rnn"]

# The axes for the gates, in a weight and in a bias. A GRU's candidate has two biases.
_GATES = {"rnn": ((), ()), "gru": ((3,), (4,)), "lstm": ((4,), (4,))}


def _parameters(
    kind: str,
    x: Variable,
    h: Variable,
    inits: Sequence[Init],
    num_layers: int,
    bidirectional: bool,
    rng: Rng,
    with_bias: bool,
    is_fixed: bool,
) -> tuple[Variable, Variable | None, Variable | None, int]:
    """With the number of layers, which the state tells."""
    directions = 2 if bidirectional else 1
    if len(x.shape) != 3 or len(h.shape) != 4 or num_layers not in (1, h.shape[0]):
        raise UsageError(
            f"{kind} expects a sequence of (steps, batch, features) and a state of ({num_layers}, "
            f"{directions}, batch, size), found {x.shape} and {h.shape}"
        )
    depth, size, (gates, bias_gates) = h.shape[0], h.shape[3], _GATES[kind]

    def weight(name: str, leading: Sequence[int], width: int, init: Init) -> Variable:
        rows = (*leading, directions, *gates, size)
        if init is None and get_parameter(name) is None:
            parts = [
                UniformInitializer(calc_uniform_lim_glorot(columns, size), rng)((*rows, columns))
                for columns in (width, size)
            ]
            init = np.concatenate(parts, axis=-1)
        return trained(name, (*rows, width + size), init, is_fixed)

    first = weight("weight_l0", (), x.shape[2], inits[0])
    others = weight("weight", (depth - 1,), directions * size, inits[1]) if depth > 1 else None
    shape = (depth, directions, *bias_gates, size)
    bias = trained("bias", shape, or_default(inits[2], ZEROS), is_fixed) if with_bias else None
    return first, others, bias, depth


@parametric_function_api("rnn")
def rnn(
    x: Variable,
    h: Variable,
    w0_init: Init = None,
    w_init: Init = None,
    b_init: Init = None,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Rng = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    """Elman's network. Returns the sequence of outputs and the last state."""
    inits = w0_init, w_init, b_init
    own = _parameters("rnn", x, h, inits, num_layers, bidirectional, rng, with_bias, fix_parameters)
    return layers.rnn(x, h, *own, nonlinearity, dropout, bidirectional, training)


@parametric_function_api("gru")
def gru(
    x: Variable,
    h: Variable,
    w0_init: Init = None,
    w_init: Init = None,
    b_init: Init = None,
    num_layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Rng = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    """Returns the sequence of outputs and the last state."""
    inits = w0_init, w_init, b_init
    own = _parameters("gru", x, h, inits, num_layers, bidirectional, rng, with_bias, fix_parameters)
    return layers.gru(x, h, *own, dropout, bidirectional, training)


@parametric_function_api("lstm")
def lstm(
    x: Variable,
    h: Variable,
    c: Variable,
    w0_init: Init = None,
    w_init: Init = None,
    b_init: Init = None,
    num_layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Rng = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    """Returns the sequence of outputs, and the last `h` and `c`. One step alone is `lstm_cell`."""
    inits = w0_init, w_init, b_init
    own = _parameters(
        "lstm", x, h, inits, num_layers, bidirectional, rng, with_bias, fix_parameters
    )
    return layers.lstm(x, h, c, *own, dropout, bidirectional, training)


@parametric_function_api("lstm")
def lstm_cell(
    x: Variable,
    h: Variable,
    c: Variable,
    state_size: int,
    w_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
) -> Any:
    """One step, on tensors of (batch, features). Returns the next `h` and `c`."""
    joined = apply("Concatenate", x, h, axis=1)
    gates = affine(joined, (4, state_size), 1, w_init, b_init, fix_parameters)
    admit, emit, keep, candidate = apply("Split", gates, axis=1)
    cell = apply("Sigmoid", keep) * c + apply("Sigmoid", admit) * apply("Tanh", candidate)
    return apply("Sigmoid", emit) * apply("Tanh", cell), cell


class LSTMCell:
    """`lstm_cell` with its state, which starts as zeros. Each call is a step, and returns `h`."""

    def __init__(
        self,
        batch_size: int,
        state_size: int,
        h: Variable | None = None,
        c: Variable | None = None,
        name: str | None = None,
    ) -> None:
        self.batch_size, self.state_size, self.name = batch_size, state_size, name
        self.h, self.c = (Variable((batch_size, state_size)) if x is None else x for x in (h, c))

    def reset_state(self) -> None:
        self.h.data.zero()
        self.c.data.zero()

    def __call__(
        self, x: Variable, w_init: Init = None, b_init: Init = None, fix_parameters: bool = False
    ) -> Any:
        self.h, self.c = lstm_cell(
            x, self.h, self.c, self.state_size, w_init, b_init, fix_parameters, name=self.name
        )
        return self.h
