"""Giving a model the optimizer, monitors, last layer and loss that fine-tuning asks for."""

from collections.abc import Iterable, Iterator, Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import listing, require
from nnrt.base.naming import unused
from nnrt.factory.network import is_parameter
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.runtime.bound_network import Job, public_name
from nnrt.runtime.model_data import ModelData
from nnrt.training.finetune_network import Editor, is_weighted, keep_only

DEFAULT_RATE = 0.001
_STATISTICS_DECAY = 0.9
# The inputs that a function updates itself, or that are not numbers to learn.
_UNTRAINED_INPUTS = {
    "BatchNormalization": slice(-2, None),
    "SyncBatchNormalization": slice(-2, None),
    "FusedBatchNormalization": slice(3, 5),
    "MeanSubtraction": slice(1, None),
    "SpectralNorm": slice(1, None),
    "BinaryConnectAffine": slice(2, 3),
    "BinaryConnectConvolution": slice(2, 3),
    "BinaryWeightAffine": slice(2, 4),
    "BinaryWeightConvolution": slice(2, 4),
    "INQAffine": slice(2, 3),
    "INQConvolution": slice(2, 3),
}


def jobs_of(description: pb.NNablaProtoBuf) -> list[Job]:
    return [*description.optimizer, *description.monitor, *description.executor]


def _results(job: Job) -> Sequence[pb.LossVariable | pb.MonitorVariable | pb.OutputVariable]:
    if isinstance(job, pb.Optimizer):
        return job.loss_variable
    return job.monitor_variable if isinstance(job, pb.Monitor) else job.output_variable


def roots_of(job: Job) -> list[str]:
    return [entry.variable_name for entry in _results(job)]


def main_output(executor: pb.Executor) -> pb.OutputVariable:
    """The prediction of `y`, as Console names it, or else the first output."""
    require(executor.output_variable, f"executor {executor.name!r} has no output")
    named = (y for y in executor.output_variable if public_name(y) in ("y'", "y"))
    return next(named, executor.output_variable[0])


def inputs_of(model: ModelData, executor: pb.Executor) -> set[str]:
    """The data that the main output is computed from."""
    needed = Editor(model, executor.network_name).upstream([main_output(executor).variable_name])
    return {public_name(x) for x in executor.data_variable if x.variable_name in needed}


def _copy_network(model: ModelData, name: str, new_name: str) -> pb.Network:
    original = Editor(model, name).network
    new_name = unused(new_name, by_name(model.description.network))
    network = model.description.network.add()
    network.CopyFrom(original)
    network.name = new_name
    return network


def _use_batch_statistics(network: pb.Network, in_training: bool) -> None:
    for function in network.function:
        if function.type.endswith("BatchNormalization") and (
            field := function.WhichOneof("parameter")
        ):
            settings = getattr(function, field)
            settings.batch_stat = in_training
            settings.decay_rate = settings.decay_rate or _STATISTICS_DECAY


