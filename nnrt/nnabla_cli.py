"""The jobs of `nnabla_cli`'s commands, by its rules, for scripts that were written for those."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, listing, located, require, require_argument, suggestion
from nnrt.base.folders import staged
from nnrt.base.guard import Guard
from nnrt.data.cache_writing import write_cache as conv_dataset
from nnrt.data.class_folders import Form, make_console_dataset
from nnrt.data.sample_reader import Reading, SampleReader
from nnrt.data.text import write_csv
from nnrt.exchange.export import export
from nnrt.exchange.jobs import Options, Report
from nnrt.exchange.parameter_texts import read_texts, write_texts
from nnrt.exchange.pruning import for_inference
from nnrt.exchange.reading import described, read_to_run
from nnrt.format.bundle import Bundle
from nnrt.format.files import Storage, write_archive
from nnrt.format.schema import stated_fields
from nnrt.graph.sizes import hints
from nnrt.model import Model
from nnrt.network.description import (
    Description,
    ExecutorSpec,
    Job,
    MonitorSpec,
    OptimizerSpec,
    find,
)
from nnrt.network.loops import without_loops
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.tasks import profile as profiling
from nnrt.tasks.inference import Inference
from nnrt.tasks.options import Invocation, Running
from nnrt.training.checkpoint import without_any_state

__all__ = [
    "conv_dataset",
    "convert",
    "create_image_classification_dataset",
    "decode_param",
    "dump",
    "encode_param",
    "infer",
    "profile",
]

_AT_ONE_SIZE = (".nnb", ".onnx", ".c", ".yaml", ".yml")


def convert(
    sources: Sequence[str],
    out: Path,
    *,
    executor_index: int | None = None,
    keep_loops: bool = False,
    batch_size: int | None = None,
    storage: Storage = "protobuf",
    is_folder: bool = False,
    **options: Any,
) -> Report:
    """Merge `sources` and export them. With `is_folder`, `out` gets C source."""
    model = _imported(sources, executor_index, keep_loops)
    if is_folder:
        name = re.sub(r"\W", "_", describe_executor(model).network, flags=re.ASCII)
        out /= f"{name}_inference.c"
    size, extension = None, out.suffix.lower()
    if extension in _AT_ONE_SIZE:
        size = _batch_size_for(model, describe_executor(model), batch_size)
    asked = Options(batch_size=size, guard=Guard(sources), **options)
    if extension == ".nnp" and asked == Options():  # any other option is export's to refuse
        members = without_any_state(model.attachments) if storage == "none" else model.attachments
        bundle = Bundle(model.description, model.parameters.stored, dict(members))
        with asked.guard.writing(out) as file:
            write_archive(file, bundle, storage)
        report = Report("nnp", [str(out)])
    else:
        report = export(model, out, asked)
    if size is None and batch_size not in (None, -1):
        unused = "As in nnabla, `batch_size` does not change this format. In nnrt export it does"
        return replace(report, notes=[unused, *report.notes])
    return report


def dump(
    sources: Sequence[str],
    *,
    executor_index: int | None = None,
    keep_loops: bool = False,
    name: str | None = None,
    verbose: bool = False,
    limit: int | None = None,
) -> dict[str, Any]:
    """Each job's variables and its first `limit` functions or, if `verbose`, every field."""
    model = _imported(sources, executor_index, keep_loops)
    description = model.description
    if verbose:
        fields = stated_fields(description, limit)
        for index, (key, entry) in enumerate(list(model.parameters.stored.items())[:limit]):
            fields[f"NNP:parameter[{index}]:variable_name"] = key
            fields[f"NNP:parameter[{index}]:shape"] = list(entry.shape)
        return fields
    with located(model.label):
        known = {x for network in description.networks.values() for x in network.variables}
        if name is not None and name not in known:
            raise NnrtError(f"there is no variable called {name!r}{suggestion(name, known)}")
        return {
            kind: [_job(description, x, name, limit) for x in getattr(description, kind).values()]
            for kind in ("optimizers", "monitors", "executors")
        }


class RawRows(NamedTuple):
    context: str
    files: list[str]
    rows: Array


