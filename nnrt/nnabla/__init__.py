"""nnabla's Python interface."""
