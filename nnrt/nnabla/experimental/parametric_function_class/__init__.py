"""Layers as objects, which have their parameters as attributes and use no scope."""

from nnrt.nnabla.errors import missing_names

__getattr__ = missing_names(__name__)
