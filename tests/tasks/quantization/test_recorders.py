"""Ranges, and the levels that cover them."""

import numpy as np
import pytest

from nnrt import NnrtError
from nnrt.tasks.quantization.recorders import SYMMETRIC, UNSIGNED, Range, record

BATCHES = [{"x": np.array(ends)} for ends in ([-4.0, 1.0], [2.0, 3.0])]


@pytest.mark.parametrize(
    ("recorder", "expected"),
    [
        ("abs-max", (-4, 4)),
        ("min-max", (-4, 3)),
        ("moving-average", (0.99 * -4 / 1.99, (0.99 * 1 + 3) / 1.99)),
    ],
)
def test_ranges(recorder, expected):
    assert record(BATCHES, recorder)["x"] == pytest.approx(expected)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_variable_that_is_not_finite_is_named(value):
    with pytest.raises(NnrtError, match="'x' has no range"):
        record([*BATCHES, {"x": np.array([1, value])}], "min-max")


def test_grids():
    assert UNSIGNED.over(Range(-1, 4.1)) == pytest.approx((0.02, 50))
    assert SYMMETRIC.over(Range(-2.54, 2.54)) == pytest.approx((0.02, 0))
    assert UNSIGNED.over(Range(0, 0)).scale > 0
