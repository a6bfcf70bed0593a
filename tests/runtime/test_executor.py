"""`Model` and `Executor`, as programs use them."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network, softmax
from graphs import assert_close, normal

import nnrt


@pytest.fixture
def model(tmp_path):
    return load(tmp_path, classifier(trained=True))


def expected(model, x):
    return softmax(x @ model.parameters["W"] + model.parameters["b"])


def test_any_number_of_rows_and_results_belong_to_the_caller(model, ctx):
    executor = model.executor(ctx=ctx)
    assert (executor.inputs, executor.outputs, executor.ctx) == ({"x": (4, 4)}, {"y": (4, 3)}, ctx)
    inputs = [normal(4, 4), normal(4, 4, seed=1).T, normal(1, 4), np.arange(28).reshape(7, 4)]
    results = [executor.forward({"x": x})["y"] for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, expected(model, x))


def test_every_batch_size_sees_an_assigned_parameter(model, ctx):
    executor = model.executor(ctx=ctx)
    for seed in range(2):
        model.parameters["W"] = normal(4, 3, seed=seed)
        for x in (normal(2, 4), normal(3, 4)):
            assert_close(executor.forward({"x": x})["y"], expected(model, x))
    with pytest.raises(nnrt.NnrtError, match=r"'W': expected shape \(4, 3\), found \(3,\)"):
        model.parameters["W"] = np.zeros(3)


def test_backward_follows_this_threads_forward(model, ctx):
    executor = model.executor(network="fit", ctx=ctx, wrt=["in", "b"])
    x, labels = normal(2, 4), np.array([[2], [0]])
    slope = expected(model, x) - np.eye(3)[labels[:, 0]]
    executor.forward({"in": x, "label": labels})
    x[...] = 0
    other = threading.Thread(
        target=executor.forward, args=[{"in": normal(5, 4), "label": np.ones((5, 1))}]
    )
    other.start()
    other.join()
    found = executor.backward({"loss": np.ones((2, 1))})
    assert_close(found["in"], slope @ model.parameters["W"].T)
    assert_close(found["b"], slope.sum(0))
    assert not executor.backward({})["b"].any()


def test_draws_follow_the_seed_and_backward_reuses_them(tmp_path):
    model = load(
        tmp_path,
        description(network([function("Dropout", "x", "y", p=0.5, seed=-1)], {"x": (200,)})),
    )
    ones, runs = {"x": np.ones(200)}, []
    for ctx, seed in (("cpu", 1), ("numpy", 1), ("cpu", 2)):
        executor = model.executor(ctx=ctx, seed=seed, wrt=["x"])
        runs.append([executor.forward(ones)["y"].tolist() for _ in range(2)])
        assert executor.backward({"y": np.ones(200)})["x"].tolist() == runs[-1][1]
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]


def test_batch_statistics_update_the_running_ones(tmp_path, ctx):
    call = function(
        "BatchNormalization",
        "x m v",
        "y",
        axes=[1],
        decay_rate=0.75,
        batch_stat=True,
        no_bias=True,
        no_scale=True,
    )
    net = network([call], {"x": (-1, 2)}, {"m": (1, 2), "v": (1, 2)})
    model = load(tmp_path, description(net, values={"m": [[1, 1]], "v": [[2, 2]]}))
    model.executor(ctx=ctx).forward({"x": (x := normal(6, 2))})
    assert_close(model.parameters["m"], [0.75 + 0.25 * x.mean(0)])
    assert_close(model.parameters["v"], [1.5 + 0.25 * x.var(0, ddof=1)])


@pytest.mark.parametrize(("how", "value"), [("mean", 1), ("std", 1), ("last", None)])
def test_several_evaluations(tmp_path, how, value):
    message = description(network([function("Dropout", "x", "y", p=0.5)], {"x": (20,)}))
    message.executor.add(
        network_name="net",
        num_evaluations=400,
        repeat_evaluation_type=how,
        generator_variable=[{"variable_name": "x", "type": "Constant", "multiplier": 1}],
        output_variable=[{"variable_name": "y"}],
    )
    y = load(tmp_path, message).executor(seed=0).forward({})["y"]
    assert set(y) == {0, 2} if value is None else np.abs(y - value).max() < 0.2


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": np.zeros((2, 5))}, r"input 'x': expected shape \(2, 4\), found \(2, 5\)"),
        ({"x": np.zeros(4)}, r"found \(4,\)"),
        ({"x": np.zeros((0, 4))}, "is empty"),
        ({"x": [["a"] * 4]}, "real numbers"),
        ({"z": np.zeros((2, 4))}, "expected the inputs 'x', found 'z'"),
        ({"x": np.zeros((2, 4)), "z": 1}, "no input 'z'"),
    ],
)
def test_bad_inputs(model, inputs, message):
    with pytest.raises(nnrt.NnrtError, match=f"model.nntxt: .*{message}"):
        model.executor(ctx="numpy").forward(inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "other"}, "no executor called 'other'; the model has 'runtime'"),
        ({"ctx": "tpu"}, "context 'tpu' is not available"),
        ({"wrt": ["V"]}, "has no variable 'V'"),
        ({"batch_size": 0}, "batch size must be at least 1"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_bad_options(model, options, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        model.executor(**options)


def test_backward_needs_a_forward(model):
    with pytest.raises(nnrt.NnrtError, match="must follow forward"):
        model.executor(wrt=["x"]).backward({})


def test_weights_are_never_made_up_in_silence(tmp_path):
    model = load(tmp_path, classifier())
    for _ in range(2):
        with pytest.warns(nnrt.NnrtWarning, match="random initial values of 'W', 'b'"):
            model.executor()
    message = classifier(trained=True)
    message.parameter[1].variable_name = "bias"
    with pytest.raises(nnrt.NnrtError, match="not stored: 'b'"):
        load(tmp_path, message).executor()
    message.parameter[0].shape.dim[:] = [3, 4]
    with pytest.raises(
        nnrt.NnrtError, match=r"'W': the network expects shape \(4, 3\), found \(3, 4\)"
    ):
        load(tmp_path, message).executor()


def test_a_model_too_large_for_the_machine_is_refused(tmp_path, ctx):
    stretch = function("Broadcast", "x", "wide", shape=(2**19, 2**20))
    model = load(
        tmp_path, description(network([stretch, function("Exp", "wide", "y")], {"x": (1, 1)}))
    )
    with pytest.raises(nnrt.NnrtError, match=r"function '(wide|y)'.*GiB of memory"):
        model.executor(ctx=ctx).forward({"x": [[0]]})


def test_importing_is_lazy():
    script = "import sys, nnrt_cli.main; assert not {'numpy', 'llvmlite'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(nnrt, name) for name in nnrt.__all__)
