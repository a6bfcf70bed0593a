"""Random functions."""

from collections.abc import Sequence

from nnrt.base.errors import require
from nnrt.functions.registry import function
from nnrt.graph.core import Value
from nnrt.graph.elementwise import cast
from nnrt.graph.random import RandomStream


@function("Dropout", extra_outputs=True)
def dropout(x: Value, *, p: float = 0.5, seed: int = -1, random: RandomStream) -> Sequence[Value]:
    """The second output, the mask, is in files from nnabla 1.20 to 1.23."""
    require(0 <= p < 1, f"p must be at least 0 and under 1, found {p}")
    mask = cast(random.uniform(x.shape, x.dtype, seed) >= p, x.dtype)
    return x * mask * (1 / (1 - p)), mask
