"""The functions that have an ONNX operator of their own. Importing a module registers its twins."""

from nnrt.exchange.onnx_export.twins import (  # noqa: F401
    elementwise,
    layers,
    normalization,
    quantization,
    recurrent,
    resampling,
    selection,
    shapes,
)
from nnrt.exchange.onnx_export.twins.registry import TWINS, DeclinedError

__all__ = ["TWINS", "DeclinedError"]
