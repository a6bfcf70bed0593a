"""Building a network for another batch size or image size than it was saved with.

A file records sizes in its functions' arguments. Comparing each function with its twin in a build
at the saved size shows which of those numbers stand for an axis that has changed.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, located, require
from nnrt.factory.network import Call, NetworkGraph, Specialization
from nnrt.format import model_pb2 as pb
from nnrt.functions import FUNCTIONS
from nnrt.functions.shapes import OPEN
from nnrt.graph.core import Origin, Value

# After these, which take in a whole map, its size no longer matters.
_ANY_SIZE = {"GlobalAveragePooling", "Mean", "Max", "Sum", "Interpolate"}
_RANDOM_SOURCES = {"Rand", "Randint", "Randn", "RandBinomial", "RandBeta", "RandGamma"}


class _Freedom(IntEnum):
    """How far arguments may be changed. Each is tried only if the one before does not build."""

    AS_NNABLA = 0
    CERTAIN = 1
    LIKELY = 2


def saved_batch_size(network: pb.Network) -> int:
    return max(1, network.batch_size)


def build_network(
    network: pb.Network, roots: Sequence[str], purpose: Specialization
) -> NetworkGraph:
    saved = Specialization(
        saved_batch_size(network), float_type=purpose.float_type, typing=purpose.typing
    )
    if purpose.batch_size == saved.batch_size and not purpose.shapes:
        return NetworkGraph(network, roots, purpose)
    try:
        reference = NetworkGraph(network, roots, saved)
    except NnrtError:  # the fault is not one of size, or the saved size is the wrong one
        return NetworkGraph(network, roots, purpose)
    failures = []
    for freedom in list(_Freedom)[bool(purpose.shapes) :]:
        adapter = _Adapter(reference, purpose, freedom)
        try:
            graph = NetworkGraph(network, roots, purpose, adapter)
            with located(f"network {network.name!r}"):
                _require_no_new_stretch(reference, graph)
                _require_no_rounding_away(reference, graph)
            return graph
        except NnrtError as error:
            failures.append((adapter.calls, freedom == _Freedom.CERTAIN, error))
    # The attempt that came furthest met the function that really pins the size.
    raise max(failures, key=lambda failure: failure[:2])[2]


def _require_no_new_stretch(reference: NetworkGraph, graph: NetworkGraph) -> None:
    """An axis that has shrunk to 1 broadcasts against a saved size where any other would fail."""
    for old, new in zip(reference.calls, graph.calls, strict=True):
        before, after = old.outputs[0].shape, new.outputs[0].shape
        for was, now in zip(old.inputs, new.inputs, strict=True):
            shrunk = any(m > n == 1 for m, n in zip(was.shape, now.shape, strict=False))
            if shrunk and was.shape == before == after:
                error = NnrtError(f"its other input pins shape {before}, found {now.shape}")
                raise error.within(Origin(new.function.name, new.function.type))


def _require_no_rounding_away(reference: NetworkGraph, graph: NetworkGraph) -> None:
    """A 29x29 image reaches the dense layer of a network for 28x28 only because a stride drops
    its edge. Such a network is not fully convolutional.
    """
    rounded: set[Value] = set()
    for old, new in zip(reference.calls, graph.calls, strict=True):
        kind, after_rounding = new.function.type, not rounded.isdisjoint(new.inputs)
        if after_rounding and kind.endswith("Affine"):
            error = NnrtError("its weights pin the size of the image")
            raise error.within(Origin(new.function.name, kind))
        changed = [a.shape[1:] != b.shape[1:] for a, b in zip(old.inputs, new.inputs, strict=True)]
        absorbs = any(changed) and old.outputs[0].shape[1:] == new.outputs[0].shape[1:]
        if (absorbs and FUNCTIONS[kind].uses("stride")) or (
            after_rounding and kind not in _ANY_SIZE
        ):
            rounded.update(new.outputs)


class _Adapter:
    def __init__(self, reference: NetworkGraph, purpose: Specialization, freedom: _Freedom) -> None:
        self._twins = {call.function.output[0]: call for call in reference.calls}
        self._old_batch, self._new_batch = reference.batch_size, purpose.batch_size
        self._freedom, self.calls = freedom, 0
        self._changes: dict[Shape, Shape] = {}  # what became of each saved shape so far

    def __call__(
        self, function: pb.Function, inputs: Sequence[Value], arguments: dict[str, Any]
    ) -> dict[str, Any]:
        self.calls += 1
        twin, kind = self._twins[function.output[0]], function.type
        shapes = [(old.shape, new.shape) for old, new in zip(twin.inputs, inputs, strict=True)]
        self._changes.update((old, new) for old, new in shapes if old != new)
        old, new = shapes[0] if shapes else ((), ())
        if len(old) != len(new):
            return arguments
        if kind == "Slice" and old != new:
            return arguments | {"stop": self._slice_stops(arguments, old, new)}
        if self._freedom == _Freedom.AS_NNABLA:
            return arguments
        if kind.endswith("Affine") and old[(base := arguments["base_axis"]) :] != new[base:]:
            raise NnrtError(f"its weights pin its input to shape {old}, found {new}")
        if kind == "Reshape":
            return arguments | {"shape": _carried(old, new, twin.outputs[0].shape)}
        if kind in ("Broadcast", "Constant", *_RANDOM_SOURCES):
            return arguments | {"shape": self._stretched(twin, old, new, arguments["shape"])}
        if kind == "Interpolate" and self._freedom == _Freedom.LIKELY:
            return arguments | {"output_size": _scaled(twin.outputs[0].shape, old, new, arguments)}
        return arguments

    def _slice_stops(self, arguments: dict[str, Any], old: Shape, new: Shape) -> Shape:
        """A slice that ran to the end of an axis still does."""
        stops = [OPEN] * (len(old) - len(arguments["stop"])) + list(arguments["stop"])
        for axis, stop in enumerate(stops):
            if old[axis] == new[axis]:
                continue
            if stop >= old[axis]:
                stops[axis] = OPEN
            else:
                require(
                    stop < 0 or self._freedom == _Freedom.AS_NNABLA,
                    f"it cuts axis {axis} at {stop}, which pins shape {old}; found {new}",
                )
        return tuple(stops)

    def _stretched(self, twin: Call, old: Shape, new: Shape, given: Shape) -> Shape:
        """The target of a function that makes or broadcasts a tensor."""
        saved = twin.outputs[0].shape
        likely = self._freedom == _Freedom.LIKELY
        if likely and saved in self._changes:
            return self._changes[saved]
        shape, lead = list(saved), len(saved) - len(old)
        for axis, (before, after) in enumerate(zip(old, new, strict=True), lead):
            if before != after:
                shape[axis] = after
        for axis, size in enumerate(given):
            if size < 0:
                shape[axis] = self._new_batch
        # Samples must not come to share their noise.
        if saved[:1] == (self._old_batch,) and (likely or twin.function.type in _RANDOM_SOURCES):
            shape[0] = self._new_batch
        return tuple(shape)


def _carried(old: Shape, new: Shape, target: Shape) -> Shape:
    """`target`, a reshape of `old`, for `new`. An axis that changed must come through whole."""
    shape, taken = list(target), set[int]()
    for axis, (before, after) in enumerate(zip(old, new, strict=True)):
        if before != after:
            same = [
                i
                for i, size in enumerate(target)
                if i not in taken
                and (size, math.prod(target[:i])) == (before, math.prod(old[:axis]))
            ]
            require(same, f"reshaping to {target} pins its input to shape {old}, found {new}")
            # Among axes of size 1, the batch is the first and an image's sides are the last.
            chosen = same[0] if axis == 0 else same[-min(len(same), len(old) - axis)]
            shape[chosen] = after
            taken.add(chosen)
    return tuple(shape)


def _scaled(saved: Shape, old: Shape, new: Shape, arguments: dict[str, Any]) -> Shape:
    """The output size that keeps an interpolation's factor."""
    end = len(saved) - arguments["channel_last"]
    axes = range(end - len(arguments["output_size"]), end)
    return tuple(max(1, saved[axis] * new[axis] // old[axis]) for axis in axes)
