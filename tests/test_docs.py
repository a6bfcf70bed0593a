"""The commands and examples of the manual, each page in a scratch folder with stand-in files.

Commands are the lines of indented and `sh` blocks. A `python` block with no import goes on from the
one before it. Blocks in other languages, or in none, are only shown.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import nnrt
from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "models/README.md",
    *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md")),
]
CLASSES = ["bird", "cat", "dog", "fish"]
SEQUENCE_MODEL = """<ir_version: 8, opset_import: ["" : 17]>
net (int64[batch, sequence_length] input_ids, int64[batch, sequence_length] attention_mask)
    => (int64[batch, sequence_length] y) { y = Mul(input_ids, attention_mask) }"""

NOT_RUN = {
    r"^make (demo|test)\b|^pytest -q -n auto$": ".ci/run runs these itself",
    r"^make (gpu-kit|check-gpu)\b": "they need a network and a GPU",
    r"^pip install ": "`make check-install` installs",
    r"--ctx cudnn(?!.*--plan)": "needs a GPU",
    r"^srun |^mpiexec -f hosts ": "needs a cluster",
    r"^make bench|^(run|stock|nnabla_api)\.py |/benchmark_": "they need peers and a quiet machine",
}

# Pages that use the files which another page's examples make.
FOLLOWS = {"docs/concepts.md": "docs/install.md", "docs/running.md": "docs/install.md"}

# What the examples of a page take for granted.
GIVEN = {
    "docs/architecture.md": """from graphs import Call, normal
from nnrt.graph.core import Value
from nnrt.graph.elementwise import where
function = lambda name: lambda definition: definition  # the name is taken by now""",
}

VARIABLE = r"[A-Z_][A-Z0-9_]{2,}"
# Strings that look like environment variables, in files that read some.
NOT_READ = {"ASIMDDP", "DATA_ITERATOR", "DEBUG", "INFO", "LOG", "MISC", "NVRTC", "PYTHONPATH"}
READ_ELSEWHERE = {"NO_COLOR", "_NNRT_COMPLETE", "NNRT_SHARED"}  # by rich, click and the tests


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def examples(page):
    """Each command and script of a page, in order, with its language."""
    found = []
    for token in tokens(page):
        language = "sh" if token.type == "code_block" else token.info
        if language in ("sh", "bash", "shell"):
            lines = token.content.replace("\\\n", " ").splitlines()
            found += [("sh", line) for line in lines if line.strip() and line[0] != "#"]
        elif language in ("python", "c"):
            goes_on = language == "python" and not re.search(r"\bimport ", token.content)
            before = found.pop()[1] if goes_on and found and found[-1][0] == "python" else ""
            found.append((language, before + token.content))
    return found


def is_run(example):
    language, text = example
    return language == "python" or (
        language == "sh" and not any(re.search(pattern, text) for pattern in NOT_RUN)
    )


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("stand-ins"), np.random.default_rng(0)
    rows = [f"x:image,y:label;{';'.join(CLASSES)}"]
    for label, name in enumerate(CLASSES):
        (folder / "photos" / name).mkdir(parents=True)
        for index in range(10):
            pixels = random.integers(0, 60, (28, 28), np.uint8)
            pixels[7 * label : 7 * label + 7] += 180
            Image.fromarray(pixels).save(folder / (path := f"photos/{name}/{index}.png"))
            rows.append(f"{path},{label}")
    for name in ("train.csv", "test.csv", "valid.csv"):
        (folder / name).write_text("\n".join(rows), encoding="utf-8")
    for name in ("cat.jpg", "new.jpg", "scan.png"):
        Image.open(folder / "photos/cat/0.png").convert("RGB").resize((50, 40)).save(folder / name)

    x, label = data("x", (-1, 1, 28, 28)), data("y", (-1, 1))
    h = F.relu(layers.convolution(x, 4, 3, padding="valid", name="Convolution"))
    features = F.global_average_pooling(h).named("GlobalAveragePooling")
    scores, builder = layers.dense(features, len(CLASSES), name="fc"), Builder(8)
    builder.dataset("Training", "train.csv", shuffle=True)
    builder.dataset("Validation", "test.csv")
    builder.training(epochs=2, steps_per_epoch=2)
    builder.optimizer(F.softmax_cross_entropy(scores, label), Solver("Adam"), dataset="Training")
    builder.monitor("valid_error", F.top_n_error(scores, label), dataset="Validation")
    builder.executor({"y": F.softmax(scores)})
    model = builder.model()
    for name in ("model.nnp", "results.nnp", "resnet.nnp", "net.nntxt", "weights.h5"):
        model.save(folder / name)
    colour = Builder()
    colour.executor({"y": layers.dense(layers.convolution(data("x", (-1, 3, 8, 8)), 2, 3), 4)})
    for name in ("model.onnx", "resnet.onnx"):
        colour.model().save(folder / name, verify=False)
    onnx.save(onnx.parser.parse_model(SEQUENCE_MODEL), folder / "bert.onnx")
    random.random((1, 28, 28), np.float32).tofile(folder / "input.bin")
    houses = [f"{area:.1f},{area * 3.1:.2f}" for area in random.uniform(30, 200, 40)]
    (folder / "houses.csv").write_text("\n".join(["area,price", *houses]), encoding="utf-8")
    motion = [f"{x:.3f},{'walk' if i < 640 else 'run'}" for i, x in enumerate(random.random(1280))]
    (folder / "motion.csv").write_text("\n".join(["force,activity", *motion]), encoding="utf-8")
    model.save(folder / "settings.yaml")
    (folder / "train.py").write_text("import nnabla.functions", encoding="utf-8")
    shutil.copytree(ROOT / "models", folder / "models")
    return folder


