"""Timing a graph, and each of its functions alone."""

import csv
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TextIO

import nnrt.nnabla as nn
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.engine.scheduler import flush
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.ext_utils import import_extension_module
from nnrt.nnabla.graph.nodes import Function

_PER_SECOND = {"m": 1e3, "u": 1e6, "n": 1e9}


class ProfileStat(NamedTuple):
    parameter_scope: str | None
    inputs_shape: list[tuple[int, ...]]
    args_info: Any
    function_name: str
    mean_time: str
    n_run: int


class GraphProfiler:
    """A whole graph is fused, so it takes less than its functions do alone.

    Timing it runs it, and so changes gradients, running statistics and what `solver` updates.
    """

    def __init__(
        self,
        graph: Variable,
        device_id: int | str,
        ext_name: str,
        solver: Any = None,
        n_run: int = 100,
        max_measure_execution_time: float = 1,
        time_scale: str = "m",
        backward_accum: bool = False,
    ) -> None:
        if n_run < 1 or time_scale not in _PER_SECOND:
            raise UsageError("n_run must be at least 1, and time_scale must be 'm', 'u' or 'n'")
        self.graph, self.solver, self.n_run, self.time_scale = graph, solver, n_run, time_scale
        self.device_id, self.ext_name = str(device_id), ext_name
        self._seconds, self._adds = max_measure_execution_time, backward_accum
        self._extension = import_extension_module(ext_name)
        self.result: dict[str, Any] = {}

    def run(self) -> None:
        self.time_profiling_forward()
        self.time_profiling_backward()
        self.time_profiling_whole_graph()

    def time_profiling_forward(self) -> None:
        self._time_functions("forward")

    def time_profiling_backward(self) -> None:
        self._time_functions("backward")

    def time_profiling_whole_graph(self) -> None:
        works: dict[str, Callable[[], object]] = {"forward_all": self.graph.forward}
        works["backward_all"] = self.graph.backward
        for name, work in (works | ({"training": self._step} if self.solver else {})).items():
            self.result[name], self.result[f"n_run_{name}"] = self._timed(work)

    def get_result(self) -> dict[str, Any]:
        return self.result

    def print_result(self) -> None:
        GraphProfilerCsvWriter(self).write()

    def _step(self) -> None:
        self.graph.forward()
        self.solver.zero_grad()
        self.graph.backward(clear_buffer=True)
        self.solver.update()

    def _time_functions(self, way: str) -> None:
        scopes = {x: name.rpartition("/")[0] for name, x in nn.get_parameters().items()}
        self.result[way] = rows = []

        def measure(function: Function) -> None:
            inputs, outputs = (list(map(_copy, x)) for x in (function.inputs, function.outputs))
            function.forward(inputs, outputs)
            if way == "forward":
                timing = self._timed(lambda: function.forward(inputs, outputs))
            else:
                adds = [self._adds] * len(inputs)
                timing = self._timed(lambda: function.backward(inputs, outputs, adds))
            scope = next((scopes[x] for x in function.inputs if x in scopes), None)
            shapes, arguments = [x.shape for x in inputs], function.arguments.items()
            rows.append(ProfileStat(scope, shapes, arguments, function.name, *timing))

        self.graph.forward()
        self.graph.visit(measure)

    def _timed(self, work: Callable[[], object]) -> tuple[str, int]:
        def finished() -> float:
            work()
            flush()
            self._extension.synchronize(device_id=self.device_id)
            return time.perf_counter()

        finished()
        start = end = finished()  # work is compiled once it recurs
        count = 0
        while count < self.n_run and (not count or end - start < self._seconds):
            end, count = finished(), count + 1
        return f"{(end - start) / count * _PER_SECOND[self.time_scale]:.8}", count


def _copy(x: Variable) -> Variable:
    copy = Variable.from_numpy_array(x.data.get_data("r"), need_grad=x.need_grad)
    copy.grad.data = 1
    return copy


class GraphProfilerCsvWriter:
    """The header is written at once. `file` is by default the standard output."""

    def __init__(self, gb: GraphProfiler, file: TextIO | None = None) -> None:
        self.gb, self._writer = gb, csv.writer(file or sys.stdout)
        self.fields = ["parameter_scope", "function_name", "inputs_shape", "args_info"]
        self.fields += ("forward", "backward", "forward_n_run", "backward_n_run")
        self.write_header()

    def write_header(self) -> None:
        labels = "num. of run", "device id", "ext name", "time scale", "nnabla version"
        values = self.gb.n_run, self.gb.device_id, self.gb.ext_name, self.gb.time_scale
        self._writer.writerows([*zip(labels, (*values, nn.__version__), strict=True), ()])
        self._writer.writerow(self.fields)

    def write(self) -> None:
        result = self.gb.result
        for ahead, back in zip(result["forward"], result["backward"], strict=True):
            arguments = ", ".join(f"{name}: {value}" for name, value in ahead.args_info)
            what = ahead.parameter_scope, ahead.function_name, ahead.inputs_shape, arguments
            self._writer.writerow([*what, ahead.mean_time, back.mean_time, ahead.n_run, back.n_run])
        for key, label in _TOTALS.items():
            if key in result:
                runs = f"{key}_n_run", result[f"n_run_{key}"]
                self._writer.writerows([(), (label, result[key]), runs])


_TOTALS = {
    "forward_all": "forward all",
    "backward_all": "backward all",
    "training": "training(forward + backward + update)",
}

__getattr__ = missing_names(__name__)
