"""Writing networks in Python."""

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network
from generate import generated_files
from graphs import assert_close, normal

import nnrt
from nnrt.builder import (
    Builder,
    Initializer,
    LoadedNetwork,
    Schedule,
    Solver,
    data,
    free_axis,
    frozen,
    grad,
    layers,
    noise,
    parameter,
)
from nnrt.builder import functions as F
from nnrt.format import files
from nnrt.functions import FUNCTIONS

IMAGES, SEQUENCES, ROWS = normal(3, 4, 7, 6), normal(3, 5, 4), normal(3, 4)


def like(array, name="x"):
    return data(name, (-1, *array.shape[1:]))


def model_of(**outputs):
    builder = Builder(batch_size=2)
    builder.executor(outputs)
    return builder.model()


def run(define, x):
    """On numpy, at another batch size than the builder's."""
    y = define(like(x))
    result = model_of(y=y).executor(ctx="numpy").forward({"x": x})["y"]
    assert [size for size in y.shape if size > 0] == [
        n for n, s in zip(result.shape, y.shape, strict=True) if s > 0
    ]
    return result


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 2 - x / 4 + 3 * x - 1,
        lambda x: abs(-x) ** 1.5 + 2**x + 1 / x,
        lambda x: (x > 0) * 1 + (x <= x * x) * 2,
        lambda x: x * x[0, 1, 2] - x[..., ::-1][:, 1:2],
        lambda x: x[-1],
        lambda x: x.transpose(0, 2, -1, 1).reshape(-1, 4),
        lambda x: np.float32(2) * x.reshape(6, -1, 7),
        lambda x: x @ x.transpose(0, 1, 3, 2),
        lambda x: (x == x[:, :1]) * 1 + (x != x[0, 0, 0, 0]) * 2 + ((x > 0) == 1) * 4,
        lambda x: ((x > 0) & (x < 1)) * 1 + ((x > 1) | ~(x > -1)) * 2 + ((x > 0) ^ (x > 1)) * 4,
        lambda x: x % 0.75 + x % -0.5 + 3 % (abs(x) + 1),
        lambda x: x // 0.75 + x // -0.5 + 3 // (abs(x) + 1),
        lambda x: np.arange(6.0) - x * np.ones((7, 1)) + [1, 2, 3, 4, 5, 6],
        lambda x: x[:, None, ..., 0, None],
        lambda x: x[0].T,
        lambda x: x.reshape((-1, 4, 42)).transpose((0, 2, 1)),
        lambda x: x @ np.arange(6.0) + np.arange(7.0) @ x @ np.ones((6, 7)),
    ],
)
def test_operators_mean_what_numpys_do(formula):
    assert_close(run(formula, IMAGES), formula(IMAGES))


def test_a_quotient_is_exact():
    multiples = np.arange(1, 200, dtype=np.float32)[None] * 41
    assert np.array_equal(run(lambda x: x / 41, multiples), multiples / 41)


def test_a_comparison_is_never_taken_for_true():
    x = like(ROWS)
    with pytest.raises(TypeError, match="no truth value"):
        bool(x == 1)
    assert {x: "found"}[x] == "found"


def test_every_function_has_a_typed_name():
    assert len(dir(F)) == sum(f.built_in for f in FUNCTIONS.values()) == 228


def test_the_generated_files_are_current():
    pytest.importorskip("ruff", reason="it formats them, and does not start under Wine 8")
    for path, content in generated_files().items():
        assert path.read_text(encoding="utf-8") == content, "run `make generated`"


def test_functions_take_nnablas_defaults():
    assert_close(run(F.softmax, ROWS).sum(1), np.ones(3))
    assert_close(run(F.sum, ROWS), ROWS.sum())
    assert_close(run(lambda x: F.slice(x, start=(0, 1)), ROWS), ROWS[:, 1:])
    assert_close(run(lambda x: F.split(x, axis=1)[2], ROWS), ROWS[:, 2])
    assert_close(run(lambda x: F.max(x, axes=[1], with_index=True)[1], ROWS), ROWS.argmax(1))
    assert F.max_pooling(like(IMAGES), kernel=(2, 2)).shape == (-1, 4, 3, 3)


