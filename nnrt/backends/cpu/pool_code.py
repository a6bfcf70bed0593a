"""The native half of the thread pool.

The caller leads. For each shared step it gives every thread a range of chunks, does its own, takes
whatever others have not started, and waits only for chunks that are under way. So a worker that
is asleep or has no core delays nobody.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from nnrt.backends.cpu.ir import (
    INDEX,
    POINTER,
    VOID,
    Cell,
    Exit,
    Function,
    Index,
    Type,
    Var,
    module_source,
)
from nnrt.backends.cpu.pool_layout import (
    ACTIVE,
    CHUNKS,
    DONE,
    FIRST_MOVE,
    GOES_ON,
    KERNEL,
    MOVES,
    POINTERS,
    RANGES,
    SPACING,
    STEP,
    STEP_WORDS,
    TURN,
    TURNS,
    UNITS,
    YIELD,
)
from nnrt.backends.cpu.target import Target

_IDLE_SPINS = 20_000
_SPINS_PER_YIELD = 128


def pool_source(target: Target) -> str:
    return module_source([_lead(target), _follow(target)])


def _lead(target: Target) -> Function:
    code = Function("lead", [POINTER, POINTER, INDEX, INDEX, POINTER])
    board, steps, count, threads, _ = code.parameters
    sharing = threads > 1  # a caller without the pool must not touch the board
    with code.when(sharing):
        _publish(threads, _word(board, ACTIVE))
    position = code.cell(code.index(0))
    with code.forever() as finish:
        finish.when((number := position.get()).equals(count))
        position.set(number + 1)
        step = _word(steps, number * STEP_WORDS)
        kernel, units, chunks = (code.load(INDEX, _word(step, i)) for i in (KERNEL, UNITS, CHUNKS))
        with code.when(is_loop := kernel.equals(0)):
            goes_on = _turn(code.load(POINTER, _word(step, POINTERS)), chunks > 0)
            with code.when(goes_on ^ (chunks > 0)):
                position.set(number + 1 + chunks)
        has_work = (is_loop ^ 1) & (units > 0)
        shared = has_work & sharing & (chunks > 1)
        with code.when(has_work ^ shared):
            _call(step, code.index(0), units)
        with code.when(shared):
            code.store(step, _word(board, STEP))
            _publish(code.index(0), _word(board, DONE))
            with code.loop(0, threads) as thread:
                begin, end = ((chunks * n + threads - 1) // threads for n in (thread, thread + 1))
                _publish((end << 32) | begin, _range_of(board, thread))
            _drain(board, code.index(0), threads)
            with _spinning(board, target) as (leave, _):
                leave.when(_observe(_word(board, DONE)).equals(chunks))
    with code.when(sharing):
        _publish(code.index(0), _word(board, ACTIVE))
    return code


def _turn(control: Var, begins: Var) -> Var:
    """Move a loop's arguments on to its next turn, or back if it has none. Returns which."""
    code = control.code
    last, turns, flag, moves = (
        code.load(INDEX, _word(control, i)) for i in (TURN, TURNS, GOES_ON, MOVES)
    )
    last = begins.select(code.index(0), last)
    turn = begins.select(last, last + 1)
    code.store(turn, _word(control, TURN))
    goes_on = code.cell(turn < turns)
    with code.when(goes_on.get() & (flag.equals(0) ^ 1)):
        address = code.load(POINTER, _word(control, GOES_ON))
        goes_on.set(code.load(Type("i8"), address).equals(0) ^ 1)
    distance = goes_on.get().select(turn, 0) - last
    with code.loop(0, moves) as move:
        entry = _word(control, move * 2 + FIRST_MOVE)
        argument, advance = code.load(POINTER, entry), code.load(INDEX, _word(entry, 1))
        code.store(code.load(INDEX, argument) + distance * advance, argument)
    return goes_on.get()


def _follow(target: Target) -> Function:
    """Works on whatever comes, and returns after a while with nothing to do."""
    code = Function("follow", [POINTER, INDEX, POINTER])
    board, thread, _ = code.parameters
    with _spinning(board, target) as (leave, spins):
        with code.when(_has_chunks(_observe(_range_of(board, thread)))):
            _drain(board, thread, _observe(_word(board, ACTIVE)).at_least(thread + 1))
            spins.set(code.index(0))
        with code.when(spins.get() > _IDLE_SPINS):
            leave.when(_observe(_word(board, ACTIVE)) < thread + 1)
            spins.set(code.index(0))
    return code


def _drain(board: Var, thread: Var, threads: Var) -> None:
    """Do this thread's chunks, then those that are left of the others'."""
    code = board.code
    finished = code.cell(code.index(0))
    with code.loop(0, threads) as distance:
        claims = _range_of(board, (thread + distance) % threads)
        with code.forever() as leave:
            seen = _observe(claims)
            leave.when(_has_chunks(seen) ^ 1)
            swap = code.emit(
                Type("{ i64, i1 }"), f"cmpxchg {claims}, {seen}, {seen + 1} acq_rel acquire"
            )
            with code.when(code.emit(Type("i1"), f"extractvalue {swap}, 1")):
                # Read only now: the step cannot change while one of its chunks is unreported.
                step = code.load(POINTER, _word(board, STEP))
                units, chunks = (code.load(INDEX, _word(step, i)) for i in (UNITS, CHUNKS))
                chunk = seen & 0xFFFFFFFF
                _call(step, units * chunk // chunks, units * (chunk + 1) // chunks)
                finished.set(finished.get() + 1)
    with code.when(finished.get() > 0):
        code.emit(INDEX, f"atomicrmw add {_word(board, DONE)}, {finished.get()} release")


@contextmanager
def _spinning(board: Var, target: Target) -> Iterator[tuple[Exit, Cell]]:
    code = board.code
    spins = code.cell(code.index(0))
    with code.forever() as leave:
        yield leave, spins
        spins.set(spins.get() + 1)
        if target.is_x86:
            code.intrinsic("x86.sse2.pause", VOID)
        elif target.is_arm:
            code.intrinsic("aarch64.isb", VOID, code.literal(Type("i32"), 15))
        with code.when((spins.get() % _SPINS_PER_YIELD).equals(0)):
            code.line(f"call void {code.load(POINTER, _word(board, YIELD)).name}()")


def _call(step: Var, begin: Var, end: Var) -> None:
    kernel, pointers = (step.code.load(POINTER, _word(step, i)) for i in (KERNEL, POINTERS))
    scratch = step.code.parameters[-1]  # in `lead` and in `follow`
    step.code.line(f"call void {kernel.name}({pointers}, {begin}, {end}, {scratch})")


def _has_chunks(claims: Var) -> Var:
    return (claims & 0xFFFFFFFF) < (claims >> 32)


def _range_of(board: Var, thread: Index) -> Var:
    return _word(board, thread * SPACING + RANGES)


def _word(table: Var, index: Index) -> Var:
    return table.code.offset(table, index, "i64")


def _observe(address: Var) -> Var:
    return address.code.emit(INDEX, f"load atomic i64, {address} acquire, align 8")


def _publish(value: Var, address: Var) -> None:
    address.code.line(f"store atomic {value}, {address} release, align 8")
