"""The types of what `nnrt.infer`, `nnrt.train` and the other tasks return. All are plain data."""

from nnrt.backends.cpu.timing import StepTime as StepTime
from nnrt.data.splits import DatasetReport as DatasetReport
from nnrt.exchange.jobs import Report as Report
from nnrt.graph.core import Origin as Origin
from nnrt.runtime.contexts import Devices as Devices
from nnrt.tasks.comparison import CheckResult as CheckResult
from nnrt.tasks.comparison import Comparison as Comparison
from nnrt.tasks.drawing import Drawing as Drawing
from nnrt.tasks.evaluation.forward import Evaluation as Evaluation
from nnrt.tasks.evaluation.judging import Judgement as Judgement
from nnrt.tasks.evaluation.scores import OutputScore as OutputScore
from nnrt.tasks.explanation.explain import Explanation as Explanation
from nnrt.tasks.explanation.explain import Feature as Feature
from nnrt.tasks.inference import InferenceResult as InferenceResult
from nnrt.tasks.inference import Prediction as Prediction
from nnrt.tasks.profile import GpuProfile as GpuProfile
from nnrt.tasks.profile import Profile as Profile
from nnrt.tasks.quantization.quantize import QuantizationResult as QuantizationResult
from nnrt.tasks.quantization.trial import Score as Score
from nnrt.tasks.summary import ModelSummary as ModelSummary
from nnrt.tasks.summary import NetworkSummary as NetworkSummary
from nnrt.tasks.training import TrainingResult as TrainingResult
from nnrt.training.history import Epoch as Epoch
from nnrt.training.history import Tally as Tally
