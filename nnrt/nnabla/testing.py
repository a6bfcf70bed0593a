"""A comparison for tests."""

from typing import Any

import numpy as np

from nnrt.nnabla.errors import missing_names


def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: float = 1e-5,
    atol: float = 1e-6,
    equal_nan: bool = True,
    err_msg: str = "",
    verbose: bool = True,
) -> None:
    """NumPy's, with tolerances that suit float32."""
    np.testing.assert_allclose(actual, desired, rtol, atol, equal_nan, err_msg, verbose)


__getattr__ = missing_names(__name__)
