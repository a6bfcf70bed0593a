"""The public `Executor`. It builds the network only for what the cache has no program for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from nnrt.base.arrays import Array, Shape, as_numbers
from nnrt.base.errors import listing, located, require
from nnrt.base.files import PathLike
from nnrt.base.locks import Lock, forks_waiting
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.shortcuts import Outline, Request, Shortcuts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnrt.data.recipe import Recipe
    from nnrt.data.sample_reader import Reading
    from nnrt.runtime.contexts import Context
    from nnrt.runtime.executor import GraphExecutor
    from nnrt.runtime.rebinding import RebindingExecutor


class Executor:
    """Runs one network. Get one from `Model.executor`. Several threads may call it at once."""

    def __init__(self, model: ModelData, request: Request, context: Context | None = None) -> None:
        self._model, self._request, self._label = model, request, model.label
        self._context = context
        self._built: GraphExecutor | None = None
        self._building = Lock()
        self._latest_reading: tuple[Recipe, Reading] | None = None
        self._shortcuts = Shortcuts.open(model, request, context)
        self._rebinding = self._open_rebinding() if model.template else None
        self._outline = self._rebinding.outline() if self._rebinding else self._find_outline()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy builds its own programs."""
        return Executor, (self._model, self._request)

    @property
    def ctx(self) -> str:
        """The context in use, which is what `auto` chose."""
        return self._outline.ctx

    @property
    def inputs(self) -> dict[str, Shape]:
        return dict(self._outline.inputs)

    @property
    def outputs(self) -> dict[str, Shape]:
        return dict(self._outline.outputs)

    def forward(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run on any number of rows that the network allows. The results are the caller's."""
        if self._rebinding:
            return self._rebinding.forward(inputs)
        shortcuts, outline = self._shortcuts, self._outline
        if not shortcuts or inputs.keys() != outline.inputs.keys():
            return self._graph_executor().forward(inputs)
        with located(self._label):
            arrays = [as_numbers(inputs[name], f"input {name!r}") for name in outline.inputs]
            if found := shortcuts.run(arrays):
                return dict(zip(outline.outputs, found, strict=True))
        named = dict(zip(outline.inputs, arrays, strict=True))
        results = self._graph_executor().forward(named)
        shortcuts.keep_program(arrays, *self._graph_executor().plain_program(named))
        return results

    def backward(self, gradients: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The gradients for `wrt` at this thread's last `forward`. Omitted outputs count as 0."""
        return (self._rebinding or self._graph_executor()).backward(gradients)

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
        from nnrt.data.sample_reader import Reading
        from nnrt.runtime.executor import describe_executor
        from nnrt.runtime.recipes import recipes_for, takes_missing_values

        model, latest = self._model, self._latest_reading
        if latest is None or latest[0] != given:
            job = describe_executor(model, self._request.name, self._request.network)
            recipes = recipes_for(model, job, self.inputs, given)
            latest = given, Reading(recipes, takes_nan=takes_missing_values(model))
            self._latest_reading = latest
        return latest[1]

    def _find_outline(self) -> Outline:
        shortcuts = self._shortcuts
        if not (outline := shortcuts and shortcuts.fetch_outline()):
            outline = self._graph_executor().outline()
            if shortcuts and self._graph_executor().is_pure():
                shortcuts.keep_outline(outline)
            else:
                self._shortcuts = None
        return outline

    def _graph_executor(self) -> GraphExecutor:
        if self._built is None:
            with self._building.exclusive():
                self._built = self._built or self._build()
        return self._built

    def _build(self) -> GraphExecutor:
        from nnrt.runtime.contexts import open_context
        from nnrt.runtime.executor import GraphExecutor, describe_executor

        model = self._model
        name, network, outputs, batch_size, ctx, threads, wrt, seed = self._request
        description = describe_executor(model, name, network, outputs)
        if self._context:
            context = self._context
        elif self._shortcuts:
            context = self._shortcuts.context()
        else:
            context = open_context(ctx, threads, description=model.description)
        return GraphExecutor(model, description, context, batch_size, wrt, seed)

    def _open_rebinding(self) -> RebindingExecutor:
        """Each binding of an imported model gets an executor of its own, in one context."""
        from nnrt.runtime.bound_network import public_name
        from nnrt.runtime.contexts import open_context
        from nnrt.runtime.executor import describe_executor
        from nnrt.runtime.rebinding import RebindingExecutor

        model = self._model
        name, network, outputs, batch_size, ctx, threads, wrt, seed = self._request
        own = [public_name(y) for y in describe_executor(model, name, network).output_variable]
        names = [outputs] if isinstance(outputs, str) else outputs or own
        context = open_context(ctx, threads)

        def make_runner(bound: ModelData, rows: int | None, wrt: Sequence[str]) -> Executor:
            request = Request(None, None, (), rows, ctx, threads, wrt, seed)
            return Executor(bound, request, context)

        return RebindingExecutor(model, names, context.name, batch_size, wrt, make_runner)
