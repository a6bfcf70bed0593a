"""The functions that have an ONNX operator of their own. Importing a module registers them."""

from nnrt.exchange.onnx_export.ops import (  # noqa: F401
    elementwise,
    layers,
    quantization,
    resampling,
    selection,
    shapes,
)
from nnrt.exchange.onnx_export.ops.registry import OPS, DeclinedError

__all__ = ["OPS", "DeclinedError"]
