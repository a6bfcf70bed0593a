"""`nnrt forward`"""

from __future__ import annotations

import math
from typing import Any

import click

import nnrt

from . import options
from .output import note, show, show_json, show_table

_MOST_IN_A_PRINTED_MATRIX = 20


def _batch_size(ctx: click.Context, option: click.Parameter, size: int | None) -> int | None:
    if size is None or size == -1:  # nnabla's way to ask for the file's
        return None
    if size < 1:
        raise click.BadParameter(f"expected at least 1, found {size}")
    return size


@click.command(epilog="Example: nnrt forward results.nnp -d test.csv -o evaluation")
@click.argument("model", required=False)
@options.dataset(help="A CSV, a cache folder or a folder of images.")
@options.outdir(required=True, help="Gets the results.")
@options.parameters
@click.option(
    "-b",
    "--batch-size",
    "--batch_size",
    type=int,
    callback=_batch_size,
    metavar="N",
    help="Default: the file's.",
)
@click.option(
    "--replace-path",
    "--replace_path",
    "absolute_paths",
    is_flag=True,
    help="Write the dataset's paths as absolute ones.",
)
@click.option(
    "-f",
    "--outfile",
    "table",
    metavar="NAME",
    help="The table of results, in DIR. Default: output_result.csv.",
)
@options.overwrite
# nnabla's spellings
@click.option("-c", "--config", hidden=True)
@click.option("--result_outdir", "subfolder", default="", hidden=True)
@options.labels
@options.recipe
@options.csv_style
@options.running
@options.as_json
def forward(model: str | None, config: str | None, as_json: bool, **flags: Any) -> None:
    """Run every executor of MODEL on a dataset, and write output_result.csv.

    Where there are labels, it also gives accuracy, precision, recall and a confusion matrix.
    """
    result = nnrt.evaluate(options.one_model(model, config), **flags)
    note(*result.notes)
    if as_json:
        show_json(result._asdict() | {"outputs": list(map(_as_json, result.outputs))})
    else:
        for output in result.outputs:
            (_show_counts if output.accuracy is None else _show_scores)(output)
    if config:  # nnabla's scripts look for the last line of its log
        note("Forward Completed.")


def _as_json(output: nnrt.results.OutputScore) -> dict[str, Any]:
    has_labels = output.accuracy is not None
    classes = []
    for s in output.classes:
        counts = {"class": s.number, "name": s.name, "predicted": s.predicted}
        scores = {"labelled": s.labelled, "precision": s.precision, "recall": s.recall}
        classes.append(counts | scores if has_labels else counts)
    fields = output._asdict() if has_labels else {"output": output.output, "total": output.total}
    return fields | {"classes": classes}


def _share(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.4f}"


def _show_counts(score: nnrt.results.OutputScore) -> None:
    show(f"{score.output}: no labels were found, so there is no accuracy")
    rows = [[s.name, f"{s.predicted:,}"] for s in score.classes if s.predicted]
    show_table([["class", "predicted"], *rows], numeric_from=1)


def _show_scores(score: nnrt.results.OutputScore) -> None:
    classes = score.classes
    names = [each.name for each in classes]
    show(
        f"{score.output}: accuracy {_share(score.accuracy)} ({score.correct:,} of {score.total:,})"
    )
    show()
    rows = [
        [each.name, _share(each.precision), _share(each.recall), f"{each.labelled:,}"]
        for each in classes
    ]
    show_table([["class", "precision", "recall", "labelled"], *rows], numeric_from=1)
    if score.confusion_matrix is not None and len(classes) <= _MOST_IN_A_PRINTED_MATRIX:
        show()
        counts = score.confusion_matrix.tolist()
        rows = [[name, *map(str, row)] for name, row in zip(names, counts, strict=True)]
        show_table([["label \\ predicted", *names], *rows], numeric_from=1)
