"""Small projects, and real runs of mpiexec."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnrt
from nnrt.builder import Builder, Schedule, Solver, data, layers, noise, parameter
from nnrt.builder import functions as F
from nnrt.builder.variables import call

# MPICH's launcher for one machine, which listens on no port.
MPIEXEC = Path(sys.executable).with_name("mpiexec.gforker")
NNRT = [sys.executable, "-m", "nnrt"]
ROWS, BATCH, CLASSES, IMAGE = 15, 2, 11, (2, 13, 9)

needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs the mpich package")


def start(*arguments, **variables):
    return subprocess.Popen(
        [MPIEXEC, *map(str, arguments)],
        env=os.environ | {"UCX_TLS": "self,sm", "OPENBLAS_NUM_THREADS": "1"} | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(job, seconds=180):
    try:
        return job.communicate(timeout=seconds)[0]
    finally:
        job.terminate()


def run_together(count, *lines):
    job = start(
        "-n", count, sys.executable, Path(__file__).with_name("several_commands.py"), *lines
    )
    output = finish(job)
    assert job.returncode == 0, output
    return output


def write_data():
    random, lines = np.random.default_rng(0), ["x,y"]
    for row in range(ROWS):
        np.save(f"{row}.npy", random.standard_normal(IMAGE, np.float32))
        lines.append(f"{row}.npy,{random.integers(CLASSES)}")
    Path("data.csv").write_text("\n".join(lines))


def features(x, norm, dropout=lambda x: x):
    x = F.tanh(norm(layers.convolution(x, 4, 3, dilation=2, bias=False, name="first")))
    x = layers.max_pool(dropout(x), 2)
    return F.tanh(layers.dense(layers.convolution(x, 3, 3, stride=2), 6, name="hidden"))


def synchronized(x, decay=0.9, always=False):
    shape, make = (1, x.shape[1], 1, 1), parameter
    learnt = [make(name, shape, start) for name, start in (("beta", 0), ("gamma", 1))]
    running = [make(name, shape, start, trainable=False) for name, start in (("m", 0), ("v", 1))]
    made = call("SyncBatchNormalization", [x, *learnt, *running], {"decay_rate": decay})
    made.at_inference = {"batch_stat": always}
    return made.outputs[0]


def plain(x, label):
    x = features(x + noise(x.shape, scale=0.1), layers.batch_norm, layers.dropout)
    scores = layers.dense(x, CLASSES, name="last")
    return scores, F.softmax_cross_entropy(scores, label)


def in_two_steps(x, label):
    scores = F.softmax(layers.dense(features(x, synchronized), CLASSES, name="last"))
    return scores, F.mean(F.categorical_cross_entropy(scores, label))


def with_margin(x, label):
    scores = layers.margin_softmax(features(x, layers.instance_norm), label, CLASSES, scale=4)
    return scores, F.softmax_cross_entropy(scores, label)


def project(network, solver="Momentum", steps=13, batches=1, decays=True, shuffle=True, **settings):
    """With `batches`, it is for one process that is to do what as many do together."""
    scores, loss = network(data("x", (-1, *IMAGE)), label := data("y", (-1, 1)))
    builder = Builder(BATCH * batches)
    builder.dataset("rows", "data.csv", shuffle=shuffle)
    builder.training(2, steps // batches)
    schedule = Schedule.cosine(3 * steps // batches) if decays else None
    rule = Solver(solver, 0.03, weight_decay=0.01, schedule=schedule)
    builder.optimizer(loss, rule, dataset="rows", **settings)
    builder.monitor("valid_error", F.top_n_error(scores, label, n=4), dataset="rows")
    builder.executor({"scores": scores})
    return builder


def assert_close(first, second):
    a, b = (nnrt.load(path).parameters for path in (first, second))
    assert list(a) == list(b)
    for name in a:
        np.testing.assert_allclose(a[name], b[name], rtol=0, atol=1e-4, err_msg=f"{first} {name}")
