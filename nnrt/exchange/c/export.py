"""The `.c` target."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnrt.base.errors import NnrtError, located
from nnrt.compiler.program import Computation
from nnrt.exchange.c.lowering import make_plan, one_call
from nnrt.exchange.c.program import Program, is_generated
from nnrt.exchange.c.running import Trial, run
from nnrt.exchange.c.usage import usage
from nnrt.exchange.deployment import Deployment, deploy
from nnrt.exchange.jobs import Options, Report, Verification
from nnrt.exchange.staging import Staging
from nnrt.exchange.verification import MismatchError, largest_difference
from nnrt.graph.evaluation import evaluate
from nnrt.runtime.model_data import ModelData

# Not $CC, which those who build for a board often set to a compiler for that board.
_COMPILERS = ("cc", "gcc", "clang")


class Translation(NamedTuple):
    deployment: Deployment
    call: Computation
    program: Program


def translate(model: ModelData, name: str, options: Options) -> Translation:
    deployment = deploy(model, options)
    call, inputs = one_call(deployment), [port.name for port in deployment.bound.ports]
    program = Program(make_plan(deployment, call), name, inputs, list(deployment.outputs))
    return Translation(deployment, call, program)


def write(model: ModelData, path: Path, options: Options) -> Report:
    with located(path):
        deployment, _, program = translation = translate(model, path.stem, options)
        notes: list[str] = []
        verification = _verify(translation, notes) if options.verify else None
    with Staging(path, options.guard) as staging:
        with staging.main.open("w", encoding="ascii") as source:
            source.writelines(program.source())
        header = program.header(usage(model, deployment, program))
        staging.beside(f"{path.stem}.h", is_generated).write_text(header, "ascii")
        files = [os.fspath(file) for file in staging.commit()]
    details: dict[str, int | str] = {
        "function": program.function,
        "ram_bytes": program.ram_bytes,
        "constant_bytes": program.constant_bytes,
    }
    inputs, outputs = deployment.bound.inputs, deployment.output_shapes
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
    found_by_name, expected_by_name = (
        dict(zip(deployment.outputs, arrays, strict=False)) for arrays in (found, expected)
    )
    return largest_difference(compiler, found_by_name, expected_by_name)
