"""`nnrt forward`"""

from __future__ import annotations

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


def _kinds(
    ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> str | dict[str, str]:
    pairs = [text.rpartition("=")[::2] for text in texts]
    if all(output for output, _ in pairs):
        return dict(pairs)
    if len(pairs) > 1:
        raise click.BadParameter("expected one KIND, or OUTPUT=KIND for each of several")
    return pairs[0][1]


@click.command(epilog=options.examples("nnrt forward results.nnp -d test.csv -o evaluation"))
@click.argument("model", required=False)
@options.dataset(
    required=False,
    help="Run the model on this dataset, which is a CSV, a cache folder or a folder of pictures. "
    "Only a model with no inputs can do without one.",
)
@options.outdir(
    required=True, help="Write the table of results, the report and the pictures into this folder."
)
@click.option(
    "--kind",
    multiple=True,
    callback=_kinds,
    metavar="[OUTPUT=]KIND",
    help="Say how to judge an output. KIND is classification, binary, anomaly, regression, "
    "segmentation, detection, generator or none. For several outputs, repeat the flag as "
    "OUTPUT=KIND. Default: what the model and the labels show.",
)
@click.option(
    "--normal",
    metavar="CLASS",
    help="Give the name or number of the class that is normal. Every other class then counts as an "
    "anomaly.",
)
@options.parameters
@click.option(
    "-b",
    "--batch-size",
    "--batch_size",
    type=int,
    callback=_batch_size,
    metavar="N",
    help="Put N samples in each batch. Default: the batch size in the model file.",
)
@click.option(
    "--replace-path",
    "--replace_path",
    "absolute_paths",
    is_flag=True,
    help="Write the paths of the dataset's files as absolute paths in the table of results.",
)
@click.option(
    "-f",
    "--outfile",
    "table",
    metavar="NAME",
    help="Give this name to the table of results in the output folder. Default: output_result.csv.",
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
    """Run MODEL on every sample of a dataset, and measure how good its answers are.

    Each output gets the measures that suit it, such as the accuracy of a classifier or the mean
    error of predicted amounts. The command prints them, and writes them with pictures to
    report.html. The table output_result.csv has the answers for each sample. If the model has
    several executors, all of them run.
    """
    result = nnrt.evaluate(options.one_model(model, config), **flags)
    note(*result.notes)
    if as_json:
        # The scores of classes are among the outputs already.
        judgements = [
            {name: value for name, value in each._asdict().items() if name != "score"}
            for each in result.judgements
        ]
        outputs = list(map(_as_json, result.outputs))
        show_json(result._asdict() | {"outputs": outputs, "judgements": judgements})
    else:
        for number, judgement in enumerate(result.judgements):
            if number:
                show()
            _show(judgement)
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


def _show(judgement: nnrt.results.Judgement) -> None:
    show(f"{judgement.output}: {judgement.summary}")
    if rows := judgement.table():
        show()
        show_table(rows, numeric_from=1)
    score = judgement.score
    matrix = score.confusion_matrix if score else None
    if score and matrix is not None and len(matrix) <= _MOST_IN_A_PRINTED_MATRIX:
        show()
        names = [each.name for each in score.classes]
        rows = [[name, *map(str, row)] for name, row in zip(names, matrix.tolist(), strict=True)]
        show_table([["label \\ predicted", *names], *rows], numeric_from=1)
