"""DICOM images, through pydicom."""

from typing import Any, BinaryIO

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, import_extra, require
from nnrt.base.limits import PIXELS


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def read_dicom(file: BinaryIO) -> Array:
    """(height, width, 3), with the file's window mapped to 0 to 255."""
    pydicom = import_extra("pydicom", "dicom")
    try:
        return _windowed(pydicom.dcmread(file))
    except (NnrtError, MemoryError):
        raise
    except Exception as error:  # pydicom and its decoders share no base class
        raise NnrtError(
            f"expected a DICOM image, found one that cannot be read: {error}"
        ) from error


def _windowed(scan: Any) -> Array:
    def number(name: str, default: float) -> float:
        """Of several windows, the first."""
        return default if (value := scan.get(name)) is None else float(np.ravel(value)[0])

    frames = number("NumberOfFrames", 1)
    require(frames <= 1, f"expected one image, found {frames:g} frames")
    PIXELS.check(scan.Rows * scan.Columns, "the image has")
    values = scan.pixel_array * number("RescaleSlope", 1) + number("RescaleIntercept", 0)
    levels = 2**scan.BitsAllocated
    width = number("WindowWidth", levels)
    # nnabla's window, which is a little wider than the standard's.
    top = number("WindowCenter", levels / 2) + width / 2 - 0.5
    span = max(1, width + 0.5)
    require(np.isfinite(values).all() and np.isfinite(top), "expected finite values and window")
    pixels = ((values - (top - span)) * (255 / span)).clip(0, 255).astype(np.uint8)
    if scan.PhotometricInterpretation == "MONOCHROME1":
        pixels = 255 - pixels
    return np.asarray(np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels)
