"""Exporting small networks to ONNX, and running them in ONNX Runtime."""

import onnx
import onnxruntime
from descriptions import description, load, network
from graphs import assert_close, normal


def model_of(folder, functions, inputs, values=(), batch_size=2):
    """`values` maps the parameters' names to arrays."""
    shapes = {name: array.shape for name, array in dict(values).items()}
    return load(
        folder, description(network(functions, inputs, shapes, "net", batch_size), values=values)
    )


def session(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # for x86 without VNNI
    return onnxruntime.InferenceSession(path, options)


def run(loaded, data):
    feeds = {x.name: data[x.name].astype("f4") for x in loaded.get_inputs()}
    return dict(zip([y.name for y in loaded.get_outputs()], loaded.run(None, feeds), strict=True))


def exported(folder, model, sizes=(1, 2, 5), **options):
    """The ONNX graph, having checked it against the model at each batch size."""
    path = folder / "model.onnx"
    model.save(path, verify=False, **options)
    loaded = session(path)
    for size in sizes:
        executor = model.executor(ctx="numpy", batch_size=size)
        data = {x: normal(*shape, seed=i) for i, (x, shape) in enumerate(executor.inputs.items())}
        found, expected = run(loaded, data), executor.forward(data)
        assert list(found) == list(expected)
        for name, array in expected.items():
            assert_close(found[name], array)
    return onnx.load(path).graph


def kinds(graph):
    return [node.op_type for node in graph.node]


def axes(port):
    return [d.dim_param or d.dim_value or None for d in port.type.tensor_type.shape.dim]
