"""A network whose depth Python decides in each step, written with nnabla's interface.

Its one residual block is applied until the network is sure of the batch. Each depth gives another
graph, which is compiled once it recurs.
"""

import argparse
from pathlib import Path

import digits
import numpy as np

import nnrt.nnabla as nn
import nnrt.nnabla.functions as F
import nnrt.nnabla.parametric_functions as PF
import nnrt.nnabla.solvers as S

MOST_TURNS, SURE = 4, 0.9


def scores_of(images: np.ndarray) -> tuple[nn.Variable, int]:
    """The scores, and how many turns they took."""
    x = nn.Variable.from_numpy_array(images) / 255
    h = F.relu(F.max_pooling(PF.convolution(x, 16, (5, 5), name="features"), (2, 2)))
    for turn in range(1, MOST_TURNS + 1):
        h = h + F.relu(PF.convolution(h, 16, (3, 3), pad=(1, 1), name="block")) * 0.5
        scores = PF.affine(h, 10, name="scores")
        if turn == MOST_TURNS or F.mean(F.max(F.softmax(scores), axis=1)).d > SURE:
            break
    return scores, turn


def train(steps: int) -> float:
    """Returns the accuracy on the test digits."""
    (images, labels), random = digits.load("train"), np.random.default_rng(0)
    solver = S.Adam(0.002)
    with nn.auto_forward():
        for step in range(steps):
            rows = random.integers(len(images), size=digits.BATCH_SIZE)
            scores, turns = scores_of(images[rows])
            target = nn.Variable.from_numpy_array(labels[rows])
            loss = F.mean(F.softmax_cross_entropy(scores, target))
            solver.set_parameters(nn.get_parameters(), reset=False, retain_state=True)
            solver.zero_grad()
            loss.backward(clear_buffer=True)
            solver.update()
            if step % 50 == 0:
                print(f"step {step}: loss {loss.d:.3f} after {turns} turns")
        images, labels = digits.load("test")
        return float(np.mean(scores_of(images)[0].d.argmax(1) == labels.ravel()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the parameters")
    folder = parser.parse_args().folder
    print(f"test accuracy {train(steps=400):.1%}")
    folder.mkdir(parents=True, exist_ok=True)
    nn.save_parameters(folder / "define_by_run.h5")