def test_mistakes_show_where_they_are_made():
    with pytest.raises(nnrt.NnrtError, match=r"Add2: .*\(batch, 4\) and \(batch, 5\)"):
        like(ROWS) + data("z", (-1, 5))
    with pytest.raises(TypeError, match="axes"):
        F.softmax(like(ROWS), axes=1)
    with pytest.raises(TypeError, match="takes variables"):
        F.relu(ROWS)
    with pytest.raises(TypeError, match="outputs by name"):
        Builder().executor(like(ROWS))
    with pytest.raises(TypeError, match="'runtime' takes variables, found ndarray"):
        Builder().executor({"y": ROWS})
    with pytest.raises(nnrt.NnrtError, match="'w' names both"):
        model_of(y=parameter("w", (2,)) * parameter("w", (1,)))
    with pytest.raises(nnrt.NnrtError, match="no setting 'momentum'"):
        Solver("Adam", momentum=0.9)


def test_parameters_are_shared_by_name_and_numbered_without():
    x = like(ROWS)
    twice = layers.dense(layers.dense(x, 4, name="same"), 4, name="same")
    model = model_of(y=layers.dense(layers.dense(twice, 3, bias=False), 2, bias=False))
    assert list(model.parameters) == ["same/W", "same/b", "Dense/W", "Dense_2/W"]


@pytest.mark.parametrize(
    ("init", "deviation"),
    [
        (Initializer.glorot(), (2 / (4 * 25 + 300 * 25)) ** 0.5),
        (Initializer.glorot("normal"), (2 / (4 * 25 + 300 * 25)) ** 0.5),
        (Initializer.he(), (2 / 100) ** 0.5),
        (Initializer.normal(0.3), 0.3),
        (Initializer.uniform(3), 3**0.5),
        (Initializer.constant(2), 0),
    ],
)
def test_initializers(init, deviation):
    model = model_of(y=layers.convolution(like(IMAGES), 300, 5, init=init, name="c"))
    assert model.parameters["c/W"].std() == pytest.approx(deviation, rel=0.02)


def test_one_definition_gives_both_networks(tmp_path):
    x = like(ROWS)
    y = layers.dropout(layers.batch_norm(x + noise((-1, 4), scale=0), decay=0, eps=0, name="bn"))
    builder = Builder(3)
    builder.optimizer(y * y, Solver("Sgd", 0, schedule=Schedule.step(0.1, [5]), warmup_steps=2))
    builder.executor({"y": y})
    builder.save(tmp_path / "m.nnp")
    model = nnrt.load(tmp_path / "m.nnp")
    model.trainer().step({"x": ROWS})
    assert_close(
        model.executor().forward({"x": ROWS})["y"], (ROWS - ROWS.mean(0)) / ROWS.std(0, ddof=1)
    )
    training, _ = files.read([tmp_path / "m.nnp"]).description.networks.values()
    assert "Dropout" in [f.type for f in training.functions]


def test_frozen_parts_stay_as_they_are():
    base = frozen(layers.batch_norm(layers.dense(like(ROWS), 4, name="base"), name="base/bn"))
    y = layers.dense(layers.dense(base, 4, name="middle"), 1, name="head")
    builder = Builder(3)
    builder.optimizer((y - 1) ** 2, Solver("Sgd", 0.1), freeze="middle/*")
    model = builder.model()
    before = dict(model.parameters)
    model.trainer().step({"x": ROWS})
    assert [n for n, old in before.items() if (model.parameters[n] != old).any()] == [
        "head/W",
        "head/b",
    ]


def test_a_loaded_network_can_be_built_upon(tmp_path):
    old = load(tmp_path, classifier(trained=True))
    loaded = LoadedNetwork(old, inputs={"x": 2 * like(ROWS, "half")})
    new = model_of(same=loaded.outputs["y"], more=layers.dense(loaded["dense"], 7))
    results = new.executor().forward({"half": ROWS / 2})
    assert_close(results["same"], old.executor().forward({"x": ROWS})["y"])
    assert results["more"].shape == (3, 7)


def blur(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    weights = np.outer([1, 2, 1], [1, 2, 1]) / 16
    return sum(
        w * padded[..., i : i + 7 : 2, j : j + 6 : 2] for (i, j), w in np.ndenumerate(weights)
    )


def same_pool(how, x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 1)], constant_values=np.nan)
    return how(
        np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2], (4, 5)
    )


