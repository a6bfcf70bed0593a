"""The place where nnabla keeps its helpers for pictures."""

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.utils.image_utils.backend_events import common as common

__getattr__ = missing_names(__name__)
