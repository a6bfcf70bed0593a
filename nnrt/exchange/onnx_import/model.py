"""An imported model: a description for each binding of its dynamic axes, on shared parameters."""

import contextlib
import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.entries import PORTABLE
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.exchange.onnx_import.arrays import UnsupportedError, support, working_type
from nnrt.exchange.onnx_import.axes import InputAxes
from nnrt.exchange.onnx_import.batching import PROBES, for_any_batch
from nnrt.exchange.onnx_import.metadata import entries_of
from nnrt.exchange.onnx_import.operators import require_operators
from nnrt.exchange.onnx_import.scope import UnansweredError
from nnrt.exchange.onnx_import.source import Source, read_message, read_source
from nnrt.exchange.onnx_import.tensors import Tensor, of_weight
from nnrt.exchange.onnx_import.translation import Translation, refusing_damage
from nnrt.exchange.onnx_import.weights import take_weights
from nnrt.exchange.onnx_import.writing import Written
from nnrt.format import files
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import StoredParameter
from nnrt.graph.core import FLOAT32
from nnrt.runtime.model_data import ModelData, Parameters
from nnrt.runtime.templates import Binding, Question

_ANSWER = "answer"


def read_onnx(paths: Sequence[str], sizes: Mapping[str, int]) -> ModelData:
    """The files after the first give only parameters."""
    with located(paths[0]):
        source, attachments = _read_source(Path(paths[0]))
        model = ImportedModel(paths, source, sizes)
        del source  # whose weights the model may have rearranged into copies
    for path in paths[1:]:
        later = (bundle := files.read([path])).parameters
        attachments |= {name: x for name, x in bundle.attachments.items() if name in PORTABLE}
        with located(path):
            require(later, "expected parameters, found none")
            require(
                not model.parameters or any(name in model.parameters for name in later),
                f"expected parameters such as {listing(model.parameters, most=3)}, "
                f"found {listing(later, most=3)}",
            )
            for name, parameter in later.items():
                model.parameters[name] = parameter.array
    return ModelData(paths, model.description, model.parameters, attachments, template=model)


def _read_source(path: Path) -> tuple[Source, dict[str, bytes]]:
    """Also the recipe and the names of the classes, as a model holds them."""
    message = read_message(path)
    with refusing_damage():
        require_operators(message)
        return read_source(message, path), entries_of(message)


