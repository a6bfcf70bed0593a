"""`report.html`: one page that holds its own pictures, and has no scripts or links."""

import base64
import html
import io
import re
from collections.abc import Iterator, Sequence

from PIL import Image

from nnrt.base.errors import printable
from nnrt.tasks.evaluation.charts import colour_of
from nnrt.tasks.evaluation.judging import Figure, Judgement
from nnrt.tasks.evaluation.tiles import Gallery

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1e1e1e; background: white;
       max-width: 1040px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.6em; margin-bottom: 0 }
h2 { font-size: 1.25em; border-top: 1px solid #ccc; padding-top: 1em; margin-top: 1.5em }
h2 span, dt, .run, figcaption { color: #555; font-weight: normal }
dl, .figures, .tiles { display: flex; flex-wrap: wrap; gap: 12px; align-items: flex-start }
dl div { background: #f1f4f8; border-radius: 6px; padding: .5em 1em }
dd { font-size: 1.4em; margin: 0 }
.note { border-left: 4px solid #e1a000; padding-left: .75em }
.table { max-height: 32em; overflow: auto; margin: 1em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2em .8em; text-align: right; border-bottom: 1px solid #e4e4e4 }
th { position: sticky; top: 0; background: white }
tr > :nth-child(2) { text-align: left }
figure { margin: 0 0 1em; width: min-content; min-width: min(20em, 100%); max-width: 100% }
figure.gallery { width: 100% }
.tiles { margin-top: .5em }
.tiles figure { min-width: 10em; font-size: 13px; margin: 0 }
img { display: block; max-width: calc(100vw - 2em) }
.swatch { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 1em }
</style>"""


def report(
    title: str,
    run: Sequence[str],
    notes: Sequence[str],
    judged: Sequence[tuple[Judgement, Sequence[Figure]]],
) -> str:
    """`run` says what was run, and `notes` what was left undone."""
    lines = [_HEAD, f"<title>{_text(title)}</title>\n</head>\n<body>\n<h1>{_text(title)}</h1>"]
    lines.append(f'<p class="run">{"<br>".join(map(_text, run))}</p>')
    lines += map(_note, notes)
    for judgement, figures in judged:
        lines += _section(judgement, figures)
    return "\n".join([*lines, "</body>\n</html>\n"])


def _text(text: object) -> str:
    """Every name from a model or a dataset passes through here."""
    return html.escape(printable(text))


def _note(note: str) -> str:
    arguments_as_code = re.sub("`([^`]+)`", r"<code>\1</code>", _text(note))
    return f'<p class="note">{arguments_as_code}</p>'


def _section(judgement: Judgement, figures: Sequence[Figure]) -> Iterator[str]:
    yield f"<section>\n<h2>{_text(judgement.output)} <span>{judgement.kind}</span></h2>"
    yield f"<p>{_text(judgement.summary)}</p>\n<dl>"
    for title, value in judgement.figures().items():
        yield f"<div><dt>{title}</dt><dd>{value}</dd></div>"
    yield "</dl>"
    yield from map(_note, judgement.notes)
    if rows := judgement.table():
        yield '<div class="table"><table>'
        numbers = ["number", *(part["number"] for part in judgement.parts)]
        for index, (number, row) in enumerate(zip(numbers, rows, strict=True)):
            tag = "td" if index else "th"
            yield "<tr>" + "".join(f"<{tag}>{_text(x)}</{tag}>" for x in (number, *row)) + "</tr>"
        yield "</table></div>"
    yield '<div class="figures">'
    for _, caption, content in sorted(figures, key=lambda x: isinstance(x.content, Gallery)):
        if isinstance(content, Gallery):
            yield from _gallery(caption, content)
        else:
            yield _figure(content, [caption])
    yield "</div>\n</section>"


def _gallery(caption: str, gallery: Gallery) -> Iterator[str]:
    """Its captions are text, so they can show names in any script."""
    yield f'<figure class="gallery"><figcaption>{_text(caption)}'
    for number in gallery.legend:
        swatch = f'<span class="swatch" style="background: rgb{colour_of(number)}"></span>'
        yield swatch + _text(gallery.names[number])
    yield '</figcaption><div class="tiles">'
    for tile in gallery.tiles:
        names = [printable(gallery.names[number]) for number in tile.classes]
        place = f"row {tile.row}" + f": {tile.file}" * bool(tile.file)
        yield _figure(tile.picture, [place, *tile.caption.format(*names).splitlines()])
    yield "</div></figure>"


def _figure(picture: Image.Image, caption: Sequence[str]) -> str:
    picture.save(content := io.BytesIO(), "png")
    source = "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
    return (
        f'<figure><img src="{source}" alt="{_text(caption[0])}">'
        f"<figcaption>{'<br>'.join(map(_text, caption))}</figcaption></figure>"
    )
