"""A network as boxes and arrows. Loops stay as the file has them, not expanded."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, NnrtWarning, located, printable, require_argument
from nnrt.base.files import PathLike
from nnrt.base.ordering import depth_first
from nnrt.functions import FUNCTIONS
from nnrt.network.description import ExecutorSpec, find
from nnrt.network.loops import LOOP_FUNCTIONS
from nnrt.network.network import Function, Network, Variable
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

    title: str
    notes: Sequence[str]
    shapes: str
    tooltip: str
    fill: str
    loops: tuple[str, ...] = ()  # their captions, the outermost first

    @property
    def is_end(self) -> bool:
        """Whether it is an input or an output, and no function."""
        return self.fill == _END

    @property
    def lines(self) -> list[str]:
        return [self.title, *self.notes, self.shapes]


class Arrow(NamedTuple):
    source: int
    target: int
    is_feedback: bool = False


class Diagram(NamedTuple):
    network: str
    boxes: list[Box]
    arrows: list[Arrow]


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
    diagram = _diagram_of(task.read(), executor, network, task.batch_size)
    content = _as_dot(diagram).encode()
    if extension not in (".dot", ".gv"):
        import pygraphviz

        content = pygraphviz.AGraph(string=content.decode()).draw(format=extension[1:], prog="dot")
    with task.guard.writing(out) as file:
        file.write(content)
    return Drawing(Path(out), diagram.network, sum(not box.is_end for box in diagram.boxes))


def _diagram_of(
    model: ModelData, executor: str | None, network: str | None, batch_size: int | None
) -> Diagram:
    """A network that cannot run is drawn all the same."""
    job = describe_executor(model, executor, network)
    with located(model.label):
        source = find(model.description.networks, job.network, "network")
        copies = model.expansion(source.name).copies
    outputs = {name: name for name in source.free_outputs()}
    functions = source.functions
    if network is None and model.description.executors:
        originals = {copy: name for name, names in copies.items() for copy in names}
        outputs = {y.name: originals.get(y.variable, y.variable) for y in job.results}
        functions = _needed(functions, outputs.values())
    shapes = {variable.name: variable.shape for variable in source.variables.values()}
    built = _built_shapes(model, job, batch_size)
    for name in shapes:
        found = (built[copy] for copy in copies.get(name, [name]) if copy in built)
        shapes[name] = next(found, shapes[name])
    return _Drafter(source, job, shapes).diagram(functions, outputs)


def _needed(functions: Sequence[Function], roots: Iterable[str]) -> list[Function]:
    producers = {name: i for i, function in enumerate(functions) for name in function.outputs}

    def making(names: Iterable[str]) -> list[int]:
        return [producers[name] for name in names if name in producers]

    return [
        functions[i]
        for i in sorted(depth_first(making(roots), lambda i: making(functions[i].inputs)))
    ]


def _built_shapes(model: ModelData, job: ExecutorSpec, batch_size: int | None) -> dict[str, Shape]:
    try:
        roots = job.roots
        graph = BoundNetwork(model, job, roots, batch_size).graph
    except NnrtError as error:
        message = f"{model.label} cannot run, so the shapes are those that it declares: {error}"
        warnings.warn(message, NnrtWarning, stacklevel=3)
        return {}
    values = dict(graph.sources)
    for call in graph.calls:
        values.update(zip(call.function.outputs, call.outputs, strict=False))
    return {name: value.shape for name, value in values.items()}


class _Drafter:
    def __init__(self, network: Network, job: ExecutorSpec, shapes: Mapping[str, Shape]) -> None:
        self._name, self._shapes, self._variables = network.name, shapes, network.variables
        self._parameters = {name for name, v in self._variables.items() if v.is_parameter}
        self._times = network.loops
        self._public = {x.variable: x.name for x in job.inputs}
        self._generators = {x.variable: x.type for x in job.generators}

    def diagram(self, functions: Sequence[Function], outputs: Mapping[str, str]) -> Diagram:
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
        return Diagram(printable(self._name), boxes, list(dict.fromkeys(arrows)))

    def _input(self, name: str) -> Box:
        role = f"generated: {self._generators[name]}" if name in self._generators else "input"
        return self._end(self._public.get(name, name), role, name)

    def _end(self, name: str, role: str, variable: str) -> Box:
        loops = self._captions(self._variables.get(variable, Variable()).loops)
        shape = self._shape(variable)
        return Box(_brief(name), [_brief(role)], _brief(shape), printable(variable), _END, loops)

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
        return Box(
            _brief(function.type),
            list(map(_brief, notes)),
            _brief(", ".join(map(self._shape, function.outputs))),
            "\n".join(map(printable, tooltip)),
            _fill(function.type, bool(weights)),
            self._captions(function.loops),
        )

    def _shape(self, name: str) -> str:
        return str(self._shapes.get(name, "undeclared"))

    def _captions(self, loops: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            f"{self._times[loop]} \N{MULTIPLICATION SIGN} {_brief(loop)}" for loop in loops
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


def _as_dot(diagram: Diagram) -> str:
    lines = [
        "digraph network {",
        "  graph [fontname=Helvetica, labeljust=l]",
        "  node [fontname=Helvetica, fontsize=11, shape=box]",
        *_cluster(list(enumerate(diagram.boxes)), 0),
        *(
            f"  n{source} -> n{target}{' [style=dashed, constraint=false]' * is_feedback}"
            for source, target, is_feedback in diagram.arrows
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
