"""`python -m nnrt` is the `nnrt` command."""

from nnrt_cli.main import main

main(prog_name="nnrt")
