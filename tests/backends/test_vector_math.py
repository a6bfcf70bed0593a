"""The cpu context's own rounding, power and error function, against float64."""

import numpy as np
import pytest
from graphs import run_guarded
from test_cpu_kernels import targets

from nnrt.backends.cpu.generation import has_kernel
from nnrt.compiler.program import Computation
from nnrt.graph import elementwise as ops
from nnrt.graph.core import placeholder

pytestmark = pytest.mark.parametrize("target", targets(), ids=lambda target: str(target.lanes))

MAGNITUDES = np.concatenate(
    [
        np.geomspace(1e-44, 3e38, 20_000),
        np.linspace(0, 5, 20_000),
        np.arange(0, 50, 0.5),
        [0.49999997, 2**22 + 0.5, 2**23 + 1, np.inf, np.nan],
    ]
)
WHOLE_RANGE = np.concatenate([MAGNITUDES, -MAGNITUDES]).astype(np.float32)


def native(build, *arrays, target):
    inputs = [placeholder(array.shape) for array in arrays]
    y = build(*inputs)
    assert has_kernel(y.node)
    return run_guarded(Computation(inputs, [y]), list(arrays), target=target)[0]


def assert_accurate(name, *arrays, target, rtol):
    arrays = [np.asarray(array, np.float32) for array in arrays]
    got = native(getattr(ops, name), *arrays, target=target)
    with np.errstate(all="ignore"):
        wide = ops.RULES[name].evaluate(*(array.astype(np.float64) for array in arrays))
        expected = wide.astype(np.float32)
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=3e-45)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize(("name", "rtol"), [("floor", 0), ("ceil", 0), ("rint", 0), ("erf", 3e-7)])
def test_one_operand_over_the_whole_range(name, rtol, target):
    assert_accurate(name, WHOLE_RANGE, target=target, rtol=rtol)


def test_halves_round_away_from_zero_exactly(target):
    wide = WHOLE_RANGE.astype(np.float64)
    got = native(ops.round_half_away, WHOLE_RANGE, target=target)
    np.testing.assert_array_equal(got, np.trunc(wide + np.copysign(0.5, wide)))


def test_power_over_the_whole_range_of_bases_and_results(target):
    rng = np.random.default_rng(0)
    bases = np.concatenate([np.geomspace(1e-44, 3e38, 50_000), rng.uniform(0.5, 2, 50_000)])
    exponents = rng.uniform(-110, 95, bases.size) / np.log(bases)
    assert_accurate("power", bases, exponents, target=target, rtol=8e-7)


def test_power_of_signs_zeros_and_infinities(target):
    sizes = np.array([0, 1e-44, 0.5, 1, 1.5, 2, 3, 2**24 - 1, 2**24, 3e38, np.inf, np.nan])
    numbers = np.concatenate([sizes, -sizes])
    bases, exponents = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    assert_accurate("power", bases, exponents, target=target, rtol=8e-7)
