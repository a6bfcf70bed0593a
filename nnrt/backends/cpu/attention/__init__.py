"""Attention and its gradients as kernels that never store the matrix of scores."""
