"""Running a written model in ONNX Runtime, on seeded data, against the `numpy` context."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnxruntime

from nnrt.backends.numpy.program import NumpyBackend
from nnrt.base.arrays import Array, DType
from nnrt.base.errors import located
from nnrt.compiler.program import Computation
from nnrt.exchange.jobs import MismatchError, Verification, largest_difference
from nnrt.exchange.onnx_export.draft import Draft
from nnrt.graph.core import Graph
from nnrt.graph.evaluation import evaluate
from nnrt.graph.random import Keys
from nnrt.runtime.bound_network import BoundNetwork, random_inputs
from nnrt.runtime.parameters import Parameters
from nnrt.runtime.routine import Draw, Routine
from nnrt.runtime.variants import stored_arrays

CONSUMER = f"ONNX Runtime {onnxruntime.__version__}"
_DRAW = Draw(Keys(0), 0)
# These can turn a rounding error into a whole step.
_STEPS = {"QuantizeLinear", "Round", "Floor", "Ceil", "Less", "LessOrEqual", "Equal", "TopK"}


class Checker:
    def __init__(self, path: Path, draft: Draft, parameters: Parameters) -> None:
        self._path, self._draft, self._parameters = path, draft, parameters
        self._session = _open(path)
        self.by_function = False  # whether it had to compare each function alone

    def check(self, bound: BoundNetwork) -> Verification:
        """Compare at the size of `bound`. A refusal that is no mismatch is nnrt's, of the data."""
        data = {
            name: (x if (dtype := self._type_of(name)).kind == "f" else x.round()).astype(dtype)
            for name, x in random_inputs(bound.inputs, seed=0).items()
        }
        routine = Routine(bound, _results, self._parameters, NumpyBackend())
        data = routine.arrays(data)
        bound, _ = routine.fitted(data, _DRAW)
        expected = dict(zip(bound.results, routine.run(data, _DRAW), strict=True))
        found = self._run(self._session, data, self._draft.output_tensors)
        if not self._draft.is_random:
            try:
                return largest_difference(CONSUMER, found, expected)
            except MismatchError:
                self._each_function(bound, data)  # names the culprit, if there is one
                if _STEPS.isdisjoint(step.type for step in self._draft.steps):
                    raise
        self.by_function = True
        return self._each_function(bound, data)

    def _type_of(self, name: str) -> DType:
        return self._draft.inputs[self._draft.input_tensors[name]].dtype

    def _run(
        self,
        session: onnxruntime.InferenceSession,
        data: Mapping[str, Array],
        wanted: Mapping[str, str],
    ) -> dict[str, Array]:
        feeds = {
            self._draft.input_tensors[name]: array.astype(self._type_of(name))
            for name, array in data.items()
        }
        tensors = list(dict.fromkeys(wanted.values()))
        try:
            found = dict(zip(tensors, session.run(tensors, feeds), strict=True))
        except Exception as error:  # its errors have no base class of their own
            raise MismatchError(
                f"verification failed: {CONSUMER} cannot run it: {error}"
            ) from error
        return {name: found[tensor] for name, tensor in wanted.items()}

    def _each_function(self, bound: BoundNetwork, data: Mapping[str, Array]) -> Verification:
        """Give each function the inputs that it had in ONNX Runtime, the random ones too."""
        graph, tensors = bound.graph, self._draft.variable_tensors
        found = self._run(self._exposing(list(tensors.values())), data, tensors)
        live = stored_arrays(bound, self._parameters) | {p.value: data[p.name] for p in bound.ports}
        for name, array in zip(bound.generated, bound.generate(0, 0, {}), strict=True):
            drawn = bound.generated[name].type in ("Normal", "Uniform")
            live[graph.sources[name]] = found.get(name, array) if drawn else array
        live[graph.key] = _DRAW.keys.at(0)

        largest = 0.0
        for function, _, outputs in graph.calls:
            part = Graph(live, outputs)
            arrays = evaluate(part, list(live.values()))
            expected = {n: y for n, y in zip(function.outputs, arrays, strict=True) if n in found}
            if any(graph.key in node.inputs for node in part.nodes):  # only shapes can agree
                expected = {
                    n: found[n] if found[n].shape == y.shape else y for n, y in expected.items()
                }
            with located(function.origin):
                largest = max(largest, largest_difference(CONSUMER, found, expected).difference)
            for name, value, array in zip(function.outputs, outputs, arrays, strict=True):
                live[value] = found.get(name, array).astype(value.dtype)
        return Verification(CONSUMER, largest)

    def _exposing(self, tensors: Sequence[str]) -> onnxruntime.InferenceSession:
        model = onnx.load(self._path, load_external_data=False)
        hidden = (name for name in dict.fromkeys(tensors) if name not in self._draft.outputs)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
        path = self._path.with_name(f"{os.urandom(6).hex()}.onnx")  # beside any external data
        path.write_bytes(model.SerializeToString())
        return _open(path)


def _results(bound: BoundNetwork) -> Computation:
    return Computation([], list(bound.results.values()))


def _open(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its integer kernels round and saturate in ways of their own, which differ by processor.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base class of their own
        raise MismatchError(
            f"verification failed: {CONSUMER} cannot load it, though it may at an earlier opset: "
            f"{error}"
        ) from error
