"""Saving graphs as a model file."""

from collections.abc import Mapping
from typing import Any

from nnrt.format.bundle import Bundle
from nnrt.network.description import Description, TrainingConfig, by_name, find
from nnrt.network.network import DeviceHint
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.parameter import get_parameters
from nnrt.nnabla.storage import files, jobs
from nnrt.nnabla.storage.batches import with_free_batch
from nnrt.nnabla.storage.capture import CONSTANTS, Capture


def save(
    filename: Any,
    contents: Mapping[str, Any],
    include_params: bool = False,
    variable_batch_size: bool = True,
    extension: str = ".nnp",
    parameters: Mapping[str, Variable] | None = None,
    parameter_format: str = ".h5",
    include_solver_state: bool = False,
    solver_state_format: str = ".h5",
) -> None:
    """`contents` lists "networks", "executors", "optimizers", "monitors" and "datasets".

    An .nnp always has the parameters, by default those of the current scope. Other formats have
    them with `include_params`. A solver's state is stored as HDF5 wherever that can hold its names.
    """
    extension = files.model_format(filename, extension)
    if not {parameter_format, solver_state_format} <= {".h5", ".protobuf"}:
        raise UsageError("parameter_format and solver_state_format must be '.h5' or '.protobuf'")
    if include_solver_state and not (extension == ".nnp" and contents.get("optimizers")):
        raise UsageError(
            "include_solver_state needs an .nnp file, and 'optimizers' in its contents"
        )
    table = dict(get_parameters(grad_only=False))
    description, used = _described(contents, table | dict(parameters or {}), variable_batch_size)
    values = {name: x for name, x in used.items() if name.startswith(CONSTANTS)}
    if include_params or extension == ".nnp":
        values = dict(table if parameters is None else parameters) | values
    bundle = Bundle(description, files.stored(values))
    if include_solver_state:
        bundle.attachments = _states(contents["optimizers"], used)
    files.write(filename, extension, bundle, "h5" if parameter_format == ".h5" else "protobuf")


def _described(
    contents: Mapping[str, Any], parameters: Mapping[str, Variable], frees_batch: bool
) -> tuple[Description, dict[str, Variable]]:
    """Also the parameters that its networks read."""
    description, used = Description(), dict[str, Variable]()
    for entry in contents.get("networks", ()):
        name, outputs = entry["name"], entry["outputs"]
        names, fed = {**entry["names"], **outputs}, _fed(contents, name)
        capture = Capture.of(name, list(outputs.values()), names, parameters, fed)
        for output, y in outputs.items():
            capture.expose(output, y)
        network, used = capture.network, used | capture.values
        network.batch_size = int(entry["batch_size"])
        description.networks[name] = with_free_batch(network) if frees_batch else network
    description.datasets = by_name(map(jobs.dataset, contents.get("datasets", ())))
    for entry in contents.get("optimizers", ()):
        trained = _names_in_file(entry["solver"], used).values()
        description.optimizers[entry["name"]] = jobs.optimizer(entry, description, trained)
    description.monitors = by_name(
        jobs.monitor(entry, description) for entry in contents.get("monitors", ())
    )
    description.executors = by_name(
        jobs.executor(entry, find(description.networks, entry["network"], "network"))
        for entry in contents.get("executors", ())
    )
    if "global_config" in contents:
        ctx = contents["global_config"]["default_context"]
        description.device = DeviceHint(list(ctx.backend), ctx.array_class, str(ctx.device_id))
    if config := contents.get("training_config"):
        counts = (config[key] for key in ("max_epoch", "iter_per_epoch", "save_best"))
        description.training = TrainingConfig(*counts)
        description.training.monitor_interval = config.get("monitor_interval", 0)
    return description, used


def _fed(contents: Mapping[str, Any], network: str) -> set[str]:
    """The variables that the jobs of a network give data to."""
    entries = (
        x for kind in ("executors", "optimizers", "monitors") for x in contents.get(kind, ())
    )
    keys = "data", "data_variables", "generator_variables"
    return {n for x in entries if x["network"] == network for key in keys for n in x.get(key, ())}


def _names_in_file(solver: Any, used: Mapping[str, Variable]) -> dict[str, str]:
    """A solver may know parameters by their names within a scope."""
    names = {x: name for name, x in used.items()}
    return {own: names.get(x, own) for own, x in solver.get_parameters().items()}


def _states(optimizers: Any, used: Mapping[str, Variable]) -> dict[str, bytes]:
    from nnrt.format.solver_state import OptimizerId, ParameterState, as_members

    states = {}
    for entry in optimizers:
        names = _names_in_file(solver := entry["solver"], used)
        states[OptimizerId(entry["name"], solver.name)] = {
            names[own]: ParameterState(x.t, {n: y.data.get_data("r") for n, y in x.pstate.items()})
            for own, x in solver.get_states().items()
        }
    return as_members(states)


__getattr__ = missing_names(__name__)
