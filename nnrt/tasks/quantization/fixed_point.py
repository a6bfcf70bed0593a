"""An `fp_pos` for every variable of an `.nnb`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.exchange.deployment import deploy
from nnrt.exchange.jobs import Options
from nnrt.exchange.nnb.formats import FLOAT, Format, Type, finest
from nnrt.exchange.nnb.lowering import lower
from nnrt.exchange.nnb.rules import conformed
from nnrt.exchange.nnb.signatures import DEFAULT_LEVEL
from nnrt.exchange.nnb.simulation import Simulator
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.quantization.recorders import Range

_LAYER_ENDINGS = ("Affine", "Convolution", "Deconvolution")


class Board:
    """An executor as the C runtime computes it."""

    def __init__(self, model: ModelData, options: Options) -> None:
        deployment = deploy(model, options)
        self.network = lower(deployment, options.api_level or DEFAULT_LEVEL)
        self.inputs = {port.name: port.variable for port in deployment.bound.ports}
        outputs = deployment.executor.outputs
        self.outputs = dict(zip(outputs, self.network.outputs, strict=True))
        self._bound = deployment.bound

    def extremes(self, inputs: Mapping[str, Array], count: int) -> dict[str, Array]:
        """The least and greatest values of each buffer, in floats."""
        buffers = [name for name in self.network.shapes if name not in self.network.constants]
        ends = [
            [(values[name].min(), values[name].max()) for name in buffers]
            for values in self._runs(Simulator(self.network), inputs, count)
        ]
        return dict(zip(buffers, np.swapaxes(ends, 0, 1), strict=True))

    def run(
        self, simulator: Simulator, inputs: Mapping[str, Array], count: int
    ) -> dict[str, Array]:
        runs = self._runs(simulator, inputs, count)
        parts = [[values[y] for y in self.outputs.values()] for values in runs]
        joined = (np.concatenate(arrays)[:count] for arrays in zip(*parts, strict=True))
        return dict(zip(self.outputs, joined, strict=True))

    def _runs(
        self, simulator: Simulator, inputs: Mapping[str, Array], count: int
    ) -> Iterator[dict[str, Array]]:
        size = self._bound.rows
        for start in range(0, count, size):
            rows = np.arange(start, start + size).clip(max=count - 1)
            yield simulator.run({p.variable: inputs[p.name][rows] for p in self._bound.ports})

    def formats(self, kind: Type, ranges: Mapping[str, Range]) -> dict[str, Format]:
        """The finest that hold the ranges and obey the runtime's rules.

        Constants other than layers' parameters are small, and sensitive to rounding. They stay
        floats, as does whatever `kind` cannot hold.
        """
        network = self.network
        layers = (f for f in network.functions if f.type.endswith(_LAYER_ENDINGS))
        values = {name: np.array(span) for name, span in ranges.items()}
        values |= {x: network.constants[x] for f in layers for x in f.inputs if x not in values}
        formats = dict.fromkeys(network.shapes, FLOAT)
        for name, array in values.items():
            with suppress(NnrtError):
                formats[name] = finest(kind, array)
        return conformed(network, formats)
