"""Writing small model files straight from messages, valid or not."""

import numpy as np

import nnrt
from nnrt.format import Encoded
from nnrt.format import model_pb2 as pb
from nnrt.format.messages import as_text
from nnrt.format.old_releases import FUNCTION_FIELDS
from nnrt.format.schema import decode, encode


def function(kind, inputs, outputs, name=None, **arguments):
    """Inputs and outputs are names, in a list or separated by spaces."""
    inputs, outputs = (x.split() if isinstance(x, str) else x for x in (inputs, outputs))
    message = pb.Function(name=name or outputs[0], type=kind, input=inputs, output=outputs)
    for key, value in arguments.items():
        holder = getattr(message, FUNCTION_FIELDS[kind.lower()])
        current = getattr(holder, key)
        if isinstance(current, pb.Shape):
            current.dim.extend(value)
        elif isinstance(value, list | tuple):
            current.extend(value)
        else:
            setattr(holder, key, value)
    return message


def network(functions, inputs, parameters=(), name="net", batch_size=1, declared=()):
    """`inputs`, `parameters` and `declared` map names to shapes."""
    message = pb.Network(name=name, batch_size=batch_size, function=functions)
    produced = {output: () for f in functions for output in f.output}
    for variable, shape in {**inputs, **produced, **dict(declared)}.items():
        message.variable.add(name=variable, type="Buffer", shape=pb.Shape(dim=shape))
    for variable, shape in dict(parameters).items():
        initializer = pb.Initializer(type="Normal", multiplier=0.3)
        message.variable.add(
            name=variable, type="Parameter", shape=pb.Shape(dim=shape), initializer=initializer
        )
    return message


def description(*networks, values=()):
    message = pb.NNablaProtoBuf(network=networks)
    for name, array in dict(values).items():
        shape = pb.Shape(dim=np.shape(array))
        message.parameter.add(variable_name=name, shape=shape, data=np.ravel(array).tolist())
    return message


def plain(message):
    """A network's message, or a whole description's, as nnrt holds it."""
    is_network = isinstance(message, pb.Network)
    decoded = decode(
        [Encoded((description(message) if is_network else message).SerializeToString())]
    )
    return decoded.networks[message.name] if is_network else decoded


def message_of(plain_description):
    return pb.NNablaProtoBuf.FromString(encode(plain_description).message)


def write(path, message):
    path.write_bytes(as_text(message))
    return path


def load(folder, message):
    return nnrt.load(write(folder / "model.nntxt", message))


def classifier(features=(4,), classes=3, solver="Sgd", trained=False, batch_size=4, **settings):
    """One dense layer, with a training network, a monitor and an executor. Reads data.csv."""
    shapes = {"W": (int(np.prod(features)), classes), "b": (classes,)}
    inputs = {"in": (-1, *features)}
    labelled = {**inputs, "label": (-1, 1)}
    dense = function("Affine", "in W b", "dense", base_axis=1)
    ends = {
        "run": (function("Softmax", "dense", "out", axis=1), inputs),
        "fit": (function("SoftmaxCrossEntropy", "dense label", "loss", axis=1), labelled),
        "judge": (function("TopNError", "dense label", "error", axis=1, n=1), labelled),
    }
    random = np.random.default_rng(0)
    message = description(
        *(network([dense, f], x, shapes, name, batch_size) for name, (f, x) in ends.items()),
        values={name: random.normal(size=shape) for name, shape in shapes.items() if trained},
    )
    data = [{"variable_name": "in", "data_name": "x"}, {"variable_name": "label", "data_name": "y"}]
    message.training_config.MergeFrom(pb.TrainingConfig(max_epoch=2, iter_per_epoch=3))
    message.dataset.add(name="rows", uri="data.csv", batch_size=batch_size)
    message.optimizer.add(
        name="optimizer",
        network_name="fit",
        dataset_name=["rows"],
        solver={"type": solver, f"{solver.lower()}_param": settings or {"lr": 0.1}},
        data_variable=data,
        loss_variable=[{"variable_name": "loss"}],
        parameter_variable=[{"variable_name": n, "learning_rate_multiplier": 1} for n in shapes],
    )
    message.monitor.add(
        name="valid_error",
        network_name="judge",
        dataset_name=["rows"],
        data_variable=data,
        monitor_variable=[{"variable_name": "error"}],
    )
    message.executor.add(
        name="runtime",
        network_name="run",
        data_variable=data[:1],
        output_variable=[{"variable_name": "out", "data_name": "y"}],
    )
    return message


def softmax(scores):
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def arguments(message):
    return plain(pb.Network(function=[message])).functions[0].arguments


def set_arguments(message, values):
    changed = function(message.type, [], ["y"], **values)
    if field := changed.WhichOneof("parameter"):
        for name in values:
            getattr(message, field).ClearField(name)
        getattr(message, field).MergeFrom(getattr(changed, field))
