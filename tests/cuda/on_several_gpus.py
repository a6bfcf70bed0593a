"""Run under mpiexec: command lines on a machine with `sys.argv[1]` stand-in GPUs."""

import json
import sys
from pathlib import Path

import fake_cupy
import stand_in
from mpi4py import MPI
from nnrt_cli.main import main

from nnrt.parallel import backend

stand_in.install()
fake_cupy.machine.devices = int(sys.argv[1])
backend._SMALLEST_BUCKET = 64  # so that a small network's gradients leave early too
MPI.Finalize = lambda: None  # mpi4py still does it at exit
for line in sys.argv[2:]:
    main(line.split(), "nnrt", standalone_mode=False)
Path(f"counts{MPI.COMM_WORLD.rank}.json").write_text(json.dumps(fake_cupy.counts))
