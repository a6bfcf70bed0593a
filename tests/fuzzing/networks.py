"""Well-formed models that make no sense."""

from contextlib import suppress
from math import prod

import numpy as np
from descriptions import arguments, description, network, plain, set_arguments

from fuzzing import damage
from fuzzing.calls import RECIPES, Whole, rank_of, sensible_call
from nnrt import NnrtError
from nnrt.factory.graph import NetworkGraph, Specialization
from nnrt.format import model_pb2 as pb
from nnrt.format.old_releases import FUNCTION_FIELDS, SOLVER_FIELDS
from nnrt.functions import FUNCTIONS

SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 17]
SOLVERS = (
    "Sgd SgdW Momentum Lars Nesterov Adadelta Adagrad AdaBelief RMSprop RMSpropGraves Adam AdamW "
    "AdaBound Adamax AMSGRAD AMSBound Lamb Lion"
)
WHOLE = "whole"  # begins the names of the inputs that are fed whole numbers


def any_kind(random):
    """Functions with recipes or several arguments have the most ways to go wrong."""
    kinds = sorted(FUNCTIONS)
    weights = [1 + 2 * (k in RECIPES) + min(3, len(FUNCTIONS[k].arguments)) for k in kinds]
    return random.choices(kinds, weights)[0]


class Growth:
    """A network that grows by odd calls. Those that the factory refuses are taken back."""

    def __init__(self, random):
        self.random = random
        self.network = pb.Network(name="net", batch_size=random.choice([1, 2, 3, 4]))
        self.shapes = {}  # of the functions' outputs

    def grow(self, kind, oddness):
        for tries_left in range(8, -1, -1):
            candidate = pb.Network()
            candidate.CopyFrom(self.network)
            self._add_call(candidate, kind, oddness if tries_left else 0)
            with suppress(NnrtError):
                self._accept(candidate)
                return

    def _accept(self, candidate):
        outputs = list(candidate.function[-1].output)
        graph = NetworkGraph(plain(candidate), outputs, Specialization(candidate.batch_size))
        self.network = candidate
        for variable in candidate.variable:
            if variable.name in outputs:
                self.shapes[variable.name] = shape = graph.value(variable.name).shape
                variable.shape.dim[:] = shape

    def _add_call(self, net, kind, oddness):
        random, rank, step = self.random, rank_of(kind), len(net.function)
        fitting = [
            shape
            for shape in self.shapes.values()
            if (len(shape) == rank if rank else len(shape) > 1) and prod(shape) < 20_000
        ]
        sizes = random.choices(SIZES, k=(rank or random.choice([2, 2, 3, 4, 4, 5])) - 1)
        shapes, chosen = sensible_call(kind, fitting[-1] if fitting else (net.batch_size, *sizes))
        call = net.function.add(name=f"f{step}", type=kind)
        set_arguments(call, {k: v for k, v in chosen.items() if k in arguments(call)})
        known = len(net.variable)
        for index, shape in enumerate(shapes):
            same = [name for name, found in self.shapes.items() if found == shape]
            if same and random.random() < (0.4 if index else 0.2 if type(shape) is Whole else 1):
                call.input.append(same[-1] if index == 0 else random.choice(same))
            else:
                call.input.append(self._add_source(net, f"{step}_{index}", shape, index))
        sources = net.variable[known:]
        usual = shapes[0][0] if kind == "Split" else 1
        for index in range(random.choice([usual] * 5 + [2, 2, 3, 4]) if oddness else usual):
            call.output.append(net.variable.add(name=f"y{step}_{index}", type="Buffer").name)
        for _ in range(oddness):
            self._make_odd(call, sources)

    def _add_source(self, net, suffix, shape, index):
        random = self.random
        name = (WHOLE if isinstance(shape, Whole) else "x") + suffix
        variable = net.variable.add(name=name, type="Buffer", shape={"dim": shape})
        if random.random() < (0.6 if index else 0.1):
            variable.type = "Parameter"
            variable.initializer.type, variable.initializer.multiplier = "Normal", 0.5
        elif shape[:1] == (net.batch_size,) and random.random() < 0.8:
            variable.shape.dim[0] = -1
        return name

    def _make_odd(self, call, sources):
        random, how = self.random, self.random.random()
        if how < 0.7 and arguments(call):
            damage.of_message(random, getattr(call, FUNCTION_FIELDS[call.type.lower()]))
        elif how < 0.82 and sources:
            damage.of_message(random, random.choice(sources).shape)
        elif how < 0.94 and sources:
            shape = pb.Shape(dim=sources[0].shape.dim)
            damage.of_message(random, shape)
            for source in [s for s in sources if s.shape.dim == sources[0].shape.dim]:
                source.shape.CopyFrom(shape)
        elif call.input:
            call.input[:] = [*call.input, *random.choices(call.input, k=2)][
                : len(call.input) + random.choice([-2, -1, 1, 2])
            ]


def grown(random, kinds):
    growth = Growth(random)
    for kind in kinds:
        growth.grow(kind, oddness=random.choice([0, 1, 1, 2, 2, 3, 5]))
    return growth.network


