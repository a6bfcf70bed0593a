"""Run under mpiexec, by the tests of communicators."""

import sys

import numpy as np

import nnrt.nnabla as nn
from nnrt.nnabla import functions as F
from nnrt.nnabla.utils.communicator_util import create_communicator, single_or_rankzero

comm = create_communicator()
rank = comm.rank
assert (comm.size, comm.local_rank, single_or_rankzero()) == (2, rank, rank == 0)
if "fail" in sys.argv:
    assert rank == 0, "the second gives up"
    comm.barrier()


def array(*numbers):
    return nn.NdArray.from_numpy_array(np.float32(numbers))


def check_collectives():
    comm.all_reduce([a := array(rank, 2), b := array(rank + 4)], division=True)
    assert (a.data.tolist(), b.data.tolist()) == ([0.5, 2], [4.5])
    comm.reduce(a := array(rank + 1), dst=1)
    assert a.data == [1, 3][rank]
    comm.bcast([a := array([np.nan, 7][rank])], src=1)
    assert a.data == 7
    comm.all_gather(array(rank, 5), parts := [nn.NdArray(2), nn.NdArray(2)])
    assert [x.data.tolist() for x in parts] == [[0, 5], [1, 5]]
    comm.reduce_scatter([array(rank + 1), array(10)], a := nn.NdArray(1), division=True)
    assert a.data == [1.5, 10][rank]
    comm.bcast(a := array(rank), src=0, group=comm.new_group(("backwards", [1, 0])))
    assert a.data == 1
    comm.new_group(("first", [0]))
    assert comm.list_groups() == {"world": [0, 1], "backwards": [1, 0], "first": [0]}


def check_gradients():
    shared, own, unused = (nn.Variable((1,), need_grad=True) for _ in range(3))
    loss = shared * (rank + 1) + own * 4 if rank else shared * 1
    gradients = [x.grad for x in (shared, own, unused)]
    for _ in range(3):
        loss.forward()
        for gradient in gradients:
            gradient.zero()
        loss.backward(communicator_callbacks=comm.all_reduce_callback(gradients, 2, scale_grad=2))
        assert [x.zeroing for x in gradients] == [False, False, True]
        assert (shared.g, own.g) == (6, 8)


def normalized(function, rows, *more):
    random = np.random.default_rng(0)
    values, weights = random.standard_normal((2, 6, 3, 2), np.float32)
    x = nn.Variable.from_numpy_array(values[rows], need_grad=True)
    beta, gamma, mean, variance = (
        nn.Variable.from_numpy_array(random.random((1, 3, 1), np.float32), need_grad=n < 2)
        for n in range(4)
    )
    y = function(x, beta, gamma, mean, variance, *more)
    for _ in range(2):
        y.forward()
        y.backward(weights[rows])
    if more:
        comm.all_reduce([beta.grad, gamma.grad])
    return (y.d, x.g), (beta.g, gamma.g, mean.d, variance.d)


def check_batch_normalization():
    own = slice(3 * rank, 3 * rank + 3)
    rows, rest = normalized(F.batch_normalization, slice(None))
    found = normalized(F.sync_batch_normalization, own, comm)
    for actual, expected in zip(sum(found, ()), [*(x[own] for x in rows), *rest], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


check_collectives()
check_gradients()
check_batch_normalization()
comm.barrier()
print(f"process {rank} agrees")