def infer(
    config: str,
    files: Sequence[Path],
    *,
    prefix: str | None = None,
    data_type: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> RawRows:
    """Run every executor on files of bare numbers, one for each input.

    The result has a row for each sample, with all of its outputs, or just one if they have no rows.
    """
    task = Invocation(config, options, Running)
    context = task.context(model := described(task.read()))
    jobs = list(model.description.executors.values()) or [describe_executor(model)]
    names = [x.name for job in jobs for x in job.inputs]
    require(
        len(files) == len(names),
        f"{model.label}: expected a file for each of the inputs {listing(names)}, "
        f"found {len(files)}",
    )
    outputs, paths = list[Array](), iter(files)
    for job in jobs:
        task.batch_size = _batch_size_for(model, job, batch_size)
        inference = Inference(task, model, job, context)
        executor, reading = inference.executor, inference.reading
        given = {x.name: next(paths) for x in job.inputs}
        inputs = {
            name: _read_raw(given[name], data_type, name, shape, reading)
            for name, shape in executor.inputs.items()
            if name in given
        }
        outputs += executor.forward(inputs).values()
    lengths = {len(np.atleast_1d(output)) for output in outputs}
    count = max(1, *lengths) if len(lengths) == 1 else 1
    rows = np.hstack([output.reshape(count, -1) for output in outputs]).astype("<f4")
    task.guard.protect(lambda: files)
    written = [] if prefix is None else _write_rows(rows, prefix, task.guard)
    return RawRows(context.name, written, rows)


def profile(
    config: str, out: Path, *, overwrite: bool = False, threads: int | None = None
) -> dict[str, dict[str, float]]:
    """Write `out`/profile.csv, and return the milliseconds in each of its columns."""
    columns = {title: _milliseconds(each) for title, each in _profiles(_read([config]), threads)}
    rows = dict.fromkeys(row for times in columns.values() for row in times)
    lines = (([row], [f"{t[row]:f}" if row in t else "" for t in columns.values()]) for row in rows)
    with staged(out, "profile", Guard([config], overwrite)) as draft:
        write_csv(draft / "profile.csv", ["time in ms", *columns], lines)
    return columns


def decode_param(param: str, out: Path, overwrite: bool = False) -> list[str]:
    """Write a text file for each parameter, and return their names."""
    write_texts(model := _read([param]), out, Guard([param], overwrite))
    return list(model.parameters)


def encode_param(folder: Path, param: Path) -> list[str]:
    require_argument(
        param.suffix.lower() in (".h5", ".protobuf"),
        f"expected `param` to end in .h5 or .protobuf, found {param.name!r}",
    )
    model = read_texts(folder, guard := Guard())
    guard.spare_inputs([param])
    model.write(param)
    return list(model.parameters)


def create_image_classification_dataset(
    folder: Path, out: Path, shape: Sequence[int], *, overwrite: bool = False, **options: Any
) -> tuple[list[str], dict[Path, int]]:
    """`shape` is the channels, height and width. Returns the classes, and each CSV's rows."""
    return make_console_dataset(folder, out, Form(*shape), guard=Guard([], overwrite), **options)


def _read(paths: Sequence[str]) -> ModelData:
    return described(read_to_run(paths))


def _imported(paths: Sequence[str], executor_index: int | None, keep_loops: bool) -> ModelData:
    model = _read(paths)
    if executor_index is not None:
        names = list(model.description.executors)
        require(
            executor_index < len(names),
            f"{model.label}: `executor_index` counts from 0, "
            f"and the model has {len(names)} executor(s)",
        )
        model = for_inference(model, names[executor_index], None)
    with located(model.label):
        written_out = () if keep_loops else model.description.networks
        return replace(model, description=without_loops(model.description, written_out))


def _batch_size_for(model: ModelData, job: ExecutorSpec, given: int | None) -> int:
    """One below 1 asks for the file's. The default is 1, unless the inputs' shapes fix another."""
    if given is not None and given >= 1:
        return given
    with located(model.label):
        bound = BoundNetwork(model, job, job.roots, None)
    return bound.length_for(1) if given is None and bound.has_free_batch else bound.graph.batch_size


def _write_rows(rows: Array, prefix: str, guard: Guard) -> list[str]:
    """Returns the files' names."""
    *names, following = (f"{prefix}_{row}.bin" for row in range(len(rows) + 1))
    guard.spare_inputs(names)
    require(
        not Path(following).exists(),
        f"{following} would be taken for a row of this run, which has {len(rows)}; "
        "remove the earlier files, or choose another `prefix`",
    )
    for name, values in zip(names, rows, strict=True):
        with guard.writing(name, durable=False) as file:
            file.write(values.tobytes())
    return names


def _read_raw(
    path: Path, data_type: str | None, name: str, shape: Shape, reading: Reading
) -> Array:
    hinted = (kind for kind in ("int32", "uint8") if kind in str(path))
    dtype = np.dtype(data_type or next(hinted, "float32"))
    with located(path):
        content, size = path.read_bytes(), math.prod(shape) * dtype.itemsize
        require(
            len(content) == size,
            f"input {name!r} has shape {shape}, which is {size:,} bytes of {dtype}; "
            f"found {len(content):,}. `data_type` sets the type, and `batch_size` the batch size",
        )
        values = np.frombuffer(content, dtype).reshape(shape).astype(np.float32)
        return SampleReader(name, reading).numbers(values).values


def _profiles(model: ModelData, threads: int | None) -> Iterator[tuple[str, Any]]:
    description, optimizers = model.description, model.description.optimizers
    for name, optimizer in optimizers.items():
        description.optimizers = {name: optimizer}
        title = f"optimizer '{name}' with network '{optimizer.network}'"
        yield title, profiling.profile(Model(model), train=True, threads=threads)
    executors: list[str | None] = [*description.executors]
    for key in () if optimizers else executors or [None]:
        job = describe_executor(model, key)
        title = f"executor '{job.name}' with network '{job.network}'"
        yield title, profiling.profile(Model(model), executor=key, threads=threads)


def _milliseconds(profile: profiling.Profile) -> dict[str, float]:
    times = {"all": 1e3 * profile.seconds}
    for number, step in enumerate(profile.steps):
        functions = " + ".join(origin.name for origin in step.functions) or "-"
        times[f"kernel {number} ({functions} : {step.kind})"] = 1e3 * step.seconds
    return times


def _job(
    description: Description, job: Job, wanted: str | None, most: int | None
) -> dict[str, Any]:
    network = find(description.networks, job.network, "network")
    shapes = {name: list(hints(x.shape)) for name, x in network.variables.items()}

    def shaped(names: Any) -> list[dict[str, Any]]:
        return [{"name": name, "shape": shapes.get(name)} for name in names]

    results = {OptimizerSpec: "loss", MonitorSpec: "monitor"}.get(type(job), "output")
    roles = {"data": job.inputs, "generator": job.generators, "loss": getattr(job, "losses", ())}
    roles |= {"monitor": (), "output": (), results: job.results}
    functions = [
        {"name": f.name, "type": f.type, "inputs": shaped(f.inputs), "outputs": shaped(f.outputs)}
        for f in network.functions[:most]
    ]
    return {
        "name": job.name,
        "network": network.name,
        **{role: shaped(x.variable for x in entries) for role, entries in roles.items()},
        "variables": shaped([wanted] if wanted in shapes else []),
        "functions": functions,
    }
