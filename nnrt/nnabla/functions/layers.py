"""Attention, and the recurrent layers with dropout between them."""

import math
from collections.abc import Sequence
from typing import Any

from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.graph.indexing import reshaped, stretched
from nnrt.nnabla.graph.signatures import apply

__all__ = ["gru", "lstm", "multi_head_attention", "rnn"]


def rnn(
    x: Any,
    h: Any,
    weight_l0: Any,
    weight: Any = None,
    bias: Any = None,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    dropout: float | None = None,
    bidirectional: bool = False,
    training: bool = True,
) -> Any:
    settings = {"nonlinearity": nonlinearity, "bidirectional": bidirectional, "training": training}
    return _stacked("RNN", x, [h], weight_l0, weight, bias, num_layers, dropout, **settings)


def lstm(
    x: Any,
    h: Any,
    c: Any,
    weight_l0: Any,
    weight: Any = None,
    bias: Any = None,
    num_layers: int = 1,
    dropout: float | None = None,
    bidirectional: bool = False,
    training: bool = True,
) -> Any:
    settings = {"bidirectional": bidirectional, "training": training}
    return _stacked("LSTM", x, [h, c], weight_l0, weight, bias, num_layers, dropout, **settings)


def gru(
    x: Any,
    h: Any,
    weight_l0: Any,
    weight: Any = None,
    bias: Any = None,
    num_layers: int = 1,
    dropout: float | None = None,
    bidirectional: bool = False,
    training: bool = True,
) -> Any:
    settings = {"bidirectional": bidirectional, "training": training}
    return _stacked("GRU", x, [h], weight_l0, weight, bias, num_layers, dropout, **settings)


def _stacked(
    kind: str,
    x: Any,
    states: Sequence[Any],
    first: Any,
    weight: Any,
    bias: Any,
    layers: int,
    dropout: float | None,
    **settings: Any,
) -> Any:
    """In a file, `dropout` has no effect. So the layers are written one by one where it counts."""
    if not (dropout and settings["training"] and layers > 1):
        return apply(kind, x, *states, first, weight, bias, num_layers=layers, **settings)
    finals = []
    for n in range(layers):
        own = [each[n : n + 1] for each in states]
        x = apply("Dropout", x, p=dropout) if n else x
        x, *final = apply(
            kind, x, *own, weight[n - 1] if n else first, bias and bias[n : n + 1], **settings
        )
        finals.append(final)
    return (x, *(apply("Concatenate", *parts, axis=0) for parts in zip(*finals, strict=True)))


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    num_heads: int,
    q_weight: Any,
    k_weight: Any,
    v_weight: Any,
    out_weight: Any,
    q_bias: Any = None,
    k_bias: Any = None,
    v_bias: Any = None,
    out_bias: Any = None,
    attn_bias_k: Any = None,
    attn_bias_v: Any = None,
    dropout: float = 0.0,
    additive_mask: Any = None,
    key_padding_mask: Any = None,
) -> Any:
    """Sequences are (length, batch, features). Returns the result, and each head's weights."""
    length, batch, _ = query.shape
    if key.shape[0] != value.shape[0] or q_weight.shape[1] % num_heads:
        raise UsageError(
            f"expected as many keys as values, and a width that {num_heads} heads can share; "
            f"found shapes {key.shape}, {value.shape} and {q_weight.shape}"
        )
    if (attn_bias_k is None) != (attn_bias_v is None):
        raise UsageError("attn_bias_k and attn_bias_v go together")

    def heads(x: Any, weight: Any, bias: Any, extra: Any = None) -> Any:
        x = apply("Affine", x, weight, bias, base_axis=2)
        if extra:
            x = apply("Concatenate", x, stretched(extra, (1, *x.shape[1:])), axis=0)
        split = (x.shape[0], batch, num_heads, x.shape[2] // num_heads)
        return apply("Transpose", reshaped(x, split), axes=(1, 2, 0, 3))

    def over_scores(mask: Any, shape: Sequence[int]) -> Any:
        mask = apply("Pad", mask, pad_width=(0, 1)) if attn_bias_k else mask
        return reshaped(mask, (*shape, mask.shape[-1]))

    q = heads(query, q_weight, q_bias)
    k, v = heads(key, k_weight, k_bias, attn_bias_k), heads(value, v_weight, v_bias, attn_bias_v)
    scores = apply("BatchMatmul", q, k, transpose_b=True) * q.shape[-1] ** -0.5
    if additive_mask:
        scores += over_scores(additive_mask, (1, 1, length))
    if key_padding_mask:
        hidden = stretched(over_scores(key_padding_mask, (batch, 1, 1)), scores.shape)
        scores = apply("BoolFill", scores, hidden, value=-math.inf)
    weights = apply("Softmax", scores, axis=3)
    weights = apply("Dropout", weights, p=dropout) if dropout else weights
    mixed = apply("Transpose", apply("BatchMatmul", weights, v), axes=(2, 0, 1, 3))
    rows = reshaped(mixed, (length, batch, num_heads * v.shape[-1]))
    weights = reshaped(weights, (batch * num_heads, *weights.shape[2:]))
    return apply("Affine", rows, out_weight, out_bias, base_axis=2), weights