def add_training(model: ModelData, executor: pb.Executor, batch_size: int) -> None:
    """An optimizer on a copy of the executor's network. For now, its loss is the output."""
    network = _copy_network(model, executor.network_name, "Training")
    # The statistics of a single row would be meaningless.
    _use_batch_statistics(network, in_training=batch_size > 1)
    output = main_output(executor).variable_name
    names = Editor(model, network.name).parameters([output])
    fixed = {
        name
        for function in network.function
        for name in function.input[_UNTRAINED_INPUTS.get(function.type, slice(0))]
    }
    # Nor are stored constants that no gradient reaches, which weight decay would wear away.
    linked = {name for f in network.function if f.type != "Unlink" for name in f.input}
    stored = model.parameters.stored
    fixed.update(n for n in names if n not in linked and n in stored and not stored[n].need_grad)
    adam = {"alpha": DEFAULT_RATE, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    model.description.optimizer.add(
        name="Optimizer",
        network_name=network.name,
        solver={"type": "Adam", "adam_param": adam},
        update_interval=1,
        data_variable=executor.data_variable,
        generator_variable=executor.generator_variable,
        loss_variable=[{"variable_name": output}],
        parameter_variable=[
            {"variable_name": name, "learning_rate_multiplier": float(name not in fixed)}
            for name in names
        ],
    )


def add_monitors(model: ModelData, names: Sequence[str]) -> list[pb.Monitor]:
    """Monitors of the first optimizer's loss, with the network as it is at inference."""
    optimizer = model.description.optimizer[0]
    network = _copy_network(model, optimizer.network_name, "Validation")
    _use_batch_statistics(network, in_training=False)
    for function in network.function:
        if function.type == "Dropout":
            function.type = "Identity"
            function.ClearField("dropout_param")
    return [
        model.description.monitor.add(
            name=name,
            network_name=network.name,
            data_variable=optimizer.data_variable,
            generator_variable=optimizer.generator_variable,
            monitor_variable=[{"variable_name": y, "type": "Error"} for y in roots_of(optimizer)],
        )
        for name in names
    ]


class Ends:
    """Rewrites what follows the prediction, or the last weighted layer, in every network."""

    def __init__(
        self, model: ModelData, executor: pb.Executor, target: str, loss: str, label_divisor: int
    ) -> None:
        self._label_divisor = label_divisor
        self._model, self._executor, self._target, self._loss = model, executor, target, loss
        self._inputs, self._output = (
            inputs_of(model, executor),
            main_output(executor).variable_name,
        )
        self._jobs = jobs_of(model.description)

    def replace_head(self, outputs: int, is_map: bool) -> str:
        """Returns a line that says what was replaced."""
        model = self._model
        main = Editor(model, self._executor.network_name)
        old = main.last_weighted(self._output)
        old_name, weight = old.name, old.input[1]
        before = _parameter_names(model)
        name = unused("Classifier", {n.partition("/")[0] for n in [*before, *model.parameters]})
        for editor, jobs in self._networks():
            layers = [f for f in editor.network.function if is_weighted(f) and weight in f.input]
            if not layers:
                continue
            require(
                len(layers) == 1,
                f"network {editor.network.name!r} uses the last layer's weights {len(layers)} "
                f"times, in {listing(f.name for f in layers)}; it cannot be replaced",
            )
            gone = set(editor.downstream(layers[0].output))
            scores = editor.add_head(layers[0], name, outputs, is_map)
            added = [p for p in editor.parameters([scores]) if p.startswith(f"{name}/")]
            prediction = editor.add_activation(scores, self._loss)
            for job in jobs:
                if not gone.intersection(roots_of(job)):
                    continue
                self._finish(editor, job, prediction, gone)
                if not isinstance(job, pb.Monitor):
                    for parameter in added:
                        job.parameter_variable.add(
                            variable_name=parameter,
                            learning_rate_multiplier=isinstance(job, pb.Optimizer),
                        )
            _tidy(editor, jobs, [] if jobs else [prediction])
        _drop_parameters(model, before)
        return f"Replaced {old_name!r} and what follows it with {name!r}, of {outputs} outputs"

    def set_loss(self) -> None:
        """In the optimizers and monitors that have a target or, if just made, no loss yet."""
        activation = Editor(self._model, self._executor.network_name).activation(self._output)
        trains = False
        for editor, jobs in self._networks():
            changed = False
            for job in jobs:
                if not isinstance(job, pb.Executor) and (found := self._prediction(editor, job)):
                    self._finish(editor, job, editor.ending_like(found, activation), {found})
                    changed, trains = True, trains or isinstance(job, pb.Optimizer)
            if changed:
                _tidy(editor, jobs, [])
        require(
            trains,
            f"expected an optimizer that compares the executor's output with {self._target!r}, "
            "found none, so the loss cannot be replaced",
        )

    def _networks(self) -> Iterator[tuple[Editor, list[Job]]]:
        for name in by_name(self._model.description.network):
            yield Editor(self._model, name), [j for j in self._jobs if j.network_name == name]

    def _targets(self, job: Job) -> list[str]:
        return [x.variable_name for x in job.data_variable if public_name(x) == self._target]

    def _prediction(self, editor: Editor, job: Job) -> str | None:
        """What the job compares with its target: the last such value, if there are several."""
        if not self._targets(job):
            return self._output if roots_of(job) == [self._output] else None
        labelled = set(editor.downstream(self._targets(job)))
        inputs = [x.variable_name for x in job.data_variable if public_name(x) in self._inputs]
        computed = set(editor.downstream(inputs)).intersection(editor.upstream(roots_of(job)))
        found = [
            name
            for function in editor.network.function
            if labelled.intersection(function.input) and computed.intersection(function.output)
            for name in function.input
            if name in computed and name not in labelled
        ]
        sample = Editor(self._model, self._executor.network_name).shape(self._output)
        plain = (
            name for name in reversed(found) if not by_name(editor.network.variable)[name].repeat_id
        )
        return next((name for name in plain if _alike(editor.shape(name), sample)), None)

    def _finish(self, editor: Editor, job: Job, prediction: str, gone: set[str]) -> None:
        """Put the new result in place of those in `gone` and those that need the old target."""
        if isinstance(job, pb.Executor):
            outputs = [main_output(job), *job.output_variable]
            first = next(y for y in outputs if y.variable_name in gone)
            first.data_name, first.variable_name = public_name(first), prediction
            keep_only(job.output_variable, lambda y: y.variable_name not in gone)
            keep_only(job.loss_variable, lambda y: y.variable_name not in gone)
            return
        gone = gone.union(editor.downstream(self._targets(job)))
        target = editor.add_target(prediction, self._loss)
        job.data_variable.add(variable_name=target, data_name=self._target)
        if self._label_divisor > 1:
            target = editor.add_unscaling(target, self._label_divisor)
        if isinstance(job, pb.Optimizer):
            keep_only(job.loss_variable, lambda y: y.variable_name not in gone)
            job.loss_variable.add(variable_name=editor.add_loss(prediction, target, self._loss))
        else:
            del job.monitor_variable[:]
            error = editor.add_error(prediction, target, self._loss)
            job.monitor_variable.add(variable_name=error, type="Error")


def _alike(first: Shape, second: Shape) -> bool:
    """Two networks that pin their batch sizes may pin different ones."""
    return first[1:] == second[1:] and (-1 in first) == (-1 in second)


def _tidy(editor: Editor, jobs: Sequence[Job], also: Sequence[str]) -> None:
    """Remove what no job needs any more, from the network and from the jobs' lists."""
    roots = [name for job in jobs for name in roots_of(job)]
    backward = [
        y.variable_name for j in jobs if isinstance(j, pb.Executor) for y in j.loss_variable
    ]
    editor.prune([*roots, *backward, *also])
    declared = by_name(editor.network.variable)
    for job in jobs:
        needed = set(editor.upstream([*roots_of(job), *backward]))
        keep_only(job.data_variable, lambda x: x.variable_name in needed)  # noqa: B023
        keep_only(job.generator_variable, lambda x: x.variable_name in declared)
        if not isinstance(job, pb.Monitor):
            # A name with an index stands for a copy in a loop, and is declared under another.
            keep_only(
                job.parameter_variable,
                lambda x: x.variable_name in declared or "[" in x.variable_name,
            )


def _parameter_names(model: ModelData) -> dict[str, pb.Variable]:
    networks = by_name(model.description.network).values()
    return {v.name: v for network in networks for v in network.variable if is_parameter(v)}


def _drop_parameters(model: ModelData, before: Iterable[str]) -> None:
    """Those of the removed layers. Training starts the new ones, in slices if need be."""
    after = _parameter_names(model)
    for name in before:
        if name not in after:
            model.parameters.stored.pop(name, None)
