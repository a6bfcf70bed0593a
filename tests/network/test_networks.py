"""Loops, other sizes, chosen outputs and shapes that depend on data."""

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network, plain
from graphs import assert_close, normal

import nnrt
from nnrt.backends.cpu.lowering import Lowering
from nnrt.backends.cpu.pipeline import make_plan
from nnrt.backends.cpu.target import host_target
from nnrt.compiler.program import Computation
from nnrt.factory.graph import NetworkGraph, Specialization

SAME = {"base_axis": 1, "pad": (1, 1), "stride": (1, 1), "dilation": (1, 1), "group": 1}


def looped(call, inside, loop=None, **recurrent):
    call.repeat_id.extend(inside)
    if call.type.startswith("Repeat"):
        call.repeat_param.repeat_id = loop
    elif loop:
        call.recurrent_param.MergeFrom(type(call.recurrent_param)(repeat_id=loop, **recurrent))
    return call


def nested_loops(steps=3):
    """For each column of x: state = (state + column) * w[0] * w[1]."""
    functions = [
        looped(function("RecurrentInput", "x", "column"), "T", "T", axis=1),
        looped(function("Delay", "state first", "previous"), "T", "T"),
        looped(function("Add2", "previous column", "sum"), "T"),
        looped(function("RepeatStart", "sum scaled", "carried"), "TR", "R"),
        looped(function("Mul2", "carried w{R}", "scaled"), "TR"),
        looped(function("RepeatEnd", "scaled", "state"), "T", "R"),
        looped(function("RecurrentOutput", "state", "y"), "", "T", axis=1, length=steps),
    ]
    net = network(functions, {"x": (-1, 3), "first": (-1,)}, {"w{R}": (1,)})
    inside = {f.output[0]: f.repeat_id for f in functions} | {"w{R}": "R"}
    for variable in net.variable:
        variable.repeat_id.extend(inside.get(variable.name, ""))
    net.repeat_info.add(id="T", times=steps)
    net.repeat_info.add(id="R", times=2)
    return description(net, values={"w[0]": [2], "w[1]": [5]})


def test_nested_loops(tmp_path, ctx):
    executor = load(tmp_path, nested_loops()).executor(ctx=ctx, wrt=["w[0]"])
    assert executor.forward({"x": [[1, 2, 3]], "first": [0]})["y"].tolist() == [[10, 120, 1230]]
    assert executor.backward({"y": [[0, 1, 0]]})["w[0]"].tolist() == [110]


def test_a_recurrent_loop_follows_its_sequence(tmp_path, ctx):
    functions = [
        looped(function("RecurrentInput", "x", "column"), "T", "T", axis=1),
        looped(function("Delay", "state first", "previous"), "T", "T"),
        looped(function("Mul2", "previous w", "scaled"), "T"),
        looped(function("Add2", "scaled column", "state"), "T"),
        looped(function("RecurrentOutput", "state", "y"), "", "T", axis=1, length=3),
    ]
    net = network(functions, {"x": (-1, 3, 1), "first": (-1, 1)}, {"w": (1, 1)})
    inside = {f.output[0]: f.repeat_id for f in functions}
    for variable in net.variable:
        variable.repeat_id.extend(inside.get(variable.name, ""))
    net.repeat_info.add(id="T", times=3)
    executor = load(tmp_path, description(net, values={"w": [[2]]})).executor(ctx=ctx, wrt=["w"])
    for steps in (3, 1, 2, 20):
        y = executor.forward({"x": np.ones((2, steps, 1)), "first": np.zeros((2, 1))})["y"]
        assert y[1, :, 0].tolist() == [2 ** (step + 1) - 1 for step in range(steps)]
        slope = sum(power * 2 ** (power - 1) for step in range(steps) for power in range(step + 1))
        assert executor.backward({"y": np.ones_like(y)})["w"].item() == pytest.approx(2 * slope)


def test_broken_and_endless_loops(tmp_path):
    with pytest.raises(nnrt.NnrtError, match="past the limit of 500,000"):
        load(tmp_path, nested_loops(10**12)).executor()
    message = nested_loops()
    del message.network[0].repeat_info[1]
    with pytest.raises(nnrt.NnrtError, match="there is no loop 'R'"):
        load(tmp_path, message).executor()


