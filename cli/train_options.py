"""The flags of `nnrt train`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import click

from nnrt.base.limits import UNITS

from .options import together

if TYPE_CHECKING:
    from nnrt.data.recipe import Recipe
    from nnrt.data.text import CsvStyle


@dataclass(frozen=True)
class Flags:
    model: str
    parameter_files: tuple[str, ...]
    outdir: Path
    resume: bool
    overwrite: bool
    epochs: int | None
    patience: int | None
    time_limit: float | None
    batch_size: int | None
    learning_rate: float | None
    freeze: tuple[str, ...]
    clip_norm: float | None
    lr_dropout: float | None
    seed: int | None
    data: Path | None
    valid: Path | None
    loss: str | None
    classes: int | None
    datasets: Mapping[str, Path]
    data_memory: int | None
    recipe: Recipe
    style: CsvStyle
    recompute: bool
    mpi: bool
    split: Literal["data", "classes", "space"]
    sync_bn: bool
    ctx: str
    precision: str | None
    threads: int | None
    sizes: Mapping[str, int]
    as_json: bool
    as_nnabla: bool  # its scripts look for the last line of its log

    @classmethod
    def of(cls, parsed: dict[str, Any]) -> Self:
        """Fold nnabla's spellings into ours."""
        parsed["as_nnabla"] = bool(parsed["config"])
        models = [name for name in (parsed.pop("model"), parsed.pop("config")) if name]
        if len(models) != 1:
            raise click.UsageError(f"expected one MODEL, found {len(models)}")
        parsed["ctx"] = parsed.pop("context") or parsed["ctx"]
        if not parsed["mpi"] and (parsed["split"] or parsed["sync_bn"]):
            raise click.UsageError("--split and --sync-bn need --mpi")
        parsed["split"] = parsed["split"] or "data"
        return cls(model=models[0], **parsed)

    def common(self) -> dict[str, object]:
        """What every process must be given alike, by flag. Files count by their contents."""
        return {
            "--resume": self.resume,
            "--overwrite": self.overwrite,
            "--epochs": self.epochs,
            "--patience": self.patience,
            "--batch-size": self.batch_size,
            "--lr": self.learning_rate,
            "--freeze": self.freeze,
            "--clip-norm": self.clip_norm,
            "--lr-dropout": self.lr_dropout,
            "--seed": self.seed,
            "use of --data and --valid": (bool(self.data), bool(self.valid)),
            "--loss": self.loss,
            "--classes": self.classes,
            "options for pictures and sounds": self.recipe,
            "CSV options": self.style,
            "--split": self.split,
            "--sync-bn": self.sync_bn,
        }


class _Quantity(click.ParamType):  # type: ignore[type-arg]  # generic only in later releases
    """A number with an optional unit."""

    name = "quantity"

    def __init__(self, kind: Callable[[float], float], units: Mapping[str, float], example: str):
        self._kind, self._units, self._example = kind, units, example

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+) *([a-z]*)", str(value).lower())
        if not match or match[2] not in self._units:
            self.fail(f"expected something like {self._example}, found {value!r}", param, ctx)
        return self._kind(float(match[1]) * self._units[match[2]])


_SECONDS = _Quantity(float, {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}, "90s, 30m or 1.5h")
_BYTES = _Quantity(int, UNITS, "500MB or 2GiB")


class _Loss(click.ParamType):  # type: ignore[type-arg]  # generic only in later releases
    """A choice whose list is imported only when needed, so that other commands start quickly."""

    name = "loss"

    def _choice(self) -> click.Choice[str]:
        from nnrt.training.finetune_network import LOSSES

        return click.Choice(list(LOSSES))

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return self._choice().convert(value, param, ctx)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str | None:
        return self._choice().get_metavar(param, ctx)


def _named_files(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, Path]:
    pairs = [value.partition("=")[::2] for value in values]
    for value, pair in zip(values, pairs, strict=True):
        if not all(pair):
            raise click.BadParameter(f"expected NAME=FILE, found {value!r}")
    return {name: Path(file) for name, file in pairs}


folder = together(
    click.option(
        "-o",
        "--outdir",
        type=Path,
        default="results",
        show_default=True,
        metavar="DIR",
        help="Where the results go.",
    ),
    click.option("-r", "--resume", is_flag=True, help="Go on from the folder's checkpoint."),
    click.option("--overwrite", is_flag=True, help="Replace an earlier run's results."),
)

duration = together(
    click.option(
        "--epochs", type=click.IntRange(0, 2**31), metavar="N", help="Default: the file's."
    ),
    click.option(
        "--patience",
        type=click.IntRange(min=1),
        metavar="N",
        help="Stop early after N epochs with no lower valid_error.",
    ),
    click.option(
        "--time-limit", type=_SECONDS, metavar="TIME", help="Save and stop after 90s, 30m, 2h, ..."
    ),
)

controls = together(
    click.option(
        "--lr",
        "--learning-rate",
        "learning_rate",
        type=click.FloatRange(min=0),
        metavar="RATE",
        help="Default: the file's. Its schedule still applies.",
    ),
    click.option(
        "--freeze",
        multiple=True,
        metavar="PATTERN",
        help="Leave these parameters or layers as they are, such as 'conv*'. May be repeated.",
    ),
    click.option(
        "--clip-norm",
        type=click.FloatRange(min=0, min_open=True),
        metavar="NORM",
        help="Scale the gradients down to this joint norm.",
    ),
    click.option(
        "--lr-dropout",
        type=click.FloatRange(0, 1, max_open=True),
        metavar="SHARE",
        help="Leave this random share of the weights out of each update.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(min=0),
        metavar="N",
        help="Seeds every random choice. Default: 0.",
    ),
)

data = together(
    click.option("--data", type=Path, metavar="FILE", help="Fine-tune on this dataset."),
    click.option("--valid", type=Path, metavar="FILE", help="Validate on this dataset."),
    click.option("--loss", type=_Loss(), help="The loss to fine-tune with."),
    click.option(
        "--classes",
        type=click.IntRange(min=1),
        metavar="N",
        help="Replace the last weighted layer with one for N classes.",
    ),
    click.option(
        "--dataset",
        "datasets",
        multiple=True,
        callback=_named_files,
        metavar="NAME=FILE",
        help="Where one of the model's own datasets is. May be repeated.",
    ),
    click.option(
        "--data-memory",
        type=_BYTES,
        metavar="SIZE",
        help="The most memory for decoded samples, such as 500MB.",
    ),
)

recompute = click.option(
    "--recompute", is_flag=True, help="Keep fewer activations, and compute the others again."
)

processes = together(
    click.option("--mpi", is_flag=True, help="Train with the other processes of an mpiexec."),
    click.option(
        "--split",
        type=click.Choice(["data", "classes", "space"]),
        help="What the processes share out: the batches (the default), the last layer's classes "
        "as well, or each image.",
    ),
    click.option(
        "--sync-bn", is_flag=True, help="Take batch statistics over all processes' batches."
    ),
)

nnabla_spellings = together(
    click.option("-c", "--config", hidden=True),
    click.option("-C", "--context", hidden=True),
    # These tune nnabla's swapping of GPU memory, and change no result.
    click.option("-O", "--enable-ooc", is_flag=True, hidden=True, expose_value=False),
    click.option("-m", "--ooc-gpu-memory-size", hidden=True, expose_value=False),
    click.option("-w", "--ooc-window-length", hidden=True, expose_value=False),
)
