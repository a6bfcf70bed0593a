"""A network as boxes and arrows. Loops stay as the file has them, not expanded."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, NnrtWarning, located, printable, require_argument
from nnrt.base.files import PathLike
from nnrt.functions import FUNCTIONS
from nnrt.network.description import ExecutorSpec, find
from nnrt.network.loops import LOOP_FUNCTIONS
from nnrt.network.network import Function, Variable
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.options import Invocation, Loading, ModelLike

_EXTENSIONS = (".svg", ".png", ".pdf", ".dot", ".gv")
_LONGEST_LINE = 44
_FED_BACK = {"RepeatStart": 1, "Delay": 0}  # the input that comes from the turn before
_END, _WEIGHTED, _LOOP, _OTHER = "#ffffff", "#cfe3f7", "#e6dcf5", "#eceff1"
_FAMILY_FILLS = {
    "activations": "#fde3c4",
    "normalization": "#d6efd8",
    "pooling": "#cdeeee",
    "losses": "#f9d5d8",
    "arithmetic": "#fbf3c6",
}


class Box(NamedTuple):
    """All of its text is printable."""

    lines: Sequence[str]
    tooltip: str
    fill: str
    loops: tuple[str, ...] = ()  # their captions, the outermost first

    @property
    def is_end(self) -> bool:
        """Whether it is an input or an output, and no function."""
        return self.fill == _END


class Arrow(NamedTuple):
    source: int
    target: int
    is_feedback: bool = False


class Drawing(NamedTuple):
    file: Path
    network: str
    functions: int


def draw(
    model: ModelLike,
    out: PathLike,
    *,
    executor: str | None = None,
    network: str | None = None,
    **options: Unpack[Loading],
) -> Drawing:
    """Draw what an executor runs, or a whole network, in the format of `out`'s extension."""
    task, extension = Invocation(model, options, Loading), Path(out).suffix.lower()
    require_argument(
        extension in _EXTENSIONS,
        f"`out`: expected a name ending in {', '.join(_EXTENSIONS)}; found {Path(out).name!r}",
    )
    data = task.read()
    job = describe_executor(data, executor, network)
    drafter = _Drafter(data, job, task.batch_size)
    boxes, arrows = drafter.diagram(is_whole=network is not None or not data.description.executors)
    content = _as_dot(boxes, arrows).encode()
    if extension not in (".dot", ".gv"):
        import pygraphviz

        content = pygraphviz.AGraph(string=content.decode()).draw(format=extension[1:], prog="dot")
    with task.guard.writing(out) as file:
        file.write(content)
    return Drawing(Path(out), printable(job.network), sum(not box.is_end for box in boxes))


def _built_shapes(model: ModelData, job: ExecutorSpec, batch_size: int | None) -> dict[str, Shape]:
    try:
        graph = BoundNetwork(model, job, job.roots, batch_size).graph
    except NnrtError as error:
        message = f"{model.label} cannot run, so the shapes are those that it declares: {error}"
        warnings.warn(message, NnrtWarning, stacklevel=3)
        return {}
    values = dict(graph.sources)
    for call in graph.calls:
        values.update(zip(call.function.outputs, call.outputs, strict=False))
    return {name: value.shape for name, value in values.items()}