def looped(random):
    """Console's two kinds of loop, one inside the other."""
    times, steps, width = random.randint(1, 3), random.randint(1, 4), random.choice(SIZES)
    net = network([], {"x": (-1, steps, width), "h0": (-1, width)}, batch_size=2)
    net.repeat_info.add(id="time", times=steps)
    net.repeat_info.add(id="loop", times=times)
    recurrent = {"recurrent_param": {"repeat_id": "time", "length": steps, "axis": 1}}
    repeat = {"repeat_param": {"repeat_id": "loop", "times": times}}
    outer, inner = ["time"], ["time", "loop"]
    net.variable.add(
        name="W{loop}",
        type="Parameter",
        repeat_id=["loop"],
        shape={"dim": (width, width)},
        initializer={"type": "UniformAffineGlorot", "multiplier": 1},
    )
    for kind, inputs, output, loops, settings in [
        ("RecurrentInput", "x", "step", outer, recurrent),
        ("Delay", "end h0", "h", outer, recurrent),
        ("Add2", "step h", "sum", outer, {}),
        ("RepeatStart", "sum bent", "start", inner, repeat),
        ("Affine", "start W{loop}", "dense", inner, {"affine_param": {"base_axis": 1}}),
        ("Tanh", "dense", "bent", inner, {}),
        ("RepeatEnd", "bent", "end", outer, repeat),
        ("RecurrentOutput", "end", "y", [], recurrent),
    ]:
        net.variable.add(name=output, type="Buffer", repeat_id=loops, shape={"dim": (-1, width)})
        net.function.add(
            name=output,
            type=kind,
            input=inputs.split(),
            output=[output],
            repeat_id=loops,
            **settings,
        )
    return net


def values_for(random, name, shape, wild=False):
    numbers = np.random.default_rng(random.getrandbits(32))
    if name.startswith(WHOLE):
        values = numbers.integers(*random.choice([(0, 1), (0, 2), (1, 2), (0, 3)]), shape)
    else:
        values = numbers.standard_normal(shape)
        values = random.choice([values, values, abs(values) + 0.1, np.round(2 * values)])
    if wild:
        odd = numbers.choice([*damage.EXTREMES, -1, 0, 100], shape)
        values = np.where(numbers.random(shape) < 0.2, odd, values)
    return np.asarray(values, np.float32)


def model_of(random, net):
    """`net` with weights, an executor, an optimizer and a monitor. It reads data.csv."""
    used = {name for call in net.function for name in call.input}
    produced = [name for call in net.function for name in call.output]
    outputs = [name for name in produced if name not in used]
    free = [v for v in net.variable if v.name not in produced]
    parameters = [v for v in free if v.type == "Parameter"]
    values = {
        v.name: values_for(random, v.name, tuple(v.shape.dim))
        for v in parameters
        if not v.repeat_id and 0 < prod(v.shape.dim) < 20_000 and min(v.shape.dim, default=1) > 0
    }
    message = description(net, values=values)
    feeds = {"network_name": net.name, "data_variable": [], "generator_variable": []}
    for v in free:
        if v.type == "Buffer" and random.random() < 0.05:
            generator = {"variable_name": v.name, "type": "Uniform", "multiplier": 1}
            feeds["generator_variable"].append(generator)
        elif v.type == "Buffer":
            feeds["data_variable"].append({"variable_name": v.name, "data_name": v.name})
    results = [{"variable_name": name} for name in outputs]
    executor = message.executor.add(name="runtime", output_variable=results, **feeds)
    if random.random() < 0.1:
        executor.num_evaluations = damage.integer(random)
        executor.repeat_evaluation_type = random.choice(["mean", "last", "std"])
    message.dataset.add(name="rows", uri="data.csv", batch_size=net.batch_size)
    message.monitor.add(
        name="valid_error", dataset_name=["rows"], monitor_variable=results, **feeds
    )
    message.training_config.MergeFrom(pb.TrainingConfig(max_epoch=2, iter_per_epoch=2))
    solver = message.optimizer.add(
        name="optimizer",
        dataset_name=["rows"],
        solver={"type": random.choice(SOLVERS.split())},
        loss_variable=results,
        parameter_variable=[
            {"variable_name": v.name, "learning_rate_multiplier": 1} for v in parameters
        ],
        **feeds,
    ).solver
    settings = getattr(solver, SOLVER_FIELDS[solver.type.lower()])
    for field in settings.DESCRIPTOR.fields:
        if isinstance(field.default_value, float):
            setattr(settings, field.name, 0.5)
    return message


def disorder(random, message, parts):
    """Change a few fields of the messages in `parts`."""
    names = [v.name for net in message.network for v in net.variable]
    for entries in (message.network, message.dataset, message.optimizer, message.executor):
        names += [entry.name for entry in entries]
    names += [loop.id for net in message.network for loop in net.repeat_info]
    for _ in range(random.choice([1, 1, 2, 3])):
        damage.of_message(random, random.choice(parts), names)


def rename(random, message):
    """Give one thing an odd name, wherever the file mentions it."""

    def replace(holder):
        for field, value in holder.ListFields():
            items = [value] if not hasattr(value, "extend") else value
            if field.type == field.TYPE_STRING and items is value:
                value[:] = [new if item == old else item for item in value]
            elif field.type == field.TYPE_STRING and value == old:
                setattr(holder, field.name, new)
            elif field.message_type and not field.message_type.GetOptions().map_entry:
                for item in items:
                    replace(item)

    named = [*message.network, *message.optimizer, *message.monitor, *message.executor]
    named += [item for net in message.network for item in (*net.variable, *net.function)]
    old, new = random.choice(named).name, random.choice(damage.NAMES)
    replace(message)
