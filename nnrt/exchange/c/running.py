"""Building exported C with this machine's compiler, and calling it."""

import io
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.exchange.c.program import Program

# Each array is a block of exactly its size, so that a sanitizer sees any step outside.
_DRIVER = """\
#include <stdio.h>
#include <stdlib.h>

static FILE *given, *found;

static void *take(size_t size, int is_input) {{
  void *block = calloc(size, 1);
  if (!block || (is_input && fread(block, 1, size, given) != size)) exit(2);
  return block;
}}

static void leave(void *block, size_t size, int is_input) {{
  if (!is_input && fwrite(block, 1, size, found) != size) exit(2);
  free(block);
}}

{functions}
int main(void) {{
  if (!(given = fopen("given", "rb")) || !(found = fopen("found", "wb"))) return 2;
{calls}  return fclose(given) || fclose(found);
}}
"""


class Trial(NamedTuple):
    program: Program
    calls: Sequence[Sequence[Array]]  # the inputs of each call


def run(compiler: Sequence[str], trials: Sequence[Trial]) -> list[list[list[Array] | None]]:
    """The outputs of each trial's calls; None where the data were refused. It compiles once."""
    with tempfile.TemporaryDirectory(prefix="nnrt-") as name:
        folder = Path(name)
        with (folder / "all.c").open("w", encoding="ascii") as source:
            for program, _ in trials:
                source.writelines([program.header(), *program.source()])
            source.write(_driver(trials))
        with (folder / "given").open("wb") as given:
            for program, calls in trials:
                for inputs in calls:
                    for array, argument in zip(inputs, program.arguments, strict=False):
                        assert array.shape == argument.view.shape
                        given.write(array.astype(argument.view.buffer.dtype).tobytes())
        _execute([*compiler, "all.c", "-o", "all", "-lm"], folder, "did not compile")
        _execute([str(folder / "all")], folder, "failed when it ran")
        found = io.BytesIO((folder / "found").read_bytes())
    return [[_outputs(program, found) for _ in calls] for program, calls in trials]


def _driver(trials: Sequence[Trial]) -> str:
    functions, calls = [], []
    for number, (program, inputs) in enumerate(trials):
        blocks = [
            (x.identifier, f"{x.view.buffer.nbytes}, {x.is_input:d}") for x in program.arguments
        ]
        functions += [
            f"static void trial{number}(void) {{\n",
            *(f"  void *{name} = take({block});\n" for name, block in blocks),
            f"  fputc({program.function}({', '.join(name for name, _ in blocks)}), found);\n",
            *(f"  leave({name}, {block});\n" for name, block in blocks),
            "}\n",
        ]
        calls += [f"  trial{number}();\n"] * len(inputs)
    return _DRIVER.format(functions="".join(functions), calls="".join(calls))


def _execute(command: Sequence[str], folder: Path, failure: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    said = "\n".join(line[:200] for line in done.stderr.splitlines()[:12])
    require(
        done.returncode == 0,
        f"verification failed: the C {failure} (status {done.returncode}); "
        f"`verify=False` writes it unchecked\n{said}".rstrip(),
    )


def _outputs(program: Program, found: io.BytesIO) -> list[Array] | None:
    (refused,) = found.read(1)
    views = (argument.view for argument in program.arguments if not argument.is_input)
    arrays = [
        np.frombuffer(found.read(view.buffer.nbytes), view.buffer.dtype).reshape(view.shape)
        for view in views
    ]
    return None if refused else arrays
