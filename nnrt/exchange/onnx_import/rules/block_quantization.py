"""ONNX Runtime's weights of a few bits, with a scale for each block of them.

The model holds the file's bytes, and the graph unpacks them.
"""

import numpy as np

from nnrt.base.arrays import ceil_div
from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, move_axis, narrow, retyped, take, unsqueeze
from nnrt.exchange.onnx_import.rules.layers import gemm
from nnrt.exchange.onnx_import.rules.registry import rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import Tensor, apply, binary, constant, reshape
from nnrt.graph.core import FLOAT32, INT32

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
_LEVELS = {0: [*_FP4, *-_FP4], 1: _NF4}  # of bitsandbytes, by quant_type


def _unpacked(packed: Tensor, bits: int, is_low_first: bool = True) -> Tensor:
    """The last axis has a number for each group of `bits` in each of its bytes."""
    support(bits in (2, 4, 8), f"bits={bits}")
    require(packed.dtype == np.uint8, f"expected packed bytes of uint8, found {packed.dtype}")
    if bits == 8:
        return packed
    places = constant(np.arange(0, 8, bits)[:: 1 if is_low_first else -1], packed.dtype)
    shifted = binary("BitShift", unsqueeze(packed, -1), places, direction="RIGHT")
    numbers = binary("Mod2", shifted, 2**bits, fmod=True)
    return reshape(numbers, (*packed.shape[:-1], packed.shape[-1] * 8 // bits))


def _first(x: Tensor, count: int) -> Tensor:
    """The last axis without its padding."""
    return narrow(x, x.ndim - 1, 0, count)


def _count_of_blocks(length: int, block_size: int) -> int:
    require(block_size > 0, f"block_size must be positive, found {block_size}")
    return ceil_div(length, block_size)


def _in_blocks(x: Tensor, block_size: int) -> Tensor:
    """The last axis as two, with its last block filled up."""
    blocks = _count_of_blocks(x.shape[-1], block_size)
    padded = algebra.pad(x, [(0, blocks * block_size - x.shape[-1])])
    return reshape(padded, (*x.shape[:-1], blocks, block_size))


def _from_blocks(numbers: Tensor, scales: Tensor, zeros: Tensor | int, length: int) -> Tensor:
    """Dequantize the blocks, and join them into an axis of `length`."""
    *outer, blocks, block_size = numbers.shape
    each = (*outer, blocks, 1)
    offsets = retyped(reshape(zeros, each), FLOAT32) if isinstance(zeros, Tensor) else zeros
    y = (retyped(numbers, FLOAT32) - offsets) * reshape(scales, each)
    return _first(reshape(y, (*outer, blocks * block_size)), length)


@rule("com.microsoft.MatMulNBits")
def product_of_few_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` only permits less precision than float32."""
    support(not groups, "the input g_idx")
    support(not weight_prepacked, f"weight_prepacked={weight_prepacked}")
    support(bits in (2, 4, 8), f"bits={bits}")
    support(not packed.is_empty, "an empty weight")
    blocks = _count_of_blocks(K, block_size)
    numbers = _unpacked(reshape(packed, (N, blocks, block_size * bits // 8)), bits)
    if zeros and zeros.dtype.kind != "f":
        zeros = _first(_unpacked(reshape(zeros, (N, -1)), bits), blocks)
    weight = _from_blocks(numbers, scales, zeros or 2 ** (bits - 1), K)
    return gemm(x, weight, bias, alpha=1, beta=1, transA=0, transB=1)


@rule("com.microsoft.MatMulBnb4")
def product_of_levels(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    quant_type: int,
    transB: int = 1,  # noqa: N803
    training_mode: int = 0,
) -> Tensor:
    """The blocks run on from row to row."""
    support(quant_type in _LEVELS, f"quant_type={quant_type}")
    support(transB and not training_mode, "training, with transB=0 or training_mode=1,")
    codes = _first(_unpacked(reshape(packed, (-1,)), 4, is_low_first=False), N * K)
    levels = apply("Gather", constant(_LEVELS[quant_type], FLOAT32), retyped(codes, INT32), axis=0)
    weight = _from_blocks(_in_blocks(levels, block_size), scales, 0, N * K)
    return gemm(x, reshape(weight, (N, K)), alpha=1, beta=1, transA=0, transB=1)


@rule("com.microsoft.GatherBlockQuantized")
def gather_of_few_bits(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """A table of uint8 is packed. One of int4 or uint4 has been widened to int8."""
    gathered, blocked = axis_in(table.ndim, gather_axis), axis_in(table.ndim, quantize_axis)
    is_packed = table.dtype == np.uint8
    support(is_packed or bits == 4, f"bits={bits} with a table that is not uint8")
    support(
        not is_packed or (gathered == 0 and blocked == table.ndim - 1 > 0),
        "a table of uint8 with other axes than the first to gather and the last to quantize",
    )
    if gathered != blocked:  # so that only the rows that are read are unpacked
        table, scales = take(table, indices, gathered), take(scales, indices, gathered)
        zeros = zeros and take(zeros, indices, gathered)
    axis = blocked + (indices.ndim - 1) * (gathered < blocked)
    if is_packed:
        table = _unpacked(table, bits)
        zeros = zeros and _first(_unpacked(zeros, bits), scales.shape[-1])
    offsets = move_axis(zeros, axis, -1) if zeros else 2 ** (bits - 1) * is_packed
    numbers = _in_blocks(move_axis(table, axis, -1), block_size)
    y = _from_blocks(numbers, move_axis(scales, axis, -1), offsets, table.shape[axis])
    y = move_axis(y, -1, axis)
    return take(y, indices, gathered) if gathered == blocked else y
