"""A DCGAN: two optimizers take turns. It trains, then writes the model and a sheet of samples."""

from pathlib import Path

import digits
import numpy as np
from PIL import Image

from nnrt.builder import Builder, Initializer, Solver, Variable, data, layers, noise
from nnrt.builder import functions as F

INIT = Initializer.normal(0.02)


def generator() -> Variable:
    h = layers.dense(noise((-1, 64)), 64 * 7 * 7, bias=False, init=INIT, name="generator/dense")
    h = F.relu(layers.batch_norm(h.reshape(-1, 64, 7, 7), name="generator/norm1"))
    h = layers.transposed_convolution(h, 32, 4, stride=2, init=INIT, name="generator/up1")
    h = F.relu(layers.batch_norm(h, name="generator/norm2"))
    return F.sigmoid(
        layers.transposed_convolution(h, 1, 4, stride=2, init=INIT, name="generator/up2")
    )


def critic(x: Variable) -> Variable:
    """Its layers have names, so every call shares their parameters."""
    for index, filters in enumerate((32, 64)):
        x = layers.convolution(x, filters, 4, stride=2, init=INIT, name=f"critic/down{index}")
        x = F.leaky_relu(x, alpha=0.2)
    return layers.dense(x, 1, name="critic/score")


def build() -> Builder:
    fake = generator()
    real_score, fake_score = critic(data("x", digits.SHAPE)), critic(fake)
    solver = Solver("Adam", 1e-3, beta1=0.5)
    builder = digits.project(epochs=20)
    losses = [F.softplus(-real_score), F.softplus(fake_score)]
    builder.optimizer(losses, solver, name="critic", train="critic/*", dataset="train")
    builder.optimizer(
        F.softplus(-fake_score), solver, name="generator", train="generator/*", dataset="train"
    )
    builder.executor({"sample": fake})
    return builder


def train_and_sample(builder: Builder, path: Path, steps: int = 1500) -> None:
    """Writes the trained model to `path`, and 64 samples beside it as a PNG."""
    model, images = builder.model(), digits.load("train")[0] / np.float32(255)
    trainer, random = model.trainer(seed=0), np.random.default_rng(0)
    for _ in range(steps):
        trainer.step({"x": random.choice(images, digits.BATCH_SIZE)})
    model.save(path)
    samples = model.executor(seed=0, batch_size=64).forward({})["sample"]
    sheet = samples.reshape(8, 8, 28, 28).swapaxes(1, 2).reshape(8 * 28, 8 * 28)
    Image.fromarray(np.rint(255 * sheet).astype(np.uint8)).save(path.with_suffix(".png"))
    print(f"Wrote {path} and {path.with_suffix('.png')}")


if __name__ == "__main__":
    train_and_sample(build(), digits.chosen_folder() / "dcgan.nnp")
