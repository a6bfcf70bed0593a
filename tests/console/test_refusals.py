import re

import pytest

import nnrt
from console.writing import described, jobs, project_text, saved
from nnrt.console.project import read_project


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("X:Convolutoin", "no layer type 'Convolutoin'. Did you mean 'Convolution'"),
        ("X:Convolution OutMap=3", "no property 'OutMap' .* Did you mean 'OutMaps'"),
        ("X:Affine OutShape=3+", r"OutShape \(line \d+\): expected a number"),
        ("X:Affine OutShape=*Width", "'Width' is no macro, property or argument"),
        ("X:Affine OutShape=0", "expected a whole number from 1"),
        ("X:Affine OutShape=2000000000,2000000000", "elements"),
        ("X:Affine WithBias=maybe", "expected True or False"),
        ("X:Affine W.Initializer=Magic", "unknown initializer 'Magic'"),
        ("X:Convolution Group=3", "Group must divide 4 channels"),
        ("X:Reshape OutShape=5", "cannot reshape"),
        ("X:Softmax Axis=3", "axis"),
        ("X:Tanh <", "no link leads to its input"),
        ("X:Tanh < Missing", "the link is broken: it goes from the ID 999"),
        ("X:Tanh < Input@1", "ends at pin 1, but .* has 1 input"),
        ("Abs; X:Tanh < Input Abs", "several links"),
        ("Abs; Exp; X:Add2 < Input Abs Exp", "expected 2 inputs, found 3"),
        ("X:Add2 < Input X", "in a circle"),
        ("X:Parameter", "needs a Size"),
        ("X:Sub2 R.Generator=None", "needs a link, a R.Dataset or a R.Generator"),
        ("A:Affine; X:Affine ParameterScope=A", r"has shape \(100, 100\), but \(144, 100\) at"),
        ("X:RepeatEnd", "must start with a RepeatStart"),
        ("RepeatStart; X:Tanh", "the loop of layer 'RepeatStart' .* is open"),
        ("RepeatStart; Affine; X:RepeatEnd", "must have the shape"),
        ("X:RepeatStart Times=1000000000; RepeatEnd", "NNRT_MAX_LOOP_COPIES"),
        ("A:RecurrentInput; B:RecurrentInput < Input; X:Add2 < A B", "different loops"),
        ("RecurrentInput; X:Delay Size=5; RecurrentOutput", r"must have the shape \(-1, 5\)"),
        ("X:Unit Network=Mian", "no network called 'Mian'.* Did you mean 'Main'"),
        ("X:Unit Network=Main", "contains itself"),
        ("X:Unit Network=Two; == Two; Input; Abs; Exp < Input", "must end in one layer"),
        ("X:Unit Network=Two; == Two; A:Input; B:Input; Add2 < A B", "one whose Order is 0"),
        ("U:Unit Network=Inner; == Inner; Input; X:Reshape OutShape=5", "cannot reshape"),
    ],
)
def test_a_refusal_names_the_layer_and_its_line(layers, message):
    text = project_text(f"Input Size=4,6,6; {layers}")
    with pytest.raises(nnrt.NnrtError, match=message) as caught:
        read_project(text.encode())
    line = int(re.search(r"layer '(?:U/)?X' \(line (\d+)\)", str(caught.value))[1])
    assert text.splitlines()[line + 3] == "Property_0_Value=X"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[Engine] SDeepEngineType=Transformers", "expected one of 'NNabla'"),
        ("[Config] BatchSize=0", "expected a whole number from 1"),
        ("[Config] MaxEpoch=many", "expected a number, found 'many'"),
        ("[Config] NumOptimizer=1", "it is 1, but Optimizer_0 is missing"),
        ("[Dataset] MainIndex=2", r"there is no \[Dataset_2\]"),
        (jobs("SolverName=Magic"), "expected one of 'AdaBelief'"),
        (jobs("SolverParameterName_0=Alfa SolverParameter_0=1"), "expected one of 'Alpha'"),
        (jobs("LearningRateControl=Adam"), "early form of a solver"),
        (jobs("Optimizer_DatasetName=Test"), "no dataset called 'Test'"),
        (jobs(runtime="Runtime"), "no network called 'Runtime'"),
    ],
)
def test_a_refusal_names_the_setting_and_its_line(settings, message):
    with pytest.raises(nnrt.NnrtError, match=rf"\(line \d+\): .*{message}"):
        described(f"Input; SquaredError; {settings}")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NumLayer=2", "NumLayer=1", "it is 1, but there is also Main_Layer_1"),
        ("ID=1\nType", "ID=0\nType", "its ID is also that of layer 'Input'"),
        ("Type=Input", "Type Input", r"line \d+: expected \[Section\] or Key=Value"),
        ("Type=Input", "Type=Input\nType=Tanh", "gives Type another value"),
        ("[Main_Layer_1]", "[Main_Layer_0]", r"already has \[Main_Layer_0\]"),
        ("Type=Input\n", "", "expected a line that starts with Type="),
    ],
)
def test_slips_in_editing_the_text(old, new, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        read_project(project_text("Input; SquaredError").replace(old, new).encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "found an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"network {", "expected a project's first"),
    ],
)
def test_other_files(tmp_path, content, message):
    (path := tmp_path / "p.sdcproj").write_bytes(content)
    with pytest.raises(nnrt.NnrtError, match=message):
        nnrt.load(path)


def nested(depth, width):
    units = "; ".join(f"U{index}:Unit Network=N{{0}}" for index in range(width))
    networks = (f"== N{level}; Input; {units.format(level + 1)}" for level in range(depth))
    return ";".join(["Input Size=1; Unit Network=N0", *networks, f"== N{depth}; Input; Tanh"])


@pytest.mark.parametrize(
    ("depth", "width", "limit"), [(2000, 1, "NESTING"), (60, 2, "LOOP_COPIES")]
)
def test_units_are_counted_before_they_are_written_out(depth, width, limit):
    with pytest.raises(nnrt.NnrtError, match=rf"layer 'U\d' \(line \d+\).*NNRT_MAX_{limit}"):
        described(nested(depth, width))


@pytest.mark.parametrize(
    "layers",
    [
        "Affine OutShape=" + "1+" * 500 + "1",
        "{0}:Unit Network=A; == A; Input; {0}:Unit Network=B; == B; Input; Tanh",
        "Unit Network=A ParameterScope={0}; == A; Input; Affine ParameterScope={0}",
    ],
)
def test_long_texts_are_refused_before_units_multiply_them(layers):
    with pytest.raises(nnrt.NnrtError, match=r"\(line \d+\).* limit of 1,000 characters"):
        described("Input;" + layers.format("x" * 600))


def test_an_argument_is_handed_down_to_the_deepest_unit_allowed():
    networks = (
        f"== N{n}; K:Argument Type=PInt; Input; Unit Network=N{n + 1} K=K+1" for n in range(98)
    )
    last = "== N98; K:Argument Type=PInt; Input; Affine OutShape=K WithBias=False"
    found = described(";".join(["Input Size=1; Unit Network=N0 K=2", *networks, last]))
    network = found.networks["Main"]
    assert [network.variables[name].shape for name in network.parameters()] == [(1, 100)]


def test_an_unknown_property_is_named_and_a_fault_in_an_unused_network_is_not(tmp_path):
    path = saved(tmp_path, "Input; Tanh Colour=red; == Draft; Magic")
    with pytest.warns(nnrt.NnrtWarning, match=r"layer 'Tanh' .* 'Colour' \(line \d+\)"):
        nnrt.load(path)
