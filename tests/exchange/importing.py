"""Small ONNX models from text, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
import onnxruntime
from graphs import assert_close


def write_onnx(path, text, opset=17, **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "vendor": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    onnx.save(model, path)
    return path


def expected_outputs(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    names = [y.name for y in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_agrees(executor, path, **inputs):
    found, expected = executor.forward(inputs), expected_outputs(path, inputs)
    assert list(found) == list(expected)
    for name, y in expected.items():
        assert (found[name].dtype, found[name].shape) == (y.dtype, y.shape)
        if y.dtype.kind == "f" and y.size:
            assert_close(found[name], y)
        else:
            np.testing.assert_array_equal(found[name], y)
