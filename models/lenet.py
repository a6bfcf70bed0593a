"""LeNet: two convolutions and two dense layers."""

import digits

from nnrt.builder import Builder, Solver, Variable, layers
from nnrt.builder import functions as F


def lenet(x: Variable) -> Variable:
    for filters in (16, 32):
        x = F.relu(layers.max_pool(layers.convolution(x, filters, 5, padding="valid"), 2))
    return layers.dense(F.relu(layers.dense(x, 100)), 10)


def build() -> Builder:
    return digits.classifier(lenet, Solver("Adam", 2e-3), epochs=5)


if __name__ == "__main__":
    digits.write_project(build(), "lenet")
