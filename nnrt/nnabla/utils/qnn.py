"""Quantization-aware training of a finished graph: it records ranges, then trains with 8 bits."""

from collections.abc import Collection, Sequence
from enum import Enum
from typing import Any

import numpy as np

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.experimental import graph_converters as converters
from nnrt.nnabla.graph.nodes import Function
from nnrt.nnabla.parameter import get_parameters
from nnrt.nnabla.utils import _recorders
from nnrt.nnabla.utils._recorders import *  # noqa: F403


class PrecisionMode(Enum):
    QNN = 0
    SIM_QNN = 1
    MIXED_QNN = 2


class QNNState(Enum):
    NON_QNN = 0
    RECORDING = 1
    TRAINING = 2
    DEPLOYMENT = 3


class QATConfig:
    """Set attributes on an instance, or in a subclass. `niter_to_training` has to be set."""

    class RoundingMethod(Enum):
        CEIL = "CEIL"
        ROUND = "ROUND"
        FLOOR = "FLOOR"
        NOTROUND = "NOTROUND"

    class RecorderPosition(Enum):
        BEFORE = 0
        BOTH = 1

    # The steps at which each phase begins, and the factor for the learning rate in the last.
    niter_to_recording = 0
    niter_to_training = -1
    learning_rate_scale = 0.1

    # What is quantized. No `record_layers` means every kind of function.
    bn_folding = False
    bn_self_folding = False
    record_layers: Sequence[str] = ()
    skip_inputs_layers: Sequence[str] = ("Convolution", "Deconvolution")  # where they come first
    skip_outputs_layers: Sequence[str] = ("Affine",)  # where they come last
    skip_bias = False
    recorder_position = RecorderPosition.BEFORE

    # How. `pow2` rounds each scale to a power of two.
    recorder_weight: Any = _recorders.MinMaxMinMaxRecorderCallback
    recorder_activation: Any = _recorders.MaxMvaRecorderCallback
    pow2 = RoundingMethod.ROUND
    dtype: Any = np.int8
    narrow_range = False
    round_mode = "HALF_TO_EVEN"

    # Other values are refused.
    zero_point = False
    channel_wise = False
    precision_mode = PrecisionMode.SIM_QNN

    # The graph itself tells these.
    ext_name = "cudnn"
    channel_last = False


class QATTensorRTConfig(QATConfig):
    bn_folding = True
    bn_self_folding = True
    record_layers = ("Convolution", "Deconvolution", "Affine", "BatchMatmul", "ReLU")


qat_default_config = QATTensorRTConfig()


class FunctionsRankRecorder:
    """Pass it to `Variable.visit`. It numbers the functions, except those that validation lacks."""

    def __init__(
        self, functions_only_for_training: Collection[str] = ("ImageAugmentation", "Dropout")
    ) -> None:
        self.functions_only_for_training = functions_only_for_training
        self.functions_ranks: dict[Function, int] = {}

    def __call__(self, f: Function) -> None:
        if f.name not in self.functions_only_for_training:
            self.functions_ranks.setdefault(f, len(self.functions_ranks))


class QATScheduler:
    """Call it with the output of each graph, and call `step` before each step of training.

    It rewires those outputs, so a loss that was built on one follows. While ranges are recorded, no
    gradient passes them.
    """

    def __init__(self, config: QATConfig = qat_default_config, solver: Any = None) -> None:
        if not 0 <= config.niter_to_recording < config.niter_to_training:
            raise UsageError(
                "expected 0 <= niter_to_recording < niter_to_training in the configuration, found "
                f"{config.niter_to_recording} and {config.niter_to_training}"
            )
        self.config, self.solver = config, solver
        self.counter, self.state = 0, QNNState.NON_QNN
        self.registry: list[tuple[Variable, bool]] = []
        self._unrecorded: list[Variable] = []  # each graph after folding

    def __call__(self, pred: Variable, training: bool = True) -> None:
        if self.state != QNNState.NON_QNN:
            raise UsageError("give the scheduler all of its graphs before it starts to record")
        self.registry.append((pred, training))

    def step(self) -> None:
        if self.counter == self.config.niter_to_recording:
            self._start_recording()
        elif self.counter == self.config.niter_to_training:
            self._start_training()
        self.counter += 1

    def save(
        self,
        fname: Any,
        inputs: Variable | Sequence[Variable],
        batch_size: int = 1,
        net_name: str = "net",
        deploy: bool = False,
    ) -> None:
        """Write the last graph that was registered with `training=False`."""
        from nnrt.nnabla.utils.save import save

        outputs = [pred for pred, is_training in self.registry if not is_training]
        if deploy or not outputs:
            raise UsageError("save needs a graph with `training=False`, and cannot `deploy` it")
        names = {
            f"x{n}": x for n, x in enumerate([inputs] if isinstance(inputs, Variable) else inputs)
        }
        network = {"name": net_name, "batch_size": batch_size, "names": names}
        executor = {"name": "runtime", "network": net_name, "data": list(names), "output": ["y0"]}
        save(
            fname,
            {"networks": [network | {"outputs": {"y0": outputs[-1]}}], "executors": [executor]},
        )

    def _start_recording(self) -> None:
        config, modifiers = self.config, list[converters.FunctionModifier]()
        if config.bn_folding:
            modifiers += map(converters.BatchNormalizationFoldingModifier, (False, True))
        if config.bn_self_folding:
            modifiers.append(converters.BatchNormalizationSelfFoldingModifier())
        first = (
            converters.UnfusedBatchNormalizationModifier
            if modifiers
            else converters.IdentityModifier
        )
        folding = converters.GraphConverter([first(), modifiers])
        self._unrecorded = [folding.convert(pred) for pred, _ in self.registry]
        for (pred, is_training), plain in zip(self.registry, self._unrecorded, strict=True):
            self._rewire(pred, plain, converters.QuantizeNonQNNToRecordingModifier, is_training)
            pred.need_grad = False
        if modifiers and self.solver is not None:
            self.solver.set_parameters(get_parameters())
        self.state = QNNState.RECORDING

    def _start_training(self) -> None:
        for (pred, _), plain in zip(self.registry, self._unrecorded, strict=True):
            self._rewire(pred, plain, converters.QuantizeRecordingToTrainingModifier)
        if self.solver is not None:
            self.solver.set_learning_rate(
                self.solver.learning_rate() * self.config.learning_rate_scale
            )
        self.state = QNNState.TRAINING

    def _rewire(self, pred: Variable, plain: Variable, kind: Any, *settings: Any) -> None:
        plain.visit(ranks := FunctionsRankRecorder())
        modifier = kind(ranks.functions_ranks, self.config, *settings)
        pred.rewire_on(converters.GraphConverter([modifier]).convert(plain))


__getattr__ = missing_names(__name__)
