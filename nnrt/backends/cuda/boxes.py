"""Averages over the bins of boxes, and their gradient. Each axis first gets a table of weights."""

from nnrt.backends.cuda.templates import KernelCall, clearing, per_thread, scratch
from nnrt.compiler.memory import View
from nnrt.graph.boxes import BoxOperation, BoxSpread
from nnrt.graph.core import INT32

# A bin's weight for each cell of one axis, and the range of the cells that have any.
_WEIGH = """
const auto width = (boxes(box, corner + 2) - boxes(box, corner)) / bins;
const Index samples = asked ? asked : width > 1 ? (Index)ceil((double)width) : 1;
Index first = size, last = -1;
for (Index cell = 0; cell < size; cell++) weights(box, bin, cell) = 0;
for (Index sample = 0; sample < samples && (asked || width > 0); sample++) {
  double point = boxes(box, corner) + (bin + (sample + 0.5) / samples) * width;
  if (!(point >= -1 && point <= size)) continue;
  point = point < 0 ? 0 : point < size - 1 ? point : size - 1;
  const Index low = point, high = low + (point > low);
  weights(box, bin, low) += (1 - (point - low)) / samples;
  weights(box, bin, high) += (point - low) / samples;
  if (low < first) first = low;
  if (high > last) last = high;
}
reach(box, bin, 0) = first;
reach(box, bin, 1) = last;
"""
_EACH_CELL = """
for (Index y = row_reach(box, row, 0); y <= row_reach(box, row, 1); y++)
  for (Index x = column_reach(box, column, 0); x <= column_reach(box, column, 1); x++) {
    const double weight = row_weights(box, row, y) * column_weights(box, column, x);
    auto& cell = images(indices(box), y, x, channel);
    if (weight != 0) %s;
  }
"""
_AVERAGE = f"""
double total = 0;{_EACH_CELL % "total += weight * cell"}
averages(box, row, column, channel) = total;
"""
_SPREAD = f"""
auto share = averages(box, row, column, channel);
{_EACH_CELL % "atomicAdd(&cell, (decltype(share))(weight * share))"}
"""


def spread(op: BoxSpread, dy: View, indices: View, boxes: View, dx: View) -> list[KernelCall]:
    return [clearing(dx), *over_bins(op, dx, indices, boxes, dy)]


def over_bins(
    op: BoxOperation, images: View, indices: View, boxes: View, averages: View
) -> list[KernelCall]:
    """`BoxSpread` adds to `images`, which must be zeros. The boxes have passed their checks."""
    count, calls = boxes.shape[0], []
    tensors = {"images": images, "indices": indices, "averages": averages}
    for name, corner, bins, size in zip(
        ("row", "column"), (1, 0), op.bins, op.images[1:3], strict=True
    ):
        table = {"weights": scratch((count, bins, size)), "reach": scratch((count, bins, 2), INT32)}
        numbers = {"corner": corner, "bins": bins, "size": size, "asked": op.samples}
        threads = {"box": count, "bin": bins}
        calls.append(per_thread(threads, {"boxes": boxes, **table}, _WEIGH, **numbers))
        tensors |= {f"{name}_{part}": view for part, view in table.items()}
    threads = dict(zip(("box", "row", "column", "channel"), averages.shape, strict=True))
    body = _SPREAD if isinstance(op, BoxSpread) else _AVERAGE
    return [*calls, per_thread(threads, tensors, body)]
