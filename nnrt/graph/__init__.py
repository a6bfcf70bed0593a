"""Values, primitives and gradients. Nothing here knows about files or devices."""

from nnrt.graph import elementwise as elementwise  # which gives values their operators