def response(x, axes):
    padded = np.pad(x * x, [(1, 1) if axis in axes else (0, 0) for axis in range(4)])
    cells = np.lib.stride_tricks.sliding_window_view(padded, (3,) * len(axes), axes)
    return x / (1 + cells.mean(tuple(range(4, cells.ndim)))) ** 0.75


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (layers.instance_norm, lambda x: standardized(x, (2, 3))),
        (layers.layer_norm, lambda x: standardized(x, (1, 2, 3))),
        (
            lambda x: layers.group_norm(x, 2),
            lambda x: standardized(x.reshape(3, 2, -1), 2).reshape(x.shape),
        ),
        (layers.filter_response_norm, lambda x: x / np.sqrt((x * x).mean((2, 3), keepdims=True))),
        (layers.tlu, lambda x: x.clip(0)),
        (lambda x: layers.local_response_norm(x, 3, alpha=1), lambda x: response(x, (1,))),
        (
            lambda x: layers.local_response_norm(x, 3, alpha=1, region="map"),
            lambda x: response(x, (2, 3)),
        ),
        (
            lambda x: layers.max_pool(x, 3, stride=2, padding="same"),
            lambda x: same_pool(np.nanmax, x),
        ),
        (
            lambda x: layers.min_pool(x, 3, stride=2, padding="same"),
            lambda x: same_pool(np.nanmin, x),
        ),
        (
            lambda x: layers.average_pool(x, 3, stride=2, padding="same"),
            lambda x: same_pool(np.nanmean, x),
        ),
        (lambda x: layers.max_pool(x[:, :, 0], 2), lambda x: x[:, :, 0].reshape(3, 4, 3, 2).max(3)),
        (layers.blur_pool, blur),
        (lambda x: layers.resize_bilinear(x, (7, 3)), lambda x: (x[..., ::2] + x[..., 1::2]) / 2),
        (lambda x: layers.spatial_transformer(x, x), lambda x: x),
        (
            lambda x: layers.depthwise_convolution(x, 3, stride=2, init=1),
            lambda x: same_pool(np.nansum, x),
        ),
        (
            lambda x: layers.convolution(x, 1, 3, stride=2, init=1),
            lambda x: same_pool(np.nansum, x).sum(1, keepdims=True),
        ),
    ],
)
def test_layers_at_their_initial_values(layer, formula):
    assert_close(run(layer, IMAGES), formula(IMAGES))


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (4, 2), (1, 2), (2, 1)])
def test_same_padding_sizes(kernel, stride):
    x = like(IMAGES)
    assert layers.transposed_convolution(x, 2, kernel, stride=stride).shape == (
        -1,
        2,
        7 * stride,
        6 * stride,
    )
    assert layers.convolution(x, 2, kernel, stride=stride, dilation=2).shape[2:] == (
        -(-7 // stride),
        6 // stride,
    )
    assert layers.convolution(x, 2, kernel, padding="valid").shape[2:] == (8 - kernel, 7 - kernel)


@pytest.mark.parametrize(
    ("layer", "causal"),
    [
        (lambda x: layers.attention(x, 2, causal=True), True),
        (lambda x: layers.attention(x, 2), False),
        (lambda x: layers.lstm(x, 3, layers=2), True),
        (lambda x: layers.lstm(x, 3, bidirectional=True), False),
    ],
)
def test_what_a_step_of_a_sequence_can_see(layer, causal):
    changed = SEQUENCES.copy()
    changed[0, 3] += 1
    moved = np.abs(run(layer, changed) - run(layer, SEQUENCES)).max(2) > 1e-6
    assert moved.tolist() == [[not causal] * 3 + [True] * 2, [False] * 5, [False] * 5]


GRADIENTS = {
    "dense": (ROWS, lambda x: F.gelu(layers.dense(x, 5))),
    "mean over the batch": (ROWS, lambda x: F.mean(F.softmax(x) * x) * x),
    "labels": (ROWS, lambda x: F.softmax_cross_entropy(x, (x[:, :1] > 0) * 2)),
    "convolution": (IMAGES, lambda x: F.relu(layers.convolution(x, 6, 3, stride=2, groups=2))),
    "transposed": (IMAGES, lambda x: layers.transposed_convolution(x, 2, 3, stride=2)),
    "pooling": (
        IMAGES,
        lambda x: layers.average_pool(layers.max_pool(x, 3, stride=2, padding=1), 2),
    ),
    "normalization": (IMAGES, lambda x: layers.group_norm(x, 2) * F.sin(x)),
    "views": (IMAGES, lambda x: F.concatenate(x[:, ::-2], F.cumsum(x, axis=2), axis=1)),
    "warping": (
        IMAGES,
        lambda x: layers.resize_bilinear(layers.spatial_transformer(x, x, size=5), 9),
    ),
    "sorting": (ROWS, lambda x: F.sort(x)[:, :2]),
    "attention": (SEQUENCES, lambda x: layers.attention(x, 2)),
    "lstm": (SEQUENCES, lambda x: layers.lstm(x, 3)),
}


def gradient_model(name):
    array, define = GRADIENTS[name]
    x, w = like(array), parameter("w", (1, *array.shape[1:]), 1)
    y = F.tanh(define(x * w))
    return model_of(y=y, **dict(zip(("dx", "dw"), grad(y, [x, w]), strict=True)))


@pytest.mark.sampled
@pytest.mark.parametrize("name", GRADIENTS)
def test_a_saved_gradient_is_what_backward_gives(tmp_path, name):
    gradient_model(name).save(tmp_path / "m.nnp")
    executor = nnrt.load(tmp_path / "m.nnp").executor(ctx="numpy", wrt=["x", "w"])
    results = executor.forward({"x": GRADIENTS[name][0]})
    expected = executor.backward({"y": np.ones_like(results["y"])})
    assert np.abs(expected["x"]).max() > 1e-3
    assert_close(results["dx"], expected["x"])
    assert_close(results["dw"], expected["w"])


def test_gradients_of_filters_and_of_gradients():
    x, w = like(IMAGES), parameter("w", (2, 4, 3, 3))
    (dw,) = grad(y := F.convolution(x, w, stride=(2, 1)) ** 2, [w])
    executor = model_of(y=y, dw=dw, second=grad(grad(x**3, [x])[0], [x])[0]).executor(wrt=["w"])
    results = executor.forward({"x": IMAGES})
    assert_close(results["dw"], executor.backward({"y": np.ones_like(results["y"])})["w"])
    assert_close(results["second"], 6 * IMAGES)


def test_a_gradient_through_dropout_has_the_same_mask():
    x = like(ROWS)
    y = F.dropout(x)
    results = model_of(y=y, dx=grad(y, [x])[0]).executor(seed=0).forward({"x": ROWS})
    assert set(results["dx"].ravel()) == {0, 2}
    assert_close(results["y"], results["dx"] * ROWS)


def test_a_users_function_runs_from_a_file_and_saves_as_its_parts(tmp_path, ctx):
    @nnrt.function("Gate")
    def gate(x, slope, *, gain=2.0):
        return gain * x * F.sigmoid(slope)

    net = network([function("Gate", "x s", "y")], {"x": (-1, 4)}, {"s": (1, 4)})
    executor = load(tmp_path, description(net, values={"s": np.zeros((1, 4))})).executor(
        ctx=ctx, wrt=["s"]
    )
    assert_close(executor.forward({"x": ROWS})["y"], ROWS)
    assert_close(executor.backward({"y": np.ones((3, 4))})["s"], [ROWS.sum(0) / 2])
    del FUNCTIONS["Gate"]
    assert_close(run(lambda x: gate(x, 0 * x, gain=4), ROWS), 2 * ROWS)
    with pytest.raises(nnrt.NnrtError, match="function of the format"):
        nnrt.function("ReLU")


@pytest.mark.parametrize(
    "use",
    [
        lambda x, rows: x / rows,
        lambda x, rows: rows * x,
        lambda x, rows: x * (1 / rows),
        lambda x, rows: x / (rows * x.shape[1]),
        lambda x, rows: F.mul_scalar(x, val=rows),
    ],
)
def test_the_mark_for_the_batch_size_is_no_number(use):
    x = like(ROWS)
    with pytest.raises(nnrt.NnrtError, match="only marks the batch size"):
        use(x, x.shape[0])
    assert x.reshape(x.shape[0], 2, 2).shape == (-1, 2, 2)
    assert run(lambda x: x.reshape(x.shape[0] * 2, 2), ROWS).shape == (6, 2)


def test_a_free_size_has_powers():
    length = free_axis("length", 16)
    assert length**2 == length * length and length**0.5 == 4
