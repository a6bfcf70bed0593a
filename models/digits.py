"""What the examples share: the MNIST sample, as arrays and as a dataset of PNG files."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nnrt.builder import Builder, Solver, Variable, data
from nnrt.builder import functions as F

SHAPE = (-1, 1, 28, 28)
BATCH_SIZE = 64


def load(split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The images and labels of "train" or "test"."""
    with np.load(Path(__file__).parent / "mnist" / f"mnist_{split}.npz") as arrays:
        return arrays["x"], arrays["y"]


def project(epochs: int) -> Builder:
    """A builder with the datasets "train" and "test", for `epochs` passes over the first."""
    builder = Builder(BATCH_SIZE)
    builder.dataset("train", "mnist/train.csv", shuffle=True)
    builder.dataset("test", "mnist/test.csv")
    builder.training(epochs, len(load("train")[0]) // BATCH_SIZE)
    return builder


def classifier(network: Callable[[Variable], Variable], solver: Solver, epochs: int) -> Builder:
    """`network` turns images into a score for each digit."""
    scores, label = network(data("x", SHAPE)), data("y", (-1, 1))
    builder = project(epochs)
    builder.optimizer(F.softmax_cross_entropy(scores, label), solver, dataset="train")
    builder.monitor("valid_error", F.top_n_error(scores, label), dataset="test")
    builder.executor({"y'": F.softmax(scores)})
    return builder


def write_dataset(folder: Path) -> None:
    """Each file's name ends in its digit."""
    for split in ("train", "test"):
        (pictures := folder / "mnist" / split).mkdir(parents=True, exist_ok=True)
        rows = ["x:image,y:label"]
        for index, (pixels, (digit,)) in enumerate(zip(*load(split), strict=True)):
            name = f"{index:04d}_is_{digit}.png"
            Image.fromarray(pixels[0]).save(pictures / name)
            rows.append(f"./{split}/{name},{digit}")
        pictures.with_suffix(".csv").write_text("\n".join(rows) + "\n", encoding="utf-8")


def chosen_folder() -> Path:
    parser = argparse.ArgumentParser(description="Write the example and its data.")
    parser.add_argument("folder", type=Path, help="created if it is missing")
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_project(builder: Builder, name: str) -> None:
    """Save the model and the dataset in the folder that the command line names."""
    write_dataset(folder := chosen_folder())
    builder.save(folder / f"{name}.nnp")
    print(f"Wrote {folder / name}.nnp, ready for `nnrt train`")
