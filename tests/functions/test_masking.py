"""Functions whose output shape depends on the data, also where nothing is selected."""

import numpy as np
import pytest
from descriptions import description, function, load, network
from graphs import Call, normal
from numpy.testing import assert_array_equal

import nnrt

X = normal(3, 2, 4)
MASK = [[2, 0], [0, 0], [-1, 1]]
EVERY_OUTPUT = {"with_index": True, "with_inverse": True, "with_counts": True, "outputs": 4}
BOXES = [[[0, 0, 2, 2], [2, 2.5, 0, 0.5], [0, 1, 2, 3]]]  # each overlaps the next by 0.6


@pytest.mark.parametrize(
    ("call", "wrt"),
    [
        (Call("BoolGather", X, MASK), [0]),
        (Call("BoolScatter", normal(5, 4), MASK, X), [0, 2]),
        (Call("BoolFill", X, [1, 0, 0, 3], value=2), [0]),
        (Call("PackPaddedSequence", X, [2, 1]), [0]),
        (Call("PadPackedSequence", normal(3, 2), [2, 1, 0], batch_first=True, total_length=4), [0]),
    ],
    ids=str,
)
def test_gradients(call, wrt):
    call.check_gradients(wrt)


def test_any_number_but_zero_selects_once():
    assert_array_equal(Call("BoolGather", X, MASK).run(), X[np.array(MASK) != 0])
    assert_array_equal(Call("NonZero", [[0, np.nan, -2]]).run(), [[0, 0], [1, 2]])


def test_bool_scatter_leaves_spare_rows_out():
    assert_array_equal(Call("BoolScatter", [5, np.nan, 7, 8], [0, 1, 0]).run(), [0, 5, 0])


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (Call("BoolGather", X, np.zeros(3)), (0, 8)),
        (Call("NonZero", np.zeros((2, 3))), (2, 0)),
        (Call("PackPaddedSequence", X, [0, 0]), (0, 4)),
        (Call("PadPackedSequence", X, [0, 0]), (2, 0, 2, 4)),
        (Call("ONNXNonMaxSuppression", BOXES, [[[1, 1, 1]]]), (0, 3)),
    ],
    ids=str,
)
def test_nothing_selected_gives_an_empty_axis(call, shape):
    assert call.run().shape == shape


def test_shapes_follow_the_data_from_call_to_call(tmp_path, ctx):
    functions = [
        function("BoolGather", "x mask", "rows"),
        function("Unique", "rows", "distinct", flatten=True, sorted=True),
        function("BoolScatter", "rows mask", "back"),
    ]
    model = load(tmp_path, description(network(functions, {"x": (4,), "mask": (4,)})))
    executor = model.executor(ctx=ctx, wrt=("x",))
    x = np.array([3, 1, 3, 2], np.float32)
    for mask in np.array([[1, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 1]]):
        outputs = executor.forward({"x": x, "mask": mask})
        assert_array_equal(outputs["distinct"], np.unique(x[mask == 1]))
        assert_array_equal(outputs["back"], x * mask)
        assert_array_equal(executor.backward({"back": np.ones(4)})["x"], mask)


def test_unique_slices_sorted_and_by_first_appearance():
    x = [[2, 1, 2, 1], [0, 5, 0, 4]]
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True, axis=1)
    got = Call("Unique", x, axis=1, sorted=True, **EVERY_OUTPUT).run()
    for array, reference in zip(got, expected, strict=True):
        assert_array_equal(array.ravel(), reference.ravel())
    got = [array.tolist() for array in Call("Unique", x, axis=1, **EVERY_OUTPUT).run()]
    assert got == [[[2, 1, 1], [0, 5, 4]], [0, 1, 3], [0, 1, 0, 2], [2, 1, 1]]


def test_a_dropped_box_drops_no_other_and_the_threshold_score_is_kept():
    scores = [[[0.9, 0.8, 0.5], [0.6, 0.7, 0.4]]]
    limits = {"max_output_boxes_per_class": 2**62, "iou_threshold": 0.5, "score_threshold": 0.5}
    got = Call("ONNXNonMaxSuppression", BOXES, scores, **limits).run()
    assert_array_equal(got, [[0, 0, 0], [0, 0, 2], [0, 1, 1]])


@pytest.mark.parametrize(
    ("per_class", "scores"),
    [(True, [[1, 1], [0.75, 0], [0.5, 0.5]]), (False, [[1, 1], [0, 0], [0, 0]])],
)
def test_a_dropped_detection_drops_others_only_across_classes(per_class, scores):
    x = np.array([[[0, 0, 2, 2, 1, 1], [0.5, 0, 2, 2, 0.75, 1], [1, 0, 2, 2, 0.5, 1]]])
    got = Call("NmsDetection2d", x, thresh=0.5, nms=0.5, nms_per_class=per_class).run()
    assert_array_equal(got[0], np.hstack([x[0, :, :4], scores]))


REFUSALS = [
    (Call("BoolGather", X, [1, 0]), r"mask of shape \(3,\)"),
    (Call("BoolScatter", [1, 2], MASK), "selected cells must be from 0 to 2, found 3"),
    (Call("BoolScatter", [1, 2, 3], MASK, X), r"output of shape \(3, 2\)"),
    (Call("BoolFill", X, [1, 0, 1]), "cannot broadcast"),
    (Call("PackPaddedSequence", X, [1, 2]), "at least the next, found 1 at position 0"),
    (Call("PackPaddedSequence", X, [4, 2]), "from 0 to 3, found 4"),
    (Call("PackPaddedSequence", X, [1, -1]), "found -1"),
    (Call("PadPackedSequence", X, [1, 2]), "at least the next"),
    (Call("PadPackedSequence", X, [2, 2]), "sum of batch_sizes must be from 0 to 3, found 4"),
    (Call("PadPackedSequence", X, [2, 1], total_length=2**62), "past the limit"),
    (Call("NmsDetection2d", X), r"5 \+ classes"),
    (Call("ONNXNonMaxSuppression", BOXES, [[[1, 1]]]), "expected boxes of shape"),
    (Call("ONNXNonMaxSuppression", BOXES, [[[1, 1, 1]]], center_point_box=2), "0 or 1"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=str)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=rf"\({call.kind}\): .*{message}"):
        call.run()
