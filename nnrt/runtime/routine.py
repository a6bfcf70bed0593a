"""One computation on a network, for data of any sizes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from numpy.typing import ArrayLike

from nnrt.backends.numpy.program import NumpyBackend
from nnrt.base.arrays import Array
from nnrt.base.whole_numbers import NeedsFloatsError, OutdatedError
from nnrt.compiler.program import Backend, Computation, DeviceBackend
from nnrt.factory.measuring import as_sizes
from nnrt.graph.random import Keys
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.interface import Key, Sizes
from nnrt.runtime.parameters import Parameters
from nnrt.runtime.programs import ProgramCache, Variant
from nnrt.runtime.stages import Stage
from nnrt.runtime.variants import VariantBuilder

Extra = Callable[[BoundNetwork, Sizes], Sequence[Array]]


class Draw(NamedTuple):
    """Which random numbers a run gets. Passes of one step share their generator variables."""

    keys: Keys
    step: int
    repeat: int = 0


class Routine:
    """`define` says what to compute from the network, at whichever size it is built.

    It must not hold on to whatever holds the routine, or dropping that would free no memory.
    `programs` is a cache that was in use before the routine was needed. If it `is_exact`, each size
    of data gets the network that the numpy context would build.
    """

    def __init__(
        self,
        bound: BoundNetwork,
        define: Callable[[BoundNetwork], Computation],
        parameters: Parameters,
        backend: Backend,
        programs: ProgramCache | None = None,
        is_exact: bool = False,
    ) -> None:
        self.bound, self._define = bound, define  # at the default sizes
        self.programs = programs or ProgramCache(parameters)
        self.programs.copies = backend.copies if isinstance(backend, DeviceBackend) else None
        self._builder = VariantBuilder(bound, define, parameters, backend, is_exact)
        self.intake = self._builder.intake

    def arrays(self, data: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The inputs that this routine takes from `data`."""
        return self.intake.arrays(data)

    def run(
        self, arrays: Mapping[str, Array], draw: Draw, extra: Extra = lambda bound, sizes: ()
    ) -> list[Array]:
        """`extra` gives the feeds that `define` added."""
        parameters = self.programs.parameters
        version = parameters.version
        variant, _, results = self._run(arrays, draw, extra)
        if (
            len(variant.stages) > 1
            and parameters.version != version
            and not variant.stages[-1].writes
        ):
            with parameters.held():  # or else its stages would have seen different values
                return self._run(arrays, draw, extra)[2]
        return results

    def fitted(self, arrays: Mapping[str, Array], draw: Draw) -> tuple[BoundNetwork, Sizes]:
        """The network that these data run on, and the values of its symbols."""
        variant, sizes, _ = self._run(arrays, draw, None)
        assert variant.bound  # only an executor's plain runs come from disk
        return variant.bound, sizes

    def make(self, arrays: Mapping[str, Array], pattern: Key, sizes: Sizes) -> Variant:
        return self._builder.variant(arrays, pattern, sizes)

    def _run(
        self, arrays: Mapping[str, Array], draw: Draw, extra: Extra | None
    ) -> tuple[Variant, Sizes, list[Array]]:
        """With no `extra`, it stops before the last stage."""
        key, measured = self.intake.key(arrays), dict[str, int]()
        while True:
            variant, given = self.programs.obtain(
                key, self.intake, partial(self.make, arrays), measured
            )
            sizes = {**given, **measured}
            try:
                if (results := self._run_stages(variant, arrays, draw, extra, sizes)) is not None:
                    return variant, sizes, results
            except OutdatedError:
                continue
            except NeedsFloatsError:
                floats = Routine(self.bound, self._define, self.programs.parameters, NumpyBackend())
                return floats._run(arrays, draw, extra)
            measured = sizes

    def _run_stages(
        self,
        variant: Variant,
        arrays: Mapping[str, Array],
        draw: Draw,
        extra: Extra | None,
        sizes: dict[str, int],
    ) -> list[Array] | None:
        """None if the data need another variant. What they have given is added to `sizes`."""
        if variant.plain:
            return (
                [] if extra is None else self.programs.run(variant.plain, [*arrays.values()], sizes)
            )
        bound, (*earlier, last) = variant.bound, variant.stages
        assert bound
        if extra is None and not earlier:
            return []
        feeds = [arrays[port.name] for port in bound.ports]
        if variant.is_random:
            feeds.append(draw.keys.at(draw.step, draw.repeat))
            if bound.generated:
                feeds.append(draw.keys.at(draw.step))
        values = dict(enumerate(feeds))

        def run(stage: Stage) -> list[Array]:
            # The extra feeds may depend on all the sizes, so they are asked for as late as can be.
            if extra and (stage is last or not values.keys() >= set(stage.part.reads)):
                values.update(enumerate(extra(bound, sizes), len(feeds)))
            return self._run_stage(stage, values, sizes)

        for stage, check in zip(earlier, variant.checks[1:], strict=True):
            names = stage.part.measured
            if stage.part.passes or not all(name in sizes for name in names):
                answer, *passed = run(stage)
                values.update(zip(stage.part.passes, passed, strict=True))
                # A size stays as it was first measured, so that no two variants can disagree.
                sizes.update(dict(zip(names, as_sizes(answer), strict=True)) | sizes)
            if not check.passes(sizes):
                return None
        if bound.is_pending:
            return None
        return [] if extra is None else run(last)

    def _run_stage(self, stage: Stage, values: Mapping[int, Array], sizes: Sizes) -> list[Array]:
        if not (program := stage.find(sizes)):
            with self.programs.making.exclusive():
                program = stage.compiled(sizes)
        feeds = [values[number] for number in stage.part.reads]
        return self.programs.run(program, feeds, sizes, stage.writes)
