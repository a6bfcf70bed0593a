"""Running all of a model's executors on files of bare numbers, by the rules of `nnabla_cli`."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import listing, located, require
from nnrt.base.guard import Guard
from nnrt.data.sample_reader import Reading, SampleReader
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.contexts import Context
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.inference import Inference


def batch_size_for(model: ModelData, job: ExecutorSpec, given: int | None) -> int:
    """One below 1 asks for the file's. The default is 1, unless the inputs' shapes fix another."""
    if given is not None and given >= 1:
        return given
    with located(model.label):
        bound = BoundNetwork(model, job, job.roots, None)
    return bound.length_for(1) if given is None and bound.has_free_batch else bound.graph.batch_size


def run_raw_files(
    model: ModelData,
    context: Context,
    files: Sequence[Path],
    data_type: str | None,
    batch_size: int | None,
    seed: int,
) -> Array:
    """One row for each sample, with all of its outputs. Where they have no such rows, just one."""
    jobs = list(model.description.executors.values())
    jobs = jobs or [describe_executor(model, None, None)]
    names = [x.name for job in jobs for x in job.inputs]
    require(
        len(files) == len(names),
        f"{model.label}: expected a file for each of the inputs {listing(names)}, "
        f"found {len(files)}",
    )
    outputs, paths = list[Array](), iter(files)
    for job in jobs:
        size = batch_size_for(model, job, batch_size)
        inference = Inference(model, job, context, size, seed)
        executor, reading = inference.executor, inference.reading
        given = {x.name: next(paths) for x in job.inputs}
        inputs = {
            name: _read(given[name], data_type, name, shape, reading)
            for name, shape in executor.inputs.items()
            if name in given
        }
        outputs += executor.forward(inputs).values()
    lengths = {len(np.atleast_1d(output)) for output in outputs}
    rows = max(1, *lengths) if len(lengths) == 1 else 1
    return np.hstack([output.reshape(rows, -1) for output in outputs]).astype("<f4")


def write_rows(rows: Array, prefix: str, guard: Guard) -> list[str]:
    """Returns the files' names."""
    *names, following = (f"{prefix}_{row}.bin" for row in range(len(rows) + 1))
    guard.spare_inputs(names)
    require(
        not Path(following).exists(),
        f"{following} would be taken for a row of this run, which has {len(rows)}; "
        "remove the earlier files, or choose another prefix with -o",
    )
    for name, values in zip(names, rows, strict=True):
        with guard.writing(name, durable=False) as file:
            file.write(values.tobytes())
    return names


def _read(path: Path, data_type: str | None, name: str, shape: Shape, reading: Reading) -> Array:
    hinted = (kind for kind in ("int32", "uint8") if kind in str(path))
    dtype = np.dtype(data_type or next(hinted, "float32"))
    with located(path):
        content, size = path.read_bytes(), math.prod(shape) * dtype.itemsize
        require(
            len(content) == size,
            f"input {name!r} has shape {shape}, which is {size:,} bytes of {dtype}; "
            f"found {len(content):,}. -t sets the type, and -b the batch size",
        )
        values = np.frombuffer(content, dtype).reshape(shape).astype(np.float32)
        return SampleReader(name, reading).numbers(values).values
