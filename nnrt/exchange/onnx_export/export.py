"""The ONNX target."""

import importlib.util
import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import onnx

from nnrt.base.entries import CLASS_NAMES, RECIPE
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.folders import Staging
from nnrt.data.class_names import class_names_in
from nnrt.data.recipe import Recipe
from nnrt.exchange.deployment import refuse_functions
from nnrt.exchange.jobs import Axes, MismatchError, Options, Report, Verification
from nnrt.exchange.onnx_export.draft import Draft, Port, as_model
from nnrt.exchange.onnx_export.emission import Emission
from nnrt.exchange.onnx_export.translation import Translation
from nnrt.graph.core import Graph
from nnrt.graph.sizes import Assumptions, pinned_by
from nnrt.runtime.bound_network import BoundNetwork, bind
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData

DEFAULT_OPSET = 20  # the first with Gelu
OPSETS = range(13, min(24, onnx.defs.onnx_opset_version()) + 1)


def write(model: ModelData, path: Path, options: Options) -> Report:
    opset = DEFAULT_OPSET if options.opset is None else options.opset
    require(opset in OPSETS, f"opset must be from {OPSETS[0]} to {OPSETS[-1]}, found {opset}")
    job = _Job(model, options, opset)
    verification = None
    with Staging(path, options.guard) as staging:
        data = staging.beside(f"{staging.main.name}.data", partial(_is_data_of, path))
        written = as_model(job.draft, job.executor.network, data)
        recipe = Recipe.saved_in(model.attachments).over(Recipe(pixels="unit"))
        written.metadata_props.add(key=RECIPE, value=recipe.serialized().decode())
        if names := class_names_in(model.attachments):
            written.metadata_props.add(key=CLASS_NAMES, value=json.dumps(names))
        staging.main.write_bytes(written.SerializeToString())
        del written
        if options.verify:
            verification = job.verify(staging.main)
        files = list(map(os.fspath, staging.commit()))
    inputs, outputs = _axes(job.draft.inputs), _axes(job.draft.outputs)
    details: dict[str, int | str] = {"opset": opset, "nodes": len(job.draft.steps)}
    return Report("onnx", files, inputs, outputs, details, verification, job.notes)


def _is_data_of(written: Path, data: Path) -> bool:
    """Whether `written` is an earlier export that has its weights in `data`."""
    location = onnx.StringStringEntryProto(key="location", value=data.name).SerializeToString()
    return written.is_file() and location in written.read_bytes()


def _axes(ports: Mapping[str, Port]) -> dict[str, Axes]:
    return {name: ["?" if n is None else n for n in port.axes] for name, port in ports.items()}


