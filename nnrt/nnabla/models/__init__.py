"""Sony's pretrained models."""

from nnrt.nnabla.errors import missing_names

__getattr__ = missing_names(__name__)
