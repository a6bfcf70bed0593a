"""From a trained model and data to a quantized file, and what that cost."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from nnrt.data.recipe import Recipe
from nnrt.exchange.export import export
from nnrt.exchange.folding import folded
from nnrt.exchange.jobs import Options, Report
from nnrt.exchange.nnb import export as nnb
from nnrt.exchange.nnb.formats import FLOAT, Type
from nnrt.exchange.nnb.settings import Settings
from nnrt.exchange.nnb.simulation import Simulator
from nnrt.exchange.pruning import for_inference
from nnrt.exchange.reading import described
from nnrt.network.description import ExecutorSpec, Role, first_of
from nnrt.runtime.bound_network import bind
from nnrt.runtime.contexts import Context
from nnrt.runtime.executor import Executor
from nnrt.runtime.executor import Request as ExecutorRequest
from nnrt.runtime.jobs import describe_executor, with_inference_mode
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import with_recipe_saved
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.options import Invocation, ModelLike, RunningOnFiles
from nnrt.tasks.quantization import trainable
from nnrt.tasks.quantization.fixed_point import Board
from nnrt.tasks.quantization.int8 import with_levels, write_compactly
from nnrt.tasks.quantization.plan import LAYERS, Plan
from nnrt.tasks.quantization.recorders import Range, Recorder, record
from nnrt.tasks.quantization.trainable import with_data_for
from nnrt.tasks.quantization.trial import Run, Score, Trial

_EXTENSIONS = (".nnp", ".onnx", ".nnb")
_NOTABLE_SHARE = 0.1  # of the parameters, left in floats


class Request(NamedTuple):
    task: Invocation  # whose batch size is for running here, and not of the file
    out: Path
    data: Path
    test: Path | None
    recorder: Recorder
    samples: int
    qat: bool
    fixed_type: str | None
    options: Options  # of the export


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
    read = described(task.read())
    request = Request(task, *paths, recorder, samples, qat, fixed_type, chosen)
    return _Quantization(read, task.context(read), request).write()


class _Quantization:
    """Making one checks the model and the data. `write` does the work."""

    def __init__(self, model: ModelData, context: Context, request: Request) -> None:
        self._context, self._request = context, request
        self._executor = describe_executor(model, request.options.executor, request.options.network)
        self._options = replace(request.options, executor=None, network=None)
        self._notes: list[str] = []
        self._calibration_rows = 0
        if len(model.description.executors) > 1:
            self._notes.append(f"Only the executor {self._executor.name!r} is kept")
        with located(model.label):
            require(len(model.parameters), "no trained weights are stored; run nnrt train first")
        model, self._recorded = trainable.without_recorders(model, self._executor.network)
        model = replace(model, attachments=request.task.recipe.added_to(model.attachments))
        self._whole = model = with_recipe_saved(model, [self._executor])
        runner = self._runner(model, self._executor)
        trials = [
            Trial(model, runner, data, request.out, request.task.recipe, request.task.style)
            for data in filter(None, [request.data, request.test])
        ]
        self._calibration, self.test = trials[0], trials[-1]
        for trial in trials:
            request.options.guard.protect(trial.source.samples.dataset.files)
        request.options.guard.spare_inputs([request.out])
        self._float = for_inference(
            with_inference_mode(model, self._executor),
            request.options.executor,
            request.options.network,
        )
        self._folded, self._folds = folded(self._float)

    def write(self) -> QuantizationResult:
        request, out = self._request, self._request.out
        float_bytes = self._float_bytes()
        if out.suffix.lower() == ".nnb":
            report, scores = self._fixed_point()
        else:
            report, scores = self._trainable() if request.qat else self._int8()
        report = replace(report, details={"folded_normalizations": self._folds, **report.details})
        calibrated, rows = self._calibration_rows, self.test.rows
        notes = [f"Compared {counted(rows, 'row')} on {self._context.name}"]
        if calibrated:
            notes.insert(0, f"Calibrated on {counted(calibrated, 'row')} with {request.recorder}")
        notes += [*self.test.source.journal.summary(), *self._notes, *report.notes]
        before = None if request.qat else float_bytes
        return QuantizationResult(report, before, calibrated, rows, scores, notes)

    def _float_bytes(self) -> int:
        """This also refuses early what the format cannot express."""
        with tempfile.TemporaryDirectory(prefix="nnrt-") as folder:
            path = Path(folder, self._request.out.name)
            try:
                report = export(self._float, path, replace(self._options, verify=False))
            except NnrtError as error:
                raise NnrtError(str(error).replace(str(path), str(self._request.out))) from error
            return sum(Path(name).stat().st_size for name in report.files)

    def _int8(self) -> tuple[Report, list[Score]]:
        plan, ranges = self._calibrated(self._folded)
        with located(self._whole.label):
            result = with_levels(self._folded, plan, ranges)
        scores, out = self.test.compare(self._run_of(result)), self._request.out
        if out.suffix.lower() == ".nnp":
            write_compactly(result, out)
            report = Report("nnp", [str(out)])
        else:
            report = export(result, out, self._options)
        return replace(report, details={**_counts(plan), **report.details}), scores

    def _trainable(self) -> tuple[Report, list[Score]]:
        gone = set(self._float.parameters) - set(self._folded.parameters)
        with located(self._whole.label):
            model = trainable.folded_for_training(self._whole, self._executor, gone)
        plan, ranges = self._calibrated(model)
        result = trainable.with_recorders(model, plan, ranges, self._request.recorder)
        scores, out = self.test.compare(self._run_of(result)), self._request.out
        result, notes = with_data_for(out, result, self._request.data, self._request.test)
        result.write(out)
        if not result.description.optimizers:
            self._notes.append(
                "It has no optimizer, so give nnrt train `data`. Its ranges stay fixed"
            )
        return Report("nnp", [str(out)], details=_counts(plan), notes=notes), scores

    def _fixed_point(self) -> tuple[Report, list[Score]]:
        kind, board = Type[self._request.fixed_type or "FIXED8"], Board(self._folded, self._options)
        formats = board.formats(kind, self._record(board.extremes))
        scores = self.test.compare(partial(board.run, Simulator(board.network, formats)))
        report = nnb.write(self._folded, self._request.out, self._options, Settings(formats))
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
            self._notes.append(
                f"{share:.0%} of the parameters stay floats: {listing(rest, most=3)}"
            )
        ranges = dict(self._recorded)
        if ranges:
            self._notes.append("The ranges are those that training recorded")
        if unknown := [name for name in plan.activations if name not in ranges]:
            ranges |= self._record(self._watching(model, unknown))
        return plan, ranges

    def _watching(self, model: ModelData, variables: Sequence[str]) -> Run:
        """A run that gives these variables, which need have no axis of samples."""
        request, job = self._request, first_of(model.description.executors)
        probe = replace(job, evaluations=1, combination="last", results=list(map(Role, variables)))
        asked = ExecutorRequest(
            batch_size=request.task.batch_size, seed=request.task.seed, job=probe
        )
        executor = Executor(with_inference_mode(model, probe), asked, self._context)
        length_for = cache(bind(model, first_of(model.description.executors)).length_for)

        def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
            count = len(next(iter(inputs.values())))
            rows = np.arange(length_for(count)).clip(max=count - 1)
            return executor.forward({name: inputs[name][rows] for name in executor.inputs})

        return run

    def _record(self, run: Run) -> dict[str, Range]:
        request = self._request
        self._calibration_rows = min(request.samples, self._calibration.rows)
        return record(
            self._calibration.observe(run, request.samples, request.task.seed), request.recorder
        )

    def _runner(self, model: ModelData, executor: ExecutorSpec) -> Runner:
        return Runner(
            model,
            executor,
            self._context,
            self._request.task.batch_size,
            self._request.task.seed,
            Recipe(),
        )

    def _run_of(self, model: ModelData) -> Run:
        runner = self._runner(model, first_of(model.description.executors))
        return lambda inputs: runner.run(inputs, len(next(iter(inputs.values()))))


def _counts(plan: Plan) -> dict[str, int | str]:
    return {"int8_weights": len(plan.weights), "int8_activations": len(plan.activations)}
