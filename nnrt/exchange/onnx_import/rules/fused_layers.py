"""Layers and activations that ONNX Runtime's optimizers have joined into one operator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nnrt.base.errors import require
from nnrt.exchange.onnx_import.algebra import matmul, move_axis
from nnrt.exchange.onnx_import.rules.activations import gelu, swish
from nnrt.exchange.onnx_import.rules.arithmetic import add
from nnrt.exchange.onnx_import.rules.layers import convolution, gemm
from nnrt.exchange.onnx_import.rules.registry import RULES, Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import Tensor

# Each activation's attributes, in the order of a convolution's `activation_params`.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


@rule("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def exact_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(add(x, bias) if bias else x, approximate="none")


@rule("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(add(x, bias) if bias else x, approximate="tanh")


@rule("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@rule("com.microsoft.FusedMatMul")
def fused_product(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Tensor:
    y = matmul(_turned(a, transBatchA, transA), _turned(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


def _turned(x: Tensor, has_rows_first: int, is_transposed: int) -> Tensor:
    x = move_axis(x, 0, -2) if has_rows_first else x
    return move_axis(x, -1, -2) if is_transposed and x.ndim > 1 else x


@rule("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    scope: Scope,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(y, activation, {n: x for n, x in given.items() if x is not None}, scope)


@rule("com.microsoft.FusedConv", like=convolution)
def fused_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    scope: Scope,
    **settings: Any,
) -> Tensor:
    y, names = convolution(x, weight, bias, **settings), _attributes_of(activation)
    require(
        len(activation_params) == len(names),
        f"expected {len(names)} activation_params, found {len(activation_params)}",
    )
    given = dict(zip(names, activation_params, strict=True))
    return _activated(y + residual if residual else y, activation, given, scope)


def _attributes_of(activation: str) -> tuple[str, ...]:
    support(not activation or activation in _ACTIVATIONS, f"activation={activation!r}")
    return _ACTIVATIONS.get(activation, ())


def _activated(x: Tensor, activation: str, given: Mapping[str, float], scope: Scope) -> Tensor:
    names = _attributes_of(activation)
    require(
        set(given) == set(names),
        f"activation={activation!r} takes the settings {list(names)}, found {list(given)}",
    )
    if activation:
        (x,) = RULES[activation].apply(replace(scope, operator=activation), [x], given, {})
    return x
