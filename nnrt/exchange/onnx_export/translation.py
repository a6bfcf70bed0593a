"""A network as one graph of operators and primitives, in which the file's variables are marked."""

from collections.abc import Sequence
from contextlib import suppress

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_export.operators import Named, Stored
from nnrt.exchange.onnx_export.ops import OPS, DeclinedError
from nnrt.exchange.onnx_export.ops.elementwise import draw
from nnrt.factory.graph import Call
from nnrt.functions import FUNCTIONS
from nnrt.functions.typed import typed_operands
from nnrt.graph.core import FLOAT32, UINT32, Graph, Origin, Value, attribute, placeholder
from nnrt.graph.elementwise import cast
from nnrt.graph.indices import positions
from nnrt.graph.loop import inline
from nnrt.graph.sizes import assumptions_of
from nnrt.graph.views import broadcast, full
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.parameters import Parameters


class Translation:
    def __init__(self, bound: BoundNetwork, parameters: Parameters, opset: int) -> None:
        self._network, self.opset = bound.graph, opset
        self.refusals: dict[Origin, str] = {}
        self.unsized: set[str] = set()  # the variables whose shape depends on data
        declared = bound.network.variables
        self.outputs = {name: declared[variable] for name, variable in bound.job.outputs.items()}
        self.inputs = {
            p.name: placeholder(p.value.shape, declared[p.variable].dtype) for p in bound.ports
        }
        self._variables = {port.variable: self.inputs[port.name] for port in bound.ports}
        for name in bound.parameters:
            self._variables[name] = Stored(name, parameters.stored[name].array)()
        for name, generator in bound.generated.items():
            shape = bound.graph.sources[name].shape
            self._define(name, _generated(generator.type, generator.multiplier, shape))
        for name, value in bound.preset.items():
            first = bound.graph.variables[name].initializer if name in bound.graph.sources else None
            if first and first.type == "Constant" and name not in bound.graph.writes:
                self._define(name, full(value.shape, first.multiplier, value.dtype))
            else:
                self._variables[name] = Stored(name, bound.buffer(name))()

        # What nnrt's graph starts from. Functions that hash a key get a new one on every run.
        self._shared = {value: self._variables[n] for n, value in bound.graph.private.items()}
        self._shared[bound.graph.key] = cast(draw("Uniform", (4,)) * 2.0**31, UINT32)
        self._new = {value: self._variables[name] for name, value in bound.graph.sources.items()}
        for call in bound.graph.calls:
            self._translate(call)
        results = [self._read(y.name, bound.graph.value(y.name)) for y in self.outputs.values()]
        types = (y.dtype for y in self.outputs.values())
        self.graph = Graph(self.inputs.values(), map(cast, results, types))

    def _define(self, name: str, value: Value, origin: Origin | None = None) -> None:
        self._variables[name] = Named(name)(value)
        attribute([self._variables[name]], origin or Origin(name, "Generator"))

    def _read(self, name: str, old: Value) -> Value:
        if name in self._network.writes and old not in self._new:  # overwritten by now
            known = self._new | self._shared
            return inline(Graph(known, [old]), list(known.values()))[0]
        return cast(self._variables.get(name, old), old.dtype)  # a constant stays as it is

    def _translate(self, call: Call) -> None:
        function, origin = call.function, call.function.origin
        for owner in assumptions_of(tuple(x.shape for x in call.inputs)):
            owner.place = str(origin)
        inputs = list(map(self._read, function.inputs, call.inputs))
        results = self._as_operators(call, inputs)
        if not self.unsized.isdisjoint(function.inputs):
            self.refusals[origin] = "the shape of its input depends on data"
        if FUNCTIONS[function.type].uses("measure"):
            self.unsized.update(function.outputs)
            if not results:
                self.refusals[origin] = "the shape of its output depends on data"
        if rest := call.outputs[len(results) :]:
            primitives = Graph([*call.inputs, *self._shared], rest)
            results = [*results, *inline(primitives, [*inputs, *self._shared.values()])]
        for name, old, new in zip(function.outputs, call.outputs, results, strict=False):
            self._define(name, new, origin)
            self._new.setdefault(old, cast(self._variables[name], old.dtype))

    def _as_operators(self, call: Call, inputs: Sequence[Value]) -> Sequence[Value]:
        """The first outputs, as far as the function's op gives them."""
        kind, given = call.function.type, call.function.arguments
        if kind in OPS:
            shapes = [y.shape for y in call.outputs]
            services = {"function": kind, "arguments": given, "shapes": shapes, "opset": self.opset}
            operands = typed_operands(kind, inputs) if self._network.network.has_types else inputs
            with suppress(DeclinedError):
                return OPS[kind].apply(operands, given | services).outputs
        return ()


def _generated(kind: str, multiplier: float, shape: Shape) -> Value:
    if kind == "Constant":
        return full(shape, multiplier, FLOAT32)
    if kind == "Range":
        row = positions(shape, range(len(shape))[-1:], FLOAT32)
        return broadcast(row * multiplier, shape)
    unit = draw(kind, shape) if kind == "Normal" else draw(kind, shape, low=-1.0, high=1.0)
    return unit * multiplier
