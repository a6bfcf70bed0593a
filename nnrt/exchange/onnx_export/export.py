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
from nnrt.data.class_names import class_names_in
from nnrt.data.recipe import Recipe
from nnrt.exchange.deployment import refuse_functions
from nnrt.exchange.jobs import Axes, Options, Report, Verification
from nnrt.exchange.onnx_export.batching import (
    BATCH,
    require_in_line,
    telling_sizes,
    with_free_batch,
)
from nnrt.exchange.onnx_export.draft import Draft, Port
from nnrt.exchange.onnx_export.emission import Emission
from nnrt.exchange.onnx_export.serialization import as_model
from nnrt.exchange.onnx_export.translation import Translation
from nnrt.exchange.staging import Staging
from nnrt.exchange.verification import MismatchError
from nnrt.graph.core import Graph
from nnrt.runtime.bound_network import BoundNetwork, public_name
from nnrt.runtime.contexts import open_context
from nnrt.runtime.executor import GraphExecutor, describe_executor
from nnrt.runtime.model_data import ModelData

DEFAULT_OPSET = 20  # the first with Gelu
OPSETS = range(13, min(24, onnx.defs.onnx_opset_version()) + 1)
_VERIFIED_SIZES = (1, 3)


def write(model: ModelData, path: Path, options: Options) -> Report:
    opset = DEFAULT_OPSET if options.opset is None else options.opset
    require(opset in OPSETS, f"opset must be from {OPSETS[0]} to {OPSETS[-1]}, found {opset}")
    job = _Job(model, options, opset)
    verification = None
    with Staging(path, options.guard) as staging:
        data = staging.beside(f"{staging.main.name}.data", partial(_is_data_of, path))
        written = as_model(job.draft, job.executor.network_name, data)
        recipe = Recipe.saved_in(model.attachments).over(Recipe(pixels="unit"))
        written.metadata_props.add(key=RECIPE, value=recipe.serialized().decode())
        if names := class_names_in(model.attachments):
            written.metadata_props.add(key=CLASS_NAMES, value=json.dumps(names))
        staging.main.write_bytes(written.SerializeToString())
        del written
        if options.verify:
            verification = job.verify(staging.main)
        files = staging.commit()
    inputs, outputs = _axes(job.draft.inputs), _axes(job.draft.outputs)
    details: dict[str, int | str] = {"opset": opset, "nodes": len(job.draft.steps)}
    return Report(
        "onnx", list(map(os.fspath, files)), inputs, outputs, details, verification, job.notes
    )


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
        self._outputs = {public_name(y): y.variable_name for y in executor.output_variable}
        # This refuses what cannot run.
        GraphExecutor(model, executor, open_context("numpy", 1), options.batch_size, (), 0)
        with located(model.label):
            self._bound = self._wire(options.batch_size)
            self.draft = self._draft(self._bound)
            self._require_one_pass()
        if options.batch_size is None and any(port.batch_axes for port in self._bound.ports):
            self._free_the_batch()
        self._describe_differences()

    def _wire(self, batch_size: int | None) -> BoundNetwork:
        return BoundNetwork(self._model, self.executor, self._outputs.values(), batch_size)

    def _draft(self, bound: BoundNetwork) -> Draft:
        translation = Translation(bound, self._outputs, self._model.parameters, self._opset)
        emission = Emission(translation, self._outputs, self._opset)
        refuse_functions("ONNX", list(emission.refusals.items()))
        return emission.draft

    def _require_one_pass(self) -> None:
        passes, how = self.executor.num_evaluations, self.executor.repeat_evaluation_type
        require(
            how != "std" and (passes <= 1 or how == "last" or not self.draft.is_random),
            f"executor {self.executor.name!r} combines several evaluations, and ONNX runs one; "
            f"export its network {self.executor.network_name!r} instead",
        )

    def _free_the_batch(self) -> None:
        sizes = telling_sizes(self._bound.graph)
        try:
            networks = [self._wire(size) for size in sizes]
            require_in_line(self._bound.graph, [bound.graph for bound in networks])
            self.draft = with_free_batch(list(map(self._draft, networks)), sizes)
        except NnrtError as error:
            self.notes.append(f"The batch size is fixed at {self._bound.rows}. At others, {error}")

    def _describe_differences(self) -> None:
        draft, bound = self.draft, self._bound
        for name, tensor in (*draft.input_tensors.items(), *draft.output_tensors.items()):
            if name != tensor:
                self.notes.append(f"ONNX cannot use the name {name!r} here, so it is {tensor!r}.")
        if draft.is_random:
            self.notes.append("The network draws random numbers, so its results vary by run.")
        read = Graph([], map(bound.graph.value, self._outputs.values())).nodes
        kept = bound.parameters | bound.preset
        functions = (call.function for call in bound.graph.calls)
        assigned = {function.input[0] for function in functions if function.type == "Assign"}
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

        checker = Checker(path, self.draft, self._outputs, self._model.parameters)
        free = any(BATCH in port.axes for port in self.draft.inputs.values())
        results, refusals = [], []
        for size in _VERIFIED_SIZES if free else [None]:
            try:
                results.append(checker.check(self._bound if size is None else self._wire(size)))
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
