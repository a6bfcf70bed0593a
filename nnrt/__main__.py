"""`python -m nnrt` is the `nnrt` command."""

from nnrt_cli.main import run  # type: ignore[import-not-found]  # the folder `cli`

run()
