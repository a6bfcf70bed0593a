"""The two conversions of quantization-aware training: to record ranges, and to quantize by them.

Both take a graph without recorders, and choose the same places in it. A place is named after the
first function that reads there, as in `Convolution-3/M-x0`, so that the graphs for training and for
validation share their ranges.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.experimental.graph_converters.channels import WEIGHTED
from nnrt.nnabla.experimental.graph_converters.graph_converter import FunctionModifier
from nnrt.nnabla.functions.quantization import quantize_linear
from nnrt.nnabla.graph.nodes import Function
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.parameter import get_parameter_or_create, parameter_scope

__all__ = ["QuantizeNonQNNToRecordingModifier", "QuantizeRecordingToTrainingModifier"]

_WITHOUT_WEIGHTS = {"Add2", "Concatenate", "Div2", "Mul2", "Pow2", "Stack", "Sub2"}
_WITH_ONE_SCALE = {"Add2", "Concatenate"}
# The position of the input that holds indices, which rounding to a scale would spoil.
_INDICES = {
    "CategoricalCrossEntropy": 1, "Embed": 0, "Gather": 1, "GatherNd": 1, "OneHot": 0,
    "SoftmaxCrossEntropy": 1, "TopNError": 1,
}  # fmt: skip


class _Place(NamedTuple):
    scope: str
    name: str
    recorder: Any  # a class


class _Placing(FunctionModifier):
    """`functions_ranks` comes from `FunctionsRankRecorder`, and `config` is a `QATConfig`."""

    def __init__(self, functions_ranks: Mapping[Function, int], config: Any) -> None:
        if config.zero_point or config.channel_wise or config.precision_mode.name != "SIM_QNN":
            raise UsageError(
                "quantization is simulated, with one scale for each tensor and a zero point of 0; "
                "leave `zero_point`, `channel_wise` and `precision_mode` as they are"
            )
        self.functions_ranks, self._config = functions_ranks, config

    def _start(self, functions: Sequence[Function]) -> None:
        config, self._done = self._config, dict[Variable, tuple[_Place, Variable]]()
        skipped = _outermost(
            functions, config.skip_inputs_layers, lambda f: [x.parent for x in f.nodes]
        )
        skipped |= _outermost(
            functions[::-1], config.skip_outputs_layers,
            lambda f: [reader for y in f.outputs for reader in self._readers[y]],
        )  # fmt: skip
        self._chosen = {
            f
            for f in functions
            if f in self.functions_ranks and f not in skipped and "batch_stat" not in f.settings
            and (not config.record_layers or f.name in config.record_layers)
        }  # fmt: skip

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        olds, places = f.inputs, self._places(f)
        if f in self._chosen and f.name in _WITH_ONE_SCALE:
            earliest = min(places, key=lambda n: self._rank_of(olds[n]))
            places = dict.fromkeys(places, places[earliest])
            owners = {earliest}
        else:
            owners = set(places)
        own = list(inputs)
        for n, place in places.items():
            known = self._done.get(olds[n])
            if known and known[0] == place:
                own[n] = known[1]
                continue
            is_bias = f.name in WEIGHTED and n == 2
            own[n] = self._bias(inputs[n], place, own) if is_bias else self._at(inputs[n], place)
            if n in owners and not is_bias:
                self._done[olds[n]] = place, own[n]
        return self._modify_as_same(f, own)

    def _places(self, f: Function) -> dict[int, _Place]:
        """By the positions of the inputs that have one."""
        config, places = self._config, {}
        scope = f"{f.name}-{self.functions_ranks.get(f, -1)}"
        for n, x in enumerate(f.inputs):
            follows = config.recorder_position.name == "BOTH" and x.parent in self._chosen
            if _INDICES.get(f.name) == n:
                continue
            if x in self._done and f.name != "Sink":
                places[n] = self._done[x][0]
            elif f in self._chosen and n and f.name not in _WITHOUT_WEIGHTS:
                places[n] = _Place(scope, f"w{n - 1}", config.recorder_weight)
            elif f in self._chosen or (follows and (f in self.functions_ranks or f.name == "Sink")):
                places[n] = _Place(scope, f"x{n}", config.recorder_activation)
        return places

    def _rank_of(self, x: Variable) -> int:
        """That of its source, behind any function that only training has."""
        while x.parent and x.parent not in self.functions_ranks:
            x = x.parent.inputs[0]
        return self.functions_ranks[x.parent] if x.parent else -1

    def _at(self, x: Variable, place: _Place) -> Any:
        raise NotImplementedError

    def _bias(self, bias: Variable, place: _Place, inputs: Sequence[Variable]) -> Any:
        return self._at(bias, place)


def _outermost(
    functions: Sequence[Function], kinds: Sequence[str], neighbours: Any
) -> set[Function]:
    """Those of these kinds that come after none of them, going by `neighbours`."""
    found, covered = set(), set[Function]()
    for f in functions:
        if not covered.isdisjoint(neighbours(f)):
            covered.add(f)
        elif f.name in kinds:
            covered.add(f)
            found.add(f)
    return found


class QuantizeNonQNNToRecordingModifier(_Placing):
    """Put a recorder at each place. Without `training`, they leave their ranges alone."""

    def __init__(
        self, functions_ranks: Mapping[Function, int], config: Any, training: bool = True
    ) -> None:
        super().__init__(functions_ranks, config)
        self._is_training = training

    def _at(self, x: Variable, place: _Place) -> Any:
        with parameter_scope(place.scope):
            return place.recorder()(x, training=self._is_training, name=place.name)


class QuantizeRecordingToTrainingModifier(_Placing):
    """Quantize and dequantize at each place that has a recorded range."""

    def _at(self, x: Variable, place: _Place) -> Any:
        if place.scope.startswith("Sink"):
            return x
        with parameter_scope(place.scope):
            scale, zero = place.recorder.get_scale_zeropoint(
                x, narrow_range=self._config.narrow_range, round_method=self._config.pow2.value,
                name=place.name,
            )  # fmt: skip
        return x if scale is None else self._rounded(x, scale, zero)

    def _bias(self, bias: Variable, place: _Place, inputs: Sequence[Variable]) -> Any:
        """Integer kernels add it to their sums, so its step is a multiple of theirs."""
        sources = [x.parent for x in inputs[:2]]
        scales = [f.inputs[1].d.item() for f in sources if f and f.name == "DequantizeLinear"]
        if self._config.skip_bias or len(scales) < 2:
            return bias if self._config.skip_bias else self._at(bias, place)
        step, largest = scales[0] * scales[1], np.iinfo(self._config.dtype).max
        step *= 2 ** np.ceil(np.log2(max(1, np.abs(bias.d).max() / (step * largest))))
        shape = (1,) * bias.ndim
        with parameter_scope(place.scope):
            scale = get_parameter_or_create("scale-b", shape, np.full(shape, step), False)
            return self._rounded(
                bias, scale, get_parameter_or_create("zeropoint-b", shape, None, False)
            )

    def _rounded(self, x: Variable, scale: Variable, zero: Variable) -> Any:
        config = self._config
        steps = quantize_linear(
            x, scale, zero, config.round_mode, config.narrow_range, config.dtype
        )
        return apply("DequantizeLinear", steps, scale, zero)
