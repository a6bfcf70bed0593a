"""Folding batch normalization into the layer before it, in the description and the parameters."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import located
from nnrt.base.names import Names
from nnrt.exchange.pruning import with_used_parameters
from nnrt.factory.graph import Call
from nnrt.format.bundle import StoredParameter
from nnrt.format.schema import new_function
from nnrt.network.loops import without_loops
from nnrt.network.network import Function, Network, Variable
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData

_DECONVOLUTIONS = ("Deconvolution", "DepthwiseDeconvolution")
_LAYERS = ("Affine", "Convolution", "DepthwiseConvolution", *_DECONVOLUTIONS)


class _Recipe(NamedTuple):
    """All that a folded layer's parameters follow from. Layers with one recipe share them."""

    weight: str
    bias: str | None
    beta: str | None
    gamma: str | None
    mean: str
    variance: str
    eps: float
    kind: str
    groups: int  # of a deconvolution
    channel_last: bool


class _Pair(NamedTuple):
    layer: Function
    norm: Function
    recipe: _Recipe


def folded(model: ModelData) -> tuple[ModelData, int]:
    """`model`, whose networks are all in use, and how many functions were folded."""
    networks = {name: model.network(name) for name in model.description.networks}
    with located(model.label):
        pairs = {name: _pairs(model, name) for name in networks}

    # A parameter keeps its name, unless something else still needs its old value or another one.
    uses: dict[str, set[_Recipe | None]] = defaultdict(set)
    for name, network in networks.items():
        recipes = {pair.layer.outputs[0]: pair.recipe for pair in pairs[name]}
        for function in network.functions:
            for x in function.inputs:
                uses[x].add(recipes.get("".join(function.outputs[:1])))
    names = Names(name for network in networks.values() for name in network.variables)
    changed: dict[str, StoredParameter] = {}
    renamed: dict[_Recipe, list[str]] = {}
    for recipe in dict.fromkeys(pair.recipe for found in pairs.values() for pair in found):
        old = [recipe.weight, recipe.bias or _bias_beside(recipe.weight)]
        renamed[recipe] = [x if uses[x] == {recipe} else names.fresh(x) for x in old]
        need_grad = model.parameters.stored[recipe.weight].need_grad
        for name, array in zip(renamed[recipe], _values(model, recipe), strict=True):
            changed[name] = StoredParameter(array, need_grad)

    sources = {name: recipe.weight for recipe, both in renamed.items() for name in both}
    description = without_loops(model.description, filter(pairs.get, pairs))
    for network in description.networks.values():
        if found := pairs[network.name]:
            _rewrite(network, found, renamed, changed)
            description.list_parameters(network, sources)
    return with_used_parameters(model, description, changed), sum(map(len, pairs.values()))


def _bias_beside(weight: str) -> str:
    """nnabla reads names as paths, and a parameter cannot also be a folder."""
    return f"{weight[:-1]}b" if weight.endswith("/W") else f"{weight}_b"


def _pairs(model: ModelData, network: str) -> list[_Pair]:
    jobs = model.description.jobs(network)
    outputs = [y for job in jobs for y in job.roots]
    readers = Counter([*outputs, *(x for f in model.network(network).functions for x in f.inputs)])
    networks = [BoundNetwork(model, job, job.roots, None) for job in jobs]
    fixed = set[str]()
    for bound in networks:
        fixed |= set(bound.parameters) - set(bound.missing(model.parameters))
    for bound in networks:
        fixed -= {*bound.graph.writes, *bound.generated, *(p.variable for p in bound.ports)}
    calls = {call.function.outputs[0]: call for bound in networks for call in bound.graph.calls}
    return list(_foldable(calls, readers, fixed))


