"""The 18 solvers, such as `Adam(alpha=0.001)`."""

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.solver import MAKERS
from nnrt.nnabla.solver import Solver as Solver
from nnrt.nnabla.solver import SolverState as SolverState

globals().update(MAKERS)

__getattr__ = missing_names(__name__)
