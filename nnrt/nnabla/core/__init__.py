"""Modules, and graphs as data."""

from nnrt.nnabla.errors import missing_names

__getattr__ = missing_names(__name__)
