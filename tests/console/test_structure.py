"""Units, loops, and the networks that Console derives."""

import numpy as np
import pytest

from console.writing import described, functions, jobs, loaded, shapes


def parameters(notation):
    return [role.variable for role in described(notation).optimizers["Optimizer"].parameters]


def test_a_unit_takes_its_input_size_and_arguments_from_each_caller():
    found = shapes("""Input Size=6; A:Unit Network=Dense; B:Unit Network=Dense Width=Input[0]/2
        == Dense; Width:Argument Value=9 Type=PInt; Input Size=1; Affine OutShape=Width*2""")
    assert (found["A/Affine/affine/W"], found["B/Affine/affine/W"]) == ((6, 18), (18, 18))


def test_scopes_and_repeats_make_the_names_of_parameters():
    assert parameters("""
        Input Size=3; R:RepeatStart; U:Unit Network=Inner ParameterScope=s; RepeatEnd
        V:Unit Network=Inner ParameterScope=; SquaredError
        == Inner; Input; Q:RepeatStart; A:Affine OutShape=3 WithBias=False; RepeatEnd""") == [
        "s{R}/A{U/Q}/affine/W",
        "A{V/Q}/affine/W",
    ]


def test_the_outermost_unit_sets_a_property_of_an_inner_layer():
    job = described("""Input Size=3; U:Unit Network=Outer V.A.W.LRateMultiplier=5; SquaredError
        == Outer; Input; V:Unit Network=Inner A.W.LRateMultiplier=3 A.b.LRateMultiplier=2
        == Inner; Input; A:Affine""").optimizers["Optimizer"]
    assert [role.multiplier for role in job.parameters] == [5, 2]


def test_the_order_of_a_units_inputs_is_that_of_its_pins():
    found = functions("""Input Size=3; Tanh; U:Unit Network=Less < Input@1 Tanh
        == Less; B:Input Order=1; A:Input Order=0; Sub2 < A B@1""")
    assert found["U/Sub2"].inputs == ["Tanh", "Input"]


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("A:Abs; B:Exp < Input; Concatenate < B Input A", ["B", "Input", "A"]),
        (
            "U:Unit Network=Deep; V:Unit Network=Flat < Input; Concatenate < V U Input",
            ["Input", "U/W/Tanh", "V/Tanh"],
        ),
        ("U:Unit Network=Dense", ["U/Abs", "U/W/Tanh", "Input"]),
    ],
)
def test_joined_inputs_are_in_consoles_order_so_that_its_weights_fit(layers, expected):
    found = functions(f"""Input Size=2; {layers}
        == Flat; Input; Tanh
        == Deep; Input; W:Unit Network=Flat
        == Dense; Input; W:Unit Network=Flat; Abs < Input; Concatenate < Input W Abs""")
    assert [f.inputs for f in found.values() if f.type == "Concatenate"] == [expected]


def test_each_repeat_has_its_own_weights(tmp_path):
    model = loaded(
        tmp_path,
        "Input Size=2; R:RepeatStart; A:Affine OutShape=2; Add2 < A R; RepeatEnd; HuberLoss",
    )
    expected = x = np.array([[1.0, -2.0]])
    for turn in range(3):
        expected = expected + expected @ model.parameters[f"A[{turn}]/affine/W"]
    np.testing.assert_allclose(model.executor(ctx="numpy").forward({"x": x})["y'"], expected, 1e-5)


def test_a_delay_gives_the_turn_before(tmp_path):
    model = loaded(
        tmp_path,
        """Input Size=4,1; D:Delay Size=1 Initial.GeneratorMultiplier=8 < Add2; MulScalar Value=1/2
        RecurrentInput < Input; Add2 < RecurrentInput MulScalar; RecurrentOutput; SquaredError""",
    )
    y = model.executor(ctx="numpy").forward({"x": np.ones((1, 4, 1))})["y'"]
    assert y.ravel().tolist() == [5, 3.5, 2.75, 2.375]


def test_the_lstm_layer(tmp_path):
    model = loaded(
        tmp_path,
        "Input Size=5,3; H:Input Size=2 Dataset=h; L:LSTM Size=2 < Input H@1; SquaredError",
    )
    random = np.random.default_rng(0)
    x, first = random.normal(size=(2, 5, 3)), random.normal(size=(2, 2))
    h, c, expected = first, 0, []
    for turn in range(5):
        new, *gates = (
            np.hstack([h, x[:, turn]]) @ model.parameters[f"L/{name}/affine/W"]
            for name in ("Affine", "IGate", "FGate", "OGate")
        )
        write, keep, show = (1 / (1 + np.exp(-gate)) for gate in gates)
        c = write * np.tanh(new) + keep * c
        expected.append(h := show * np.tanh(c))
    y = model.executor(ctx="numpy").forward({"x": x, "h": first})["y'"]
    np.testing.assert_allclose(y, np.stack(expected, 1), atol=1e-6)


TRAINING = """Input Size=3; Dropout; Kept:Dropout SkipAtInspection=False; BatchNormalization
    Affine OutShape=2; Softmax; CategoricalCrossEntropy; MulScalar;"""


@pytest.mark.parametrize(
    ("network", "names", "uses_batch"),
    [
        ("Main", "Dropout Kept BatchNormalization Affine Softmax CategoricalCrossEntropy", True),
        ("MainValidation", "Kept BatchNormalization Affine Softmax CategoricalCrossEntropy", False),
        ("MainRuntime", "Kept BatchNormalization Affine Softmax", False),
    ],
)
def test_derived_networks(network, names, uses_batch):
    found = functions(TRAINING, network)
    assert [name for name in found if name != "MulScalar"] == names.split()
    assert ("MulScalar" in found) == (network != "MainRuntime")
    assert found["BatchNormalization"].arguments["batch_stat"] == uses_batch


def test_a_drawn_network_is_changed_for_testing_only_if_it_says_so():
    for note, first in (("", "Dropout"), ("TestNetwork", "Kept")):
        notation = f"{TRAINING} == Test; {note}; Import Network=Main {jobs(runtime='Test')}"
        assert next(iter(functions(notation, "Test"))) == first


def test_predictions_are_named_after_their_targets_and_none_is_hidden():
    executor = described("""Input Size=3; A:Tanh; SquaredError; HuberLoss < A
        B:Abs < Input; AbsoluteError; T:Input Size=3 Dataset=t; C:Exp < Input
        BinaryError < C T@1""").executors["Executor"]
    assert executor.outputs == {"y'": "A", "y'_1": "B", "t'": "C"}
    assert [role.data_name for role in executor.inputs] == ["x"]


def test_a_main_network_without_a_loss_runs_but_has_no_optimizer():
    found = described("Input Size=3; Tanh")
    assert (found.optimizers, found.monitors) == ({}, {})
    assert found.executors["Executor"].outputs == {"Tanh": "Tanh"}


def test_working_memory_is_a_buffer_that_the_optimizer_lists():
    found = described("Input Size=3; M:WorkingMemory Size=3 <; VATNoise < Input M@1; HuberLoss")
    memory = found.networks["Main"].variables["M"]
    assert (memory.shape, memory.is_parameter, memory.initializer.type) == (
        (-1, 3),
        False,
        "Normal",
    )
    assert [role.variable for role in found.optimizers["Optimizer"].parameters] == ["M"]
