"""The corpora as C, built with every warning as an error and with the address sanitizer."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from test_corpora import cases
from test_corpora import pytestmark as corpus_marks

import nnrt
from nnrt.exchange.c.export import translate
from nnrt.exchange.c.running import Trial, run
from nnrt.exchange.deployment import deploy
from nnrt.exchange.jobs import Options
from nnrt.graph.cost import flops
from nnrt.network.description import first_of

pytestmark = [*corpus_marks, pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")]

STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsanitize=address"]
SHARDS = 4
# The functions that docs/embedded.md lists as refused.
REFUSED = {
    *("BoolGather", "NonZero", "ONNXNonMaxSuppression", "Unique"),
    *("PackPaddedSequence", "PadPackedSequence"),
    *("RandBeta", "RandBinomial", "RandGamma", "RandomChoice", "RoiAlign"),
}
MOST_OPERATIONS = 10**8  # under the sanitizer, a larger model takes too long
MOST_WEIGHTS = 10**6


def corpus(name):
    """The runner's module and its cases."""
    found = [parameter.values for parameter in cases(name)]
    return found[0][0].__globals__, [case for _, case in found]


@pytest.mark.filterwarnings("ignore:TopKData .* has no `largest`")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_functions(shard, tmp_path):
    runner, everything = corpus("functions")
    names = sorted({case.function for case in everything})[shard::SHARDS]
    built, trials, refused = [], [], set()
    for case in (case for case in everything if case.function in names):
        (tmp_path / "case.nntxt").write_bytes(case.network())
        model = nnrt.load(tmp_path / "case.nntxt")
        options = Options(batch_size=first_of(model._data.description.networks).saved_batch_size)
        try:
            deployment, _, program = translate(model._data, f"case{len(built)}", options)
        except nnrt.NnrtError as error:
            refused.update(re.findall(r"^  (\w+) \(", str(error), re.M) or [str(error)])
            continue
        inputs = case.arrays("in")
        if case.function == "Mod2" and any(x.dtype.kind != "f" for x in inputs.values()):
            continue  # the C takes floats, whose remainder has another sign than that of integers
        built.append((case, list(deployment.bound.results)))
        trials.append(Trial(program, [[inputs[port.name] for port in deployment.bound.ports]]))

    failures = []
    for (case, outputs), (arrays,) in zip(built, run(STRICT, trials), strict=True):
        try:
            assert arrays is not None, "the data were refused"
            judge(runner, case, dict(zip(outputs, arrays, strict=True)))
        except AssertionError as error:
            failures.append(f"{case}: {error}")
    assert not failures
    assert refused == REFUSED.intersection(names)


def judge(runner, case, found):
    """As the runner judges a forward pass."""
    spec, expected = case.spec, case.arrays("out")
    for name, array in runner["_take"]("output", found, spec["shapes"]).items():
        if spec["check"] == "values":
            runner["_compare"](name, array, expected[name], spec)
        elif spec["check"] == "outcomes":
            runner["_identify"](name, array, expected[name], spec)
        else:
            for measure, bounds in spec["bounds"].items():
                runner["_within"](measure, runner["MEASURES"][measure](array), bounds)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_models(shard, tmp_path):
    runner, everything = corpus("models")
    built, trials = [], []
    for case in everything[shard::SHARDS]:
        if "refusal" in case.spec or str(case).startswith("report_onnx_"):
            continue
        model, spec = nnrt.load(*case.paths(tmp_path)), case.spec["runs"][0]
        chosen, inputs = spec["executor"], runner["make_arrays"](spec["inputs"])
        options = Options(chosen.get("name"), chosen.get("network"), chosen.get("batch_size"))
        bound = deploy(model._data, options).bound
        rows = bound.rows_in({name: x.shape for name, x in inputs.items()})
        options = replace(options, batch_size=rows)
        deployment, call, program = translate(model._data, str(case), options)
        if flops(call.graph().nodes) > MOST_OPERATIONS or program.constant_bytes > 4 * MOST_WEIGHTS:
            continue
        built.append((case, list(deployment.bound.results)))
        trials.append(Trial(program, [[inputs[port.name] for port in deployment.bound.ports]]))

    for (case, outputs), (arrays,) in zip(built, run([*STRICT, "-O1"], trials), strict=True):
        found = dict(zip(outputs, arrays, strict=True))
        with np.load(case.folder / "expected.npz") as expected:
            for name, shape in case.spec["runs"][0]["outputs"].items():
                assert found[name].shape == tuple(shape), case
                label = f"{case}, {name}"
                runner["_compare"](label, found[name], expected[f"0/output/{name}"], case.spec)
