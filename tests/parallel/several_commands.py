"""Run under mpiexec, with command lines as arguments: starting processes is the slow part."""

import sys

from mpi4py import MPI
from nnrt_cli.main import main

MPI.Finalize = lambda: None  # mpi4py still does it at exit
for line in sys.argv[1:]:
    main(line.split(), "nnrt", standalone_mode=False)
