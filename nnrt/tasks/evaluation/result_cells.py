"""The columns of `output_result.csv` for one output, and the files that they name."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array, Shape

_FILES_IN_A_FOLDER = 1000
_HALF_A_LEVEL = 0.5 / 255


class Place(NamedTuple):
    """Where the files of outputs go."""

    root: Path
    subfolder: tuple[str, ...]


def as_text(values: Array) -> list[str]:
    """The shortest text that gives the same number."""
    return list(values.ravel().astype(str).tolist())


def as_pixels(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.nan_to_num(values * np.float32(255)).clip(0, 255).astype(np.uint8)


class ResultCells:
    """File names are made of numbers alone, so nothing in a model can steer where they go."""

    def __init__(self, number: int, name: str, shape: Shape, is_deviation: bool) -> None:
        self._number = number
        if len(shape) == 3 and shape[0] not in (1, 3):
            self.headings = [f"{name}__{channel}" for channel in range(shape[0])]
        elif len(shape) in (2, 3):
            self.headings = [name]
        elif math.prod(shape) == 1:
            self.headings = ["Uncertainty(Std)" if is_deviation else name]
        else:
            self.headings = [f"{name}__{index}" for index in range(math.prod(shape))]

    def name_of(self, place: Place, row: int, prefix: str, extension: str) -> str:
        """Where a file of this row goes, relative to the root."""
        parent = "/".join([*place.subfolder, f"{self._number}_{row // _FILES_IN_A_FOLDER:04d}"])
        (place.root / parent).mkdir(parents=True, exist_ok=True)
        return f"./{parent}/{prefix}{row}{extension}"

    def write(self, place: Place, row: int, values: Array) -> list[str]:
        """The cells of one sample."""
        if values.ndim == 2:
            name = self.name_of(place, row, "", ".csv")
            (place.root / name).write_bytes(
                "".join(",".join(as_text(v)) + "\n" for v in values).encode()
            )
            return [name]
        if values.ndim != 3:
            return as_text(values)
        pixels = as_pixels(values)
        if len(pixels) in (1, 3):
            planes = {"": pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)}
        else:
            planes = {f"{channel}_": plane for channel, plane in enumerate(pixels)}
        names = [self.name_of(place, row, prefix, ".png") for prefix in planes]
        for name, plane in zip(names, planes.values(), strict=True):
            Image.fromarray(plane).save(place.root / name)
        if ((values >= -_HALF_A_LEVEL) & (values <= 1 + _HALF_A_LEVEL)).all():
            return names
        # The pictures only show such values, so the cells name arrays that hold them.
        names = [f"{name.removesuffix('.png')}.npy" for name in names]
        for name, part in zip(names, np.split(values, len(names)), strict=True):
            np.save(place.root / name, part)
        return names
