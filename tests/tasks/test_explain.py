"""Explanations, against values that can be derived."""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from descriptions import classifier, description, function, load, network, softmax, write
from graphs import assert_close, normal
from made_data import dense_model, train, write_table
from PIL import Image
from training_runs import run

import nnrt

PLAIN = {"base_axis": 1, "pad": (0, 0), "stride": (1, 1), "dilation": (1, 1), "group": 1}
DENSE = function("Affine", "x W", "y", base_axis=1)
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("in.png")


def model_of(calls, inputs, batch_size=1, **values):
    shapes = {name: np.shape(array) for name, array in values.items()}
    net = network(calls, inputs, shapes, batch_size=batch_size)
    return load(Path(), description(net, values=values))


def onnx_of(text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'), "m.onnx")
    return "m.onnx"


def explain(*arguments, ctx="numpy", **options):
    return nnrt.explain(*arguments, ctx=ctx, **options)


def cnn(rows=-1):
    """Its features are the ReLU of a mix of each pixel's colours."""
    calls = [
        function("Convolution", "x K", "mixed", **PLAIN),
        function("ReLU", "mixed", "features", name="activation"),
        function("Affine", "features W", "scores", base_axis=1),
        function("Softmax", "scores", "y", axis=1),
    ]
    values = {"K": normal(4, 3, 1, 1), "W": normal(4 * 36, 5, seed=1) + 0.2}
    return model_of(calls, {"x": (rows, 3, 6, 6)}, max(1, rows), **values)


def cam_of(model, x, number=None, is_rectified=True):
    kernel, weights = model.parameters["K"][..., 0, 0], model.parameters["W"]
    features = np.maximum(mixed := np.einsum("kc,chw->khw", kernel, x), 0)
    number = (features.ravel() @ weights).argmax() if number is None else number
    gradient = weights[:, number].reshape(features.shape)
    layer, gradient = (features, gradient) if is_rectified else (mixed, gradient * (mixed > 0))
    return np.maximum(np.einsum("k,khw->hw", gradient.mean((1, 2)), layer), 0)


@pytest.mark.parametrize("form", ["nntxt", "onnx", "nnb"])
def test_a_picture_gets_grad_cam_of_the_answer_at_the_last_map(ctx, form):
    nnrt.export(model := cnn(), f"m.{form}", mean=0.5, std=0.25, verify=False)
    result = explain(f"m.{form}", "in.png", ctx=ctx)
    expected = cam_of(model, (PIXELS.transpose(2, 0, 1) / 255 - 0.5) / 0.25)
    assert result.method == "grad-cam" and expected.any()
    assert_close(result.attribution, expected)
    (best, *_) = nnrt.infer(f"m.{form}", "in.png", ctx=ctx).results[0].top
    assert (result.class_number, result.value) == (best["class"], pytest.approx(best["score"]))


@pytest.mark.parametrize("rows", [-1, 3])
@pytest.mark.parametrize(("layer", "is_rectified"), [("mixed", False), ("activation", True)])
def test_the_layer_and_the_class_can_be_chosen(rows, layer, is_rectified):
    model, x = cnn(rows), normal(3, 6, 6)
    result = explain(model, x, layer=layer, class_="c", labels=list("abcde"))
    assert (result.class_number, result.class_name) == (2, "c")
    assert_close(result.attribution, cam_of(model, x, 2, is_rectified))


def test_grad_cam_with_the_channels_last():
    calls = [function("Convolution", "in K", "x", channel_last=True, **PLAIN), DENSE]
    kernel, weights = normal(2, 1, 1, 3), normal(60, 1) + 1
    model = model_of(calls, {"in": (-1, 5, 6, 3)}, K=kernel, W=weights)
    x = normal(5, 6, 3)
    expected = x @ kernel[:, 0, 0].T @ weights.reshape(30, 2).mean(0)
    assert_close(explain(model, x, "out.png").attribution, np.maximum(expected, 0))


def test_the_default_layer_is_after_the_last_sum_and_no_gate():
    calls = [
        function("Convolution", "in K", "a", **PLAIN),
        function("GlobalAveragePooling", "a", "pooled"),
        function("Convolution", "pooled K", "gate", **PLAIN),
        function("Mul2", "gate a", "gated"),
        function("Add2", "gated in", "sum"),
        function("GlobalAveragePooling", "sum", "x"),
        DENSE,
    ]
    model = model_of(calls, {"in": (-1, 3, 6, 6)}, K=normal(3, 3, 1, 1), W=normal(3, 2))
    assert explain(model, "in.png", method="grad-cam").layer == "sum"


def test_a_convolution_before_attention_is_no_default():
    calls = [
        function("Convolution", "in K", "patches", **PLAIN),
        function("Softmax", "patches", "x", axis=2),
        DENSE,
    ]
    model = model_of(calls, {"in": (-1, 3, 6, 6)}, K=normal(1, 3, 1, 1), W=normal(36, 2))
    assert explain(model, "in.png").method == "integrated-gradients"


def test_an_unpadded_map_is_drawn_over_the_centres_of_its_windows():
    """The first of its 4 by 4 cells sees the one bright pixel, at (6, 6) of 16."""
    kernel, x = np.zeros((1, 1, 13, 13)), np.zeros((1, 16, 16), np.uint8)
    kernel[0, 0, 6, 6] = x[0, 6, 6] = 255
    calls = [function("Convolution", "in K", "x", **PLAIN), DENSE]
    Image.fromarray(x[0]).save("dot.png")
    explain(
        model_of(calls, {"in": (-1, 1, 16, 16)}, K=kernel, W=np.ones((16, 1))), "dot.png", "o.png"
    )
    page = np.asarray(Image.open("o.png")).astype(int)
    rows, columns = np.nonzero((page == 0).all(-1))  # the black of the picture on the left
    overlay = page[rows.min() : rows.max() + 1, -columns.min() - 320 : -columns.min()]
    assert np.argwhere(overlay[10::20, 10::20, 0] > 200).tolist() == [[6, 6]]


def test_the_picture_shows_what_the_network_saw():
    explain(cnn(), "in.png", "out.png", preset="imagenet", bgr=True)
    page, zoom = np.asarray(Image.open("out.png")), 54
    top, left = np.argwhere((page == PIXELS[0, 0]).all(-1))[0]
    assert np.array_equal(page[top::zoom, left::zoom][:6, :6], PIXELS)


def test_a_linear_model_gets_its_weights(ctx):
    model, x = load(Path(), classifier(trained=True)), normal(4)
    weights, scores = model.parameters["W"], x @ model.parameters["W"] + model.parameters["b"]
    result = explain(model, x, "out.png", ctx=ctx, features=list("abcd"))
    best = scores.argmax()
    assert (result.method, result.class_number) == ("integrated-gradients", best)
    assert_close(result.attribution, x * weights[:, best])
    assert_close([result.score, result.value], [scores[best], softmax(scores[None])[0, best]])
    first = np.abs(result.attribution).argmax()
    assert result.features[0] == pytest.approx(("abcd"[first], x[first], result.attribution[first]))
    assert_close(explain(model, x, "out.png", ctx=ctx, samples=5).attribution, weights[:, best])


def test_smoothgrad_averages_over_noise_of_the_stated_size():
    """The mean gradient of x**3 is 3 * (x**2 + deviation**2)."""
    calls = [function("PowScalar", "in", "x", val=3), DENSE]
    model, x = model_of(calls, {"in": (-1, 2)}, W=np.ones((2, 1))), np.array([0.0, 2.0])
    results = [
        explain(model, x, samples=4000, noise=0.25, batch_size=999, seed=s) for s in (0, 0, 1)
    ]
    np.testing.assert_allclose(results[0].attribution, 3 * (x**2 + 0.5**2), rtol=0.07)
    first, again, other = (each.attribution.tolist() for each in results)
    assert first == again != other


@pytest.mark.parametrize("baseline", [None, 0.5, "base.npy"])
def test_integrated_gradients_add_up_to_the_change_of_the_score(ctx, baseline):
    model, black = cnn(), np.full((3, 6, 6), -2.0)
    np.save("base.npy", normal(3, 6, 6))
    start = {None: black, 0.5: black + 2.5, "base.npy": np.load("base.npy")}[baseline]
    options = {"method": "integrated-gradients", "mean": 0.5, "std": 0.25, "ctx": ctx}
    result = explain(model, "in.png", "out.png", baseline=baseline, **options)
    ends = np.stack([start, (PIXELS.transpose(2, 0, 1) / 255 - 0.5) / 0.25])
    scores = model.executor(ctx="numpy", outputs=["scores"]).forward({"x": ends})["scores"]
    before, after = scores[:, result.class_number]
    assert_close([result.baseline_score, result.score], [before, after])
    assert result.attribution.sum() == pytest.approx(after - before, rel=0.01)


def test_steps_are_added_until_the_sum_is_right():
    model = model_of([function("Tanh", "x", "y")], {"x": (-1, 1)})
    assert explain(model, np.array([100.0])).attribution.item() == pytest.approx(1, rel=0.01)
    with pytest.warns(nnrt.NnrtWarning, match="the score changes by 1"):
        explain(model, np.array([100.0]), steps=32)


@pytest.mark.parametrize("form", ["nnp", "onnx"])
def test_the_baseline_of_a_table_is_the_mean_that_the_network_subtracts(form):
    calls = [function("Sub2", "in mean", "x"), DENSE]
    model_of(calls, {"in": (-1, 2)}, mean=[[100, 5]], W=[[2], [3]]).save(f"m.{form}", verify=False)
    assert explain(f"m.{form}", np.array([101, 3])).attribution.tolist() == [2, -6]


def test_a_lone_sigmoid_has_two_classes():
    calls = [DENSE, function("Sigmoid", "y", "p")]
    model, x = model_of(calls, {"x": (-1, 2)}, W=[[1], [-3]]), np.ones(2)
    answer, other = explain(model, x), explain(model, x, class_=1)
    assert (answer.class_number, answer.attribution.tolist()) == (0, [-1, 3])
    assert other.attribution.tolist() == [1, -3]
    assert_close([answer.value, other.value], [1 / (1 + np.exp(-2)), 1 / (1 + np.exp(2))])


def test_a_map_of_classes_is_explained_where_the_class_wins():
    calls = [function("Identity", "x", "s"), function("Softmax", "s", "y", axis=1)]
    model, x = model_of(calls, {"x": (-1, 3, 2, 2)}), np.zeros((3, 2, 2))
    x[2, 0] = 4, 6
    result = explain(model, x, "out.png")
    assert (result.class_number, result.score) == (2, 5)
    assert_close(result.attribution, x / 2)
    model = model_of(calls[:1], {"x": (-1, 3, 2, 2)})
    with pytest.raises(nnrt.NnrtError, match="give `class_` with the channel"):
        explain(model, x)
    assert explain(model, x, class_=2).score == 2.5


@pytest.mark.parametrize("shape", [(40, 2), (2, 40), (1, 40, 2)])
def test_a_series_gets_a_sum_for_each_channel(shape):
    weights, x = normal(80, 1), normal(*shape, seed=1)
    result = explain(model_of([DENSE], {"x": (-1, *shape)}, W=weights), x, "o.png", features="u,v")
    sums = (x * weights.reshape(shape)).squeeze().sum(shape[-2:].index(40))
    assert_close([x.attribution for x in sorted(result.features)], sums)


@pytest.mark.parametrize(("window", "shape"), [(None, (2,)), (4, (4, 2)), (4, (8,))])
def test_a_model_from_a_table_or_a_log_knows_its_columns_and_their_means(window, shape):
    heat, load = 20 + normal(60), 500 + 90 * normal(60, seed=1)
    write_table("rows.csv", heat=heat, load=load, wear=heat + load / 90)
    nnrt.dataset("rows.csv", "data", target="wear", window=window)
    model, _ = train(dense_model(shape, 1))
    result = explain(model, "rows.csv", "out.png")
    assert sorted(x.name for x in result.features) == ["heat", "load"]
    assert any("from the data's mean" in note for note in result.notes)


def test_grad_cam_along_a_series():
    window = {"base_axis": 1, "pad": (0,), "stride": (1,), "dilation": (1,), "group": 1}
    calls = [function("Convolution", "in K", "x", **window), DENSE]
    model = model_of(calls, {"in": (-1, 2, 30)}, K=np.ones((1, 2, 1)), W=np.ones((30, 1)))
    result = explain(model, x := normal(2, 30), "out.png", method="grad-cam")
    assert_close(result.attribution, np.maximum(x.sum(0), 0))


def test_a_flat_input_is_drawn_as_its_picture():
    model = model_of([DENSE], {"x": (-1, 36)}, W=normal(36, 2))
    assert explain(model, "in.png", "out.png").features == []
    assert Image.open("out.png").width > 2 * 320


def test_other_inputs_stay_as_they_are():
    calls = [function("Mul2", "a b", "x"), DENSE]
    model = model_of(calls, {"a": (-1, 2), "b": (-1, 2)}, W=[[1], [10]])
    np.savez("both.npz", a=[[0, 0], [1, 2]], b=[[0, 0], [3, 4]])
    assert explain(model, "both.npz", row=1).attribution.tolist() == [3, 80]
    result = explain(model, {"a": [1, 2], "b": [3, 4]}, wrt="b", baseline=3)
    assert result.attribution.tolist() == [0, 20]


def test_dropout_is_off():
    calls = [function("Dropout", "in", "x", p=0.5, seed=-1), DENSE]
    model = model_of(calls, {"in": (-1, 8)}, W=np.ones((8, 1)))
    assert explain(model, np.ones(8), steps=1).attribution.tolist() == [1] * 8


def test_an_onnx_picture_of_its_own_size_and_of_bytes():
    model = onnx_of("""net (uint8[n, 3, h, w] x) => (float[n, 1, 1, 1] y)
        <float[1, 3, 1, 1] k = {1, 0, 0}>
        { f = Cast<to = 1>(x)  red = Conv(f, k)  y = GlobalAveragePool(red) }""")
    result = explain(model, "in.png", "out.png", resize="none", preset="raw")
    assert_close(result.attribution, PIXELS[..., 0] / 36)
    with pytest.raises(nnrt.NnrtError, match="whole numbers, which have no gradients"):
        explain(model, "in.png", method="smoothgrad", preset="raw")


def test_an_onnx_picture_of_another_size_than_the_file_shows():
    model = onnx_of("""net (float[1, 1, h, w] x) => (float[1, 1] y)
        <float[1, 1, 1, 1] k = {2}>
        { twice = Conv(x, k)  mean = GlobalAveragePool(twice)  y = Flatten(mean) }""")
    x = np.abs(normal(1, 17, 19))
    assert_close(explain(model, x, "out.png").attribution, 2 * x[0] / x.size)


def test_a_first_axis_of_time_is_one_sample():
    model = onnx_of("""net (float[t, 2] x) => (float[1, 1] y)
        { squares = Mul(x, x)  y = ReduceMean(squares) }""")
    assert_close(explain(model, x := normal(9, 2), "out.png").attribution, x**2 / 18)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_": 3}, "from 0 to 2; found 3"),
        ({"class_": "cot", "labels": ["cat", "dog", "eel"]}, "Did you mean 'cat'"),
        ({"labels": ["a", "b"]}, "has 2 names"),
        ({"features": ["a", "b"]}, "has 4 columns"),
        ({"method": "grad-cam"}, "Grad-CAM needs a convolution"),
        ({"method": "lime"}, "`method` must be one of"),
        ({"layer": "dence"}, "the nearest are 'dense'"),
        ({"layer": "dense"}, "which is no map"),
        ({"method": "smoothgrad", "steps": 5}, "`steps` is for integrated-gradients"),
        ({"steps": 0}, "at least 1"),
        ({"steps": 10**9}, "past the limit"),
        ({"noise": float("nan")}, "`noise` must be"),
        ({"baseline": np.zeros(5)}, r"one finite sample of shape \(4,\)"),
        ({"row": 1}, "it has 1 row"),
        ({"wrt": "z"}, "there is no input 'z'"),
        ({"output": "z"}, "there is no output 'z'"),
        ({"preset": "unit"}, "apply to pictures"),
        ({"out": "out.jpg"}, "ending in .png"),
        ({"inputs": np.zeros(5)}, r"expected shape \(4,\)"),
        ({"inputs": np.full(4, np.inf)}, "infinity"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    given = {"inputs": np.ones(4), "out": "out.png"} | options
    with pytest.raises(nnrt.NnrtError, match=message):
        explain(load(Path(), classifier(trained=True)), **given)
    assert not Path(given["out"]).exists()


def test_what_cannot_be_explained_is_refused():
    with pytest.raises(nnrt.NnrtError, match="no trained weights"):
        explain(load(Path(), classifier()), np.ones(4))
    with pytest.raises(nnrt.NnrtError, match="has no gradient for the input"):
        explain(model_of([function("Unlink", "x", "y")], {"x": (-1, 1)}), np.ones(1))
    with pytest.raises(nnrt.NnrtError, match="NaN or infinite"):
        explain(model_of([function("Log", "x", "y")], {"x": (-1, 1)}), np.ones(1))
    nnrt.export(cnn(), "fixed.nnb", default_type="FIXED16_8")
    with pytest.raises(nnrt.NnrtError, match="use the model that it was made from"):
        explain("fixed.nnb", "in.png")


def test_no_input_is_overwritten():
    Image.fromarray(PIXELS).save("base.png")
    for out in ("in.png", "base.png"):
        with pytest.raises(nnrt.NnrtError, match="is an input of this command"):
            explain(cnn(), "in.png", out, baseline="base.png")
        assert np.array_equal(Image.open(out), PIXELS)


def test_the_command():
    write(Path("m.nntxt"), classifier(trained=True))
    Path("rows.csv").write_text("1,2,3,4\n0,0,0,2\n", encoding="utf-8")
    weight = 2 * nnrt.load("m.nntxt").parameters["W"][3, 1]
    command = "explain m.nntxt rows.csv --class 1 --row 1 --baseline 0 --ctx numpy"
    shown = run(f"{command} -o out.png --features a,b,c,温度 --labels x,猫,z").stdout.splitlines()
    assert shown[0].startswith("y, class 1 (猫): ") and shown[2].split() == [
        "温度",
        "2",
        f"{weight:+.4g}",
    ]
    assert Image.open("out.png").format == "PNG"
    assert_close(json.loads(run(f"{command} --json").stdout)["attribution"], [0, 0, 0, weight])


def test_an_empty_grad_cam_gives_way_unless_it_was_asked_for():
    model = cnn()
    model.parameters["W"] = -abs(model.parameters["W"])
    result = explain(model, "in.png")
    expected = explain(model, "in.png", method="integrated-gradients")
    assert (result.method, result.layer) == (expected.method, None) and result.attribution.any()
    assert_close(result.attribution, expected.attribution)
    asked = explain(model, "in.png", method="grad-cam")
    assert not asked.attribution.any() and "try another `layer` or `method`" in asked.notes[-1]
