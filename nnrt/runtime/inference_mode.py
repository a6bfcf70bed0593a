"""A network as it runs at inference, where a row's result is its own and follows no chance."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.base.errors import listing, located, require
from nnrt.base.ordering import depth_first
from nnrt.factory.network import is_parameter
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name, find
from nnrt.format.messages import arguments, set_arguments
from nnrt.functions.shapes import OPEN
from nnrt.graph.core import Origin
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData

_AUGMENTATIONS = ("Dropout", "RandomFlip", "RandomShift", "RandomErase")
_STATISTICS = {
    "BatchNormalization": slice(-2, None),
    "SyncBatchNormalization": slice(-2, None),
    "FusedBatchNormalization": slice(3, 5),
}
_AS_IT_IS = "Model.executor, in Python, runs the file as it is"


def require_weights(model: ModelData, bound: BoundNetwork) -> None:
    """Results from initial values would look like any others."""
    parameters = model.parameters
    with located(model.label):
        bound.require_stored(parameters)
        untrained = [x for x in bound.parameters if x not in parameters or x in parameters.made_up]
        require(
            not untrained,
            f"no trained weights are stored for {listing(untrained, most=3)}; "
            "give them with -p FILE, or run `nnrt train` first",
        )


def in_inference_mode(model: ModelData, executor: pb.Executor) -> ModelData:
    """With the executor's network changed, if it was saved as it runs in training."""
    with located(model.label):
        network = pb.Network()
        network.CopyFrom(find(model.description.network, executor.network_name, "network"))
        before, declared = network.SerializeToString(), by_name(network.variable)
        wants_chance = executor.num_evaluations > 1 or executor.repeat_evaluation_type == "std"
        outputs = {y.variable_name for y in executor.output_variable}
        needed = _upstream(network, outputs) if outputs <= declared.keys() else set(declared)
        for function in network.function:
            if function.input and needed.intersection(function.output):
                with located(Origin(function.name, function.type)):
                    _stop_learning(function, declared, model)
                    if not wants_chance:
                        _stop_drawing(function, declared, needed)
    if network.SerializeToString() == before:
        return model
    description = pb.NNablaProtoBuf()
    description.CopyFrom(model.description)
    find(description.network, network.name, "network").CopyFrom(network)
    return replace(model, description=description)


def _upstream(network: pb.Network, outputs: set[str]) -> set[str]:
    sources = {y: function.input for function in network.function for y in function.output}
    return set(depth_first(outputs, lambda name: sources.get(name, ())))


def _shape(declared: Mapping[str, pb.Variable], name: str) -> Shape:
    return tuple(declared[name].shape.dim) if name in declared else ()


def _stop_learning(
    function: pb.Function, declared: Mapping[str, pb.Variable], model: ModelData
) -> None:
    given = arguments(function)
    if function.type == "MeanSubtraction" and given["update_running_mean"]:
        set_arguments(function, {"update_running_mean": False})
    elif function.type == "SpectralNorm":
        set_arguments(function, {"test": True})
    elif function.type in ("INQAffine", "INQConvolution"):
        set_arguments(function, {"inq_iterations": ()})
    elif function.type == "MinMaxQuantize" and given["ema"]:
        set_arguments(function, {"x_min_max": False})
    elif function.type in _STATISTICS and given["batch_stat"]:
        names, shape = (
            function.input[_STATISTICS[function.type]],
            _shape(declared, function.input[0]),
        )
        is_stored = all(name in declared and is_parameter(declared[name]) for name in names)
        # Layer and instance normalization were once written in these two ways.
        if given["axes"] in ((0,), (-len(shape),)) or (shape[:1] == (1,) and not is_stored):
            return
        variances = [model.parameters[x] for x in names[1:] if x in model.parameters]
        require(
            is_stored and all(variance.any() for variance in variances),
            "with batch_stat, a row's result would depend on the other rows of its batch, and no "
            f"running statistics are stored to use instead; {_AS_IT_IS}",
        )
        set_arguments(function, {"batch_stat": False})


def _stop_drawing(
    function: pb.Function, declared: Mapping[str, pb.Variable], needed: set[str]
) -> None:
    if function.type == "Dropout" and needed.intersection(function.output[1:]):
        set_arguments(function, {"p": 0})  # its mask is read
    elif function.type in _AUGMENTATIONS:
        _become(function, "Identity")
    elif function.type in ("RandomCrop", "ImageAugmentation"):
        given, shape = arguments(function), _shape(declared, function.input[0])
        wanted = given["shape"][-2 if function.type == "ImageAugmentation" else 0 :]
        wanted = (
            wanted[1:] if len(wanted) == len(shape) and function.type == "RandomCrop" else wanted
        )
        sizes = shape[len(shape) - len(wanted) :]
        can_keep_size = given.get("min_scale", 1) <= 1 <= given.get("max_scale", 1)
        if can_keep_size and sizes == wanted:
            _become(function, "Identity")
        elif can_keep_size and _fits_in(wanted, sizes):
            start = [(size - count) // 2 for size, count in zip(sizes, wanted, strict=True)]
            stop = [first + count for first, count in zip(start, wanted, strict=True)]
            whole = len(shape) - len(wanted)
            start, stop = [0] * whole + start, [OPEN] * whole + stop
            _become(function, "Slice", start=start, stop=stop, step=[1] * len(shape))
        else:
            _only_scale(function, given, sizes, wanted)


def _fits_in(wanted: Shape, sizes: Shape) -> bool:
    return len(wanted) == len(sizes) and all(a <= b for a, b in zip(wanted, sizes, strict=True))


def _only_scale(
    function: pb.Function, given: Mapping[str, Any], sizes: Sequence[int], wanted: Sequence[int]
) -> None:
    """An `ImageAugmentation` may also be what resizes the whole picture."""
    is_fit = function.type == "ImageAugmentation" and len(sizes) == len(wanted) == 2
    is_fit = is_fit and min(sizes) > 0 and wanted[0] * sizes[1] == wanted[1] * sizes[0]
    require(
        is_fit
        and given["min_scale"] * sizes[0] - 1 < wanted[0] < given["max_scale"] * sizes[0] + 1,
        f"it takes a random part of its input, and has no form for inference; {_AS_IT_IS}",
    )
    scale = wanted[0] / sizes[0]
    plain = {"shape": given["shape"], "pad": (0, 0), "aspect_ratio": 1, "contrast": 1, "seed": -1}
    _become(function, function.type, min_scale=scale, max_scale=scale, **plain)


def _become(function: pb.Function, kind: str, **given: Any) -> None:
    if field := function.WhichOneof("parameter"):
        function.ClearField(field)
    function.type = kind
    del function.output[1:]
    if given:
        set_arguments(function, given)
