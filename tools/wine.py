"""Run this checkout in a Windows Python under Wine: `python tools/wine.py -m pytest tests/cli`.

WINDOWS_PYTHON names a command that starts one. Without it, one is made in build/wine, which needs
micromamba and, unless Wine and its fonts are installed, root on Debian.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOME = ROOT / "build" / "wine"
VERSION = "3.11"  # Wine 8 lacks a service that later ones ask for
FOR_TESTS = [
    *("colorama", "markdown-it-py", "onnxruntime", "pycocotools", "pytest", "pytest-xdist"),
    "scikit-learn",
    "safetensors==0.4.3",  # later ones need bcryptprimitives.dll, which Wine 8 lacks
]
FONTS = Path("/usr/share/fonts/truetype/liberation")  # for drawings; Wine brings none
# Windows refuses an absurd allocation at once, where Wine fills memory with a table of its pages.
BOUNDED = ["prlimit", f"--as={2**38}"]
WINE = {
    "WINEPREFIX": str(HOME / "prefix"),
    "WINEPATH": f"Z:{HOME}/python;Z:{HOME}/python/Library/bin",  # Z: is the root folder
    "WINEDEBUG": "-all",
    # NumPy needs Microsoft's C runtime, and a crash must not wait in a debugger.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",
}


def call(command: list[str], **variables: str) -> int:
    """Through pipes, because a Windows Python cannot use every stream that Wine passes on."""
    pipe, env = subprocess.PIPE, os.environ | variables
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=env) as p:
        assert p.stdin and p.stdout
        p.stdin.close()
        while block := os.read(p.stdout.fileno(), 4096):
            sys.stdout.buffer.write(block)
            sys.stdout.flush()
    return p.returncode


def install() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    packages = [*project["dependencies"], *extras["dicom"], *extras["onnx"], *FOR_TESTS]
    if not (shutil.which("wine") and FONTS.exists()):
        subprocess.check_call(["apt-get", "-q", "update"])
        apt = ["apt-get", "-qy", "--no-install-recommends", "install"]
        subprocess.check_call([*apt, "wine", "wine64", "fonts-liberation", "fonts-wine"])
    stamp, python = HOME / "installed", HOME / "python"
    if stamp.exists() and stamp.read_text("utf-8") == repr(packages):
        return
    shutil.rmtree(HOME, ignore_errors=True)
    conda = f"micromamba create -qy -c conda-forge --platform win-64 python={VERSION} -p"
    subprocess.check_call([*conda.split(), python])
    pip = f"-m pip install -q --only-binary :all: --platform win_amd64 --python-version {VERSION}"
    target = ["--no-compile", "--upgrade", "--target", str(python / "Lib" / "site-packages")]
    subprocess.check_call([sys.executable, *pip.split(), *target, *packages])
    shutil.copytree(FONTS, HOME / "prefix/drive_c/windows/Fonts")
    if call(["wine", "winecfg", "-v", "win10"], **WINE):
        sys.exit("Wine did not start")
    stamp.write_text(repr(packages), "utf-8")


def main() -> int:
    if given := os.environ.get("WINDOWS_PYTHON"):
        python, variables = [given], {}
    else:
        install()
        python, variables = ["wine", str(HOME / "python" / "python.exe")], WINE
    with tempfile.TemporaryDirectory() as packages:
        Path(packages, "nnrt").symlink_to(ROOT / "nnrt")
        Path(packages, "nnrt_cli").symlink_to(ROOT / "cli")
        # Wine takes the encoding of files' names from the locale.
        variables = variables | {"PYTHONPATH": f"Z:{packages}", "LC_ALL": "C.UTF-8"}
        return call([*BOUNDED, *python, *sys.argv[1:]], **variables)


if __name__ == "__main__":
    sys.exit(main())
