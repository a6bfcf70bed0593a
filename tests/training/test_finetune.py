"""Pointing a model at new data, a new loss and a new last layer."""

import numpy as np
import pytest
from click.testing import CliRunner
from descriptions import classifier, description, function, message_of, network, softmax, write
from graphs import assert_close
from nnrt_cli.main import main
from PIL import Image
from training_runs import run

import nnrt
from nnrt.data.text import ANY_STYLE
from nnrt.network.description import first_of
from nnrt.runtime.model_data import ModelData
from nnrt.training.checkpoint import Settings
from nnrt.training.finetune import Retargeting, retarget
from nnrt.training.preparation import initialize_remaining

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(10, 4)).astype(np.float32)
WEIGHTS = {
    "W1": RANDOM.normal(size=(4, 5)),
    "beta": np.zeros((1, 5)),
    "gamma": np.ones((1, 5)),
    "mean": np.zeros((1, 5)),
    "var": np.ones((1, 5)),
    "W2": RANDOM.normal(size=(5, 3)),
}


def table(folder, labels, heading="y", name="new.csv"):
    rows = [",".join(map(str, [*x, *np.ravel(y)])) for x, y in zip(X, labels, strict=True)]
    (path := folder / name).write_text("\n".join([f"x__0,x__1,x__2,x__3,{heading}", *rows]))
    return path


def inference_only(last="Softmax", rows=-1):
    functions = [
        function("Affine", "in W1", "hidden", base_axis=1),
        function("BatchNormalization", "hidden beta gamma mean var", "even", axes=[1], eps=1e-5),
        function("Affine", "even W2", "scores", base_axis=1),
        function(last, "scores", "out", **({"axis": 1} if last == "Softmax" else {})),
    ]
    shapes = {name: array.shape for name, array in WEIGHTS.items()}
    return description(network(functions, {"in": (rows, 4)}, shapes), values=WEIGHTS)


def retargeted(folder, message, **changes):
    """The contents, and the model that a user gets from saving them."""
    contents = ModelData.read([str(write(folder / "model.nntxt", message))])
    settings = Settings(batch_size=changes.pop("batch_size", None))
    retarget(contents, Retargeting(**changes), settings, ANY_STYLE)
    initialize_remaining(contents, 0)
    contents.write(folder / "changed.nnp")
    return contents, nnrt.load(folder / "changed.nnp")


def training_scores():
    hidden = X @ WEIGHTS["W1"]
    return (hidden - hidden.mean(0)) / np.sqrt(hidden.var(0) + 1e-5) @ WEIGHTS["W2"]


@pytest.mark.parametrize("rows", [-1, 1])
@pytest.mark.parametrize("last", ["Softmax", "Identity"])
def test_an_inference_network_gets_a_classifier_s_loss(tmp_path, last, rows):
    labels = np.arange(10) % 3
    data = table(tmp_path, labels)
    contents, model = retargeted(tmp_path, inference_only(last, rows), data=data, valid=data)
    loss = model.trainer(ctx="numpy").step({"x": X, "y": labels[:, None]})
    assert_close(loss, -np.log(softmax(training_scores())[np.arange(10), labels]).mean())
    assert_close(model.parameters["mean"], [0.1 * (X @ WEIGHTS["W1"]).mean(0)])
    assert_close(abs(model.parameters["W2"] - WEIGHTS["W2"]).max(), 0.001)
    assert list(contents.description.monitors) == ["train_error", "valid_error"]


@pytest.mark.parametrize(
    ("last", "loss", "formula"),
    [
        ("Identity", None, lambda s, t: (s - t) ** 2),
        ("Identity", "absolute-error", lambda s, t: abs(s - t)),
        (
            "Identity",
            "huber",
            lambda s, t: np.where(abs(s - t) < 1, (s - t) ** 2, 2 * abs(s - t) - 1),
        ),
        ("Sigmoid", None, lambda s, t: np.log1p(np.exp(s)) - s * t),
        ("Softmax", "squared-error", lambda s, t: (softmax(s) - t) ** 2),
    ],
)
def test_other_losses(tmp_path, last, loss, formula):
    targets = np.eye(3)[np.arange(10) % 3]
    data = table(tmp_path, targets, "y__0,y__1,y__2")
    _, model = retargeted(tmp_path, inference_only(last), data=data, loss=loss)
    found = model.trainer(ctx="numpy").step({"x": X, "y": targets})
    assert_close(found, formula(training_scores(), targets).mean())


def test_classes_replace_the_last_layer_in_every_network(tmp_path):
    labels = np.arange(10) % 5
    data = table(tmp_path, labels, "y:label;a;b;c;d;e")
    message = classifier(trained=True)
    message.optimizer[0].solver.states["W"].t = 7
    message.optimizer[0].solver.lr_scheduler_type = "Cosine"
    message.optimizer[0].solver.cosine_scheduler_param.max_iter = 6
    message.training_config.iter_per_epoch = 6
    contents, model = retargeted(tmp_path, message, data=data, classes=5)
    assert set(model.parameters) == {"Classifier/affine/W", "Classifier/affine/b"}
    expected = softmax(X @ model.parameters["Classifier/affine/W"])
    assert_close(model.executor(ctx="numpy").forward({"x": X})["y"], expected)
    loss = model.trainer(ctx="numpy").step({"x": X, "y": labels[:, None]})
    assert_close(loss, -np.log(expected[np.arange(10), labels]).mean())
    assert model.parameters["Classifier/affine/b"].any()

    solver = first_of(contents.description.optimizers).solver
    assert contents.description.training.iter_per_epoch == 3  # 10 rows in batches of 4
    assert solver.schedule_arguments["max_iter"] == 3 and not solver.states
    first = (tmp_path / "changed.nnp").read_bytes()
    retargeted(tmp_path, message, data=data, classes=5)
    assert (tmp_path / "changed.nnp").read_bytes() == first


