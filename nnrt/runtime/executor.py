"""Running a network forward and backward."""

import difflib
import itertools
import threading
import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, Shape, as_numbers
from nnrt.base.errors import NnrtError, NnrtWarning, listing, located, require, suggestion
from nnrt.base.limits import EVALUATIONS, check_memory
from nnrt.compiler.program import Computation
from nnrt.factory.network import free_inputs, free_outputs
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name, find
from nnrt.functions import FUNCTIONS
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import Value, placeholder
from nnrt.graph.random import Keys
from nnrt.runtime.bound_network import BoundNetwork, public_name
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.routine import Draw, Routine, Variant, stored_arrays
from nnrt.runtime.shortcuts import Outline


def describe_executor(
    model: ModelData, name: str | None, network: str | None, outputs: Sequence[str] = ()
) -> pb.Executor:
    """The file's executor or one for a bare network, with other `outputs` if any are named."""
    description, executor = model.description, pb.Executor()
    with located(model.label):
        require(name is None or network is None, "give an executor or a network, not both")
        if name is None and network is None and not description.executor:
            networks = by_name(description.network)
            require(networks, "expected a network to run, found only parameters or settings")
            require(
                len(networks) == 1,
                f"there is no executor; choose a network from {listing(networks)}",
            )
            (network,) = networks
        if network is not None:
            executor = bare_executor(model, network)
        else:
            name = description.executor[0].name if name is None else name
            executor.CopyFrom(find(description.executor, name, "executor"))
        EVALUATIONS.check(executor.num_evaluations, f"executor {executor.name!r} asks for")
        if outputs:
            _choose_outputs(executor, model.network(executor.network_name), outputs)
    return executor


def bare_executor(model: ModelData, network: str) -> pb.Executor:
    found = model.network(network)
    # A network that feeds all of its buffers back has none free; building it names the cycle.
    outputs = free_outputs(found) or [y for function in found.function for y in function.output]
    return pb.Executor(
        name=network,
        network_name=network,
        data_variable=[pb.DataVariable(variable_name=x) for x in free_inputs(found)],
        output_variable=[pb.OutputVariable(variable_name=y) for y in outputs],
    )


def _choose_outputs(executor: pb.Executor, network: pb.Network, names: Sequence[str]) -> None:
    known = {variable.name: variable.name for variable in network.variable}
    known |= {public_name(y): y.variable_name for y in executor.output_variable}
    executor.ClearField("output_variable")
    for name in [names] if isinstance(names, str) else names:
        near = difflib.get_close_matches(name, known, cutoff=0.5) if name not in known else []
        require(
            name in known,
            f"network {network.name!r} has no variable {name!r}"
            + (f"; the nearest are {listing(near)}" if near else ""),
        )
        executor.output_variable.add(variable_name=known[name], data_name=name)


def no_such(kind: str, unknown: Sequence[str], known: Collection[str]) -> NnrtError:
    return NnrtError(
        f"there is no {kind} {listing(unknown)}; the {kind}s are {listing(known)}"
        + suggestion(unknown[0], known)
    )


