"""Running a graph in each of the ways that its plan offers."""

from unittest import mock

from graphs import assert_close, run_reference

from nnrt.backends.cuda import program
from nnrt.backends.cuda.calls import Call, Choice
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.compiler.program import Computation

MOST_OPTIONS = 3
sources = {}  # of every plan that has been run here


def preferring(task, number):
    """The other options stay behind it, for a GPU whose libraries refuse that one."""
    if isinstance(task, Call):
        return task
    options = [[preferring(part, number) for part in option] for option in task.options]
    first = min(number, len(options) - 1)
    return Choice(options[first:] + options[:first])


def compiled(work, plan, options):
    """A program that takes the first option that works, whatever the times."""
    backend = program.CudaBackend(0, options)
    untimed = {True: backend.gpu.tuners[False]}
    with (
        mock.patch.object(program, "make_plan", return_value=plan),
        mock.patch.dict(backend.gpu.tuners, untimed),
    ):
        return backend.compile(work)


def kinds_of(calls):
    return [call.kind for call in calls]


def kinds_run(compiled_program):
    return kinds_of(call for stage in compiled_program.frame.stages for call in stage)


def each_way(feeds, results, precision="float32", tolerance=1e-4):
    """Compare with `numpy`, launch by launch and replayed. Gives the plan's kinds of call."""
    work, options = Computation(list(feeds), results), Options(True, precision)
    arrays, plan = list(feeds.values()), make_plan(work, options)
    sources.update(plan.sources)
    half = precision == "half"
    expected = (
        NumpyBackend(True).compile(work).run(arrays) if half else run_reference(feeds, results)
    )
    for number in range(MOST_OPTIONS if any(isinstance(x, Choice) for x in plan.tasks) else 1):
        tasks = [preferring(task, number) for task in plan.tasks]
        running = compiled(work, plan._replace(tasks=tasks), options)
        for _ in range(2):
            for array, reference in zip(running.run(arrays), expected, strict=True):
                assert_close(array, reference, tolerance)
    return kinds_of(plan.calls())
