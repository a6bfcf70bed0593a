"""The file for quantization-aware training, and the way back from it.

All that is added is named `nnrt_qat/...`. Trained files are recognized by that, so it must stay.
"""

import os
import warnings
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtWarning, listing
from nnrt.base.files import seen_from
from nnrt.base.names import Names
from nnrt.data.arrays import is_numpy_file
from nnrt.data.cache import is_cache
from nnrt.data.dataset import places_of
from nnrt.exchange.folding import folded
from nnrt.exchange.pruning import with_used_parameters
from nnrt.format.bundle import StoredParameter
from nnrt.network.description import Description, ExecutorSpec, OptimizerSpec
from nnrt.network.loops import without_loops
from nnrt.network.network import Function, Network
from nnrt.runtime.bound_network import bind
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.quantization.plan import Insertion, Plan, Weight
from nnrt.tasks.quantization.recorders import (
    DECAY,
    LEAST_SCALE,
    SYMMETRIC,
    UNSIGNED,
    Range,
    Recorder,
)

_SCOPE = "nnrt_qat/"


def folded_for_training(
    model: ModelData, executor: ExecutorSpec, gone: Collection[str]
) -> ModelData:
    """The training set-up with `executor` alone, and with no loops.

    Normalizations whose parameters are `gone` from the executor are folded in every network.
    """
    description = replace(model.description, executors={executor.name: executor})
    used = dict.fromkeys(job.network for job in description.jobs())
    description = without_loops(description, used)
    description.networks = {name: description.networks[name] for name in used}
    for function in (f for network in description.networks.values() for f in network.functions):
        if "batch_stat" in function.arguments and all(x in gone for x in function.inputs[1:5]):
            function.arguments["batch_stat"] = False
    _separate_optimizers(description)
    return folded(with_used_parameters(model, description, {}))[0]


def _separate_optimizers(description: Description) -> None:
    """Recorders must see only training, so no executor or monitor may share their network."""
    names = Names(description.networks)
    for shared in dict.fromkeys(optimizer.network for optimizer in description.optimizers.values()):
        jobs = description.jobs(shared)
        optimizers = [job for job in jobs if isinstance(job, OptimizerSpec)]
        if len(optimizers) < len(jobs):
            name = names.fresh(f"{shared}_training")
            description.networks[name] = replace(deepcopy(description.networks[shared]), name=name)
            for optimizer in optimizers:
                optimizer.network = name


def with_recorders(
    model: ModelData, plan: Plan, ranges: Mapping[str, Range], recorder: Recorder
) -> ModelData:
    """`model` is folded for training. `plan` and `ranges` are those of its executor."""
    starts: dict[str, Range] = {}
    for name, activation in plan.activations.items():
        for role in activation.roles:
            least, most = zip(ranges[name], starts.get(role, ranges[name]), strict=True)
            starts[role] = Range(min(least), max(most))
    description = deepcopy(model.description)
    added: dict[str, StoredParameter] = {}
    unreached = dict(plan.weights) if description.optimizers else {}
    for network in description.networks.values():
        jobs = model.description.jobs(network.name)
        own = Plan([bind(model, job) for job in jobs], only=plan.weights)
        rounding, trains = _Rounding(network, recorder), isinstance(jobs[0], OptimizerSpec)
        for name, activation in own.activations.items():
            if known := [role for role in activation.roles if role in starts]:
                role = known[0]
                y = rounding.activation(name, activation.rank, role, starts[role], records=trains)
                rounding.substitute(name, y, activation.readers)
        for name in own.weights:
            rounding.substitute(name, rounding.weight(name, plan.weights[name]))
            if trains:
                unreached.pop(name, None)
        rounding.finish()
        added |= rounding.added
        description.list_parameters(network, {})
    if unreached:
        warnings.warn(
            f"training will not adapt {listing(unreached)}: no optimizer has these layers",
            NnrtWarning,
            stacklevel=2,
        )
    return with_used_parameters(model, description, added)


