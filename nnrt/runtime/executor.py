"""The `Executor`. It builds its network only for what the cache has no program for."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnrt.backends.cpu.loaded import SharedWeights
from nnrt.backends.cpu.permission import why_code_cannot_run
from nnrt.backends.cpu.pool import usable_cores
from nnrt.backends.cpu.target import host_target
from nnrt.backends.cuda import libraries
from nnrt.base import cache
from nnrt.base.arrays import Array, DType, Shape, as_type
from nnrt.base.collector import collector_paused
from nnrt.base.errors import NnrtError, listing, located, no_such, require
from nnrt.base.files import PathLike
from nnrt.base.limits import MAX_THREADS
from nnrt.base.locks import Lock, forks_waiting
from nnrt.base.whole_numbers import NeedsFloatsError, OutdatedError
from nnrt.format.bundle import encoded
from nnrt.runtime.interface import Axes, Interface
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.programs import Disk, ProgramCache

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnrt.data.recipe import Recipe
    from nnrt.data.sample_reader import Reading
    from nnrt.network.description import ExecutorSpec
    from nnrt.runtime.contexts import Context
    from nnrt.runtime.passes import Passes

_DEBUGGING_SWITCHES = ("NNRT_SKIP_PASSES", "NNRT_DUMP")


@dataclass(frozen=True)
class Request:
    """The arguments of `Model.executor`. A `job` stands in for the three that choose one."""

    name: str | None = None
    network: str | None = None
    outputs: Sequence[str] = ()
    batch_size: int | None = None
    ctx: str = "auto"
    threads: int | None = None
    wrt: Sequence[str] = ()
    seed: int | None = None
    job: ExecutorSpec | None = None


class Executor:
    """Runs one network. Get one from `Model.executor`. Several threads may call it at once."""

    def __init__(self, model: ModelData, request: Request, context: Context | None = None) -> None:
        self._model, self._request, self._context = model, request, context
        self._wrt = [request.wrt] if isinstance(request.wrt, str) else [*dict.fromkeys(request.wrt)]
        self._programs, self._last = ProgramCache(model.parameters), threading.local()
        self._built: Passes | None = None
        self._building, self._label = Lock(), model.label
        self._latest_reading: tuple[Recipe, Reading] | None = None
        self._programs.disk = disk = None if context else _disk_for(model, request)
        if disk and (entry := cache.fetch(disk.key)):
            self._interface = Interface.from_json(entry)
        else:
            self._interface = self._passes().interface()
            if disk and self._passes().is_lasting():
                cache.keep(disk.key, json.dumps(self._interface).encode())
            else:
                self._programs.disk = None
        self._is_direct = self._built is None or self._built.is_direct
        self._halves = [name for name, x in self._interface.output_types.items() if x == "float16"]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy builds its own programs."""
        return Executor, (self._model, self._request)

    @property
    def ctx(self) -> str:
        """The context in use, which is what `auto` chose."""
        return self._interface.ctx

    @property
    def inputs(self) -> dict[str, Shape]:
        return dict(self._interface.inputs)

    @property
    def outputs(self) -> dict[str, Shape]:
        return dict(self._interface.outputs)

    @property
    def input_axes(self) -> dict[str, Axes]:
        """As `inputs`, with its name for each axis that the model leaves free."""
        return dict(self._interface.input_axes)

    @property
    def input_types(self) -> dict[str, DType]:
        return {name: np.dtype(x or "float32") for name, x in self._interface.intake.types.items()}

    @property
    def output_types(self) -> dict[str, DType]:
        return {name: np.dtype(x) for name, x in self._interface.output_types.items()}

    def forward(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run on data of any sizes that the network allows. The results are the caller's."""
        interface, intake, programs = self._interface, self._interface.intake, self._programs
        if self._wrt:
            self._last.record = None
            self._last.changes = self._model.parameters.changes_besides(programs.writer)
        with located(self._label):
            arrays = intake.arrays(inputs)
            if len(inputs) > len(arrays) and (unknown := inputs.keys() - interface.accepted):
                raise no_such("input", sorted(unknown), arrays)
            results: Sequence[Array]
            variant, sizes = programs.obtain(
                intake.key(arrays), intake, lambda *case: self._passes().forward.make(arrays, *case)
            )
            if self._is_direct and variant.plain:
                try:
                    results = programs.run(variant.plain, list(arrays.values()), sizes)
                except (OutdatedError, NeedsFloatsError):
                    results, _ = self._passes().run(arrays)
            else:
                results, self._last.record = self._passes().run(arrays)
        outputs = dict(zip(interface.outputs, results, strict=True))
        for name in self._halves:
            outputs[name] = as_type(outputs[name], np.dtype(np.float16), name)
        return outputs

    def backward(self, gradients: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The gradients for `wrt` at this thread's last `forward`. Omitted outputs count as 0."""
        with located(self._label):
            require(self._wrt, "backward needs an executor made with wrt=")
            record = getattr(self._last, "record", None)
            if record is None:
                raise NnrtError("backward must follow forward, in the same thread")
            found = self._passes().gradients(record, gradients)
            require(
                self._model.parameters.changes_besides(self._programs.writer) == self._last.changes,
                "the parameters have changed since forward; call forward again before backward",
            )
        return dict(zip(self._wrt, found, strict=True))

    def prepare(
        self,
        source: PathLike | bytes,
        *,
        name: str | None = None,
        preset: Literal["imagenet", "unit", "raw"] | None = None,
        scale: float | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        bgr: bool | None = None,
        resize: Literal["crop", "pad", "stretch", "none"] | None = None,
        background: Literal["white", "black"] | None = None,
        sound_scale: float | None = None,
        sample_rate: int | None = None,
    ) -> Array:
        """A file, or the bytes of one, as the batch that `nnrt infer` would feed to input `name`.

        A picture's pixels, from 0 to 255, become `(pixel * scale - mean) / std`. A setting that
        is not given comes from the model. If the model leaves it in doubt, the file is refused.
        """
        with forks_waiting():  # for the imports, Pillow's among them
            from nnrt.data.inputs import read_batch
            from nnrt.data.recipe import Recipe
            from nnrt.data.sample_reader import Journal

            inputs = self.inputs
            require(
                name in inputs or (name is None and len(inputs) == 1),
                f"choose the input with name=; the inputs are {listing(inputs)}",
            )
            name = next(iter(inputs)) if name is None else name
            pictures = {"scale": scale, "mean": mean, "std": std, "bgr": bgr, "resize": resize}
            sounds = {"sound_scale": sound_scale, "sample_rate": sample_rate}
            given = Recipe.of(preset, background=background, **pictures, **sounds)
            reading = replace(self._reading(given), journal=(met := Journal()))
            batch = read_batch(source, name, inputs[name], reading)
            given.require_use(bool(met.pictures), bool(met.sounds))
        return batch

    def _reading(self, given: Recipe) -> Reading:
        """A server prepares many files in one way, so the latest is kept."""
        from nnrt.runtime.jobs import describe_executor
        from nnrt.runtime.recipes import reading_for

        latest, request = self._latest_reading, self._request
        if latest is None or latest[0] != given:
            job = request.job or describe_executor(self._model, request.name, request.network)
            self._latest_reading = latest = given, reading_for(self._model, job, self.inputs, given)
        return latest[1]

    def _passes(self) -> Passes:
        if self._built is None:
            with self._building.exclusive():
                self._built = self._built or self._build()
        return self._built

    def _build(self) -> Passes:
        from nnrt.runtime.contexts import open_context
        from nnrt.runtime.jobs import choose_executor
        from nnrt.runtime.passes import Passes

        model, request, programs = self._model, self._request, self._programs
        if (job := request.job) is None:
            model, job = choose_executor(model, request.name, request.network, request.outputs)
        context = self._context or open_context(
            request.ctx, request.threads, description=model.description
        )
        if programs.disk:  # so that new programs share their derived weights with those from there
            context.backend.shared_weights = programs.disk.shared  # type: ignore[attr-defined]
        with located(None if hasattr(self, "_interface") else self._label), collector_paused():
            return Passes(
                model, job, context, request.batch_size, self._wrt, request.seed, programs
            )


def _disk_for(model: ModelData, request: Request) -> Disk | None:
    """None if the request is for more than plain runs on cpu, or may have to be refused."""
    is_auto = request.ctx == "auto" and not (libraries.has_driver() and libraries.has_cupy())
    has_valid_threads = request.threads is None or 1 <= request.threads <= MAX_THREADS
    is_valid = has_valid_threads and (request.seed or 0) >= 0
    is_debugged = any(map(os.environ.get, _DEBUGGING_SWITCHES))
    # The network of an imported model does not tell all that its file would give.
    is_open = model.importer and (request.outputs or model.importer.problem)
    if not (is_auto or request.ctx == "cpu") or not is_valid or is_debugged or is_open:
        return None
    if request.wrt or model.parameters.made_up or why_code_cannot_run():
        return None
    shapes = [(name, entry.shape) for name, entry in model.parameters.stored.items()]
    choice = request.name, request.network, tuple(request.outputs), request.batch_size, request.job
    parts = (part for each in encoded(model) for part in each)
    key = cache.key_for(*parts, shapes, choice, bool(model.importer), host_target().identity)
    return Disk(key, request.threads or usable_cores(), SharedWeights())
