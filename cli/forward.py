"""`nnrt forward`"""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options
from .output import counted, note, printable, reading_notes, show, show_json, show_table

if TYPE_CHECKING:
    from nnrt.data.recipe import Recipe
    from nnrt.data.text import CsvStyle
    from nnrt.tasks.evaluation.scores import Tally

_MOST_IN_A_PRINTED_MATRIX = 20
_MOST_IN_A_JSON_MATRIX = 2000


def _batch_size(ctx: click.Context, option: click.Parameter, size: int | None) -> int | None:
    if size is None or size == -1:  # nnabla's way to ask for the file's
        return None
    if size < 1:
        raise click.BadParameter(f"expected at least 1, found {size}")
    return size


@click.command(epilog="Example: nnrt forward results.nnp -d test.csv -o evaluation")
@click.argument("model", required=False)
@click.option(
    "-d",
    "--dataset",
    "data",
    required=True,
    type=Path,
    metavar="DATA",
    help="A CSV, a cache folder or a folder of images.",
)
@click.option("-o", "--outdir", required=True, type=Path, metavar="DIR", help="Gets the results.")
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
@options.context
@options.precision
@options.threads
@options.seed
@options.sizes
@options.as_json
def forward(
    model: str | None,
    data: Path,
    outdir: Path,
    parameter_files: tuple[str, ...],
    batch_size: int | None,
    absolute_paths: bool,
    outfile: str | None,
    overwrite: bool,
    config: str | None,
    subfolder: str,
    labels: str | None,
    recipe: Recipe,
    style: CsvStyle,
    ctx: str,
    precision: str | None,
    threads: int | None,
    seed: int,
    sizes: dict[str, int],
    as_json: bool,
) -> None:
    """Run every executor of MODEL on a dataset, and write output_result.csv.

    Where there are labels, it also gives accuracy, precision, recall and a confusion matrix.
    """
    from nnrt.base.guard import Guard
    from nnrt.data.class_names import read_labels
    from nnrt.exchange.reading import read_to_run
    from nnrt.runtime.contexts import open_context
    from nnrt.tasks.evaluation.forward import Forward

    models = [name for name in (model, config) if name]
    if len(models) != 1:
        raise click.UsageError(f"expected one MODEL, found {len(models)}")
    contents = read_to_run([*models, *parameter_files], sizes)
    context = open_context(ctx, threads, precision=precision, description=contents.description)
    run = Forward(
        contents,
        context,
        data,
        outdir,
        batch_size=batch_size,
        seed=seed,
        absolute_paths=absolute_paths,
        recipe=recipe,
        style=style,
        labels=read_labels(labels, style),
    )
    guard = Guard([*models, *parameter_files, *filter(None, [labels])], overwrite)
    with click.progressbar(
        length=run.rows,
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
        update_min_steps=max(1, run.rows // 200),
    ) as bar:
        files = run.run(lambda: bar.update(1), outfile, subfolder, guard)

    notes = [f"Ran {counted(run.rows, 'row')} on {context.name}"]
    notes += reading_notes(run.journal)
    notes.append(f"Wrote {', '.join(map(str, files))}")
    for line in notes:
        note(line)
    if as_json:
        result = {"context": context.name, "rows": run.rows, "files": list(map(str, files))}
        show_json(result | {"notes": notes, "outputs": [_as_json(tally) for tally in run.tallies]})
    else:
        for tally in run.tallies:
            (_show_scores if tally.has_labels else _show_counts)(tally)
    if config:  # nnabla's scripts look for the last line of its log
        note("Forward Completed.")


def _as_json(tally: Tally) -> dict[str, Any]:
    classes = tally.by_class()
    entries = [{"class": s.number, "name": s.name, "predicted": s.predicted} for s in classes]
    result = {"output": tally.output, "total": tally.total, "classes": entries}
    if tally.has_labels:
        for entry, score in zip(entries, classes, strict=True):
            entry |= {
                "labelled": score.labelled,
                "precision": score.precision,
                "recall": score.recall,
            }
        matrix = tally.matrix().tolist() if len(classes) <= _MOST_IN_A_JSON_MATRIX else None
        result |= {"correct": tally.correct, "accuracy": tally.accuracy, "confusion_matrix": matrix}
    return result


def _share(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4f}"


def _show_counts(tally: Tally) -> None:
    show(f"{tally.output}: no labels were found, so there is no accuracy")
    rows = [[printable(s.name), f"{s.predicted:,}"] for s in tally.by_class() if s.predicted]
    show_table([["class", "predicted"], *rows], numeric_from=1)


def _show_scores(tally: Tally) -> None:
    classes = tally.by_class()
    names = [printable(score.name) for score in classes]
    show(
        f"{tally.output}: accuracy {_share(tally.accuracy)} ({tally.correct:,} of {tally.total:,})"
    )
    show()
    rows = [
        [name, _share(score.precision), _share(score.recall), f"{score.labelled:,}"]
        for name, score in zip(names, classes, strict=True)
    ]
    show_table([["class", "precision", "recall", "labelled"], *rows], numeric_from=1)
    if len(classes) <= _MOST_IN_A_PRINTED_MATRIX:
        show()
        counts = tally.matrix().tolist()
        rows = [[name, *map(str, row)] for name, row in zip(names, counts, strict=True)]
        show_table([["label \\ predicted", *names], *rows], numeric_from=1)
