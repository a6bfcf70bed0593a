"""Choosing among a library's engines, and among a plan's options, by trying them."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

import numpy as np

from nnrt.backends.cuda.calls import (
    Call,
    Choice,
    Counters,
    Engine,
    LibraryWork,
    Task,
    every_call,
    sources_of,
)
from nnrt.backends.cuda.device import Action, Block, Device, Kernels
from nnrt.backends.cuda.printing import Code
from nnrt.base.errors import NnrtError, located
from nnrt.compiler.memory import Buffer

_MOST_ENGINES = 8  # that are timed for one call
_MOST_REMEMBERED = 1024  # engines, with their descriptors, for free sizes
_SMALL_NUMBERS, _NANS = 0x3C, 0xFF  # bytes to fill floats of any width with

Library = Callable[[Call], Iterator[Engine]]


class _OtherReluError(NnrtError):
    """Unlike other failures, this holds of an engine at every size."""


class Tuner:
    """Unless it is `timed`, it takes the first that works, so every run gives the same bits."""

    def __init__(self, device: Device, library: Library, timed: bool) -> None:
        self._device, self._library, self._timed = device, library, timed
        self._outcomes: dict[Hashable, Engine | str] = {}  # or why there is none
        self._times: dict[Hashable, float] = {}

    def choose(self, tasks: Sequence[Task], kernels: Kernels) -> list[Call]:
        """Calls that all work here. The `kernels` that were tried are left loaded."""
        if self._timed:
            self._device.load(kernels, sources_of([x for x in tasks if isinstance(x, Choice)]))
        return [call for task in tasks for call in self._calls(task, kernels)]

    def engine(self, call: Call) -> Engine:
        if (key := _key(call)) not in self._outcomes:
            self._outcomes[key] = self._search(call)
        if isinstance(outcome := self._outcomes[key], str):
            raise NnrtError(f"no engine runs this {call.kind}: {outcome}")
        return outcome

    def _calls(self, task: Task, kernels: Kernels) -> list[Call]:
        if isinstance(task, Call):
            if isinstance(task.work, LibraryWork):
                self.engine(task)
            return [task]
        working = []
        for option in task.options:
            try:
                working.append([call for part in option for call in self._calls(part, kernels)])
            except NnrtError as error:
                failure = error
            if working and not self._timed:
                break
        if not working:
            with located(next(every_call([task])).origins[0]):
                raise failure
        return min(working, key=lambda x: self._seconds(x, kernels)) if working[1:] else working[0]

    def _seconds(self, calls: Sequence[Call], kernels: Kernels) -> float:
        if (key := tuple(map(_key, calls))) not in self._times:
            trial = _Trial(self._device, calls)
            actions = [
                self._device.launcher(kernels, call.work, trial.addresses(call))
                if isinstance(call.work, Code)
                else trial.action(call, self.engine(call))
                for call in calls
            ]
            self._times[key] = self._device.seconds(actions)
        return self._times[key]

    def _search(self, call: Call) -> Engine | str:
        best, least, reason = None, math.inf, "none is offered"
        trial = _Trial(self._device, [call])
        try:
            for engine in islice(self._library(call), _MOST_ENGINES if self._timed else None):
                try:
                    seconds = trial.seconds(call, engine)
                except NnrtError as error:  # refused, not captured, or no room for its workspace
                    reason = str(error)
                    continue
                if not self._timed:
                    return engine
                if seconds < least:
                    best, least = engine, seconds
        except NnrtError as error:  # the library does not take the problem at all
            reason = str(error)
        return best or reason


class QuickTuner(Tuner):
    """For sizes that may never come again. It tries each engine once, and not at every size."""

    def __init__(self, device: Device, library: Library) -> None:
        super().__init__(device, library, timed=False)
        self._verdicts: dict[Hashable, bool] = {}

    def engine(self, call: Call) -> Engine:
        for known in (self._outcomes, self._verdicts):
            while len(known) > _MOST_REMEMBERED:
                del known[next(iter(known))]
        return super().engine(call)

    def _search(self, call: Call) -> Engine | str:
        assert isinstance(call.work, LibraryWork)
        reason = "none is offered"
        try:
            for engine in self._library(call):
                kind = engine.identity, call.work.epilogue, call.views[0].buffer.dtype
                if kind not in self._verdicts:
                    try:
                        _Trial(self._device, [call]).seconds(call, engine)
                        self._verdicts[kind] = True
                    except _OtherReluError:
                        self._verdicts[kind] = False
                    except NnrtError as error:
                        reason = str(error)
                if self._verdicts.get(kind):
                    return engine
        except NnrtError as error:
            reason = str(error)
        return reason


class _Trial:
    """Memory to try calls on, because a real result may be a parameter."""

    def __init__(self, device: Device, calls: Sequence[Call]) -> None:
        self._device = device
        buffers = dict.fromkeys(view.buffer for call in calls for view in call.views)
        self._blocks = {buffer: device.allocate(buffer.nbytes) for buffer in buffers}
        self._workspaces: dict[Call, Block] = {}
        for buffer in buffers:
            self._fill(buffer, 0 if isinstance(buffer, Counters) else _SMALL_NUMBERS)

    def _fill(self, buffer: Buffer, byte: int) -> None:
        self._device.fill(self._blocks[buffer].ptr, byte, buffer.nbytes)

    def addresses(self, call: Call) -> list[int]:
        return call.addresses({buffer: block.ptr for buffer, block in self._blocks.items()}, {})

    def action(self, call: Call, engine: Engine) -> Action:
        self._workspaces[call] = workspace = self._device.allocate(engine.workspace)
        return engine.bind(self.addresses(call), workspace.ptr, self._device.stream_handle)

    def seconds(self, call: Call, engine: Engine) -> float:
        assert isinstance(call.work, LibraryWork)
        action, operand = self.action(call, engine), call.views[0].buffer
        if (epilogue := call.work.epilogue).relu:  # NVIDIA does not say what becomes of a NaN
            result = np.empty(1, call.views[2].buffer.dtype)
            try:
                self._fill(operand, _NANS)
                action()
                self._device.download(result, self.addresses(call)[2])
            finally:
                self._fill(operand, _SMALL_NUMBERS)
                self._device.synchronize()
            if np.isnan(result[0]) != epilogue.keeps_nan:
                raise _OtherReluError("its ReLU treats NaN otherwise")
        return self._device.seconds([action])


def _key(call: Call) -> Hashable:
    """Equal for calls that differ only in their addresses."""
    if isinstance(call.work, Code):
        return call.work.name, call.work.grid, call.work.sizes
    layouts = tuple((view.shape, view.strides, view.buffer.dtype) for view in call.views)
    return call.work, layouts, call.alignment
