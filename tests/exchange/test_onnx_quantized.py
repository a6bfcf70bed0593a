"""nnabla's quantize functions as ONNX's QDQ form."""

import numpy as np
import onnx
import pytest
from descriptions import function
from exporting import exported, kinds, model_of, run, session
from graphs import normal
from importing import write_onnx

import nnrt
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.compiler.program import Computation

CONVOLUTION = {"base_axis": 1, "pad": (1, 1), "stride": (1, 1), "dilation": (1, 1), "group": 1}
WEIGHTS = {"conv/W": normal(16, 3, 3, 3), "dense/W": normal(1024, 40) / 30}


def through_integers(name, **arguments):
    grid = f"{name}/scale {name}/zero"
    arguments = {"round_mode": "HALF_TO_EVEN", "dtype": 1} | arguments
    return [
        function("QuantizeLinear", f"{name} {grid}", f"{name}/q", **arguments),
        function("DequantizeLinear", f"{name}/q {grid}", f"{name}/dq"),
    ]


def layers(suffix):
    return [
        function("Convolution", f"x{suffix} conv/W{suffix}", "h", **CONVOLUTION),
        function("Affine", f"h{suffix} dense/W{suffix}", "y", base_axis=1),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("already_whole", [False, True])
def test_weights_are_int8_with_a_scale_for_each_channel(tmp_path, already_whole):
    inputs, path = {"x": (-1, 3, 8, 8)}, tmp_path / "model.onnx"
    model_of(tmp_path, layers(""), inputs, WEIGHTS).save(path)
    float_size = path.stat().st_size

    scales = {"x": np.full((1,) * 4, 0.03), "h": np.full((1,) * 4, 0.2)}
    scales["conv/W"] = np.abs(WEIGHTS["conv/W"]).max((1, 2, 3), keepdims=True) / 127
    scales["dense/W"] = np.abs(WEIGHTS["dense/W"]).max(0, keepdims=True) / 127
    values, calls = dict(WEIGHTS), [*through_integers("x"), *through_integers("h"), *layers("/dq")]
    for name, scale in scales.items():
        values |= {f"{name}/scale": scale, f"{name}/zero": 0 * scale}
    for name in WEIGHTS:
        calls += through_integers(name)[already_whole:]
        if already_whole:
            values[f"{name}/q"] = np.rint(values.pop(name) / scales[name])
    model = model_of(tmp_path, calls, inputs, values)
    model.save(path)

    graph = onnx.load(path).graph
    assert kinds(graph).count("QuantizeLinear") == 2 and kinds(graph).count("DequantizeLinear") == 4
    assert set(kinds(graph)) == {"QuantizeLinear", "DequantizeLinear", "Conv", "Reshape", "Gemm"}
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    for name, channels in (("conv/W", 16), ("dense/W", 40)):
        assert stored[name + "/q" * already_whole].dtype == np.int8
        assert stored[f"{name}/scale"].shape == (channels,)
    assert path.stat().st_size <= 0.3 * float_size
    data = {"x": normal(5, 3, 8, 8)}
    expected = model.executor(ctx="numpy").forward(data)["y"]
    # One step of an activation, times the largest weight.
    step = 0.2 * np.abs(WEIGHTS["dense/W"]).max()
    np.testing.assert_allclose(run(session(path), data)["y"], expected, rtol=0, atol=step)


@pytest.mark.parametrize("dtype", [1, 2])
@pytest.mark.parametrize("narrow_range", [False, True])
@pytest.mark.parametrize("round_mode", ["HALF_TO_EVEN", "HALF_AWAY_FROM_ZERO"])
def test_halves_and_ends_round_as_in_nnabla(tmp_path, round_mode, narrow_range, dtype):
    calls = through_integers("x", round_mode=round_mode, narrow_range=narrow_range, dtype=dtype)
    values = {"x/scale": np.full((1, 1), 0.5), "x/zero": np.full((1, 1), 3)}
    model = model_of(tmp_path, calls, {"x": (-1, 6)}, values)
    assert kinds(exported(tmp_path, model))[-2:] == ["QuantizeLinear", "DequantizeLinear"]
    data = {"x": np.float32([[0.25, 0.75, -0.25, -1.25, 500, -500]])}
    found = run(session(tmp_path / "model.onnx"), data)["x/dq"]
    assert found.tolist() == model.executor(ctx="numpy").forward(data)["x/dq"].tolist()


def test_a_gpu_sums_integer_products_in_float32(tmp_path):
    text = """net (float[5,600] x) => (int32[5,20] y) {
        steps, scale, zero = DynamicQuantizeLinear (x)
        y = MatMulInteger (steps, w, zero)
    }"""
    model = nnrt.load(write_onnx(tmp_path / "m.onnx", text, w=np.ones((600, 20), "i1")))
    bound = model.executor(ctx="numpy")._passes().bound
    stored = dict.fromkeys(bound.parameters.values(), np.empty(0))
    work = Computation([x.value for x in bound.ports], list(bound.results.values()), stored)
    buffers = make_plan(work, Options()).lowered.used()
    assert {x.dtype.name for x in buffers} >= {"float32", "int32"}
    assert all(x.dtype != np.float64 for x in buffers)
