"""Sizes that are expressions over named symbols, such as `batch * (length - 1)`.

A `Size` stands wherever an `int` does, and is annotated as one. `==` is true only of sizes that
are always equal, so it suits shortcuts. Any other question is answered from the symbols' hints and
recorded as a `Condition`: `agree`, `<` and its kin, and any use as a plain number.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

from nnrt.base.errors import NnrtError

# A comparison with such a number checks a limit, which is checked again at the real size.
_LIMITS_FROM = 2**24
_LONGEST = 4000
_EFFORT = 8  # nested operations that a proof looks into
RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}


class Condition(NamedTuple):
    left: int
    relation: str
    right: int
    place: str  # the function or node that assumed it

    def check(self, values: Mapping[str, int]) -> None:
        """Refuse `values` that break it. Where they are symbolic, it becomes their condition."""
        left, right = substituted((self.left, self.right), values)
        differs = self.relation == "==" and hint_of(left) != hint_of(right)  # which assumes nothing
        if differs or not _decide(left, self.relation, right, self.place):
            raise NnrtError(f"it needs {self._against(values)}").within(self.place)

    def _against(self, values: Mapping[str, int]) -> str:
        name = name_of(self.left)
        if name and self.relation == "==" and not is_symbolic(self.right):
            return f"{_in_words(name)} to be {self.right}, found {hint_of(values[name])}"
        found = (f"{_in_words(x)} is {hint_of(values[x])}" for x in symbols_in(self[:3]))
        return f"{self}, but {' and '.join(found)}"

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


class Assumptions:
    """The conditions that building has assumed of some symbols. Keep `place` up to date."""

    def __init__(self) -> None:
        self.place, self.conditions = "", dict[str, Condition]()
        # The equalities that hold only because a size was used as a number. No rule demands them.
        self.incidental: set[str] = set()

    def symbol(self, name: str, hint: int) -> int:
        """A size of at least 1, which is typically `hint`."""
        return Factor("symbol", (name, 1), hint, self).size()

    def symbols(self, hints: Mapping[str, int]) -> dict[str, int]:
        return {name: self.symbol(name, hint) for name, hint in hints.items()}


def pinned_by(conditions: Iterable[Condition]) -> dict[str, Condition]:
    """The symbols that may have only one value."""
    return {
        name: x
        for x in conditions
        if x[1:3] == ("<=", 1) or (x.relation == "==" and not is_symbolic(x.right))
        if (name := name_of(x.left))
    }


def large_symbol(name: str, least: int) -> int:
    """A size of which nothing may be assumed. It equals no number, and is past the small ones."""
    return Factor("symbol", (name, least), least, None).size()


class Factor:
    """A symbol, or `//`, `min` or `max` of two sizes."""

    def __init__(
        self, kind: str, operands: tuple[Any, Any], hint: int, assumptions: Assumptions | None
    ) -> None:
        self.kind, self.operands, self.hint, self.assumptions = kind, operands, hint, assumptions
        first, second = operands
        if kind == "symbol":
            self.text = first if first.isidentifier() else repr(first)
        elif kind == "//":
            self.text = f"({_bracketed(first)} // {_bracketed(second)})"
        else:
            self.text = f"{kind}({first}, {second})"

    def size(self) -> int:
        return cast(int, Size({(self,): 1}))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Factor) and self.text == other.text

    def __lt__(self, other: Factor) -> bool:
        return self.text < other.text

    def __hash__(self) -> int:
        return hash(self.text)


Terms = Mapping[tuple[Factor, ...], int]  # each sorted product, with its coefficient


class Size:
    """A sum of products of factors, in a normal form. Arithmetic gives an `int` where it can."""

    __array_priority__ = 1  # so that NumPy's integers leave the arithmetic to this class

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda x: (-len(x[0]), x[0])))
        self.hint = sum(n * math.prod(f.hint for f in term) for term, n in terms.items())
        products = (
            " * ".join([str(n)] * (abs(n) != 1 or not term) + [f.text for f in term])
            if n != -1 or not term
            else "-" + " * ".join(f.text for f in term)
            for term, n in self.terms.items()
        )
        self.text = " + ".join(products).replace(" + -", " - ")
        if len(self.text) > _LONGEST:
            raise NnrtError(f"a size's formula is past the limit of {_LONGEST:,} characters")

    def __repr__(self) -> str:
        return self.text

    def __format__(self, specification: str) -> str:
        return self.text

    def __deepcopy__(self, memo: object) -> Size:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __index__(self) -> int:
        for symbol in _symbols(self).values():
            if not (owner := symbol.assumptions):
                raise NnrtError(f"it needs {symbol.text} as a number; give that axis a fixed size")
            pin = Condition(symbol.size(), "==", symbol.hint, owner.place)
            if owner.conditions.setdefault(str(pin), pin) is pin:
                owner.incidental.add(str(pin))
        return self.hint

    def __bool__(self) -> bool:
        return _decide(self, "!=", 0)

    def _combine(self, other: Any, exact: Any, plain: Any) -> Any:
        if isinstance(other, Size) or hasattr(type(other), "denominator"):
            return exact(self, other if isinstance(other, Size) else int(other))
        is_number = isinstance(other, float) or hasattr(other, "__array__")
        return plain(int(self), other) if is_number else NotImplemented

    def __add__(self, other: Any) -> Any:
        return self._combine(other, _sum, operator.add)

    def __mul__(self, other: Any) -> Any:
        return self._combine(other, _product, operator.mul)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> int:
        return larger(cast(int, self), -self)

    def __sub__(self, other: Any) -> Any:
        return self._combine(other, lambda a, b: _sum(a, -b), operator.sub)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return self._combine(other, _quotient, operator.floordiv)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._combine(other, lambda a, b: _quotient(b, a), lambda a, b: b // a)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __truediv__(self, other: Any) -> Any:
        return self._combine(other, lambda a, b: int(a) / int(b), operator.truediv)

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __le__(self, other: Any) -> bool:
        return _decide(self, "<=", _whole(other, math.floor))

    def __ge__(self, other: Any) -> bool:
        return _decide(_whole(other, math.ceil), "<=", self)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return not self <= other


def is_symbolic(item: object) -> bool:
    """Of a size, or of a tuple that may hold some."""
    return any(map(is_symbolic, item)) if isinstance(item, tuple) else isinstance(item, Size)


def hint_of(size: Any) -> int:
    return size.hint if isinstance(size, Size) else size


def hints(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(hint_of, shape))


def agree(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are equal. If so, they must be from now on."""
    if a == b:
        return True
    if isinstance(a, tuple):
        return hints(a) == hints(b) and all(map(agree, a, b))
    return hint_of(a) == hint_of(b) and _decide(a, "==", b)


