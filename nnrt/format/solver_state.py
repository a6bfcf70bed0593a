"""Solvers' states, in the layouts that nnabla reads and writes."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from nnrt.base.arrays import Array, require_shape
from nnrt.base.errors import NnrtError, expecting, located, require
from nnrt.base.files import PathLike, atomic_write
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import Bundle
from nnrt.format.files import SOLVER_STATE_SUFFIX
from nnrt.format.hdf5 import can_name, read_h5
from nnrt.network.description import Description

_MESSAGE_MEMBER = f"optimizer.protobuf{SOLVER_STATE_SUFFIX}"


class ParameterState(NamedTuple):
    t: int  # the updates so far
    slots: Mapping[str, Array]


class OptimizerId(NamedTuple):
    name: str
    solver: str

    @property
    def member(self) -> str:
        return f"{self.name}_{self.solver}_optimizer.h5{SOLVER_STATE_SUFFIX}"


SolverState = Mapping[str, ParameterState]  # by parameter


def read_state(
    optimizer: OptimizerId, description: Description, members: Mapping[str, bytes]
) -> SolverState:
    """The state that is stored for `optimizer`. Empty if there is none."""
    if optimizer.member in members:
        with located(optimizer.member):
            return _from_h5(members[optimizer.member])
    entries = _stored_inside(description)
    if _MESSAGE_MEMBER in members:
        try:
            entries += pb.NNablaProtoBuf.FromString(members[_MESSAGE_MEMBER]).optimizer
        except DecodeError as error:
            raise NnrtError(
                f"{_MESSAGE_MEMBER}: expected a binary protobuf message, found other data"
            ) from error
    return {
        name: _from_message(state)
        for entry in entries
        if (entry.name, entry.solver.type.lower()) == (optimizer.name, optimizer.solver.lower())
        for name, state in entry.solver.states.items()
    }


def take_states(bundle: Bundle, source: Bundle) -> None:
    """Replace the states in `bundle` with those of `source`, whose parameters it has taken."""
    for optimizer in bundle.description.optimizers.values():
        optimizer.solver.states = b""
    bundle.attachments = {n: x for n, x in bundle.attachments.items() if not is_state(n)}
    if described := _stored_inside(source.description):
        message = pb.NNablaProtoBuf(optimizer=described)
        bundle.attachments[_MESSAGE_MEMBER] = message.SerializeToString()
    bundle.attachments |= {n: x for n, x in source.attachments.items() if is_state(n)}


def _stored_inside(description: Description) -> list[pb.Optimizer]:
    solvers = {name: x.solver for name, x in description.optimizers.items() if x.solver.states}
    return [
        pb.Optimizer(
            name=name, solver={"type": x.type, "states": pb.Solver.FromString(x.states).states}
        )
        for name, x in solvers.items()
    ]


def is_state(member: str) -> bool:
    return member.endswith(SOLVER_STATE_SUFFIX)


def as_members(states: Mapping[OptimizerId, SolverState]) -> dict[str, bytes]:
    """The archive members that hold `states`."""
    members, message = {}, pb.NNablaProtoBuf()
    for optimizer, state in states.items():
        if not can_name(state) or "\0" in optimizer.name:
            solver = message.optimizer.add(name=optimizer.name).solver
            solver.type = optimizer.solver
            for name, entry in state.items():
                solver.states[name].CopyFrom(_as_message(entry))
        elif state:
            members[optimizer.member] = _as_h5(state)
    if message.optimizer:
        members[_MESSAGE_MEMBER] = message.SerializeToString(deterministic=True)
    return members


def write_state(path: PathLike, solver: str, state: SolverState) -> None:
    """As a file of its own, which is what nnabla's `Solver.save_states` writes."""
    if _is_h5(path):
        require(can_name(state), "HDF5 cannot hold these parameters' names; save as .protobuf")
        content = _as_h5(state)
    else:
        states = {name: _as_message(entry) for name, entry in state.items()}
        content = pb.Optimizer(solver={"type": solver, "states": states}).SerializeToString()
    with atomic_write(path) as file:
        file.write(content)


def read_state_file(path: PathLike) -> SolverState:
    with located(path):
        if _is_h5(path):
            return _from_h5(Path(path).read_bytes())
        with expecting("a solver's state", DecodeError):
            states = pb.Optimizer.FromString(Path(path).read_bytes()).solver.states
        return {name: _from_message(state) for name, state in states.items()}


def _is_h5(path: PathLike) -> bool:
    extension = Path(path).suffix.lower()
    require(extension in (".h5", ".protobuf"), f"expected .h5 or .protobuf, found {extension!r}")
    return extension == ".h5"


def _from_message(state: pb.SolverState) -> ParameterState:
    slots = {}
    for slot, stored in state.state_parameter.items():
        shape = tuple(stored.shape.dim)
        require_shape(shape, len(stored.data), f"solver state {slot!r}")
        slots[slot] = np.array(stored.data, np.float32).reshape(shape)
    return ParameterState(state.t, slots)


def _as_message(state: ParameterState) -> pb.SolverState:
    message = pb.SolverState(t=state.t)
    for slot, array in state.slots.items():
        message.state_parameter[slot].shape.dim.extend(array.shape)
        message.state_parameter[slot].data.extend(array.ravel().tolist())
    return message


def _from_h5(content: bytes) -> SolverState:
    import h5py

    read_h5(content, datasets := Bundle())
    groups: dict[str, dict[str, Array]] = {}
    for path, stored in datasets.parameters.items():
        name, _, slot = path.rpartition("/")
        groups.setdefault(name, {})[slot] = stored.array
    state = {}
    with h5py.File(io.BytesIO(content), "r") as file:
        for name, slots in groups.items():
            rounded = slots.pop("t", np.empty(0))
            require(
                rounded.shape == () and 0 <= rounded < 2**62,
                f"parameter {name!r}: expected a count of updates in 't', found {rounded}",
            )
            state[name] = ParameterState(int(file[f"{name}/t"][()]), slots)
    return state


def _as_h5(state: SolverState) -> bytes:
    import h5py

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for index, (name, (t, slots)) in enumerate(state.items()):
            group = file.create_group(name)
            group.attrs["index"] = index
            group["t"] = np.int64(t)
            for position, (slot, array) in enumerate(slots.items()):
                group.create_dataset(slot, data=array).attrs["index"] = position
    return buffer.getvalue()
