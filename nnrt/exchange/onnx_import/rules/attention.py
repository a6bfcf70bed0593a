"""ONNX Runtime's fused attention, and the rotary embedding of positions.

Between the projections, a tensor has the axes (batch, heads, length, head size).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import (
    along,
    concatenate,
    counting,
    matmul,
    narrow,
    pick,
    retyped,
    stack,
    take,
    transpose,
    unsqueeze,
    where,
)
from nnrt.exchange.onnx_import.rules.indexing import scatter_nd
from nnrt.exchange.onnx_import.rules.layers import gemm
from nnrt.exchange.onnx_import.rules.quantized_layers import scaled_product
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.rules.shapes import in_parts
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, apply, binary, constant, reshape
from nnrt.graph.sizes import agree, is_equal, larger, smaller

_LOWEST = float(np.finfo(np.float32).min)
_FILTER = -10000.0  # what a mask adds to the scores of padding, unless the node says otherwise


def _in_heads(x: Tensor, heads: int) -> Tensor:
    require(
        x.ndim == 3 and heads > 0 and x.shape[2] % heads == 0,
        f"cannot split shape {x.shape} into {heads} heads",
    )
    return transpose(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def _joined(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (batch, length, heads * size))


def _grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """The heads of `a` that share one of `b` become more rows of one matrix."""
    batch, heads, length, depth = a.shape
    rows = reshape(a, (batch, b.shape[1], heads // b.shape[1] * length, depth))
    return reshape(matmul(rows, b), (batch, heads, length, b.shape[3]))


def _scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    products = _grouped_product(query, transpose(key, (0, 1, 3, 2)))
    return products * (scale or 1 / math.sqrt(query.shape[3]))


def _mixed(scores: Tensor, value: Tensor, sink: Tensor | None = None) -> Tensor:
    """A `sink` is one more score for each head, which takes its share and has no value."""
    keys = scores.shape[3]
    if sink:
        column = algebra.broadcast(along(sink, 1, 4), (*scores.shape[:3], 1))
        scores = concatenate([scores, column], 3)
    return _joined(_grouped_product(narrow(apply("Softmax", scores, axis=3), 3, 0, keys), value))


def _penalty(is_hidden: Tensor, amount: float, like: Tensor) -> Tensor:
    return where(is_hidden, constant(amount, like.dtype), 0)


def _is_padding(mask: Tensor, batch: int, keys: int) -> Tensor:
    """A mask has a 0 for each key to hide, or else each row's end and perhaps then its start."""
    support(mask.ndim in (1, 2, 3), f"a mask of shape {mask.shape}")
    if mask.ndim > 1:
        return unsqueeze(mask if mask.ndim == 3 else unsqueeze(mask, 1), 1) < 1
    places = counting(keys, 3, 4, mask.dtype)
    if is_equal(mask.size, batch):
        return binary("GreaterEqual", places, along(mask, 0, 4))
    support(agree(mask.size, 2 * batch), f"a mask of shape {mask.shape} for a batch of {batch}")
    ends, starts = (along(part, 0, 4) for part in in_parts(mask, 0, [batch, batch]))
    return binary("LogicalOr", binary("GreaterEqual", places, ends), places < starts)


def _masked_scores(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    mask_filter_value: float = _FILTER,
    scale: float = 0,
    unidirectional: int = 0,
) -> Tensor:
    scores = _scores(query, key, scale)
    batch, _, length, keys = shape = scores.shape
    if bias:
        scores = scores + bias
    if mask:
        scores = scores + _penalty(_is_padding(mask, batch, keys), mask_filter_value, scores)
    if unidirectional:
        own = counting(length, 2, 4, INT64) + constant(keys - length, INT64)
        scores = scores + _penalty(counting(keys, 3, 4, INT64) > own, _LOWEST, scores)
    require(agree(scores.shape, shape), f"the mask or bias does not fit scores of shape {shape}")
    return scores


