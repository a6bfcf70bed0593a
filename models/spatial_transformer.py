"""LeNet behind a spatial transformer, which learns to straighten each digit."""

import digits
from lenet import lenet

from nnrt.builder import Builder, Solver, Variable, layers
from nnrt.builder import functions as F


def network(x: Variable) -> Variable:
    glance = F.relu(layers.max_pool(layers.convolution(x, 8, 7, stride=2, padding="valid"), 2))
    straightened = layers.spatial_transformer(x, F.relu(layers.dense(glance, 32)))
    return lenet(straightened.named("straightened"))


def build() -> Builder:
    return digits.classifier(network, Solver("Adam", 1e-3), epochs=5)


if __name__ == "__main__":
    digits.write_project(build(), "spatial_transformer")