def is_equal(a: int, b: int) -> bool:
    """For a choice between two forms, of which each is right only where the answer holds."""
    return _decide(a, "==", b)


def joint_size(*sizes: int) -> int | None:
    """What axes of these sizes broadcast to, if anything."""
    long = sorted(set(sizes) - {1}, key=lambda size: (is_symbolic(size), len(str(size)), str(size)))
    if len(set(hints(long))) > 1:
        long = [size for size in long if not agree(size, 1)]
    return (long[0] if all(agree(long[0], size) for size in long) else None) if long else 1


def smaller(a: int, b: int) -> int:
    """`min`, with no condition."""
    return _extreme("min", a, b)


def larger(a: int, b: int) -> int:
    return _extreme("max", a, b)


def name_of(size: object) -> str | None:
    """If the size is just a symbol."""
    symbols = _symbols(size)
    return next((name for name, symbol in symbols.items() if symbol.size() == size), None)


def symbols_in(item: object) -> dict[str, int]:
    """Those in a size, or in a tuple that may hold some."""
    return {name: symbol.size() for name, symbol in _symbols(item).items()}


def assumptions_of(item: object) -> list[Assumptions]:
    return list(dict.fromkeys(x.assumptions for x in _symbols(item).values() if x.assumptions))


def substituted(item: Any, values: Mapping[str, int]) -> Any:
    """A size, or a tuple that may hold some, with `values` for its symbols."""
    if isinstance(item, tuple):
        return tuple(substituted(each, values) for each in item)
    if not isinstance(item, Size):
        return item

    def value(factor: Factor) -> Any:
        if factor.kind == "symbol":
            return values[factor.operands[0]]
        return OPERATIONS[factor.kind](*substituted(factor.operands, values))

    return sum(n * math.prod(map(value, term)) for term, n in item.terms.items())


