"""Symbolic sizes, against Python's own arithmetic at random values."""

import operator
from random import Random

import pytest

from nnrt import NnrtError
from nnrt.graph.sizes import (
    Assumptions,
    agree,
    hint_of,
    joint_size,
    larger,
    pinned_by,
    smaller,
    substituted,
)

HINTS = {"a": 6, "b": 16, "c": 3}
ARITHMETIC = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (smaller, min),
    (larger, max),
]


def symbols(assumptions):
    return {name: assumptions.symbol(name, hint) for name, hint in HINTS.items()}


def formula(random, known, depth):
    """A size, and the function that computes it from the symbols' values."""
    if depth == 0:
        name, number = random.choice(list(known)), random.randint(-3, 9)
        return (
            (known[name], lambda at: at[name])
            if random.random() < 0.7
            else (number, lambda _: number)
        )
    a, first = formula(random, known, depth - 1)
    if random.random() < 0.3:
        divide, name = random.choice([operator.floordiv, operator.mod]), random.choice(list(known))
        if random.random() < 0.3:
            return divide(a, known[name]), lambda at: divide(first(at), at[name])
        divisor = random.choice([2, 3, 4, 8, -2])
        return divide(a, divisor), lambda at: divide(first(at), divisor)
    b, second = formula(random, known, random.randrange(depth))
    symbolic, plain = random.choice(ARITHMETIC)
    return symbolic(a, b), lambda at: plain(first(at), second(at))


def values(random):
    return {name: random.choice([1, 2, 3, random.randint(1, 40), 10007]) for name in HINTS}


def holds(assumptions, at):
    try:
        for condition in assumptions.conditions.values():
            condition.check(at)
    except NnrtError:
        return False
    return True


def test_arithmetic_is_exact_and_assumes_nothing():
    random = Random(0)
    for _ in range(400):
        size, compute = formula(random, symbols(assumptions := Assumptions()), 3)
        assert (hint_of(size), assumptions.conditions) == (compute(HINTS), {})
        for at in (values(random) for _ in range(10)):
            assert substituted(size, at) == compute(at), (size, at)


@pytest.mark.parametrize("ask", [operator.lt, operator.le, operator.ge])
def test_an_answer_is_right_wherever_its_conditions_hold(ask):
    random, kept, broken = Random(1), 0, 0
    for _ in range(300):
        known = symbols(assumptions := Assumptions())
        (a, first), (b, second) = formula(random, known, 2), formula(random, known, 2)
        answer = ask(a, b)
        for at in (values(random) for _ in range(10)):
            is_allowed = holds(assumptions, at)
            assert is_allowed == (ask(first(at), second(at)) == answer), (a, b, at)
            kept, broken = kept + is_allowed, broken + (not is_allowed)
    assert min(kept, broken) > 300


def test_equal_sizes_compare_equal():
    a, b, _ = symbols(Assumptions()).values()
    assert (a + 1) * (b - 1) == a * b + b - a - 1
    assert (6 * a * b) // (2 * b) == 3 * a
    assert (a + 1) // 2 // 2 == (a + 1) // 4
    assert (a - a, 4 * a % 2, smaller(a, a + b)) == (0, 0, a)
    assert a != 6


def test_a_use_as_a_number_pins_the_symbol():
    a = symbols(assumptions := Assumptions())["a"]
    assert len(range(a)) == 6
    assert list(pinned_by(assumptions.conditions.values())) == ["a"]


def test_a_broken_condition_names_its_place_and_the_numbers():
    a, b, c = symbols(assumptions := Assumptions()).values()
    assumptions.place = "function 'join' (Add2)"
    assert joint_size(a, 2 * c, 1) == a and not agree(a, b)
    (condition,) = assumptions.conditions.values()
    condition.check({"a": 10, "c": 5})
    with pytest.raises(NnrtError, match=r"'join' \(Add2\).* a == 2 \* c, but a is 7 and c is 3"):
        condition.check({"a": 7, "c": 3})