class GraphExecutor:
    """Runs one network from its graph. Several threads may call it at once."""

    def __init__(
        self,
        model: ModelData,
        description: pb.Executor,
        context: Context,
        batch_size: int | None,
        wrt: Sequence[str],
        seed: int | None,
    ) -> None:
        self._label, self._description, self._context = model.label, description, context
        self._parameters = model.parameters
        self._wrt = [wrt] if isinstance(wrt, str) else list(dict.fromkeys(wrt))
        self._keys, self._steps, self._last = Keys(seed), itertools.count(), threading.local()
        self._passes = max(1, description.num_evaluations)
        self._outputs = outputs = {
            public_name(y): y.variable_name for y in description.output_variable
        }
        self._accepted = {public_name(x) for x in description.data_variable}

        with located(self._label):
            require(outputs, f"executor {description.name!r} has no output")
            bound = BoundNetwork(model, description, outputs.values(), batch_size)
            self._accepted.update(bound.inputs)
            known = [*bound.inputs, *bound.parameters]
            unknown = [name for name in self._wrt if name not in known]
            require(
                not unknown,
                f"wrt names {listing(unknown)}; the inputs and parameters are {listing(known)}",
            )
            _require_weights(bound, model, seed)
        self._forward, self._backward = (
            Routine(bound, define, model.parameters, context.backend)
            for define in (self._define_forward, self._define_backward)
        )

    @property
    def ctx(self) -> str:
        """The context in use, which is what `auto` chose."""
        return self._context.name

    @property
    def inputs(self) -> dict[str, Shape]:
        return self._forward.bound.inputs

    @property
    def outputs(self) -> dict[str, Shape]:
        return {name: y.shape for name, y in self._output_values(self._forward.bound).items()}

    def forward(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run on any number of rows that the network allows. The results are the caller's."""
        self._last.call = None
        with located(self._label):
            arrays = self._forward.arrays(inputs)
            if not self._accepted.issuperset(inputs):
                unknown = [name for name in inputs if name not in self._accepted]
                raise no_such("input", unknown, arrays)
            variant, step = self._forward.variant(arrays), next(self._steps)
            # Backward must start from the state that this pass finds, not from what it leaves.
            state = self._state(variant, arrays, step) if self._wrt else []
            passes = [self._forward.run(variant, arrays, Draw(self._keys, step))]
            for repeat in range(1, self._passes):
                check_memory(self._passes * sum(y.nbytes for y in passes[-1]))
                passes.append(self._forward.run(variant, arrays, Draw(self._keys, step, repeat)))
        if self._wrt:
            self._last.call = {name: x.copy() for name, x in arrays.items()}, step, state
        return dict(zip(self._outputs, self._combine(passes), strict=True))

    def backward(self, gradients: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The gradients for `wrt` at this thread's last `forward`. Omitted outputs count as 0."""
        with located(self._label):
            require(self._wrt, "backward needs an executor made with wrt=")
            require(
                getattr(self._last, "call", None),
                "backward must follow forward, in the same thread",
            )
            require(
                self._passes == 1 or self._description.repeat_evaluation_type != "std",
                "backward is not defined for the standard deviation of several evaluations",
            )
            arrays, step, state = self._last.call
            variant = self._backward.variant(arrays)
            variant = self._backward.measured(variant, arrays, Draw(self._keys, step))
            seeds = [*_seeds(self._output_values(variant.bound), gradients), *state]
            last_only = self._description.repeat_evaluation_type == "last"
            passes = [
                self._backward.run(variant, arrays, Draw(self._keys, step, repeat), seeds)
                for repeat in range(self._passes - 1 if last_only else 0, self._passes)
            ]
        return dict(
            zip(self._wrt, passes[0] if len(passes) == 1 else self._combine(passes), strict=True)
        )

    def outline(self) -> Outline:
        return Outline(self.ctx, self.inputs, self.outputs)

    def is_pure(self) -> bool:
        """Whether one run of built-in functions on inputs and saved weights gives the outputs."""
        bound, is_spread = self._forward.bound, self._description.repeat_evaluation_type == "std"
        functions = (FUNCTIONS[call.function.type] for call in bound.graph.calls)
        has_more = bound.generated or bound.preset or bound.writes or bound.graph.measurements
        return (
            not (has_more or bound.typed_inputs or self._parameters.made_up or is_spread)
            and self._passes == 1
            and len(bound.ports) == len(bound.inputs)
            and all(f.built_in and not f.uses("random") for f in functions)
        )

    def plain_program(self, arrays: Mapping[str, Array]) -> tuple[Variant, list[str]]:
        """A pure network's program, and its parameters' names."""
        variant = self._forward.variant(arrays)
        return variant, list(variant.bound.parameters)

    def _output_values(self, bound: BoundNetwork) -> dict[str, Value]:
        return {name: bound.graph.value(variable) for name, variable in self._outputs.items()}

    def _state(self, variant: Variant, arrays: Mapping[str, Array], step: int) -> list[Array]:
        bound = self._forward.measured(variant, arrays, Draw(self._keys, step)).bound
        stored = stored_arrays(bound, self._parameters) if bound.writes else {}
        return [stored[value].copy() for value in bound.writes]

    def _define_forward(self, bound: BoundNetwork) -> Computation:
        return Computation([], list(self._output_values(bound).values()), updates=bound.writes)

    def _define_backward(self, bound: BoundNetwork) -> Computation:
        """Computes the forward pass again, with the same draws and from the same state."""
        seeds = [(y, placeholder(y.shape, y.dtype)) for y in self._output_values(bound).values()]
        groups = [
            [port.value for port in bound.ports if port.name == name] or [bound.parameters[name]]
            for name in self._wrt
        ]
        found = iter(dense_gradients(seeds, [value for group in groups for value in group]))
        results = [sum((next(found) for _ in group[1:]), start=next(found)) for group in groups]
        captured = dense_gradients(seeds, list(bound.captures.values()))
        updates = dict(zip(bound.captures, captured, strict=True))
        return Computation([*(seed for _, seed in seeds), *bound.writes], results, updates=updates)

    def _combine(self, passes: Sequence[Sequence[Array]]) -> Sequence[Array]:
        how = self._description.repeat_evaluation_type
        if how == "last" or (len(passes) == 1 and how != "std"):
            return passes[-1]
        statistic = np.std if how == "std" else np.mean
        with np.errstate(all="ignore"):
            return [np.asarray(statistic(values, axis=0)) for values in zip(*passes, strict=True)]


def _seeds(outputs: Mapping[str, Value], gradients: Mapping[str, ArrayLike]) -> list[Array]:
    if unknown := [name for name in gradients if name not in outputs]:
        raise no_such("output", unknown, outputs)
    seeds = []
    for name, output in outputs.items():
        what = f"the gradient of {name!r}"
        seed = as_numbers(gradients[name], what) if name in gradients else np.zeros(output.shape)
        require(
            seed.shape == output.shape, f"{what}: expected shape {output.shape}, found {seed.shape}"
        )
        seeds.append(seed)
    return seeds


def _require_weights(bound: BoundNetwork, model: ModelData, seed: int | None) -> None:
    """An untrained model may run, but never without a warning."""
    parameters = model.parameters
    bound.require_stored(parameters)
    bound.initialize(parameters, seed or 0)
    if untrained := [name for name in bound.parameters if name in parameters.made_up]:
        warnings.warn(
            f"{model.label}: no trained weights are stored, so results come from random initial "
            f"values of {listing(untrained, most=3)}",
            NnrtWarning,
            stacklevel=8,
        )
