"""Einstein summation, as diagonals, sums and products of two tensors at a time."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nnrt.base.errors import NnrtError, require
from nnrt.functions.matrices import diagonal
from nnrt.functions.registry import function
from nnrt.graph.contraction import contract
from nnrt.graph.core import Value
from nnrt.graph.reductions import total
from nnrt.graph.sizes import agree, hint_of
from nnrt.graph.views import permuted, reshape, transpose

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")
_MOST_INPUTS = 64  # as in NumPy; choosing the order takes time that grows with their cube


class _Term(NamedTuple):
    """A letter's label is its code. The axes of an ellipsis count down from -1, from the right."""

    value: Value
    labels: Sequence[int]


@function("Einsum", any_type=True)
def einsum(first: Value, *rest: Value, equation: str = "") -> Value:
    """Multiply the inputs and sum over axes, by an equation in the grammar of NumPy's `einsum`."""
    terms, result = _parse(equation, [first, *rest])
    sizes = _sizes(terms)
    # An axis of size 1 stretches, which is the same as not being there.
    terms = [_without_repeats(_squeezed(term)) for term in terms]
    while len(terms) > 1:
        terms = _multiply_cheapest(terms, result, sizes)
    y = _summed(terms[0], result)
    return reshape(_aligned(y, result), (sizes[label] for label in result))


def _parse(equation: str, inputs: Sequence[Value]) -> tuple[list[_Term], list[int]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(inputs) <= _MOST_INPUTS, f"expected at most {_MOST_INPUTS} inputs")
    require(
        len(texts) == len(inputs),
        f"equation {equation!r} expects {len(texts)} input(s), found {len(inputs)}",
    )
    terms = []
    for x, text in zip(inputs, texts, strict=True):
        labels = _labels(text, x.ndim - len(text.replace(".", "")))
        require(len(labels) == x.ndim, f"subscripts {text!r} do not fit shape {x.shape}")
        terms.append(_Term(x, labels))

    uses = Counter(label for term in terms for label in term.labels)
    if not arrow:
        return terms, sorted(label for label, count in uses.items() if label < 0 or count == 1)
    result = _labels(right, sum(label < 0 for label in uses))
    require(
        len(set(result)) == len(result) and set(result) <= set(uses),
        f"each output subscript must come from an input and appear once, found {equation!r}",
    )
    require(
        all(label in result for label in uses if label < 0),
        f"expected '...' in the output, as in the inputs; found {equation!r}",
    )
    return terms, result


def _labels(text: str, ellipsis_rank: int) -> list[int]:
    match = _SUBSCRIPTS.fullmatch(text)
    if match is None:
        raise NnrtError(f"subscripts must be letters and at most one '...', found {text!r}")
    before, dots, after = match.groups("")
    return [*map(ord, before), *range(-ellipsis_rank if dots else 0, 0), *map(ord, after)]


def _sizes(terms: Sequence[_Term]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for x, labels in terms:
        own: dict[int, int] = {}
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, 1)
            require(
                agree(own.setdefault(label, size), size)
                and (1 in (known, size) or agree(known, size)),
                f"subscript {chr(label) if label > 0 else '...'!r} must have one size, "
                f"found {known} and {size}",
            )
            sizes[label] = size if known == 1 else known
    return sizes


def _squeezed(term: _Term) -> _Term:
    x, labels = term
    axes = [axis for axis, size in enumerate(x.shape) if size != 1]
    return _Term(reshape(x, permuted(x.shape, axes)), permuted(labels, axes))


def _without_repeats(term: _Term) -> _Term:
    for i, j in itertools.combinations(range(len(term.labels)), 2):
        if term.labels[i] == term.labels[j]:
            others = [label for axis, label in enumerate(term.labels) if axis not in (i, j)]
            return _without_repeats(_Term(diagonal(term.value, i, j), [*others, term.labels[i]]))
    return term


def _summed(term: _Term, kept: Collection[int]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _squeezed(_Term(total(term.value, axes), term.labels))


def _aligned(term: _Term, labels: Sequence[int]) -> Value:
    """The term with an axis for each of `labels`; those that it lacks have size 1."""
    sizes = dict(zip(term.labels, term.value.shape, strict=True))
    ordered = transpose(term.value, (term.labels.index(i) for i in labels if i in sizes))
    return reshape(ordered, (sizes.get(label, 1) for label in labels))


def _multiply_cheapest(
    terms: list[_Term], result: Sequence[int], sizes: dict[int, int]
) -> list[_Term]:
    """Replace the two terms that have the smallest product by that product."""
    uses = Counter(itertools.chain(result, *(term.labels for term in terms)))

    def needed(pair: tuple[int, int]) -> list[int]:
        own = Counter(label for index in pair for label in terms[index].labels)
        return [label for label, count in own.items() if uses[label] > count]

    pairs = itertools.combinations(range(len(terms)), 2)
    pair = min(pairs, key=lambda pair: math.prod(hint_of(sizes[i]) for i in needed(pair)))
    labels = needed(pair)
    a, b = (terms[index] for index in pair)
    a, b = _summed(a, {*labels, *b.labels}), _summed(b, {*labels, *a.labels})
    if set(a.labels) <= set(labels):  # nothing is summed
        product = _aligned(a, labels) * _aligned(b, labels)
    else:
        product = contract(*a, *b, labels)
    return [*(term for i, term in enumerate(terms) if i not in pair), _Term(product, labels)]
