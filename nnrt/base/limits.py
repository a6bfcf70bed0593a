"""Bounds on what a model file may ask for."""

from nnrt.base.errors import require

# Keeps every byte offset far inside 64 bits.
MAX_ELEMENTS = 2**40
# NumPy allows 64 axes; convolution and pooling need up to twice those of their input.
MAX_RANK = 32
MAX_THREADS = 256
MOST_PROGRAMS = 8  # that an executor keeps, each for one size of input
MAX_EXPANDED_COPIES = 500_000  # variables and functions, once a network's loops are expanded

_ALWAYS_FITS = 2**28


def check_memory(size: int) -> None:
    """Refuse a block that the machine cannot hold, before the system kills the process for it."""
    if size > _ALWAYS_FITS:
        import psutil

        total = psutil.virtual_memory().total
        require(
            size <= total,
            f"needs {size / 2**30:.1f} GiB of memory, but this machine has {total / 2**30:.1f} GiB",
        )
