"""Writing networks in Python, and saving them as files that nnabla loads too."""

from nnrt.builder import functions, layers
from nnrt.builder.assembly import Builder
from nnrt.builder.loaded import LoadedNetwork
from nnrt.builder.modes import frozen, grad
from nnrt.builder.solvers import Schedule, Solver
from nnrt.builder.sources import Initializer, data, free_axis, noise, parameter
from nnrt.builder.variables import Variable

__all__ = [
    "Builder",
    "Initializer",
    "LoadedNetwork",
    "Schedule",
    "Solver",
    "Variable",
    "data",
    "free_axis",
    "frozen",
    "functions",
    "grad",
    "layers",
    "noise",
    "parameter",
]
