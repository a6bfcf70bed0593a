"""A diagram in Graphviz's language."""

from collections.abc import Iterator, Sequence

from nnrt.tasks.drawing.diagram import Box, Diagram


def as_dot(diagram: Diagram) -> str:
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
            f'{indent}n{number} [label={_quoted(label)}, style="{style}", fillcolor="{box.fill}"]'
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
