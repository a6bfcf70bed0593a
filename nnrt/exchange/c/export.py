"""The `.c` target."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnrt.base.errors import NnrtError, located
from nnrt.base.folders import Staging
from nnrt.compiler.program import Computation
from nnrt.data.class_names import class_names_in
from nnrt.data.recipe import Recipe
from nnrt.exchange.c.lowering import make_plan, one_call
from nnrt.exchange.c.program import Program, is_generated
from nnrt.exchange.c.running import Trial, run
from nnrt.exchange.deployment import Deployment, deploy
from nnrt.exchange.jobs import MismatchError, Options, Report, Verification, largest_difference
from nnrt.graph.evaluation import evaluate
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import input_recipes

# Not $CC, which those who build for a board often set to a compiler for that board.
_COMPILERS = ("cc", "gcc", "clang")


class Translation(NamedTuple):
    deployment: Deployment
    call: Computation
    program: Program


def translate(model: ModelData, name: str, options: Options) -> Translation:
    deployment = deploy(model, options)
    call, inputs = one_call(deployment), [port.name for port in deployment.bound.ports]
    program = Program(make_plan(deployment, call), name, inputs, list(deployment.bound.results))
    return Translation(deployment, call, program)


def write(model: ModelData, path: Path, options: Options) -> Report:
    options.guard.spare_handwritten(path, is_generated)
    with located(path):
        deployment, _, program = translation = translate(model, path.stem, options)
        notes: list[str] = []
        verification = _verify(translation, notes) if options.verify else None
    with Staging(path, options.guard) as staging:
        with staging.main.open("w", encoding="ascii", newline="\n") as source:
            source.writelines(program.source())
        header = program.header(usage(model, deployment, program))
        staging.beside(f"{path.stem}.h", is_generated).write_bytes(header.encode("ascii"))
        files = [os.fspath(file) for file in staging.commit()]
    details: dict[str, int | str] = {
        "function": program.function,
        "ram_bytes": program.ram_bytes,
        "constant_bytes": program.constant_bytes,
    }
    inputs, outputs = deployment.bound.inputs, deployment.bound.outputs
    return Report("c", files, inputs, outputs, details, verification, notes)


def _verify(translation: Translation, notes: list[str]) -> Verification | None:
    deployment, call, program = translation
    compiler = next(filter(shutil.which, _COMPILERS), None)
    if compiler is None:
        notes.append(f"not verified: none of {', '.join(_COMPILERS)} is installed")
        return None
    random = np.random.default_rng(0)  # below 1, so that they also serve as an index
    inputs = [random.random(x.shape, "f4").astype(x.dtype) for x in call.feeds]
    try:
        expected = evaluate(call.graph(), [*inputs, *call.stored.values()])
    except NnrtError as error:
        notes.append(f"not verified, because the network refuses random input: {error}")
        return None
    ((found,),) = run([compiler, "-std=c99", "-O2"], [Trial(program, [inputs])])
    if found is None:
        raise MismatchError("verification failed: the C refuses an input that nnrt takes")
    found_by_name = dict(zip(deployment.bound.results, found, strict=False))
    expected_by_name = dict(zip(deployment.bound.results, expected, strict=False))
    return largest_difference(compiler, found_by_name, expected_by_name)


def usage(model: ModelData, deployment: Deployment, program: Program) -> str:
    recipes, macro = input_recipes(model, deployment.executor), program.prefix.upper()
    lines: list[str] = []
    for x in program.arguments:
        if x.is_input and x.name in recipes:
            could_be_picture = len(x.view.shape) > 2 or recipes[x.name] != Recipe(pixels="unit")
            if could_be_picture:
                lines += _preparation(f"{macro}_{x.identifier.upper()}", recipes[x.name])
    if table := Recipe.saved_in(model.attachments).table:
        lines += _names(f"{macro}_FEATURE", "The numbers in a row of the input", table.features)
        if table.targets and not table.classes:
            amounts = [y.name for y in table.targets]
            lines += _names(f"{macro}_TARGET", "The amounts in the output", amounts)
    if names := class_names_in(model.attachments):
        lines += _names(f"{macro}_CLASS", "The classes in the order of their scores", names)
    return "".join(f"{line}\n" for line in lines)


def _names(macro: str, meaning: str, names: Sequence[str]) -> list[str]:
    return [
        "",
        f"/* {meaning}, in UTF-8. */",
        f"#define {macro}_COUNT {len(names)}",
        f"#define {macro}_NAMES {{ \\",
        *(f"  {_string(name)}, \\" for name in names),
        "}",
    ]


def _preparation(macro: str, recipe: Recipe) -> Iterator[str]:
    yield ""
    if recipe.sample_rate:
        yield "/* For a sound, pass samples of 16 bits at SAMPLE_RATE, times SOUND_SCALE. */"
        yield f"#define {macro}_SAMPLE_RATE {recipe.sample_rate}"
        yield f"#define {macro}_SOUND_SCALE {recipe.sound_scale or 1.0!r}f"
    try:
        scale = recipe.pixel_scale()
    except NnrtError:
        yield "/* The model does not say how the pixels of a picture are to be scaled. */"
        return
    yield "/* For a picture, pass (pixel * SCALE - MEAN) / STD, with pixels from 0 to 255."
    yield "   MEAN and STD have one number for all channels, or one for each as it is passed. */"
    yield f"#define {macro}_SCALE {scale!r}f"
    for name, numbers in zip(("MEAN", "STD"), recipe.statistics, strict=True):
        yield f"#define {macro}_{name} {{{', '.join(f'{float(x)!r}f' for x in numbers)}}}"
    yield f"#define {macro}_BLUE_FIRST {int(bool(recipe.bgr))}"
    yield f'#define {macro}_RESIZE "{recipe.resize or "crop"}"'
    yield f'#define {macro}_BACKGROUND "{recipe.background or "white"}"'


def _string(text: str) -> str:
    """Octal escapes, because a hexadecimal one would swallow the letters after it."""
    parts = (
        chr(byte) if chr(byte) in " _-.,()=" or bytes([byte]).isalnum() else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(parts)}"'
