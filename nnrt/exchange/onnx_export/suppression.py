"""The two kinds of `Survivors`, as masks of a fixed shape."""

import math

from nnrt.exchange.onnx_export.operators import INT64, integers, operator
from nnrt.graph.core import BOOL, FLOAT32, Value, constant
from nnrt.graph.elementwise import cast, equal, logical_and, logical_or, where
from nnrt.graph.indices import positions
from nnrt.graph.reductions import reduce
from nnrt.graph.suppression import Survivors
from nnrt.graph.views import concatenate, full, pick, reshape


def greedy(op: Survivors, low: Value, high: Value, scores: Value, candidates: Value) -> Value:
    kept = operator(
        "NonMaxSuppression",
        concatenate([low, high], 2),
        where(candidates, scores, -math.inf),
        integers([op.limit]),
        constant([op.threshold], FLOAT32),
        constant([-math.inf], FLOAT32),
        shape=(scores.size, 3),  # at most
        dtype=INT64,
    )
    ones = cast(operator("Gather", kept, integers(0), shape=(scores.size,), axis=1) >= 0, FLOAT32)
    return cast(operator("ScatterND", full(scores.shape, 0, FLOAT32), kept, ones), BOOL)


def pairwise(op: Survivors, low: Value, high: Value, scores: Value, candidates: Value) -> Value:
    """Axis 2 has the boxes that may drop those on axis 3."""
    images, _, boxes = scores.shape
    assert op.limit >= boxes

    def crossed(x: Value) -> tuple[Value, Value]:
        x = x if x.ndim == 3 else reshape(x, (images, 1, boxes))
        return reshape(x, (*x.shape, 1)), reshape(x, (*x.shape[:2], 1, boxes))

    sides, overlaps = [], []
    for axis in (0, 1):
        start, end = pick(low, axis, 2), pick(high, axis, 2)
        (a, b), (c, d) = crossed(start), crossed(end)
        sides.append(end - start)
        overlaps.append(operator("Relu", where(c < d, c, d) - where(a > b, a, b)))
    shared, areas = overlaps[0] * overlaps[1], crossed(sides[0] * sides[1])
    close = shared / (areas[0] + areas[1] - shared) > op.threshold
    mine, theirs = crossed(scores)
    earlier = positions(close.shape, [2]) < positions(close.shape, [3])
    better = logical_or(mine > theirs, logical_and(equal(mine, theirs), earlier))
    drops = logical_and(logical_and(close, better), crossed(candidates)[0])
    dropped = reshape(reduce("max", cast(drops, FLOAT32), [2]), scores.shape)
    return logical_and(candidates, equal(dropped, 0))
