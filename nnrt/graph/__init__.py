"""Values, primitives and gradients. Nothing here knows about files or devices."""
