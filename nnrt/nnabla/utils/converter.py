"""Programs may import this. Models are converted by `nnrt convert`."""

from nnrt.nnabla.errors import missing_names

__getattr__ = missing_names(__name__)
