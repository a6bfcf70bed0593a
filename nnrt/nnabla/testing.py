"""A comparison for tests."""

from types import ModuleType
from typing import Any

import numpy as np

from nnrt.nnabla.errors import missing_names

# It watches nnabla's management of memory. Importing it works, so that tests beside its users run.
clear_called_flag_recorder = ModuleType("clear_called_flag_recorder")
vars(clear_called_flag_recorder)["__getattr__"] = missing_names("nnabla.testing's recorder")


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