@rule("com.microsoft.MultiHeadAttention", like=_masked_scores)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    **settings: Any,
) -> tuple[Tensor, ...]:
    support(not (past_length or beams), "the input past_sequence_length or cache_indirection")
    support(bool(past_key) == bool(past_value), "only one of past_key and past_value")
    if not key:
        query, key, value = _unstacked(query, 3)
    elif not value:
        key, value = _unstacked(key, 2)
    assert value
    if bias:
        width = query.shape[2]
        shifts = in_parts(bias, 0, [width, width, bias.size - 2 * width])
        # Keys and values that are in heads come from a cache, and have had their bias.
        pairs = zip((query, key, value), shifts, strict=True)
        query, key, value = (x + shift if x.ndim == 3 else x for x, shift in pairs)
    query = _in_heads(query, num_heads)
    key, value = (x if x.ndim == 4 else _in_heads(x, num_heads) for x in (key, value))
    support(
        not settings.get("unidirectional") or agree(query.shape[2], key.shape[2]),
        "unidirectional=1 with queries and keys of different lengths",
    )
    if past_key and past_value:
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    scores = _masked_scores(query, key, mask, score_bias, **settings)
    return _mixed(scores, value), key, value, scores


def _unstacked(x: Tensor, count: int) -> list[Tensor]:
    require(
        x.ndim == 5 and x.shape[3] == count,
        f"expected shape (batch, length, heads, {count}, head size), found {x.shape}",
    )
    return [reshape(pick(x, i, 3), (*x.shape[:2], x.shape[2] * x.shape[4])) for i in range(count)]


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    mask_filter_value: float = _FILTER,
    scale: float = 0,
    unidirectional: int = 0,
    scope: Scope,
) -> tuple[Tensor, ...]:
    support(not (do_rotary or rotary_embedding_dim), "do_rotary or rotary_embedding_dim")
    support(not past_present_share_buffer, "past_present_share_buffer=1")
    parts = in_parts(projected, 2, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    query, key, value = (_in_heads(x, num_heads) for x in parts)
    if past:
        key, value = (concatenate([pick(past, i), x], 2) for i, x in enumerate((key, value)))
    scores = _masked_scores(
        query,
        key,
        mask,
        score_bias,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    y = _mixed(scores, value)
    return (y, stack([key, value])) if scope.outputs > 1 else (y,)


@rule("com.microsoft.Attention", like=_self_attention)
def attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    **settings: Any,
) -> tuple[Tensor, ...]:
    support(not past_length, "the input past_sequence_length")
    projected = gemm(x, weight, bias, alpha=1, beta=1, transA=0, transB=0)
    return _self_attention(projected, mask, past, score_bias, **settings)


@rule("com.microsoft.QAttention", like=_self_attention)
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **settings: Any,
) -> tuple[Tensor, ...]:
    projected = scaled_product(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, mask, past, None, **settings)


@rule("com.microsoft.GroupQueryAttention")
def grouped_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_places: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    score_bias: Tensor | None = None,
    sink: Tensor | None = None,
    *others: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    scale: float = 0,
    smooth_softmax: int = -1,
    softcap: float = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 1e-6,
    scope: Scope,
) -> tuple[Tensor, ...]:
    """Each row of the batch has its own length, which `last_places` gives less one.

    `qk_norm_epsilon` concerns only inputs that are refused.
    """
    support(k_quant_type == v_quant_type == "NONE", "a quantized cache")
    support(not others, "an input after head_sink, such as q_norm_weight or query_seqlens,")
    support(not qk_output, f"qk_output={qk_output}")
    support(not sliding_window_cache, "sliding_window_cache=1")
    support(bool(past_key) == bool(past_value), "only one of past_key and past_value")
    require(
        kv_num_heads > 0 and num_heads % kv_num_heads == 0,
        f"num_heads must be a multiple of kv_num_heads, found {num_heads} and {kv_num_heads}",
    )
    if key and value:
        query = _in_heads(query, num_heads)
        key, value = _in_heads(key, kv_num_heads), _in_heads(value, kv_num_heads)
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = in_parts(_in_heads(query, sum(counts)), 1, counts)
    length, total = query.shape[2], scope.size(total_length)
    support(agree(key.shape[2], length), "a key of another length than the query")

    ends = along(retyped(last_places, INT64), 0, 4) + 1
    starts = algebra.clip(ends - constant(length, INT64), 0, None)  # a prompt may be padded
    own = starts + counting(length, 2, 4, INT64)
    if do_rotary:
        require(cosines and sines, "do_rotary=1 needs the inputs cos_cache and sin_cache")
        assert cosines and sines
        turns = _stated(positions, total) if positions else reshape(own, (own.shape[0], length))
        query, key = (_rotated(x, turns, cosines, sines, rotary_interleaved) for x in (query, key))
    if past_key and past_value:
        key, value = _cached(past_key, key, own, total), _cached(past_value, value, own, total)

    scores = _scores(query, key, scale)
    if softcap:
        scores = apply("Tanh", scores / softcap) * softcap
    if score_bias:
        scores = scores + algebra.pad(score_bias, [(0, key.shape[2] - score_bias.shape[3])])
    places = counting(key.shape[2], 3, 4, INT64)
    is_hidden = places > (algebra.clip(own, None, ends - 1) if causal else ends - 1)
    if local_window_size >= 0:
        is_hidden = binary("LogicalOr", is_hidden, places < own + (1 - local_window_size))
    if smooth_softmax == 1:
        sink = sink or constant([0], scores.dtype)
    return _mixed(scores + _penalty(is_hidden, _LOWEST, scores), value, sink), key, value


