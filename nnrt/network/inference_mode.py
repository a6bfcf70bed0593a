"""A network as it runs at inference, where a row's result is its own and follows no chance."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.base.errors import located, require
from nnrt.base.stored import Stored
from nnrt.functions import FUNCTIONS
from nnrt.functions.shapes import OPEN
from nnrt.graph.sizes import hints
from nnrt.network.description import ExecutorSpec
from nnrt.network.network import Function, Network, Variable

_AS_IT_IS = "Model.executor, in Python, runs the file as it is"


def in_inference_mode(network: Network, job: ExecutorSpec, stored: Mapping[str, Stored]) -> Network:
    """`network` itself, unless it was saved as it runs in training. `stored` has its parameters."""
    changed, declared = replace(network, functions=[]), network.variables
    wants_chance = job.evaluations > 1 or job.combination == "std"
    needed = set(network.upstream(job.roots) if declared.keys() >= set(job.roots) else declared)
    for saved in network.functions:
        changed.functions.append(function := replace(saved, arguments=dict(saved.arguments)))
        if function.inputs and needed.intersection(function.outputs) and function.type in FUNCTIONS:
            traits = FUNCTIONS[function.type].traits
            shape = hints(declared.get(function.inputs[0], Variable()).shape)
            with located(function.origin):
                if traits.at_inference and not _lacks_statistics(function, declared, stored):
                    function.arguments |= traits.at_inference(function.arguments)
                if traits.augments and not wants_chance:
                    _stop_drawing(function, shape, needed)
    return network if changed.functions == network.functions else changed


def normalizes_each_sample(function: Function, declared: Mapping[str, Variable]) -> bool:
    """Layer and instance normalization were once written as batch normalization, in two ways."""
    shape = hints(declared.get(function.inputs[0], Variable()).shape)
    is_over_first_axis = function.arguments["axes"] in ((0,), (-len(shape),))
    return is_over_first_axis or (shape[:1] == (1,) and not _has_stored_state(function, declared))


def _has_stored_state(function: Function, declared: Mapping[str, Variable]) -> bool:
    names = function.inputs[FUNCTIONS[function.type].traits.state]
    return all(name in declared and declared[name].is_parameter for name in names)


def _lacks_statistics(
    function: Function, declared: Mapping[str, Variable], stored: Mapping[str, Stored]
) -> bool:
    if not function.arguments.get("batch_stat"):
        return False
    if normalizes_each_sample(function, declared):
        return True
    names = function.inputs[FUNCTIONS[function.type].traits.state]
    is_stored = _has_stored_state(function, declared)
    require(
        is_stored and all(stored[name].copy().any() for name in names[1:] if name in stored),
        "with batch_stat, a row's result would depend on the other rows of its batch, and no "
        f"running statistics are stored to use instead; {_AS_IT_IS}",
    )
    return False


def _stop_drawing(function: Function, shape: Shape, needed: Collection[str]) -> None:
    given = function.arguments
    if any(name in needed for name in function.outputs[1:]):
        function.arguments = given | {"p": 0.0}  # a Dropout whose mask is read
    elif "shape" not in given:
        _become(function, "Identity")
    else:
        wanted = given["shape"][-2 if function.type == "ImageAugmentation" else 0 :]
        if len(wanted) == len(shape) and function.type == "RandomCrop":
            wanted = wanted[1:]
        sizes = shape[len(shape) - len(wanted) :]
        can_keep_size = given.get("min_scale", 1) <= 1 <= given.get("max_scale", 1)
        if can_keep_size and sizes == wanted:
            _become(function, "Identity")
        elif can_keep_size and _fits_in(wanted, sizes):
            start = [(size - count) // 2 for size, count in zip(sizes, wanted, strict=True)]
            stop = [first + count for first, count in zip(start, wanted, strict=True)]
            whole = len(shape) - len(wanted)
            bounds = {"start": (*[0] * whole, *start), "stop": (*[OPEN] * whole, *stop)}
            _become(function, "Slice", step=(1,) * len(shape), **bounds)
        else:
            _only_scale(function, given, sizes, wanted)


def _fits_in(wanted: Shape, sizes: Shape) -> bool:
    return len(wanted) == len(sizes) and all(a <= b for a, b in zip(wanted, sizes, strict=True))


def _only_scale(
    function: Function, given: Mapping[str, Any], sizes: Sequence[int], wanted: Sequence[int]
) -> None:
    """An `ImageAugmentation` may also be what resizes the whole picture."""
    is_fit = function.type == "ImageAugmentation" and len(sizes) == len(wanted) == 2
    is_fit = is_fit and min(sizes) > 0 and wanted[0] * sizes[1] == wanted[1] * sizes[0]
    require(
        is_fit
        and given["min_scale"] * sizes[0] - 1 < wanted[0] < given["max_scale"] * sizes[0] + 1,
        f"it takes a random part of its input, and has no form for inference; {_AS_IT_IS}",
    )
    scale = float(np.float32(wanted[0] / sizes[0]))
    plain = {"shape": given["shape"], "pad": (0, 0), "aspect_ratio": 1, "contrast": 1, "seed": -1}
    zeros = {name: type(value)() for name, value in given.items()}
    function.arguments = zeros | plain | {"min_scale": scale, "max_scale": scale}


def _become(function: Function, kind: str, **given: Any) -> None:
    function.type, function.outputs, function.arguments = kind, function.outputs[:1], given
