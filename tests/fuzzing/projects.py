"""Console projects: sound ones with layers, links, properties or text changed at random."""

from console.writing import project_text

import nnrt
from fuzzing import damage
from nnrt.console.catalogue import layer_names, layer_type
from nnrt.factory.graph import NetworkGraph, Specialization
from nnrt.network.loops import Expansion

_ARGUMENTS = "K:Argument Value=2 Type=PInt; On:Argument Value=True Type=Boolean"
_UNITS = f"""
    == Block; {_ARGUMENTS}; In:Input; R:RepeatStart Times=K; Pair:Unit Network=Pair < R In@1
    BatchNormalization BatchStat=*On; RepeatEnd
    == Pair; A:Input Order=0; B:Input Order=1; Mul2 < A B; Dropout"""
_SETTINGS = """
    [Config] BatchSize=2 MaxEpoch=2 NumOptimizer=1; [Dataset] Num=2 MainIndex=0
    [Dataset_0] Name=Training URI=data.csv NumData=8; [Dataset_1] Name=Validation
    [Optimizer_0] Optimizer_Name=O Optimizer_NetworkName=Main Optimizer_DatasetName=Training
    [Optimizer_0] SolverName=Adam SolverParameterName_0=Alpha SolverParameter_0=0.01 RangeTo=2
    [Optimizer_0] LearningRateScheduler=Step LearningRateSteps=1,2 LearningRateMultiplier=0.5
    [Optimizer_0] LearningRateWarmupScheduler=Linear LearningRateWarmupLength=1"""
_NETWORKS = [
    "Input Size=2,6,6; Convolution OutMaps=Input[0]*K; ReLU; MaxPooling; Affine OutShape=3",
    "Input Size=2,4,4; Tanh; U:Unit Network=Block K=3; Concatenate < U Input; Sum Axes=1",
    "Input Size=3,2; T:RecurrentInput; D:Delay Size=2 < Affine; Add2 < T D; Affine OutShape=2;"
    "RecurrentOutput; LSTM Size=K",
    "Input Size=3; W:Parameter; Abs; Mean; M:WorkingMemory Size=3 <; Sub2 < Input M@1;"
    "Affine OutShape=2 < Sub2 W@1",
    "Input Size=4,6,6; Identity",
]
_VALUES = """
    0 1 2 3 -1 0.5 1,1 2,2 3,3 0,0 1,0 0,1,2 2,1,0 4,6,6 1,1,1,1 1e9 99999,99999 True False *Name
    *Input *K *On *GraphOutput *ConvolutionPaddingSize *KernelShape *Calc~+*Input:*K Input[0]
    Input[1]/2 Input[0]*K K-2 (K+1)/0 OutMaps Main Block Pair None Normal Constant Range full
    reflect PInt Float {R} a/b Input 層""".split()  # noqa: SIM905


def any_project(random):
    notation = f"{_ARGUMENTS}; {random.choice(_NETWORKS)}; SquaredError {_UNITS}"
    lines = [line.split() for line in notation.replace("\n", ";").split(";")]
    for number in range(random.choice([0, 1, 1, 2, 2, 3, 6])):
        _change(random, lines, f"N{number}")
    content = project_text("\n".join(map(" ".join, lines)) + _SETTINGS).encode()
    return damage.of_text(random, content) if random.random() < 0.35 else content


def _change(random, lines, new_name):
    places = [index for index, words in enumerate(lines) if words and words[0] != "=="]
    words, how = lines[at := random.choice(places)], random.random()
    if how < 0.45:
        kinds = random.choice([layer_names(), layer_names()[:40]])
        lines.insert(at + 1, words := [f"{new_name}:{random.choice(kinds)}"])
    elif how < 0.55:
        del lines[at]
    if 0.55 <= how < 0.75 or random.random() < 0.15:
        near = [lines[index][0].split(":")[0] for index in places[:-1] if abs(index - at) < 5]
        source = random.choice(near) + random.choice(["", "", "@1", "@2"])
        words += [source] if "<" in words else ["<", source, random.choice(near)]
    keys = list(layer_type(words[0].split(":")[-1]).defaults)
    for key in random.sample(keys, min(len(keys), random.choice([0, 1, 1, 2]))):
        words.insert(words.index("<") if "<" in words else len(words), f"{key}={_value(random)}")


def _value(random):
    return random.choice(_VALUES) if random.random() < 0.9 else damage.integer(random)


def check_shapes(model):
    """Every network builds, and has the shapes that the reader declared."""
    for network in model._data.description.networks.values():
        try:
            expanded = Expansion(network).network
            graph = NetworkGraph(expanded, expanded.producers(), Specialization(network.batch_size))
        except nnrt.NnrtError as error:
            if "past the limit" in str(error):  # parameters count as copies here too
                continue
            raise AssertionError(f"it was accepted, but: {error}") from error
        for name in expanded.producers():
            declared = expanded.variables[name].shape
            found = graph.value(name).shape[declared[0] < 0 :] or (1,)
            assert found == declared[declared[0] < 0 :], f"{name}: {found}, not {declared}"
