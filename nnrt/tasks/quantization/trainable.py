"""The file for quantization-aware training, and the way back from it.

All that is added is named `nnrt_qat/...`. Trained files are recognized by that, so it must stay.
"""

import warnings
from collections.abc import Collection, Mapping

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtWarning, listing
from nnrt.exchange.editing import bind, jobs_of, list_parameters, write_out_loops
from nnrt.exchange.folding import NORMS, folded
from nnrt.exchange.names import Names
from nnrt.exchange.pruning import with_used_parameters
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import StoredParameter, by_name, find
from nnrt.format.messages import set_arguments
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.quantization.insertion import Insertion
from nnrt.tasks.quantization.levels import LEAST_SCALE, SYMMETRIC, UNSIGNED
from nnrt.tasks.quantization.plan import Plan, Weight
from nnrt.tasks.quantization.recorders import DECAY, Range, Recorder

_SCOPE = "nnrt_qat/"


def folded_for_training(
    model: ModelData, executor: pb.Executor, gone: Collection[str]
) -> ModelData:
    """The training set-up with `executor` alone, and with no loops.

    Normalizations whose parameters are `gone` from the executor are folded in every network.
    """
    description = pb.NNablaProtoBuf()
    description.CopyFrom(model.description)
    description.ClearField("executor")
    description.executor.append(executor)
    description.ClearField("network")
    for name in dict.fromkeys(job.network_name for job in jobs_of(description)):
        write_out_loops(model, description, description.network.add(name=name))
    for function in (f for network in description.network for f in network.function):
        if function.type in NORMS and all(x in gone for x in function.input[1:5]):
            set_arguments(function, {"batch_stat": False})
    _separate_optimizers(description)
    return folded(with_used_parameters(model, description, {}))[0]


def _separate_optimizers(description: pb.NNablaProtoBuf) -> None:
    """Recorders must see only training, so no executor or monitor may share their network."""
    names = Names(network.name for network in description.network)
    for shared in dict.fromkeys(optimizer.network_name for optimizer in description.optimizer):
        jobs = jobs_of(description, shared)
        optimizers = [job for job in jobs if isinstance(job, pb.Optimizer)]
        if len(optimizers) < len(jobs):
            description.network.append(find(description.network, shared, "network"))
            description.network[-1].name = names.fresh(f"{shared}_training")
            for optimizer in optimizers:
                optimizer.network_name = description.network[-1].name


def with_recorders(
    model: ModelData, plan: Plan, ranges: Mapping[str, Range], recorder: Recorder
) -> ModelData:
    """`model` is folded for training. `plan` and `ranges` are those of its executor."""
    starts: dict[str, Range] = {}
    for name, activation in plan.activations.items():
        for role in activation.roles:
            least, most = zip(ranges[name], starts.get(role, ranges[name]), strict=True)
            starts[role] = Range(min(least), max(most))
    description = pb.NNablaProtoBuf()
    description.CopyFrom(model.description)
    added: dict[str, StoredParameter] = {}
    unreached = dict(plan.weights) if description.optimizer else {}
    for network in description.network:
        jobs = jobs_of(model.description, network.name)
        own = Plan([bind(model, job) for job in jobs], only=plan.weights)
        rounding, trains = _Rounding(network, recorder, added), isinstance(jobs[0], pb.Optimizer)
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
        list_parameters(description, network, {})
    if unreached:
        warnings.warn(
            f"training will not adapt {listing(unreached)}: no optimizer has these layers",
            NnrtWarning,
            stacklevel=2,
        )
    return with_used_parameters(model, description, added)


class _Rounding(Insertion):
    """Rounds to levels and back, with gradients that pass straight through."""

    def __init__(
        self, network: pb.Network, recorder: Recorder, added: dict[str, StoredParameter]
    ) -> None:
        super().__init__(network)
        self._recorder, self._added = recorder, added

    def _store(self, name: str, shape: Shape, value: float) -> str:
        self._added[_SCOPE + name] = StoredParameter(np.full(shape, value, np.float32), False)
        return self.parameter(_SCOPE + name, shape)

    def weight(self, name: str, weight: Weight) -> str:
        """Its scales follow it as it is trained."""
        stem, whole, each = _SCOPE + name, weight.shape, weight.scale_shape
        x = self.call("Unlink", [name], f"{stem}.values", whole)
        x = self.call("Abs", [x], f"{stem}.magnitudes", whole)
        if weight.shared_axes:
            x = self.call(
                "Max", [x], f"{stem}.largest", each, axes=weight.shared_axes, keep_dims=True
            )
        x = self.call("MulScalar", [x], f"{stem}.step", each, val=1 / SYMMETRIC.highest)
        scale = self.call("MaximumScalar", [x], f"{stem}.scale", each, val=LEAST_SCALE)
        # Not DequantizeLinear, through which nnabla could not train with a computed scale.
        x = self.call("Div2", [name, scale], f"{stem}.scaled", whole)
        x = self.call("Round", [x], f"{stem}.levels", whole)
        return self.call("Mul2", [x, scale], f"{stem}.rounded", whole)

    def activation(self, name: str, rank: int, role: str, start: Range, *, records: bool) -> str:
        stem = _SCOPE + name
        one, kind = (1,) * rank, SYMMETRIC if self._recorder == "abs-max" else UNSIGNED
        ends = [self._store(f"{role}_{end}", one, x) for end, x in start._asdict().items()]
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
            return step(
                "Add2", [step("MulScalar", [old], f"kept_{end}", val=DECAY), y], f"new_{end}"
            )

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
        f.input[0]: Range(*(stored[end].array.item() for end in f.input[1:3]))
        for f in model.network(network).function
        if _is_added(f) and f.type == "MinMaxQuantize" and stored.keys() >= set(f.input[1:3])
    }
    description = pb.NNablaProtoBuf()
    description.CopyFrom(model.description)
    for each in description.network:
        sources = {f.output[0]: f.input[0] for f in each.function if _is_added(f) and f.input}
        rest = pb.Network(
            variable=[v for v in by_name(each.variable).values() if not v.name.startswith(_SCOPE)],
            function=[f for f in each.function if not _is_added(f)],
        )
        for function in rest.function:
            for _ in range(3):  # a weight passes through three functions
                function.input[:] = [sources.get(x, x) for x in function.input]
        each.ClearField("variable")
        each.ClearField("function")
        each.MergeFrom(rest)
        list_parameters(description, each, {})
    return with_used_parameters(model, description, {}), ranges


def _is_added(function: pb.Function) -> bool:
    return "".join(function.output[:1]).startswith(_SCOPE)
