"""What the tests of `nnrt.dataset` share."""

import csv
from pathlib import Path

import numpy as np

import nnrt
from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F


def write_table(path, **columns):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read_table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def both_sides(folder="data"):
    return read_table(f"{folder}/train.csv"), read_table(f"{folder}/valid.csv")


def dense_model(shape, outputs, ending=lambda y: y, loss=None, path="model.nnp", name="y'"):
    """One linear layer. With a `loss`, the file has its own optimizer, which uses plain SGD."""
    builder, y = Builder(16), ending(layers.dense(F.identity(data("x", (-1, *shape))), outputs))
    builder.executor({name: y})
    if loss:
        error = loss(y, data("y", (-1, outputs)))
        builder.dataset("Training", "none.csv", shuffle=True)
        builder.dataset("Validation", "none.csv")
        builder.training(epochs=5, steps_per_epoch=10)
        builder.optimizer(error, Solver("Sgd", 0.1), dataset="Training")
        builder.monitor("valid_error", error, dataset="Validation")
    builder.save(path)
    return path


def train(model="model.nnp", out="run", folder="data", **options):
    """Returns the trained model's path, and the lines that describe the set-up."""
    observer, lines = nnrt.Observer(), []
    observer.note = lines.append
    files = {} if "datasets" in options else {"data": "train.csv", "valid": "valid.csv"}
    files = {option: f"{folder}/{name}" for option, name in files.items()}
    result = nnrt.train(model, out, ctx="numpy", observer=observer, **files | options)
    return result.best, "\n".join(lines)


def predicted(model, *files, **options):
    (outputs,) = nnrt.infer(model, *files, ctx="numpy", **options).outputs.values()
    return np.asarray(outputs)
