"""An imported model: one network with symbols for its dynamic axes.

Data that break its conditions get a network of their own, on the same parameters.
"""

import contextlib
import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape, working_type
from nnrt.base.collector import collector_paused
from nnrt.base.entries import PORTABLE
from nnrt.base.errors import NnrtError, UnsupportedError, listing, located, require, require_known
from nnrt.exchange.onnx_import.answers import Answers
from nnrt.exchange.onnx_import.axes import InputAxes
from nnrt.exchange.onnx_import.operators import require_operators
from nnrt.exchange.onnx_import.payloads import read_without_payloads
from nnrt.exchange.onnx_import.source import (
    Port,
    Source,
    entries_of,
    read_message,
    read_source,
    support,
)
from nnrt.exchange.onnx_import.tensors import Tensor, of_weight
from nnrt.exchange.onnx_import.translation import Translation, refusing_damage
from nnrt.exchange.onnx_import.weights import take_weights
from nnrt.exchange.onnx_import.writing import Written
from nnrt.factory.graph import Specialization
from nnrt.factory.measuring import Freedom, Measure, Measurer, UnmeasuredError
from nnrt.format import files
from nnrt.graph.core import FLOAT32
from nnrt.graph.sizes import Assumptions, hint_of
from nnrt.network.description import Job, Role
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters


def read_onnx(
    paths: Sequence[str], sizes: Mapping[str, int], contents: Mapping[str, bytes]
) -> ModelData:
    """The files after the first give only parameters. `contents` has those that are not on disk."""
    with located(paths[0]), collector_paused():
        source, attachments = _read_source(Path(paths[0]), contents.get(paths[0]))
        model = OnnxImporter(source, sizes).model(paths)
        del source  # whose weights the model may have rearranged into copies
    for path in paths[1:]:
        later = (bundle := files.read_one(Path(path), contents.get(path))).parameters
        attachments |= {name: x for name, x in bundle.attachments.items() if name in PORTABLE}
        with located(path):
            require(later, "expected parameters, found none")
            require(
                not model.parameters or any(name in model.parameters for name in later),
                f"expected parameters such as {listing(model.parameters, most=3)}, "
                f"found {listing(later, most=3)}",
            )
            model.parameters.update({name: x.array for name, x in later.items()})
    return replace(model, attachments=attachments, chosen=sizes)


def _read_source(path: Path, content: bytes | None) -> tuple[Source, dict[str, bytes]]:
    """Also the recipe and the names of the classes, as a model holds them."""
    serialized, payloads = read_without_payloads(path) if content is None else (content, {})
    message = read_message(serialized)
    del serialized
    with refusing_damage():
        require_operators(message)
        source = read_source(message, path if content is None else None, payloads)
        return source, entries_of(message)


