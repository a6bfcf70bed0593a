"""A model file's networks as graphs of variables, with the jobs that run them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from nnrt.base.errors import located, require_one_of
from nnrt.format.bundle import Bundle
from nnrt.format.solver_state import OptimizerId, read_state
from nnrt.network.description import DatasetSpec, ExecutorSpec, Job, OptimizerSpec, Role, find
from nnrt.nnabla import initializer
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.context import context_scope, get_current_context
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.ext_utils import get_extension_context
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.parameter import get_current_parameter_scope
from nnrt.nnabla.solver import MAKERS, Solver, SolverState
from nnrt.nnabla.storage import files
from nnrt.nnabla.storage.networks import DeclaredVariable, ProtoGraph, ProtoNetwork
from nnrt.nnabla.utils.data_iterator import data_iterator_cache, data_iterator_csv_dataset
from nnrt.training.schedules import schedule_of

_GENERATORS: dict[str, Callable[[float], Any]] = {
    "Normal": initializer.NormalInitializer,
    "Uniform": lambda limit: initializer.UniformInitializer((-limit, limit)),
    "Range": lambda step: initializer.RangeInitializer(0, step),
    "Constant": initializer.ConstantInitializer,
}


class Info:
    """Its tables are by name. A job's variables have their `variable_instance`s."""

    def __init__(self, bundle: Bundle, batch_size: int | None, reads_data: bool) -> None:
        self.batch_size, self.default_context = batch_size, get_current_context()
        self.global_config = SimpleNamespace(default_context=self.default_context)
        self.proto_graph = ProtoGraph.of(bundle, batch_size, get_current_parameter_scope())
        self.networks, model = self.proto_graph.networks, self.proto_graph.description
        for network in self.networks.values():
            network()
        self._bundle, self.training_config = bundle, SimpleNamespace(**vars(model.training))
        self.training_config.monitor_interval = model.training.monitor_interval or 10
        self.datasets = {
            name: _dataset(spec, seed, reads_data)
            for seed, (name, spec) in enumerate(model.datasets.items())
        }
        self.optimizers = {name: self._optimizer(x) for name, x in model.optimizers.items()}
        self.monitors = {name: self._monitor(x) for name, x in model.monitors.items()}
        self.executors = {name: self._executor(x) for name, x in model.executors.items()}

    @functools.cached_property
    def proto(self) -> Any:
        return files.as_message(self._bundle.description)

    def _job(self, spec: Job) -> SimpleNamespace:
        network = find(self.networks, spec.network, "network")
        for role in spec.generators:
            require_one_of(tuple(_GENERATORS), generator=role.type)
        generators = _by_variable(network, spec.generators).items()
        return SimpleNamespace(
            name=spec.name,
            network=network,
            dataset_assign={x: y.data_name for x, y in _by_variable(network, spec.inputs).items()},
            generator_assign={x: _GENERATORS[y.type](y.multiplier) for x, y in generators},
            data_iterators={
                n: find(self.datasets, n, "dataset").data_iterator for n in spec.datasets
            },
        )

    def _executor(self, spec: ExecutorSpec) -> SimpleNamespace:
        job = self._job(spec)
        outputs, listed = _by_variable(job.network, spec.results), _listed(job.network, spec)
        job.output_assign = {y: [role.type, role.data_name] for y, role in outputs.items()}
        job.parameters, job.forward_target = {x: x.name for x in listed}, _sink(outputs)
        job.num_evaluations, job.repeat_evaluation_type = max(1, spec.evaluations), spec.combination
        job.need_back_propagation = spec.runs_backward
        job.no_image_normalization = spec.takes_raw_pixels
        if spec.runs_backward:
            job.loss_variables = list(_by_variable(job.network, spec.losses))
            job.parameter_learning_rate_multipliers = listed
            job.backward_target = _sink(job.loss_variables)
        return job

    def _monitor(self, spec: Job) -> SimpleNamespace:
        job = self._job(spec)
        job.monitor_variables = list(_by_variable(job.network, spec.results))
        job.target = _sink(job.monitor_variables)
        return job

    def _optimizer(self, spec: OptimizerSpec) -> SimpleNamespace:
        job, stated = self._job(spec), spec.solver
        job.parameter_learning_rate_multipliers = listed = _listed(job.network, spec)
        trained = (x for x, rate in listed.items() if rate > 0 and x.variable_instance)
        job.parameters = {x.name: x.variable_instance.apply(need_grad=True) for x in trained}  # type: ignore[union-attr]
        with located(f"optimizer {spec.name!r}"):
            job.solver, schedule = self._solver(spec, job.parameters), schedule_of(stated)
        rate = job.solver.learning_rate()
        job.scheduler = SimpleNamespace(get_learning_rate=lambda step: rate * schedule(step))
        job.weight_decay, job.lr_decay = stated.weight_decay, stated.decay or 1.0
        job.lr_decay_interval = max(1, stated.decay_interval)
        job.update_interval, job.order = max(1, spec.update_interval), spec.order
        job.start_iter, job.end_iter, job.comm = spec.start_iter, spec.end_iter, None
        job.loss_variables = list(_by_variable(job.network, spec.results))
        losses = [y.variable_instance for y in job.loss_variables]
        for y in losses:
            y.grad.fill(1 / y.size)
        job.target = losses[0] if len(losses) == 1 else apply("Sink", *losses, one_input_grad=False)
        return job

    def _solver(self, spec: OptimizerSpec, parameters: Mapping[str, Variable]) -> Solver:
        makers = {name.lower(): make for name, make in MAKERS.items()}
        if spec.solver.type.lower() not in makers:
            raise UsageError(f"there is no solver {spec.solver.type!r}")
        solver = makers[spec.solver.type.lower()](**spec.solver.arguments)
        solver.set_parameters(parameters)
        key, bundle = OptimizerId(spec.name, solver.name), self._bundle
        solver.set_states(
            {
                name: SolverState({n: Variable.from_numpy_array(x) for n, x in slots.items()}, t)
                for name, (t, slots) in read_state(
                    key, bundle.description, bundle.attachments
                ).items()
                if name in parameters
            }
        )
        return solver


