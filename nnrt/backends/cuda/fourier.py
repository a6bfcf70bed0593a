"""Fourier transforms by Stockham's method: a kernel for each factor of each length, in float64."""

import itertools
import math

from nnrt.backends.cuda.templates import KernelCall, Lines, per_thread, scratch
from nnrt.compiler.memory import View
from nnrt.graph.fourier import Fourier

_RADIX = 8  # small factors share a pass, up to this

_ROOTS = "roots(at, 0) = cos(at * angle); roots(at, 1) = sin(at * angle);"
# Cell `k * apart + m` holds frequency `k` of the subsequence m, m + apart, m + 2 * apart...
_PASS = """
const Index size = done * radix, apart = length / size, k = at / apart, m = at % apart;
const Index first = k % done * radix * apart + m;
double real = x(line, first, 0), imaginary = x(line, first, 1);
for (Index j = 1; j < radix; j++) {
  const double a = x(line, first + j * apart, 0), b = x(line, first + j * apart, 1);
  const double c = roots(j * k % size * apart, 0), s = roots(j * k % size * apart, 1);
  real += a * c - b * s;
  imaginary += a * s + b * c;
}
y(line, at, 0) = real;
y(line, at, 1) = imaginary;
"""


def transform(op: Fourier, x: View, y: View) -> list[KernelCall]:
    last = len(x.shape) - 1
    radices = {axis: _radices(x.shape[axis]) for axis in range(last - op.rank, last)}
    spares = itertools.cycle([scratch(x.shape), scratch(x.shape)])
    between = itertools.islice(spares, sum(map(len, radices.values())) - 1)
    stages, calls = itertools.pairwise([x, *between, y]), []
    for axis, factors in radices.items():
        length, done = x.shape[axis], 1
        roots, angle = scratch((length, 2)), (math.tau if op.inverse else -math.tau) / length
        calls.append(per_thread({"at": length}, {"roots": roots}, _ROOTS, angle=angle))
        for radix in factors:
            source, target = (Lines(view, (axis, last)) for view in next(stages))
            counters = [("line", source.total), ("at", length)]
            threads = dict(counters if axis == last - 1 else counters[::-1])  # as in memory
            tensors: dict[str, View | Lines] = {"x": source, "y": target, "roots": roots}
            calls.append(per_thread(threads, tensors, _PASS, length=length, done=done, radix=radix))
            done *= radix
    return calls


def _radices(length: int) -> list[int]:
    radices = [1]
    while length > 1:
        prime = next((n for n in range(2, math.isqrt(length) + 1) if length % n == 0), length)
        if radices[-1] == 1 or radices[-1] * prime <= _RADIX:
            radices[-1] *= prime
        else:
            radices.append(prime)
        length //= prime
    return radices
