"""Copies of a graph with changes. The graph itself and its parameters stay as they are."""

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.experimental.graph_converters.editing import *  # noqa: F403
from nnrt.nnabla.experimental.graph_converters.folding import *  # noqa: F403
from nnrt.nnabla.experimental.graph_converters.graph_converter import *  # noqa: F403
from nnrt.nnabla.experimental.graph_converters.layout import *  # noqa: F403
from nnrt.nnabla.experimental.graph_converters.quantize import *  # noqa: F403

__getattr__ = missing_names(__name__)
