"""The numbers written out here are those that nnabla 1.39 gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnrt.nnabla import initializer as I
from nnrt.nnabla import random


@pytest.mark.parametrize(
    ("kind", "numbers"),
    [
        (I.NormalInitializer, [1.6243454, -0.6117564, -0.5281718, -1.0729686]),
        (I.UniformInitializer, [-0.16595599, 0.44064897, -0.99977124, -0.39533487]),
        (I.UniformIntInitializer, [5, 8, 9, 5]),
        (I.OrthogonalInitializer, [-0.9922349, 0.12437831, 0.12437831, 0.9922349]),
    ],
)
def test_numbers_come_from_the_generator_at_the_time_of_making(monkeypatch, kind, numbers):
    monkeypatch.setattr(random, "prng", np.random.RandomState(1))
    initializers = kind(), kind(rng=np.random.RandomState(1))
    monkeypatch.undo()
    for initializer in initializers:
        assert_allclose(initializer((2, 2)).ravel(), numbers, rtol=1e-6)


def test_initializers_that_draw_nothing():
    assert I.RangeInitializer(1, 2)((2, 3)).tolist() == [[1, 3, 5]] * 2
    assert I.ConstantInitializer(np.array([1, 2]))((2, 2)).tolist() == [[1, 2]] * 2
    assert I.ConstantInitializer(0.1)(()) == np.float32(0.1)


@pytest.mark.parametrize(("dim", "norms"), [(0, [3, 32**0.5]), (1, [5, 4]), (-1, [5, 4])])
def test_the_scale_of_weight_normalization_is_the_norm(dim, norms):
    class Weights:
        d = np.array([[3, 0], [4, 4]])

        def get_unlinked_variable(self):
            return self

    assert_allclose(I.WeightNormalizationScaleInitializer(Weights(), dim)((2,)), norms, rtol=1e-6)


def test_spreads_follow_the_fans():
    assert I.calc_uniform_lim_glorot(3, 5, (3, 3)) == (-0.28867513459481287, 0.28867513459481287)
    assert I.calc_normal_std_glorot(3, 5) == 0.5
    assert I.calc_normal_std_he_forward(3, 5, (2,)) == 0.5773502691896257
    assert I.calc_normal_std_he_backward(3, 5) == 0.6324555320336759
