"""Each command's function returns data, prints nothing and speaks of arguments."""

import signal
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network, softmax, write
from graphs import assert_close
from training_runs import LABELS, X, run, write_rows

import nnrt


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier(trained=True))
    write_rows(X, LABELS)
    np.save("x.npy", X)
    yield
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.fixture(params=["path", "model"])
def model(request):
    return "model.nntxt" if request.param == "path" else nnrt.load("model.nntxt")


def scores(path="model.nntxt"):
    parameters = nnrt.load(path).parameters
    return softmax(X @ parameters["W"] + parameters["b"])


def test_infer(model):
    result = nnrt.infer(model, "x.npy", top=1, labels=["a", "b", "c"], ctx="numpy")
    assert_close(result.outputs["y"], scores())
    assert [row.top[0]["name"] for row in result.results] == ["abc"[i] for i in scores().argmax(1)]


def test_evaluate(model):
    result = nnrt.evaluate(model, "data.csv", "out", ctx="numpy")
    assert result.rows == len(X) and Path("out/output_result.csv") in result.files
    assert result.outputs[0].accuracy == (scores().argmax(1) == LABELS).mean()


def test_train_gives_what_the_command_does_and_leaves_a_model_alone(model):
    finished, before = [], nnrt.infer(model, "x.npy").outputs["y"]

    class Watcher(nnrt.Observer):
        def finished(self, epoch):
            finished.append(epoch)

    result = nnrt.train(model, "called", epochs=3, ctx="numpy", observer=Watcher())
    run("train model.nntxt -o typed --epochs 3 --ctx numpy")
    assert [epoch.number for epoch in finished] == [1, 2, 3] and result.epochs == finished
    assert np.array_equal(scores(result.best), scores("typed/results.nnp"))
    assert np.array_equal(nnrt.infer(model, "x.npy").outputs["y"], before)


def test_an_interrupted_run_is_saved_and_raises():
    class Stopper(nnrt.Observer):
        def stepped(self, epoch, iteration, tally):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as stop:
        nnrt.train("model.nntxt", ctx="numpy", observer=Stopper())
    assert isinstance(stop.value, nnrt.Interrupted) and stop.value.result.latest.is_file()
    resumed = nnrt.train("model.nntxt", ctx="numpy", resume=True)
    whole = nnrt.train("model.nntxt", "whole", ctx="numpy")
    assert np.array_equal(scores(resumed.latest), scores(whole.latest))


def test_quantize(model):
    result = nnrt.quantize(model, "small.nnp", "data.csv", ctx="numpy")
    assert 0 < result.outputs[0].relative_error < 0.05
    assert_close(nnrt.infer("small.nnp", "x.npy").outputs["y"], scores(), 0.05)
    assert_close(nnrt.infer(model, "x.npy").outputs["y"], scores())


@pytest.mark.slow
def test_info_check_and_profile(model):
    (executor,) = nnrt.info(model, batch_size=7).executors
    assert (executor.inputs, executor.outputs) == ({"x": (7, 4)}, {"y": (7, 3)})
    assert executor.parameters == 15
    result = nnrt.check(model, ctx="cpu")
    assert result.forward.agrees and result.backward.agrees
    steps = nnrt.profile(model, ctx="cpu").steps
    assert {"dense", "out"} <= {origin.name for step in steps for origin in step.functions}


def test_export(model):
    assert nnrt.export(model, "model.onnx").inputs == {"x": ["batch", 4]}
    assert_close(nnrt.infer("model.onnx", "x.npy").outputs["y"], scores())
    judged = nnrt.evaluate(nnrt.load("model.onnx"), "data.csv", "out", ctx="numpy")
    assert judged.outputs[0].accuracy == (scores().argmax(1) == LABELS).mean()


def test_errors_name_arguments_and_the_command_line_names_flags():
    nnrt.train("model.nntxt", ctx="numpy")
    with pytest.raises(nnrt.NnrtError, match="`resume=True`") as refusal:
        nnrt.train("model.nntxt", ctx="numpy")
    assert "--" not in str(refusal.value)
    assert "--resume" in run("train model.nntxt --ctx numpy", status=1).stderr
    with pytest.raises(nnrt.ArgumentError, match="batch_size"):
        nnrt.infer("model.nntxt", batch_size=0)
    with pytest.raises(TypeError, match="batchsize"):
        nnrt.infer("model.nntxt", batchsize=1)


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        (nnrt.infer, ["x.npy"]),
        (nnrt.evaluate, ["data.csv", "out"]),
        (nnrt.quantize, ["small.nnp", "data.csv"]),
    ],
)
def test_a_network_that_keeps_state_leaves_a_model_alone(task, arguments):
    functions = [
        function("AddScalar", "b", "more", val=1),
        function("Assign", "b more", "stored"),
        function("Affine", "x W stored", "y", base_axis=1),
    ]
    counter = network(functions, {"x": (-1, 4)}, {"W": (4, 3), "b": (3,)})
    model = load(Path(), description(counter, values={"W": np.ones((4, 3)), "b": np.zeros(3)}))
    task(model, *arguments, ctx="numpy")
    assert not model.parameters["b"].any()


def test_errors_of_nnabla_cli_name_arguments_too():
    with pytest.raises(nnrt.NnrtError, match="`executor_index` counts from 0"):
        nnrt.nnabla_cli.dump(["model.nntxt"], executor_index=1)
    with pytest.raises(nnrt.NnrtError, match="`data_type` sets the type, and `batch_size`"):
        nnrt.nnabla_cli.infer("model.nntxt", [Path("data.csv")], ctx="numpy")
    Path("x.bin").write_bytes(bytes(16))
    Path("row_1.bin").touch()
    with pytest.raises(nnrt.NnrtError, match="choose another `prefix`"):
        nnrt.nnabla_cli.infer("model.nntxt", [Path("x.bin")], prefix="row", ctx="numpy")
    assert "--data_type sets" in run("infer -c model.nntxt data.csv", status=1).stderr


def test_export_refuses_weights_that_an_executor_made_up():
    model = load(Path(), classifier())
    with pytest.warns(nnrt.NnrtWarning):
        model.executor(ctx="numpy")
    with pytest.raises(nnrt.NnrtError, match="no trained weights"):
        nnrt.export(model, "out.nnp")
