"""NNB against nnabla's converter, the C runtime's recorded results and the function corpus."""

import json

import numpy as np
import pytest
from descriptions import arguments
from nnb_records import Records
from test_corpora import SHARED, cases, pytestmark  # noqa: F401 - the marks apply here too

import nnrt
from nnrt.exchange.deployment import deploy
from nnrt.exchange.jobs import Options
from nnrt.exchange.nnb.export import write
from nnrt.exchange.nnb.lowering import lower
from nnrt.exchange.nnb.settings import Settings, choose_formats, read_settings
from nnrt.exchange.nnb.signatures import ENUMS, SIGNATURES
from nnrt.exchange.nnb.simulation import Simulator
from nnrt.format import model_pb2 as pb
from nnrt.network.description import first_of

FOLDER = SHARED / "conformance" / "nnb"
EXAMPLES = {
    "residual": Options(),
    "fixed": Options(nnb_version=3, settings=str(FOLDER / "fixed.yaml")),
    "binary": Options(api_level=1, settings=str(FOLDER / "binary.yaml")),
}
FEWEST_FUNCTIONS = 110


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_records_are_the_converters(name, tmp_path):
    write(nnrt.load(FOLDER / f"{name}.nnp")._data, tmp_path / "out.nnb", EXAMPLES[name])
    ours, theirs = (Records(p.read_bytes()) for p in (tmp_path / "out.nnb", FOLDER / f"{name}.nnb"))
    for part in ("version", "level", "inputs", "outputs", "variables", "functions"):
        assert getattr(ours, part) == getattr(theirs, part)
    ours.check_buffers()
    assert sum(ours.buffer_sizes) <= sum(theirs.buffer_sizes)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_simulator_gives_the_runtimes_results(name):
    options = EXAMPLES[name]
    network = lower(deploy(nnrt.load(FOLDER / f"{name}.nnp")._data, options))
    settings = read_settings(options.settings) if options.settings else Settings()
    with np.load(FOLDER / f"{name}.npz") as data:
        simulator = Simulator(network, choose_formats(network, settings))
        found = simulator.run({x: data[f"in/{x}"] for x in network.inputs})
        for y in network.outputs:
            np.testing.assert_allclose(found[y], data[f"out/{y}"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_converters_files_give_the_runtimes_results(name, ctx):
    source, executor = (nnrt.load(FOLDER / f"{name}.{x}").executor(ctx=ctx) for x in ("nnp", "nnb"))
    with np.load(FOLDER / f"{name}.npz") as data:
        inputs = [data[f"in/{x}"] for x in source.inputs]
        found = executor.forward(dict(zip(executor.inputs, inputs, strict=True)))
        tolerance = 0 if EXAMPLES[name].settings else 1e-6  # floats run on the fast kernels
        for y, array in zip(source.outputs, found.values(), strict=True):
            np.testing.assert_allclose(array, data[f"out/{y}"], rtol=0, atol=tolerance)


def test_the_signatures_are_the_specified_ones():
    table = json.loads((SHARED / "spec" / "nnb_functions.json").read_text(encoding="utf-8"))
    assert {kind for kind, entry in table.items() if entry["c_runtime"]} == {*SIGNATURES, "Dropout"}
    types = {bool: "uint8", int: "int32", float: "float32", tuple: "list", str: "enum"}
    for kind, signatures in SIGNATURES.items():
        entry = table[kind]
        assert signatures == [
            (each["api_level"], each["id"], each["argument_count"]) for each in entry["signatures"]
        ]
        ours = arguments(pb.Function(type=kind)).items()
        assert [(name, types[type(like)], ENUMS.get(name, ())) for name, like in ours] == [
            (each["name"], each["type"], tuple(each.get("values", ())))
            for each in entry["arguments"]
        ]


@pytest.mark.filterwarnings("ignore:TopKData .* has no `largest`")
def test_every_function_is_right_or_refused(tmp_path):
    """All inputs but the first become parameters, as they are in a model."""
    written, refused = set(), set()
    for check, case in (parameter.values for parameter in cases("functions")):
        if case.spec["check"] != "values":
            continue
        inputs, contents = case.arrays("in"), with_parameters(case, tmp_path)
        options = Options(batch_size=first_of(contents.description.networks).saved_batch_size)
        deployment = deploy(contents, options)
        try:
            network = lower(deployment)
        except nnrt.NnrtError:
            refused.add(case.function)
            continue
        written.add(case.function)
        found, names = Simulator(network).run(inputs), list(deployment.bound.results)
        for name, expected in case.arrays("out").items():
            y = found[network.outputs[names.index(name)]]
            assert y.shape == expected.shape, case
            check.__globals__["_compare"](str(case), y, expected, case.spec)
        write(contents, tmp_path / "case.nnb", options)
        Records((tmp_path / "case.nnb").read_bytes()).check_buffers()
        executor = nnrt.load(tmp_path / "case.nnb").executor(ctx="numpy")
        read = executor.forward({x: inputs[x].reshape(n) for x, n in executor.inputs.items()})
        for name, expected in case.arrays("out").items():
            y = read[name].reshape(expected.shape)
            check.__globals__["_compare"](str(case), y, expected, case.spec)
    assert refused.intersection(SIGNATURES) == {"MeanSubtraction"}  # where it updates its mean
    assert len(written - refused) >= FEWEST_FUNCTIONS


def with_parameters(case, folder):
    (folder / "case.nntxt").write_bytes(case.network())
    contents, arrays = nnrt.load(folder / "case.nntxt")._data, case.arrays("in")
    job = first_of(contents.description.executors)
    for role in job.inputs[1:]:
        variable = contents.network(job.network).variables[role.variable]
        variable.is_parameter, variable.shape = True, arrays[variable.name].shape
        contents.parameters[variable.name] = arrays[variable.name]
    del job.inputs[1:]
    return contents
