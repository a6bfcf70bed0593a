"""The conformance corpora, which live outside the project. `NNRT_SHARED` says where."""

import contextlib
import importlib.util
import json
import os
import sys
from pathlib import Path

import pytest

import nnrt
from nnrt.factory.graph import NetworkGraph, Specialization
from nnrt.format import model_pb2 as pb
from nnrt.graph.sizes import Assumptions, hints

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


@pytest.mark.filterwarnings("ignore:TopKData .* has no `largest`")
@pytest.mark.parametrize(("check", "case"), cases("functions"))
def test_function_with_a_symbol_for_each_axis(check, case):
    """It may refuse to leave an axis free, but only with a message."""
    (network,) = nnrt.load(case.network())._data.description.networks.values()
    assumptions = Assumptions()
    shapes = {
        name: tuple(assumptions.symbol(f"{name}_{i}", n) for i, n in enumerate(x.shape))
        for name, x in case.arrays("in").items()
    }
    with contextlib.suppress(nnrt.NnrtError):
        graph = NetworkGraph(
            network, case.spec["shapes"], Specialization(network.saved_batch_size, shapes)
        )
        found = {name: list(hints(graph.value(name).shape)) for name in case.spec["shapes"]}
        assert graph.measurements or found == case.spec["shapes"]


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
