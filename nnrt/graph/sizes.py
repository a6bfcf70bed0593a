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
from collections.abc import Collection, Iterable, Mapping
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
        differs = self.relation == "==" and _differ(left, right)
        if differs or not _decide(left, self.relation, right, self.place):
            raise NnrtError(f"it needs {self._against(values)}").within(self.place)

    @property
    def only_bars_emptiness(self) -> bool:
        """Whether it holds as soon as no symbol is 0."""
        gaps = [self.right - self.left, self.left - self.right]
        if self.relation == "<=":
            return _least(gaps[0], floor=1) >= 0
        return self.relation == "!=" and any(_least(gap, floor=1) > 0 for gap in gaps)

    def _against(self, values: Mapping[str, int]) -> str:
        name = name_of(self.left)
        if name and self.relation == "==" and not is_symbolic(self.right):
            return f"{_in_words(name)} to be {self.right}, found {hint_of(values[name])}"
        found = (f"{_in_words(x)} is {hint_of(values[x])}" for x in symbols_in(self[:3]))
        return f"{self}, but {' and '.join(found)}"

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


class Assumptions:
    """The conditions that building has assumed of some symbols. Keep `place` up to date.

    A graph that is to run at other sizes needs them `exhaustive`: they then also say which sizes
    differed and which limits were kept, so sizes that meet them would build the same graph.
    """

    def __init__(self, exhaustive: bool = False) -> None:
        self.place, self.conditions, self.exhaustive = "", dict[str, Condition](), exhaustive
        # The equalities that hold only because a size was used as a number. No rule demands them.
        self.incidental: set[str] = set()

    def symbol(self, name: str, hint: int, least: float = 1) -> int:
        return Factor("symbol", (name, least), hint, self).size()

    def symbols(self, hints: Mapping[str, int], may_be_0: Collection[str] = ()) -> dict[str, int]:
        return {name: self.symbol(name, n, int(name not in may_be_0)) for name, n in hints.items()}

    def assume(self, condition: Condition, is_incidental: bool = False) -> None:
        if (
            self.conditions.setdefault(text := str(condition), condition) is condition
            and is_incidental
        ):
            self.incidental.add(text)
        elif not is_incidental:
            self.incidental.discard(text)


class NumberNeededError(Exception):
    """Compiling has met a question that only the values of these symbols can answer."""

    def __init__(self, symbols: Iterable[str]) -> None:
        super().__init__(symbols := set(symbols))
        self.symbols = symbols


