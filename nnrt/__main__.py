"""`python -m nnrt` is the `nnrt` command."""

from nnrt_cli.main import main  # type: ignore[import-not-found]  # the folder `cli`

main(prog_name="nnrt")
