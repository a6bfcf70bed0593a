"""nnrt imports most of its modules by name when they are first used, which PyInstaller misses."""
# ruff: noqa: N999  # PyInstaller fixes the file's name

from PyInstaller.utils.hooks import collect_submodules

hiddenimports = [
    *collect_submodules("nnrt", filter=lambda name: "_pyinstaller" not in name),
    *collect_submodules("nnrt_cli"),
]
