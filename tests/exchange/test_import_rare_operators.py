"""Operators and modes that ONNX's own node tests leave out, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import normal
from importing import assert_agrees, write_onnx

import nnrt

IMAGES = "net (float[batch, 3, 7, 10] x) => (float[?, ?, ?, ?] y)"
STEPS = "net (float[5, batch, 3] x) => (float[?, ?, ?, ?] y)"


def check(folder, ctx, text, shape, opset=18, **initializers):
    path = write_onnx(folder / "model.onnx", text, opset, **initializers)
    nnrt.load(path).save(folder / "model.nnp")
    for source in (path, folder / "model.nnp"):
        assert_agrees(nnrt.load(source).executor(ctx=ctx), path, x=normal(*shape))


@pytest.mark.parametrize(
    "node",
    [
        "ImageScaler<scale = 0.5, bias = [1.0, 2.0, 3.0]>(x)",
        "Affine<alpha = 2.0, beta = -1.0>(x)",
        "ScaledTanh<alpha = 2.0, beta = 0.5>(x)",
        "ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)",
        "Crop<border = [1, 2, 3, 1]>(x)",
        "Crop<border = [1, 2, 0, 0], scale = [3, 4]>(x)",
    ],
)
def test_the_operators_of_old_converters(tmp_path, node):
    check(tmp_path, "numpy", f"{IMAGES} {{ y = {node} }}", (2, 3, 7, 10), opset=9)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    ("settings", "operands"),
    [
        ("antialias = 1", ", , scales"),
        ("antialias = 1, exclude_outside = 1, axes = [2, 3]", ", , , sizes"),
        ('coordinate_transformation_mode = "align_corners"', ", , scales"),
    ],
)
def test_resizing_to_fractional_sizes(tmp_path, ctx, mode, settings, operands):
    text = f'{IMAGES} {{ y = Resize<mode = "{mode}", {settings}>(x{operands}) }}'
    given = {"scales": np.float32([1, 1, 0.5, 0.35]), "sizes": [3, 14]}
    check(tmp_path, ctx, text, (2, 3, 7, 10), **given)


@pytest.mark.parametrize(
    ("settings", "blocks"),
    [("strides = [2, 2]", 6), ("pads = [1, 0, 0, 1], dilations = [2, 1]", 18)],
)
def test_col2im(tmp_path, ctx, settings, blocks):
    text = f"""net (float[batch, 8, {blocks}] x) => (float[?, ?, ?, ?] y)
        {{ y = Col2Im<{settings}>(x, image, block) }}"""
    check(tmp_path, ctx, text, (3, 8, blocks), image=[4, 6], block=[2, 2])


@pytest.mark.parametrize(
    ("kind", "gates", "activations"),
    [
        (
            "LSTM",
            4,
            '["HardSigmoid", "Tanh", "Tanh"], activation_alpha = [0.2], activation_beta = [0.5]',
        ),
        ("GRU", 3, '["Sigmoid", "LeakyRelu"], activation_alpha = [0.1]'),
        ("RNN", 1, '["Softsign"]'),
    ],
)
def test_recurrent_layers_with_other_activations(tmp_path, kind, gates, activations):
    text = f"{STEPS} {{ y = {kind}<hidden_size = 2, activations = {activations}>(x, w, r) }}"
    weights = {"w": normal(1, 2 * gates, 3), "r": normal(1, 2 * gates, 2)}
    check(tmp_path, "numpy", text, (5, 4, 3), **weights)


def test_multinomial_and_bernoulli_draw_with_the_given_chances(tmp_path, ctx):
    text = """net (float[batch, 3] p) => (int32[batch, 2] picked, float[batch, 3] hit)
        { scores = Log(p) picked = Multinomial<sample_size = 2>(scores) hit = Bernoulli(p) }"""
    executor, chances = (
        nnrt.load(write_onnx(tmp_path / "m.onnx", text)).executor(ctx=ctx, seed=0),
        [0.1, 0.7, 0.2],
    )
    drawn = executor.forward({"p": np.tile(chances, (4000, 1))})
    assert drawn["picked"].dtype == np.int32
    np.testing.assert_allclose(np.bincount(drawn["picked"].ravel()) / 8000, chances, atol=0.03)
    np.testing.assert_allclose(drawn["hit"].mean(0), chances, atol=0.03)
