"""Convolution, batch normalization, average pooling and dropout."""

import digits

from nnrt.builder import Builder, Solver, Variable, layers
from nnrt.builder import functions as F


def network(x: Variable) -> Variable:
    for filters in (16, 32):
        x = layers.batch_norm(layers.convolution(x, filters, 3, bias=False))
        x = layers.average_pool(F.relu(x), 2)
    return layers.dense(layers.dropout(x, 0.3), 10)


def build() -> Builder:
    return digits.classifier(network, Solver("Adam", 2e-3), epochs=5)


if __name__ == "__main__":
    digits.write_project(build(), "batch_norm_cnn")
