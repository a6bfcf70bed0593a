"""From a trained model and data to a quantized file, and what that cost."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple, Unpack, get_args

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import (
    NnrtError,
    counted,
    listing,
    located,
    require,
    require_at_least,
    require_one_of,
)
from nnrt.base.files import PathLike
from nnrt.exchange.export import export
from nnrt.exchange.folding import folded
from nnrt.exchange.jobs import Options, Report
from nnrt.exchange.nnb import export as nnb
from nnrt.exchange.nnb.formats import FLOAT, Type
from nnrt.exchange.nnb.settings import Settings
from nnrt.exchange.nnb.simulation import Simulator
from nnrt.exchange.pruning import for_inference
from nnrt.exchange.reading import described
from nnrt.network.description import Role, first_of
from nnrt.runtime.bound_network import bind
from nnrt.runtime.executor import Executor, Request
from nnrt.runtime.jobs import describe_executor, with_inference_mode
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import with_recipe_saved
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.source import Source
from nnrt.tasks.options import Invocation, ModelLike, RunningOnFiles
from nnrt.tasks.quantization import trainable
from nnrt.tasks.quantization.fixed_point import Board
from nnrt.tasks.quantization.int8 import with_levels, write_compactly
from nnrt.tasks.quantization.plan import LAYERS, Plan
from nnrt.tasks.quantization.recorders import Range, Recorder, record
from nnrt.tasks.quantization.trial import Run, Score, compare, observe

_EXTENSIONS = (".nnp", ".onnx", ".nnb")
_NOTABLE_SHARE = 0.1  # of the parameters, left in floats


class QuantizationResult(NamedTuple):
    report: Report  # of the file that was written
    bytes_before: int | None  # of the float model, in the same format
    calibration_rows: int
    rows: int  # on which the two models were compared
    outputs: Sequence[Score]
    notes: Sequence[str]


def quantize(
    model: ModelLike,
    out: PathLike,
    data: PathLike,
    *,
    test: PathLike | None = None,
    recorder: Recorder = "min-max",
    samples: int = 1024,
    qat: bool = False,
    fixed_type: Literal["FIXED8", "FIXED16"] | None = None,
    executor: str | None = None,
    network: str | None = None,
    opset: int | None = None,
    api_level: int | None = None,
    nnb_version: int | None = None,
    verify: bool = True,
    **options: Unpack[RunningOnFiles],
) -> QuantizationResult:
    """Calibrate on `data`, write the model in 8 bits, and compare it with the float one."""
    task = Invocation(model, {**options, "precision": "float32"}, RunningOnFiles)
    require_at_least(1, samples=samples)
    require_one_of(get_args(Recorder), recorder=recorder)
    require_one_of((None, "FIXED8", "FIXED16"), fixed_type=fixed_type)
    with located(out := Path(out)):
        require(
            (extension := out.suffix.lower()) in _EXTENSIONS,
            f"expected a file ending in {', '.join(_EXTENSIONS)}; found {out.suffix!r}",
        )
        require(not qat or extension == ".nnp", "`qat=True` writes an .nnp, for nnrt train")
        require(not fixed_type or extension == ".nnb", "`fixed_type` applies only to an .nnb")
        require(out.parent.is_dir(), f"there is no folder {out.parent}")
    task.guard.spare_inputs([out])
    chosen = Options(executor, network, verify=verify, opset=opset, guard=task.guard)
    chosen = replace(chosen, api_level=api_level, nnb_version=nnb_version)
    paths = out, Path(data), Path(test) if test else None
    return _Quantization(task, *paths, recorder, samples, qat, fixed_type, chosen).write()


@dataclass
class _Quantization:
    """Making one checks the model and the data. `write` does the work."""

    task: Invocation  # whose batch size is for running here, and not of the file
    out: Path
    data: Path
    test: Path | None
    recorder: Recorder
    samples: int
    qat: bool
    fixed_type: str | None
    options: Options  # of the export

    def __post_init__(self) -> None:
        task, chosen = self.task, (self.options.executor, self.options.network)
        self._context = task.context(model := described(task.read(to_change=True)))
        self._executor = describe_executor(model, *chosen)
        self.options = replace(self.options, executor=None, network=None)
        self._notes: list[str] = []
        self._calibration_rows = 0
        if len(model.description.executors) > 1:
            self._notes.append(f"Only the executor {self._executor.name!r} is kept")
        with located(model.label):
            require(len(model.parameters), "no trained weights are stored; run nnrt train first")
        model, self._recorded = trainable.without_recorders(model, self._executor.network)
        model = replace(model, attachments=task.recipe.added_to(model.attachments))
        self._whole = model = with_recipe_saved(model, [self._executor])
        self._reference = runner = Runner(task, model, self._executor, self._context)
        require(runner.inputs, f"{model.label}: the network takes no input to calibrate with")
        paths = filter(None, (self.data, self.test))
        sources = [Source(task, model, [runner], x, self.out, takes_arrays=True) for x in paths]
        self._calibration, self._trial = sources[0], sources[-1]
        for source in sources:
            task.guard.protect(source.dataset.files)
        task.guard.spare_inputs([self.out])
        self._float = for_inference(with_inference_mode(model, self._executor), *chosen)
        self._folded, self._folds = folded(self._float)

    def write(self) -> QuantizationResult:
        float_bytes = self._float_bytes()
        if self.out.suffix.lower() == ".nnb":
            report, scores = self._fixed_point()
        else:
            report, scores = self._trainable() if self.qat else self._int8()
        report = replace(report, details={"folded_normalizations": self._folds, **report.details})
        calibrated, rows = self._calibration_rows, len(self._trial.order)
        notes = [f"Compared {counted(rows, 'row')} on {self._context.name}"]
        if calibrated:
            notes.insert(0, f"Calibrated on {counted(calibrated, 'row')} with {self.recorder}")
        notes += [*self._trial.journal.summary(), *self._notes, *report.notes]
        before = None if self.qat else float_bytes
        return QuantizationResult(report, before, calibrated, rows, scores, notes)

    def _float_bytes(self) -> int:
        """This also refuses early what the format cannot express."""
        with tempfile.TemporaryDirectory(prefix="nnrt-") as folder:
            path = Path(folder, self.out.name)
            try:
                report = export(self._float, path, replace(self.options, verify=False))
            except NnrtError as error:
                raise NnrtError(str(error).replace(str(path), str(self.out))) from error
            return sum(Path(name).stat().st_size for name in report.files)

    def _int8(self) -> tuple[Report, list[Score]]:
        plan, ranges = self._calibrated(self._folded)
        with located(self._whole.label):
            result = with_levels(self._folded, plan, ranges)
        scores, out = self._compared(result), self.out
        if out.suffix.lower() == ".nnp":
            write_compactly(result, out)
            report = Report("nnp", [str(out)])
        else:
            report = export(result, out, self.options)
        return replace(report, details={**_counts(plan), **report.details}), scores

    def _trainable(self) -> tuple[Report, list[Score]]:
        gone = set(self._float.parameters) - set(self._folded.parameters)
        with located(self._whole.label):
            model = trainable.folded_for_training(self._whole, self._executor, gone)
        plan, ranges = self._calibrated(model)
        result = trainable.with_recorders(model, plan, ranges, self.recorder)
        scores, out = self._compared(result), self.out
        result, notes = trainable.with_data_for(out, result, self.data, self.test)
        result.write(out)
        if not result.description.optimizers:
            self._notes.append(
                "It has no optimizer, so give nnrt train `data`. Its ranges stay fixed"
            )
        return Report("nnp", [str(out)], details=_counts(plan), notes=notes), scores

    def _fixed_point(self) -> tuple[Report, list[Score]]:
        kind, board = Type[self.fixed_type or "FIXED8"], Board(self._folded, self.options)
        formats = board.formats(kind, self._record(board.extremes))
        run = partial(board.run, Simulator(board.network, formats))
        scores = compare(self._reference, self._trial, run)
        report = nnb.write(self._folded, self.out, self.options, Settings(formats))
        buffers = (name for name in formats if name not in board.network.constants)
        if floats := [name for name in buffers if formats[name] == FLOAT]:
            self._notes.append(
                f"{listing(floats)} stay FLOAT32: {kind.name} cannot hold them, or the runtime "
                "would compute them wrongly"
            )
        ports = {
            f"{role}_types": ", ".join(f"{name} {formats[x]}" for name, x in variables.items())
            for role, variables in (("input", board.inputs), ("output", board.outputs))
        }
        return replace(report, details={**ports, **report.details}), scores

    def _calibrated(self, model: ModelData) -> tuple[Plan, dict[str, Range]]:
        bound = bind(model, first_of(model.description.executors))
        plan = Plan([bound])
        require(
            plan.weights,
            f"{model.label}: found no layer with float weights to quantize; "
            f"those are {', '.join(LAYERS)}",
        )
        sizes = {name: x.size for name, x in bound.parameters.items()}
        rest = sorted(sizes.keys() - plan.weights.keys(), key=lambda name: (-sizes[name], name))
        if (share := sum(sizes[name] for name in rest) / sum(sizes.values())) > _NOTABLE_SHARE:
            largest = listing(rest, most=3)
            self._notes.append(f"{share:.0%} of the parameters stay floats: {largest}")
        ranges = dict(self._recorded)
        if ranges:
            self._notes.append("The ranges are those that training recorded")
        if unknown := [name for name in plan.activations if name not in ranges]:
            ranges |= self._record(self._watching(model, unknown))
        return plan, ranges

    def _watching(self, model: ModelData, variables: Sequence[str]) -> Run:
        """A run that gives these variables, which need have no axis of samples."""
        job = first_of(model.description.executors)
        probe = replace(job, evaluations=1, combination="last", results=list(map(Role, variables)))
        request = Request(batch_size=self.task.batch_size, seed=self.task.seed, job=probe)
        executor = Executor(with_inference_mode(model, probe), request, self._context)
        length_for = cache(bind(model, job).length_for)

        def run(inputs: Mapping[str, Array], count: int) -> dict[str, Array]:
            rows = np.arange(length_for(count)).clip(max=count - 1)
            return executor.forward({name: inputs[name][rows] for name in executor.inputs})

        return run

    def _record(self, run: Run) -> dict[str, Range]:
        """On a random choice of rows, since data are often sorted by class."""
        source, random = self._calibration, np.random.default_rng(self.task.seed)
        order = random.permutation(source.order)[: self.samples]
        self._calibration_rows = len(order)
        return record(observe(self._reference, source, run, order), self.recorder)

    def _compared(self, quantized: ModelData) -> list[Score]:
        job = first_of(quantized.description.executors)
        runner = Runner(self.task, quantized, job, self._context)
        return compare(self._reference, self._trial, runner.run)


def _counts(plan: Plan) -> dict[str, int | str]:
    return {"int8_weights": len(plan.weights), "int8_activations": len(plan.activations)}
