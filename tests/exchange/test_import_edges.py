"""Where ONNX and nnabla differ at the edges, an imported model does what ONNX Runtime does."""

import itertools

import numpy as np
import pytest
from graphs import normal
from importing import assert_agrees, expected_outputs, write_onnx

import nnrt

SPECIAL = np.float32([[np.nan, -np.inf, -2, 0.5, 7, np.inf] * 3])


@pytest.mark.parametrize(
    "body",
    [
        "y = Relu(x)",
        "y = Clip(x, low, high)",
        "y = Max(low, x)",
        "y = Min(x, high)",
        "z = Mul(x, high)\n y = Relu(z)",
    ],
)
def test_nan_passes_through(tmp_path, ctx, body):
    text = f"g (float[1, 18] x) => (float[1, 18] y) {{ {body} }}"
    path = write_onnx(tmp_path / "m.onnx", text, low=np.float32(0), high=np.float32(6))
    found = nnrt.load(path).executor(ctx=ctx).forward({"x": SPECIAL})["y"]
    np.testing.assert_array_equal(found, expected_outputs(path, {"x": SPECIAL})["y"])
    assert np.array_equal(np.isnan(found), np.isnan(SPECIAL))


@pytest.mark.sampled
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "pytorch_half_pixel"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
def test_the_nearest_of_two_cells_equally_near(tmp_path, transform, rounding):
    attributes = f'coordinate_transformation_mode="{transform}", nearest_mode="{rounding}"'
    for size, count in itertools.product((2, 6, 14, 20), (3, 5, 7, 9, 12)):
        text = f"""g (float[1, 1, 2, {size}] x) => (float[1, 1, 2, {count}] y) {{
            y = Resize <{attributes}> (x, , , sizes) }}"""
        path = write_onnx(tmp_path / f"{size}_{count}.onnx", text, sizes=[1, 1, 2, count])
        assert_agrees(nnrt.load(path).executor(ctx="numpy"), path, x=normal(1, 1, 2, size))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resizing_that_keeps_the_proportions(tmp_path, mode, policy):
    text = f"""g (float[1, 1, 5, 7] x) => (float[1, 1, h, w] y) {{
        y = Resize <mode="{mode}", axes=[2, 3], keep_aspect_ratio_policy="{policy}"> (x, , , sizes)
    }}"""
    path = write_onnx(tmp_path / "m.onnx", text, opset=18, sizes=[9, 8])
    assert_agrees(nnrt.load(path).executor(ctx="numpy"), path, x=normal(1, 1, 5, 7))
