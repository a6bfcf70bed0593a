"""What the tests of training share."""

from pathlib import Path

import numpy as np
from click.testing import CliRunner
from descriptions import classifier, function, network
from graphs import normal
from nnrt_cli.main import main

import nnrt

X = normal(10, 4)
LABELS = X[:, :3].argmax(1)


def write_rows(x, labels):
    rows = (",".join(map(str, [*row, label])) for row, label in zip(x, labels, strict=True))
    Path("data.csv").write_text("\n".join(["x__0,x__1,x__2,x__3,y", *rows]))


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_same_bits(first, second):
    a, b = (nnrt.load(path).parameters for path in (first, second))
    assert {n: a[n].tobytes() for n in a} == {n: b[n].tobytes() for n in b}


def stateful(update_interval=1):
    """A classifier with every kind of state that a checkpoint must hold.

    It has shuffling, dropout, noise, moments, a schedule, running statistics in a parameter and
    in a buffer, and a monitor that writes them too.
    """
    message = classifier(solver="Adam", alpha=0.05, beta1=0.9, beta2=0.99, eps=1e-8)
    kinds = ("beta", "gamma", "mean", "var")
    statistics = {f"norm[0]/{kind}": (1, 4) for kind in kinds}
    settings = {"axes": [1], "decay_rate": 0.9, "eps": 1e-3}
    held = ["norm[0]/beta", "norm[0]/gamma", "centre", "spread"]
    functions = [
        function("BatchNormalization", ["in", *statistics], "a", batch_stat=True, **settings),
        function("BatchNormalization", ["a", *held], "b1", batch_stat=True, **settings),
        function("Add2", "b1 centre", "c"),
        function("Add2", "c noise", "d"),
        function("Dropout", "d", "e", p=0.25, seed=-1),
        function("Affine", "e W b", "dense", base_axis=1),
        function("SoftmaxCrossEntropy", "dense label", "loss", axis=1),
    ]
    inputs = {"in": (-1, 4), "label": (-1, 1), "noise": (-1, 4), "centre": (1, 4), "spread": (1, 4)}
    fit = network(functions, inputs, {"W": (4, 3), "b": (3,), **statistics}, "fit", 4)
    for variable in fit.variable:
        if variable.name in ("centre", "spread", "norm[0]/var", "norm[0]/gamma"):
            variable.initializer.type, variable.initializer.multiplier = "Constant", 1
    message.network[1].CopyFrom(fit)
    message.dataset[0].shuffle = True
    optimizer, monitor = message.optimizer[0], message.monitor[0]
    optimizer.update_interval, optimizer.solver.lr_decay = update_interval, 0.99
    for name in held[:2]:
        optimizer.parameter_variable.add(variable_name=name, learning_rate_multiplier=1)
    monitor.network_name, monitor.monitor_variable[0].variable_name = "fit", "loss"
    for job in (optimizer, monitor):
        job.generator_variable.add(variable_name="noise", type="Normal", multiplier=0.1)
    message.training_config.save_best = True
    return message


def rows_as_arrays():
    return {"x": X, "y": np.reshape(LABELS, (-1, 1))}
