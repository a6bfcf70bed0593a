"""Running `nnrt quantize` and its neighbours, and writing data for them."""

import json
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from nnrt_cli.main import main


def nnrt_command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def quantize(model, out, *flags, data="data.csv", ctx="numpy"):
    """The report."""
    result = nnrt_command("quantize", model, out, "-d", data, "--ctx", ctx, "--json", *flags)
    return json.loads(result.stdout)


def write_data(path, **columns):
    """A dataset with an array's rows in each column, as `.npy` files."""
    path, rows = Path(path), [",".join(columns)]
    for row, samples in enumerate(zip(*columns.values(), strict=True)):
        names = [f"{path.stem}_{row}_{column}.npy" for column in range(len(samples))]
        for name, sample in zip(names, samples, strict=True):
            np.save(path.with_name(name), sample)
        rows.append(",".join(names))
    path.write_text("\n".join(rows) + "\n", encoding="utf-8")
