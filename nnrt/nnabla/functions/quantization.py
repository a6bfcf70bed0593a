"""Quantizers, which can be switched off with `quantize`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnrt.nnabla.graph.signatures import apply

__all__ = ["fixed_point_quantize", "min_max_quantize", "pow2_quantize", "quantize_linear"]


def fixed_point_quantize(
    x: Any,
    sign: bool = True,
    n: int = 8,
    delta: float = 2**-4,
    quantize: bool = True,
    ste_fine_grained: bool = True,
    outputs: Any = None,
) -> Any:
    if not quantize:
        return x
    return apply(
        "FixedPointQuantize", x, sign=sign, n=n, delta=delta, ste_fine_grained=ste_fine_grained,
        outputs=outputs,
    )  # fmt: skip


def pow2_quantize(
    x: Any,
    sign: bool = True,
    with_zero: bool = True,
    n: int = 8,
    m: int = 1,
    quantize: bool = True,
    ste_fine_grained: bool = True,
    outputs: Any = None,
) -> Any:
    if not quantize:
        return x
    return apply(
        "Pow2Quantize", x, sign=sign, with_zero=with_zero, n=n, m=m,
        ste_fine_grained=ste_fine_grained, outputs=outputs,
    )  # fmt: skip


def min_max_quantize(
    x: Any,
    qr_min: Any,
    qr_max: Any,
    ql_min: Any,
    ql_max: Any,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
    quantize: bool = True,
    outputs: Any = None,
) -> Any:
    if not quantize:
        return x
    return apply(
        "MinMaxQuantize", x, qr_min, qr_max, ql_min, ql_max, decay=decay, x_min_max=x_min_max,
        ema=ema, ste_fine_grained=ste_fine_grained, eps=eps, outputs=outputs,
    )  # fmt: skip


def quantize_linear(
    x: Any,
    scale: Any,
    zero_point: Any,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    dtype: DTypeLike = np.int8,
) -> Any:
    return apply(
        "QuantizeLinear", x, scale, zero_point, round_mode=round_mode, narrow_range=narrow_range,
        dtype=np.dtype(dtype).num,
    )  # fmt: skip
