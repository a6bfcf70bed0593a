"""The context that generates its kernels for this processor."""
