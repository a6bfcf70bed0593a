"""Which formats the runtime computes rightly with.

Where a function's variables all have one fixed-point type, some functions work on the integers,
and these have rules. The others go through floats, and nearly all of them take any mix.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnrt.base.errors import require
from nnrt.exchange.nnb.formats import FLOAT, Format, Type
from nnrt.exchange.nnb.functions import POOLINGS
from nnrt.exchange.nnb.network import Function, Network

CONVOLUTIONS = ("Convolution", "DepthwiseConvolution")
LAYERS = ("Affine", *CONVOLUTIONS)
RESCALING = ("ReLU", "Reshape", "Transpose", "Add2", "Sub2", "AddScalar", *POOLINGS)
_ON_INTEGERS = (*LAYERS, *RESCALING, "Mul2", "MulScalar", "Div2")
_FLOATS_ONLY = ("BatchMatmul", "Concatenate")  # the second, in release 1.24
_MOST_8_BIT_CELLS = 256  # that a 16-bit sum holds


def on_integers(function: Function, formats: Mapping[str, Format]) -> bool:
    first, *others = {formats[name].type for name in (*function.inputs, *function.outputs)}
    return function.type in _ON_INTEGERS and first.is_fixed and not others


def tied_biases(network: Network, formats: Mapping[str, Format]) -> dict[str, str]:
    """Each bias that must have the format of an output, with that output."""
    return {
        f.inputs[2]: f.outputs[0]
        for f in network.functions
        if f.type in LAYERS and len(f.inputs) > 2 and on_integers(f, formats)
    }


def factor_format(number: float, kind: Type) -> Format:
    """The format that MulScalar gives its number."""
    position = max(0.0, kind.bits - 1 - float(np.log2(np.float32(1 + abs(number)))))
    return Format(kind, math.floor(position + 0.5))


def breaches(network: Network, formats: Mapping[str, Format]) -> list[tuple[Function, str]]:
    return [(f, rule) for f in network.functions for rule, _ in _broken_rules(f, formats)]


def require_no_breach(
    broken: Sequence[tuple[Function, str]], formats: Mapping[str, Format], cure: str = ""
) -> None:
    lines = (
        f"\n  {f.origin}: {rule}; found "
        + ", ".join(f"{name!r} as {formats[name]}" for name in (*f.inputs, *f.outputs))
        for f, rule in broken
    )
    require(
        not broken, f"nnabla-c-runtime gives wrong results with these types:{''.join(lines)}{cure}"
    )


def conformed(network: Network, formats: Mapping[str, Format]) -> dict[str, Format]:
    """`formats`, with positions lowered until no rule is broken. No variable's range shrinks.

    Where no position would do, variables become floats.
    """
    formats = dict(formats)
    settled = False
    while not settled:
        settled = True
        for function in network.functions:
            while broken := next(_broken_rules(function, formats), None):
                formats.update(broken[1])
                settled = False
    return formats


def _broken_rules(
    function: Function, formats: Mapping[str, Format]
) -> Iterator[tuple[str, Mapping[str, Format]]]:
    """Each with its remedy: lower positions, or floats."""
    kind, inputs, y = function.type, function.inputs, function.outputs[0]
    types = {formats[name].type for name in (*inputs, y)}
    floats = dict.fromkeys((*inputs, y), FLOAT)
    if kind in CONVOLUTIONS and (len(types) > 1 or Type.SIGN in types):
        yield "its input, parameters and output must have one type", floats
    if kind in _FLOATS_ONLY and types != {Type.FLOAT32}:
        yield "it takes only FLOAT32", floats
    if kind == "BinaryWeightAffine" and formats[inputs[3]] != FLOAT:
        others = (inputs[0], inputs[2], *inputs[4:], y)
        if all(formats[name] == FLOAT for name in others):
            yield "among floats, alpha is read as a float too", {inputs[3]: FLOAT}
    if not on_integers(function, formats):
        return

    (common,) = types
    at = {name: formats[name].fp_pos for name in (*inputs, y)}
    x = inputs[0]

    def alike(rule: str, *names: str) -> Iterator[tuple[str, Mapping[str, Format]]]:
        if len({at[name] for name in names}) > 1:
            yield rule, dict.fromkeys(names, Format(common, min(at[name] for name in names)))

    if kind in LAYERS and len(inputs) > 2:
        yield from alike("the bias must have the output's fp_pos", inputs[2], y)
    if kind in ("Add2", "Sub2"):
        yield from alike("its inputs must have one fp_pos", *inputs)
    if kind in (*LAYERS, "Mul2") and at[y] > (most := at[x] + at[inputs[1]]):
        yield (
            "the output's fp_pos must not exceed the sum of the factors'",
            {y: Format(common, most)},
        )
    if kind in RESCALING and at[x] - at[y] == common.bits - 1:
        yield f"it cannot drop {common.bits - 1} bits at once", {x: Format(common, at[x] - 1)}
    if kind == "Div2":
        yield "on integers, a divisor of 0 stops the program", {y: FLOAT}
    if kind in POOLINGS and common == Type.FIXED8:
        kernel = function.arguments["kernel"]
        if len(kernel) == 3:
            yield from alike("over 3 axes, it must keep the fp_pos", x, y)
        if kind != "MaxPooling" and math.prod(kernel) > _MOST_8_BIT_CELLS:
            yield f"it can add {_MOST_8_BIT_CELLS} cells of 8 bits at most", {y: FLOAT}
    if kind in ("AddScalar", "MulScalar"):
        number = function.arguments["val"]
        held = formats[x] if kind == "AddScalar" else factor_format(number, common)
        if not abs(number) * 2**held.fp_pos < held.limit - 1:
            yield f"its number would be held as {held}, which {number:g} does not fit", {y: FLOAT}
        elif kind == "MulScalar" and at[y] > (most := at[x] + held.fp_pos):
            yield f"the output's fp_pos must not exceed {most}", {y: Format(common, most)}
