"""Resizing, and reading images at grids, flows and boxes."""

import numpy as np
import pytest
from graphs import Call, assert_close, normal, run_reference

import nnrt
from nnrt.graph.core import Graph
from nnrt.graph.gathering import Gather

IMAGE, GRID = normal(2, 3, 4, 5), normal(2, 3, 2, 2)
BOXES = np.array([[1, 0.3, -2, 4.2, 3.3], [0, 1, 1, 9, 2.5]])
ROI = {"output_size": (2, 3), "spatial_scale": (1.0, 0.8)}
HALF_PIXEL = {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "floor"}
LINEAR = {"mode": "linear", "padding_mode": "zero"}

DIFFERENTIABLE = [
    (Call("Unpooling", IMAGE, kernel=(2, 3), channel_last=True), None),
    (Call("Interpolate", IMAGE, output_size=(8, 3), mode="linear", half_pixel=True), None),
    (
        Call(
            "ONNXResize",
            IMAGE,
            scales=(1, 1, 1, 1.5),
            mode="cubic",
            cubic_coeff_a=-0.5,
            **HALF_PIXEL,
        ),
        None,
    ),
    (Call("AffineGrid", normal(2, 3, 4), size=(2, 1, 3)), None),
    *(
        (Call("WarpByGrid", IMAGE, GRID, mode="linear", padding_mode=mode), None)
        for mode in ("zero", "repeat", "reflect")
    ),
    (Call("WarpByGrid", IMAGE, GRID, mode="nearest", padding_mode="zero", channel_last=True), None),
    (Call("WarpByFlow", IMAGE, normal(2, 2, 4, 5)), None),
    (Call("RoiAlign", IMAGE, BOXES, **ROI), [0]),
]


@pytest.mark.parametrize(("call", "wrt"), DIFFERENTIABLE, ids=str)
def test_gradients(call, wrt):
    call.check_gradients(wrt)


def reference(call):
    feeds, _, outputs = call.build()
    return run_reference(feeds, outputs)[0]


@pytest.mark.parametrize("count", [1, 2, 13, 37, 74, 100, 111, 1000])
@pytest.mark.parametrize("flag", ["align_corners", "half_pixel", "channel_last"])
def test_linear_interpolation_reads_the_stated_positions(count, flag):
    x, i = normal(37), np.arange(count)
    positions = {
        "align_corners": i * 36 / max(1, count - 1),
        "half_pixel": (i + 0.5) * 37 / count - 0.5,
        "channel_last": i * 37 / count,
    }[flag] * (count > 1)
    given = x[:, None] if flag == "channel_last" else x
    y = reference(Call("Interpolate", given, output_size=[count], mode="linear", **{flag: True}))
    assert_close(y.ravel(), np.interp(positions, np.arange(37), x))


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("flag", ["align_corners", "half_pixel", "half_pixel_for_nn"])
def test_doubling_needs_no_gather(mode, flag):
    call = Call(
        "Interpolate", normal(1, 1, 56, 64), output_size=(112, 128), mode=mode, **{flag: True}
    )
    assert not any(isinstance(node.op, Gather) for node in Graph([], call.build()[2]).nodes)


def test_infinity_reaches_only_the_cells_that_read_it():
    y = Call("Interpolate", [1, np.inf, 3, 5], output_size=[8], mode="linear").run()
    assert_close(y, [1, np.inf, np.inf, np.inf, 3, 4, 5, 5])


def test_resize_fills_what_lies_outside_the_region():
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9}
    y = Call("ONNXResize", [0, 2, 4], sizes=[5], roi=[0.25, 1.25], mode="linear", **crop).run()
    assert_close(y, [1, 2, 3, 4, 9])


@pytest.mark.parametrize("align_corners", [False, True])
def test_the_identity_map_warps_nothing(align_corners):
    theta = np.tile(np.eye(2, 3), (2, 1, 1))
    grid = reference(Call("AffineGrid", theta, size=(4, 5), align_corners=align_corners))
    assert_close(
        reference(Call("WarpByGrid", IMAGE, grid, align_corners=align_corners, **LINEAR)), IMAGE
    )


def test_an_axis_of_one_cell_has_coordinate_zero():
    grid = reference(Call("AffineGrid", np.eye(2, 3)[None], size=(1, 2), align_corners=True))
    assert_close(grid, [[[[-1, 0], [1, 0]]]])


@pytest.mark.parametrize(("padding_mode", "expected"), [("zero", [0, 0, 0]), ("repeat", [3, 1, 3])])
def test_wild_coordinates_stay_inside_the_image(padding_mode, expected):
    grid = [[[[x, 0] for x in (np.inf, -np.inf, 1e30, np.nan)]]]
    y = Call("WarpByGrid", [[[[1, 2, 3]]]], grid, mode="linear", padding_mode=padding_mode).run()
    assert_close(y.ravel(), [*expected, np.nan])


def test_a_flow_lists_x_first():
    flow = np.zeros((2, 2, 4, 5))
    flow[:, 0] = 1
    assert_close(reference(Call("WarpByFlow", IMAGE, flow)), IMAGE[..., [1, 2, 3, 4, 4]])


def test_a_box_on_whole_cells_is_average_pooling_and_an_empty_one_is_zero():
    image = normal(1, 1, 4, 6)
    image[0, 0, 0, 0] = np.nan
    boxes = [[0, 0, 0, 6, 4], [0, 2, 2, 2, 3]]
    y = Call("RoiAlign", image, boxes, output_size=(2, 2), spatial_scale=(1, 1)).run()
    assert_close(y[:, 0], [image.reshape(2, 2, 2, 3).mean((1, 3)), np.zeros((2, 2))])


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([2, 0, 0, 1, 1], "image index"),
        ([0, 0, 0, 1e12, 1], "samples"),
        ([0, np.nan, 0, 1, 1], "finite"),
    ],
)
def test_bad_boxes_are_refused(box, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        reference(Call("RoiAlign", IMAGE, [box], **ROI))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("Unpooling", IMAGE, kernel=(0, 2)), "kernel must be"),
        (Call("Unpooling", IMAGE, kernel=(2,) * 5), "does not fit"),
        (Call("Interpolate", IMAGE, output_size=(2, 2)), "mode must be"),
        (Call("Interpolate", IMAGE, output_size=(2**40, 2), mode="linear"), "output_size must be"),
        (
            Call(
                "Interpolate",
                IMAGE,
                output_size=[2],
                mode="linear",
                align_corners=True,
                half_pixel=True,
            ),
            "exclude",
        ),
        (Call("ONNXResize", IMAGE, mode="linear", **HALF_PIXEL), "either 4 scales or 4 sizes"),
        (
            Call("ONNXResize", IMAGE, scales=(1, 1, 1, 0.1), mode="linear", **HALF_PIXEL),
            "output size",
        ),
        (
            Call("ONNXResize", IMAGE, scales=(1, 1, 1, np.nan), mode="linear", **HALF_PIXEL),
            "finite",
        ),
        (Call("AffineGrid", normal(2, 2, 3), size=(2, 2, 2)), "theta of shape"),
        (Call("WarpByGrid", IMAGE, GRID[:1], **LINEAR), "a grid of shape"),
        (Call("WarpByFlow", IMAGE, IMAGE), "a flow of shape"),
        (Call("RoiAlign", IMAGE, BOXES, sampling_ratio=2**40, **ROI), "sampling_ratio"),
    ],
    ids=str,
)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        call.build()
