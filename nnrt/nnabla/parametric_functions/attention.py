"""Attention and the transformer. Sequences are (length, batch, features)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.functions import layers
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.parametric_functions.linear import affine
from nnrt.nnabla.parametric_functions.normalization import layer_normalization
from nnrt.nnabla.parametric_functions.scoping import parametric_function_api
from nnrt.nnabla.parametric_functions.weights import (
    ZEROS,
    Inits,
    Rng,
    Transform,
    Weights,
    size_along,
    trained,
)

__all__ = ["multi_head_attention", "transformer", "transformer_decode", "transformer_encode"]


@parametric_function_api("multi_head_attention")
def multi_head_attention(
    query: Variable,
    key: Variable,
    value: Variable,
    num_heads: int = 12,
    dropout: float = 0.0,
    k_embed_dim: int | None = None,
    v_embed_dim: int | None = None,
    out_dim: int | None = None,
    rng: Rng = None,
    with_bias: bool = True,
    add_attn_bias: bool = False,
    additive_mask: Variable | None = None,
    key_padding_mask: Variable | None = None,
    fix_parameters: bool = False,
    param_init: Inits = None,
) -> Any:
    """Returns the result, and weights of the shape (batch * heads, queries, keys).

    Each of `q`, `k`, `v` and `out` has a `_weight` and a `_bias`. `add_attn_bias` appends a trained
    key and value, `attn_bias_k` and `attn_bias_v`. `param_init` has initializers under these names.
    """
    inits = param_init or {}
    key_size, value_size = k_embed_dim or size_along(query, 2), v_embed_dim or size_along(value, 2)
    sizes = {
        "q": (size_along(query, 2), key_size),
        "k": (size_along(key, 2), key_size),
        "v": (size_along(value, 2), value_size),
        "out": (value_size, out_dim or value_size),
    }

    def weight(name: str, shape: tuple[int, ...], maps: tuple[int, int]) -> Variable:
        return Weights(shape, (), maps, (1,), rng, fix_parameters).weight(
            inits.get(name), name=name
        )

    def bias(name: str, size: int) -> Variable | None:
        return trained(name, (size,), inits.get(name, ZEROS), fix_parameters) if with_bias else None

    own: list[Any] = [weight(f"{part}_weight", shape, shape) for part, shape in sizes.items()]
    own += [bias(f"{part}_bias", size) for part, (_, size) in sizes.items()]
    for name, size in (("attn_bias_k", key_size), ("attn_bias_v", value_size)):
        own.append(weight(name, (1, 1, size), (size, 1)) if add_attn_bias else None)
    own += [dropout, additive_mask, key_padding_mask]
    return layers.multi_head_attention(query, key, value, num_heads, *own)


@dataclass
class _Sublayers:
    """Each is added to its input, and the sum is normalized in the scope `norm`."""

    width: int
    heads: int
    hidden: int
    dropout: float
    activation: Transform
    rng: Rng
    add_attn_bias: bool
    is_fixed: bool

    def attend(
        self, x: Variable, memory: Variable, masks: Sequence[Variable | None], name: str, norm: str
    ) -> Any:
        attended, _ = multi_head_attention(
            x, memory, memory, self.heads, rng=self.rng, add_attn_bias=self.add_attn_bias,
            additive_mask=masks[0], key_padding_mask=masks[1], fix_parameters=self.is_fixed,
            name=name,
        )  # fmt: skip
        return self._added(x, attended, norm)

    def feed_forward(self, x: Variable, prefix: str, norm: str) -> Any:
        layer = functools.partial(affine, base_axis=2, rng=self.rng, fix_parameters=self.is_fixed)
        y = layer(x, self.hidden, name=f"{prefix}_affine1")
        y = self._dropped(apply("ReLU", y) if self.activation is None else self.activation(y))
        return self._added(x, layer(y, self.width, name=f"{prefix}_affine2"), norm)

    def _added(self, x: Variable, y: Variable, norm: str) -> Any:
        total = x + self._dropped(y)
        return layer_normalization(total, (0, 1), fix_parameters=self.is_fixed, name=norm)

    def _dropped(self, x: Variable) -> Any:
        return apply("Dropout", x, p=self.dropout) if self.dropout > 0 else x


@parametric_function_api("transformer_encode")
def transformer_encode(
    src: Variable,
    embed_dim: int,
    num_heads: int,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Transform = None,
    src_additive_mask: Variable | None = None,
    src_key_padding_mask: Variable | None = None,
    rng: Rng = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
) -> Any:
    """One layer of an encoder. The default `activation` is ReLU."""
    own = _Sublayers(
        embed_dim,
        num_heads,
        dim_feedforward,
        dropout,
        activation,
        rng,
        add_attn_bias,
        fix_parameters,
    )
    masks = src_additive_mask, src_key_padding_mask
    y = own.attend(src, src, masks, "src_self_attn", "enc_layer_norm1")
    return own.feed_forward(y, "enc", "enc_layer_norm2")


@parametric_function_api("transformer_decode")
def transformer_decode(
    tgt: Variable,
    memory: Variable,
    embed_dim: int,
    num_heads: int,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Transform = None,
    tgt_additive_mask: Variable | None = None,
    memory_additive_mask: Variable | None = None,
    tgt_key_padding_mask: Variable | None = None,
    memory_key_padding_mask: Variable | None = None,
    rng: Rng = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
) -> Any:
    """One layer of a decoder, which also attends to the encoder's result `memory`."""
    own = _Sublayers(
        embed_dim,
        num_heads,
        dim_feedforward,
        dropout,
        activation,
        rng,
        add_attn_bias,
        fix_parameters,
    )
    masks = tgt_additive_mask, tgt_key_padding_mask
    y = own.attend(tgt, tgt, masks, "tgt_self_attn", "dec_layer_norm1")
    masks = memory_additive_mask, memory_key_padding_mask
    y = own.attend(y, memory, masks, "tgt_memory_attn", "dec_layer_norm2")
    return own.feed_forward(y, "dec", "dec_layer_norm3")


@parametric_function_api("transformer")
def transformer(
    src: Variable,
    tgt: Variable,
    embed_dim: int = 512,
    num_heads: int = 8,
    num_encoder_layers: int = 6,
    num_decoder_layers: int = 6,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Transform = None,
    src_additive_mask: Variable | None = None,
    tgt_additive_mask: Variable | None = None,
    memory_additive_mask: Variable | None = None,
    src_key_padding_mask: Variable | None = None,
    tgt_key_padding_mask: Variable | None = None,
    memory_key_padding_mask: Variable | None = None,
    rng: Rng = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
) -> Any:
    """An encoder of `src`, and a decoder of `tgt` that attends to it."""
    if src.shape[1:] != tgt.shape[1:] or src.shape[2:] != (embed_dim,):
        raise UsageError(
            f"expected two sequences of (length, batch, {embed_dim}) with the same batch, "
            f"found {src.shape} and {tgt.shape}"
        )
    settings = embed_dim, num_heads, dim_feedforward, dropout, activation
    for n in range(num_encoder_layers):
        src = transformer_encode(
            src, *settings, src_additive_mask, src_key_padding_mask, rng, add_attn_bias,
            fix_parameters, name=f"encoder{n:02}",
        )  # fmt: skip
    for n in range(num_decoder_layers):
        tgt = transformer_decode(
            tgt, src, *settings, tgt_additive_mask, memory_additive_mask, tgt_key_padding_mask,
            memory_key_padding_mask, rng, add_attn_bias, fix_parameters, name=f"decoder{n:02}",
        )  # fmt: skip
    return tgt
