"""Editing the end of a network: cutting it off, a new last layer, a loss."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, require
from nnrt.base.names import unused
from nnrt.format.schema import new_function
from nnrt.network.description import Job, find
from nnrt.network.network import Function, Initializer
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData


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


def is_weighted(function: Function) -> bool:
    return function.type.endswith(("Affine", "Convolution", "Deconvolution"))


class Editor:
    """One network of a model, changed in place."""

    def __init__(self, model: ModelData, name: str) -> None:
        self._model = model
        self.network = find(model.description.networks, name, "network")

    def bound(self, variable: str, batch_size: int | None = None) -> BoundNetwork:
        job = Job(network=self.network.name)
        return BoundNetwork(self._model, job, [variable], batch_size)

    def shape(self, variable: str) -> Shape:
        """As it is computed, with -1 for the batch axis unless the network's inputs pin it."""
        bound = self.bound(variable)
        shape = bound.graph.value(variable).shape
        return (-1, *shape[1:]) if bound.has_free_batch and shape[:1] == (bound.rows,) else shape

    def resize(self, roots: Sequence[str], batch_size: int) -> bool:
        """Record another batch size, unless shapes in the network are written for the old one."""
        old, self.network.batch_size = self.network.batch_size, batch_size
        with contextlib.suppress(NnrtError):
            if old == batch_size or all(self.shape(root)[:1] == (-1,) for root in roots):
                self.network.sizes |= dict.fromkeys(self.network.batch_symbols, batch_size)
                return True
        self.network.batch_size = old
        return False

    def is_map(self, variable: str) -> bool:
        """Whether a sample has values for many places, not just one vector."""
        sample = self.shape(variable)[1:]
        return sum(size > 1 for size in sample) > 1

    def producer(self, variable: str) -> Function | None:
        return self.network.producers().get(variable)

    def last_weighted(self, output: str) -> Function:
        producers = self.network.producers()
        layers = [producers[x] for x in self.network.upstream([output]) if x in producers]
        layers = [f for f in layers if is_weighted(f) and len(f.inputs) > 1]
        # The nearest may lie on a side branch that a later layer also reads.
        for layer in layers:
            later = set(self.network.downstream(layer.outputs)).difference(layer.outputs)
            if not any(other.outputs[0] in later for other in layers):
                require(
                    not layer.loops,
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
        network = self.network
        needed = set(network.upstream(roots))
        network.functions = [f for f in network.functions if needed.intersection(f.outputs)]
        needed.update(network.producers())
        network.variables = {name: x for name, x in network.variables.items() if name in needed}

    def parameters(self, roots: Iterable[str]) -> list[str]:
        needed = set(self.network.upstream(roots))
        return [name for name in self.network.parameters() if name in needed]

    def natural_loss(self, prediction: str) -> str | None:
        """The loss that the activation before `prediction` calls for."""
        last = self.activation(prediction)
        return _ACTIVATIONS[last.type] if last else None

    def activation(self, prediction: str) -> Function | None:
        last = self.producer(prediction)
        for _ in self.network.functions:
            if last and last.type == "Identity" and last.inputs:
                last = self.producer(last.inputs[0])
        return last if last and last.type in _ACTIVATIONS and last.inputs else None

    def add_buffer(self, name: str, shape: Shape) -> str:
        taken = [*self.network.variables, *(function.name for function in self.network.functions)]
        return self.network.declare(unused(name, taken), shape)

    def add(self, kind: str, inputs: Sequence[str], name: str = "", /, **arguments: Any) -> str:
        output = self.add_buffer(name or kind, ())
        self.network.functions.append(new_function(kind, inputs, [output], **arguments))
        self.network.variables[output].shape = self.shape(output)
        return output

    def add_head(self, old: Function, name: str, outputs: int, is_map: bool) -> str:
        """A layer like `old` with new weights. Unless `is_map`, it gives one vector a sample."""
        source = old.inputs[0]
        shape = self.shape(source)
        if old.type.endswith("Affine"):
            require(
                not is_map or old.arguments["base_axis"] > 1,
                f"layer {old.name!r} is reshaped into a map afterwards; it cannot be replaced",
            )
            axis = old.arguments["base_axis"] if is_map else 1
            matrix = math.prod(shape[axis:]), outputs
            weights = self._add_weights(f"{name}/affine", matrix, outputs, "NormalAffineGlorot")
            return self.add("Affine", [source, *weights], name, base_axis=axis)
        require(
            old.type in ("Convolution", "Deconvolution"),
            f"the last weighted layer, {old.name!r}, is a {old.type}; "
            "only an Affine, a Convolution or a Deconvolution can be replaced",
        )
        settings = old.arguments | {"group": 1}
        last, kernel = settings["channel_last"], self.shape(old.inputs[1])
        inputs = shape[-1 if last else settings["base_axis"]]
        major, minor = (outputs, inputs) if old.type == "Convolution" else (inputs, outputs)
        kernel = (major, *kernel[1:-1], minor) if last else (major, minor, *kernel[2:])
        initializer = "NormalCLConvGlorot" if last else "NormalConvolutionGlorot"
        weights = self._add_weights(f"{name}/conv", kernel, outputs, initializer)
        scores = self.add(old.type, [source, *weights], name, **settings)
        if is_map:
            return scores
        places = list(range(1, len(shape) - 1) if last else range(2, len(shape)))
        return self.add("Mean", [scores], f"{name}Mean", axes=places)

    def _add_weights(self, scope: str, shape: Shape, outputs: int, initializer: str) -> list[str]:
        declare = partial(self.network.declare, is_parameter=True)
        weight = declare(f"{scope}/W", shape, initializer=Initializer(initializer, 1))
        bias = declare(f"{scope}/b", (outputs,), initializer=Initializer("Constant"))
        return [weight, bias]

    def ending_like(self, prediction: str, model: Function | None) -> str:
        """`prediction` with the activation of another network. A loss may have held its own."""
        own = self.activation(prediction)
        if (own and own.type) == (model and model.type):
            return prediction
        scores = own.inputs[0] if own else prediction
        if model is None:
            return scores
        return self.add(model.type, [scores], **model.arguments)

    def add_activation(self, scores: str, loss: str) -> str:
        kind = LOSSES[loss].activation
        if kind == "Softmax":
            return self.add(kind, [scores], axis=self.class_axis(scores))
        return self.add(kind, [scores]) if kind else scores

    def class_axis(self, prediction: str) -> int:
        shape = self.shape(prediction)
        require(len(shape) > 1, f"expected scores of shape (batch, classes), found {shape}")
        long = [axis for axis in range(1, len(shape)) if shape[axis] > 1]
        if len(long) <= 1:
            return long[0] if long else 1
        last = self.activation(prediction) or self.producer(prediction)
        kind, given = (last.type, last.arguments) if last else ("", {})
        if kind in ("Softmax", "LogSoftmax"):
            return int(given["axis"] % len(shape))
        channel_last = kind.endswith("onvolution") and given.get("channel_last")
        return len(shape) - 1 if channel_last or kind == "Affine" else 1

    def add_target(self, prediction: str, loss: str) -> str:
        shape = list(self.shape(prediction))
        if loss == CROSS_ENTROPY:
            axis = self.class_axis(prediction)
            require(
                shape[axis] > 1,
                f"{loss} needs a score for each class, but the network gives one; "
                f"use `loss={BINARY!r}`, or `classes=N`",
            )
            shape[axis] = 1
        return self.add_buffer("Target", tuple(shape))

    def add_unscaling(self, target: str, divisor: int) -> str:
        """An image of labels is scaled like any other, so the network takes that back."""
        scaled = self.add("MulScalar", [target], "TargetUnscaled", val=divisor)
        return self.add("Round", [scaled], "TargetLabels")

    def add_loss(self, prediction: str, target: str, loss: str) -> str:
        kind, arguments = LOSSES[loss].function, dict[str, Any]()
        if loss == CROSS_ENTROPY:
            arguments["axis"] = self.class_axis(prediction)
        elif kind == "HuberLoss":
            arguments["delta"] = 1
        last = self.activation(prediction)
        scores = last.inputs[0] if last and _ACTIVATIONS[last.type] == loss else prediction
        return self.add(kind, [scores, target], "Loss", **arguments)

    def add_error(self, prediction: str, target: str, loss: str) -> str:
        """What a monitor reports: the share of wrong answers or, without classes, the loss."""
        if loss == CROSS_ENTROPY:
            settings = {"axis": self.class_axis(prediction), "n": 1}
            if not self.is_map(prediction):
                return self.add("TopNError", [prediction, target], "Error", **settings)
            # Pixels with a negative label do not count, and TopNError would refuse them.
            labels = self.add("MaximumScalar", [target], "Labels", val=0)
            errors = self.add("TopNError", [prediction, labels], "Errors", **settings)
            counted = self.add("GreaterEqualScalar", [target], "Counted", val=0)
            return self.add("Mul2", [errors, counted], "Error")
        if loss == BINARY:
            if self.natural_loss(prediction) != BINARY:
                prediction = self.add_activation(prediction, loss)
            return self.add("BinaryError", [prediction, target], "Error")
        return self.add_loss(prediction, target, loss)