@pytest.mark.docs
@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_run, examples(page)))])
def test_the_examples_run(page, stand_ins, tmp_path):
    folder = shutil.copytree(stand_ins, tmp_path / "folder")
    environment = os.environ | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT / "tests"),
    }
    for language, text in examples(page):
        if language == "c":
            (folder / "main.c").write_text(text, encoding="utf-8")
    earlier = examples(FOLLOWS[page]) if page in FOLLOWS else []
    for language, text in filter(is_run, earlier + examples(page)):
        command = ["bash", "-e", "-o", "pipefail", "-c", text]
        if language == "python":
            (folder / "example.py").write_text(f"{GIVEN.get(page, '')}\n{text}", encoding="utf-8")
            command = [sys.executable, "example.py"]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_each_exception_is_still_needed(pattern):
    assert any(re.search(pattern, text) for page in PAGES for _, text in examples(page))


def anchors(page):
    found = tokens(page)
    titles = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.sampled
@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    parts = [part for token in tokens(page) for part in token.children or ()]
    for link in filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts)):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = Path(page).parent / name if name else page
            assert (ROOT / target).exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_reference_names_the_whole_interface():
    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    members = [name for kind in (nnrt.Model, nnrt.Executor, nnrt.Trainer) for name in vars(kind)]
    public = [name for name in (*nnrt.__all__, *members) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"`{name}\b", text)] == []


def test_the_builders_reference_names_its_whole_interface():
    text = (ROOT / "docs/builder.md").read_text(encoding="utf-8")
    public = [getattr(nnrt.builder, name) for name in nnrt.builder.__all__]
    members = [name for kind in public if isinstance(kind, type) for name in vars(kind)]
    functions = [name for name, layer in vars(layers).items() if callable(layer)]
    names = [name for name in (*nnrt.builder.__all__, *members, *functions) if name[0] != "_"]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", text)] == []


def test_the_contents_list_every_page():
    contents = (ROOT / "docs/README.md").read_text(encoding="utf-8")
    names = {path.name for path in ROOT.glob("docs/*.md")} - {"README.md"}
    assert {name for name in names if f"]({name})" not in contents} == set()


@pytest.fixture(scope="module")
def sources():
    paths = [*ROOT.glob("nnrt/**/*.py"), *ROOT.glob("cli/**/*.py")]
    return [path.read_text(encoding="utf-8") for path in paths]


def strings_in(source):
    constants = (x.value for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def test_the_manual_lists_exactly_the_environment_variables_that_are_read(sources):
    """Names reach `os.environ` by many ways, so any string in capitals near it counts as one."""
    readers = [text for text in sources if re.search(r"\b(environ|getenv|envvar|Limit)\b", text)]
    capitals = {x for text in readers for x in strings_in(text) if re.fullmatch(VARIABLE, x)}
    page = (ROOT / "docs/environment.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    listed = set(re.findall(rf"`({VARIABLE})`", first_cells))
    assert listed == (capitals - NOT_READ) | READ_ELSEWHERE


def test_troubleshooting_quotes_messages_that_the_source_has(sources):
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    quoted = re.findall(r"^### `(.*)`$", page, re.MULTILINE)
    assert quoted
    assert [words for words in quoted if not any(words in text for text in sources)] == []