class NoAssumptions(Assumptions):
    """For the symbols that a back end sees, whose hints may guide only a cost model."""

    def __init__(self) -> None:
        super().__init__(exhaustive=True)

    def assume(self, condition: Condition, is_incidental: bool = False) -> None:
        raise NumberNeededError(symbols_in(condition[:3]))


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
        self._size: Size | None = None
        first, second = operands
        if kind == "symbol":
            self.text = first if first.isidentifier() else repr(first)
        elif kind == "//":
            self.text = f"({_bracketed(first)} // {_bracketed(second)})"
        else:
            self.text = f"{kind}({first}, {second})"

    def size(self) -> int:
        if self._size is None:
            self._size = Size({(self,): 1})
        return cast(int, self._size)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_size": None}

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
        self.memo: dict[object, Any] = {}  # a graph repeats the same few sums many times

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memo": {}}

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
            owner.assume(Condition(symbol.size(), "==", symbol.hint, owner.place), True)
        return self.hint

    def __bool__(self) -> bool:
        return _decide(self, "!=", 0)

    def _combine(self, other: Any, exact: Any, plain: Any) -> Any:
        if (is_size := type(other) is Size) or hasattr(type(other), "denominator"):
            # Another build may have a symbol of the same name, so a size is known by its identity.
            key = (exact, is_size, id(other) if is_size else other)
            if (found := self.memo.get(key)) is None:
                found = self.memo[key] = exact(self, other if is_size else int(other)), other
            return found[0]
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
        return self._combine(other, _difference, operator.sub)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return self._combine(other, _quotient, operator.floordiv)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._combine(other, _quotient_by, lambda a, b: b // a)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __truediv__(self, other: Any) -> Any:
        return self._combine(other, lambda a, b: int(a) / int(b), operator.truediv)

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __pow__(self, other: Any) -> Any:
        is_product = isinstance(other, int) and other >= 0
        return math.prod([cast(int, self)] * other) if is_product else int(self) ** other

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
        return len(a) == len(b) and not any(map(_differ, a, b)) and all(map(agree, a, b))
    return not _differ(a, b) and _decide(a, "==", b)


def is_surely_at_most(low: int, high: int) -> bool:
    """Whether `low <= high` at any values of the symbols. It assumes nothing."""
    return _least(high - low) >= 0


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
    """`min`, with no condition but that an axis is not empty."""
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


def factors_of(size: object) -> list[Factor]:
    """Without those inside them."""
    return list(dict.fromkeys(f for term in _terms(size) for f in term))


def with_factors(size: Any, values: Mapping[Factor, int]) -> Any:
    """As `substituted`, for any of `factors_of`. It does not look inside the others."""
    if not any(factor in values for factor in factors_of(size)):
        return size
    terms = size.terms.items()
    return sum(n * math.prod(values.get(f, f.size()) for f in term) for term, n in terms)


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
        first, second = substituted(factor.operands, values)
        return OPERATIONS[factor.kind](first, 1 if (factor.kind, second) == ("//", 0) else second)

    return sum(n * math.prod(map(value, term)) for term, n in item.terms.items())


def _symbols(item: object) -> dict[str, Factor]:
    if isinstance(item, tuple):
        return {name: symbol for each in item for name, symbol in _symbols(each).items()}
    if not isinstance(item, Size):
        return {}
    found: dict[str, Factor] = item.memo.setdefault(_symbols, {})
    if not found:
        pairs = (
            {f.operands[0]: f} if f.kind == "symbol" else _symbols(f.operands)
            for f in factors_of(item)
        )
        found |= {name: symbol for each in pairs for name, symbol in each.items()}
    return found


def _is_exhaustive(item: object) -> bool:
    return any(owner.exhaustive for owner in assumptions_of(item))


def _differ(a: Any, b: Any) -> bool:
    """By the hints. That is an assumption only where they are exhaustive."""
    return hint_of(a) != hint_of(b) and (not _is_exhaustive((a, b)) or _decide(a, "!=", b))


def _decide(left: Any, relation: str, right: Any, place: str = "") -> bool:
    holds = bool(RELATIONS[relation](hint_of(left), hint_of(right)))
    if not is_symbolic(gap := right - left):
        return holds
    if relation == "<=":
        is_limit = any(not is_symbolic(x) and abs(x) >= _LIMITS_FROM - 1 for x in (left, right))
        if is_limit and not _is_exhaustive(gap):
            return holds
        left, right = (left, right) if holds else (right + 1, left)
        if _least(right - left) >= 0:
            return holds
    else:
        relation = "==" if gap.hint == 0 else "!="
        if relation == "!=" and max(_least(gap), _least(-gap)) > 0:
            return holds
        left, right = sorted((left, right), key=is_symbolic, reverse=True)
    for symbol in symbols_in(gap).values():  # a common factor changes nothing, unless it is 0
        may_go = _least(symbol) >= int(relation == "!=") and hint_of(symbol) > 0
        if may_go and all(_exact_quotient(side, symbol) is not None for side in (left, right)):
            _decide(left // symbol, relation, right // symbol, place)
            return holds if relation != "==" or assumptions_of(gap) else not holds
    if not (owners := assumptions_of((left, right))):
        return holds if relation != "==" else not holds
    owners[0].assume(Condition(left, relation, right, place or owners[0].place))
    if owners[0].exhaustive:
        _learn_if_filled(Condition(left, relation, right, place))
    return holds


def _learn_if_filled(condition: Condition) -> None:
    """Once a symbol is assumed not to be 0, later formulas need not provide for that."""
    if len(symbols := _symbols(condition[:3])) == 1:
        ((name, symbol),) = symbols.items()
        left, right = substituted((condition.left, condition.right), {name: 0})
        if symbol.operands[1] == 0 and not RELATIONS[condition.relation](left, right):
            symbol.operands = name, 1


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


def _difference(a: Size, b: Any) -> Any:
    return _sum(a, -b)


def _quotient_by(b: Size, a: Any) -> Any:
    return _quotient(a, b)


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
        return _operation("//", a, b, hint_of(a) // (b.hint or 1)) if exact is None else exact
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
    if not is_symbolic(a) and not is_symbolic(b):
        return min(a, b) if kind == "min" else max(a, b)
    for floor in (0,) if _is_exhaustive((a, b)) else (0, 1):
        # Leaving out the empty case costs a condition, and keeps a network's formulas simple.
        for low, high in ((a, b), (b, a)):
            if _least(high - low, floor=floor) >= 0 and (not floor or low <= high):
                return low if kind == "min" else high
    hint = (min if kind == "min" else max)(hint_of(a), hint_of(b))
    first, second = sorted((a, b), key=str)
    return _operation(kind, first, second, hint)


def _operation(kind: str, a: Any, b: Any, hint: int) -> int:
    return Factor(kind, (a, b), hint, None).size()


def _least(size: Any, effort: int = _EFFORT, floor: int = 0) -> float:
    """A number that the size is never under, if the symbols that may be 0 are at least `floor`."""
    if not isinstance(size, Size):
        return size  # type: ignore[no-any-return]
    key = (effort, floor, *(symbol.operands for symbol in _symbols(size).values()))
    if key not in size.memo:
        size.memo[key] = _lower_bound(size, effort, floor)
    return size.memo[key]  # type: ignore[no-any-return]


def _lower_bound(size: Size, effort: int, floor: int) -> float:
    lone = [term[0] for term in size.terms if len(term) == 1 and term[0].kind != "symbol"]
    for factor in sorted(lone, key=lambda factor: -len(factor.text)) if effort else ():
        (a, b), n = factor.operands, size.terms[factor,]
        rest = size - n * factor.size()
        if factor.kind != "//":
            choose = max if (factor.kind == "max") == (n > 0) else min
            return choose(_least(rest + n * each, effort - 1, floor) for each in (a, b))
        if not is_symbolic(b):
            scaled = _least(b * rest + n * (a - (b - 1) * (n > 0)), effort - 1, floor)
            return scaled if math.isinf(scaled) else -(-scaled // b)
    # With each factor as its least value plus a number from 0, no coefficient may be negative.
    shifted = Counter[tuple[Factor, ...]]()
    for term, n in size.terms.items():
        bounds = [_least_of(factor, effort, floor) for factor in term]
        if len(term) > _EFFORT or min(bounds, default=0) < 0:
            return -math.inf
        for kept in itertools.product((True, False), repeat=len(term)):
            others = (bound for bound, is_kept in zip(bounds, kept, strict=True) if not is_kept)
            shifted[tuple(itertools.compress(term, kept))] += n * int(math.prod(others))
    return shifted[()] if all(n >= 0 for term, n in shifted.items() if term) else -math.inf


def _least_of(factor: Factor, effort: int, floor: int) -> float:
    a, b = factor.operands
    if factor.kind == "symbol":
        return b or floor
    if effort and factor.kind == "//" and is_symbolic(b):
        return 0 if min(_least(x, effort - 1, floor) for x in (a, b)) >= 0 else -math.inf
    return _least(factor.size(), effort, floor) if effort else -math.inf


OPERATIONS = {"//": operator.floordiv, "min": smaller, "max": larger}
