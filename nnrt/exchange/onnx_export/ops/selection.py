"""The functions whose output shape depends on data.

The shapes here are only guesses, so a result must pass through nothing but operators and casts.
"""

from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_export.operators import INT64, integers, operator, operators
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.graph.core import BOOL, FLOAT32, INT32, Value, constant
from nnrt.graph.elementwise import cast
from nnrt.graph.indices import Arange
from nnrt.graph.reductions import total
from nnrt.graph.views import move_axis, reshape


def _rows_where(mask: Value, rows: Value, shape: Shape) -> Value:
    rows = reshape(rows, (mask.size, *shape[1:]))
    return operator("Compress", rows, reshape(mask, (mask.size,)), shape=shape, axis=0)


@op_for("BoolGather")
def bool_gather(x: Value, mask: Value, *, shapes: Sequence[Shape]) -> Value:
    return _rows_where(cast(mask, BOOL), x, shapes[0])


@op_for("PackPaddedSequence")
def pack_padded_sequence(
    x: Value, lengths: Value, *, batch_first: bool, shapes: Sequence[Shape]
) -> Sequence[Value]:
    x = move_axis(x, 1, 0) if batch_first else x
    steps, batch = x.shape[:2]
    live = reshape(Arange(steps, INT32)(), (steps, 1)) < reshape(cast(lengths, INT32), (1, batch))
    return _rows_where(live, x, shapes[0]), reshape(total(cast(live, x.dtype), [1]), (steps,))


@op_for("NonZero")
def nonzero(x: Value, *, shapes: Sequence[Shape]) -> Value:
    return cast(operator("NonZero", x, shape=shapes[0], dtype=INT64), x.dtype)


@op_for("Unique")
def unique(
    x: Value,
    *,
    flatten: bool,
    axis: int,
    sorted: bool,
    with_index: bool,
    with_inverse: bool,
    with_counts: bool,
    shapes: Sequence[Shape],
) -> Sequence[Value]:
    along = {} if flatten else {"axis": axis}
    types = [(shapes[0], x.dtype), *[((1,), INT64)] * 3]
    y, *extras = operators("Unique", [x], types, sorted=sorted, **along)
    wanted = zip(extras, (with_index, with_inverse, with_counts), strict=True)
    return [y, *(cast(extra, x.dtype) for extra, flag in wanted if flag)]


@op_for("ONNXNonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    *,
    center_point_box: int,
    max_output_boxes_per_class: int,
    iou_threshold: float,
    score_threshold: float,
    shapes: Sequence[Shape],
) -> Value:
    only_if(0 <= iou_threshold <= 1)
    # nnabla keeps a score that equals the threshold.
    under = np.nextafter(np.float32(score_threshold), np.float32(-np.inf))
    kept = operator(
        "NonMaxSuppression",
        boxes,
        scores,
        integers([max_output_boxes_per_class]),
        constant([iou_threshold], FLOAT32),
        constant([under], FLOAT32),
        shape=shapes[0],
        dtype=INT64,
        center_point_box=center_point_box,
    )
    return cast(kept, boxes.dtype)