class _Job:
    def __init__(self, model: ModelData, options: Options, opset: int) -> None:
        self._model, self._opset = model, opset
        self.notes: list[str] = []
        self.executor = executor = describe_executor(model, options.executor, options.network)
        with located(model.label):
            require(executor.results, f"executor {executor.name!r} has no output")
            self._bound = bind(model, executor, options.batch_size)
            self.draft = self._draft(self._bound)
            self._require_one_pass()
        network, rows = self._bound.network, self._bound.rows
        has_batch = any(port.batch_axes for port in self._bound.ports)
        self._batch = network.batch_symbols or (["batch"] if has_batch else [])
        self._saved = network.sizes | dict.fromkeys(self._batch, rows)
        # An ONNX model that fixes its batch size goes on doing so.
        keeps_batch = network.has_types and not self._bound.has_free_batch
        fixed = self._batch if keeps_batch or options.batch_size is not None else []
        self._free = {name: size for name, size in self._saved.items() if name not in fixed}
        self._free_the_axes()
        self._describe_differences()

    def _at(self, sizes: Mapping[str, int]) -> BoundNetwork:
        sizes, bound = {**self._saved, **sizes}, self._bound
        rows = sizes[self._batch[0]] if self._batch else bound.graph.batch_size
        shapes = {port.name: port.shape_at(rows, sizes) for port in bound.ports}
        return bound.respecialized(bound.purpose_for(shapes, rows))

    def _draft(self, bound: BoundNetwork) -> Draft:
        emission = Emission(Translation(bound, self._model.parameters, self._opset))
        refuse_functions("ONNX", list(emission.refusals.items()))
        return emission.draft

    def _require_one_pass(self) -> None:
        passes, how = self.executor.evaluations, self.executor.combination
        require(
            how != "std" and (passes <= 1 or how == "last" or not self.draft.is_random),
            f"executor {self.executor.name!r} combines several evaluations, and ONNX runs one; "
            f"export its network {self.executor.network!r} instead",
        )

    def _free_the_axes(self) -> None:
        """Draft again with symbols. An axis is fixed only where the draft must know its size."""
        while self._free:
            assumptions = Assumptions()
            conditions = assumptions.conditions.values()
            # Saved numbers fit the saved size by chance, so only another one tells what is free.
            is_exact = self._bound.network.has_exact_sizes
            hints = {n: size if is_exact else 2 * size + 1 for n, size in self._free.items()}
            try:
                draft, reason = self._draft(self._at(assumptions.symbols(hints))), ""
                for condition in list(conditions):
                    condition.check(self._saved)
            except NnrtError as error:
                reason = str(error)
            reasons = {name: f"{x.place} needs that" for name, x in pinned_by(conditions).items()}
            if not (reason or reasons):
                self.draft = draft
                for x in conditions:
                    self.notes.append(f"It refuses sizes unless {x}, which {x.place} needs.")
                return
            last = min(self._free, key=lambda name: name in self._batch)
            for name, why in (reasons or {last: reason}).items():
                what = "batch size" if name in self._batch else f"axis {name!r}"
                self.notes.append(f"The {what} is fixed at {self._free.pop(name)}: {why}")

    def _describe_differences(self) -> None:
        draft, bound = self.draft, self._bound
        for name, tensor in (*draft.input_tensors.items(), *draft.output_tensors.items()):
            if name != tensor:
                self.notes.append(f"ONNX cannot use the name {name!r} here, so it is {tensor!r}.")
        if draft.is_random:
            self.notes.append("The network draws random numbers, so its results vary by run.")
        read = Graph([], bound.results.values()).nodes
        kept = bound.parameters | bound.preset
        functions = (call.function for call in bound.graph.calls)
        assigned = {function.inputs[0] for function in functions if function.type == "Assign"}
        state = [name for name in assigned if name in kept and kept[name].node in read]
        require(
            not state,
            f"ONNX keeps no state, but results depend on what runs leave in {listing(state)}; "
            "export to .c, which keeps it",
        )

    def verify(self, path: Path) -> Verification | None:
        try:
            onnx.checker.check_model(path, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise MismatchError(f"verification failed: ONNX's checker says: {error}") from error
        if importlib.util.find_spec("onnxruntime") is None:
            self.notes.append("Not verified: that needs pip install onnxruntime.")
            return None
        from nnrt.exchange.onnx_export.checking import Checker

        checker = Checker(path, self.draft, self._model.parameters)
        small = {name: 1 for name in self._free if name in self._batch}
        other = {
            n: 3 if n in small else size + (3 if size < 32 else 32)
            for n, size in self._free.items()
        }
        results, refusals = [], []
        for sizes in [small, other][: 1 + bool(other)]:
            try:
                results.append(checker.check(self._at(sizes) if sizes else self._bound))
            except MismatchError:
                raise
            except NnrtError as error:
                refusals.append(error)
        if not results:
            self.notes.append(f"Not verified: the network refuses random data: {refusals[0]}")
        elif checker.by_function:
            cause = "random draws" if self.draft.is_random else "a rounding or a comparison"
            self.notes.append(f"Verified function by function, as the outputs differ by {cause}.")
        return max(results, key=lambda result: result.difference, default=None)
