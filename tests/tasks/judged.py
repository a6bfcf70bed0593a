"""Models whose output is chosen by their input, and datasets for them."""

from pathlib import Path

import numpy as np
from PIL import Image

import nnrt
from nnrt.builder import Builder, Solver, data, parameter
from nnrt.builder import functions as F


def given(*shape, name="x"):
    return data(name, (-1, *shape))


def learned(x):
    """`x` itself, by way of a parameter."""
    return F.prelu(x, parameter("slope", (1,), [1]))


def model_of(outputs, loss=None, batch_size=7):
    builder = Builder(batch_size)
    if loss is not None:
        builder.optimizer(loss, Solver("Sgd", 0.1))
    builder.executor(outputs if isinstance(outputs, dict) else {"y'": outputs})
    return builder.model()


def write_data(columns):
    """Each heading has an array of rows. Numbers go in the CSV, and other samples in files."""
    headings, cells = [], []
    for heading, rows in columns.items():
        rows, (name, colon, title) = np.asarray(rows), heading.partition(":")
        if rows.ndim == 2:
            headings += [f"{name}__{i}{colon}{title}" for i in range(rows.shape[1])]
            cells += list(rows.T)
        else:
            headings.append(heading)
            cells.append([_saved(f"{name}{i}", x) if x.ndim else x for i, x in enumerate(rows)])
    lines = [headings, *zip(*cells, strict=True)]
    Path("data.csv").write_text("".join(",".join(map(str, x)) + "\n" for x in lines), "utf-8")


def _saved(stem, sample):
    if sample.dtype == np.uint8:
        Image.fromarray(sample).save(name := f"{stem}.png")
    elif sample.ndim == 2:
        np.savetxt(name := f"{stem}.csv", sample, delimiter=",")
    else:
        np.save(name := f"{stem}.npy", sample)
    return name


def evaluated(model, columns, **options):
    write_data(columns)
    return nnrt.evaluate(model, "data.csv", "out", ctx="numpy", **options)


def judged(model, columns, **options):
    (judgement,) = evaluated(model, columns, **options).judgements
    return judgement