class OnnxImporter:
    """See `Importer`."""

    def __init__(self, source: Source, chosen: Mapping[str, int]) -> None:
        graph, self._weights = take_weights(source.graph)
        self._source, self.chosen = source._replace(graph=graph), chosen
        self._axes, self.outputs = InputAxes(source.inputs), list(source.outputs)
        produced = [name for node in graph.nodes for name in node.outputs]
        self._reserved = [*source.inputs, *self._weights, *graph.initializers, *produced]
        self.problem: str | None = None
        self.has_loops = False  # which its own network has written out, and a program need not

    def model(self, paths: Sequence[str]) -> ModelData:
        """This settles the weights' layouts."""
        written, parameters = self._describe(), Parameters({})
        for weight in self._weights.values():
            weight.store(parameters)
        for name, x in written.network.variables.items():
            if x.values is not None:  # which nnabla can have only as a parameter, in floats
                exact = np.frombuffer(x.values, x.dtype).reshape(x.shape)
                with np.errstate(all="ignore"):
                    parameters[name] = rounded = exact.astype(FLOAT32)
                    x.values = None if rounded.astype(x.dtype).tobytes() == x.values else x.values
                parameters.stored[name].need_grad = False
        # Filling them is no change, for which a program's first run would pack them all again.
        unchanged = Parameters(parameters.stored)
        return ModelData(paths, written.description(), unchanged, importer=self)

    def variant(
        self,
        model: ModelData,
        outputs: Sequence[str] = (),
        inputs: Mapping[str, Shape] | None = None,
    ) -> ModelData:
        other = copy.copy(self)
        other.outputs = list(outputs or self.outputs)
        if inputs:
            rows = (*self._axes.batch, "batch")[0]
            given = {
                n: Port(None, tuple(rows if x == -1 else int(x) for x in shape))
                for n, shape in inputs.items()
            }
            other._axes = InputAxes({**self._source.inputs, **given})
            other.chosen = {n: size for n, size in self.chosen.items() if n in other._axes.names}
        return replace(model, description=other._describe().description(), importer=other)

    def bind(self, model: ModelData, job: Job, batch_size: int | None) -> BoundNetwork:
        try:
            return _AnyData(model, job, [] if self.problem else job.roots, batch_size)
        except NnrtError:
            if not (batch_size and self._axes.batch):
                raise
        sizes = {**model.network(job.network).sizes, **dict.fromkeys(self._axes.batch, batch_size)}
        unmeasured = Measurer(Assumptions(), {}, Freedom.NONE)
        return self.for_data(model, self._axes.shapes(sizes), unmeasured, ())

    def for_data(
        self,
        model: ModelData,
        shapes: Mapping[str, Shape],
        measurer: Measurer,
        watched: Collection[str],
    ) -> BoundNetwork:
        """A network of its own, for shapes that may be symbolic."""
        built = self._axes.to_build(shapes)
        rows = next(iter(shapes.values()))[0] if built != shapes else self._axes.fixed_batch or 1
        answers = Answers(measurer, keeps_loops=measurer.is_symbolic and built == shapes)
        inputs, outputs = self._inputs(built), None
        with contextlib.suppress(UnmeasuredError):
            outputs = self._translate(
                inputs, Translation(self._source, answers, measurer.assumptions)
            )
        require(
            built == shapes or not answers.questions,
            f"the file fixes a batch size of {self._axes.fixed_batch}",
        )
        written = self._write(inputs, outputs or {}, [x.tensor for x in answers.questions])
        resized = {name: shape for name, shape in shapes.items() if shape != built[name]}
        layers = [name for name in watched if outputs and name in written.network.variables]
        purpose = Specialization(
            rows, resized, measure=written.count, watched=watched, may_be_empty=True
        )
        own = replace(model, description=written.description())
        roots = [*written.executor.roots, *written.asked, *layers]
        bound = _SomeData(own, written.executor, roots, purpose)
        bound.is_pending, bound.measures = (
            outputs is None,
            [
                Measure(
                    bound.graph.counts[name] if x.is_count else bound.graph.value(name), x.symbols
                )
                for x, name in zip(answers.questions, written.asked, strict=True)
            ],
        )
        return bound

    def declared_shapes(self) -> dict[str, Shape]:
        """Of the outputs, with -1 for what the file leaves open."""
        declared = {name: port.axes or () for name, port in self._source.outputs.items()}
        return {
            y: tuple(-1 if isinstance(n, str) else n for n in declared.get(y, ()))
            for y in self.outputs
        }

    @property
    def _lengths(self) -> list[str]:
        """The dynamic axes that may be empty, as a decoder's cache is at first."""
        return [name for name in self._axes.names if name not in self._axes.batch]

    def _inputs(self, shapes: Mapping[str, Shape]) -> list[Tensor]:
        ports = self._source.inputs.items()
        return [Tensor(shapes[n], working_type(x.dtype or FLOAT32), name=n) for n, x in ports]

    def _translate(self, inputs: Sequence[Tensor], translation: Translation) -> dict[str, Tensor]:
        given = {name: of_weight(weight) for name, weight in self._weights.items()}
        values = translation.run(given | {x.name: x for x in inputs})
        for name in self.outputs:
            support(isinstance(values[name], Tensor), f"output {name!r}, which is no tensor,")
        return {name: values[name] for name in self.outputs}

    def _write(
        self, inputs: Sequence[Tensor], outputs: Mapping[str, Tensor], asked: Sequence[Tensor] = ()
    ) -> Written:
        with refusing_damage():
            written = Written(self._source.name, inputs, outputs, self._reserved, asked)
        written.network.batch_size = self._axes.fixed_batch or 1
        ports = {**self._source.inputs, **self._source.outputs}
        for role in (*written.executor.inputs, *written.executor.results):
            x = written.network.variables[role.variable]
            dtype, axes = ports.get(role.name, (None, None))
            x.dtype = dtype if dtype is not None and working_type(dtype) == x.dtype else x.dtype
            if role.name in self._source.outputs and axes and len(axes) == len(x.shape):
                x.axis_names = tuple(axis if isinstance(axis, str) else "" for axis in axes)
        return written

    def _describe(self) -> Written:
        """The network for the first sizes that fit. Without one, `problem` says why."""
        require_known(self.outputs, set(self._reserved), "the graph has no value")
        candidates, self.problem = list(self._axes.candidates(self.chosen)), None
        if self._axes.unranked:
            self.problem = f"the file gives no shape for the input {listing(self._axes.unranked)}"
        for sizes in [] if self.problem else candidates:
            try:
                written = self._for_any_size(sizes)
            except UnmeasuredError as stop:
                self.problem = f"{stop} has a shape or a course that depends on the data"
                break
            except NnrtError as error:
                if isinstance(error, UnsupportedError) or set(sizes) == set(self.chosen):
                    raise
                tried = ", ".join(f"{name}={size}" for name, size in sizes.items())
                self.problem = self.problem or (
                    f"its dynamic axes need other sizes than {tried}, where {error}; "
                    "give them with `sizes`"
                )
            else:
                self.problem = None if written else "an input or output has no elements"
                if written:
                    return written
                break
        return self._outline(candidates[0])

    def _for_any_size(self, sizes: Mapping[str, int]) -> Written | None:
        assumptions = Assumptions()
        symbols = assumptions.symbols(sizes, self._lengths)
        inputs = self._inputs(self._axes.shapes(symbols))
        answers = Answers(None)
        try:
            outputs = self._translate(inputs, Translation(self._source, answers, assumptions))
        except NnrtError as error:
            if not sizes or isinstance(error, UnsupportedError):
                raise
            # In numbers, this gives a clearer refusal, or else a network for these sizes alone.
            numbers = {name: int(size) for name, size in symbols.items()}
            inputs = self._inputs(self._axes.shapes(numbers))
            outputs = self._translate(inputs, Translation(self._source, Answers(None), assumptions))
        self.has_loops = answers.has_loops
        if any(x.is_empty for x in (*inputs, *outputs.values())):
            return None
        return self._with_symbols(self._write(inputs, outputs), symbols, assumptions)

    def _outline(self, sizes: Mapping[str, int]) -> Written:
        """Only the inputs and outputs, for a model that has no one network."""
        assumptions, ports = Assumptions(), self._source.outputs
        symbols = assumptions.symbols(sizes, self._lengths)
        written = self._write(self._inputs(self._axes.shapes(symbols)), {})
        for name, shape in self.declared_shapes().items():
            if name not in written.network.variables:
                dtype = ports[name].dtype if name in ports else None
                least = tuple(max(1, n) for n in shape)
                written.network.declare(name, least, dtype=dtype or FLOAT32)
            written.executor.results.append(Role(name))
        return self._with_symbols(written, symbols, assumptions)

    def _with_symbols(
        self, written: Written, symbols: Mapping[str, int], assumptions: Assumptions
    ) -> Written:
        network, batch = written.network, self._axes.batch
        for name, shape in self._axes.shapes(symbols).items():
            network.variables[name].shape = shape
        network.sizes = {name: hint_of(size) for name, size in symbols.items()}
        network.conditions, network.may_be_empty = (
            list(assumptions.conditions.values()),
            self._lengths,
        )
        if batch:
            network.batch_size = network.sizes[batch[0]]
            network.batch_symbols = [x for x in batch if network.sizes[x] == network.batch_size]
        return written


