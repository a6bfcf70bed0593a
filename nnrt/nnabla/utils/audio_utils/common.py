"""Moving samples from one range to another."""

import numpy as np
from numpy.typing import DTypeLike

from nnrt.base.arrays import Array
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.utils.image_utils import rescale_pixel_intensity


def rescale_intensity(
    audio_arr: Array,
    input_low: float = 0,
    input_high: float = 255,
    output_low: float = 0,
    output_high: float = 255,
    output_type: DTypeLike | None = None,
) -> Array:
    """Computed in float64, which holds every level of 32 bits."""
    bounds = input_low, input_high, output_low, output_high
    dtype = audio_arr.dtype if output_type is None else output_type
    return rescale_pixel_intensity(audio_arr.astype(np.float64), *bounds, dtype)


__getattr__ = missing_names(__name__)
