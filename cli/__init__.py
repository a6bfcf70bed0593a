"""The `nnrt` command: parse, call the library, print."""
