"""Giving a model the optimizer, monitors, last layer and loss that fine-tuning asks for."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.base.errors import listing, require
from nnrt.base.names import unused
from nnrt.format.schema import as_stored_solver
from nnrt.functions import FUNCTIONS
from nnrt.network.description import (
    ExecutorSpec,
    Job,
    MonitorSpec,
    OptimizerSpec,
    Role,
    SolverSpec,
    first_of,
)
from nnrt.network.inference_mode import normalizes_each_sample
from nnrt.network.network import Network
from nnrt.runtime.model_data import ModelData
from nnrt.training.finetune_network import Editor, is_weighted

DEFAULT_RATE = 0.001
_STATISTICS_DECAY = float(np.float32(0.9))


def main_output(executor: ExecutorSpec) -> Role:
    """The prediction of `y`, as Console names it, or else the first output."""
    require(executor.results, f"executor {executor.name!r} has no output")
    named = (y for y in executor.results if y.name in ("y'", "y"))
    return next(named, executor.results[0])


def inputs_of(model: ModelData, executor: ExecutorSpec) -> set[str]:
    """The data that the main output is computed from. Training may know them by other names."""
    network = Editor(model, executor.network).network
    needed = network.upstream([main_output(executor).variable])
    jobs = model.description.jobs() if network.has_types else [executor]
    return {x.name for job in jobs for x in job.inputs if x.variable in needed}


def _copy_network(model: ModelData, name: str, new_name: str, in_training: bool) -> Network:
    networks = model.description.networks
    network = replace(deepcopy(Editor(model, name).network), name=unused(new_name, networks))
    for function in (f for f in network.functions if "batch_stat" in f.arguments and f.inputs):
        settings = function.arguments
        if not (settings["batch_stat"] and normalizes_each_sample(function, network.variables)):
            settings["batch_stat"] = in_training
        settings["decay_rate"] = settings["decay_rate"] or _STATISTICS_DECAY
    return networks.setdefault(network.name, network)


def add_training(model: ModelData, executor: ExecutorSpec, batch_size: int) -> None:
    """An optimizer on a copy of the executor's network. For now, its loss is the output."""
    # The statistics of a single row would be meaningless.
    network = _copy_network(model, executor.network, "Training", in_training=batch_size > 1)
    output = main_output(executor).variable
    names = Editor(model, network.name).parameters([output])
    known = (f for f in network.functions if f.type in FUNCTIONS)
    fixed = {name for f in known for name in f.inputs[FUNCTIONS[f.type].traits.state]}
    # Nor are stored constants that no gradient reaches, which weight decay would wear away.
    linked = {name for f in network.functions if f.type != "Unlink" for name in f.inputs}
    stored = model.parameters.stored
    fixed.update(n for n in names if n not in linked and n in stored and not stored[n].need_grad)
    adam = {"alpha": DEFAULT_RATE, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    model.description.optimizers["Optimizer"] = OptimizerSpec(
        "Optimizer",
        network.name,
        deepcopy(executor.inputs),
        deepcopy(executor.generators),
        [Role(output)],
        [Role(name, multiplier=float(name not in fixed)) for name in names],
        solver=as_stored_solver(SolverSpec("Adam", adam)),
        update_interval=1,
    )


def add_monitor(model: ModelData, name: str) -> MonitorSpec:
    """A monitor of the first optimizer's loss, with the network as it is at inference."""
    optimizer = deepcopy(first_of(model.description.optimizers))
    network = _copy_network(model, optimizer.network, "Validation", in_training=False)
    for function in network.functions:
        if function.type == "Dropout":
            function.type, function.arguments = "Identity", {}
    results = [Role(y, type="Error") for y in optimizer.roots]
    monitor = MonitorSpec(name, network.name, optimizer.inputs, optimizer.generators, results)
    return model.description.monitors.setdefault(name, monitor)


class Ends:
    """Rewrites what follows the prediction, or the last weighted layer, in every network."""

    def __init__(
        self, model: ModelData, executor: ExecutorSpec, target: str, loss: str, label_divisor: int
    ) -> None:
        self._model, self._target, self._loss = model, target, loss
        self._label_divisor = label_divisor
        self._inputs, self._output = inputs_of(model, executor), main_output(executor).variable
        self._main = Editor(model, executor.network)

    def replace_head(self, outputs: int, is_map: bool) -> str:
        """Returns a line that says what was replaced."""
        model, main = self._model, self._main
        old, ending = main.last_weighted(self._output), main.activation(self._output)
        old_name, weight = old.name, old.inputs[1]
        before = _parameter_names(model)
        name = unused("Classifier", {n.partition("/")[0] for n in [*before, *model.parameters]})
        for editor, jobs in self._networks():
            layers = [f for f in editor.network.functions if is_weighted(f) and weight in f.inputs]
            if not layers:
                continue
            require(
                len(layers) == 1,
                f"network {editor.network.name!r} uses the last layer's weights {len(layers)} "
                f"times, in {listing(f.name for f in layers)}; it cannot be replaced",
            )
            gone = set(editor.network.downstream(layers[0].outputs))
            scores = editor.add_head(layers[0], name, outputs, is_map)
            added = [p for p in editor.parameters([scores]) if p.startswith(f"{name}/")]
            prediction = output = editor.add_activation(scores, self._loss)
            if editor.network.has_types:  # its callers apply what the model left to them
                output = editor.ending_like(prediction, ending)
            for job in jobs:
                if not gone.intersection(job.roots):
                    continue
                result = output if isinstance(job, ExecutorSpec) else prediction
                self._finish(editor, job, result, gone)
                if not isinstance(job, MonitorSpec):
                    multiplier = float(isinstance(job, OptimizerSpec))
                    job.parameters += (Role(x, multiplier=multiplier) for x in added)
            _tidy(editor, jobs, [] if jobs else [prediction])
        # Training starts the new parameters, in slices if need be.
        for removed in set(before).difference(_parameter_names(model)):
            model.parameters.stored.pop(removed, None)
        return f"Replaced {old_name!r} and what follows it with {name!r}, of {outputs} outputs"

    def set_loss(self) -> None:
        """In the optimizers and monitors that have a target or, if just made, no loss yet."""
        activation = self._main.activation(self._output)
        trains = False
        for editor, jobs in self._networks():
            changed = False
            for job in jobs:
                if not isinstance(job, ExecutorSpec) and (found := self._prediction(editor, job)):
                    self._finish(editor, job, editor.ending_like(found, activation), {found})
                    changed, trains = True, trains or isinstance(job, OptimizerSpec)
            if changed:
                _tidy(editor, jobs, [])
        require(
            trains,
            f"expected an optimizer that compares the executor's output with {self._target!r}, "
            "found none, so the loss cannot be replaced",
        )

    def _networks(self) -> Iterator[tuple[Editor, list[Job]]]:
        for name in self._model.description.networks:
            yield Editor(self._model, name), self._model.description.jobs(name)

    def _targets(self, job: Job) -> list[str]:
        return [x.variable for x in job.inputs if x.name == self._target]

    def _prediction(self, editor: Editor, job: Job) -> str | None:
        """What the job compares with its target: the last such value, if there are several."""
        if not self._targets(job):
            return self._output if job.roots == [self._output] else None
        labelled = set(editor.network.downstream(self._targets(job)))
        inputs = [x.variable for x in job.inputs if x.name in self._inputs]
        computed = set(editor.network.downstream(inputs)) & set(editor.network.upstream(job.roots))
        found = [
            name
            for function in editor.network.functions
            if labelled.intersection(function.inputs) and computed.intersection(function.outputs)
            for name in function.inputs
            if name in computed and name not in labelled
        ]
        sample = self._main.shape(self._output)
        plain = (name for name in reversed(found) if not editor.network.variables[name].loops)
        return next((name for name in plain if _alike(editor.shape(name), sample)), None)

    def _finish(self, editor: Editor, job: Job, prediction: str, gone: set[str]) -> None:
        """Put the new result in place of those in `gone` and those that need the old target."""
        if isinstance(job, ExecutorSpec):
            outputs = [main_output(job), *job.results]
            first = next(y for y in outputs if y.variable in gone)
            first.data_name, first.variable = first.name, prediction
            job.results = [y for y in job.results if y.variable not in gone]
            job.losses = [y for y in job.losses if y.variable not in gone]
            return
        gone = gone.union(editor.network.downstream(self._targets(job)))
        target = editor.add_target(prediction, self._loss)
        job.inputs.append(Role(target, self._target))
        if self._label_divisor > 1:
            target = editor.add_unscaling(target, self._label_divisor)
        if isinstance(job, OptimizerSpec):
            job.results = [y for y in job.results if y.variable not in gone]
            job.results.append(Role(editor.add_loss(prediction, target, self._loss)))
        else:
            job.results = [Role(editor.add_error(prediction, target, self._loss), type="Error")]


def _alike(first: Shape, second: Shape) -> bool:
    """Two networks that pin their batch sizes may pin different ones."""
    return first[1:] == second[1:] and (-1 in first) == (-1 in second)


def _tidy(editor: Editor, jobs: Sequence[Job], also: Sequence[str]) -> None:
    """Remove what no job needs any more, from the network and from the jobs' lists."""
    roots = [name for job in jobs for name in job.roots]
    executors = [job for job in jobs if isinstance(job, ExecutorSpec)]
    backward = [y.variable for job in executors for y in job.losses]
    # An imported model keeps all of its inputs.
    kept = [x.variable for job in executors for x in job.inputs if editor.network.has_types]
    editor.prune([*roots, *backward, *also, *kept])
    declared = editor.network.variables
    for job in jobs:
        needed = set(editor.network.upstream([*job.roots, *backward]))
        job.inputs = [x for x in job.inputs if x.variable in needed or x.variable in kept]
        job.generators = [x for x in job.generators if x.variable in declared]
        # A name with an index stands for a copy in a loop, and is declared under another.
        job.parameters = [x for x in job.parameters if x.variable in declared or "[" in x.variable]


def _parameter_names(model: ModelData) -> list[str]:
    return [name for x in model.description.networks.values() for name in x.parameters()]
