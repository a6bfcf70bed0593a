"""Programs written for nnabla, with its `cuda` and `cudnn` contexts."""

import numpy as np
import pytest
from graphs import normal
from scenarios import scenario

import nnrt.nnabla as nn
from nnrt.nnabla import functions as F
from nnrt.nnabla import parametric_functions as PF
from nnrt.nnabla import solvers as S
from nnrt.nnabla.ext_utils import get_extension_context


@pytest.fixture(autouse=True)
def _own_parameters(gpu):
    with nn.parameter_scope("", {}):
        yield


@pytest.mark.parametrize("seed", [1, 22, 52])
def test_reads_and_writes_reach_the_device(seed):
    expected = scenario(nn, seed)
    with nn.context_scope(get_extension_context("cuda")):
        found = scenario(nn, seed)
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, 1e-3, 1e-4)


def test_a_step_takes_only_the_batch_from_the_host(gpu):
    with nn.context_scope(get_extension_context("cudnn", device_id="0")):
        x, solver = nn.Variable((4, 64)), S.Momentum(0.01)
        loss, losses = F.mean(PF.affine(F.relu(PF.affine(x, 64, name="a")), 2, name="b") ** 2), []
    solver.set_parameters(nn.get_parameters())
    for _ in range(5):
        gpu.clear()
        x.d = normal(4, 64)
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        losses.append(float(loss.d))
    assert (+gpu).keys() == {"graph launches", "pinned bytes in", "pinned bytes out"}
    assert gpu["pinned bytes in"] <= x.d.nbytes + 512 and gpu["pinned bytes out"] <= 128
    assert losses[-1] < losses[0]
