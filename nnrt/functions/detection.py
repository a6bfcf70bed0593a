"""Dropping the detections that overlap a better one."""

import math
from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import finite, not_nan
from nnrt.functions.masking import coordinate, declared_size, true_cells
from nnrt.functions.registry import Measure, function
from nnrt.graph.autodiff import stop_gradient
from nnrt.graph.core import Value
from nnrt.graph.elementwise import cast, equal, logical_not, maximum, minimum, where
from nnrt.graph.gathering import argsort, gather, take
from nnrt.graph.sizes import agree
from nnrt.graph.suppression import Survivors
from nnrt.graph.views import concatenate, move_axis, narrow, reshape, stack


@function("NmsDetection2d")
def nms_detection2d(
    x: Value, *, thresh: float = 0.5, nms: float = 0.45, nms_per_class: bool = True
) -> Value:
    """Zero the weak and the overlapped scores in rows of (x, y, w, h, objectness, classes...)."""
    require(
        x.ndim == 3 and x.shape[2] > 5,
        f"expected shape (batch, boxes, 5 + classes), found {x.shape}",
    )
    finite(thresh, "thresh")
    finite(nms, "nms")
    corners = _corners_from_centres(x)

    def thresholded(scores: Value) -> Value:
        return where(scores < thresh, 0, scores)

    def survives(scores: Value, greedy: bool) -> Value:
        scores = move_axis(scores, 2, 1)
        survivors = Survivors(nms, x.shape[1], greedy)
        return move_axis(survivors(*corners, scores, logical_not(equal(scores, 0))), 1, 2)

    objectness = thresholded(narrow(x, 2, 4, 5))
    classes = thresholded(objectness * narrow(x, 2, 5, x.shape[2]))
    if nms_per_class:
        kept = survives(classes, greedy=True)
    else:
        kept = survives(objectness, greedy=False)
        objectness = where(kept, objectness, 0)
    return stop_gradient(concatenate([narrow(x, 2, 0, 4), objectness, where(kept, classes, 0)], 2))


@function("ONNXNonMaxSuppression")
def onnx_non_max_suppression(
    boxes: Value,
    scores: Value,
    *,
    center_point_box: int = 0,
    max_output_boxes_per_class: int = 0,
    iou_threshold: float = 0.0,
    score_threshold: float = 0.0,
    measure: Measure,
    declared: Sequence[Shape],
) -> Value:
    """A row of (batch, class, box) for each box that greedy suppression keeps, best first."""
    require(
        scores.ndim == 3 and agree(boxes.shape, (scores.shape[0], scores.shape[2], 4)),
        "expected boxes of shape (batch, boxes, 4) and scores of shape (batch, classes, boxes), "
        f"found {boxes.shape} and {scores.shape}",
    )
    require(
        center_point_box in (0, 1), f"center_point_box must be 0 or 1, found {center_point_box}"
    )
    limit = max_output_boxes_per_class
    require(limit >= 0, f"max_output_boxes_per_class must not be negative, found {limit}")
    finite(iou_threshold, "iou_threshold")
    not_nan(score_threshold, "score_threshold")
    if center_point_box:
        low, high = _corners_from_centres(boxes)
    else:  # either pair of opposite corners, in either order
        one, other = narrow(boxes, 2, 0, 2), narrow(boxes, 2, 2, 4)
        low, high = minimum(one, other), maximum(one, other)
    kept = Survivors(iou_threshold, limit)(low, high, scores, scores >= score_threshold)
    order = argsort(-scores, 2)
    most = math.prod(scores.shape[:2]) * limit
    guess = declared_size(declared, 0)
    cells = true_cells(gather(kept, order, 2), measure, most if guess == 0 else guess)
    columns = [coordinate(cells, scores.shape, axis) for axis in (0, 1)]
    return cast(stack([*columns, take(reshape(order, (order.size,)), cells)], 1), boxes.dtype)


def _corners_from_centres(boxes: Value) -> tuple[Value, Value]:
    centre, half = narrow(boxes, 2, 0, 2), 0.5 * narrow(boxes, 2, 2, 4)
    return centre - half, centre + half
