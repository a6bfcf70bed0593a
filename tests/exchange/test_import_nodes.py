"""ONNX's own node tests, as far as they use only float32, integers and booleans."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import nnrt

pytestmark = pytest.mark.corpus

TYPES = {
    getattr(onnx.TensorProto, name)
    for name in ("FLOAT", "BOOL", *(f"{u}INT{n}" for u in ("", "U") for n in (8, 16, 32, 64)))
}
STEPS = {"numpy": 1, "cpu": 5}  # every fifth case is compiled
LEAST_SHARE = 0.9


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = load_model_tests(kind="node")
    models = [case.model or onnx.load(f"{case.model_dir}/model.onnx") for case in found]
    return [
        (case, model)
        for case, model in sorted(zip(found, models, strict=True), key=lambda pair: pair[0].name)
        if all(
            x.type.tensor_type.elem_type in TYPES for x in [*model.graph.input, *model.graph.output]
        )
    ]


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def check(case, graph, executor):
    for inputs, outputs in case.data_sets:
        inputs, outputs = list(map(as_array, inputs)), list(map(as_array, outputs))
        if case.name in ("test_dft_inverse", "test_dft_inverse_opset19"):
            # They expect 2e-7 of their own rounding where the transform is exactly 0.
            exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
            outputs = [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
        found = executor.forward(
            {x.name: array for x, array in zip(graph.input, inputs, strict=True)}
        )
        for y, expected in zip(graph.output, outputs, strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(
                    found[y.name], expected, case.rtol, case.atol, strict=True
                )
            else:
                np.testing.assert_array_equal(found[y.name], expected, strict=True)


def test_each_case_is_right_or_refused_by_name(cases, ctx, tmp_path):
    chosen, wrong, refused = cases[:: STEPS[ctx]], {}, {}
    for case, model in chosen:
        onnx.save(model, path := tmp_path / "model.onnx")
        try:
            check(case, model.graph, nnrt.load(path).executor(ctx=ctx))
        except AssertionError as error:
            wrong[case.name] = str(error)
        except nnrt.NnrtError as error:
            refused[case.name] = message = str(error)
            is_named = any(node.op_type in message for node in model.graph.node)
            if not (is_named and "supported" in message):
                wrong[case.name] = message
    assert not wrong
    assert len(chosen) > 200 and len(refused) <= (1 - LEAST_SHARE) * len(chosen), refused
