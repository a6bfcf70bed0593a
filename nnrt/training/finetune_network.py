"""Editing the end of a network: cutting it off, a new last layer, a loss."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from typing import Any, NamedTuple, TypeVar

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, require
from nnrt.base.naming import unused
from nnrt.factory.network import is_parameter
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name, find
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData

T = TypeVar("T")


class Loss(NamedTuple):
    function: str
    activation: str = ""  # turns scores into the prediction; the loss takes the scores


CROSS_ENTROPY, BINARY, SQUARED_ERROR = "cross-entropy", "binary-cross-entropy", "squared-error"
LOSSES = {
    CROSS_ENTROPY: Loss("SoftmaxCrossEntropy", "Softmax"),
    BINARY: Loss("SigmoidCrossEntropy", "Sigmoid"),
    SQUARED_ERROR: Loss("SquaredError"),
    "absolute-error": Loss("AbsoluteError"),
    "huber": Loss("HuberLoss"),
}
_ACTIVATIONS = {"Softmax": CROSS_ENTROPY, "LogSoftmax": CROSS_ENTROPY, "Sigmoid": BINARY}
_UNCHANGING = ("Identity",)


def keep_only(items: MutableSequence[T], wanted: Callable[[T], object]) -> None:
    for index in reversed(range(len(items))):
        if not wanted(items[index]):
            del items[index]


def is_weighted(function: pb.Function) -> bool:
    return function.type.endswith(("Affine", "Convolution", "Deconvolution"))


class Editor:
    """One network of a model, changed in place."""

    def __init__(self, model: ModelData, name: str) -> None:
        self._model = model
        self.network = find(model.description.network, name, "network")

    def bound(self, variable: str, batch_size: int | None = None) -> BoundNetwork:
        job = pb.Executor(network_name=self.network.name)
        return BoundNetwork(self._model, job, [variable], batch_size)

    def shape(self, variable: str) -> Shape:
        """As it is computed, with -1 for the batch axis unless the network's inputs pin it."""
        bound = self.bound(variable)
        shape = bound.graph.value(variable).shape
        declared = (bound.graph.variables[port.variable].shape.dim for port in bound.ports)
        free = any(size < 1 for sizes in declared for size in sizes)
        return (-1, *shape[1:]) if free and shape[:1] == (bound.rows,) else shape

    def resize(self, roots: Sequence[str], batch_size: int) -> bool:
        """Record another batch size, unless shapes in the network are written for the old one."""
        old, self.network.batch_size = self.network.batch_size, batch_size
        with contextlib.suppress(NnrtError):
            if old == batch_size or all(self.shape(root)[:1] == (-1,) for root in roots):
                return True
        self.network.batch_size = old
        return False

    def is_map(self, variable: str) -> bool:
        """Whether a sample has values for many places, not just one vector."""
        sample = self.shape(variable)[1:]
        return sum(size > 1 for size in sample) > 1

    def producer(self, variable: str) -> pb.Function | None:
        return next((f for f in self.network.function if variable in f.output), None)

    def upstream(self, variables: Iterable[str]) -> list[str]:
        """These variables and all that they depend on, nearest first."""
        return self._reach(variables, {y: f.input for f in self.network.function for y in f.output})

    def downstream(self, variables: Iterable[str]) -> list[str]:
        results: dict[str, list[str]] = {}
        for function in self.network.function:
            for name in function.input:
                results.setdefault(name, []).extend(function.output)
        return self._reach(variables, results)

    @staticmethod
    def _reach(start: Iterable[str], links: Mapping[str, Sequence[str]]) -> list[str]:
        found = list(seen := dict.fromkeys(start))
        for name in found:
            new = dict.fromkeys(other for other in links.get(name, ()) if other not in seen)
            seen |= new
            found.extend(new)
        return found

    def last_weighted(self, output: str) -> pb.Function:
        producers = {y: function for function in self.network.function for y in function.output}
        layers = [producers[x] for x in self.upstream([output]) if x in producers]
        layers = [f for f in layers if is_weighted(f) and len(f.input) > 1]
        # The nearest may lie on a side branch that a later layer also reads.
        for layer in layers:
            later = set(self.downstream(layer.output)).difference(layer.output)
            if not any(other.output[0] in later for other in layers):
                require(
                    not layer.repeat_id,
                    f"the last weighted layer, {layer.name!r}, is inside a loop; "
                    "it cannot be replaced",
                )
                return layer
        raise NnrtError(
            f"network {self.network.name!r}: expected an Affine or Convolution layer to replace, "
            "found none that comes last"
        )

    def prune(self, roots: Iterable[str]) -> None:
        """Remove whatever `roots` do not depend on."""
        needed = set(self.upstream(roots))
        keep_only(self.network.function, lambda function: needed.intersection(function.output))
        needed.update(name for function in self.network.function for name in function.output)
        keep_only(self.network.variable, lambda variable: variable.name in needed)

    def parameters(self, roots: Iterable[str]) -> list[str]:
        needed = set(self.upstream(roots))
        variables = by_name(self.network.variable).values()
        return [v.name for v in variables if is_parameter(v) and v.name in needed]

    def natural_loss(self, prediction: str) -> str | None:
        """The loss that the activation before `prediction` calls for."""
        last = self.activation(prediction)
        return _ACTIVATIONS[last.type] if last else None

    def activation(self, prediction: str) -> pb.Function | None:
        last = self.producer(prediction)
        for _ in self.network.function:
            if last and last.type in _UNCHANGING and last.input:
                last = self.producer(last.input[0])
        return last if last and last.type in _ACTIVATIONS and last.input else None

    def add_buffer(self, name: str, shape: Shape) -> str:
        taken = [
            entry.name
            for entries in (self.network.variable, self.network.function)
            for entry in entries
        ]
        name = unused(name, taken)
        self.network.variable.add(name=name, type="Buffer", shape=pb.Shape(dim=shape))
        return name

    def add(self, kind: str, inputs: Sequence[str], name: str = "", **arguments: Any) -> str:
        """Append a function. `arguments` are its message's fields, such as `softmax_param`."""
        output = self.add_buffer(name or kind, ())
        self.network.function.add(
            name=output, type=kind, input=inputs, output=[output], **arguments
        )
        shape = self.shape(output)
        self.network.variable[-1].shape.dim.extend(shape)
        return output

    def add_head(self, old: pb.Function, name: str, outputs: int, is_map: bool) -> str:
        """A layer like `old` with new weights. Unless `is_map`, it gives one vector a sample."""
        source = old.input[0]
        shape = self.shape(source)
        if old.type.endswith("Affine"):
            require(
                not is_map or old.affine_param.base_axis > 1,
                f"layer {old.name!r} is reshaped into a map afterwards; it cannot be replaced",
            )
            axis = old.affine_param.base_axis if is_map else 1
            weights = self._add_weights(
                f"{name}/affine", (math.prod(shape[axis:]), outputs), outputs, "NormalAffineGlorot"
            )
            return self.add("Affine", [source, *weights], name, affine_param={"base_axis": axis})
        require(
            old.type in ("Convolution", "Deconvolution"),
            f"the last weighted layer, {old.name!r}, is a {old.type}; "
            "only an Affine, a Convolution or a Deconvolution can be replaced",
        )
        field = f"{old.type.lower()}_param"
        settings = getattr(old, field)
        last, kernel = (
            settings.channel_last,
            self.bound(old.input[1]).graph.value(old.input[1]).shape,
        )
        inputs = shape[-1 if last else settings.base_axis]
        major, minor = (outputs, inputs) if old.type == "Convolution" else (inputs, outputs)
        kernel = (major, *kernel[1:-1], minor) if last else (major, minor, *kernel[2:])
        initializer = "NormalCLConvGlorot" if last else "NormalConvolutionGlorot"
        weights = self._add_weights(f"{name}/conv", kernel, outputs, initializer)
        settings = type(settings).FromString(settings.SerializeToString())
        settings.group = 1
        scores = self.add(old.type, [source, *weights], name, **{field: settings})
        if is_map:
            return scores
        places = list(range(1, len(shape) - 1) if last else range(2, len(shape)))
        return self.add("Mean", [scores], f"{name}Mean", mean_param={"axes": places})

    def _add_weights(self, scope: str, shape: Shape, outputs: int, initializer: str) -> list[str]:
        entries = {
            f"{scope}/W": (shape, pb.Initializer(type=initializer, multiplier=1)),
            f"{scope}/b": ((outputs,), pb.Initializer(type="Constant")),
        }
        for name, (size, start) in entries.items():
            self.network.variable.add(
                name=name, type="Parameter", shape=pb.Shape(dim=size), initializer=start
            )
        return list(entries)

    def ending_like(self, prediction: str, model: pb.Function | None) -> str:
        """`prediction` with the activation of another network. A loss may have held its own."""
        own = self.activation(prediction)
        if (own and own.type) == (model and model.type):
            return prediction
        scores = own.input[0] if own else prediction
        if model is None:
            return scores
        field = model.WhichOneof("parameter")
        return self.add(model.type, [scores], **({field: getattr(model, field)} if field else {}))

    def add_activation(self, scores: str, loss: str) -> str:
        kind = LOSSES[loss].activation
        if kind == "Softmax":
            return self.add(kind, [scores], softmax_param={"axis": self.class_axis(scores)})
        return self.add(kind, [scores]) if kind else scores

    def class_axis(self, prediction: str) -> int:
        shape = self.shape(prediction)
        require(len(shape) > 1, f"expected scores of shape (batch, classes), found {shape}")
        long = [axis for axis in range(1, len(shape)) if shape[axis] > 1]
        if len(long) <= 1:
            return long[0] if long else 1
        last = self.activation(prediction) or self.producer(prediction) or pb.Function()
        if last.type in ("Softmax", "LogSoftmax"):
            return (last.softmax_param.axis or last.log_softmax_param.axis) % len(shape)
        channel_last = last.convolution_param.channel_last or last.deconvolution_param.channel_last
        return len(shape) - 1 if channel_last or last.type == "Affine" else 1

    def add_target(self, prediction: str, loss: str) -> str:
        shape = list(self.shape(prediction))
        if loss == CROSS_ENTROPY:
            axis = self.class_axis(prediction)
            require(
                shape[axis] > 1,
                f"{loss} needs a score for each class, but the network gives one; "
                f"use --loss {BINARY}, or --classes N",
            )
            shape[axis] = 1
        return self.add_buffer("Target", tuple(shape))

    def add_unscaling(self, target: str, divisor: int) -> str:
        """An image of labels is scaled like any other, so the network takes that back."""
        scaled = self.add(
            "MulScalar", [target], "TargetUnscaled", mul_scalar_param={"val": divisor}
        )
        return self.add("Round", [scaled], "TargetLabels")

    def add_loss(self, prediction: str, target: str, loss: str) -> str:
        kind, arguments = LOSSES[loss].function, dict[str, Any]()
        if loss == CROSS_ENTROPY:
            arguments["softmax_cross_entropy_param"] = {"axis": self.class_axis(prediction)}
        elif kind == "HuberLoss":
            arguments["huber_loss_param"] = {"delta": 1}
        last = self.activation(prediction)
        scores = last.input[0] if last and _ACTIVATIONS[last.type] == loss else prediction
        return self.add(kind, [scores, target], "Loss", **arguments)

    def add_error(self, prediction: str, target: str, loss: str) -> str:
        """What a monitor reports: the share of wrong answers or, without classes, the loss."""
        if loss == CROSS_ENTROPY:
            settings = {"axis": self.class_axis(prediction), "n": 1}
            return self.add("TopNError", [prediction, target], "Error", top_n_error_param=settings)
        if loss == BINARY:
            if self.natural_loss(prediction) != BINARY:
                prediction = self.add_activation(prediction, loss)
            return self.add("BinaryError", [prediction, target], "Error")
        return self.add_loss(prediction, target, loss)
