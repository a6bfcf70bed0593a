"""Moving values from one range to another."""

import numpy as np
from numpy.typing import DTypeLike

from nnrt.base.arrays import Array
from nnrt.nnabla.errors import missing_names


def rescale_pixel_intensity(
    img: Array,
    input_low: float = 0,
    input_high: float = 255,
    output_low: float = 0,
    output_high: float = 255,
    output_type: DTypeLike | None = None,
) -> Array:
    """If the input's range is a single value, 0 goes to `output_low` and others to the top."""
    start, span = float(input_low), float(input_high) - float(input_low)
    shares = (img - start) / span if span else img / (start or 1)
    values = shares * (float(output_high) - float(output_low)) + float(output_low)
    return np.asarray(values).astype(img.dtype if output_type is None else output_type)


__getattr__ = missing_names(__name__)
