"""Boxes round objects. Each is a row of class, centre x, centre y, width and height.

Those four are shares of the picture's sides. A row whose class is negative is padding.
"""

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import require

LABEL = "boxes"  # as in the heading `y:boxes;cat;dog`
WIDTH = 5
_PADDING = (-1, 0, 0, 0, 0)
_LEAST_VISIBLE = 0.25  # of a box's area; the rest of an object that is cut off is not recognizable


def padded(boxes: Array, count: int) -> Array:
    """With exactly `count` rows, and the real boxes first."""
    real = boxes[boxes[:, 0] >= 0]
    require(len(real) <= count, f"it has {len(real)} boxes, but the network takes at most {count}")
    return np.concatenate([real, np.full((count - len(real), WIDTH), _PADDING, boxes.dtype)])


def fitted(boxes: Array, shape: Shape) -> Array:
    """Padded for an input of `shape`, if that is one for boxes."""
    if boxes.shape[1:] != (WIDTH,) or len(shape) != 2 or shape[1] != WIDTH:
        return boxes
    return padded(boxes, shape[0])


def moved(boxes: Array, zoom: Array, shift: Array) -> Array:
    """As when the picture is enlarged about its centre and then shifted, by x and y.

    A negative `zoom` mirrors it. Boxes are cut at the edges, and dropped if little is left.
    """
    centres, sizes = (boxes[:, 1:3] - 0.5) * zoom + 0.5 + shift, boxes[:, 3:] * np.abs(zoom)
    low, high = (centres - sizes / 2).clip(0, 1), (centres + sizes / 2).clip(0, 1)
    is_kept = (high - low).prod(axis=1) > _LEAST_VISIBLE * sizes.prod(axis=1)
    result = np.column_stack([boxes[:, 0], (low + high) / 2, high - low])
    return padded(result[is_kept].astype(boxes.dtype), len(boxes))
