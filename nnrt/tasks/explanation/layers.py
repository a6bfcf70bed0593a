"""The layers that keep the places of an input, on which Grad-CAM works."""

import math
from typing import NamedTuple

from nnrt.base.arrays import Shape
from nnrt.base.errors import listing, require, require_known
from nnrt.factory.graph import Call, NetworkGraph

_RESIZING = ("Pooling", "Unpooling", "Interpolate", "Pad")
_NO_FEATURES = ("Transpose", "Softmax")  # whose results may still have the shape of a map


class FeatureMap(NamedTuple):
    variable: str
    shape: Shape  # with its rows
    channel_last: bool = False
    cover: tuple[float, ...] = ()  # the middle share of each side that its places lie over

    @property
    def places(self) -> Shape:
        return self.shape[1:-1] if self.channel_last else self.shape[2:]


class Layers:
    """Those on the way from the variable `source` to the variable `scores`."""

    def __init__(self, graph: NetworkGraph, source: str, scores: str, rows: int) -> None:
        between = {*graph.network.downstream([source])} & {*graph.network.upstream([scores])}
        self._graph, self._scores, self._maps = graph, scores, dict[str, FeatureMap]()
        self._rows = rows
        self._calls = [call for call in graph.calls if call.function.outputs[0] in between]
        for call in self._calls:
            if (found := self._map_of(call)) and self._is_map(found):
                self._maps[found.variable] = found

    def _is_map(self, found: FeatureMap) -> bool:
        return math.prod(found.places) > 1 and found.shape[0] == self._rows

    def _map_of(self, call: Call) -> FeatureMap | None:
        function, shape = call.function, call.outputs[0].shape
        if _is_convolution(call) and function.arguments["base_axis"] == 1:
            is_last = bool(function.arguments.get("channel_last"))
            source = FeatureMap(function.inputs[0], call.inputs[0].shape, is_last)
            cover = self._maps.get(source.variable, source).cover
            return _following(source._replace(cover=cover), call)
        for earlier in (self._maps[x] for x in function.inputs if x in self._maps):
            found = earlier._replace(variable=function.outputs[0], shape=shape)
            is_in_place = found.places == earlier.places and function.type not in _NO_FEATURES
            if is_in_place or function.type.endswith(_RESIZING):
                return _following(earlier, call)
        return None

    def last(self) -> FeatureMap | None:
        """The last map of features. Where the scores are a map too, that which they come from."""
        if self._scores not in self._maps:
            return next(reversed(self._maps.values()), None)
        head = next(filter(_is_convolution, reversed(self._calls)))
        return self._maps.get(head.function.inputs[0])

    def has_attention_after(self, layer: FeatureMap) -> bool:
        """As in a vision transformer, whose one convolution only cuts the picture up."""
        later = set(self._graph.network.downstream([layer.variable]))
        functions = (call.function for call in self._calls)
        return any(f.type == "Softmax" and f.inputs[0] in later for f in functions)

    def called(self, name: str) -> FeatureMap:
        """By the name of a variable, or of the function that gives it."""
        known = {call.function.name: call.function.outputs[0] for call in self._calls}
        known |= {variable: variable for variable in known.values()}
        require_known([name], known, "between the input and the score there is no layer")
        variable = known[name]
        found = self._maps.get(variable, FeatureMap(variable, self._graph.value(variable).shape))
        require(
            self._is_map(found),
            f"layer {name!r} has shape {found.shape}, which is no map; "
            f"the last layers that are maps are {listing([*self._maps][-4:])}",
        )
        return found


def _following(source: FeatureMap, call: Call) -> FeatureMap:
    """Without padding, a window's centre never reaches the edge, so the map covers less."""
    function, sizes = call.function, source.places
    found = source._replace(variable=function.outputs[0], shape=call.outputs[0].shape)
    is_enlarging = function.type.endswith(("Deconvolution", "Unpooling", "Interpolate"))
    strides = function.arguments.get("stride") or function.arguments.get("kernel", ())
    if is_enlarging or len(found.places) != len(sizes):
        return found
    axes = zip(
        source.cover or [1.0] * len(sizes),
        sizes,
        found.places,
        [*[1] * len(sizes), *strides][len(strides) :],
        strict=True,
    )
    return found._replace(cover=tuple(share * new * step / old for share, old, new, step in axes))


def _is_convolution(call: Call) -> bool:
    return call.function.type.lower().endswith("convolution")