@pytest.mark.parametrize(("kind", "gates"), [("RNN", ()), ("GRU", (3,)), ("LSTM", (4,))])
def test_recurrent_code_does_not_grow_with_the_sequence(kind, gates):
    def kernels(steps):
        names = "x h c w" if kind == "LSTM" else "x h w"
        shapes = {
            "x": (steps, 2, 16),
            "h": (1, 1, 2, 16),
            "c": (1, 1, 2, 16),
            "w": (1, *gates, 16, 32),
        }
        settings = {"nonlinearity": "tanh"} if kind == "RNN" else {}
        net = network([function(kind, names, "y", num_layers=1, **settings)], shapes)
        graph = NetworkGraph(plain(net), ["y"], Specialization(1))
        plan = make_plan(
            Computation(list(graph.sources.values()), [graph.value("y")]), host_target()
        )
        return len(plan.steps), len(Lowering(plan, [], host_target()).kernels)

    assert kernels(8) == kernels(8000)


def test_any_variable_can_be_an_output(tmp_path):
    model = load(tmp_path, classifier(trained=True))
    executor = model.executor(network="fit", outputs=["dense"])
    assert list(executor.inputs) == ["in"]
    x = normal(2, 4)
    assert_close(
        executor.forward({"in": x})["dense"], x @ model.parameters["W"] + model.parameters["b"]
    )
    assert list(model.executor(outputs=["y", "W"]).outputs) == ["y", "W"]
    with pytest.raises(nnrt.NnrtError, match="no variable 'dens'; the nearest are 'dense'"):
        model.executor(outputs=["dens"])


def convolutional(batch, saved, *more):
    """Gated by its own mean, with its channels shuffled: arguments that record the saved sizes."""
    functions = [
        function("Convolution", "x W", "maps", **SAME),
        function("GlobalAveragePooling", "maps", "mean"),
        function("Broadcast", "mean", "gate", shape=(batch, 4, *saved)),
        function("Mul2", "maps gate", "gated"),
        function("Reshape", "gated", "pairs", shape=(batch, 2, 2, *saved)),
        function("Slice", "pairs", "y", start=[0] * 5, stop=[2, 2, 1, *saved], step=[1] * 5),
        *more,
    ]
    net = network(
        functions, {"x": (batch, 3, *saved)}, {"W": (4, 3, 3, 3), "D": (40, 1)}, batch_size=2
    )
    return description(net, values={"W": normal(4, 3, 3, 3), "D": normal(40, 1)})


@pytest.mark.parametrize("batch", [-1, 2], ids=["free", "fixed"])
@pytest.mark.parametrize("shape", [(5, 3, 4, 5), (1, 3, 9, 7), (2, 3, 5, 4)])
def test_other_batch_and_image_sizes(tmp_path, batch, shape):
    x = normal(*shape)
    twin = load(tmp_path, convolutional(2, shape[2:])).executor(ctx="numpy")
    expected = [twin.forward({"x": np.stack([row, row])})["y"][0] for row in x]
    executor = load(tmp_path, convolutional(batch, (4, 5))).executor(ctx="numpy")
    assert_close(executor.forward({"x": x})["y"], expected)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("Prune", {"rate": 0.5}),
        ("NonZero", {}),
        (
            "ImageAugmentation",
            {
                "shape": (3, 4, 5),
                "pad": (0, 0),
                "min_scale": 1,
                "max_scale": 1,
                "aspect_ratio": 1,
                "contrast": 1,
            },
        ),
    ],
)
@pytest.mark.parametrize("rows", [1, 7])
def test_a_form_that_was_chosen_by_the_saved_size_is_chosen_again(tmp_path, kind, arguments, rows):
    def run(saved):
        net = network(
            [function(kind, "x", "y", **arguments)], {"x": (-1, 3, 4, 5)}, batch_size=saved
        )
        executor = load(tmp_path, description(net)).executor(ctx="numpy", seed=0)
        return executor.forward({"x": normal(rows, 3, 4, 5)})["y"]

    assert np.array_equal(run(4), run(rows))


def test_a_reshape_that_was_saved_for_one_row_follows_the_batch(tmp_path):
    functions = [
        function("Reshape", "x", "rows", shape=(1, 1, 4)),
        function("BatchMatmul", "rows W", "y"),
    ]
    net = network(functions, {"x": (-1, 4)}, {"W": (1, 4, 2)})
    net.variable.add(name="rows", type="Buffer", shape={"dim": [1, 1, 4]})
    model = load(tmp_path, description(net, values={"W": normal(1, 4, 2)}))
    assert nnrt.export(model, tmp_path / "model.onnx").inputs == {"x": ["batch", 4]}
    executor = model.executor()
    assert_close(
        executor.forward({"x": normal(3, 4)})["y"], normal(3, 4)[:, None] @ normal(1, 4, 2)
    )


def test_batch_size_also_applies_to_a_fixed_file(tmp_path):
    executor = load(tmp_path, convolutional(2, (4, 5))).executor(batch_size=7)
    assert (executor.inputs, executor.outputs) == ({"x": (7, 3, 4, 5)}, {"y": (7, 2, 1, 4, 5)})