def load(
    filenames: Any,
    prepare_data_iterator: bool | None = True,
    batch_size: int | None = None,
    exclude_parameter: bool = False,
    parameter_only: bool = False,
    extension: str = ".nntxt",
    context: str | None = None,
) -> Info:
    """The parameters go to the current scope. `context` is like "cudnn:1", or the current one."""
    bundle = files.read_part(filenames, extension, exclude_parameter, parameter_only)
    kind, _, device = (context or "").partition(":")
    ctx = get_extension_context(kind, device_id=device or "0") if kind else get_current_context()
    with context_scope(ctx):
        return Info(bundle, batch_size, prepare_data_iterator is not False)


def _by_variable(network: ProtoNetwork, roles: Sequence[Role]) -> dict[DeclaredVariable, Role]:
    table = network.variables | network.parameters
    return {find(table, role.variable, "variable"): role for role in roles}


def _listed(network: ProtoNetwork, spec: Job) -> dict[DeclaredVariable, float]:
    table = network.variables | network.parameters
    return {table[x.variable]: x.multiplier for x in spec.parameters if x.variable in table}


def _sink(variables: Any) -> Any:
    return apply("Sink", *(x.variable_instance for x in variables)) if variables else None


def _dataset(spec: DatasetSpec, seed: int, is_read: bool) -> SimpleNamespace:
    """`data_iterator` is called to get one. Its cache serves only if the CSV file is absent."""

    def iterator() -> Any:
        is_cached = spec.cache_dir and not Path(spec.uri).is_file()
        make = data_iterator_cache if is_cached else data_iterator_csv_dataset
        place, rng = spec.cache_dir if is_cached else spec.uri, np.random.RandomState(seed)
        return make(place, spec.batch_size, spec.shuffle, rng, normalize=not spec.takes_raw_pixels)

    return SimpleNamespace(
        uri=spec.uri,
        cache_dir=spec.cache_dir,
        normalize=not spec.takes_raw_pixels,
        data_iterator=iterator if is_read else None,
    )


__getattr__ = missing_names(__name__)
