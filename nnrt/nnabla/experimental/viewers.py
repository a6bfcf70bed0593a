"""Pictures of graphs."""

import tempfile
import webbrowser
from collections.abc import Mapping
from pathlib import Path

from nnrt.base.files import PathLike
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.graph_def import create_graph_from_variable
from nnrt.nnabla.parameter import Scope
from nnrt.tasks.drawing import draw


class SimpleGraph:
    """It draws as `nnrt.draw` does, always with shapes, and leaves no file but the picture."""

    def __init__(
        self,
        format: str = "png",
        verbose: bool = False,
        fname_color_map: Mapping[str, str] | None = None,
        vname_color_map: Mapping[str, str] | None = None,
    ) -> None:
        if fname_color_map or vname_color_map:
            raise UsageError("nnrt chooses a picture's colours itself; leave the color maps out")
        self._format = format

    def save(
        self, vleaf: Variable, fpath: PathLike, cleanup: bool = False, format: str | None = None
    ) -> None:
        """The format is added to `fpath`, as its extension."""
        self._draw(vleaf, fpath, format, None)

    def view(
        self,
        vleaf: Variable,
        fpath: PathLike | None = None,
        cleanup: bool = True,
        format: str | None = None,
        params: Mapping[str, Variable] | None = None,
    ) -> None:
        """Open it in the browser. `params` stand in for those of the current scope."""
        path = fpath or Path(tempfile.mkdtemp(), "graph")
        picture = self._draw(vleaf, path, format, None if params is None else dict(params))
        webbrowser.open(picture.resolve().as_uri())

    def _draw(self, y: Variable, path: PathLike, format: str | None, scope: Scope | None) -> Path:
        graph = create_graph_from_variable("graph", y, parameter_scope=scope)
        with tempfile.TemporaryDirectory() as folder:
            graph.save(model := Path(folder, "graph.nnp"), variable_batch_size=False)
            draw(model, picture := Path(f"{path}.{format or self._format}"), network="graph")
        return picture


__getattr__ = missing_names(__name__)
