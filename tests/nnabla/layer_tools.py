"""What the tests of layers, modules and graph converters share."""

import numpy as np
import pytest

import nnrt.nnabla as nn


@pytest.fixture(autouse=True)
def own_table():
    nn.seed(313)
    with nn.parameter_scope("", {}):
        yield


def normal(*shape, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
    return nn.Variable.from_numpy_array(values)


def value(y):
    y.forward()
    return y.d.copy()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def table():
    return nn.get_parameters(grad_only=False)


def kinds(y):
    found = []
    y.visit(lambda function: found.append(function.name))
    return found
