"""ONNX Runtime's layer normalizations, which also take the sums or embeddings before them."""

from dataclasses import replace

from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, counting, reduce, take
from nnrt.exchange.onnx_import.rules.arithmetic import add, sqrt, total
from nnrt.exchange.onnx_import.rules.normalization import layer_normalization
from nnrt.exchange.onnx_import.rules.quantization import dequantize
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor
from nnrt.graph.core import INT32

_EPSILON = 1e-12


def _normalized(
    x: Tensor, scale: Tensor, shift: Tensor | None, epsilon: float, scope: Scope, outputs: int = 1
) -> tuple[Tensor, ...]:
    scope = replace(scope, outputs=outputs)
    return layer_normalization(x, scale, shift, axis=-1, epsilon=epsilon, stash_type=1, scope=scope)


@rule("SimplifiedLayerNormalization")  # ONNX Runtime writes it in the standard's domain
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    factor = 1 / sqrt(reduce("Mean", x * x, range(axis_in(x.ndim, axis), x.ndim)) + epsilon)
    return x * factor * scale, factor


@rule("com.microsoft.SkipLayerNormalization")
def skip_normalization(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    scope: Scope,
) -> tuple[Tensor, ...]:
    x = (add(x, bias) if bias else x) + skip
    # Most nodes name the sum but not the statistics, so the result must not depend on those.
    _, mean, factor = _normalized(x, scale, shift, epsilon, scope, outputs=3)
    return _normalized(x, scale, shift, epsilon, scope)[0], mean, factor, x


@rule("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = _EPSILON
) -> tuple[Tensor, ...]:
    x = (add(x, bias) if bias else x) + skip
    y, factor = rms_normalization(x, scale, epsilon=epsilon)
    return y, algebra.full(factor.shape, 0, x.dtype), factor, x


@rule("com.microsoft.EmbedLayerNormalization")
def embed_and_normalize(
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
    scope: Scope,
) -> tuple[Tensor, Tensor, Tensor]:
    support(mask_index_type in (0, 1), f"mask_index_type={mask_index_type}")
    tables = word_table, position_table, segment_table
    x = total(*_rows(tables, words, positions, segments))
    return _normalized(x, scale, shift, epsilon, scope)[0], _lengths(words, mask), x


@rule("com.microsoft.QEmbedLayerNormalization")
def embed_quantized(
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    *settings: Tensor,
    epsilon: float = _EPSILON,
    scope: Scope,
) -> tuple[Tensor, Tensor]:
    """`settings` has a scale for each of the five weights, and then a zero point for each."""
    *of_tables, of_scale, of_shift = zip(settings[:5], settings[5:], strict=True)
    rows = _rows((word_table, position_table, segment_table), words, None, segments)
    x = total(*(dequantize(each, *pair) for each, pair in zip(rows, of_tables, strict=False)))
    scale, shift = dequantize(scale, *of_scale), dequantize(shift, *of_shift)
    return _normalized(x, scale, shift, epsilon, scope)[0], _lengths(words, mask)


def _rows(
    tables: tuple[Tensor, Tensor, Tensor | None],
    words: Tensor,
    positions: Tensor | None,
    segments: Tensor | None,
) -> list[Tensor]:
    support(bool(segments) == bool(tables[2]), "only one of segment_ids and segment_embedding")
    indices = words, positions or counting(words.shape[1], 1, 2, INT64), segments
    return [take(x, ids, 0) for x, ids in zip(tables, indices, strict=True) if x and ids]


def _lengths(words: Tensor, mask: Tensor | None) -> Tensor:
    if not mask:
        return algebra.full(words.shape[:1], 0, INT32)
    return reduce("Sum", algebra.retyped(algebra.equal(mask, 1), INT32), [1], keep_dims=False)