class _Drafter:
    """A network that cannot run is drawn all the same."""

    def __init__(self, model: ModelData, job: ExecutorSpec, batch_size: int | None) -> None:
        with located(model.label):
            self._network = network = find(model.description.networks, job.network, "network")
            copies = model.expansion(job.network).copies
        built, self._shapes = _built_shapes(model, job, batch_size), dict[str, Shape]()
        for name, variable in network.variables.items():
            found = (built[copy] for copy in copies.get(name, [name]) if copy in built)
            self._shapes[name] = next(found, variable.shape)
        originals = {copy: name for name, names in copies.items() for copy in names}
        self._outputs = {y.name: originals.get(y.variable, y.variable) for y in job.results}
        self._parameters = set(network.parameters())
        self._public = {x.variable: x.name for x in job.inputs}
        self._generators = {x.variable: x.type for x in job.generators}

    def diagram(self, is_whole: bool) -> tuple[list[Box], list[Arrow]]:
        """All of the network, or else what the job's outputs need."""
        network, functions = self._network, self._network.functions
        outputs = {name: name for name in network.free_outputs()} if is_whole else self._outputs
        if not is_whole:
            producers = network.producers()
            needed = {id(producers.get(name)) for name in network.upstream(outputs.values())}
            functions = [function for function in functions if id(function) in needed]
        produced = {name for function in functions for name in function.outputs}
        read = [x for function in functions for x in function.inputs if x not in self._parameters]
        inputs = [x for x in dict.fromkeys([*read, *outputs.values()]) if x not in produced]
        boxes = [*map(self._input, inputs), *map(self._function, functions)]
        makers = {name: index for index, name in enumerate(inputs)}
        numbered = list(enumerate(functions, len(inputs)))
        makers |= {name: index for index, function in numbered for name in function.outputs}
        arrows = [
            Arrow(makers[name], index, _FED_BACK.get(function.type) == position)
            for index, function in numbered
            for position, name in enumerate(function.inputs)
            if name in makers
        ]
        for name, variable in outputs.items():
            arrows.append(Arrow(makers[variable], len(boxes)))
            boxes.append(self._end(name, "output", variable))
        return boxes, list(dict.fromkeys(arrows))

    def _input(self, name: str) -> Box:
        role = f"generated: {self._generators[name]}" if name in self._generators else "input"
        return self._end(self._public.get(name, name), role, name)

    def _end(self, name: str, role: str, variable: str) -> Box:
        loops = self._captions(self._network.variables.get(variable, Variable()).loops)
        lines = [name, role, self._shape(variable)]
        return Box(list(map(_brief, lines)), printable(variable), _END, loops)

    def _function(self, function: Function) -> Box:
        weights = [name for name in function.inputs if name in self._parameters]
        alike: dict[str, list[str]] = {}
        for name in weights:
            alike.setdefault(self._shape(name), []).append(name.rpartition("/")[2])
        notes = [function.name] * (function.name not in ("", function.type))
        notes += [f"{_brief(', '.join(names), 24)} {shape}" for shape, names in alike.items()]
        tooltip = [
            f"{function.name}: {function.type}",
            *(f"in: {name} {self._shape(name)}" for name in function.inputs),
            *(f"out: {name} {self._shape(name)}" for name in function.outputs),
            *(f"{name} = {value}" for name, value in function.arguments.items()),
        ]
        lines = [function.type, *notes, ", ".join(map(self._shape, function.outputs))]
        return Box(
            list(map(_brief, lines)),
            "\n".join(map(printable, tooltip)),
            _fill(function.type, bool(weights)),
            self._captions(function.loops),
        )

    def _shape(self, name: str) -> str:
        return str(self._shapes.get(name, "undeclared"))

    def _captions(self, loops: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            f"{self._network.loops[loop]} \N{MULTIPLICATION SIGN} {_brief(loop)}" for loop in loops
        )


def _fill(kind: str, has_weights: bool) -> str:
    if kind in LOOP_FUNCTIONS:
        return _LOOP
    family = FUNCTIONS[kind].definition.__module__.rpartition(".")[2] if kind in FUNCTIONS else ""
    return _FAMILY_FILLS.get(family, _WEIGHTED if has_weights else _OTHER)


def _brief(text: str, longest: int = _LONGEST_LINE) -> str:
    """The middle goes, since scoped names differ at their ends."""
    text, half = printable(text), (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def _as_dot(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> str:
    lines = [
        "digraph network {",
        "  graph [fontname=Helvetica, labeljust=l]",
        "  node [fontname=Helvetica, fontsize=11, shape=box]",
        *_cluster(list(enumerate(boxes)), 0),
        *(
            f"  n{source} -> n{target}{' [style=dashed, constraint=false]' * is_feedback}"
            for source, target, is_feedback in arrows
        ),
    ]
    return "\n".join([*lines, "}\n"])


def _cluster(boxes: Sequence[tuple[int, Box]], depth: int) -> Iterator[str]:
    indent = "  " * (depth + 1)
    loops: dict[str, list[tuple[int, Box]]] = {}
    for number, box in boxes:
        if len(box.loops) > depth:
            loops.setdefault(box.loops[depth], []).append((number, box))
            continue
        label, style = "\n".join(box.lines), "filled,rounded" if box.is_end else "filled"
        yield (
            f"{indent}n{number} [label={_quoted(label)}, tooltip={_quoted(box.tooltip)}, "
            f'style="{style}", fillcolor="{box.fill}"]'
        )
    for caption, members in loops.items():
        yield f"{indent}subgraph cluster_{depth}_{members[0][0]} {{"
        yield f"{indent}  label={_quoted(caption)}"
        yield from _cluster(members, depth + 1)
        yield f"{indent}}}"


def _quoted(text: str) -> str:
    """Graphviz reads both backslashes and HTML's entities in a label."""
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"}
    return f'"{text.translate(str.maketrans(escapes))}"'
