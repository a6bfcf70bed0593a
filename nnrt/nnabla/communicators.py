"""Arrays that are summed and shared among the processes of an mpiexec. One process needs no MPI."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import listing
from nnrt.nnabla._nd_array import NdArray
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.context import Context
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.parallel.launch import join_world, launched_count

Arrays = NdArray | Iterable[NdArray]


class Communicator:
    """Call `init` first. `inplace` and `pack_size` change nothing: each call is one message.

    `src` and `dst` count within their group.
    """

    name = "MultiProcessDataParallelCommunicator"

    def __init__(self, ctx: Context | None = None) -> None:
        self._world: Any = None  # MPI's, if there are several processes
        self._ranks: dict[str, list[int]] = {}
        self._links: dict[str, Any] = {}  # of the groups that have this process and others
        self._place: tuple[int, int] | None = None
        self._parameters: list[Variable] = []

    def init(self) -> None:
        self._world, local_rank = _joined()
        rank, size = (self._world.rank, self._world.size) if self._world else (0, 1)
        self._place = rank, local_rank
        if "world" not in self._ranks:
            self.new_group(("world", range(size)))

    @property
    def rank(self) -> int:
        return self._started()[0]

    @property
    def local_rank(self) -> int:
        """Among the processes of this machine."""
        return self._started()[1]

    @property
    def size(self) -> int:
        self._started()
        return len(self._ranks["world"])

    def new_group(self, name_ranks: tuple[str, Iterable[int]]) -> str:
        """Each of its members must call this."""
        name, ranks = name_ranks[0], list(map(int, name_ranks[1]))
        count = self._world.size if self._world else 1
        if name in self._ranks:
            raise UsageError(f"there is already a group {name!r}")
        if not ranks or len(set(ranks) & set(range(count))) < len(ranks):
            raise UsageError(f"expected different ranks from 0 to {count - 1}, found {ranks}")
        if self.rank in ranks and len(ranks) > 1:
            from nnrt.parallel.group import MpiGroup

            members = self._world.Create_group(self._world.group.Incl(ranks))
            self._links[name] = MpiGroup(members, lambda: None)
        self._ranks[name] = ranks
        return name

    def list_groups(self) -> dict[str, list[int]]:
        return {name: list(ranks) for name, ranks in self._ranks.items()}

    def find_group(self, group: str) -> list[int]:
        return list(self._ranks.get(group, ()))

    def barrier(self) -> None:
        if link := self._link("world"):
            link.barrier()

    def abort(self) -> None:
        """End all processes, with status 1."""
        if self._world:
            sys.stdout.flush()
            self._world.Abort(1)
        raise SystemExit(1)

    def all_reduce(
        self, data: Arrays, division: bool = False, inplace: bool = False, group: str = "world"
    ) -> None:
        """Each array becomes its sum over the processes or, with `division`, its mean."""
        self._sum(_listed(data), group, division)

    def reduce(
        self,
        data: Arrays,
        dst: int,
        division: bool = False,
        inplace: bool = False,
        group: str = "world",
    ) -> None:
        """As `all_reduce`, but only the arrays of process `dst` change."""
        self._sum(_listed(data), group, division, takes=self._is(dst, group))

    def bcast(self, data: Arrays, src: int, inplace: bool = False, group: str = "world") -> None:
        is_source = self._is(src, group)
        self._sum(_listed(data), group, gives=is_source, takes=not is_source)

    def all_gather(
        self, ndarray: NdArray, ndarray_list: Sequence[NdArray], group: str = "world"
    ) -> None:
        link, targets = self._link(group), self._one_each(ndarray_list, ndarray, group)
        own = ndarray.get_data("r", np.float32)[None]
        rows = link.all_gather(own, [1] * link.size) if link else own
        for target, row in zip(targets, rows, strict=True):
            target.data = row.reshape(target.shape)

    def reduce_scatter(
        self,
        ndarray_list: Sequence[NdArray],
        ndarray: NdArray,
        division: bool = False,
        group: str = "world",
    ) -> None:
        """Each process gets the sum of the arrays that are listed in its place."""
        link, parts = self._link(group), self._one_each(ndarray_list, ndarray, group)
        rows = np.array([x.get_data("r").ravel() for x in parts], np.float32)
        (total,) = link.reduce_scatter(rows, [1] * link.size) if link else rows
        ndarray.data = (total / len(parts) if division else total).reshape(ndarray.shape)

    def all_reduce_callback(
        self,
        data: Arrays,
        pack_size: int,
        division: bool = False,
        group: str = "world",
        scale_grad: float = 1,
        keep_dtype: bool = False,
    ) -> Callable[[], None]:
        """For the `communicator_callbacks` of `backward`, which then ends with `all_reduce`."""
        arrays = _listed(data)

        def finish() -> None:
            for x in arrays:
                if scale_grad != 1 and not x.zeroing:
                    x.copy_from(x * scale_grad)
            self._sum(arrays, group, division)

        return finish

    def add_context_and_parameters(
        self, ctx_param_dict: tuple[Context, Mapping[str, Variable]]
    ) -> None:
        """For `allreduce`."""
        self._parameters += ctx_param_dict[1].values()

    def clear_context_parameters(self) -> None:
        self._parameters = []

    def allreduce(self, division: bool = False, inplace: bool = False) -> None:
        self.all_reduce([x.grad for x in self._parameters], division)

    def _sum(
        self,
        arrays: Sequence[NdArray],
        group: str,
        division: bool = False,
        gives: bool = True,
        takes: bool = True,
    ) -> None:
        if not (link := self._link(group)) or not arrays:
            return
        # A gradient that no process has touched stays so, and solvers go on skipping it.
        touched = np.array([not x.zeroing for x in arrays], np.float32)
        parts: list[Array] = [touched, *(x.get_data("r").ravel() for x in arrays)]
        packed = np.concatenate(parts, dtype=np.float32, casting="unsafe")
        packed = link.all_reduce("sum", packed if gives else np.zeros_like(packed))
        packed /= link.size if division else 1
        touched, *parts = np.split(packed, np.cumsum([part.size for part in parts[:-1]]))
        for x, is_touched, part in zip(arrays, touched, parts, strict=True) if takes else ():
            if is_touched:
                x.data = part.reshape(x.shape)
            else:
                x.zero()

    def _started(self) -> tuple[int, int]:
        if self._place is None:
            raise UsageError("call the communicator's `init` first")
        return self._place

    def _link(self, group: str) -> Any:
        rank = self.rank
        if group not in self._ranks:
            raise UsageError(f"there is no group {group!r}; the groups are {listing(self._ranks)}")
        if rank not in self._ranks[group]:
            raise UsageError(f"process {rank} is not in the group {group!r}")
        return self._links.get(group)

    def _is(self, member: int, group: str) -> bool:
        self._link(group)
        if not 0 <= member < (count := len(self._ranks[group])):
            raise UsageError(f"expected a rank from 0 to {count - 1} in {group!r}, found {member}")
        return self._ranks[group][member] == self.rank

    def _one_each(self, arrays: Arrays, like: NdArray, group: str) -> list[NdArray]:
        listed, count = _listed(arrays), len(self._ranks[group])
        if [x.size for x in listed] != [_listed(like)[0].size] * count:
            raise UsageError(
                f"expected {count} arrays of shape {like.shape}, one for each process; "
                f"found {listing([x.shape for x in listed])}"
            )
        return listed


MultiProcessCommunicator = MultiProcessDataParallelCommunicator = Communicator
MultiProcessDataParalellCommunicator = Comm = Communicator


def _listed(data: Any) -> list[NdArray]:
    arrays = [data] if isinstance(data, NdArray | Variable) else list(data)
    if not all(isinstance(x, NdArray) for x in arrays):
        raise UsageError("a communicator takes NdArrays, such as a variable's `data` or `grad`")
    return arrays  # type: ignore[return-value]


@functools.cache
def _joined() -> tuple[Any, int]:
    """MPI's world unless this process is alone, and its rank on this machine."""
    if launched_count() <= 1 and "PMIX_RANK" not in os.environ:  # whose launchers give no count
        return None, 0
    world, report = join_world(), sys.excepthook
    from mpi4py import MPI
    from mpi4py.run import set_abort_status

    def report_and_end_all(*error: Any) -> None:
        report(*error)
        set_abort_status(1)  # the others would wait for ever

    sys.excepthook = report_and_end_all
    return world, world.Split_type(MPI.COMM_TYPE_SHARED).rank


__getattr__ = missing_names(__name__)
