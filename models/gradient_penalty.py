"""A Wasserstein GAN. Its critic's loss holds a gradient, which is trained through."""

import digits
from dcgan import critic, generator, train_and_sample

from nnrt.builder import Builder, Solver, data, grad, noise
from nnrt.builder import functions as F


def build() -> Builder:
    real, fake = data("x", digits.SHAPE), generator()
    share = (noise((-1, 1, 1, 1), "uniform") + 1) / 2
    between = share * real + (1 - share) * F.unlink(fake)
    (slope,) = grad(critic(between), [between])
    penalty = ((F.sum(slope * slope, axes=(1, 2, 3)) + 1e-12) ** 0.5 - 1) ** 2

    solver = Solver("Adam", 1e-3, beta1=0.5, beta2=0.9)
    builder = digits.project(epochs=20)
    losses = [critic(fake) - critic(real), 10 * penalty]
    builder.optimizer(losses, solver, name="critic", train="critic/*", dataset="train")
    builder.optimizer(-critic(fake), solver, name="generator", train="generator/*", dataset="train")
    builder.executor({"sample": fake})
    return builder


if __name__ == "__main__":
    train_and_sample(build(), digits.chosen_folder() / "gradient_penalty.nnp")
