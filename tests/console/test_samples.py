"""Console's sample projects, against what Sony's converter makes of them."""

import importlib.util
import zipfile

import pytest
from test_corpora import SHARED, pytestmark  # noqa: F401 - the marks of this module too

SAMPLES = SHARED / "conformance" / "projects.zip"
NAMES = zipfile.ZipFile(SAMPLES).namelist() if SAMPLES.exists() else []


@pytest.fixture(scope="module")
def runner():
    spec = importlib.util.spec_from_file_location("corpus_projects", SAMPLES.with_suffix(".py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.MOST_RUN = 2e5  # parameters; running the larger networks too takes twice as long
    return module


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith(".sdcproj")])
def test_sample(runner, name, tmp_path):
    with zipfile.ZipFile(SAMPLES) as archive:
        archive.extractall(tmp_path, [name, name.replace(".sdcproj", ".nntxt")])
    runner.check(tmp_path / name)
