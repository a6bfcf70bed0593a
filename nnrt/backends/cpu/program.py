"""The cpu back end: a program from the cache, or else a new one."""

import os

from nnrt.backends.cpu.executable import Executable
from nnrt.backends.cpu.loaded import LoadedProgram, SharedWeights
from nnrt.backends.cpu.permission import require_code_can_run
from nnrt.backends.cpu.pool import usable_cores
from nnrt.backends.cpu.target import Target, host_target
from nnrt.base import cache
from nnrt.compiler.digests import digest_of
from nnrt.compiler.program import Computation, Precision, SymbolicBackend

_NODES_WORTH_A_HEAD_START = 400


class CpuBackend(SymbolicBackend):
    """The thread count changes only who does the work, never the result."""

    def __init__(
        self,
        threads: int | None = None,
        target: Target | None = None,
        recompute: bool = False,
        precision: Precision = "float32",
    ) -> None:
        require_code_can_run()
        self.recompute, self.precision = recompute, precision
        self.threads = threads or usable_cores()
        self.target = target or host_target()
        self.shared_weights = SharedWeights()

    def compile(self, computation: Computation) -> LoadedProgram:
        graph = computation.graph()
        numbers = {value: number for number, value in enumerate(graph.inputs)}
        updated = [numbers[value] for value in computation.updates]
        roles = (
            len(computation.feeds),
            computation.symbols,
            updated,
            computation.is_inference,
            self.recompute,
            self.precision,
            os.environ.get("NNRT_SKIP_PASSES"),
        )
        key = cache.key_for("executable", digest_of(graph, True), roles, self.target.identity)
        if not os.environ.get("NNRT_DUMP") and (entry := cache.fetch(key)):
            executable = Executable.from_bytes(entry)
            if executable.suits(computation.holders()):
                return self.load(executable, computation, key)
        from nnrt.backends.cpu.workers import Workers

        with Workers(self.target, self.threads) as workers:
            if len(graph.nodes) >= _NODES_WORTH_A_HEAD_START:
                workers.start(leaving=1)  # they load LLVM while this process plans
            from nnrt.backends.cpu.lowering import Planned

            planned = Planned(computation, self.target, self.recompute, self.precision)
            executable = planned.executable(workers)
        if entry := executable.to_bytes():
            cache.keep(key, entry)
        return self.load(executable, computation, key)

    def load(
        self, executable: Executable, computation: Computation, key: str = ""
    ) -> LoadedProgram:
        stored = computation.holders()
        return LoadedProgram(
            executable, stored, self.target, self.threads, self.shared_weights, key
        )