def _symbols(item: object) -> dict[str, Factor]:
    if isinstance(item, tuple):
        return {name: symbol for each in item for name, symbol in _symbols(each).items()}
    found: dict[str, Factor] = {}
    for factor in itertools.chain.from_iterable(item.terms if isinstance(item, Size) else ()):
        is_symbol = factor.kind == "symbol"
        found |= {factor.operands[0]: factor} if is_symbol else _symbols(factor.operands)
    return found


def _decide(left: Any, relation: str, right: Any, place: str = "") -> bool:
    holds = bool(RELATIONS[relation](hint_of(left), hint_of(right)))
    if not is_symbolic(gap := right - left):
        return holds
    if relation == "<=":
        if any(not is_symbolic(x) and abs(x) >= _LIMITS_FROM - 1 for x in (left, right)):
            return holds
        left, right = (left, right) if holds else (right + 1, left)
        if _least(right - left) >= 0:
            return holds
    else:
        relation = "==" if gap.hint == 0 else "!="
        if relation == "!=" and max(_least(gap), _least(-gap)) > 0:
            return holds
        left, right = sorted((left, right), key=is_symbolic, reverse=True)
    for symbol in symbols_in(gap).values():  # a common factor changes nothing
        if all(_exact_quotient(side, symbol) is not None for side in (left, right)):
            _decide(left // symbol, relation, right // symbol, place)
            return holds if relation != "==" or assumptions_of(gap) else not holds
    if not (owners := assumptions_of((left, right))):
        return holds if relation != "==" else not holds
    condition = Condition(left, relation, right, place or owners[0].place)
    owners[0].conditions.setdefault(str(condition), condition)
    owners[0].incidental.discard(str(condition))
    return holds


def _in_words(symbol: str) -> str:
    """An axis that has no name of its own is called as in `x:2`."""
    variable, _, axis = symbol.rpartition(":")
    if variable and axis.isdigit():
        return f"axis {axis} of {variable!r}"
    return "the batch size" if symbol == "batch" else symbol


def _whole(number: Any, rounding: Any) -> Any:
    return number if is_symbolic(number) else rounding(min(max(number, -(2**63)), 2**63))


def _terms(size: Any) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size}


def _of(terms: Terms) -> Any:
    kept = {term: n for term, n in terms.items() if n}
    return Size(kept) if any(kept) else kept.get((), 0)


def _bracketed(size: Any) -> str:
    return f"({size})" if is_symbolic(size) and not name_of(size) else str(size)


def _sum(a: Size, b: Any) -> Any:
    terms = Counter(a.terms)
    terms.update(_terms(b))
    return a if b == 0 else _of(terms)


def _product(a: Size, b: Any) -> Any:
    if b == 1:
        return a
    terms = Counter[tuple[Factor, ...]]()
    for (first, m), (second, n) in itertools.product(a.terms.items(), _terms(b).items()):
        terms[tuple(sorted(first + second))] += m * n
    return _of(terms)


