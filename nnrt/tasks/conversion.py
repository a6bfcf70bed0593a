"""Writing a model in another format."""

from typing import Unpack

from nnrt.base.files import PathLike
from nnrt.exchange import export as targets
from nnrt.exchange.jobs import Options, Report
from nnrt.exchange.reading import described
from nnrt.tasks.options import ClassNames, Invocation, ModelLike, Preparing


def export(
    model: ModelLike,
    out: PathLike,
    *,
    executor: str | None = None,
    network: str | None = None,
    inference_only: bool = False,
    fold: bool = False,
    verify: bool = True,
    opset: int | None = None,
    api_level: int | None = None,
    nnb_version: int | None = None,
    settings: str | None = None,
    default_type: str | None = None,
    labels: ClassNames | None = None,
    **options: Unpack[Preparing],
) -> Report:
    """As `Model.save`, with NNB's settings. `labels` and the recipe are saved in `out`."""
    task = Invocation(model, options, Preparing)
    data = targets.trained_with(described(task.read()), task.recipe, task.labels(labels))
    common = executor, network, task.batch_size, inference_only, fold, verify
    chosen = Options(*common, opset, api_level, nnb_version, settings, default_type, task.guard)
    return targets.export(data, out, chosen)