def _foldable(calls: dict[str, Call], readers: Counter[str], fixed: set[str]) -> Iterator[_Pair]:
    for norm, inputs, _ in calls.values():
        is_plain_norm = "batch_stat" in norm.arguments and len(norm.outputs) == 1
        if not is_plain_norm or norm.inputs[0] not in calls:
            continue
        layer, layer_inputs, _ = calls[norm.inputs[0]]
        if layer.type not in _LAYERS or readers[norm.inputs[0]] > 1:
            continue
        given, own, rank = norm.arguments, layer.arguments, inputs[0].ndim
        base = own["base_axis"] % layer_inputs[0].ndim
        last = own.get("channel_last", False)
        parameters = iter(norm.inputs[1:5])
        is_by_channel = given["axes"][0] % rank == (rank - 1 if last else base)
        is_fixed = fixed.issuperset([*layer.inputs[1:], *norm.inputs[1:5]])
        if given["batch_stat"] or not is_by_channel or not is_fixed:
            continue
        channels = inputs[0].shape[given["axes"][0]]
        recipe = _Recipe(
            weight=layer.inputs[1],
            bias=layer.inputs[2] if len(layer.inputs) > 2 else None,
            beta=None if given.get("no_bias") else next(parameters),
            gamma=None if given.get("no_scale") else next(parameters),
            mean=next(parameters),
            variance=next(parameters),
            eps=given["eps"],
            kind=layer.type,
            groups=own.get("group", channels),
            channel_last=last,
        )
        yield _Pair(layer, norm, recipe)


def _values(model: ModelData, recipe: _Recipe) -> list[Array]:
    """The folded weight and bias."""

    def read(name: str | None, otherwise: float = 0.0) -> Array:
        array = otherwise if name is None else model.parameters.stored[name].array
        return np.asarray(array, np.float64)

    with np.errstate(all="ignore"):
        scale = (read(recipe.gamma, 1) / np.sqrt(read(recipe.variance) + recipe.eps)).ravel()
        shift = read(recipe.beta).ravel() - read(recipe.mean).ravel() * scale
        weight = read(recipe.weight)
        if recipe.kind == "Affine":  # its outputs may have several axes
            units = weight.shape[1:]
            scale, shift = (x.reshape(-1, *(1,) * (len(units) - 1)) for x in (scale, shift))
            scaled, shift = weight * scale, np.broadcast_to(shift, units)
        elif recipe.kind in _DECONVOLUTIONS:  # (inputs, outputs per group, kernel...)
            each = scale.size // recipe.groups
            split = (-1, each) if recipe.channel_last else (each, -1)
            parts = weight.reshape(recipe.groups, len(weight) // recipe.groups, *split)
            factors = scale.reshape(recipe.groups, 1, *(max(n, 1) for n in split))
            scaled = (parts * factors).reshape(weight.shape)
        else:
            scaled = weight * scale.reshape(-1, *(1,) * (weight.ndim - 1))
        return [x.astype(np.float32) for x in (scaled, read(recipe.bias) * scale + shift)]


def _rewrite(
    network: Network,
    pairs: Sequence[_Pair],
    renamed: dict[_Recipe, list[str]],
    values: dict[str, StoredParameter],
) -> None:
    variables = network.variables
    names = Names([*variables, *(function.name for function in network.functions)])
    replacements: dict[str, list[Function]] = {}
    for layer, norm, recipe in pairs:
        new = replace(layer, inputs=[layer.inputs[0], *renamed[recipe]])
        for name in renamed[recipe]:
            variables.setdefault(name, Variable(name, values[name].shape, is_parameter=True))
        rest, x = [], layer.outputs[0]
        if norm.type != "FusedBatchNormalization":
            new.outputs = list(norm.outputs)
        else:
            if len(norm.inputs) > 5:
                total = network.declare(names.fresh(f"{norm.outputs[0]}/sum"), variables[x].shape)
                rest, x = [new_function("Add2", [x, norm.inputs[5]], [total])], total
            rest.append(new_function("ReLU", [x], norm.outputs, norm.name))
        replacements |= {layer.outputs[0]: [new], norm.outputs[0]: rest}
    functions = [
        g for f in network.functions for g in replacements.get("".join(f.outputs[:1]), [f])
    ]
    for name in _mentioned(network.functions) - _mentioned(functions):
        variables.pop(name, None)
    network.functions = functions


def _mentioned(functions: Sequence[Function]) -> set[str]:
    return {name for function in functions for name in (*function.inputs, *function.outputs)}
