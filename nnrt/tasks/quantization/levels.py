"""The 8-bit integers that cover a range."""

from typing import Any, NamedTuple

from nnrt.tasks.quantization.recorders import Range

LEAST_SCALE = 1e-12  # for values that are all 0


class Grid(NamedTuple):
    """A level stands for `(level - zero_point) * scale`."""

    scale: float
    zero_point: int


class Levels(NamedTuple):
    lowest: int
    highest: int
    dtype: int  # as nnabla numbers them

    @property
    def arguments(self) -> dict[str, Any]:
        """Those with which QuantizeLinear is ONNX's operator."""
        return {"round_mode": "HALF_TO_EVEN", "narrow_range": False, "dtype": self.dtype}

    def over(self, span: Range) -> Grid:
        scale = max((span.most - span.least) / (self.highest - self.lowest), LEAST_SCALE)
        is_signed = self.lowest < 0
        return Grid(scale, 0 if is_signed else round(-span.least / scale))


SYMMETRIC = Levels(-127, 127, dtype=1)  # int8, for ranges with 0 in the middle
UNSIGNED = Levels(0, 255, dtype=2)  # uint8, for which ONNX Runtime has more kernels on x86
