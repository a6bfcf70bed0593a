import numpy as np
import pytest

import nnrt
from console.writing import described, functions, jobs, loaded, saved, shapes
from nnrt.console.catalogue import layer_names, layer_type
from nnrt.functions import FUNCTIONS

NO_FUNCTIONS = ["LSTM", "Constant"]  # only their names are those of functions
# The layers whose defaults do not suit a picture.
SIZES = {
    **dict.fromkeys(("BatchDet", "BatchInv", "BatchLogdet", "BatchCholesky"), "3,3"),
    **dict.fromkeys(("FFT", "IFFT"), "4,4,2"),
    "OneHot": "1",
    "EyeLike": "3",
    "Reshape": "100",
    "NmsDetection2d": "3,7",
}


@pytest.mark.sampled
@pytest.mark.parametrize(
    "kind", [x for x in layer_names() if x in FUNCTIONS and x not in NO_FUNCTIONS]
)
@pytest.mark.filterwarnings("ignore:.*no trained weights")
def test_each_layer_runs_with_its_defaults_and_has_the_shape_it_declares(tmp_path, kind):
    size = SIZES.get(kind, "4,6,6")
    sources = "< Input Tanh" if layer_type(kind).joins else ""
    sources = "< Input Tanh@1" if kind == "BatchMatmul" else sources
    notation = f"Input Size={size}; Tanh; X:{kind} {sources}; [Config] BatchSize=2"
    executor = nnrt.load(saved(tmp_path, notation + jobs(runtime="Main"))).executor(ctx="numpy")
    feed = {name: np.full(shape, 0.5) for name, shape in executor.inputs.items()}
    feed["x"] = feed["x"] + (np.eye(3) if size == "3,3" else 0)
    with np.errstate(all="ignore"):
        y = executor.forward(feed)["X"]
    assert (y.shape[1:] or (1,)) == shapes(notation)["X"][1:]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("Affine OutShape=2,3", {"affine/W": (144, 2, 3), "affine/b": (2, 3)}),
        ("Affine WithBias=False", {"affine/W": (144, 100)}),
        ("Convolution Group=2 KernelShape=3,1", {"conv/W": (16, 2, 3, 1), "conv/b": (16,)}),
        ("Convolution ChannelLast=True WithBias=False", {"conv/W": (16, 3, 3, 6)}),
        ("Deconvolution Group=2 OutMaps=6", {"deconv/W": (4, 3, 5, 5), "deconv/b": (6,)}),
        ("DepthwiseConvolution Multiplier=2 WithBias=False", {"depthwise_conv/W": (8, 5, 5)}),
        ("Embed NumClass=7 Shape=2,3", {"embed/W": (7, 2, 3)}),
        ("PReLU BaseAxis=1", {"prelu/slope": (6,)}),
        ("PReLU BaseAxis=-1", {"prelu/slope": (1,)}),
        ("WeightNormalization Dim=1", {"wn/g": (6,)}),
        (
            "BatchNormalization Axes=1",
            {f"bn/{name}": (1, 1, 6, 1) for name in ("beta", "gamma", "mean", "var")},
        ),
        (
            "LayerNormalization",
            {f"layer_normalization/{name}": (1, 4, 6, 6) for name in ("beta", "gamma")},
        ),
    ],
)
def test_parameters(layer, expected):
    found = shapes(f"Input Size=4,6,6; X:{layer}")
    assert {n.removeprefix("X/"): shape for n, shape in found.items() if "/" in n} == expected


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("Convolution KernelShape=4,2", {"pad": (1, 0), "base_axis": 1}),
        ("Convolution BorderMode=full Dilation=2,1", {"pad": (4, 2)}),
        ("Convolution BorderMode=valid Padding=2,2", {"pad": (2, 2)}),
        ("MaxPooling KernelShape=3,2", {"stride": (3, 2), "ignore_border": True}),
        ("Softmax", {"axis": 1}),
        ("Sum Axes=-1,2 KeepDims=True", {"axes": (0, 3), "keep_dims": True}),
        ("Sum Axis=1", {"axes": (2,)}),
        ("Transpose Axes=2,0,1", {"axes": (0, 3, 1, 2)}),
        ("Reshape OutShape=Input[0],Input[1]*Input[2]", {"shape": (-1, 4, 36)}),
        ("Slice Start=1,0,2", {"start": (1, 0, 2), "stop": (4, 6, 6)}),
        ("RandomErase AreaRatios=1/4,1/2", {"area_ratios": (0.25, 0.5), "replacements": (0, 1)}),
        ("TopKData K=3", {"k": 3, "largest": True}),
        ("SoftPlus", {"beta": 1}),
        ("AddScalar", {"val": 0}),
    ],
)
def test_arguments(layer, expected):
    arguments = functions(f"Input Size=4,6,6; X:{layer}")["X"].arguments
    assert {name: arguments[name] for name in expected} == expected


def test_initializers_rates_and_sharing():
    found = described(
        "Input Size=3; B:Affine OutShape=3 ParameterScope=A b.LRateMultiplier=1/2 "
        "W.Initializer=Uniform W.InitializerMultiplier=0.25; A:Affine OutShape=3; SquaredError"
    )
    weights = found.networks["Main"].variables["A/affine/W"].initializer
    assert (weights.type, weights.multiplier) == ("Uniform", 0.25)
    rates = [(x.variable, x.multiplier) for x in found.optimizers["Optimizer"].parameters]
    assert rates == [("A/affine/W", 1), ("A/affine/b", 0.5)]


def test_a_parameter_takes_the_shape_of_the_pin_it_leads_to_and_has_no_batch_axis():
    notation = """Input Size=7; W:Parameter; Abs; Mean Axes=0; Scaled:MulScalar < W
        Affine OutShape=2 < Input Scaled@1; SquaredError"""
    found = shapes(notation)
    assert [found[x] for x in ("W", "Scaled", "Mean", "Affine")] == [(7, 2), (7, 2), (2,), (-1, 2)]
    assert functions(notation)["Mean"].arguments["axes"] == (0,)
    losses = described(notation).optimizers["Optimizer"].roots
    assert losses == ["Mean", "SquaredError"]


def test_a_sum_over_a_whole_sample_has_size_one_for_the_next_layer(tmp_path):
    model = loaded(tmp_path, "Input Size=3; Sum; SquaredError")
    assert model.trainer(ctx="numpy").step({"x": [[1, 2, 3]], "y": [[4]]}) == 4


def test_side_inputs_come_from_generators_or_columns():
    job = described("""Input Size=3; Sub2 R.GeneratorMultiplier=2; Div2 R.Generator=None R.Dataset=d
        SoftmaxCrossEntropy; First:Input Size=1 Dataset=f Order=0""").optimizers["Optimizer"]
    assert [role.data_name for role in job.inputs] == ["f", "x", "d", "y"]
    assert [(x.type, x.multiplier) for x in job.generators] == [("Constant", 2)]


def test_names_lose_what_console_drops_but_japanese_stays():
    found = shapes("Input Size=3; fc-1~(a):Affine; 全結合:Affine")
    assert [name for name in found if name.endswith("W")] == ["fc1a/affine/W", "全結合/affine/W"]
