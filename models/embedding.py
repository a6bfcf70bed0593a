"""An embedding that is learnt through a margin softmax, as for face recognition."""

import digits

from nnrt.builder import Builder, Schedule, Solver, Variable, data, layers
from nnrt.builder import functions as F

CLASSES, FEATURES = 10, 32


def embed(x: Variable) -> Variable:
    for filters in (16, 32):
        x = layers.max_pool(F.relu(layers.batch_norm(layers.convolution(x, filters, 3))), 2)
    return layers.batch_norm(layers.dense(x, FEATURES, bias=False))


def build() -> Builder:
    features, label = embed(data("x", digits.SHAPE)), data("y", (-1, 1))
    scores = layers.margin_softmax(features, label, CLASSES, scale=16, name="classes")
    solver = Solver("Momentum", 0.05, weight_decay=5e-4, schedule=Schedule.cosine(310))
    builder = digits.project(epochs=5)
    builder.optimizer(F.softmax_cross_entropy(scores, label), solver, dataset="train")
    builder.monitor("valid_error", F.top_n_error(scores, label), dataset="test")
    builder.executor({"embedding": F.norm_normalization(features, axes=(1,))})
    return builder


if __name__ == "__main__":
    digits.write_project(build(), "embedding")
