"""Models of one of ONNX Runtime's own operators, compared with it in every form that they take."""

from typing import NamedTuple

import numpy as np
import onnx
from graphs import assert_close
from importing import assert_agrees, expected_outputs
from onnx import helper, numpy_helper
from variants import assert_general

import nnrt

DOMAIN = "com.microsoft"


class Fed(NamedTuple):
    """An input of the model. An axis is a size or a name, and integers are from `span`."""

    axes: tuple
    dtype: str = "f4"
    span: tuple = ()


def drawn(shape, dtype="f4", span=(), seed=0):
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    low, high = span or (
        (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return np.asarray(random.integers(low, high, shape, endpoint=True)).astype(dtype)


def write_node(folder, operator, operands, outputs=("y",), before=(), domain=DOMAIN, **attributes):
    """`operands` has the node's inputs by name. One that is None is left out.

    The nodes `before` may compute an operand, which is then `...`, or read one named `_like_this`.
    """
    names = [name * (x is not None) for name, x in operands.items() if name[0] != "_"]
    node = helper.make_node(operator, names, outputs, domain=domain, **attributes)
    inputs, weights = [], []
    for name, x in operands.items():
        if isinstance(x, Fed):
            code = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
            inputs.append(helper.make_tensor_value_info(name, code, x.axes))
        elif x is not None and x is not ...:
            weights.append(numpy_helper.from_array(np.asarray(x), name))
    results = [onnx.ValueInfoProto(name=name) for name in outputs if name]
    graph = helper.make_graph([*before, node], "net", inputs, results, weights)
    opsets = [helper.make_opsetid(*pair) for pair in {domain: 1, "": 21}.items()]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "node.onnx")
    return folder / "node.onnx"


def data_for(operands, **sizes):
    """An axis may be a sum of names, as `past + length`."""

    def size_of(axis):
        return sum(sizes[x] for x in axis.split(" + ")) if isinstance(axis, str) else axis

    return {
        name: drawn(tuple(map(size_of, x.axes)), x.dtype, x.span, seed)
        for seed, (name, x) in enumerate(operands.items())
        if isinstance(x, Fed)
    }


def assert_imports(path, calls):
    """It agrees on both contexts, with one program for all `calls`, and once saved or exported."""
    model = nnrt.load(path)
    model.save(saved := path.with_name("saved.nnp"))
    model.save(exported := path.with_name("exported.onnx"))
    compiled = model.executor(ctx="cpu")
    executors = [model.executor(ctx="numpy"), compiled, nnrt.load(saved).executor(ctx="numpy")]
    for inputs in calls:
        for executor in executors:
            assert_agrees(executor, path, **inputs)
        found = expected_outputs(exported, inputs)
        for name, y in expected_outputs(path, inputs).items():
            assert_close(found[name], y)
    assert_general(compiled)


SIZES = [{"batch": 2, "length": 5, "past": 3}, {"batch": 3, "length": 1, "past": 7}]


def check(folder, operator, operands, outputs=("y",), sizes=SIZES, **attributes):
    path = write_node(folder, operator, operands, outputs, **attributes)
    assert_imports(path, [data_for(operands, **each) for each in sizes])
