"""The numbers by which files name NumPy's types."""

import numpy as np

from nnrt.nnabla.errors import missing_names

np_dtpye_to_int = {np.dtype(code).type: np.dtype(code).num for code in "?bBhHiIlLqQefdg"}  # sic

__getattr__ = missing_names(__name__)
