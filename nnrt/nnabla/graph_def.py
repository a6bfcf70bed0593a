"""Networks as definitions, which can be saved, loaded and called with any variables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.parameter import Scope, get_parameters
from nnrt.nnabla.storage import files
from nnrt.nnabla.storage.capture import Capture
from nnrt.nnabla.storage.networks import ProtoFunction as ProtoFunction
from nnrt.nnabla.storage.networks import ProtoGraph as ProtoGraph
from nnrt.nnabla.storage.networks import ProtoNetwork as ProtoNetwork
from nnrt.nnabla.storage.networks import save as save
from nnrt.nnabla.storage.recording import ProtoVariable as ProtoVariable
from nnrt.nnabla.storage.recording import Recorder, recorders, recording


def load(
    filename: Any,
    batch_size: int | None = None,
    exclude_parameter: bool = False,
    parameter_only: bool = False,
    extension: str = ".nntxt",
    parameter_scope: Scope | None = None,
    rng: Any = None,
) -> ProtoGraph:
    """The parameters go to a scope of the graph's own. `rng` seeds those that the file lacks."""
    bundle = files.read_part(filename, extension, exclude_parameter, parameter_only)
    return ProtoGraph.of(bundle, batch_size, parameter_scope, rng)


def graph(
    *, name: str | None = None, parameter_scope: Scope | None = None
) -> AbstractContextManager[ProtoGraph]:
    """It gets the networks that the block computes from `ProtoVariable`s."""
    return recording(Recorder(name, parameter_scope))


@contextmanager
def graph_name(name: str) -> Iterator[None]:
    """For the network that the block computes."""
    recorder = recorders[-1]
    earlier, recorder.name = recorder.name, name
    try:
        yield
        recorder.finish()
    finally:
        recorder.name = earlier


def reset_default_graph() -> None:
    recorders[-1] = Recorder()


def get_default_graph(name: str | None = None) -> ProtoGraph | ProtoNetwork | None:
    """What has been computed from `ProtoVariable`s so far, or its network of this name."""
    found = recorders[-1].finish()
    return found if name is None else found.networks.get(name)


def get_default_graph_by_variable(proto_variable: Variable) -> ProtoNetwork:
    for network in recorders[-1].finish().networks.values():
        if network.name_of(proto_variable) in network.outputs:
            return network
    raise UsageError(f"{proto_variable!r} is not an output of any network of the current graph")


def create_graph_from_variable(
    name: str,
    variables: Variable | Sequence[Variable],
    names: Mapping[str, Variable] | None = None,
    parameter_scope: Scope | None = None,
) -> ProtoGraph:
    """One network, which computes these. It shares the parameters of the scope."""
    outputs = [variables] if isinstance(variables, Variable) else list(variables)
    outputs = [x for y in outputs for x in (_sunk(y) or [y])]
    capture = Capture.of(name, outputs, names or {}, get_parameters(parameter_scope, "", False))
    if any(y._storage not in capture.names for y in outputs):
        raise UsageError(f"network {name!r}: each output must be the result of a function")
    (made := ProtoGraph(parameter_scope=parameter_scope)).add(capture, outputs)
    return made


def _sunk(y: Variable) -> list[Variable]:
    return y.parent.inputs if y.parent and y.parent.name == "Sink" else []


__getattr__ = missing_names(__name__)
