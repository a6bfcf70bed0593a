"""The columns of `output_result.csv`, and the files that go with them."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array, Shape

_FILES_IN_A_FOLDER = 1000
_HALF_A_LEVEL = 0.5 / 255


def as_text(values: Array) -> list[str]:
    """The shortest text that gives the same number."""
    return list(values.ravel().astype(str).tolist())


def as_pixels(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.nan_to_num(values * np.float32(255)).clip(0, 255).astype(np.uint8)


class ResultCells:
    """File names are made of numbers alone, so nothing in a model can steer where they go."""

    def __init__(self, root: Path, stem: str, name: str, shape: Shape, is_deviation: bool) -> None:
        """Its files go into folders below `root`, whose paths start with `stem`."""
        self._root, self._stem = root, stem
        if len(shape) == 3 and shape[0] not in (1, 3):
            self.headings = [f"{name}__{channel}" for channel in range(shape[0])]
        elif len(shape) in (2, 3):
            self.headings = [name]
        elif math.prod(shape) == 1:
            self.headings = ["Uncertainty(Std)" if is_deviation else name]
        else:
            self.headings = [f"{name}__{index}" for index in range(math.prod(shape))]

    def _name_of(self, row: int, prefix: str, extension: str) -> str:
        """Where a file of this row goes, relative to the root."""
        parent = f"{self._stem}_{row // _FILES_IN_A_FOLDER:04d}"
        (self._root / parent).mkdir(parents=True, exist_ok=True)
        return f"./{parent}/{prefix}{row}{extension}"

    def write(self, row: int, values: Array) -> list[str]:
        """The cells of one sample."""
        if values.ndim == 2:
            name = self._name_of(row, "", ".csv")
            text = "".join(",".join(as_text(v)) + "\n" for v in values)
            (self._root / name).write_bytes(text.encode())
            return [name]
        if values.ndim != 3:
            return as_text(values)
        pixels = as_pixels(values)
        if len(pixels) in (1, 3):
            planes = {"": pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)}
        else:
            planes = {f"{channel}_": plane for channel, plane in enumerate(pixels)}
        names = [self._name_of(row, prefix, ".png") for prefix in planes]
        for name, plane in zip(names, planes.values(), strict=True):
            Image.fromarray(plane).save(self._root / name)
        if ((values >= -_HALF_A_LEVEL) & (values <= 1 + _HALF_A_LEVEL)).all():
            return names
        # The pictures only show such values, so the cells name arrays that hold them.
        names = [f"{name.removesuffix('.png')}.npy" for name in names]
        for name, part in zip(names, np.split(values, len(names)), strict=True):
            np.save(self._root / name, part)
        return names

    def save(self, row: int, prefix: str, picture: Image.Image) -> None:
        """A picture that goes with a row, although no cell names it."""
        picture.save(self._root / self._name_of(row, prefix, ".png"))
