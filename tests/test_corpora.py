"""The conformance corpora, which live outside the project. `NNRT_SHARED` says where."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import pytest

from nnrt.format import model_pb2 as pb

SHARED = Path(os.environ.get("NNRT_SHARED") or Path(__file__).parents[2] / "shared")
pytestmark = [
    pytest.mark.corpus,
    pytest.mark.skipif(not (SHARED / "conformance").is_dir(), reason=f"no corpora in {SHARED}"),
]


def cases(name):
    """Each case of one corpus, with the function that checks it."""
    path = SHARED / "conformance" / f"{name}.py"
    if not path.exists():
        return [pytest.param(None, None, id="absent")]
    spec = importlib.util.spec_from_file_location(f"corpus_{name}", path)
    runner = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runner)
    return [pytest.param(runner.check, case, id=str(case)) for case in runner.iter_cases()]


# One case is the very file that this warning is for.
@pytest.mark.filterwarnings("ignore:TopKData .* has no `largest`")
@pytest.mark.parametrize(("check", "case"), cases("functions"))
def test_function(check, case, ctx):
    check(case, ctx)


@pytest.mark.parametrize(("check", "case"), cases("models") + cases("training"))
def test_whole_file(check, case, ctx):
    check(case, ctx)


def test_the_proto_covers_the_schema():
    schema = json.loads((SHARED / "spec" / "schema.json").read_text(encoding="utf-8"))
    for name, fields in schema["messages"].items():
        ours = pb.DESCRIPTOR.message_types_by_name[name].fields_by_name
        assert {f["name"]: f["number"] for f in fields}.items() <= {
            k: f.number for k, f in ours.items()
        }.items()
