"""What nnrt takes from the onnx package, with and without importing it."""

import subprocess
import sys

import onnx
import pytest
from importing import write_onnx

from nnrt.exchange.onnx_import.operators import find_schema
from nnrt.exchange.onnx_import.source import read_attribute

SCRIPT = """
import sys
from nnrt.exchange.onnx_import.model import read_onnx
from nnrt.exchange.onnx_import.standard import messages
from nnrt.model import Model

model = Model(read_onnx([sys.argv[1]], {}, {}))
y = model.executor(ctx="numpy").forward({"x": [-100, 2]})["y"]
print(y.tolist(), any(name.partition(".")[0] == "onnx" for name in sys.modules))
import onnx
assert onnx.onnx_ml_pb2.ModelProto is messages.ModelProto
onnx.checker.check_model(onnx.load(sys.argv[1]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_frozen", [False, True])
def test_only_a_frozen_programs_first_load_imports_onnx(tmp_path, monkeypatch, is_frozen):
    monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path))
    path = write_onnx(tmp_path / "a.onnx", "net (float[2] x) => (float[2] y) { y = LeakyRelu (x) }")
    script = "import sys; sys.executable = 'application'\n" * is_frozen + SCRIPT
    for imports in (is_frozen, False):
        printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
        assert printed == f"[-1.0, 2.0] {imports}\n"


def test_schemas_are_those_that_onnx_finds():
    for each in onnx.defs.get_all_schemas_with_history():
        for opset in (each.since_version, each.since_version + 1, 99):
            expected = onnx.defs.get_schema(each.name, opset, each.domain)
            stated = {name: x.default_value for name, x in expected.attributes.items()}
            found = find_schema(each.domain, each.name, {each.domain: opset})
            assert found.since_version == expected.since_version
            assert found.defaults == {
                name: read_attribute(x) for name, x in stated.items() if x.type
            }
