"""Where programs also look for the normalizations."""

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.functions.normalization import *  # noqa: F403

__getattr__ = missing_names(__name__)
