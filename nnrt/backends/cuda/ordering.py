"""Kernels that sort, and those that follow from an order: ranks of rows, and suppression."""

from dataclasses import replace

from nnrt.backends.cuda.along_axis import running_totals
from nnrt.backends.cuda.free_sizes import computed, is_free
from nnrt.backends.cuda.templates import KernelCall, Lines, per_block, per_thread, scratch
from nnrt.compiler.memory import View
from nnrt.graph.core import BOOL, INT32
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.gathering import ArgSort, RowRanks
from nnrt.graph.sizes import smaller
from nnrt.graph.suppression import Survivors

_FIRST_RUN = 256  # cells that are ordered by comparing each with every other
_MOST_MERGES = 24  # an even number that orders all that 32-bit indices can count

# No two cells tie, so counting those before a cell gives it a place of its own.
_BEFORE = """
auto before = [&](Index a, Index b) -> bool {
  for (Index column = 0; column < columns; column++) {
    auto x = keys(line, a, column), y = keys(line, b, column);
    if ((descending ? x > y : x < y) || (x == x && y != y)) return true;
    if ((descending ? y > x : y < x) || (y == y && x != x)) return false;
  }
  return a < b;
};
"""
_SORT_RUNS = """
Index start = at / run * run, place = start;
for (Index other = start; other < start + run && other < length; other++)
  place += before(other, at);
order(line, place) = at;
"""
_MERGE_RUNS = """
Index own = runs(line, at), start = (at / run ^ 1) * run;  // of the run to merge with
Index low = start, high = start + run < length ? start + run : length;
while (low < high) {
  Index middle = (low + high) / 2;
  if (before(runs(line, middle), own)) low = middle + 1; else high = middle;
}
order(line, at / (2 * run) * (2 * run) + at % run + low - start) = own;
"""
_MARK_NEW_ROWS = """
bool differs = false;
for (Index column = 0; at && column < columns; column++)
  differs |= rows(order(at), column) != rows(order(at - 1), column);
is_new(at) = differs;
"""
# Every thread follows the same boxes, so all reach each barrier. Only later boxes are written.
_SUPPRESS = """
const Index image = item / classes;
for (Index at = thread; at < boxes; at += threads) {
  alive(item, at) = true;
  kept(item, at) = false;
}
__syncthreads();
auto area = [&](Index box) {
  return (high(image, box, 0) - low(image, box, 0)) * (high(image, box, 1) - low(image, box, 1));
};
auto overlap = [&](Index a, Index b, Index axis) {
  auto start = low(image, a, axis), stop = high(image, a, axis);
  if (low(image, b, axis) > start) start = low(image, b, axis);
  if (high(image, b, axis) < stop) stop = high(image, b, axis);
  return stop < start ? 0 : stop - start;
};
for (Index best = 0, chosen = 0; best < boxes && chosen < limit; best++) {
  const Index box = order(item, best);
  if (!candidates(item, box) || (greedy && !alive(item, best))) continue;
  if (alive(item, best)) {
    chosen++;
    if (thread == 0) kept(item, box) = true;
  }
  for (Index at = best + 1 + thread; at < boxes; at += threads) {
    const Index other = order(item, at);
    auto both = overlap(box, other, 0) * overlap(box, other, 1);
    if (both / (area(box) + area(other) - both) > (decltype(both))threshold)
      alive(item, at) = false;
  }
  __syncthreads();
}
"""


def argsort(op: ArgSort, x: View, order: View, descending: bool = False) -> list[KernelCall]:
    """Ties keep their order, and NaNs go last."""
    keys = replace(x, shape=(*x.shape, 1), strides=(*x.strides, 0))
    return _merge_sort(Lines(keys, (op.axis, len(x.shape))), Lines(order, (op.axis,)), descending)


def _merge_sort(keys: Lines, order: Lines, descending: bool = False) -> list[KernelCall]:
    """Each item's key is a row of columns. The passes write `order` and a spare in turn."""
    length, columns = (keys.view.shape[axis] for axis in keys.axes)
    threads = {"line": keys.total, "at": length}
    numbers = {"length": length, "columns": columns, "descending": descending}
    merges = _MOST_MERGES if is_free(length) else ((length - 1) // _FIRST_RUN).bit_length()
    spare = Lines(scratch((keys.total, length), INT32), (1,))
    target, source = (spare, order) if merges % 2 else (order, spare)
    tensors = {"keys": keys, "order": target}
    calls = [per_thread(threads, tensors, _BEFORE + _SORT_RUNS, run=_FIRST_RUN, **numbers)]
    for done in range(merges):
        source, target, run = target, source, _FIRST_RUN << done
        if is_free(length):  # passes are left out in pairs, so that the last still writes `order`
            is_needed = smaller(1, length // ((_FIRST_RUN << done // 2 * 2) + 1))
            threads["line"], run = keys.total * is_needed, run * is_needed
        tensors = {"keys": keys, "runs": source, "order": target}
        calls.append(per_thread(threads, tensors, _BEFORE + _MERGE_RUNS, run=run, **numbers))
    return calls


def row_ranks(op: RowRanks, rows: View, ranks: View) -> list[KernelCall]:
    length, columns = rows.shape
    order, is_new, counts = (scratch((length,), INT32) for _ in range(3))
    marked = {"rows": rows, "order": order, "is_new": is_new}
    ranked = {"order": order, "counts": counts, "ranks": ranks}
    return [
        *_merge_sort(Lines(rows, (0, 1)), Lines(order, (0,))),
        per_thread({"at": length}, marked, _MARK_NEW_ROWS, columns=columns),
        *running_totals(Cumulative("sum", 0, False), is_new, counts),
        per_thread({"at": length}, ranked, "ranks(order(at)) = counts(at);"),
    ]


def survivors(
    op: Survivors, low: View, high: View, scores: View, candidates: View, kept: View
) -> list[KernelCall]:
    images, classes, boxes = scores.shape
    order, alive = scratch(scores.shape, INT32), scratch(scores.shape, BOOL)
    by_class = {"candidates": candidates, "order": order, "alive": alive, "kept": kept}
    suppress = per_block(
        images * classes,
        boxes,
        {"low": low, "high": high, **{name: Lines(x, (2,)) for name, x in by_class.items()}},
        _SUPPRESS,
        classes=classes,
        boxes=boxes,
        limit=computed(min, op.limit, boxes),
        greedy=op.greedy,
        threshold=float(op.threshold),
    )
    return [*argsort(ArgSort(2), scores, order, descending=True), suppress]
