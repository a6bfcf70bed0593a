"""Parameters as a folder of text files: the shape as a Python tuple, then one value a line."""

import math
import re
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.folders import staged
from nnrt.base.guard import Guard
from nnrt.data.text import lines_in
from nnrt.runtime.model_data import ModelData

_SHAPE = re.compile(r"\s*\(\s*(?:[0-9]{1,12}L?\s*(?:,\s*|(?=\)))){0,32}\)\s*")  # L: from Python 2


def write_texts(model: ModelData, folder: Path, guard: Guard) -> None:
    require(model.parameters, f"{model.label}: expected stored parameters, found none")
    with staged(folder, "parameters", guard) as draft:
        for name, array in model.parameters.items():
            stem = quote(name, safe="/ ").replace("~", "%7E").replace("/", "~")
            # "x" refuses two names that differ only in case, where the file system ignores it.
            path = draft / f"{stem}.txt"
            with located(f"parameter {name!r}"), path.open("x", newline="\n") as file:
                print(array.shape, file=file, flush=True)
                array.tofile(file, sep="\n")


def read_texts(folder: Path, guard: Guard) -> ModelData:
    model = ModelData([str(folder)])
    with located(folder):
        found = (p for p in folder.iterdir() if p.is_file() and not _is_clutter(p))
        paths = sorted(found, key=lambda path: path.name)
        require(paths, "expected a text file for each parameter, found none")
    guard.protect(lambda: paths)
    for path in paths:
        with located(path):
            model.parameters[unquote(path.stem.replace("~", "/"))] = array_in(path.read_bytes())
    return model


def _is_clutter(path: Path) -> bool:
    return path.name.startswith("._") or (path.name.startswith(".") and path.suffix != ".txt")


def array_in(content: bytes) -> Array:
    first, *lines = lines_in(content) or [""]
    require(_SHAPE.fullmatch(first), f"expected a shape such as (3, 4), found {first[:60]!r}")
    shape = tuple(map(int, re.findall("[0-9]+", first)))
    try:
        values = np.array([line for line in lines if line.strip()], np.float32)
    except ValueError as error:
        raise NnrtError(f"expected one number on each line; {error}") from error
    require(
        values.size == math.prod(shape),
        f"shape {shape} needs {math.prod(shape):,} values, found {values.size:,}",
    )
    return values.reshape(shape)
