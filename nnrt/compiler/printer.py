"""The terms of fused kernels as C and CUDA C, round which each target writes its own loops.

Slot `n` is the pointer `p<n>`, and term `i` the variable `t<i>`. In a register, float16 is float.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from nnrt.base.arrays import Array, DType
from nnrt.compiler.kernels import Access, Apply, Expression, Incoming
from nnrt.graph.elementwise import Elementwise

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_ARITHMETIC = {"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "negative": "-{}"}
_ANY_TYPE = {
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "where": "{} ? {} : {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "xor": "{} ^ {}",
    "cast": "{}",
}
_SHIFTS = ("shift_left", "shift_right")
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
_SAME_NAME = ("sqrt", "exp", "log", "erf", "floor", "ceil", "rint", "fmod")
_LIBRARY = {
    **{name: name for name in (*_SAME_NAME, "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in _INVERSES},
    "power": "pow",
}


def has_expression(op: Elementwise) -> bool:
    if op.name in _LIBRARY or op.name in ("divide", "sigmoid"):
        return op.dtype.kind == "f" or op.name == "fmod"
    return op.name in _ARITHMETIC or op.name in _ANY_TYPE or op.name in _SHIFTS


def register_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    if dtype.kind == "b":
        return "bool"
    return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"


def memory_type(dtype: DType) -> str:
    return "unsigned short" if dtype == "float16" else register_type(dtype)


def loaded(cell: str, dtype: DType) -> str:
    return f"from_half({cell})" if dtype == "float16" else cell


def stored(value: str, dtype: DType) -> str:
    return f"to_half({value})" if dtype == "float16" else value


def rounded(value: str, dtype: DType) -> str:
    """As it would come back from memory."""
    return loaded(stored(value, dtype), dtype)


def literal(number: Array) -> str:
    value = number.item()
    if number.dtype.kind == "b":
        return "true" if value else "false"
    if number.dtype.kind == "u":
        return f"{value}u"
    if number.dtype.kind == "i":  # C has no negative literals, and 2**63 fits no signed type
        return f"{value + 1} - 1" if value == -(2**63) else str(value)
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return f"{number.flat[0]!s}{'f' if number.dtype.itemsize == 4 else ''}"


def bits(number: Array) -> str:
    """By its bits, because NVRTC has no names for infinity and NaN."""
    if number.dtype == "float64":
        return f"__longlong_as_double((long long){number.view('u8').item():#x}ull)"
    if number.dtype.kind == "f":
        return f"__uint_as_float({number.astype('f4').view('u4').item():#x}u)"
    return f"({register_type(number.dtype)}){int(number.item()) % 2**64:#x}ull"


def declarations(
    work: Expression,
    load: Callable[[Access], str],
    incoming: Sequence[str],
    number: Callable[[Array], str],
) -> Iterator[str]:
    """The statements that compute every term. `number` is `literal` or `bits`."""
    for i, term in enumerate(work.terms):
        if isinstance(term, Access):
            value = load(term)
        elif isinstance(term, Incoming):
            value = incoming[term.index]
        elif isinstance(term, Apply):
            operands = [f"t{j}" for j in term.operands]
            if len(operands) == 2 and len(set(operands)) == 1:
                # Compilers warn of a variable that is compared with itself.
                kind = register_type(work.terms[term.operands[0]].dtype)
                yield f"{kind} same{i} = {operands[0]};"
                operands[1] = f"same{i}"
            value = expression(term.op, operands)
        else:
            value = number(term.evaluate())
        yield f"{register_type(term.dtype)} t{i} = {value};"


def expression(op: Elementwise, operands: Sequence[str]) -> str:
    result = f"({register_type(op.dtype)})({_unrounded(op, operands)})"
    return rounded(result, op.dtype)


def _unrounded(op: Elementwise, operands: Sequence[str]) -> str:
    name, size = op.name, op.dtype.itemsize
    single = "" if size == 8 else "f"
    unsigned = "(unsigned long long)" if size == 8 else "(unsigned)"
    if name == "fmod" and op.dtype.kind != "f":  # C leaves these divisors undefined, or overflows
        x, divisor = operands
        trivial = f"{divisor} == 0" + (f" || {divisor} == -1" if op.dtype.kind == "i" else "")
        return f"{trivial} ? 0 : {x} % {divisor}"
    if name in _LIBRARY:
        return f"{_LIBRARY[name]}{single}({', '.join(operands)})"
    if name == "divide":
        return " / ".join(operands)
    if name == "sigmoid":
        return f"1 / (1 + exp{single}(-{operands[0]}))"
    if name in _SHIFTS:  # NumPy shifts every bit out, where C leaves the result undefined
        x, count = operands
        inside = f"{unsigned}{count} < {8 * size}"
        if name == "shift_left":
            return f"{inside} ? {unsigned}{x} << {count} : 0"
        return f"{inside} ? {x} >> {count} : {x} >> {8 * size - 1} >> 1"
    if name in _ARITHMETIC:  # only unsigned numbers may wrap around
        prefix = "" if op.dtype.kind == "f" else unsigned
        return _ARITHMETIC[name].format(*(prefix + operand for operand in operands))
    return _ANY_TYPE[name].format(*operands)
