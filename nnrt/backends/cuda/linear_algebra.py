"""Determinants, inverses and Cholesky factors: a block eliminates each matrix, in float64."""

import math

from nnrt.backends.cuda.templates import KernelCall, per_block, scratch
from nnrt.compiler.memory import View
from nnrt.graph.linear_algebra import Cholesky, Determinant, Inverse

# Columns past the first `n` start as the identity.
_LOAD = """
for (Index at = thread; at < n * width; at += threads) {
  const Index row = at / width, column = at % width;
  work(item, row, column) = column < n ? x(item, row, column) : column - n == row;
}
__syncthreads();
"""
# It leaves the upper factor. Every thread finds the same pivot, so all reach each barrier.
_ELIMINATE = """
auto magnitude = [](double v) { return v < 0 ? -v : v; };
double sign = 1, log_size = 0;
bool singular = false;
for (Index k = 0; k < n; k++) {
  Index best = k;
  for (Index row = k + 1; row < n; row++)
    if (magnitude(work(item, row, k)) > magnitude(work(item, best, k))) best = row;
  const double pivot = work(item, best, k);
  singular = pivot == 0;
  if (singular) break;
  if ((best != k) != (pivot < 0)) sign = -sign;
  log_size += log(magnitude(pivot));
  __syncthreads();
  for (Index column = k + thread; column < width; column += threads) {
    const double moved = work(item, best, column);
    work(item, best, column) = work(item, k, column);
    work(item, k, column) = moved;
  }
  __syncthreads();
  const Index across = width - k - 1;
  for (Index at = thread; at < (n - k - 1) * across; at += threads) {
    const Index row = k + 1 + at / across, column = k + 1 + at % across;
    work(item, row, column) -= work(item, row, k) / pivot * work(item, k, column);
  }
  __syncthreads();
}
"""
_DETERMINANT = """
if (thread == 0 && logarithm) y(item) = singular ? -infinity : log_size;
if (thread == 0 && !logarithm) y(item) = singular ? 0 : sign * exp(log_size);
"""
_SUBSTITUTE = """
for (Index column = thread; column < n; column += threads)
  for (Index row = n - 1; row >= 0; row--) {
    double rest = work(item, row, n + column);
    for (Index k = row + 1; k < n; k++) rest -= work(item, row, k) * work(item, k, n + column);
    work(item, row, n + column) = rest /= work(item, row, row);
    y(item, row, column) = singular ? undefined : rest;
  }
"""
# Columns are scaled only at the end, so that a round writes nothing that it reads.
_CHOLESKY = """
bool indefinite = false;
for (Index k = 0; k < n; k++) {
  const double pivot = work(item, k, k);
  indefinite |= pivot <= 0;
  const Index across = n - k - 1;
  for (Index at = thread; at < across * across; at += threads) {
    const Index row = k + 1 + at / across, column = k + 1 + at % across;
    if (column <= row)
      work(item, row, column) -= work(item, row, k) / pivot * work(item, column, k);
  }
  __syncthreads();
}
for (Index at = thread; at < n * n; at += threads) {
  const Index row = at / n, column = at % n;
  const double cell = work(item, row, column) / sqrt(work(item, column, column));
  y(item, row, column) = indefinite ? undefined : column <= row ? cell : 0;
}
"""
_BODIES = {
    Determinant: _LOAD + _ELIMINATE + _DETERMINANT,
    Inverse: _LOAD + _ELIMINATE + _SUBSTITUTE,
    Cholesky: _LOAD + _CHOLESKY,
}


def each_matrix(op: Determinant | Inverse | Cholesky, x: View, y: View) -> list[KernelCall]:
    count, n, _ = x.shape
    width = 2 * n if isinstance(op, Inverse) else n
    tensors = {"x": x, "y": y, "work": scratch((count, n, width))}
    numbers = {"n": n, "width": width, "infinity": math.inf, "undefined": math.nan}
    logarithm = isinstance(op, Determinant) and op.logarithm
    return [per_block(count, n * width, tensors, _BODIES[type(op)], logarithm=logarithm, **numbers)]
