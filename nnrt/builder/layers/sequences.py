"""Layers over (batch, steps, features)."""

import numpy as np

from nnrt.base.errors import require
from nnrt.builder import functions as F
from nnrt.builder.layers.common import Scope
from nnrt.builder.layers.weighted import dense
from nnrt.builder.sources import Initializer
from nnrt.builder.variables import Variable, apply, table
from nnrt.graph.sizes import is_symbolic


def attention(
    x: Variable,
    heads: int,
    *,
    context: Variable | None = None,
    causal: bool = False,
    name: str | None = None,
) -> Variable:
    """Multi-head attention of (batch, tokens, width) on `context`, by default on itself."""
    context = x if context is None else context
    require(
        x.ndim == context.ndim == 3 and x.shape[2] % heads == 0,
        f"attention: expected (batch, tokens, a multiple of {heads}), "
        f"found {x.shape} and {context.shape}",
    )
    width = x.shape[2]

    def project(source: Variable, part: str) -> Variable:
        return dense(source, width, base_axis=2, name=name and f"{name}/{part}")

    def by_head(source: Variable, part: str) -> Variable:
        y = project(source, part).reshape(*source.shape[:2], heads, width // heads)
        return y.transpose(0, 2, 1, 3)

    scores = F.batch_matmul(by_head(x, "query"), by_head(context, "key"), transpose_b=True)
    scores = scores * (width // heads) ** -0.5
    if causal:
        shape = (1, 1, *scores.shape[2:])
        if is_symbolic(shape):
            scores = scores + F.trilu(F.constant(val=-np.inf, shape=shape), k=1)
        else:
            scores = scores + table(np.triu(np.full(shape, -np.inf), k=1))
    mixed = F.softmax(scores, axis=3) @ by_head(context, "value")
    return project(mixed.transpose(0, 2, 1, 3).reshape(*x.shape), "output")


def lstm(
    x: Variable,
    units: int,
    *,
    layers: int = 1,
    bidirectional: bool = False,
    name: str | None = None,
) -> Variable:
    """The last layer's output at every step of (batch, steps, features), from a zero state."""
    require(x.ndim == 3, f"lstm: expected (batch, steps, features), found shape {x.shape}")
    make, directions = Scope(name, "LSTM"), 1 + bidirectional
    init = Initializer.uniform(units**-0.5)
    weights = [make("weight_l0", (directions, 4, units, x.shape[2] + units), init)]
    if layers > 1:
        shape = (layers - 1, directions, 4, units, (directions + 1) * units)
        weights.append(make("weight", shape, init))
    bias = np.zeros((layers, directions, 4, units))
    bias[:, :, 1] = 1  # the forget gates start open
    # A Constant can follow the batch size only in its first axis.
    zeros = F.constant(shape=(x.shape[0], layers, directions, units)).transpose(1, 2, 0, 3)
    inputs = [x.transpose(1, 0, 2), zeros, zeros, *weights, make("bias", bias.shape, bias)]
    return apply("LSTM", *inputs, num_layers=layers, bidirectional=bidirectional).transpose(1, 0, 2)
