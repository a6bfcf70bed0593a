"""A convolutional autoencoder. Its executor also gives the 16 numbers of the code."""

import digits

from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F


def build() -> Builder:
    x = h = data("x", digits.SHAPE)
    for filters in (16, 32):
        h = F.relu(layers.convolution(h, filters, 4, stride=2))
    code = layers.dense(h, 16)
    h = F.relu(layers.dense(code, 32 * 7 * 7)).reshape(-1, 32, 7, 7)
    h = F.relu(layers.transposed_convolution(h, 16, 4, stride=2))
    logits = layers.transposed_convolution(h, 1, 4, stride=2)
    copy = F.sigmoid(logits)

    builder = digits.project(epochs=10)
    builder.optimizer(F.binary_cross_entropy(copy, x), Solver("Adam", 2e-3), dataset="train")
    builder.monitor("valid_error", F.squared_error(copy, x), dataset="test")
    builder.executor({"x'": copy, "code": code})
    return builder


if __name__ == "__main__":
    digits.write_project(build(), "autoencoder")
