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
from nnrt.runtime.contents import Contents
from nnrt.runtime.contexts import open_context
from nnrt.runtime.executor import GraphExecutor, describe_executor
from nnrt.runtime.wiring import Wiring, public_name

DEFAULT_OPSET = 20  # the first with Gelu
OPSETS = range(13, min(24, onnx.defs.onnx_opset_version()) + 1)
_VERIFIED_SIZES = (1, 3)


def write(contents: Contents, path: Path, options: Options) -> Report:
    opset = DEFAULT_OPSET if options.opset is None else options.opset
    require(opset in OPSETS, f"opset must be from {OPSETS[0]} to {OPSETS[-1]}, found {opset}")
    job = _Job(contents, options, opset)
    verification = None
    with Staging(path, options.guard) as staging:
        data = staging.beside(f"{staging.main.name}.data", partial(_is_data_of, path))
        model = as_model(job.draft, job.executor.network_name, data)
        recipe = Recipe.saved_in(contents.attachments).over(Recipe(pixels="unit"))
        model.metadata_props.add(key=RECIPE, value=recipe.serialized().decode())
        if names := class_names_in(contents.attachments):
            model.metadata_props.add(key=CLASS_NAMES, value=json.dumps(names))
        staging.main.write_bytes(model.SerializeToString())
        del model
        if options.verify:
            verification = job.verify(staging.main)
        files = staging.commit()
    inputs, outputs = _axes(job.draft.inputs), _axes(job.draft.outputs)
    details: dict[str, int | str] = {"opset": opset, "nodes": len(job.draft.steps)}
    return Report(
        "onnx", list(map(os.fspath, files)), inputs, outputs, details, verification, job.notes
    )


def _is_data_of(model: Path, data: Path) -> bool:
    """Whether `model` is an earlier export that has its weights in `data`."""
    location = onnx.StringStringEntryProto(key="location", value=data.name).SerializeToString()
    return model.is_file() and location in model.read_bytes()


def _axes(ports: Mapping[str, Port]) -> dict[str, Axes]:
    return {name: ["?" if n is None else n for n in port.axes] for name, port in ports.items()}


class _Job:
    def __init__(self, contents: Contents, options: Options, opset: int) -> None:
        self._contents, self._opset = contents, opset
        self.notes: list[str] = []
        self.executor = executor = describe_executor(contents, options.executor, options.network)
        self._outputs = {public_name(y): y.variable_name for y in executor.output_variable}
        # This refuses what cannot run.
        GraphExecutor(contents, executor, open_context("numpy", 1), options.batch_size, (), 0)
        with located(contents.label):
            self._wiring = self._wire(options.batch_size)
            self.draft = self._draft(self._wiring)
            self._require_one_pass()
        if options.batch_size is None and any(port.batch_axes for port in self._wiring.ports):
            self._free_the_batch()
        self._describe_differences()

    def _wire(self, batch_size: int | None) -> Wiring:
        return Wiring(self._contents, self.executor, self._outputs.values(), batch_size)

    def _draft(self, wiring: Wiring) -> Draft:
        translation = Translation(wiring, self._outputs, self._contents.parameters, self._opset)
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
        sizes = telling_sizes(self._wiring.graph)
        try:
            wirings = [self._wire(size) for size in sizes]
            require_in_line(self._wiring.graph, [wiring.graph for wiring in wirings])
            self.draft = with_free_batch(list(map(self._draft, wirings)), sizes)
        except NnrtError as error:
            self.notes.append(f"The batch size is fixed at {self._wiring.rows}. At others, {error}")

    def _describe_differences(self) -> None:
        draft, wiring = self.draft, self._wiring
        for name, tensor in (*draft.input_tensors.items(), *draft.output_tensors.items()):
            if name != tensor:
                self.notes.append(f"ONNX cannot use the name {name!r} here, so it is {tensor!r}.")
        if draft.is_random:
            self.notes.append("The network draws random numbers, so its results vary by run.")
        read = Graph([], map(wiring.graph.value, self._outputs.values())).nodes
        kept = wiring.parameters | wiring.preset
        functions = (call.function for call in wiring.graph.calls)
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

        checker = Checker(path, self.draft, self._outputs, self._contents.parameters)
        free = any(BATCH in port.axes for port in self.draft.inputs.values())
        results, refusals = [], []
        for size in _VERIFIED_SIZES if free else [None]:
            try:
                results.append(checker.check(self._wiring if size is None else self._wire(size)))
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