def test_the_loss_of_a_full_file_is_replaced(tmp_path):
    _, model = retargeted(tmp_path, classifier(trained=True), loss="squared-error")
    targets = np.ones((10, 3))
    scores = X @ model.parameters["W"] + model.parameters["b"]
    assert_close(
        model.trainer(ctx="numpy").step({"x": X, "y": targets}), ((softmax(scores) - 1) ** 2).mean()
    )


@pytest.mark.parametrize(("label", "shape"), [("1", (1, 4)), ("mask.png", (1, 4, 2, 2))])
def test_a_convolution_gives_a_map_only_for_a_map_of_labels(tmp_path, label, shape):
    mask = np.array([[0, 1], [2, 3]], np.uint8)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    (data := tmp_path / "new.csv").write_text(f"x,y\nmask.png,{label}\n")
    settings = {"base_axis": 1, "pad": (0, 0), "stride": (1, 1), "dilation": (1, 1), "group": 1}
    layer = function("Convolution", "x W", "out", **settings)
    message = description(
        network([layer], {"x": (-1, 1, 2, 2)}, {"W": (2, 1, 1, 1)}),
        values={"W": np.ones((2, 1, 1, 1))},
    )
    _, model = retargeted(tmp_path, message, data=data, classes=4)
    x = RANDOM.normal(size=(1, 1, 2, 2))
    shares = model.executor(ctx="numpy").forward({"x": x})["out"]
    assert shares.shape == shape
    if len(shape) == 4:
        loss = model.trainer(ctx="numpy").step({"x": x, "y": mask[None, None] / np.float32(255)})
        assert_close(loss, -np.log(np.take_along_axis(shares, mask[None, None], 1)).mean())


def test_pixels_are_scaled_once_and_batch_sizes_agree(tmp_path):
    message = inference_only()
    message.network[0].function[0].input[0] = "scaled"
    message.network[0].function.append(function("MulScalar", "in", "scaled", val=1 / 255))
    message.network[0].variable.add(name="scaled", type="Buffer")
    data = table(tmp_path, np.zeros(10))
    changed = message_of(
        retargeted(tmp_path, message, data=data, valid=data, batch_size=5)[0].description
    )
    assert [d.no_image_normalization for d in (*changed.dataset, *changed.executor)] == [True] * 3
    assert [entry.batch_size for entry in (*changed.network, *changed.dataset)] == [1, 5, 5, 5, 5]


def test_a_dataset_is_moved_and_nothing_else_changes(tmp_path):
    data = table(tmp_path, np.zeros(10))
    contents, _ = retargeted(tmp_path, classifier(), datasets={"rows": data})
    expected = classifier()
    expected.dataset[0].uri = str(data.resolve())
    assert message_of(contents.description) == expected


def test_refusals(tmp_path):
    data = table(tmp_path, np.zeros(10), "y:label;a;b;c;d")
    for message, changes, text in (
        (classifier(), {"data": data}, "name 4 classes, but the network has 3; use `classes=4`"),
        (classifier(), {"data": data, "classes": 1}, "at least 2 classes"),
        (classifier(), {"data": tmp_path}, "nnrt dataset FOLDER"),
        (classifier(), {"datasets": {"Training": data}}, "no dataset called 'Training'"),
        (inference_only(), {"classes": 4}, "data='FILE'"),
    ):
        with pytest.raises(nnrt.NnrtError, match=text):
            retargeted(tmp_path, message, **changes)


def test_class_names_reach_the_commands(tmp_path):
    data = table(tmp_path, np.arange(10) % 2, "y:label;cat;dog")
    source = write(tmp_path / "source.nntxt", inference_only())
    run(f"train {source} --data {data} --classes 2 --epochs 1 -o {tmp_path}/tuned --ctx numpy")
    np.save(tmp_path / "row.npy", X[0])
    plain = table(tmp_path, np.arange(10) % 2, name="plain.csv")
    for command, *more in (
        ["infer", tmp_path / "row.npy"],
        ["forward", "-d", plain, "-o", tmp_path],
    ):
        arguments = [command, tmp_path / "tuned/results.nnp", *more, "--ctx", "numpy"]
        printed = CliRunner().invoke(main, list(map(str, arguments))).stdout
        assert "cat" in printed and "dog" in printed


def test_only_a_new_run_says_that_the_solver_starts_afresh(tmp_path):
    data = table(tmp_path, np.arange(10) % 3)
    source = write(tmp_path / "source.nntxt", inference_only())
    command = ["train", str(source), "--data", str(data), "-o", str(tmp_path / "tuned")]
    first, resumed = (
        CliRunner().invoke(main, [*command, "--ctx", "numpy", "--resume", "--epochs", n]).stderr
        for n in "12"
    )
    assert "state started afresh" in first
    assert "Resuming from" in resumed and "afresh" not in resumed
