"""From a primitive graph to kernels over buffers, for any back end."""
