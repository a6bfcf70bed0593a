"""Where programs also look for `Variable`."""

from nnrt.nnabla._variable import Variable as Variable
from nnrt.nnabla.errors import missing_names

__getattr__ = missing_names(__name__)
