"""The arguments that tasks share, and what every task makes of them."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from nnrt.base.errors import require_argument, require_at_least
from nnrt.base.files import PathLike
from nnrt.base.guard import Guard
from nnrt.data.class_names import read_labels
from nnrt.data.recipe import Background, Preset, Recipe, Resize
from nnrt.data.text import CsvStyle
from nnrt.exchange.reading import read_to_run
from nnrt.model import Model
from nnrt.runtime.contexts import Context, open_context
from nnrt.runtime.model_data import ModelData
from nnrt.training.communicator import ALONE, Communicator

ModelLike = Model | PathLike
ClassNames = Sequence[str] | PathLike  # the names, a file of them, or one text with commas


class Loading(TypedDict, total=False):
    parameters: Sequence[PathLike]  # more files, of which later ones win
    sizes: Mapping[str, int] | None
    batch_size: int | None


class Running(Loading, total=False):
    ctx: str
    precision: Literal["float32", "tf32", "half", "bf16"] | None
    threads: int | None
    seed: int | None


class Preparing(Loading, total=False):
    """As in `Executor.prepare`."""

    preset: Preset | None
    scale: float | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    bgr: bool | None
    resize: Resize | None
    background: Background | None
    sound_scale: float | None
    sample_rate: int | None


class RunningOnFiles(Running, Preparing, total=False):
    encoding: str | None
    delimiter: str | None
    decimal: Literal["point", "comma"] | None


class Invocation:
    """One call of a task, whose `options` are of the type `kind`. Making it reads no model."""

    def __init__(
        self,
        model: ModelLike,
        options: Mapping[str, Any],
        kind: type,
        overwrite: bool = False,
        processes: Communicator | None = None,
    ) -> None:
        for name in options.keys() - kind.__annotations__.keys():
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        self._options, self.processes = options, processes or ALONE
        self.batch_size: int | None = options.get("batch_size")
        self.sizes, self.seed = options.get("sizes"), options.get("seed") or 0
        require_at_least(1, batch_size=self.batch_size)
        require_at_least(0, seed=self.seed)
        more = options.get("parameters", ())
        files = [more] if isinstance(more, str | os.PathLike) else more
        self.paths = [os.fspath(file) for file in files]
        self.loaded = model._data if isinstance(model, Model) else None
        if isinstance(model, Model):
            require_argument(
                not (self.paths or self.sizes), "give `parameters` and `sizes` to nnrt.load"
            )
        else:
            self.paths.insert(0, os.fspath(model))
        self.guard = Guard(self.loaded.paths if self.loaded else self.paths, overwrite)
        self.recipe = Recipe.of(**{n: options.get(n) for n in ("preset", *Recipe._fields)})
        self.style = CsvStyle.of(*map(options.get, CsvStyle._fields))
        self.processes.require_same_files("the model", map(Path, self.paths))

    def read(self, to_change: bool = False) -> ModelData:
        if self.loaded:
            return copy.deepcopy(self.loaded) if to_change else self.loaded
        return read_to_run(self.paths, self.sizes)

    def context(self, model: ModelData, recompute: bool = False) -> Context:
        name, threads, precision = map(self._options.get, ("ctx", "threads", "precision"))
        name, threads = self.processes.own_share(name or "auto", threads)
        own = open_context(
            name, threads, recompute, precision=precision, description=model.description
        )
        return self.processes.joined(own)

    def labels(self, given: ClassNames | None) -> list[str]:
        return class_names_of(given, self.style, self.guard)


def class_names_of(given: ClassNames | None, style: CsvStyle, guard: Guard) -> list[str]:
    if not isinstance(given, str | os.PathLike):
        return list(given or ())
    guard.protect(lambda: [given])
    return read_labels(os.fspath(given), style)
