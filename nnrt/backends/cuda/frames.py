"""The frames of one program: one for each set of sizes that has run lately."""

from collections.abc import Mapping, Sequence
from functools import partial

from nnrt.backends.cuda.arranging import arrange, open_stages
from nnrt.backends.cuda.calls import Call, every_call, first_choices, sources_of
from nnrt.backends.cuda.device import Kernels
from nnrt.backends.cuda.frame import Frame, Gpu, Setting
from nnrt.backends.cuda.free_sizes import Numbers
from nnrt.backends.cuda.nccl import Nccl
from nnrt.backends.cuda.pipeline import Plan
from nnrt.backends.cuda.rooms import Layout, Rooms
from nnrt.backends.cuda.sizing import Sizer, settled
from nnrt.base.limits import check_memory, fits_memory
from nnrt.compiler.memory import Buffer

MOST_FRAMES = 16  # each may have a CUDA graph


class Frames:
    """`held` has the addresses of the weights. Use it only inside `with gpu.device:`."""

    def __init__(
        self,
        plan: Plan,
        gpu: Gpu,
        held: Mapping[Buffer, int],
        typical: Sequence[int],
        timed: bool,
        nccl: Nccl | None,
    ) -> None:
        self._plan, self._typical, self._timed = plan, typical, timed
        self._recent: dict[tuple[int, ...], Frame] = {}
        self._setting = Setting(gpu, Kernels(), Rooms(gpu.device, self._recent.clear), held, nccl)
        self._stages: list[list[Call]] = open_stages(plan.tasks) if plan.symbols else []
        calls = [call for stage in self._stages for call in stage]
        gpu.device.load(self._setting.kernels, sources_of(calls))

    def at(self, sizes: tuple[int, ...]) -> Frame:
        if (frame := self._recent.pop(sizes, None)) is None:
            frame = self._sized(sizes) if self._plan.symbols else self._fixed()
        self._recent[sizes] = frame
        if len(self._recent) > MOST_FRAMES:
            del self._recent[next(iter(self._recent))]
        return frame

    def _fixed(self) -> Frame:
        setting, lowered = self._setting, self._plan.lowered
        tuner = setting.gpu.tuners[self._timed]
        choose = partial(tuner.choose, kernels=setting.kernels)
        stages = settled([stage.calls() for stage in arrange(choose(self._plan.tasks))], choose)
        ends = lowered.feeds, lowered.results
        return Frame(setting, tuner, stages, Layout.of(stages, *ends, list(setting.held)), *ends)

    def _sized(self, sizes: Sequence[int]) -> Frame:
        setting, lowered = self._setting, self._plan.lowered
        sizer = Sizer(Numbers(dict(zip(self._plan.symbols, sizes, strict=True))))
        feeds, results = (list(map(sizer.view, x)) for x in (lowered.feeds, lowered.results))
        lay_out = partial(Layout.of, feeds=feeds, results=results, held=list(setting.held))
        unsettled = sizer.stages(self._stages)
        calls = every_call([call for stage in unsettled for call in stage])
        buffers = {view.buffer for call in calls for view in call.views}
        if not fits_memory(sum(buffer.nbytes for buffer in buffers)):  # choosing runs kernels
            check_memory(lay_out(settled(unsettled, first_choices)).nbytes)
        is_timed = self._timed and all(map(_is_worth_timing, sizes, self._typical))
        tuner = setting.gpu.tuners[True] if is_timed else setting.gpu.quick_tuner
        stages = settled(unsettled, partial(tuner.choose, kernels=setting.kernels))
        check_memory((layout := lay_out(stages)).nbytes)
        return Frame(setting, tuner, stages, layout, feeds, results)


def _is_worth_timing(size: int, typical: int) -> bool:
    """Few sizes are, and which they are does not depend on those that ran before."""
    return size == typical or size.bit_count() == 1
