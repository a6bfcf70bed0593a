"""Whether the C runtime computes a file's functions rightly. Other writers do not check that."""

import math
from collections.abc import Mapping
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, located, require
from nnrt.data.arrays import same_but_for_ones
from nnrt.exchange.nnb.decoding import Decoded
from nnrt.exchange.nnb.functions import POOLINGS
from nnrt.exchange.nnb.network import Function
from nnrt.exchange.nnb.rules import breaches, require_no_breach
from nnrt.exchange.nnb.signatures import DEFAULT_LEVEL
from nnrt.exchange.nnb.simulation import graph_of
from nnrt.functions.shapes import OPEN
from nnrt.graph.core import FLOAT32, Graph


def validate(file: Decoded) -> None:
    """Also gives each function the arguments that the runtime acts on."""
    shapes = file.network.shapes
    for function in file.network.functions:
        with located(function.origin):
            if defect := _defect(function, file):
                raise NnrtError(
                    f"nnabla-c-runtime {defect}; `nnrt export` of the original model writes a "
                    "file without that fault"
                )
            function.arguments = {**function.arguments, **_in_effect(function, shapes)}
            found = [y.shape for y in float_graph(function, shapes).outputs]
            stated = [shapes[y] for y in function.outputs]
            require(
                len(found) == len(stated) and all(map(same_but_for_ones, found, stated)),
                f"it gives results of shape {found}, where the file has {stated}",
            )
    # The releases whose Concatenate takes only floats load no higher level.
    exempt = "Concatenate" if file.level > DEFAULT_LEVEL else None
    broken = [x for x in breaches(file.network, file.formats) if x[0].type != exempt]
    require_no_breach(broken, file.formats, "\n`nnrt quantize` chooses types that keep these rules")


def float_graph(function: Function, shapes: Mapping[str, Shape]) -> Graph:
    types = tuple((shapes[x], FLOAT32) for x in function.inputs)
    return graph_of(function.type, types, tuple(function.arguments.items()))


def _defect(function: Function, file: Decoded) -> str | None:
    kind, given, shapes = function.type, function.arguments, file.network.shapes
    axes = [*given.get("axes", ()), given.get("axis", 0), given.get("base_axis", 0)]
    if min(axes) < 0:
        return "cannot count an axis from the end"
    if given.get("channel_last"):
        return "ignores channel_last"
    if kind == "Sum" and list(given["axes"]) != sorted(given["axes"]):
        return "needs the axes of a sum in rising order"
    if kind == "Slice" and min((*given["start"], *given["step"]), default=0) < 0:
        return "slices only forward, from a start that is not negative"
    if kind == "Pad" and given["mode"] == "repeat":
        return "cannot pad in repeat mode"
    if kind == "BatchNormalization" and (given["no_scale"] or given["no_bias"]):
        return "crashes on no_scale and no_bias"
    if kind in POOLINGS and len(given["kernel"]) not in (2, 3):
        return "pools only over 2 or 3 axes"
    if kind == "BatchMatmul":
        if function.outputs[0] not in file.cleared:
            return "adds the product to whatever its output held before"
        if given["transpose_a"] or given["transpose_b"]:
            return "overwrites the inputs that it transposes"
        if len({math.prod(shapes[x][:-2]) for x in function.inputs}) > 1:
            return "cannot broadcast a product"
    return None


def _in_effect(function: Function, shapes: Mapping[str, Shape]) -> dict[str, Any]:
    """The runtime goes by the output's shape, where arguments may be for another batch size."""
    given, y = function.arguments, shapes[function.outputs[0]]
    match function.type:
        case "Reshape":
            return {"shape": y}
        case "Slice":
            start = tuple(0 if first == OPEN else first for first in given["start"])
            step = tuple(1 if stride == OPEN else stride for stride in given["step"])
            axes = zip(start, step, y[len(y) - len(start) :], strict=False)
            stop = tuple(first + stride * (count - 1) + 1 for first, stride, count in axes)
            return {"start": start, "stop": stop, "step": step}
        case "MeanSubtraction":
            return {"update_running_mean": False}
    return {}