def _stated(positions: Tensor, total: int) -> Tensor:
    """A first prompt counts on from the first of its positions, whatever the others are."""
    length = positions.shape[1]
    in_order = algebra.crop(positions, {0: slice(1), 1: slice(1)}) + counting(length, 1, 2, INT64)
    is_later = constant(smaller(1, total - length), INT64)  # a factor leaves both sizes free
    return in_order + (positions - in_order) * is_later


def _cached(past: Tensor, new: Tensor, places: Tensor, total: int) -> Tensor:
    """The cache grows to `total` cells, unless it has room. Those after the new ones are 0."""
    room = larger(total, past.shape[2])
    is_kept = counting(room, 2, 4, INT64) < narrow(places, 2, 0, 1)
    kept = where(is_kept, algebra.pad(past, [(0, room - past.shape[2]), (0, 0)]), 0)
    parts = counting(new.shape[0], 0, 4, INT64), counting(new.shape[1], 1, 4, INT64), places
    cells = concatenate([algebra.broadcast(x, (*new.shape[:3], 1)) for x in parts], 3)
    return scatter_nd(kept, cells, new)


@rule("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Tensor:
    support(not is_packed_batching, "is_packed_batching=1")
    support(scale == 1, f"scale={scale}")
    width = 2 * cosines.shape[1]
    heads = x if x.ndim == 4 else _in_heads(x, num_heads or x.shape[2] // width)
    require(
        agree(width, rotary_embedding_dim or heads.shape[3]),
        f"expected caches for {rotary_embedding_dim or heads.shape[3]} channels, "
        f"found shape {cosines.shape}",
    )
    if positions.ndim < 2:  # only that of the first token
        positions = reshape(positions, (1, 1)) + counting(heads.shape[2], 1, 2, positions.dtype)
    y = _rotated(heads, positions, cosines, sines, interleaved)
    return y if x.ndim == 4 else _joined(y)


def _rotated(
    x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: int
) -> Tensor:
    """Pairs of channels turn by their position's angles. Channels past the tables stay."""
    half, outer = cosines.shape[1], x.shape[:3]
    require(2 * half <= x.shape[3], f"caches of shape {cosines.shape} do not fit heads {x.shape}")
    cos, sin = (unsqueeze(take(table, positions, 0), 1) for table in (cosines, sines))
    shape, axis = ((half, 2), 4) if is_interleaved else ((2, half), 3)
    pairs = reshape(narrow(x, 3, 0, 2 * half), (*outer, *shape))
    a, b = pick(pairs, 0, axis), pick(pairs, 1, axis)
    turned = reshape(stack([a * cos - b * sin, b * cos + a * sin], axis), (*outer, 2 * half))
    return concatenate([turned, narrow(x, 3, 2 * half, x.shape[3])], 3)