class _AnyData(BoundNetwork):
    """The model's own network."""

    @property
    def _importer(self) -> OnnxImporter:
        assert isinstance(self._model.importer, OnnxImporter)
        return self._model.importer

    @property
    def outputs(self) -> dict[str, Shape]:
        return self._importer.declared_shapes() if self._importer.problem else super().outputs

    def respecialized(self, purpose: Specialization) -> BoundNetwork:
        return _AnyData(self._model, self.job, self._roots, purpose)

    def length_for(self, rows: int) -> int:
        return rows if self.network.batch_symbols else super().length_for(rows)

    @property
    def is_plain(self) -> bool:
        return not (self._importer.problem or self._importer.has_loops) and super().is_plain

    def fitted(
        self, arrays: Mapping[str, Array], shapes: Mapping[str, Shape], measurer: Measurer
    ) -> BoundNetwork:
        if not (self._importer.problem or (self._importer.has_loops and measurer.is_symbolic)):
            with contextlib.suppress(NnrtError):
                return super().fitted(arrays, shapes, measurer)
        return self._translated(arrays, shapes, measurer)

    def _translated(
        self, arrays: Mapping[str, Array], shapes: Mapping[str, Shape], measurer: Measurer
    ) -> BoundNetwork:
        return self._importer.for_data(self._model, shapes, measurer, self.purpose.watched)


class _SomeData(_AnyData):
    """A network for data that the model's own does not fit."""

    is_plain = False
    fitted = _AnyData._translated

    @property
    def outputs(self) -> dict[str, Shape]:
        return {name: value.shape for name, value in self.results.items()}