class ImportedModel:
    """See `Template`. Making one settles the weights' layouts and the model's own description."""

    def __init__(self, paths: Sequence[str], source: Source, chosen: Mapping[str, int]) -> None:
        graph, self._weights = take_weights(source.graph)
        self._paths, self._source = paths, source._replace(graph=graph)
        self._axes = InputAxes(source.inputs)
        produced = [name for node in graph.nodes for name in node.outputs]
        self._reserved = [*source.inputs, *self._weights, *graph.initializers, *produced]
        self.input_types: Mapping[str, DType] = {
            name: working_type(port.dtype or FLOAT32) for name, port in source.inputs.items()
        }
        self.sizes: Mapping[str, int] = next(self._axes.candidates(chosen))
        self.problem: str | None = None

        written = self._describe(chosen)
        self.description = written.description if written else self._outline()
        self.parameters = Parameters({})
        for weight in self._weights.values():
            weight.store(self.parameters)
        for name, array in written.typing.constants.items() if written else ():
            self.parameters.stored[name] = StoredParameter(array.astype(FLOAT32), need_grad=False)

    def input_shapes(self, batch_size: int | None) -> dict[str, Shape]:
        return self._axes.shapes(self.sizes, batch_size)

    def declared_shapes(self, outputs: Sequence[str]) -> dict[str, Shape]:
        self._require_values(outputs)
        declared = {name: port.axes or () for name, port in self._source.outputs.items()}
        return {
            name: tuple(-1 if isinstance(size, str) else size for size in declared.get(name, ()))
            for name in outputs
        }

    def bind(
        self, shapes: Mapping[str, Shape], answers: Sequence[Array], outputs: Sequence[str]
    ) -> Binding:
        self._require_values(outputs)
        inputs = self._inputs(self._axes.to_build(shapes))
        is_resized = [x.shape for x in inputs] != list(shapes.values())
        try:
            results = self._translate(inputs, answers, outputs)
        except UnansweredError as stop:
            require(not is_resized, f"the file fixes a batch size of {self._axes.fixed_batch}")
            if stop.tensor in inputs:
                return Binding(None, {}, Question(stop.tensor.name, stop.only_shape))
            written = self._write(inputs, {_ANSWER: stop.tensor})
            return Binding(self._model(written), {}, Question(_ANSWER, stop.only_shape))
        declared = {name: port.dtype for name, port in self._source.outputs.items()}
        types = {name: (y.shape, _outer_type(y, declared.get(name))) for name, y in results.items()}
        filled = {name: y for name, y in results.items() if y.size}
        model = self._model(self._write(inputs, filled)) if filled else None
        rows = next(iter(shapes.values()))[0] if is_resized else None
        return Binding(model, types, batch_size=rows)

    def _model(self, written: Written) -> ModelData:
        return ModelData(self._paths, written.description, self.parameters, typing=written.typing)

    def _require_values(self, names: Sequence[str]) -> None:
        for name in set(names).difference(self._reserved):
            near = difflib.get_close_matches(name, self._reserved, cutoff=0.5)
            hint = f"; the nearest are {listing(near)}" if near else ""
            raise NnrtError(f"the graph has no value {name!r}{hint}")

    def _inputs(self, shapes: Mapping[str, Shape]) -> list[Tensor]:
        return [Tensor(shapes[name], dtype, name=name) for name, dtype in self.input_types.items()]

    def _translate(
        self, inputs: Sequence[Tensor], answers: Sequence[Array], outputs: Sequence[str]
    ) -> dict[str, Tensor]:
        given = {name: of_weight(weight) for name, weight in self._weights.items()}
        values = Translation(self._source, answers).run(given | {x.name: x for x in inputs})
        for name in outputs:
            support(isinstance(values[name], Tensor), f"output {name!r}, which is no tensor,")
        return {name: values[name] for name in outputs}

    def _write(self, inputs: Sequence[Tensor], outputs: Mapping[str, Tensor]) -> Written:
        filled, rows = [x for x in inputs if x.size], self._axes.fixed_batch or 1
        with refusing_damage():
            return Written(self._source.name, filled, outputs, rows, self._reserved)

    def _describe(self, chosen: Mapping[str, int]) -> Written | None:
        """The network for the first sizes that fit. Without one, `problem` says why."""
        self._require_values(list(self._source.outputs))
        if self._axes.unranked:
            self.problem = f"the file gives no shape for the input {listing(self._axes.unranked)}"
            return None
        for sizes in self._axes.candidates(chosen):
            try:
                written = self._for_any_batch(sizes) or self._at(sizes)
            except UnansweredError as stop:
                self.problem = f"{stop.asker} has a shape or a course that depends on the data"
                return None
            except _EmptyError:
                self.problem = "an input or output has no elements"
                return None
            except NnrtError as error:
                if isinstance(error, UnsupportedError) or set(sizes) == set(chosen):
                    raise
                tried = ", ".join(f"{name}={size}" for name, size in sizes.items())
                self.problem = self.problem or (
                    f"its dynamic axes need other sizes than {tried}, where {error}; "
                    "give them with --size AXIS=N, or `sizes=` in Python"
                )
            else:
                self.sizes, self.problem = sizes, None
                return written
        return None

    def _at(self, sizes: Mapping[str, int], batch_size: int | None = None) -> Written:
        inputs = self._inputs(self._axes.shapes(sizes, batch_size))
        outputs = self._translate(inputs, [], list(self._source.outputs))
        if not all(x.size for x in (*inputs, *outputs.values())):
            raise _EmptyError
        written = self._write(inputs, outputs)
        if self._axes.batch:
            written.description.network[0].batch_size = max(
                map(sizes.__getitem__, self._axes.batch)
            )
        return written

    def _for_any_batch(self, sizes: Mapping[str, int]) -> Written | None:
        if not self._axes.batch:
            return None
        with contextlib.suppress(NnrtError):
            first, second = (self._at(sizes, rows) for rows in PROBES)
            (own,) = first.description.network
            if network := for_any_batch(own, second.description.network[0]):
                network.batch_size = own.batch_size
                own.CopyFrom(network)
                return first
        return None

    def _outline(self) -> pb.NNablaProtoBuf:
        """Only the inputs and outputs, for a model that has no one network."""
        name, inputs, outputs = self._source.name, self.input_shapes(None), self._source.outputs
        shapes = self.declared_shapes(list(outputs)) | inputs
        variables: list[Any] = [
            {"name": each, "type": "Buffer", "shape": {"dim": [max(1, n) for n in shape]}}
            for each, shape in shapes.items()
        ]
        description = pb.NNablaProtoBuf()
        description.network.add(name=name, batch_size=1, variable=variables)
        description.executor.add(
            name=name,
            network_name=name,
            data_variable=[{"variable_name": x} for x in inputs],
            output_variable=[{"variable_name": y} for y in outputs],
            no_image_normalization=any(x == "uint8" for x in self.input_types.values()),
        )
        return description


class _EmptyError(Exception):
    """No description can hold a tensor without elements."""


def _outer_type(y: Tensor, declared: DType | None) -> DType:
    """Half precision is computed in float32."""
    return declared if declared is not None and working_type(declared) == y.dtype else y.dtype
