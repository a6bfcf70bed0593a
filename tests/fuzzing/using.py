"""What a user does with a model. Only a refusal may stop it."""

from contextlib import suppress
from math import prod
from random import Random
from unittest import mock

import numpy as np
from click.testing import CliRunner
from graphs import run_guarded
from nnrt_cli.main import main

import nnrt
from fuzzing.networks import WHOLE, values_for
from nnrt.backends.numpy.program import NumpyProgram
from nnrt.compiler.program import Computation

MOST_FED = 200_000  # elements of one input
TOLERANCE = 1e-2  # this looks for wrong results; the tests of kernels look at rounding
EXPORTS = ["onnx", "onnx", "c", "c", "nnb", "nnb", "nnp", "nntxt", "protobuf", "h5", "safetensors"]


class TooLargeError(Exception):
    """The model is accepted, but its inputs are larger than the fuzzer feeds."""


class DisagreementError(AssertionError):
    """`cpu` and `numpy` give different results."""


def command(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    if result.exit_code:
        raise nnrt.NnrtError(result.output)


def attempt(line):
    with suppress(nnrt.NnrtError):
        command(line)


def export(random, path):
    extension = random.choice(EXPORTS)
    fold = random.choice(["", "", "--fold", "--inference-only"])
    verify = "--no-verify" if extension == "c" and random.random() < 0.9 else ""
    attempt(f"export {path} exported.{extension} {fold} {verify}")


def run(random, *paths, backward=False, train=False):
    """Run on both contexts and compare, unless the data hold infinities and the like."""
    seed, wild = random.getrandbits(32), random.random() < 0.15

    def results(ctx, shake=0.0):
        return _results(Random(seed), nnrt.load(*paths), ctx, backward, train, wild, shake)

    if random.random() < 0.2:
        with mock.patch.object(NumpyProgram, "run", _also_guarded(NumpyProgram.run)):
            results("numpy")
        return
    got = results("cpu")
    with suppress(nnrt.NnrtError):  # `numpy` needs more memory, and checks unused indices too
        expected = results("numpy")
        if not wild and (name := _first_difference(got, expected)):
            shaken = [results("numpy", shake) for shake in (1e-6, -1e-6, 1e-5, -1e-5, 1e-4)]
            if not any(_first_difference(each, expected) for each in shaken):
                raise DisagreementError(f"{name}: {got.get(name)} against {expected[name]}")


def run_on_numpy(random, path):
    train, wild = random.random() < 0.2, random.random() < 0.4
    _results(random, nnrt.load(path), "numpy", True, train, wild, 0)


def _also_guarded(unguarded):
    def run_on_both(program, feeds):
        work = program._computation
        results = [*work.results, *work.updates.values()]
        with mock.patch.object(NumpyProgram, "run", unguarded):  # cpu has uses for it too
            # Weights that are still in their file would be read into the guarded arena.
            run_guarded(Computation(work.feeds, results, dict(work.stored)), feeds)
        return unguarded(program, feeds)

    return run_on_both


def _results(random, model, ctx, backward, train, wild, shake):
    """`shake` moves the numbers a little, to show whether rounding decides the results."""

    def shaken(name, values):
        noise = np.random.default_rng(0).standard_normal(values.shape)
        return values + shake * noise if shake and not name.startswith(WHOLE) else values

    def arrays(shapes):
        if any(prod(shape) > MOST_FED for shape in shapes.values()):
            raise TooLargeError
        return {n: shaken(n, values_for(random, n, shape, wild)) for n, shape in shapes.items()}

    options = {"ctx": ctx, "seed": 1, "threads": random.choice([1, 1, 1, 2])}
    for name in model.parameters if shake else ():
        model.parameters[name] = shaken(name, model.parameters[name])
    executor = model.executor(**options)
    inputs = arrays(executor.inputs)
    results = executor.forward(inputs)
    if random.random() < 0.15:
        with suppress(nnrt.NnrtError):
            axis, size = random.choice([0, 0, -1]), random.choice([0, 1, 5])
            executor.forward({n: _resized(x, axis, size) for n, x in inputs.items()})
    if backward:
        with suppress(nnrt.NnrtError, TooLargeError):
            executor = model.executor(wrt=[*inputs, *model.parameters], **options)
            outputs = executor.forward(inputs)
            gradients = executor.backward(arrays({n: y.shape for n, y in outputs.items()}))
            results |= {f"gradient of {name}": x for name, x in gradients.items()}
    if train:
        with suppress(nnrt.NnrtError):
            results["loss"] = np.asarray(model.trainer(**options).step(inputs))
    return results


def _resized(x, axis, size):
    return x.take(range(size), axis, mode="wrap") if x.ndim else x


def _first_difference(got, expected):
    """What follows from a number that is not finite may differ, as docs/architecture.md says."""
    if not all(np.isfinite(x).all() for x in expected.values()):
        return None
    for name, reference in expected.items():
        if name not in got or got[name].shape != reference.shape:
            return name
        wide = reference.astype(np.float64)
        if not (abs(got[name] - wide) <= TOLERANCE * abs(wide).max(initial=0) + 1e-3).all():
            return name
    return None
