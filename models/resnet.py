"""A small residual network."""

import digits

from nnrt.builder import Builder, Schedule, Solver, Variable, layers
from nnrt.builder import functions as F


def normalized_convolution(x: Variable, filters: int, kernel: int, stride: int = 1) -> Variable:
    y = layers.convolution(x, filters, kernel, stride=stride, padding=kernel // 2, bias=False)
    return layers.batch_norm(y)


def block(x: Variable, filters: int, stride: int) -> Variable:
    h = normalized_convolution(F.relu(normalized_convolution(x, filters, 3, stride)), filters, 3)
    return F.relu(h + (x if x.shape == h.shape else normalized_convolution(x, filters, 1, stride)))


def resnet(x: Variable) -> Variable:
    x = F.relu(normalized_convolution(x, 16, 3))
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        x = block(x, filters, stride)
    return layers.dense(F.global_average_pooling(x), 10)


def build() -> Builder:
    solver = Solver("Nesterov", 0.1, weight_decay=5e-4, schedule=Schedule.cosine(310))
    return digits.classifier(resnet, solver, epochs=5)


if __name__ == "__main__":
    digits.write_project(build(), "resnet")