@pytest.mark.parametrize(
    ("last", "shape", "message"),
    [
        (
            function("Affine", "y D", "z", base_axis=1),
            (2, 3, 5, 4),
            "'z' .Affine.: it needs .* 2 of .x. to be 4, found 5",
        ),
        (
            function("Reshape", "y", "z", shape=(2, 40)),
            (2, 3, 5, 4),
            "'z' .Reshape.: it needs axis 2 of 'x' to be 4, found 5",
        ),
        (
            function("Reshape", "y", "z", shape=(80,)),
            (3, 3, 4, 5),
            "'z' .Reshape.: it needs the batch size to be 2, found 3",
        ),
        (
            function("Slice", "y", "z", start=[0], stop=[3], step=[1]),
            (2, 3, 4, 9),
            "'z' .Slice.: it needs axis 3 of 'x' to be 5, found 9",
        ),
        (
            function("ReLU", "y", "z"),
            (2, 1, 4, 5),
            "'maps' .Convolution.: it needs axis 1 of 'x' to be 3, found 1",
        ),
    ],
)
def test_the_function_that_pins_a_size_is_named(tmp_path, last, shape, message):
    executor = load(tmp_path, convolutional(2, (4, 5), last)).executor(ctx="numpy")
    with pytest.raises(
        nnrt.NnrtError, match=f"input 'x': expected shape \\(2, 3, 4, 5\\), found .*{message}"
    ):
        executor.forward({"x": np.zeros(shape)})


@pytest.mark.parametrize(("middle", "features"), [("ReLU", 4), ("GlobalAveragePooling", 1)])
def test_a_size_that_only_fits_by_dropping_an_edge(tmp_path, middle, features):
    functions = [
        function("MaxPooling", "x", "small", kernel=(2, 2), pad=(0, 0), ignore_border=True),
        function(middle, "small", "h"),
        function("Affine", "h D", "y", base_axis=1),
    ]
    net = network(functions, {"x": (-1, 1, 4, 4)}, {"D": (features, 1)})
    executor = load(tmp_path, description(net, values={"D": np.ones((features, 1))})).executor()
    if middle == "ReLU":
        with pytest.raises(
            nnrt.NnrtError, match=r"found \(1, 1, 5, 5\).*'y' .Affine.: it needs .* 4, found 5"
        ):
            executor.forward({"x": np.ones((1, 1, 5, 5))})
    else:
        assert executor.forward({"x": np.ones((1, 1, 5, 5))})["y"].tolist() == [[1]]


def test_one_row_is_not_stretched_to_the_saved_batch_size(tmp_path):
    functions = [
        function("Constant", "", "one", val=1, shape=(4, 3)),
        function("Add2", "x one", "y"),
    ]
    model = load(tmp_path, description(network(functions, {"x": (-1, 3)}, batch_size=4)))
    assert model.executor().forward({"x": [[1, 2, 3]]})["y"].tolist() == [[2, 3, 4]]


def test_samples_do_not_share_noise_at_another_batch_size(tmp_path):
    functions = [
        function("Rand", "", "noise", high=1, shape=(1, 3)),
        function("Add2", "x noise", "y"),
    ]
    y = (
        load(tmp_path, description(network(functions, {"x": (1, 3)})))
        .executor()
        .forward({"x": np.zeros((4, 3))})["y"]
    )
    assert len(set(y.ravel())) == 12


def test_shapes_follow_the_data_in_every_call(tmp_path, ctx):
    functions = [
        function("GreaterScalar", "x", "mask"),
        function("BoolGather", "x mask", "chosen"),
        function("Mul2", "chosen chosen", "y"),
    ]
    executor = load(tmp_path, description(network(functions, {"x": (5,)}))).executor(
        ctx=ctx, wrt=["x"]
    )
    for x in np.array([[1, -2, 3, 0, 5], [-1, -1, -1, -1, 2], [0, 0, 0, 0, 0], [4, 0, 0, 2, 2]]):
        y = executor.forward({"x": x})["y"]
        assert y.tolist() == (x[x > 0] ** 2).tolist()
        assert executor.backward({"y": np.ones_like(y)})["x"].tolist() == (2 * x.clip(0)).tolist()


def test_integers_stay_exact_where_a_function_asks(tmp_path, ctx):
    net = network([function("Mod2", "a b", "y")], {"a": (2,), "b": (2,)})
    executor = load(tmp_path, description(net)).executor(ctx=ctx)
    assert executor.forward({"a": [2**40 + 1, -7], "b": [2, 3]})["y"].tolist() == [1, 2]
    assert executor.forward({"a": [5.0, -7.0], "b": [2.0, 3.0]})["y"].tolist() == [1, -1]