class _Rounding(Insertion):
    """Rounds to levels and back, with gradients that pass straight through."""

    def __init__(self, network: Network, recorder: Recorder) -> None:
        super().__init__(network)
        self._recorder = recorder

    def weight(self, name: str, weight: Weight) -> str:
        """Its scales follow it as it is trained."""
        stem, whole, each = _SCOPE + name, weight.shape, weight.scale_shape
        x = self.call("Unlink", [name], f"{stem}.values", whole)
        x = self.call("Abs", [x], f"{stem}.magnitudes", whole)
        if axes := weight.shared_axes:
            x = self.call("Max", [x], f"{stem}.largest", each, axes=axes, keep_dims=True)
        x = self.call("MulScalar", [x], f"{stem}.step", each, val=1 / SYMMETRIC.highest)
        scale = self.call("MaximumScalar", [x], f"{stem}.scale", each, val=LEAST_SCALE)
        # Not DequantizeLinear, through which nnabla could not train with a computed scale.
        x = self.call("Div2", [name, scale], f"{stem}.scaled", whole)
        x = self.call("Round", [x], f"{stem}.levels", whole)
        return self.call("Mul2", [x, scale], f"{stem}.rounded", whole)

    def activation(self, name: str, rank: int, role: str, start: Range, *, records: bool) -> str:
        stem = _SCOPE + name
        one, kind = (1,) * rank, SYMMETRIC if self._recorder == "abs-max" else UNSIGNED
        ends = [
            self.store(f"{_SCOPE}{role}_{end}", np.full(one, x))
            for end, x in start._asdict().items()
        ]
        if records:
            ends = self._recorded(name, one, *ends)
        levels = [
            # nnabla would send a gradient to a parameter here, and then refuse to.
            self.call("Constant", [], f"{stem}.{end}", one, val=x, shape=one)
            for end, x in (("lowest", kind.lowest), ("highest", kind.highest))
        ]
        y, given = f"{stem}.rounded", {"ste_fine_grained": True, "eps": LEAST_SCALE}
        return self.call("MinMaxQuantize", [name, *ends, *levels], y, self.shape(name), **given)

    def _recorded(self, name: str, one: Shape, least: str, most: str) -> list[str]:
        """The ends of the range, updated from this batch."""
        stem = _SCOPE + name
        x = self.call("Unlink", [name], f"{stem}.values", self.shape(name))

        def step(kind: str, inputs: list[str], part: str, **given: object) -> str:
            return self.call(kind, inputs, f"{stem}.{part}", one, **given)

        def updated(end: str, old: str, kind: str) -> str:
            y = step(kind[:3], [x], f"batch_{end}", axes=range(len(one)), keep_dims=True)
            if self._recorder != "moving-average":
                return step(f"{kind}2", [old, y], f"new_{end}")
            y = step(f"{kind}Scalar", [y], f"{end}_with_zero", val=0)
            y = step("MulScalar", [y], f"added_{end}", val=1 - DECAY)
            kept = step("MulScalar", [old], f"kept_{end}", val=DECAY)
            return step("Add2", [kept, y], f"new_{end}")

        if self._recorder == "abs-max":
            x = self.call("Abs", [x], f"{stem}.magnitudes", self.shape(name))
            high = updated("most", most, "Maximum")
            low = step("MulScalar", [high], "new_least", val=-1)
        else:
            low, high = updated("least", least, "Minimum"), updated("most", most, "Maximum")
        return [step("Assign", [least, low], "least"), step("Assign", [most, high], "most")]


def without_recorders(model: ModelData, network: str) -> tuple[ModelData, dict[str, Range]]:
    """The float model, and the ranges that `network` holds. Any other file has none."""
    if not any(name.startswith(_SCOPE) for name in model.parameters):
        return model, {}
    stored = model.parameters.stored
    ranges = {
        f.inputs[0]: Range(*(stored[end].array.item() for end in f.inputs[1:3]))
        for f in model.network(network).functions
        if _is_added(f) and f.type == "MinMaxQuantize" and stored.keys() >= set(f.inputs[1:3])
    }
    description = deepcopy(model.description)
    for each in description.networks.values():
        sources = {f.outputs[0]: f.inputs[0] for f in each.functions if _is_added(f) and f.inputs}
        each.variables = {n: x for n, x in each.variables.items() if not n.startswith(_SCOPE)}
        each.functions = [f for f in each.functions if not _is_added(f)]
        for function in each.functions:
            for _ in range(3):  # a weight passes through three functions
                function.inputs = [sources.get(x, x) for x in function.inputs]
        description.list_parameters(each, {})
    return with_used_parameters(model, description, {}), ranges


def _is_added(function: Function) -> bool:
    return "".join(function.outputs[:1]).startswith(_SCOPE)


def with_data_for(
    out: Path, model: ModelData, data: Path, test: Path | None
) -> tuple[ModelData, list[str]]:
    """A dataset that is not found becomes `data`, or `test` if no optimizer reads it.

    The notes say which did. A training run's results are seldom beside the data that they name.
    """
    description, notes = deepcopy(model.description), []
    trained_on = description.training_datasets()
    for dataset in description.datasets.values():
        places = {
            field: next(filter(os.path.exists, places_of(stated, model.paths)), None)
            for field, stated in (("uri", dataset.uri), ("cache_dir", dataset.cache_dir))
        }
        for field, place in places.items():
            if place and not Path(getattr(dataset, field)).is_absolute():
                setattr(dataset, field, seen_from(out.parent, place))
        spare = data if dataset.name in trained_on else test or data
        is_dataset = (spare.is_file() and not is_numpy_file(spare)) or is_cache(spare)
        if is_dataset and not any(places.values()):
            dataset.uri, dataset.cache_dir = seen_from(out.parent, spare), ""
            notes.append(f"The dataset {dataset.name!r} was not found, so it is now {spare}")
    return replace(model, description=description), notes