def _quotient(a: Any, b: Any) -> Any:
    if is_symbolic(b):
        exact = _exact_quotient(a, b)
        return _operation("//", a, b, hint_of(a) // b.hint) if exact is None else exact
    if b < 0 or not is_symbolic(a):
        return -a // -b
    if next(iter(a.terms.values())) < 0:  # so that both ways to round up give one form
        return -((b - 1 - a) // b)
    whole = _of({term: n // b for term, n in a.terms.items()})
    rest = a - whole * b
    if not is_symbolic(rest):
        return whole
    if (common := math.gcd(b, *(n for term, n in rest.terms.items() if term))) > 1:
        return whole + _of({term: n // common for term, n in rest.terms.items()}) // (b // common)
    for term, n in rest.terms.items():  # a quotient of a quotient is one
        if n == len(term) == 1 and term[0].kind == "//" and not is_symbolic(term[0].operands[1]):
            dividend, divisor = term[0].operands
            return whole + (dividend + divisor * (rest - term[0].size())) // (divisor * b)
    return whole + _operation("//", rest, b, rest.hint // b)


def _exact_quotient(rest: Any, divisor: Any) -> Any:
    """By long division, which takes the leading term off in each turn."""
    quotient, (lead, scale) = 0, next(iter(divisor.terms.items()))
    while rest != 0:
        term, n = next(iter(_terms(rest).items()))
        if n % scale or Counter(lead) - Counter(term):
            return None
        step = _of({tuple(sorted((Counter(term) - Counter(lead)).elements())): n // scale})
        quotient, rest = quotient + step, rest - step * divisor
    return quotient


def _extreme(kind: str, a: int, b: int) -> int:
    for low, high in ((a, b), (b, a)):
        if _least(high - low) >= 0:
            return low if kind == "min" else high
    hint = (min if kind == "min" else max)(hint_of(a), hint_of(b))
    first, second = sorted((a, b), key=str)
    return _operation(kind, first, second, hint)


def _operation(kind: str, a: Any, b: Any, hint: int) -> int:
    return Factor(kind, (a, b), hint, None).size()


def _least(size: Any, effort: int = _EFFORT) -> float:
    """A number that the size is never under."""
    if not isinstance(size, Size):
        return size  # type: ignore[no-any-return]
    lone = [term[0] for term in size.terms if len(term) == 1 and term[0].kind != "symbol"]
    for factor in sorted(lone, key=lambda factor: -len(factor.text)) if effort else ():
        (a, b), n = factor.operands, size.terms[factor,]
        rest = size - n * factor.size()
        if factor.kind != "//":
            choose = max if (factor.kind == "max") == (n > 0) else min
            return choose(_least(rest + n * each, effort - 1) for each in (a, b))
        if not is_symbolic(b):
            scaled = _least(b * rest + n * (a - (b - 1) * (n > 0)), effort - 1)
            return scaled if math.isinf(scaled) else -(-scaled // b)
    # With each factor as its least value plus a number from 0, no coefficient may be negative.
    shifted = Counter[tuple[Factor, ...]]()
    for term, n in size.terms.items():
        bounds = [_least_of(factor, effort) for factor in term]
        if len(term) > _EFFORT or min(bounds, default=0) < 0:
            return -math.inf
        for kept in itertools.product((True, False), repeat=len(term)):
            others = (bound for bound, is_kept in zip(bounds, kept, strict=True) if not is_kept)
            shifted[tuple(itertools.compress(term, kept))] += n * int(math.prod(others))
    return shifted[()] if all(n >= 0 for term, n in shifted.items() if term) else -math.inf


def _least_of(factor: Factor, effort: int) -> float:
    a, b = factor.operands
    if factor.kind == "symbol":
        return b  # type: ignore[no-any-return]
    if effort and factor.kind == "//" and is_symbolic(b):
        return 0 if min(_least(a, effort - 1), _least(b, effort - 1)) >= 0 else -math.inf
    return _least(factor.size(), effort) if effort else -math.inf


OPERATIONS = {"//": operator.floordiv, "min": smaller, "max": larger}
