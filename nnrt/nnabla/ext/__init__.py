"""What programs import as `nnabla_ext`."""

from nnrt.nnabla.errors import missing_names

__getattr__ = missing_names(__name__)
